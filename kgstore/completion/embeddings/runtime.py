"""Preparing torch: checking that the optional libraries and the device exist, and seeding a training run."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

lazy import torch
lazy from threadpoolctl import threadpool_limits

from kgstore.errors import InputError, KgstoreError
from kgstore.runtime.cache import get_cache_directory


def require_libraries(*libraries: str) -> None:
    """Raise `KgstoreError` unless all `libraries` are installed. Call it before PyKEEN is first imported."""
    if missing := [name for name in libraries if importlib.util.find_spec(name) is None]:
        raise KgstoreError(f"Training an embedding needs the extra 'embeddings'. Run: pip install {' '.join(missing)}")
    # Importing PyKEEN creates a download directory, by default in the user's home directory.
    os.environ.setdefault("PYSTOW_HOME", str(get_cache_directory("pystow")))


def find_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise `InputError` if this machine lacks it."""
    available = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        indices = range(torch.accelerator.device_count())
        available += [accelerator.type, *(f"{accelerator.type}:{index}" for index in indices)]
    if name.strip().lower() not in available:
        raise InputError(
            f"There is no device {name!r}. Set --device to one that torch {torch.__version__} finds: "
            f"{', '.join(available)}."
        )
    return torch.device(name.strip().lower())


@contextmanager
def use_seed_and_threads(seed: int, thread_count: int, device: torch.device) -> Iterator[None]:
    """Seed torch and limit it to `thread_count` threads. On exit, restore the random state and thread counts."""
    previous_thread_count = torch.get_num_threads()
    fork_options = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    with torch.random.fork_rng(**fork_options), threadpool_limits(thread_count, "blas"):
        torch.manual_seed(seed)
        torch.set_num_threads(thread_count)
        try:
            yield
        finally:
            torch.set_num_threads(previous_thread_count)
