"""Graph features for next-event prediction: what a case's ticket, and other linked resources, say about its next step.

Each stored event whose outcome is known is one training row. Its signal is measured given its process and activity.
"""

from itertools import compress

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.cases.next_event.columns import EventColumns
from kgstore.completion.cases.next_event.history import CaseHistory, format_step_context
from kgstore.completion.cases.next_event.holdout import CrossValidation
from kgstore.completion.graph_features import Focus, GraphFeatures
from kgstore.mapping.attributes import format_attribute_predicate
from kgstore.mapping.vocabulary import KG
from kgstore.readers.attributes import to_epoch_seconds


def fit_graph_features(
    history: CaseHistory, validation: CrossValidation, seed: int
) -> tuple[GraphFeatures, np.ndarray]:
    """Select paths for the cases of `history`. Also return their values, of shape (event_count, path_count)."""
    columns, vocabulary = validation.columns, validation.vocabulary
    rows = np.flatnonzero(validation.labels >= 0) if history.graph.generation else np.zeros(0, np.int64)
    rows = _sort_within_processes(columns, rows)
    case_indices = columns.case_indices[rows].tolist()
    resources = {index: NamedNode(history.cases[index].iri or "") for index in set(case_indices)}
    times = (columns.events[row].time for row in rows.tolist())
    names = list(map(vocabulary.get_name, range(vocabulary.size)))
    attribute_names = {name for index in resources for name in history.cases[index].attributes}
    features, values = GraphFeatures.fit(
        history.graph,
        [
            Focus(resources[index], to_epoch_seconds(time) if time else None)
            for index, time in zip(case_indices, times, strict=True)
        ],
        [names[label] for label in validation.labels[rows].tolist()],
        gaps=list(map(Focus.from_case, compress(history.cases, validation.labels[columns.last_rows] < 0))),
        targets=[KG.nextActivity, KG.automatedBy],  # the connectors of a case derive from all of its events
        contexts=list(map(format_step_context, columns.processes[rows], columns.activities[rows], strict=True)),
        skipped=[NamedNode(format_attribute_predicate(name)[1:-1]) for name in attribute_names],  # the trees see these
        seed=seed,
    )
    matrix = np.full((len(columns.rows), len(features.paths)), np.nan, np.float32)
    matrix[rows] = features.to_dense(values)
    return features, matrix


def _sort_within_processes(columns: EventColumns, rows: np.ndarray) -> np.ndarray:
    """Sort `rows` oldest first, and interleave the processes, so that the validation split divides each of them."""
    rows = rows[np.argsort(columns.timestamps[columns.first_rows[rows]], kind="stable")]
    processes, quantiles = columns.processes[rows], np.zeros(len(rows))
    for process, count in zip(*np.unique(processes, return_counts=True), strict=True):
        quantiles[processes == process] = np.arange(count) / count
    return rows[np.argsort(quantiles, kind="stable")]
