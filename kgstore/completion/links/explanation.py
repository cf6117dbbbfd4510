"""Sentences about triples and paths, and the evidence that is the same for every link method.

A *step* is a relation with a direction: `step >> 1` is the relation, and `step & 1` is set from object to subject.
"""

from collections.abc import Sequence
from dataclasses import replace

from pyoxigraph import Literal

from kgstore.completion.links.cardinality import CardinalityModel
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.ontology import Derivation
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import get_derived_graph
from kgstore.mapping.vocabulary import KG
from kgstore.text.messages import format_list

# The relations that are derived from the event logs. Their ids follow those of the facts' relations.
DERIVED_RELATIONS = (KG.oftenFollowedBy, KG.behavesLike, KG.occursWith)
DERIVED_GRAPH = get_derived_graph("link")


def get_predicate_iri(index: EntityIndex, step: int) -> str:
    """Return the IRI of the relation of `step`, which may be a derived one."""
    derived_offset = (step >> 1) - len(index.relations)
    return index.relations[step >> 1] if derived_offset < 0 else DERIVED_RELATIONS[derived_offset].value


def format_step(index: EntityIndex, step: int) -> str:
    """Format `step` as a noun: the name of its predicate, or "incoming NAME link"."""
    name = index.format_predicate(get_predicate_iri(index, step))
    return f"incoming {name} link" if step & 1 else name


def format_atom(index: EntityIndex, source: str, step: int, target: str) -> str:
    """Format the edge of `step` between the texts `source` and `target` as "subject predicate object"."""
    subject, value = (target, source) if step & 1 else (source, target)
    return f"{subject} {index.format_predicate(get_predicate_iri(index, step))} {value}"


def format_atoms(index: EntityIndex, steps: Sequence[int], nodes: Sequence[str]) -> str:
    """Format a path as a list of atoms. `steps[i]` leads from the text `nodes[i]` to `nodes[i + 1]`."""
    return format_list([format_atom(index, *edge) for edge in zip(nodes, steps, nodes[1:], strict=False)])


def format_path(index: EntityIndex, steps: Sequence[int], entities: Sequence[int]) -> str:
    """Format a path as a list of triples. `steps[i]` leads from `entities[i]` to `entities[i + 1]`."""
    return format_atoms(index, steps, [index.format_entity(entity) for entity in entities])


def format_coverage(index: EntityIndex, cardinality: CardinalityModel, entity: int, step: int) -> str:
    """Return a sentence that says that `entity` has no value of `step`, and how many similar entities have one."""
    primary_class = cardinality.primary_classes[entity]
    if step == index.type_step and not cardinality.get_coverage(step).in_cohort[entity]:
        cohort = f"about {(index.get_degrees(step)[index.is_linkable] > 0).mean():.0%} of all entities"
    elif primary_class == index.unseen_entity or step == index.type_step:
        cohort = f"about {cardinality.get_coverage(step).in_cohort[entity]:.0%} of the entities in a similar role"
    else:
        has_step = index.get_degrees(step)[index.graph.get_neighbours(primary_class, index.type_step ^ 1)] > 0
        cohort = f"{has_step.sum():,} of the {len(has_step):,} members of {index.format_entity(primary_class)}"
    return f"{index.format_entity(entity)} has no {format_step(index, step)}; {cohort} have one."


def explain_by_entailment(index: EntityIndex, derivation: Derivation) -> Evidence:
    """Build the evidence for the triple that `derivation` entails."""
    return Evidence(
        f"Entailed by the ontology, since {format_path(index, *derivation)}.",
        groundings=index.get_iris(list(derivation.entities)),
        details=((KG.entailed, Literal(True)),),
    )


def explain_by_frequency(index: EntityIndex, step: int, candidate: int) -> Evidence:
    """Build the evidence for a `candidate` whose only support is how often it is a value of `step`."""
    counts, predicate = index.get_degrees(step ^ 1), index.format_predicate(get_predicate_iri(index, step))
    sentence = (
        f"Only the predicate supports this: {index.format_entity(candidate)} is the "
        f"{'subject' if step & 1 else 'object'} of {counts[candidate]:,} of the {counts.sum():,} {predicate} triples."
    )
    return Evidence(sentence, details=((KG.fromPredicateAlone, Literal(True)),))


def mark_conflict(index: EntityIndex, evidence: Evidence, entity: int, step: int) -> Evidence:
    """Return `evidence` with a note that the slot, which has room for one value, already has another."""
    stored_value = int(index.graph.get_neighbours(entity, step)[0])
    sentence = (
        f"This conflicts with the stored fact {format_path(index, [step], [entity, stored_value])}, because next to "
        f"nothing has more than one {format_step(index, step)}. The confidence is low because it takes that fact to "
        f"be right. {evidence.sentence}"
    )
    details = (*evidence.details, (KG.conflictsWith, index.get_term(stored_value)))
    return replace(evidence, sentence=sentence, details=details)


def mark_unseen_entity(evidence: Evidence) -> Evidence:
    """Return `evidence` with a note that the query's entity was not in the training data."""
    sentence = f"The model has never seen this entity. {evidence.sentence}"
    return replace(evidence, sentence=sentence, details=((KG.fromPredicateAlone, Literal(True)),))
