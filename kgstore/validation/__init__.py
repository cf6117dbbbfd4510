"""Validation of a store against the SHACL shapes, and optionally of its consistency with the OWL ontology."""

from kgstore.mapping.ontology import load_ontology_triples, load_shape_triples
from kgstore.mapping.vocabulary import PREDICTIONS_GRAPH
from kgstore.store import Generation
from kgstore.validation.graphs import DataGraph, SchemaGraph
from kgstore.validation.report import Problem, ValidationReport
lazy from kgstore.validation.consistency import check_consistency
lazy from kgstore.validation.shapes import compile_shapes, run_constraint_queries
lazy from kgstore.validation.user_shapes import check_user_shapes

__all__ = ["Problem", "ValidationReport", "validate_snapshot"]


def validate_snapshot(snapshot: Generation, reason: bool = False) -> ValidationReport:
    """Check the facts and predictions against the shipped shapes, and the facts against the shapes among them.

    With `reason`, also check that `snapshot` is consistent under OWL.
    """
    # The inferred graph is excluded, since it can hold several alternative values for a single-valued property.
    data = DataGraph(snapshot.rdf, [*snapshot.get_merged_graphs(), PREDICTIONS_GRAPH])
    ontology = SchemaGraph(load_ontology_triples())
    # The reasoner runs first, since it raises an error for a store with too many classes.
    contradictions, notes = check_consistency(snapshot, data, ontology) if reason else (None, [])
    violations = run_constraint_queries(data, compile_shapes(data, ontology, SchemaGraph(load_shape_triples())))
    report = check_user_shapes(DataGraph(snapshot.rdf, snapshot.get_merged_graphs()), ontology)
    return ValidationReport(violations + report.violations, contradictions, notes + report.notes, report.unchecked)
