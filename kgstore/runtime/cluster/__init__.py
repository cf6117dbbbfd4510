"""A Dask cluster as the executor of `kgstore.runtime.parallel.map_parallel`, selected with `--cluster`."""

import importlib.util
from collections.abc import Iterator
from contextlib import closing, contextmanager

from kgstore.errors import ClusterError
from kgstore.runtime.parallel import Executor
lazy from kgstore.runtime.cluster.client import ClusterExecutor


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Executor | None]:
    """Connect to the Dask scheduler at `address` for the duration of the block. Yield None if there is no address."""
    if not address:
        yield None
        return
    if importlib.util.find_spec("distributed") is None:
        raise ClusterError("--cluster requires Dask, from kgstore's extra 'cluster'. Run: pip install distributed")
    with closing(ClusterExecutor(address)) as executor:
        yield executor
