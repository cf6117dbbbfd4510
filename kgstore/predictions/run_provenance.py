"""The PROV-O description of a run: its input sources, its software, its settings and its metrics.

Each source, metric and software agent is a node of its own, which is deleted with the run.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
lazy from importlib.metadata import version

from pyoxigraph import Literal, NamedNode

from kgstore.completion.spec import Settings
from kgstore.mapping.fact_kinds import LOG_OUTLINES, PLAIN_RDF
from kgstore.mapping.logs import LOGS
from kgstore.mapping.ntriples import Statement, format_string
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, PROV, RDF, RDFS, XSD
from kgstore.predictions.model_store import Model
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store import Generation, Transaction

RUN_PART_PROPERTIES = (PROV.used, PROV.wasAssociatedWith, KG.metric)

_MAX_LISTED_FILES = 100  # of one collection; a larger one is recorded by its own name


def describe_run(generation: Generation, model: Model, run_node: str) -> Iterator[tuple[str, list[Statement]]]:
    """Yield the run `run_node` of `model` and each of its parts, as a node in N-Triples with its statements."""
    card, quality = model.card, model.method.fitted.quality
    yield (
        run_node,
        [
            (RDF.type, KG.Run),
            (RDF.type, PROV.Activity),
            (RDFS.label, format_string(f"{card.task} by {card.method}")),
            (KG.task, format_string(card.task)),
            (KG.method, format_string(card.method)),
            (KG.calibrated, Literal(card.calibrated)),
            (KG.settings, format_string(json.dumps(card.settings))),
            (KG.quality, format_string(json.dumps(quality))),
            (KG.generation, Literal(generation.manifest.id)),
            (PROV.startedAtTime, Literal(datetime.now(UTC).isoformat(timespec="seconds"), datatype=XSD.dateTime)),
        ],
    )
    source_names = _list_source_names(generation, set(card.input_revisions))
    parts: list[tuple[NamedNode, NamedNode, str, list[Statement]]] = [
        (PROV.wasAssociatedWith, PROV.SoftwareAgent, "kgstore", [(KG.softwareVersion, Literal(version("kgstore")))])
    ]
    parts += [(PROV.used, PROV.Entity, name, []) for name in source_names]
    parts += [
        (KG.metric, KG.Metric, name, [(KG.metricValue, Literal(value))]) for name, value in _iter_metrics(quality)
    ]
    for index, (link, part_class, label, statements) in enumerate(parts):
        node = f"{run_node[:-1]}/{index}>"
        yield run_node, [(link, node)]
        yield node, [(RDF.type, part_class), (RDFS.label, format_string(label)), *statements]


def erase_removed_sources(transaction: Transaction) -> None:
    """Delete from every run the sources that are no longer loaded, since a name may be personal data."""
    stored, ledger = StoredPredictions(transaction), transaction.ledger
    names = set[str]()
    for collection, kind, _ in ledger.list_collections():
        records = () if kind == TICKETS else ledger.list_records(collection, kind)
        names.update([collection, *(str(record.source) for record in records)])
    for usage in list(stored.match_quads(None, PROV.used)):
        if stored.get_value(usage.object, RDFS.label).value not in names:  # type: ignore[arg-type]
            for quad in [usage, *stored.match_quads(usage.object)]:
                transaction.rdf.remove(quad)


def _list_source_names(generation: Generation, fact_kinds: set[str]) -> list[str]:
    """Name the sources of `fact_kinds`. Each ticket is a source, so tickets are named by their collection."""
    source_kinds = {LOGS if kind == LOG_OUTLINES else kind.split()[0] for kind in fact_kinds}
    collections = generation.ledger.list_collections()
    if source_kinds.isdisjoint(kind for _, kind, _ in collections):  # plain RDF can state facts of any kind
        source_kinds = {PLAIN_RDF}
    names = []
    for collection, kind, source_count in collections:
        if kind in source_kinds and (kind == TICKETS or source_count > _MAX_LISTED_FILES):
            names.append(collection)
        elif kind in source_kinds:
            names += [str(record.source) for record in generation.ledger.list_records(collection, kind)]
    return list(dict.fromkeys(names))


def _iter_metrics(quality: Settings, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number in `quality`. The name of a nested one is its path, such as "baseline/accuracy"."""
    for name, value in quality.items():
        if isinstance(value, dict):
            yield from _iter_metrics(value, prefix if name == "parts" else f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, float(value)
