"""The decorator for numerical loops ("kernels") that numba compiles to machine code.

Compiled code is cached in the user's cache directory, so only the first use of a kernel waits for the compiler.
"""

import logging
import os
from collections.abc import Callable
from functools import cache, partial
from typing import cast

import numba

from kgstore.runtime.cache import get_cache_directory

if not numba.config.CACHE_DIR:  # type: ignore[attr-defined]
    # Set through the environment, because numba reloads its configuration whenever the environment changes.
    os.environ["NUMBA_CACHE_DIR"] = str(get_cache_directory("numba"))
    numba.config.reload_config()

# No kernel is passed as a C callback, so the wrapper for that use would only cost compile time.
_jit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True)


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on its first call. The compiled code releases the GIL, so threads can run it in parallel."""
    try:
        return cast(Function, _jit(cache=True)(function))
    except RuntimeError:  # numba found no writable cache directory
        _warn_unwritable_cache()
        return cast(Function, _jit()(function))


@cache
def _warn_unwritable_cache() -> None:
    logging.getLogger(__name__).warning(
        "%s cannot be written, so each process compiles its kernels again. Set XDG_CACHE_HOME to a writable directory.",
        get_cache_directory("numba"),
    )
