"""Convert a pandas DataFrame to a table, or to a file that `read_table` reads as the same table."""

import io

lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow.parquet import write_table

from kgstore.readers.attributes import NESTING_SEPARATOR
from kgstore.readers.tables.cells import check_table_size, format_cell
from kgstore.readers.tables.table import Table, build_table_from_columns


def build_table_from_data_frame(frame: pd.DataFrame) -> Table:
    """Build a table from `frame`. Named index levels become columns, and nested values are flattened as in JSON."""
    check_table_size(frame.shape[1], frame.shape[0])
    columns = [
        (format_cell(name), _list_values(frame.index.get_level_values(level).to_series()))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    for label, column in frame.items():
        parts = map(format_cell, label if isinstance(label, tuple) else [label])
        columns.append((NESTING_SEPARATOR.join(filter(None, parts)), _list_values(column)))
    return build_table_from_columns(columns)


def serialize_data_frame(frame: pd.DataFrame) -> bytes:
    """Serialize `frame` as a Parquet file of text columns. Equal frames give equal bytes."""
    table, output = build_table_from_data_frame(frame), io.BytesIO()
    arrays = [pa.array(cells, pa.large_string()) for cells in table.columns]
    # Without compression, a frame with many repeated values cannot exceed the limit on expansion.
    write_table(pa.table(arrays, names=table.headers), output, compression="none", use_dictionary=False)
    return output.getvalue()


def _list_values(column: pd.Series) -> list[object]:
    """Return the values of `column` as Python objects, with None for each missing one."""
    if column.dtype in ("float32", "Float32", "float16"):  # widening 0.1 directly would give 0.10000000149
        column = column.astype(str).where(column.notna()).astype(float)
    values = column.astype(object).where(column.notna(), None).tolist()
    return list(map(_convert_value, values)) if column.dtype == object else values


def _convert_value(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else value  # a numpy scalar or array
