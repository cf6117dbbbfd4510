"""Read a Parquet file, after checking from its metadata and dictionaries that its cells fit the limits."""

import io
from collections.abc import Iterator

lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pyarrow.parquet import ParquetFile

from kgstore.readers.tables.cells import check_expanded_size, check_table_size, translate_library_errors

_BYTES_PER_VALUE = 8  # of the reference to it
_PREFIX_ENCODED_BATCH_ROWS = 64


def read_parquet_columns(content: bytes) -> Iterator[tuple[str, list[object]]]:
    """Yield the name and the values of each column of the file `content`, apart from pandas's unnamed index."""
    with translate_library_errors("Parquet"):
        file = ParquetFile(io.BytesIO(content))
        _check_size(content, file)
        table = file.read(use_threads=False)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if not name.startswith("__index_level_"):
                yield name, column.to_pylist()


def _check_size(content: bytes, file: ParquetFile) -> None:
    """Raise `InputError` if `file`, which was opened from `content`, has too many cells or too much text."""
    metadata = file.metadata
    check_table_size(metadata.num_columns, metadata.num_rows)
    value_bytes = page_bytes = 0
    text_columns, prefix_encoded_columns = set(), set()
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index in range(metadata.num_columns):
            chunk = row_group.column(index)
            value_count = max(chunk.num_values, row_group.num_rows)
            value_bytes += value_count * max(_BYTES_PER_VALUE, file.schema.column(index).length)
            page_bytes += chunk.total_uncompressed_size
            if chunk.physical_type == "BYTE_ARRAY":
                text_columns.add(index)
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    prefix_encoded_columns.add(index)
    check_expanded_size(len(content), max(value_bytes, page_bytes))
    if not text_columns:
        return
    # Read as a dictionary, a repeated text is in memory once. pyarrow cannot read prefix-encoded text that way.
    dictionary_file = ParquetFile(
        io.BytesIO(content), metadata=metadata, read_dictionary=sorted(text_columns - prefix_encoded_columns)
    )
    batch_rows = _PREFIX_ENCODED_BATCH_ROWS if prefix_encoded_columns else 1 << 16
    text_bytes = 0
    for batch in dictionary_file.iter_batches(batch_rows, use_threads=False):
        text_bytes += sum(map(_count_text_bytes, batch.columns))
        check_expanded_size(len(content), text_bytes)


def _count_text_bytes(array: pa.Array) -> int:
    """Return the total length of the strings in `array`, counting each reference to a dictionary entry."""
    if isinstance(array, pa.ExtensionArray):
        return _count_text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_text_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _count_text_bytes(array.values)
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return 0 if pa.types.is_primitive(array.type) else array.nbytes
