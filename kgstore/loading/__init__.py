"""Load files into a store: find the input files, detect their formats, read them in parallel and write their facts.

A *source* is the unit of replacement: one file, or one ticket. It is identified by its *collection* (the --name of the
load) and a path within it. The store's *ledger* records the quads that each source wrote, with a *digest* that detects
an unchanged file and a *sketch* that detects an unrelated one. `load.load_paths` is the entry point.
"""
