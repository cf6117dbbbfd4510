"""A knowledge-graph store for business processes. Start with `KGStore`; its result types are in `kgstore.results`."""

from kgstore.api import KGStore
from kgstore.errors import ConflictError, DiskFullError, InputError, KgstoreError, NotTrainedError, StoreError

__all__ = ["ConflictError", "DiskFullError", "InputError", "KGStore", "KgstoreError", "NotTrainedError", "StoreError"]
