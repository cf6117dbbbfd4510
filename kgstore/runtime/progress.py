"""Progress bars for long loops."""

import logging
from collections.abc import Iterable

lazy from tqdm import tqdm


def track_progress[T](items: Iterable[T], description: str, unit: str, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a progress bar that is labelled `description` and counts `unit`s, up to `total` if known.

    The bar appears after half a second, on a terminal, and only if the logger `kgstore` is enabled for INFO.
    """
    if not logging.getLogger("kgstore").isEnabledFor(logging.INFO):
        return items
    tqdm.monitor_interval = 0  # tqdm's monitor thread would make forking unsafe
    return tqdm(items, desc=description, unit=f" {unit}", total=total, disable=None, leave=False, delay=0.5)
