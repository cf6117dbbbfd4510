"""Control of the garbage collector and the allocator around allocation-heavy work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
lazy import ctypes


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector while a block builds many long-lived objects, which it would scan repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def release_memory() -> None:
    """Return freed heap memory to the operating system, where the C library has `malloc_trim`.

    glibc retains what one large task freed, and the next task's arrays would be allocated in addition to it.
    """
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
