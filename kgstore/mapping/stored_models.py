"""Reading a stored process model back into a `ProcessModel` record."""

from pyoxigraph import NamedNode, Triple

from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.readers.models.process_model import Bounds, Container, Flow, Node, NodeRole, ProcessModel
from kgstore.store import Generation

_MAX_COORDINATE = 1e9


def read_stored_model(generation: Generation, iri: NamedNode) -> ProcessModel:
    """Return the model `iri` as its facts describe it. The id of each element is the element's IRI."""
    notation = generation.get_fact_value(iri, KG.notation)
    model = ProcessModel(notation.value if notation else "graph", name=get_display_name(generation, iri))
    elements = {
        quad.subject for predicate in (KG.inProcess, KG.inModel) for quad in generation.iter_facts(None, predicate, iri)
    }
    flows = []
    for element in sorted(elements, key=str):
        assert not isinstance(element, Triple)
        facts = [(quad.predicate, getattr(quad.object, "value", "")) for quad in generation.iter_facts(element)]
        properties = dict(facts)
        name = properties.get(RDFS.label)
        if KG.flowsFrom in properties and KG.flowsTo in properties:
            coordinates = _parse_coordinates(properties.get(KG.waypoints))
            points = tuple(zip(coordinates[::2], coordinates[1::2], strict=False))
            is_message = (RDF.type, KG.MessageFlow.value) in facts
            flows.append(
                Flow(element.value, properties[KG.flowsFrom], properties[KG.flowsTo], name, is_message, points)
            )
        elif KG.elementKind in properties or KG.inProcess in properties:
            model.nodes.append(_build_node(element.value, properties))
        else:
            containers = model.pools if (RDF.type, KG.Pool.value) in facts else model.lanes
            containers.append(Container(element.value, name, properties.get(KG.within), _parse_bounds(properties)))
        if model.notation == "graph":  # such a model has no stored flows
            successors = (value for predicate, value in facts if predicate == KG.followedBy)
            flows += [Flow(f"{element.value} {successor}", element.value, successor) for successor in successors]
    endpoint_ids = {node.id for node in model.nodes} | {pool.id for pool in model.pools}
    model.flows = [flow for flow in flows if flow.source in endpoint_ids and flow.target in endpoint_ids]
    return model


def _build_node(iri: str, properties: dict[NamedNode, str]) -> Node:
    kind = properties.get(KG.elementKind, "task")
    non_event_role = NodeRole.TASK if KG.inProcess in properties else NodeRole.ROUTER
    role = NodeRole.EVENT if kind.lower().endswith("event") else non_event_role
    name, trigger, pool, lane, parent, host = map(
        properties.get, (RDFS.label, KG.trigger, KG.inPool, KG.inLane, KG.within, KG.attachedTo)
    )
    return Node(iri, role, kind, name, trigger, pool, lane, parent, host, _parse_bounds(properties))


def _parse_bounds(properties: dict[NamedNode, str]) -> Bounds | None:
    match _parse_coordinates(properties.get(KG.bounds)):
        case [left, top, width, height]:
            return left, top, width, height
    return None


def _parse_coordinates(text: str | None) -> list[float]:
    """Return the numbers in `text`, or none if it is malformed: an update can store any text there."""
    try:
        coordinates = [float(number) for number in (text or "").split()]
    except ValueError:
        return []
    return coordinates if all(abs(coordinate) < _MAX_COORDINATE for coordinate in coordinates) else []
