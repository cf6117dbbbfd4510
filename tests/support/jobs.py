"""Jobs for the tests of the worker pool. They are in a module of their own so that the workers can import them."""

import os
import sys
import time

lazy import numba
lazy from numba.core.dispatcher import Dispatcher
lazy from numba.extending import overload


def compile_slowly(context, compile_seconds):
    """Compile a function whose compilation takes at least `compile_seconds`, and return its result, 7."""

    def get_constant():
        pass

    @overload(get_constant)
    def compile_get_constant():
        time.sleep(compile_seconds)
        return lambda: 7

    assert context.models  # registers the compilation listener
    return numba.njit(lambda: get_constant())()


def list_loaded_kernels(context):
    """Return the name and signature of every compiled kgstore kernel that the worker has loaded."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("kgstore.")]
    kernels = [value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)]
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}


def get_process_id(context):
    """Return the worker's process id."""
    return os.getpid()
