"""Imports for the fork server of `python_calls`: the libraries that a notebook has loaded after its first call."""

from importlib import import_module

import numba

from kgstore.completion.registry import TASKS

for module in ("benchmarks.baselines.scikit_learn", "kgstore.loading.load", "kgstore.predictions.training"):
    import_module(module)
for spec in TASKS.values():
    spec.load_method(next(iter(spec.methods)))
numba.njit(lambda: 0)()  # numba imports most of its modules on first use
