"""Joining an event log to the process model whose labels its activities have."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, cached_property

from pyoxigraph import NamedNode

from kgstore.mapping.joins.model import Column, ColumnPair, KeyJoin, Kind, RecordSet, Status
from kgstore.mapping.vocabulary import KG
from kgstore.store import Generation

_MIN_LOG_SHARE = 0.5  # of the log's labels, that the model must have
_MIN_MODEL_SHARE = 0.3  # of the model's labels, that the log must have
_MIN_SHARED_LABELS = 3  # fewer could be a coincidence, unless neither has any other


def get_label_column(kind: Kind, iri: str) -> Column:
    """Return the column with the labels of the activities of the log or model `iri`."""
    return Column(RecordSet(kind, iri), KG.hasLabel)


class ModelMatcher:
    """Matches the logs of `generation` with its models. `decisions` has the joins that the user added or removed."""

    def __init__(self, generation: Generation, decisions: Mapping[ColumnPair, Status]) -> None:
        self._generation = generation
        self._decisions = decisions
        self._find_models = cache(self._query_models)
        self._read_model_labels = cache(self._query_model_labels)

    def iter_joins(self, log: NamedNode) -> Iterator[KeyJoin]:
        """Yield the decided joins of `log`, and unless one was added, that to its most similar model.

        A model that was discovered from a log is not one that a log follows.
        """
        labels, source = self._log_labels.get(log, set()), get_label_column(Kind.LOG, log.value)
        shared_counts = Counter(model for label in labels for model in self._find_models(label))
        statuses = {target: status for (column, target), status in self._decisions.items() if column == source}
        for target, status in statuses.items():
            yield KeyJoin(source, target, status, shared_counts[NamedNode(target.records.name)], len(labels))
        candidates = []
        for model, count in shared_counts.items():
            if count >= _MIN_LOG_SHARE * len(labels) and not self._generation.has_fact(model, KG.discoveredFrom):
                model_label_count = len(self._read_model_labels(model))
                min_count = max(2, min(_MIN_SHARED_LABELS, max(len(labels), model_label_count)))
                if count >= max(min_count, _MIN_MODEL_SHARE * model_label_count):
                    candidates.append((-count / (len(labels) + model_label_count), model.value, count))
        if candidates and Status.ADDED not in statuses.values():
            _, iri, count = min(candidates)
            if (target := get_label_column(Kind.MODEL, iri)) not in statuses:
                yield KeyJoin(source, target, Status.FOUND, count, len(labels))

    @cached_property
    def _log_labels(self) -> dict[NamedNode, set[NamedNode]]:
        """The labels of each log. Starting from the event types spares a scan of the cases."""
        labels: dict[NamedNode, set[NamedNode]] = {}
        pattern = f"?s a {KG.EventType} LATERAL {{ ?s {KG.inLog} ?log }} LATERAL {{ ?s {KG.hasLabel} ?label }}"
        for log, label in self._generation.run_select(f"SELECT ?log ?label {{ {pattern} FILTER isIRI(?label) }}"):
            labels.setdefault(log, set()).add(label)
        return labels

    def _query_model_labels(self, model: NamedNode) -> set[NamedNode]:
        query = f"SELECT ?label {{ ?s {KG.inProcess} {model} LATERAL {{ ?s {KG.hasLabel} ?label }} }}"
        return {label for (label,) in self._generation.run_select(query)}

    def _query_models(self, label: NamedNode) -> set[NamedNode]:
        query = f"SELECT DISTINCT ?model {{ ?s {KG.hasLabel} {label} LATERAL {{ ?s {KG.inProcess} ?model }} }}"
        return {model for (model,) in self._generation.run_select(query) if isinstance(model, NamedNode)}
