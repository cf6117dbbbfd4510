"""An index of each task's stored predictions by confidence, and their count, to avoid scanning the predictions graph.

The index is a text file with one line "CONFIDENCE <IRI>" for each prediction, in descending order of confidence. It
may list predictions that have since been dropped or archived, so readers must check each entry against the graph.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from io import BytesIO
from typing import NamedTuple

from kgstore.predictions.layout import PREDICTION_COUNT_TOPIC, PREDICTION_INDEX_FILE
from kgstore.store import Generation, Transaction

_MIN_REMOVALS_TO_REWRITE = 1000


class IndexEntry(NamedTuple):
    """One prediction in the index."""

    confidence: float
    iri: str
    task: str


def rebuild_index(transaction: Transaction, task: str, confidences: Mapping[str, float]) -> None:
    """Replace the index and the count of `task`. `confidences` is keyed by each prediction's "<IRI>"."""
    nodes = sorted(sorted(confidences), key=confidences.__getitem__, reverse=True)
    content = "".join([f"{confidences[node]} {node}\n" for node in nodes])
    transaction.write_index_file(PREDICTION_INDEX_FILE.format(task=task), content.encode())
    transaction.ledger.set_metadata(PREDICTION_COUNT_TOPIC, task, str(len(nodes)))


def remove_index_entries(transaction: Transaction, task: str, nodes: Collection[str]) -> None:
    """Remove the predictions `nodes`, each an "<IRI>", if there are enough of them to justify rewriting the file."""
    if len(nodes) >= _MIN_REMOVALS_TO_REWRITE:
        name = PREDICTION_INDEX_FILE.format(task=task)
        lines = BytesIO(transaction.read_index_file(name))
        transaction.write_index_file(name, b"".join(line for line in lines if line.split()[1].decode() not in nodes))


def iter_index_entries(
    generation: Generation, task: str, min_confidence: float, max_confidence: float
) -> Iterator[IndexEntry]:
    """Yield the entries of `task` with a confidence from `min_confidence` to `max_confidence`, highest first."""
    content = generation.map_index_file(PREDICTION_INDEX_FILE.format(task=task))

    def get_line(offset: int) -> bytes:
        return content[content.rfind(b"\n", 0, offset) + 1 : content.find(b"\n", offset)]

    offset = bisect_left(range(len(content)), -max_confidence, key=lambda offset: -float(get_line(offset).split()[0]))
    while offset < len(content):
        confidence, node = (line := get_line(offset)).split()
        if float(confidence) < min_confidence:
            return
        yield IndexEntry(float(confidence), node[1:-1].decode(), task)
        offset += len(line) + 1


def get_prediction_count(generation: Generation, task: str) -> int:
    """Return the number of stored predictions of `task`, excluding archived ones."""
    return int(generation.ledger.get_metadata(PREDICTION_COUNT_TOPIC, task) or 0)


def adjust_prediction_count(transaction: Transaction, task: str, delta: int) -> None:
    """Add `delta`, which may be negative, to the prediction count of `task`."""
    transaction.ledger.set_metadata(PREDICTION_COUNT_TOPIC, task, str(get_prediction_count(transaction, task) + delta))
