"""Process discovery: derives a process model from a stored event log, measures its quality, and stores it."""

import logging
from dataclasses import dataclass

from pyoxigraph import NamedNode

from kgstore.errors import InputError, StoreError
from kgstore.facts.change import SourceContent, change_facts
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.iris import compute_digest
from kgstore.mapping.models import MODELS, mint_model_iri, serialize_model
from kgstore.mapping.ntriples import format_statements
from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.mapping.vocabulary import KG
from kgstore.mining import DISCOVERED_COLLECTION
from kgstore.mining.activities import get_trace, normalize_activity
from kgstore.mining.alignment import Aligner
from kgstore.mining.discovery import discover_net
from kgstore.mining.quality import ModelQuality, compute_model_quality
from kgstore.store import Generation, Source, SourceRecord, StoreDirectory
from kgstore.store.quad_block import QuadBlock

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiscoveredModel:
    """A stored process model that was discovered from the event log with the IRI `log`."""

    name: str
    iri: str
    log: str
    quality: ModelQuality


def discover_models(
    directory: StoreDirectory, log: str | None, model_name: str | None, noise: float, max_activities: int
) -> list[DiscoveredModel]:
    """Discover a model from each log that `log` selects, and store them in one write.

    `log` is a log's IRI, name, file or collection, or None for all logs. A model is named `model_name`, or else after
    its log, and replaces a discovered model of that name. `noise` in [0, 1] is the threshold for ignoring infrequent
    behaviour, and only the `max_activities` most frequent activities are modelled.
    """
    models, contents = [], []
    with directory.open_snapshot() as snapshot:
        base_iri, log_paths = snapshot.manifest.base, _select_logs(snapshot, log)
        if model_name and len(log_paths) > 1:
            raise InputError(f"--name requires a single log. Select one of: {', '.join(log_paths.values())}.")
        for log_iri, log_path in log_paths.items():
            logger.info("Discovering a model of %s ...", log_path)
            cases = iter_cases(snapshot, log_iri, include_attributes=False)
            traces = [trace for case in cases if (trace := get_trace(case))]
            aligner = Aligner(discover_net(traces, noise, max_activities))
            activity_count = len({normalize_activity(activity) for trace in traces for activity in trace})
            if activity_count > max_activities:
                message = "The model has the %d most frequent of the log's %d activities. --activities sets this limit."
                logger.info(message, max_activities, activity_count)
            source = Source(DISCOVERED_COLLECTION, model_name or log_path)
            quality = compute_model_quality(aligner, traces)
            model = DiscoveredModel(source.path, mint_model_iri(base_iri, source), log_iri, quality)
            statements = [(KG.discoveredFrom, NamedNode(log_iri)), *quality.to_statements()]
            triples = serialize_model(aligner.net.to_process_model(model.name), base_iri, source)
            triples += format_statements(f"<{model.iri}>", statements)
            record = SourceRecord(source, MODELS, compute_digest(triples), b"")
            contents.append(SourceContent(record, [QuadBlock.from_text(triples)]))
            models.append(model)
    with change_facts(directory, "discover", ", ".join(model.name for model in models)) as change:
        change.put_sources(contents)
    return models


def _select_logs(generation: Generation, selector: str | None) -> dict[str, str]:
    """Map the IRI of each log that has events and matches `selector` to its path, COLLECTION/FILE."""
    all_paths, selected_paths = {}, {}
    for iri in list_log_iris(generation):
        node = NamedNode(iri)
        case_quads = generation.iter_facts(None, KG.inLog, node)
        if any(generation.has_fact(None, KG.inCase, quad.subject) for quad in case_quads):  # type: ignore[arg-type]
            terms = (generation.get_fact_value(node, predicate) for predicate in (KG.collection, KG.sourcePath))
            source_parts = [term.value for term in terms if term]
            all_paths[iri] = str(Source(*source_parts)) if len(source_parts) == 2 else iri
            if selector in (None, iri, all_paths[iri], get_display_name(generation, node), *source_parts):
                selected_paths[iri] = all_paths[iri]
    if not all_paths:
        raise StoreError("The store has no event log with events. Add one with 'kgstore load'.")
    if not selected_paths:
        raise InputError(f"There is no log {selector!r}. The logs are: {', '.join(all_paths.values())}.")
    return selected_paths
