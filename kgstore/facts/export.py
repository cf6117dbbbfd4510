"""Exporting the facts as RDF, a process model as BPMN or PNML, or an event log as XES or OCEL."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import BinaryIO

from pyoxigraph import DefaultGraph, NamedNode, Quad, Triple

from kgstore.completion.spec import get_derived_graph
from kgstore.errors import InputError
from kgstore.facts.name_resolution import find_named_instances, resolve_instance
from kgstore.mapping.graph_view import GraphView
from kgstore.mapping.stored_bpmn import export_bpmn
from kgstore.mapping.stored_logs import iter_cases, read_log_header, read_stored_object_log
from kgstore.mapping.stored_models import read_stored_model
from kgstore.mapping.vocabulary import INFERRED_GRAPH, KG, PREDICTIONS_GRAPH, PREFIXES, RDF
from kgstore.readers.event_logs.ocel_writer import serialize_ocel
from kgstore.readers.event_logs.xes_writer import serialize_xes
from kgstore.readers.models.pnml_writer import serialize_pnml
from kgstore.readers.rdf import RDF_SYNTAXES
from kgstore.readers.rdf_writer import write_rdf
from kgstore.store import Generation

_MODEL_FORMATS = ("bpmn", "pnml")
_LOG_FORMATS = ("xes", "jsonocel")
EXPORT_FORMATS = (*RDF_SYNTAXES, *_MODEL_FORMATS, *_LOG_FORMATS)
_FORMATS_BY_SUFFIX = {
    **{name: name for name in EXPORT_FORMATS},
    **{"owl": "rdf", "bpmn2": "bpmn", "nquads": "nq", "ntriples": "nt", "turtle": "ttl"},
}
_REIFICATION_PREDICATES = (RDF.subject, RDF.predicate, RDF.object)

logger = logging.getLogger(__name__)


def infer_export_format(file: PurePath, model: str | None = None, log: str | None = None) -> str | None:
    """Return the format that the suffix of `file` names, or None if it has no suffix. Raise `InputError` for any other.

    For ".xml" and ".json", the format depends on whether a `model` or a `log` is exported.

    >>> infer_export_format(PurePath("a.TTL")), infer_export_format(PurePath("a.xml"), model="Order")
    ('ttl', 'bpmn')
    """
    suffix = file.suffix[1:].lower()
    if model:
        subject, formats, generic_formats = "A model", list(_MODEL_FORMATS), {"xml": "bpmn"}
    elif log:
        subject, formats, generic_formats = "A log", list(_LOG_FORMATS), {"xml": "xes", "json": "jsonocel"}
    else:
        subject, formats, generic_formats = "A store", list(EXPORT_FORMATS), {"xml": "rdf", "json": "jsonld"}
    format_name = generic_formats.get(suffix) or _FORMATS_BY_SUFFIX.get(suffix)
    if suffix and format_name not in formats:
        advice = " For a table, use `kgstore query --output`." if suffix in ("csv", "tsv", "xlsx", "parquet") else ""
        raise InputError(
            f"{subject} cannot be exported as .{suffix}. End the file's name in one of "
            f"{', '.join(f'.{name}' for name in formats)}, or name the format with --format.{advice}"
        )
    return format_name


def export_store(
    generation: Generation,
    output: BinaryIO,
    format: str | None = None,
    predictions: bool = False,
    reifies: bool = False,
    model: str | None = None,
    log: str | None = None,
) -> None:
    """Write the content of `generation` to `output` in `format`, one of `EXPORT_FORMATS`.

    `model` names a process model and `log` an event log. They make the default format BPMN or XES, which is
    otherwise N-Quads. For RDF, `predictions` adds the stored predictions, and `reifies` adds them with RDF 1.2 triple
    terms too.
    """
    format = format or ("bpmn" if model else "xes" if log else "nq")
    if format not in EXPORT_FORMATS:
        raise InputError(f"Unknown format {format!r}. The formats are: {', '.join(EXPORT_FORMATS)}.")
    if (
        (model and format not in _MODEL_FORMATS)
        or (log and format not in _LOG_FORMATS)
        or ((predictions or reifies) and format not in RDF_SYNTAXES)
    ):
        raise InputError(
            f"An option does not apply to the format {format!r}: "
            "--model is for BPMN and PNML, --log for XES and OCEL, and --predictions and --reifies for RDF."
        )
    if format in _MODEL_FORMATS:
        output.write(_export_model(generation, model, format))
    elif format == "xes":
        iri = resolve_instance(generation, KG.EventLog, log, "log")
        output.writelines(map(str.encode, serialize_xes(read_log_header(generation, iri), iter_cases(generation, iri))))
    elif format == "jsonocel":
        if not (
            object_log := read_stored_object_log(generation, resolve_instance(generation, KG.EventLog, log, "log"))
        ):
            raise InputError("Only an object-centric log can be exported as OCEL. Export this log as XES.")
        output.writelines(map(str.encode, serialize_ocel(object_log)))
    else:
        syntax = RDF_SYNTAXES[format]
        keep_graphs = syntax.supports_datasets and format != "n3"
        quads = _iter_quads(generation, predictions or reifies, keep_graphs)
        prefixes = None if format == "jsonld" else PREFIXES
        if notice := write_rdf(_add_triple_terms(generation, quads) if reifies else quads, output, syntax, prefixes):
            logger.warning(notice)


def _export_model(generation: Generation, name: str | None, format_name: str) -> bytes:
    """Return the model `name` as BPMN or PNML. If no model among the facts has that name, it can be a connector's."""
    if name is not None and not find_named_instances(generation, KG.ProcessModel, name):
        connector_view = GraphView(generation, [get_derived_graph("connector")])
        generation = connector_view if find_named_instances(connector_view, KG.ProcessModel, name) else generation
    iri = resolve_instance(generation, KG.ProcessModel, name, "model")
    if format_name == "bpmn":
        return export_bpmn(generation, iri)
    if (model := read_stored_model(generation, NamedNode(iri))).notation != "pnml":
        raise InputError(f"Only a Petri net can be exported as PNML. Export '{model.name}' as BPMN, to a .bpmn file.")
    return serialize_pnml(model)


def _iter_quads(generation: Generation, include_predictions: bool, keep_graphs: bool) -> Iterator[Quad]:
    """Yield the quads to export. Without `keep_graphs` the inferred triples are omitted: they would look like facts."""
    graphs = list(generation.fact_graphs)
    if include_predictions:
        graphs += [INFERRED_GRAPH, PREDICTIONS_GRAPH] if keep_graphs else [PREDICTIONS_GRAPH]
    for graph in graphs:
        quads = generation.rdf.quads_for_pattern(None, None, None, graph)
        yield from quads if keep_graphs or graph == DefaultGraph() else (Quad(*quad.triple) for quad in quads)


def _add_triple_terms(generation: Generation, quads: Iterable[Quad]) -> Iterator[Quad]:
    """Yield `quads`, and link each reified statement among them to its triple term with rdf:reifies."""
    for quad in quads:
        yield quad
        if quad.predicate == RDF.subject:
            results = (generation.rdf.quads_for_pattern(quad.subject, part, None) for part in _REIFICATION_PREDICATES)
            match [first.object for matches in results if (first := next(matches, None))]:
                case [NamedNode() as subject, NamedNode() as predicate, value]:
                    yield Quad(quad.subject, RDF.reifies, Triple(subject, predicate, value), quad.graph_name)
