"""Deleting stored predictions: those of a replaced run, and those that a change to the facts made invalid.

A prediction becomes invalid in three ways:

- *Filled*: its triple is a fact, or its predicate takes one value and the subject has one.
- *Superseded*: each grounding of its evidence has the task's `superseded_by` property. For example, a case has
  continued past the events from which its next activity was predicted.
- *Unsupported*: a resource in its triple or its evidence lost facts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pyoxigraph import Literal, NamedNode, Quad, QueryTriples

from kgstore.completion.registry import TASKS, get_single_valued_predicates
from kgstore.mapping.concept_values import to_stored_term
from kgstore.mapping.vocabulary import INFERRED_GRAPH, KG, OWL, PREDICTIONS_GRAPH, PROV, RDF
from kgstore.predictions.online_metrics import score_filled_predictions
from kgstore.predictions.prediction_index import adjust_prediction_count, rebuild_index, remove_index_entries
from kgstore.predictions.run_provenance import RUN_PART_PROPERTIES
from kgstore.predictions.run_record import write_run_record
from kgstore.predictions.stored_predictions import PREDICTION_GRAPHS, StoredPredictions
from kgstore.store import Transaction
from kgstore.store.generation import Term
from kgstore.store.quad_block import CompressedBlock, QuadBlock, serialize_blocks

# The properties by which a prediction refers to a resource: directly, and from its evidence.
_TRIPLE_ENDS = (RDF.subject, RDF.object)
_CITATIONS = (KG.grounding, KG.precedent)


def replace_run(
    transaction: Transaction, task: str, blocks: Sequence[CompressedBlock], confidences: Mapping[str, float]
) -> None:
    """Replace the stored run of `task` with the quads in `blocks`. `confidences` is keyed by prediction "<IRI>"."""
    transaction.replace_blocks(_iter_run_blocks(transaction, task), blocks)
    rebuild_index(transaction, task, confidences)
    write_run_record(transaction, task, None)


def drop_run(transaction: Transaction, task: str) -> None:
    """Delete the stored run of `task`, with all of its predictions."""
    replace_run(transaction, task, (), {})


def _iter_run_blocks(transaction: Transaction, task: str) -> Iterator[QuadBlock]:
    """Yield every quad of the run of `task`: the run, its predictions, rules and evidence, and its inferred triples."""

    def select_blocks(default_graph: NamedNode, pattern: str, graph: NamedNode) -> Iterator[QuadBlock]:
        """Match `pattern` in `default_graph`, and yield each ?s ?p ?o as a quad of `graph`."""
        triples = transaction.rdf.query(
            f"CONSTRUCT {{ ?s ?p ?o }} {{ {pattern} }}", default_graph=default_graph, named_graphs=[graph]
        )
        assert isinstance(triples, QueryTriples)
        return (block.with_graph(graph) for block in serialize_blocks(triples))

    stored = StoredPredictions(transaction)
    for run in stored.get_subjects(KG.task, Literal(task)):
        in_run, properties = f"?prediction {PROV.wasGeneratedBy} {run}", "LATERAL { ?s ?p ?o }"
        parts = [part for link in RUN_PART_PROPERTIES for part in stored.get_values(run, link)]
        yield from serialize_blocks(quad for node in (run, *parts) for quad in stored.match_quads(node))
        for graph in PREDICTION_GRAPHS:
            yield from select_blocks(graph, f"?s {PROV.wasGeneratedBy} {run} {properties}", graph)
            yield from select_blocks(graph, f"{in_run} LATERAL {{ ?prediction {KG.evidence} ?s }} {properties}", graph)
        triple = f"LATERAL {{ ?prediction {RDF.subject} ?s ; {RDF.predicate} ?p ; {RDF.object} ?o }}"
        is_inferred = f"LATERAL {{ GRAPH {INFERRED_GRAPH} {{ ?s ?p ?o }} }}"
        yield from select_blocks(PREDICTIONS_GRAPH, f"{in_run} {triple} {is_inferred}", INFERRED_GRAPH)


def drop_invalid_predictions(
    transaction: Transaction, subjects_with_removals: set[str], subjects_with_additions: set[str] | None
) -> None:
    """Delete the predictions that a write made invalid, after scoring those whose slots it filled.

    Both sets hold IRIs. If `subjects_with_additions` is None, any subject may have new facts.
    """
    for graph in PREDICTION_GRAPHS:
        stored = StoredPredictions(transaction, graph)
        if next(stored.match_quads(None, RDF.type, KG.Prediction), None) is None:
            continue
        if subjects_with_additions is None:
            candidates = stored.get_subjects(RDF.type, KG.Prediction)
        else:
            candidates = [
                prediction
                for iri in subjects_with_additions
                for prediction in stored.get_subjects(RDF.subject, NamedNode(iri))
            ]
        invalid = _find_superseded(transaction, stored, subjects_with_additions)
        score_filled_predictions(transaction, stored, {*candidates, *invalid})
        if graph == PREDICTIONS_GRAPH:  # an archived prediction may be filled by the decision that archived it
            invalid.update(_find_filled(transaction, stored, candidates))
        for iri in subjects_with_removals:
            invalid.update(_find_referring(stored, NamedNode(iri), _TRIPLE_ENDS + _CITATIONS))
        drop_predictions(transaction, invalid, graph)


def drop_dangling_predictions(transaction: Transaction) -> None:
    """Delete the predictions that refer to a resource that is in no fact, and any others that are invalid.

    Call it after publishing a run that was computed before another write changed the facts.
    """
    stored = StoredPredictions(transaction)
    terms = {quad.object for predicate in _TRIPLE_ENDS + _CITATIONS for quad in stored.match_quads(None, predicate)}
    missing_iris = {
        term.value
        for term in terms
        if isinstance(term, NamedNode)
        and not term.value.startswith(KG.iri)
        and not (transaction.has_fact(term) or transaction.has_fact(value=term))
    }
    drop_invalid_predictions(transaction, missing_iris, None)


def drop_predictions(
    transaction: Transaction, predictions: Iterable[NamedNode], graph: NamedNode = PREDICTIONS_GRAPH
) -> None:
    """Delete `predictions` from `graph`, with their evidence, their inferred triples, and rules that become unused."""
    stored = StoredPredictions(transaction, graph)

    def delete_node(node: NamedNode) -> None:
        for quad in list(stored.match_quads(node)):
            transaction.rdf.remove(quad)

    rules, nodes_by_run = set(), defaultdict(set)
    for prediction in predictions:
        nodes_by_run[stored.get_value(prediction, PROV.wasGeneratedBy)].add(str(prediction))
        transaction.rdf.remove(inferred_quad := Quad(*stored.get_triple(prediction), INFERRED_GRAPH))
        transaction.journal.rederived_subjects.add(inferred_quad.subject)
        evidence = stored.get_value(prediction, KG.evidence)
        rules.update(stored.get_values(evidence, KG.rule))
        delete_node(evidence)
        delete_node(prediction)
    for rule in rules:
        if next(stored.match_quads(None, KG.rule, rule), None) is None:
            delete_node(rule)
    for run, nodes in nodes_by_run.items():
        task = StoredPredictions(transaction).get_value(run, KG.task).value
        write_run_record(transaction, task, None)
        remove_index_entries(transaction, task, nodes)
        if graph == PREDICTIONS_GRAPH:
            adjust_prediction_count(transaction, task, -len(nodes))


def _find_referring(stored: StoredPredictions, resource: Term, predicates: tuple[NamedNode, ...]) -> set[NamedNode]:
    """Return the predictions that refer to `resource` by one of `predicates`, directly or from their evidence."""
    predictions: set[NamedNode] = set()
    for quad in stored.match_quads(None, None, resource):
        if quad.predicate in predicates and isinstance(node := quad.subject, NamedNode):
            predictions.update([node] if quad.predicate in _TRIPLE_ENDS else stored.get_subjects(KG.evidence, node))
    return predictions


def _find_filled(
    transaction: Transaction, stored: StoredPredictions, candidates: Iterable[NamedNode]
) -> Iterator[NamedNode]:
    single_valued = get_single_valued_predicates(transaction)
    for prediction in candidates:
        subject, predicate, value = stored.get_triple(prediction)
        is_functional = predicate in single_valued or transaction.has_fact(predicate, RDF.type, OWL.FunctionalProperty)
        filling_value = None if is_functional else to_stored_term(transaction, predicate, value)  # None matches any
        if transaction.has_fact(subject, predicate, filling_value):
            yield prediction


def _find_superseded(
    transaction: Transaction, stored: StoredPredictions, subjects_with_additions: set[str] | None
) -> set[NamedNode]:
    superseded_by = {
        predicate: spec.superseded_by for spec in TASKS.values() if spec.superseded_by for predicate in spec.predicates
    }
    if subjects_with_additions is None:
        candidates = {node for predicate in superseded_by for node in stored.get_subjects(RDF.predicate, predicate)}
    else:
        candidates = {
            node for iri in subjects_with_additions for node in _find_referring(stored, NamedNode(iri), (KG.grounding,))
        }
    return {
        prediction
        for prediction in candidates
        if (superseding_property := superseded_by.get(stored.get_value(prediction, RDF.predicate)))
        and (groundings := stored.get_groundings(prediction))
        and all(transaction.has_fact(grounding, superseding_property) for grounding in groundings)
    }
