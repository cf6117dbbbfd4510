"""Archiving the predictions that a reviewer's decision resolved, and restoring them when the decision is undone.

An archived prediction is moved, with its evidence and rules, to a graph of its own. It outlasts its run, so that a
decision can be undone at any time.
"""

from collections.abc import Iterable, Mapping, Sequence

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.completion.registry import get_single_valued_predicates
from kgstore.mapping.concept_values import to_stored_term
from kgstore.mapping.decisions import Decision, StoredDecisions
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import ARCHIVED_PREDICTIONS_GRAPH, INFERRED_GRAPH, KG, OWL, PROV, RDF
from kgstore.predictions.invalidation import drop_predictions, replace_run
from kgstore.predictions.prediction_index import adjust_prediction_count
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store import Generation, Transaction
from kgstore.store.generation import Resource
from kgstore.store.quad_block import CompressedBlock


def is_single_valued(generation: Generation, predicate: NamedNode) -> bool:
    """Return whether a task, or an axiom among the facts, gives each subject at most one value of `predicate`."""
    return predicate in get_single_valued_predicates(generation) or generation.has_fact(
        predicate, RDF.type, OWL.FunctionalProperty
    )


def apply_decisions(transaction: Transaction, slots: Iterable[tuple[Resource, NamedNode]]) -> None:
    """Archive or restore the predictions of `slots`, each a subject and a predicate, to match the current decisions.

    A prediction is resolved if its value was accepted or rejected, or if the predicate takes one value and any value
    was accepted. An archived prediction is restored if it is not resolved and no fact fills its slot.
    """
    active, archived = StoredPredictions(transaction), StoredPredictions(transaction, ARCHIVED_PREDICTIONS_GRAPH)
    for subject, predicate in slots:
        decisions = StoredDecisions(transaction).find_in_slot(subject, predicate)
        accepted_values = {decision.value for decision in decisions if decision.asserts_fact}
        decided_values = accepted_values | {decision.rejected_value for decision in decisions}
        has_one_value = is_single_valued(transaction, predicate)
        for source, target in ((active, archived), (archived, active)):
            for prediction in source.find_in_slot(subject, predicate):
                value = to_stored_term(transaction, predicate, source.get_triple(prediction)[2])
                is_resolved = value in decided_values or (has_one_value and accepted_values)
                is_filled = transaction.has_fact(subject, predicate, None if has_one_value else value)
                if is_resolved if target is archived else not (is_resolved or is_filled):
                    _move_prediction(transaction, prediction, source, target)
        # A link is also ranked from its object's end, so the ranks of these links belong to several slots.
        predictions = active.find_in_slot(subject, predicate)
        _renumber_ranks(
            transaction, active, [node for node in predictions if active.get_run_value(node, KG.task) != "link"]
        )


def publish_run(
    transaction: Transaction, task: str, blocks: Sequence[CompressedBlock], confidences: Mapping[str, float]
) -> None:
    """Call `replace_run`, and attach to the new run the archived predictions that it does not repeat."""
    active, archived = StoredPredictions(transaction), StoredPredictions(transaction, ARCHIVED_PREDICTIONS_GRAPH)
    nodes = [
        node
        for run in active.get_subjects(KG.task, Literal(task))
        for node in archived.get_subjects(PROV.wasGeneratedBy, run)
        if archived.get_value(node, KG.evidence) and str(node) not in confidences  # the run also generated rules
    ]
    quads = [quad for node in nodes for part in _list_parts(archived, node) for quad in archived.match_quads(part)]
    # The index lists them too, for when they are restored.
    replace_run(
        transaction, task, blocks, {**confidences, **{str(node): archived.get_confidence(node) for node in nodes}}
    )
    adjust_prediction_count(transaction, task, -len(nodes))
    (run,) = active.get_subjects(KG.task, Literal(task))
    transaction.rdf.extend(
        Quad(quad.subject, quad.predicate, run, quad.graph_name) if quad.predicate == PROV.wasGeneratedBy else quad
        for quad in quads
    )


def drop_dependent_predictions(transaction: Transaction, decision: Decision) -> None:
    """Delete the predictions whose rules matched the triple of `decision`, which has ceased to be a fact.

    They were computed after the decision, cite its subject, and have a rule that mentions its predicate and either has
    its value as a constant or cites that too. The other candidates of its own slot do not depend on it.
    """
    stored, (subject, predicate, value) = StoredPredictions(transaction), decision.triple
    citing = (
        node
        for evidence in stored.get_subjects(KG.grounding, subject)
        for node in stored.get_subjects(KG.evidence, evidence)
    )

    def is_dependent(node: NamedNode) -> bool:
        triple = stored.get_triple(node)
        if triple[:2] == (subject, predicate) or int(stored.get_run_value(node, KG.generation)) < decision.generation:
            return False
        is_value_cited = value in (*triple, *stored.get_groundings(node))
        return any(
            get_local_name(predicate.value) in rule.sparql and (is_value_cited or str(value) in rule.sparql)
            for rule in stored.get_evidence(node).rules
        )

    drop_predictions(transaction, list(filter(is_dependent, citing)))


def _list_parts(stored: StoredPredictions, prediction: NamedNode) -> list[NamedNode]:
    evidence = stored.get_value(prediction, KG.evidence)
    return [prediction, evidence, *stored.get_values(evidence, KG.rule)]


def _move_prediction(
    transaction: Transaction, prediction: NamedNode, source: StoredPredictions, target: StoredPredictions
) -> None:
    # A rule that `target` already has keeps its counts, which may come from another run.
    nodes = [node for node in _list_parts(source, prediction) if not target.get_value(node, RDF.type)]
    quads = [
        Quad(node, quad.predicate, quad.object, target.graph) for node in nodes for quad in source.match_quads(node)
    ]
    if target.graph != ARCHIVED_PREDICTIONS_GRAPH:
        adjust_prediction_count(transaction, source.get_run_value(prediction, KG.task), 1)
        if source.is_inferable(prediction):
            quads.append(Quad(*source.get_triple(prediction), INFERRED_GRAPH))
    drop_predictions(transaction, [prediction], source.graph)
    transaction.rdf.extend(quads)


def _renumber_ranks(transaction: Transaction, stored: StoredPredictions, predictions: list[NamedNode]) -> None:
    """Give `predictions` consecutive ranks from 1, by descending confidence. Ties keep their order."""
    old_ranks = {prediction: stored.get_value(prediction, KG.rank) for prediction in predictions}
    ranking = sorted(predictions, key=lambda node: (-stored.get_confidence(node), int(old_ranks[node].value)))
    for rank, prediction in enumerate(ranking, 1):
        transaction.rdf.remove(Quad(prediction, KG.rank, old_ranks[prediction], stored.graph))
        transaction.rdf.add(Quad(prediction, KG.rank, Literal(rank), stored.graph))
