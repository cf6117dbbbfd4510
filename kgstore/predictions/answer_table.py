"""The answers of `predict` as a table, with one row for each prediction."""

from collections.abc import Iterable, Iterator

lazy import pandas as pd

from kgstore.completion.prediction import Answer


def build_answer_table(answers: Iterable[Answer], explain: bool) -> tuple[list[str], list[list[object]]]:
    """Return the columns and the rows of `answers`. An answer without predictions has one row.

    `explain` adds the evidence sentence and the strongest rule. The bounds of numbers and the answers' notes follow the
    shared columns, and so does `calibrated` if any prediction is uncalibrated.
    """
    records = list(_iter_records(answers, explain))
    shared_columns = ["id", "rank", "value", "confidence", *(["evidence", "rule"] if explain else []), "error"]
    columns = list(dict.fromkeys([*shared_columns, *(name for record in records for name in record)]))
    if "calibrated" in columns and all(record.get("calibrated", True) for record in records):
        columns.remove("calibrated")
    return columns, [[record.get(name) for name in columns] for record in records]


def build_answer_frame(answers: Iterable[Answer], explain: bool) -> pd.DataFrame:
    """Return the result of `build_answer_table` as a data frame."""
    columns, rows = build_answer_table(answers, explain)
    return pd.DataFrame(rows, columns=columns).astype({"rank": "Int64", "confidence": "float64"})


def _iter_records(answers: Iterable[Answer], explain: bool) -> Iterator[dict[str, object]]:
    for answer in answers:
        answer_record = {"id": answer.id, "error": answer.error} | answer.notes
        if not answer.predictions:
            yield answer_record
        for rank, prediction in enumerate(answer.predictions, 1):
            record = answer_record | {"rank": rank, "value": prediction.value}
            if prediction.interval:
                record["value"], record["lower_bound"], record["upper_bound"] = map(float, prediction.interval)
            record |= {"confidence": round(prediction.confidence, 6), "calibrated": prediction.calibrated}
            if explain:
                evidence = prediction.evidence
                record |= {"evidence": evidence.sentence, "rule": evidence.rules[0].sparql if evidence.rules else None}
            yield record
