"""Knowledge-graph completion: every recommendation is a missing triple.

A *task* defines which triples are missing and what to learn from, and a *method* ranks the candidates for one of
them. The modules of this package hold what all tasks share, and each subpackage holds one family of tasks. Storing
models and predictions is the job of `kgstore.predictions`.
"""
