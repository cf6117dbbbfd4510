"""Triage results as a table: the user's own ticket table, with added columns whose names start with `triage_`."""

from collections.abc import Iterator
from itertools import chain

from kgstore.completion.parallel_ranking import EvidenceSelection
from kgstore.errors import InputError
from kgstore.predictions.triage import SINGLE_TEMPLATE, Triage, Triager
from kgstore.readers.tables.table import Table

_COLUMN_PREFIX = "triage_"
_RESULT_COLUMNS = (
    "support",
    "complexity",
    "complexity_confidence",
    "template",
    "template_confidence",
    "menu",
    "similar",
    "similar_resolution",
    "open_duplicates",
    "uncalibrated",
    "readability",
    "effort",
    "cognition",
)
_EVIDENCE_COLUMNS = ("complexity_evidence", "template_evidence", "similar_evidence")


def build_triage_table(
    triager: Triager, table: Table | str, top: int, explain: bool
) -> tuple[list[str], Iterator[list[object]]]:
    """Triage `table` (or one ticket's text), and return the headers and the lazily computed rows of the result.

    The columns of an earlier triage are replaced. `explain` adds the evidence for each task's first prediction.
    """
    table = Table(["summary"], [[table]], [1]) if isinstance(table, str) else table
    added_columns = [*_RESULT_COLUMNS, *_EVIDENCE_COLUMNS * explain, "error"]
    reserved_headers = {_COLUMN_PREFIX + name for name in (*added_columns, *_EVIDENCE_COLUMNS)}
    input_columns = [index for index, header in enumerate(table.headers) if header not in reserved_headers]
    results = triager.triage_rows(table, top, EvidenceSelection(top_count=int(explain)))
    first_result = next(results)  # so that an unreadable table fails before any output is written

    def iter_rows() -> Iterator[list[object]]:
        for row, (_, triage) in enumerate(chain([first_result], results)):
            cells = (
                {"error": str(triage)} if isinstance(triage, InputError) else _format_cells(triager, triage, explain)
            )
            yield [*(table.columns[index][row] for index in input_columns), *map(cells.get, added_columns)]

    headers = [*(table.headers[index] for index in input_columns), *(_COLUMN_PREFIX + name for name in added_columns)]
    return headers, iter_rows()


def _format_cells(triager: Triager, triage: Triage, explain: bool) -> dict[str, object]:
    """Return the added cells by column. `template` is filled for a single template, and `menu` otherwise.

    `uncalibrated` names the tasks whose confidence in this row is uncalibrated.
    """
    cells: dict[str, object] = {
        **triage.assessment.criteria.to_dict(),
        "support": triage.support,
        "complexity": triage.complexity.value,
        "complexity_confidence": round(triage.complexity.confidence, 3),
        "similar": "; ".join(prediction.value for prediction in triage.similar),
        "similar_resolution": triager.read_resolution(triage.similar[0]) if triage.similar else None,
    }
    cells["open_duplicates"] = "; ".join(prediction.value for prediction in triage.open_duplicates)
    neighbours = [*triage.similar, *triage.open_duplicates]
    rankings = {"complexity": [triage.complexity], "template": triage.templates, "similar": neighbours}
    cells["uncalibrated"] = "; ".join(name for name, items in rankings.items() if items and not items[0].calibrated)
    if triage.support == SINGLE_TEMPLATE:
        template = triage.templates[0]
        cells |= {"template": template.value, "template_confidence": round(template.confidence, 3)}
    else:
        cells["menu"] = "; ".join(f"{template.value} ({template.confidence:.2f})" for template in triage.templates)
    if explain:
        cells |= {f"{name}_evidence": items[0].evidence.sentence for name, items in rankings.items() if items}
    return cells
