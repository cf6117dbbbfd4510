"""The activity that actually followed a next-event prediction, for the online metrics."""

from pyoxigraph import BlankNode, NamedNode

from kgstore.completion.spec import PredictionContext
from kgstore.mapping.vocabulary import KG
from kgstore.store import Generation
from kgstore.store.generation import Term


def find_next_activities(generation: Generation, prediction: PredictionContext) -> set[Term]:
    """Return the labels of the events that follow the groundings of `prediction`, which were its case's last events."""
    groundings = set(prediction.groundings)
    successors = {quad.object for event in groundings for quad in generation.iter_facts(event, KG.nextEvent)}
    event_types = (
        generation.get_fact_value(event, KG.eventType)
        for event in successors - groundings
        if isinstance(event, NamedNode | BlankNode)
    )
    return {generation.get_fact_value(event_type, KG.hasLabel) for event_type in event_types if event_type}
