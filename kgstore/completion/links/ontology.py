"""RDFS and OWL reasoning for link prediction: which candidates the ontology forbids, and which triples it entails.

A *step* is a relation with a direction, and `step ^ 1` is its inverse. A *slot* is an entity and a step.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.links.adjacency import NO_ENTITIES
from kgstore.completion.links.data import BLANK, LITERAL
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.mapping.vocabulary import OWL, RDF, RDFS

# As in description logic: a property's IRI, and whether it is read from object to subject.
type Role = tuple[str, bool]

_UNIVERSAL_CLASSES = {OWL.Thing.value, RDFS.Resource.value, RDFS.Class.value, OWL.Class.value}
_MAX_ENTAILED_PER_SLOT = 5000
_SAMPLE_SIZE = 50  # slots, and values of each, that `is_materialised` inspects
_MIN_MATERIALISED_SHARE = 0.4


class Axioms:
    """Queries over the ontology's declarations. Classes and properties are identified by name."""

    def __init__(self, index: EntityIndex) -> None:
        self._index = index
        self._values: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
        for subject, predicate, value in index.read_axioms():
            self._values[subject, predicate, False].append(value)
            self._values[value, predicate, True].append(subject)
        self.get_role_closure = cache(self._compute_role_closure)
        self.get_class_closure = cache(self._compute_class_closure)
        self.get_disjoint_classes = cache(self._compute_disjoint_classes)

    def get_role(self, step: int) -> Role:
        """Return the property and the direction of `step`."""
        return self._index.relations[step >> 1], bool(step & 1)

    def has_type(self, predicate: str, property_type: NamedNode) -> bool:
        """Return whether `predicate` is declared a `property_type`, such as owl:SymmetricProperty."""
        return property_type.value in self._get_values(predicate, RDF.type)

    def inherits_type(self, step: int, property_type: NamedNode, inverse_type: NamedNode | None = None) -> bool:
        """Return whether `step`, or a role that it implies, is a `property_type`.

        If `inverse_type` is given, an inverse role is tested for that type instead.
        """
        roles = self.get_role_closure(self.get_role(step), downward=False)
        return any(self.has_type(name, (inverse and inverse_type) or property_type) for name, inverse in roles)

    def get_ranges(self, step: int) -> list[list[str]]:
        """Return the ranges of `step` as unions of classes. A value must belong to one class of each union."""
        ranges = (
            class_name
            for name, inverse in self.get_role_closure(self.get_role(step), downward=False)
            for class_name in self._get_values(name, RDFS.domain if inverse else RDFS.range)
        )
        unions = (
            [member for head in self._get_values(name, OWL.unionOf) for member in self._read_list(head)] or [name]
            for name in ranges
        )
        return [
            union for union in unions if not any(name in _UNIVERSAL_CLASSES or name.startswith("_:") for name in union)
        ]

    def _compute_role_closure(self, role: Role, downward: bool) -> list[Role]:
        """Return `role` and the roles that it implies or, if `downward`, the roles that imply it."""

        def get_successors(role: Role) -> list[Role]:
            name, inverse = role
            aligned = self._get_values(name, RDFS.subPropertyOf, downward)
            aligned = aligned + self._get_symmetric_values(name, OWL.equivalentProperty)
            inverted = self._get_symmetric_values(name, OWL.inverseOf)
            inverted = inverted + [name] * self.has_type(name, OWL.SymmetricProperty)
            return [(other, inverse) for other in aligned] + [(other, not inverse) for other in inverted]

        return _compute_closure([role], get_successors)

    def _compute_class_closure(self, class_name: str, downward: bool) -> list[str]:
        """Return `class_name` and its superclasses or, if `downward`, its subclasses."""
        index = self._index
        step = index.get_step(RDFS.subClassOf.value, downward)

        def get_successors(name: str) -> list[str]:
            stated = [index.names[other] for other in index.graph.get_neighbours(index.get_entity_id(name), step)]
            return stated + self._get_symmetric_values(name, OWL.equivalentClass)

        return _compute_closure([class_name], get_successors)

    def _compute_disjoint_classes(self, class_name: str) -> set[str]:
        """Return the classes that can share no member with `class_name`."""
        disjoint = []
        for superclass in self.get_class_closure(class_name, downward=False):
            disjoint += self._get_symmetric_values(superclass, OWL.disjointWith)
            # Follow each RDF list that contains the class backwards, to find the axiom at its head.
            cells = self._get_values(superclass, RDF.first, inverse=True)
            for cell in _compute_closure(cells, lambda cell: self._get_values(cell, RDF.rest, inverse=True)):
                if any(self._get_values(cell, axiom, inverse=True) for axiom in (OWL.members, OWL.disjointUnionOf)):
                    disjoint += [member for member in self._read_list(cell) if member != superclass]
        return {subclass for name in disjoint for subclass in self.get_class_closure(name, downward=True)}

    def _read_list(self, head: str) -> list[str]:
        cells = _compute_closure([head], lambda cell: self._get_values(cell, RDF.rest))
        return [member for cell in cells for member in self._get_values(cell, RDF.first)]

    def _get_values(self, name: str, predicate: NamedNode, inverse: bool = False) -> list[str]:
        return self._values.get((name, predicate.value, inverse), [])

    def _get_symmetric_values(self, name: str, predicate: NamedNode) -> list[str]:
        return self._get_values(name, predicate) + self._get_values(name, predicate, inverse=True)


class Constraints:
    """The filter that decides which entities may be proposed for a slot, whichever method scored them."""

    def __init__(self, index: EntityIndex, axioms: Axioms) -> None:
        self._index = index
        self._axioms = axioms
        self._has_axioms = bool(index.read_axioms())
        self.is_functional = cache(
            lambda step: axioms.inherits_type(step, OWL.FunctionalProperty, OWL.InverseFunctionalProperty)
        )
        self._allows_self_links = cache(self._check_self_links)
        self._get_target_mask = index.cache_by_step(self._compute_target_mask)

    def get_allowed_mask(self, entity: int, step: int, candidates: np.ndarray) -> np.ndarray:
        """Return, for each of `candidates`, whether it may be proposed as a value of `step` for `entity`.

        It may not if the triple is already stored, is an implausible self-link, or violates the ontology.
        """
        index = self._index
        stored_values = index.graph.get_neighbours(entity, step)
        is_allowed = self._get_target_mask(step)[candidates]
        if not self._allows_self_links(step):
            is_allowed &= candidates != entity
        if len(stored_values):
            is_allowed &= stored_values.take(stored_values.searchsorted(candidates), mode="clip") != candidates
        if not self._has_axioms or entity == index.unseen_entity:
            return is_allowed
        if index.kinds[entity] != BLANK and not self._get_target_mask(step ^ 1)[entity]:
            return np.zeros(len(candidates), dtype=bool)  # outside the domain, or a functional slot is already filled
        return is_allowed & ~np.isin(candidates, self._find_inconsistent_values(entity, step))

    def find_members(self, class_names: Iterable[str]) -> np.ndarray:
        """Return the entities whose stated type is one of `class_names`, possibly with duplicates."""
        index = self._index
        members = (index.graph.get_neighbours(index.get_entity_id(name), index.type_step ^ 1) for name in class_names)
        return np.concatenate([NO_ENTITIES, *members])

    def _check_self_links(self, step: int) -> bool:
        """Return whether `step` may link an entity to itself: the facts often do, or the property is reflexive."""
        graph, axioms = self._index.graph, self._axioms
        if axioms.inherits_type(step, OWL.IrreflexiveProperty) or axioms.inherits_type(step, OWL.AsymmetricProperty):
            return False
        self_link_count = int(np.equal(*graph.find_edges(step)).sum())
        is_common = self_link_count >= max(2, len(graph.find_sources(step)) / 100)
        return is_common or axioms.has_type(axioms.get_role(step)[0], OWL.ReflexiveProperty)

    def _compute_target_mask(self, step: int) -> np.ndarray:
        """Return whether each entity can be a value of `step` for at least some source."""
        index, axioms = self._index, self._axioms
        is_value = index.get_degrees(step ^ 1) > 0
        accepts_iris = not is_value.any() or (index.kinds[is_value] != LITERAL).any()
        is_possible = (index.is_linkable & accepts_iris) | ((index.kinds == LITERAL) & is_value)
        for union in axioms.get_ranges(step):
            # An entity without a class, or with only a superclass of the range, may still be in the range.
            is_in_range = is_value | (index.get_degrees(index.type_step) == 0)
            compatible_classes = (
                related
                for name in union
                for downward in (False, True)
                for related in axioms.get_class_closure(name, downward=downward)
            )
            is_in_range[self.find_members(compatible_classes)] = True
            is_in_range[self.find_members(set.intersection(*map(axioms.get_disjoint_classes, union)))] = False
            is_possible &= is_in_range
        if self.is_functional(step ^ 1):
            for role in axioms.get_role_closure(axioms.get_role(step ^ 1), downward=True):
                is_possible &= index.get_degrees(index.get_step(*role)) == 0
        return is_possible

    def _find_inconsistent_values(self, entity: int, step: int) -> np.ndarray:
        """Return the values of `step` for `entity` that would violate a disjointness or an asymmetry axiom."""
        index, axioms = self._index, self._axioms
        if step == index.type_step:
            disjoint = {other for name in self._infer_classes(entity) for other in axioms.get_disjoint_classes(name)}
            return np.array([index.get_entity_id(name) for name in disjoint], dtype=np.int32)
        if step ^ 1 == index.type_step:
            disjoint = axioms.get_disjoint_classes(index.names[entity])
            implied_members = (
                np.flatnonzero(index.get_degrees(other_step ^ 1))
                for other_step in range(2 * len(index.relations) if disjoint else 0)
                if any(disjoint.issuperset(union) for union in axioms.get_ranges(other_step))
            )
            return np.concatenate([self.find_members(disjoint), *implied_members])
        if axioms.inherits_type(step, OWL.AsymmetricProperty):
            return index.graph.get_neighbours(entity, step ^ 1)
        return NO_ENTITIES

    def _infer_classes(self, entity: int) -> list[str]:
        """Return the stated classes of `entity`, and those that follow from domains and ranges."""
        index, graph = self._index, self._index.graph
        steps = graph.group_steps[graph.entity_starts[entity] : graph.entity_starts[entity + 1]].tolist()
        implied = [union[0] for step in steps for union in self._axioms.get_ranges(step ^ 1) if len(union) == 1]
        return [index.names[class_id] for class_id in graph.get_neighbours(entity, index.type_step)] + implied


class Derivation(NamedTuple):
    """A path of stored triples that entails a link from its first entity to its last."""

    steps: tuple[int, ...]
    entities: tuple[int, ...]  # one more than `steps`


class _PathElement(NamedTuple):
    """An element of a SPARQL property path: `(a|b)`, or `(a|b)*` if it is repeated."""

    steps: list[int]
    is_repeated: bool = False


class Entailment:
    """The triples that are not stored, but follow from inverses, subproperties, subclasses and transitivity."""

    def __init__(self, index: EntityIndex, axioms: Axioms) -> None:
        self._index = index
        self._axioms = axioms
        self._get_property_path = cache(self._build_property_path)
        self.get_entailed_values = lru_cache(8)(self._derive_values)
        self.is_materialised = cache(self._check_materialised)

    def _derive_values(self, entity: int, step: int) -> dict[int, Derivation]:
        """Map each entailed value of the slot that is not stored to its derivation, shortest first."""
        if self._get_property_path(step) == [_PathElement([step])]:
            return {}
        excluded = set(self._index.graph.get_neighbours(entity, step).tolist()) | {entity}
        derivations: dict[int, Derivation] = {}
        for derivation in self._evaluate_property_path(entity, step):
            value = derivation.entities[-1]
            if value not in excluded and self._index.kinds[value] != BLANK:
                derivations.setdefault(value, derivation)
        return derivations

    def _build_property_path(self, step: int) -> list[_PathElement]:
        """Return the property path over stored triples whose matches entail `step`."""
        index, axioms = self._index, self._axioms
        predicate, inverse = role = axioms.get_role(step)
        subroles = axioms.get_role_closure(role, downward=True)
        steps = [substep for subrole in subroles if (substep := index.get_step(*subrole)) >= 0]
        equivalent_roles = set(subroles) & set(axioms.get_role_closure(role, downward=False))
        is_transitive = any(axioms.has_type(name, OWL.TransitiveProperty) for name, _ in equivalent_roles)
        if is_transitive or predicate == RDFS.subClassOf.value:
            return [_PathElement(steps), _PathElement(steps, is_repeated=True)]
        subclass_step = index.get_step(RDFS.subClassOf.value, inverse)
        if predicate == RDF.type.value and subclass_step >= 0:
            hierarchy = _PathElement([subclass_step], is_repeated=True)
            return [hierarchy, _PathElement(steps)] if inverse else [_PathElement(steps), hierarchy]
        return [_PathElement(steps)]

    def _evaluate_property_path(self, entity: int, step: int) -> list[Derivation]:
        """Search the property path of `step` breadth-first from `entity`, and return one derivation for each end."""
        reached = [Derivation((), (entity,))]
        for steps, is_repeated in self._get_property_path(step):
            # For a repeated element, `queue` and `reached` are one list, which grows during the loop.
            queue, reached = reached, reached if is_repeated else []
            visited = {derivation.entities[-1] for derivation in reached}
            for prefix in queue:
                for next_step, target in self._iter_edges(prefix.entities[-1], steps):
                    if len(reached) >= _MAX_ENTAILED_PER_SLOT:
                        break
                    if target not in visited:
                        visited.add(target)
                        reached.append(Derivation((*prefix.steps, next_step), (*prefix.entities, target)))
        return reached

    def _iter_edges(self, entity: int, steps: list[int]) -> Iterator[tuple[int, int]]:
        return (
            (step, target)
            for step in steps
            for target in self._index.graph.get_neighbours(entity, step)[:_MAX_ENTAILED_PER_SLOT].tolist()
        )

    def _check_materialised(self, step: int) -> bool:
        """Return whether the graph usually stores what is entailed for the predicate, as a reasoner's output does."""
        step &= ~1
        subjects = np.flatnonzero(self._index.get_degrees(step))
        first_element, *later_elements = self._get_property_path(step)
        substeps = [substep for substep in first_element.steps if substep != step]
        next_steps = later_elements[0].steps if later_elements else []
        entailed_count = stored_count = 0
        for subject in subjects[:: 1 + len(subjects) // _SAMPLE_SIZE].tolist():
            stored = set(self._index.graph.get_neighbours(subject, step)[:_MAX_ENTAILED_PER_SLOT].tolist())
            entailed = {target for _, target in self._iter_edges(subject, substeps)} | {
                target for value in sorted(stored)[:_SAMPLE_SIZE] for _, target in self._iter_edges(value, next_steps)
            }
            entailed_count, stored_count = entailed_count + len(entailed), stored_count + len(entailed & stored)
        return stored_count > _MIN_MATERIALISED_SHARE * entailed_count


def _compute_closure[Node: Hashable](
    start_nodes: Iterable[Node], get_successors: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Return `start_nodes` and all nodes reachable from them, in breadth-first order."""
    queue = list(dict.fromkeys(start_nodes))
    visited = set(queue)
    for node in queue:  # grows during the loop
        for successor in get_successors(node):
            if successor not in visited:
                visited.add(successor)
                queue.append(successor)
    return queue
