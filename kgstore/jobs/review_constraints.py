"""Checking the triples that a reviewer accepts against the axioms among the facts.

Each check reads only the two resources of the triple, so it is fast in a store of any size. `kgstore validate --reason`
finds the contradictions that need longer chains of reasoning.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from pyoxigraph import Literal, NamedNode, Triple

from kgstore.errors import InputError
from kgstore.jobs.pages.display_names import NameResolver
from kgstore.mapping.vocabulary import OWL, RDF, RDFS, XSD
from kgstore.store.generation import Generation, Resource, Term
from kgstore.text.messages import quote_name

type Role = tuple[NamedNode, bool]  # a property, and whether it is inverted

_UNIVERSAL_CLASSES = {OWL.Thing, OWL.NamedIndividual, RDFS.Resource}
_LIST_MEMBER = f"{RDF.rest}*/{RDF.first}"
_SUPERCLASS = f"({RDFS.subClassOf}|{OWL.equivalentClass}|^{OWL.equivalentClass})*"


class OntologyConstraints:
    """The axioms of `generation`, applied to its facts and to the triples passed to `add_triple`."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._names = NameResolver(generation)
        self._added_triples: dict[Term | None, set[tuple[Term, NamedNode, Term]]] = defaultdict(set)  # by each end
        self._get_roles = cache(self._compute_roles)
        self._select_terms = cache(self._query_terms)

    def add_triple(self, subject: Resource, predicate: NamedNode, value: Term) -> None:
        """Raise `InputError` if the triple contradicts an axiom. Otherwise, later checks treat it as a fact."""
        for message in self._iter_violations(subject, predicate, value):
            raise InputError(message)
        for end in (subject, value):
            self._added_triples[end].add((subject, predicate, value))

    def get_range_datatype(self, predicate: NamedNode) -> NamedNode | None:
        """Return the XSD datatype that is the range of `predicate`, or None if it has no such range."""
        ranges = self._select_terms(f"{predicate} {RDFS.subPropertyOf}*/{RDFS.range} ?term")
        datatypes = (term for term in ranges if isinstance(term, NamedNode) and term.value.startswith(XSD.iri))
        return min(datatypes, key=str, default=None)

    def describe_range_violation(
        self, predicate: NamedNode, value: Resource, inverse: bool = False, subject: Resource | None = None
    ) -> str | None:
        """Return why `value` cannot be an object of `predicate`, or with `inverse` a subject. Return None if it can.

        With `subject`, the restrictions of its classes apply too.

        RDFS would infer the required class. But a resource of an unrelated class is nearly always a mistake, so it is
        refused unless the facts already use `predicate` with a resource of its class.
        """
        classes = self._get_objects(value, RDF.type) - _UNIVERSAL_CLASSES
        superclasses = {term for class_ in classes for term in self._get_superclasses(class_)} - _UNIVERSAL_CLASSES
        for options in self._iter_required_classes(predicate, inverse, subject) if classes else ():
            if options and not any(
                self._may_have_class(classes, superclasses, option, predicate, inverse) for option in options
            ):
                return (
                    f"The {'subject' if inverse else 'value'} of {self._quote_term(predicate)} must have the class "
                    f"{' or '.join(sorted(map(self._quote_term, options)))}, but {self._quote_term(value)} has "
                    f"{' and '.join(sorted(map(self._quote_term, classes)))}."
                )
        return None

    def _iter_required_classes(
        self, predicate: NamedNode, inverse: bool, subject: Resource | None
    ) -> Iterator[list[NamedNode]]:
        """Yield each domain or range of `predicate`, and each owl:allValuesFrom of `subject`, as a union of classes."""
        subject_classes = self._get_objects(subject, RDF.type) if subject else ()
        for property_, is_inverted in self._get_roles(predicate, True):
            patterns = [f"{property_} {RDFS.range if is_inverted == inverse else RDFS.domain} ?term"]
            patterns += (
                f"{class_} {_SUPERCLASS} [ {OWL.onProperty} {property_} ; {OWL.allValuesFrom} ?term ]"
                for class_ in subject_classes
                if not is_inverted
            )
            for pattern in patterns:
                yield from ([term] for term in self._select_terms(pattern) if isinstance(term, NamedNode))
                members = f"{pattern.replace('?term', '?union')} . ?union {OWL.unionOf}/{_LIST_MEMBER} ?term"
                yield [term for term in self._select_terms(members) if isinstance(term, NamedNode)]

    def _may_have_class(
        self, classes: set[NamedNode], superclasses: set[Term], required: NamedNode, predicate: NamedNode, inverse: bool
    ) -> bool:
        """Return whether a resource with `classes` may be the `required` class of an end of `predicate`."""
        if required in superclasses or required in _UNIVERSAL_CLASSES:
            return True
        required_superclasses = self._get_superclasses(required)
        if any(not superclasses.isdisjoint(self._get_disjoint_classes(term)) for term in required_superclasses):
            return False
        usage = f"?term {predicate} []" if inverse else f"[] {predicate} ?term"
        return not classes.isdisjoint(required_superclasses) or any(
            self._select_terms(f"{{ SELECT ?term {{ {usage} . ?term a {class_} }} LIMIT 1 }}") for class_ in classes
        )

    def _iter_violations(self, subject: Resource, predicate: NamedNode, value: Term) -> Iterator[str]:
        if message := self.describe_range_violation(predicate, subject, inverse=True):
            yield message
        if not isinstance(value, Literal) and (
            message := self.describe_range_violation(predicate, value, subject=subject)
        ):
            yield message
        for property_, is_inverted in self._get_roles(predicate, True):
            start, end = (value, subject) if is_inverted else (subject, value)
            types = self._select_terms(f"{property_} a ?term")
            if start == end and (OWL.IrreflexiveProperty in types or OWL.AsymmetricProperty in types):
                kind = "irreflexive" if OWL.IrreflexiveProperty in types else "asymmetric"
                yield (
                    f"{self._quote_term(subject)} cannot be its own value of {self._quote_term(property_)}, "
                    f"which is {kind}."
                )
            if OWL.AsymmetricProperty in types and self._is_linked(end, property_, start):
                yield f"{self._describe_triple(end, property_, start)}, and that property is asymmetric."
            disjoint_with = f"{property_} {OWL.propertyDisjointWith}|^{OWL.propertyDisjointWith} ?term"
            for other in self._select_terms(disjoint_with):
                if isinstance(other, NamedNode) and self._is_linked(start, other, end):
                    yield f"{self._describe_triple(start, other, end)}, which excludes {self._quote_term(property_)}."
            # The slot's own values are left to the caller, since a decision may replace another.
            if OWL.FunctionalProperty in types:
                for _, other in self._iter_other_links(start, property_, None, subject, predicate):
                    if other != end:
                        yield f"{self._describe_triple(start, property_, other)}, and can have only one value of it."
            if OWL.InverseFunctionalProperty in types:
                for other, _ in self._iter_other_links(None, property_, end, subject, predicate):
                    if other != start:
                        yield f"{self._describe_triple(other, property_, end)}, and no other resource can have it."

    def _is_linked(self, start: Term, property_: NamedNode, end: Term) -> bool:
        return any(self._iter_other_links(start, property_, end, None, None))

    def _iter_other_links(
        self,
        start: Term | None,
        property_: NamedNode,
        end: Term | None,
        skipped_subject: Resource | None,
        skipped_predicate: NamedNode | None,
    ) -> Iterator[tuple[Term, Term]]:
        """Yield the stated or implied links of `property_` that match a pattern, in which None matches any term.

        The triples with `skipped_subject` and `skipped_predicate` are left out if that predicate is functional.
        """
        for predicate, is_inverted in self._get_roles(property_, False):
            subject, value = (end, start) if is_inverted else (start, end)
            if isinstance(subject, Literal):
                continue
            pairs = [
                (quad.subject, quad.object)
                for quad in self._generation.iter_facts(subject, predicate, value)
                if not isinstance(quad.subject, Triple) and not isinstance(quad.object, Triple)
            ]
            added_pairs = (
                (first, second)
                for first, other_predicate, second in self._added_triples[start or end]
                if other_predicate == predicate and subject in (None, first) and value in (None, second)
            )
            for first, second in (*pairs, *added_pairs):
                is_skipped_slot = (first, predicate) == (skipped_subject, skipped_predicate)
                if not (is_skipped_slot and self._generation.has_fact(predicate, RDF.type, OWL.FunctionalProperty)):
                    yield (second, first) if is_inverted else (first, second)

    def _compute_roles(self, predicate: NamedNode, upward: bool) -> list[Role]:
        """Return the roles that `predicate` implies or, without `upward`, those that imply it."""
        hierarchy = f"{'' if upward else '^'}{RDFS.subPropertyOf}"
        steps = {
            False: f"{hierarchy}|{OWL.equivalentProperty}|^{OWL.equivalentProperty}",
            True: f"{OWL.inverseOf}|^{OWL.inverseOf}",
        }
        roles = [(predicate, False)]
        for property_, is_inverted in roles:  # the list grows during the loop
            successors = [
                (term, is_inverted != inverts)
                for inverts, path in steps.items()
                for term in self._select_terms(f"{property_} {path} ?term")
                if isinstance(term, NamedNode)
            ]
            if self._generation.has_fact(property_, RDF.type, OWL.SymmetricProperty):
                successors.append((property_, not is_inverted))
            roles.extend(role for role in dict.fromkeys(successors) if role not in roles)
        return roles

    def _get_objects(self, subject: Resource, predicate: NamedNode) -> set[NamedNode]:
        terms = (quad.object for quad in self._generation.iter_facts(subject, predicate))
        return {term for term in terms if isinstance(term, NamedNode)}

    def _get_superclasses(self, class_: NamedNode) -> set[Term]:
        return {class_, *self._select_terms(f"{class_} {_SUPERCLASS} ?term")}

    def _get_disjoint_classes(self, class_: Term) -> set[Term]:
        if not isinstance(class_, NamedNode):
            return set()
        return self._select_terms(f"""
            {{ {class_} {OWL.disjointWith}|^{OWL.disjointWith} ?term }} UNION {{
                ?axiom a {OWL.AllDisjointClasses} ; {OWL.members}/{_LIST_MEMBER} {class_}, ?term
                FILTER (?term != {class_})
            }}""")

    def _query_terms(self, pattern: str) -> set[Term]:
        return {solution[0] for solution in self._generation.run_select(f"SELECT ?term {{ {pattern} }}")}

    def _describe_triple(self, subject: Term, predicate: NamedNode, value: Term) -> str:
        return "{} already has the value {} for {}".format(*map(self._quote_term, (subject, value, predicate)))

    def _quote_term(self, term: Term) -> str:
        return quote_name(self._names.get_name(term).text)
