"""A pool of worker processes that run jobs under time and memory limits.

Native code, such as a database's query engine, cannot be cancelled and can crash, but a process can be killed and
replaced. This package does not know what the jobs do.

A *job* is a module-level function. Its first argument is a *context*: state that the worker retains between jobs, such
as an open database. The pool's `context_factory` provides it. A job may stream bytes to its caller through a
`ReplyWriter`, and may return a value.
"""
