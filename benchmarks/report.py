"""The text report: a table of measurements for each feature, then a table of failures and missed targets."""

from collections.abc import Sequence

from benchmarks.measurements import REAL, SIZES, TENFOLD, Measurement
from kgstore.text.table_output import format_table

_COLUMNS = (
    "input",
    "metric",
    "interface",
    "size",
    "value",
    "CPU s",
    "MB",
    "baseline",
    "baseline value",
    "ratio",
    "growth",
    "target",
    "note",
)


def format_report(measurements: Sequence[Measurement]) -> str:
    """Format `measurements` in the order of their first occurrence, with the sizes of each metric adjacent."""
    positions = {key: index for index, key in enumerate(dict.fromkeys(row.key for row in measurements))}
    real_values = {row.key: row.value for row in measurements if row.size == REAL}
    tables: dict[str, list[list[str]]] = {}
    failed_rows, checked_count = [], 0
    for measurement in sorted(measurements, key=lambda row: (positions[row.key], SIZES.index(row.size))):
        real_value = real_values.get(measurement.key) if measurement.size == TENFOLD and measurement.unit else None
        growth = measurement.value / real_value if measurement.value and real_value else None
        checks = measurement.check_targets(growth)
        cells = [*_format_cells(measurement, growth), measurement.note]
        tables.setdefault(measurement.feature, []).append(cells)
        checked_count += bool(checks)
        if measurement.value is None or not all(checks.values()):
            failed_rows.append([measurement.feature, *cells])
    sections = [f"{feature}\n{format_table(_COLUMNS, rows)}" for feature, rows in tables.items()]
    summary = f"{checked_count} measurements have a target. Missed or failed: {len(failed_rows)}."
    return "\n\n".join(
        [*sections, f"{summary}\n{format_table(('feature', *_COLUMNS), failed_rows)}" if failed_rows else summary]
    )


def format_progress_line(measurement: Measurement) -> str:
    """Format `measurement` as one line, without its empty cells."""
    return "  ".join(filter(None, [measurement.feature, *_format_cells(measurement, None)]))


def _format_cells(row: Measurement, growth: float | None) -> list[str]:
    """Return a cell for each of `_COLUMNS` except the note."""
    checks = (f"{target}: {'met' if is_met else 'MISSED'}" for target, is_met in row.check_targets(growth).items())
    return [
        row.input,
        row.metric,
        row.interface,
        row.size,
        _format_number(row.value, row.unit),
        _format_number(row.cpu_seconds),
        _format_number(row.megabytes),
        row.baseline,
        _format_number(row.baseline_value, row.unit),
        _format_number(row.ratio),
        _format_number(growth),
        "FAILED" if row.value is None else "; ".join(checks),
    ]


def _format_number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()
