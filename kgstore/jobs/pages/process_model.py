"""The pages of a process model and of one of its activities: the diagram, annotated with the stored predictions."""

from pyoxigraph import NamedNode

from kgstore.jobs.pages.drawing.diagram import draw_model
from kgstore.jobs.pages.list_items import group_predictions_by_slot
from kgstore.jobs.pages.page import Page, ResourceContext
from kgstore.mapping.stored_models import read_stored_model
from kgstore.mapping.vocabulary import KG
from kgstore.readers.models.process_model import NodeRole


def build_model_page(context: ResourceContext) -> Page:
    """Build the page of the process model `context.resource`."""
    return Page("process_model.html", _build_diagram_variables(context, context.resource))


def build_activity_page(context: ResourceContext) -> Page:
    """Build the page of the activity `context.resource`: the diagram of its model, with the activity selected."""
    model_node = context.source.get_fact_value(context.resource, KG.inProcess)
    if not isinstance(model_node, NamedNode):
        return Page("resource.html", {})
    return Page("process_model.html", _build_diagram_variables(context, model_node) | {"model_slots": []})


def _build_diagram_variables(context: ResourceContext, model_node: NamedNode) -> dict[str, object]:
    model = read_stored_model(context.source, model_node)
    activities = (NamedNode(node.id) for node in model.nodes if node.role is not NodeRole.ROUTER and ":" in node.id)
    # Each slot lists the predictions for one activity and predicate, the most confident first.
    slots = [
        slot
        for activity in activities
        for slot in group_predictions_by_slot(context.worker.snapshot, context.names, activity)
    ]
    predicted_names, predicted_successors = (
        {top.subject.iri or "": top for top, *_ in slots if top.predicate.iri == predicate.value}
        for predicate in (KG.hasLabel, KG.mayBeFollowedBy)
    )
    return {
        "model": context.names.get_name(model_node),
        "figure": draw_model(model, predicted_names, predicted_successors, context.resource.value),
        "model_slots": sorted(slots, key=lambda slot: (slot[0].predicate.text, -slot[0].confidence)),
    }
