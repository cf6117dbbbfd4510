"""The operations that the Python API, the CLI and the server call. Each combines several of the layers below.

A function whose first parameter is a `WorkerContext` is a *job*: it runs in a killable process of a
`kgstore.workers.pool.WorkerPool`, so its arguments and its result must be picklable. The other functions run in the
caller's process.
"""
