import pytest
from pyoxigraph import Store

from kgstore.store import bulk
from kgstore.store.quad_block import QuadBlock


@pytest.mark.parametrize("line_sizes", [[10] * 200, [5000, 10], [10, 5000], [5000]])
def test_splitting_last_batch_between_threads_loses_no_quad(line_sizes, monkeypatch, tmp_path):
    for name, byte_count in (("_MIN_BULK_BYTES", 100), ("_BYTES_PER_EXTRA_THREAD", 200), ("_BATCH_BYTES", 6000)):
        monkeypatch.setattr(bulk, name, byte_count)
    lines = [f'<urn:s:{number}> <urn:p> "{"é" * (size // 2)}" .\n' for number, size in enumerate(line_sizes)]
    database = Store(tmp_path / "database")
    assert bulk.load_blocks(database, map(QuadBlock.from_text, lines)) == len(lines)
    assert sorted(f"{quad} .\n" for quad in database) == sorted(lines)
