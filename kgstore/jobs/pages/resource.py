"""The page of any resource, and its description in RDF.

The generic page lists a resource's triples, predictions and review decisions. Some classes have a page builder whose
template extends it. The *facts* are the user's data; the *reserved graphs* hold what kgstore derives from them.

Every scan of triples has a limit, so the page of a resource with millions of links loads as fast as any other.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from pyoxigraph import BlankNode, Literal, NamedNode, QuerySolution, Variable

from kgstore.completion.registry import TASKS, get_single_valued_predicates
from kgstore.errors import InputError, NotFoundError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages import case, event_log, prediction, process_model, ticket
from kgstore.jobs.pages.display_names import DisplayName, NameResolver, get_name_resolver
from kgstore.jobs.pages.linked_resources import list_linked_resources
from kgstore.jobs.pages.list_items import (
    build_decision_item,
    build_prediction_item,
    group_predictions_by_slot,
    sort_by_confidence,
)
from kgstore.jobs.pages.page import PAGE_SIZE, Page, ResourceContext
from kgstore.jobs.query import write_graph
from kgstore.jobs.review_input import EDITABLE_PROPERTIES
from kgstore.mapping.concept_values import get_property_ranges
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.graph_view import GraphView
from kgstore.mapping.iris import parse_user_iri
from kgstore.mapping.vocabulary import ATTRIBUTE, KG, PREDICTIONS_GRAPH, RDF, RDFS
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store.generation import Generation, Resource, Term, is_reserved_graph
from kgstore.store.statistics import get_term_counts

_MAX_DESCRIBED_INCOMING_TRIPLES = 1000
_MAX_INCOMING_PREDICTIONS = 10
_MAX_CLASSES = 20
_MAX_CHOICES = 200

_FACT_PAGE_BUILDERS: dict[object, Callable[[ResourceContext], Page]] = {
    KG.ProcessModel: process_model.build_model_page,
    KG.Activity: process_model.build_activity_page,
    KG.EventLog: event_log.build_event_log_page,
    KG.Case: case.build_case_page,
    KG.Ticket: ticket.build_ticket_page,
}
# A fact may assert these classes too, but only the reserved graphs are sure to have the properties that these need.
_DERIVED_PAGE_BUILDERS: dict[object, Callable[[ResourceContext], Page]] = {
    KG.Prediction: prediction.build_prediction_page,
    KG.Rule: prediction.build_rule_page,
    KG.Run: prediction.build_run_page,
    KG.Decision: prediction.build_decision_page,
}
_MAX_COUNTED_TRIPLES = 5000
_MAX_VALUES_PER_GROUP = 8
_MAX_GROUPS = 60
_PATTERN_BY_DIRECTION = {"out": "?resource ?p ?other", "in": "?other ?p ?resource"}
_COLUMN_TITLES = {"s": "subject", "p": "property", "o": "value"}
_DIAGRAM_PREDICATES = (KG.bounds.value, KG.waypoints.value, KG.inModel.value)


class PredicateGroup(NamedTuple):
    """A sample of the terms that one predicate links to a resource."""

    predicate: DisplayName
    values: list[tuple[DisplayName, str | None]]  # each with the IRI of the review decision that asserted it, if any
    triple_count: int
    is_count_exact: bool  # otherwise `triple_count` is a lower bound


class TripleTable(NamedTuple):
    """One page of the matches of a triple pattern, with a column for each unbound position."""

    columns: list[str]
    rows: list[list[DisplayName]]
    has_next_page: bool


def build_resource_page(context: WorkerContext, iri: str, parameters: Mapping[str, str], page_number: int) -> Page:
    """Build the page of `iri`, or raise `NotFoundError`.

    `parameters` are those of the URL. With `links` (in, out, property, graph or predicted) and optionally `via` (a
    predicate), the page is a paginated list of the resource's triples.
    """
    names, snapshot = get_name_resolver(context), context.snapshot
    resource, source = _find_resource(context, iri)
    usage_source = _find_usage_source(context, resource) if source is names.ontology else source
    name = names.get_name(resource)
    if direction := parameters.get("links"):
        listed_source = source if direction == "out" else usage_source
        variables = _list_links(listed_source, names, resource, direction, parameters.get("via"), page_number)
        instance_count = get_term_counts(snapshot, "classes")[resource] if direction == "in" else 0
        return Page(
            "triples.html", {"name": name, "direction": direction, "instance_count": instance_count, **variables}
        )
    classes = [quad.object for quad in islice(source.iter_facts(resource, RDF.type), _MAX_CLASSES)]
    builders = _FACT_PAGE_BUILDERS | ({} if source in (snapshot, names.ontology) else _DERIVED_PAGE_BUILDERS)
    page, is_derived = Page("resource.html", {}), False
    if isinstance(resource, NamedNode) and (page_class := next((term for term in classes if term in builders), None)):
        page = builders[page_class](ResourceContext(context, source, names, resource, parameters, page_number))
        is_derived = page_class in _DERIVED_PAGE_BUILDERS
    predicted_quads = list(
        islice(StoredPredictions(snapshot).match_quads(None, RDF.object, resource), _MAX_INCOMING_PREDICTIONS + 1)
    )
    incoming_groups, is_incoming_truncated = _group_by_predicate(usage_source, names, resource, "in")
    outgoing_groups, is_outgoing_truncated = _group_by_predicate(source, names, resource, "out")
    comment = source.get_fact_value(resource, RDFS.comment)
    variables = {
        "name": name,
        "is_fact": source is snapshot,
        "is_derived": is_derived,
        "classes": [names.get_name(rdf_class) for rdf_class in classes if rdf_class != RDF.Statement],
        "comment": comment and names.get_name(comment).text,
        "outgoing_groups": outgoing_groups,
        "incoming_groups": incoming_groups,
        "is_truncated": {"in": is_incoming_truncated, "out": is_outgoing_truncated},
        "usage_role": _find_usage_role(usage_source, resource),
        "slots": group_predictions_by_slot(snapshot, names, resource),
        "linked_resources": list_linked_resources(snapshot, names, resource) if isinstance(resource, NamedNode) else [],
        "incoming_predictions": sort_by_confidence(
            build_prediction_item(snapshot, names, quad.subject) for quad in predicted_quads[:_MAX_INCOMING_PREDICTIONS]
        ),
        "has_more_incoming_predictions": len(predicted_quads) > _MAX_INCOMING_PREDICTIONS,
        "decisions": [
            build_decision_item(snapshot, names, decision)
            for decision in StoredDecisions(snapshot).find_by_property(RDF.subject, resource)
        ],
        "editable_fields": _list_editable_fields(snapshot, names, resource, classes) if source is snapshot else [],
    }
    return Page(page.template, variables | page.variables)


def build_collection_page(context: WorkerContext, collection: str, page_number: int) -> Page:
    """Build page `page_number` of the models, logs, tickets and rows that were loaded under the name `collection`."""
    if not context.snapshot.has_fact(None, KG.collection, Literal(collection)):
        raise NotFoundError(f"The store has no models, logs or tickets in a collection “{collection}”.")
    names = get_name_resolver(context)
    table = _list_triples(context.snapshot, names, page_number, p=KG.collection, o=Literal(collection))
    return Page("triples.html", {"collection": collection, "table": table})


def write_description(context: WorkerContext, iri: str, format_: str | None) -> None:
    """Write the triples of `iri`, those of its evidence, and its first incoming ones, in the RDF format `format_`."""
    resource, source = _find_resource(context, iri)
    incoming_quads = (quad for quad in source.iter_facts(value=resource) if quad.subject != resource)
    evidence = source.get_fact_value(resource, KG.evidence)
    quads = chain(
        source.iter_facts(resource),
        source.iter_facts(evidence) if isinstance(evidence, NamedNode) else (),
        islice(incoming_quads, _MAX_DESCRIBED_INCOMING_TRIPLES),
    )
    write_graph(context, (quad.triple for quad in quads), format_)


def _find_resource(context: WorkerContext, iri: str) -> tuple[Resource, Generation]:
    """Parse `iri`, and find the graphs that have it as a subject, or else as an object, a predicate or a graph name."""
    try:
        resource = BlankNode(iri[2:]) if iri.startswith("_:") else parse_user_iri(iri)
    except InputError, ValueError:
        raise NotFoundError(f"“{iri}” is not an IRI.") from None
    snapshot, names = context.snapshot, get_name_resolver(context)
    if source := names.find_source(resource):
        return resource, source
    for source in (snapshot, names.ontology, GraphView(snapshot, list(snapshot.rdf.named_graphs()))):
        if _is_used_in(source, resource):
            return resource, source
    if snapshot.rdf.contains_named_graph(resource):
        return resource, snapshot
    raise NotFoundError(f"The store has no resource {resource}.")


def _is_used_in(source: Generation, resource: Resource) -> bool:
    """Return whether `resource` is an object or a predicate in `source`."""
    return source.has_fact(value=resource) or (isinstance(resource, NamedNode) and source.has_fact(None, resource))


def _find_usage_source(context: WorkerContext, ontology_term: Resource) -> Generation:
    """Return the first of the facts and the reserved graphs that uses `ontology_term`, or else the ontology."""
    snapshot = context.snapshot
    reserved_graphs = list(filter(is_reserved_graph, snapshot.rdf.named_graphs()))
    sources = (snapshot, GraphView(snapshot, reserved_graphs)) if isinstance(ontology_term, NamedNode) else ()
    return next(
        (source for source in sources if _is_used_in(source, ontology_term)), get_name_resolver(context).ontology
    )


def _find_usage_role(source: Generation, resource: Resource) -> str | None:
    """Return "property" if `resource` is a predicate in `source`, "graph" if it names a graph, and else None."""
    if isinstance(resource, NamedNode) and source.has_fact(None, resource):
        return "property"
    return "graph" if isinstance(resource, NamedNode) and source.rdf.contains_named_graph(resource) else None


def _list_links(
    source: Generation, names: NameResolver, resource: Resource, direction: str, via: str | None, page_number: int
) -> dict[str, object]:
    predicate = parse_user_iri(via) if via else None
    if direction == "predicted":
        table = _list_triples(GraphView(source, [PREDICTIONS_GRAPH]), names, page_number, p=RDF.object, o=resource)
        items = [build_prediction_item(source, names, NamedNode(name.iri or "")) for (name,) in table.rows]
        return {"table": table, "predictions": items}
    if direction == "graph":
        return {"table": _list_triples(GraphView(source, [resource]), names, page_number)}
    patterns: dict[str, dict[str, Resource | None]] = {
        "in": {"o": resource, "p": predicate},
        "out": {"s": resource, "p": predicate},
        "property": {"p": resource},
    }
    if direction not in patterns:
        raise InputError(f"The parameter 'links' must be one of: {', '.join(patterns)}, graph, predicted.")
    table = _list_triples(source, names, page_number, **patterns[direction])
    return {"table": table, "predicate": predicate and names.get_name(predicate)}


def _list_editable_fields(
    snapshot: Generation, names: NameResolver, resource: Resource, classes: Sequence[object]
) -> list[dict[str, object]]:
    """List the properties that a reviewer can set on `resource`, each with values to suggest."""
    fields: list[dict[str, object]] = []
    for task, (predicate, subject_class) in EDITABLE_PROPERTIES.items():
        is_set = predicate in get_single_valued_predicates(snapshot) and snapshot.has_fact(resource, predicate)
        if subject_class in classes and task in TASKS and not is_set:
            value_class = {KG.template: KG.Template, KG.automatedBy: KG.Connector}.get(predicate)
            quads = islice(snapshot.iter_facts(None, RDF.type, value_class), _MAX_CHOICES) if value_class else ()
            choices = (
                ["low", "medium", "high"]
                if predicate == KG.complexity
                else sorted(names.get_name(quad.subject).text for quad in quads)
            )
            fields.append({"task": task, "predicate": names.get_name(predicate), "choices": choices})
    return fields


def _group_by_predicate(
    source: Generation, names: NameResolver, resource: Resource, direction: str
) -> tuple[list[PredicateGroup], bool]:
    """Group the triples of `source` with `resource` as subject (`direction` "out") or as object ("in").

    Return the groups, and whether the scan was truncated, so that predicates may be missing.
    """

    def iter_neighbours(predicate: NamedNode) -> Iterator[Any]:
        if direction == "out":
            return (quad.object for quad in source.iter_facts(resource, predicate))
        return (quad.subject for quad in source.iter_facts(None, predicate, resource))

    triple_counts = _count_by_predicate(source, resource, _PATTERN_BY_DIRECTION[direction])
    is_exact = sum(triple_counts.values()) < _MAX_COUNTED_TRIPLES and len(triple_counts) < _MAX_GROUPS
    if not is_exact:  # probe the ontology's predicates, which the truncated scan may have missed
        known_predicates = (RDF.type, RDFS.label, *get_property_ranges())
        triple_counts = {
            predicate: 1 for predicate in known_predicates if any(iter_neighbours(predicate))
        } | triple_counts
    stored_decisions = StoredDecisions(source)
    decision_iris = {
        (decision.predicate, decision.value): decision.node.value
        for decision in (stored_decisions.find_by_property(RDF.subject, resource) if direction == "out" else ())
        if decision.asserts_fact
    }
    groups = []
    for predicate, count in triple_counts.items():
        terms = dict.fromkeys(islice(iter_neighbours(predicate), _MAX_VALUES_PER_GROUP))
        values = [(names.get_name(term), decision_iris.get((predicate, term))) for term in terms]
        values.sort(key=lambda value: value[0].text)
        groups.append(PredicateGroup(names.get_name(predicate), values, max(count, len(terms)), is_exact))
    return sorted(groups, key=_get_sort_key), not is_exact


def _count_by_predicate(source: Generation, resource: Resource, pattern: str) -> dict[NamedNode, int]:
    if not isinstance(resource, NamedNode):  # SPARQL text cannot refer to a stored blank node
        counts = Counter(
            row["p"] for row in _match_pattern(source, pattern, _MAX_COUNTED_TRIPLES, 0, resource=resource)
        )
        return dict(counts.most_common(_MAX_GROUPS))
    subquery = f"SELECT ?p {{ {pattern.replace('?resource', str(resource))} }} LIMIT {_MAX_COUNTED_TRIPLES}"
    rows = source.run_select(f"SELECT ?p (COUNT(*) AS ?n) {{ {{ {subquery} }} }} GROUP BY ?p LIMIT {_MAX_GROUPS}")
    return {predicate: int(count.value) for predicate, count in rows}


def _get_sort_key(group: PredicateGroup) -> tuple[bool, bool, bool, str]:
    """Order rdf:type first, then other predicates, then imported attributes, then diagram geometry."""
    iri = group.predicate.iri or ""
    return (
        iri in _DIAGRAM_PREDICATES,
        iri.startswith(ATTRIBUTE.iri),
        iri != RDF.type.value,
        group.predicate.text.lower(),
    )


def _list_triples(source: Generation, names: NameResolver, page_number: int, **terms: Term | None) -> TripleTable:
    """Return page `page_number` of the triples of `source` that match `terms`, whose keys are `s`, `p` and `o`."""
    bindings = {variable: term for variable, term in terms.items() if term is not None}
    rows = _match_pattern(source, "?s ?p ?o", PAGE_SIZE + 1, (page_number - 1) * PAGE_SIZE, **bindings)
    unbound_variables = [variable for variable in "spo" if variable not in bindings]
    return TripleTable(
        [_COLUMN_TITLES[variable] for variable in unbound_variables],
        [[names.get_name(row[variable]) for variable in unbound_variables] for row in rows[:PAGE_SIZE]],
        len(rows) > PAGE_SIZE,
    )


def _match_pattern(source: Generation, pattern: str, limit: int, offset: int, **bindings: Term) -> list[QuerySolution]:
    substitutions = {Variable(name): term for name, term in bindings.items()}
    query = f"SELECT * {{ {pattern} }} LIMIT {limit} OFFSET {offset}"
    return list(source.run_select(query, substitutions=substitutions))
