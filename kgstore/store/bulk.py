"""Loading many quads into an Oxigraph database, in parallel and with bounded memory."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from pyoxigraph import RdfFormat, Store

from kgstore.runtime.parallel import get_core_count
from kgstore.store.quad_block import QuadBlock, batch_blocks, serialize_blocks

# The bulk loader is faster from about this size on. Below it, the extra files that it creates are not worth having.
_MIN_BULK_BYTES = 1 << 18
# Each batch is sorted in memory, and becomes one file of each index. These two constants bound the memory of a load.
_BATCH_BYTES = 32 << 20
_MAX_CONCURRENT_BATCHES = min(max(get_core_count(), 2), 4)
_BYTES_PER_EXTRA_THREAD = 4 << 20


def load_blocks(database: Store, blocks: Iterable[QuadBlock]) -> int:
    """Add `blocks` to `database`, and return the number of quads that went through the bulk loader.

    `blocks` is consumed while earlier batches are being indexed.
    """
    batches = batch_blocks(blocks, _BATCH_BYTES)
    first_batch = next(batches, QuadBlock())
    if first_batch.byte_count < _MIN_BULK_BYTES:
        database.extend(first_batch)
        return 0
    parts = chain.from_iterable(map(_split_last_batch, chain([first_batch], batches)))
    del first_batch
    with ThreadPoolExecutor(_MAX_CONCURRENT_BATCHES) as pool:
        futures: deque[Future[int]] = deque()
        quad_count = 0
        for part in parts:
            if len(futures) == _MAX_CONCURRENT_BATCHES:
                quad_count += futures.popleft().result()
            futures.append(pool.submit(_bulk_load, database, part))
        return quad_count + sum(future.result() for future in futures)


def copy_database(source: Store, target: Store) -> int:
    """Copy the quads and the named graphs, empty ones included. Return what `load_blocks` returns."""
    quad_count = load_blocks(target, serialize_blocks(source))
    for graph in source.named_graphs():
        target.add_graph(graph)
    return quad_count


def _split_last_batch(batch: QuadBlock) -> list[QuadBlock]:
    """Split `batch` if it is the last: the cores that read the input are then free to index one part each."""
    if batch.byte_count >= _BATCH_BYTES:
        return [batch]
    return batch.split_evenly(min(_MAX_CONCURRENT_BATCHES, 1 + batch.byte_count // _BYTES_PER_EXTRA_THREAD))


def _bulk_load(database: Store, batch: QuadBlock) -> int:
    # `bulk_load` would rename blank nodes, and then they could not be removed again.
    if batch.may_have_blank_nodes or batch.find_oversized_line():
        database.bulk_extend(batch)
    else:
        database.bulk_load(bytes(batch), RdfFormat.N_QUADS, lenient=True)
    return batch.quad_count
