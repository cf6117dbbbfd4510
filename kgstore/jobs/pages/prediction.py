"""The pages of what kgstore derives: predictions, rules, runs, review decisions, and the lists for reviewers.

A prediction's *evidence* cites rules (SPARQL queries that yield the predicted triple), *groundings* (the resources that
a rule matched) and *precedents* (similar resources whose value is known). A *run* is one execution of a task.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.completion.prediction import Evidence, Rule
from kgstore.completion.registry import TASKS
from kgstore.completion.spec import get_derived_graph
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.case import read_stored_alignment
from kgstore.jobs.pages.display_names import DisplayName, get_name_resolver
from kgstore.jobs.pages.drawing.network import Box, Edge, draw_network
from kgstore.jobs.pages.drawing.shapes import Figure
from kgstore.jobs.pages.formatting import format_percent
from kgstore.jobs.pages.list_items import DecisionItem, build_decision_item, build_prediction_item, sort_by_confidence
from kgstore.jobs.pages.page import PAGE_SIZE, Page, ResourceContext
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.graph_view import GraphView
from kgstore.mapping.iris import is_iri
from kgstore.mapping.vocabulary import DECISIONS_GRAPH, KG, PREDICTIONS_GRAPH, PROV, RDFS
from kgstore.predictions.online_metrics import read_online_metrics
from kgstore.predictions.prediction_index import get_prediction_count
from kgstore.predictions.quality_summary import describe_quality
from kgstore.predictions.review_queue import iter_pending_entries
from kgstore.predictions.stored_predictions import StoredPredictions, locate_prediction
from kgstore.store.generation import Term

# Captures the subject and the object of a CONSTRUCT template, if they are variables.
_TEMPLATE_PATTERN = re.compile(r"CONSTRUCT\s*\{\s*(?:(\?\w+)|\S+)\s+\S+\s+(\?\w+)?")
_MAX_DRAWN_GROUNDINGS = 7
_MAX_DRAWN_PRECEDENTS = 3
_MAX_NOTE_LENGTH = 19
_MAX_ALTERNATIVES = 20
_UNLISTED_DETAILS = (KG.moves, KG.stretchStep)  # the alignment and the case's timeline show these
_REVIEW_PAGE_SIZE = 25


def build_prediction_page(context: ResourceContext) -> Page:
    """Build the page of the prediction `context.resource`, with its evidence and its alternatives."""
    snapshot, names, node = context.worker.snapshot, context.names, context.resource
    predictions = locate_prediction(snapshot, node)
    assert predictions
    subject, predicate, _ = triple = predictions.get_triple(node)
    evidence, evidence_node = predictions.get_evidence(node), predictions.get_value(node, KG.evidence)
    rule_iris = {predictions.get_rule(rule): rule.value for rule in predictions.get_values(evidence_node, KG.rule)}
    item = build_prediction_item(snapshot, names, node, predictions)
    alternatives = sort_by_confidence(
        build_prediction_item(snapshot, names, other_node)
        for other_node in StoredPredictions(snapshot).find_in_slot(subject, predicate)
        if other_node != node
    )
    details: dict[DisplayName, list[DisplayName]] = {}
    for detail_predicate, value in evidence.details:
        if detail_predicate not in _UNLISTED_DETAILS:
            details.setdefault(names.get_name(detail_predicate), []).append(names.get_name(value))
    return Page(
        "prediction.html",
        {
            "prediction": item,
            "is_archived": predictions.graph != PREDICTIONS_GRAPH,
            "figure": _draw_evidence(context, triple, item.confidence, evidence),
            "rules": [(rule_iris[rule], _bind_rule(rule, triple)) for rule in evidence.rules],
            "precedents": [names.get_name(NamedNode(iri)) for iri in evidence.precedents],
            "details": details,
            "alignment": read_stored_alignment(predictions, names, evidence_node),
            "alternatives": alternatives[:_MAX_ALTERNATIVES],
            "run": names.get_name(predictions.get_value(node, PROV.wasGeneratedBy)),
            "decisions": [
                build_decision_item(snapshot, names, decision)
                for decision in StoredDecisions(snapshot).find_in_slot(subject, predicate)
            ],
        },
    )


def _bind_rule(rule: Rule, triple: tuple[Term, NamedNode, Term]) -> Rule:
    """Restrict the query of `rule`, which other predictions share, to `triple`. VALUES cannot name a blank node."""
    variables = match.groups() if (match := _TEMPLATE_PATTERN.search(rule.sparql)) else (None, None)
    terms = zip(variables, (triple[0], triple[2]), strict=True)
    bindings = {variable: str(term) for variable, term in terms if variable and not isinstance(term, BlankNode)}
    values = f"\nVALUES ({' '.join(bindings)}) {{ ({' '.join(bindings.values())}) }}"
    return replace(rule, sparql=rule.sparql + values) if bindings else rule


def _draw_evidence(
    context: ResourceContext, triple: tuple[Any, NamedNode, Any], confidence: float, evidence: Evidence
) -> Figure:
    """Draw the predicted `triple`, and the facts among the resources that `evidence` cites."""
    snapshot, get_name, (subject, predicate, value) = context.worker.snapshot, context.names.get_name, triple
    # By length first, since the IRIs of a case's events end in an unpadded position.
    groundings = [NamedNode(iri) for iri in sorted(evidence.groundings, key=lambda iri: (len(iri), iri))]
    precedents = [NamedNode(iri) for iri in evidence.precedents]
    rule_sparql = evidence.rules[0].sparql if evidence.rules and groundings else None
    if groundings:
        precedents = [node for node in precedents if not rule_sparql and snapshot.has_fact(node, predicate, value)]
    terms = list(
        dict.fromkeys([*groundings[-_MAX_DRAWN_GROUNDINGS:], subject, *precedents[:_MAX_DRAWN_PRECEDENTS], value])
    )
    graphs = GraphView(snapshot, [*snapshot.get_merged_graphs(), *map(get_derived_graph, TASKS)])  # rules match both
    facts = dict.fromkeys(
        quad.triple
        for source in terms
        for target in terms
        if source != target and not isinstance(source, Literal)
        for quad in graphs.iter_facts(source, None, target)
        if rule_sparql is None or _mentions_predicate(rule_sparql, quad.predicate)
    )
    # Of a chain of events, only the last is linked to its case.
    non_final_events = {fact.subject for fact in facts if fact.predicate == KG.nextEvent}
    edges = [
        Edge(source, target, get_name(link).text)
        for source, link, target in facts
        if not (link == KG.inCase and source in non_final_events) and (source, link, target) != triple
    ]
    edges += [Edge(subject, node, "resembles", "faint") for node in precedents if node in terms and node != value]
    edges.append(Edge(subject, value, get_name(predicate).text, "predicted", 2))
    for node in reversed(groundings):
        if node in terms and node not in _find_connected_component(subject, edges):
            edges.append(Edge(node, subject, "bears on", "faint"))
    note_counts = Counter(get_name(term).note for term in terms)  # a note is shown only if it is unique
    boxes = {
        term: Box(text, note if note_counts[note] == 1 and len(note) <= _MAX_NOTE_LENGTH else "", iri)
        for term, (text, iri, note) in zip(terms, map(get_name, terms), strict=True)
    }
    boxes[subject] = boxes[subject]._replace(css_class="selected")
    boxes[value] = boxes[value]._replace(css_class="predicted", note=format_percent(confidence))
    return draw_network("The facts behind the prediction", boxes, edges)


def _find_connected_component(node: object, edges: list[Edge]) -> set[object]:
    component = {node}
    for _ in edges:
        component.update(*(edge.endpoints for edge in edges if not component.isdisjoint(edge.endpoints)))
    return component


def _mentions_predicate(sparql: str, predicate: NamedNode) -> bool:
    return str(predicate) in sparql or predicate.value.replace(KG.iri, "kg:") in sparql


def build_rule_page(context: ResourceContext) -> Page:
    """Build the page of the rule `context.resource`, with the pending predictions that cite it."""
    snapshot, names, offset = context.worker.snapshot, context.names, (context.page_number - 1) * PAGE_SIZE
    predictions = StoredPredictions(snapshot)
    citations = list(islice(predictions.match_quads(None, KG.rule, context.resource), offset, offset + PAGE_SIZE + 1))
    nodes = [node for quad in citations[:PAGE_SIZE] for node in predictions.get_subjects(KG.evidence, quad.subject)]
    graph = next(context.source.iter_facts(context.resource)).graph_name
    return Page(
        "rule.html",
        {
            "rule": StoredPredictions(snapshot, graph).get_rule(context.resource),  # type: ignore[arg-type]
            "run": names.get_name(context.source.get_fact_value(context.resource, PROV.wasGeneratedBy)),
            "predictions": sort_by_confidence(build_prediction_item(snapshot, names, node) for node in nodes),
            "has_next_page": len(citations) > PAGE_SIZE,
        },
    )


def build_run_page(context: ResourceContext) -> Page:
    """Build the page of the run `context.resource`: its settings, and its metrics on held-out and on later facts."""

    def get_text(predicate: NamedNode) -> str:
        return context.source.get_fact_value(context.resource, predicate).value

    def get_part_values(link: NamedNode, predicate: NamedNode) -> list[str]:
        stored = StoredPredictions(context.worker.snapshot)
        return [stored.get_value(part, predicate).value for part in stored.get_values(context.resource, link)]

    task, quality = get_text(KG.task), json.loads(get_text(KG.quality))
    decisions = StoredDecisions(context.worker.snapshot)
    decision_nodes = (quad.subject for quad in decisions.match_quads(None, KG.forTask, Literal(task)))
    return Page(
        "run.html",
        {
            "task": task,
            "start_time": get_text(PROV.startedAtTime),
            "sources": sorted(get_part_values(PROV.used, RDFS.label)),
            "settings": {
                "method": get_text(KG.method),
                "threshold": float(get_text(KG.threshold)),
                **json.loads(get_text(KG.settings)),
                "generation": int(get_text(KG.generation)),
                "software_version": get_part_values(PROV.wasAssociatedWith, KG.softwareVersion),
            },
            "reliability_bins": quality.get("reliability", []),
            "metrics": {name: value for name, value in quality.items() if isinstance(value, int | float)},
            "notes": describe_quality(quality, get_text(KG.calibrated) == "true"),
            "online_metrics": read_online_metrics(context.worker.snapshot, task),
            "verdict_counts": Counter(
                quad.object.value  # type: ignore[union-attr]
                for node in decision_nodes
                for quad in decisions.match_quads(node, KG.verdict)
            ),
        },
    )


def build_decision_page(context: ResourceContext) -> Page:
    """Build the page of the review decision `context.resource`."""
    decision = StoredDecisions(context.worker.snapshot).read_decision(context.resource)
    assert decision
    return Page("resource.html", {"decisions": [build_decision_item(context.worker.snapshot, context.names, decision)]})


def build_review_queue_page(
    context: WorkerContext, task: str | None, min_confidence: float, max_confidence: float, page_number: int
) -> Page:
    """Build one page of the pending predictions of `task` (None for all tasks), the most confident first."""
    snapshot, names = context.snapshot, get_name_resolver(context)
    all_entries = iter_pending_entries(snapshot, task, min_confidence, max_confidence)
    entries = list(islice(all_entries, (page_number - 1) * _REVIEW_PAGE_SIZE, page_number * _REVIEW_PAGE_SIZE + 1))
    return Page(
        "review_queue.html",
        {
            "tasks": sorted(name for name in TASKS if name == task or get_prediction_count(snapshot, name)),
            "predictions": [
                build_prediction_item(snapshot, names, NamedNode(iri)) for _, iri, _ in entries[:_REVIEW_PAGE_SIZE]
            ],
            "has_next_page": len(entries) > _REVIEW_PAGE_SIZE,
        },
    )


def build_decisions_page(context: WorkerContext, page_number: int) -> Page:
    """Build page `page_number` of the decisions, the newest first."""
    rows = context.snapshot.run_select(f"""
        SELECT ?decision {{ GRAPH {DECISIONS_GRAPH} {{ ?decision {KG.decidedIn} ?generation }} }}
        ORDER BY DESC(?generation) LIMIT {_REVIEW_PAGE_SIZE + 1} OFFSET {(page_number - 1) * _REVIEW_PAGE_SIZE}""")
    items = [find_decision_item(context, row["decision"].value) for row in rows]
    return Page(
        "decisions.html", {"decisions": items[:_REVIEW_PAGE_SIZE], "has_next_page": len(items) > _REVIEW_PAGE_SIZE}
    )


def find_decision_item(context: WorkerContext, iri: str) -> DecisionItem | None:
    """Return the item of the decision `iri`, or None if `iri` is malformed or names no decision."""
    decision = StoredDecisions(context.snapshot).read_decision(NamedNode(iri)) if is_iri(iri) else None
    return build_decision_item(context.snapshot, get_name_resolver(context), decision) if decision else None
