"""Forward chaining to a fixpoint, with Oxigraph evaluating each rule as a query on a database in memory.

The evaluation is semi-naive: the triples that one round adds form a *delta* graph, and the next round looks only for
matches that use one of them. Only the facts that some axiom can affect are read from the store.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from pyoxigraph import BlankNode, Literal, NamedNode, Quad, QuerySolution, QuerySolutions, Store, Variable

from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG, OWL, RDF, RDFS
from kgstore.store.generation import Generation
from kgstore.validation.entailment.rules import (
    BUILT_IN_AXIOM_RULE,
    LIST,
    LIST_PREDICATES,
    RULE_PREFIXES,
    RULES,
    TRANSITIVE_PREDICATES,
    TRANSITIVE_PROPERTY_RULE,
    Rule,
    build_list_rules,
    list_axiom_terms,
)
from kgstore.validation.graphs import DataGraph, Node, read_list

type Statement = tuple[Node, ...]  # a subject, a predicate and an object

_HIERARCHY_PREDICATES = (RDFS.subClassOf, RDFS.subPropertyOf)
# A triple with one of these predicates is trivial if its subject is its object.
_REFLEXIVE_PREDICATES = {*_HIERARCHY_PREDICATES, OWL.sameAs, OWL.equivalentClass, OWL.equivalentProperty}
# Their built-in superclasses would add a triple for each event and case, so they apply only if the facts use them.
_NUMEROUS_CLASSES = (KG.Event, KG.Case)
# Oxigraph allows no blank node as a predicate, so an IRI with this prefix stands for an anonymous inverse property.
_ANONYMOUS_PROPERTY_PREFIX = f"{LIST.iri}property:"


class Derivation(NamedTuple):
    """The rule that first derived a triple, and its premises: facts, or triples that were derived earlier."""

    rule: str
    premises: Sequence[Statement]


def derive_triples(generation: Generation) -> dict[Statement, Derivation]:
    """Return what follows from the facts of `generation` and is no fact itself, with intermediate triples."""
    return _Reasoner(generation, RULES).compute_fixpoint()


def find_matches(generation: Generation, rules: Sequence[Rule]) -> Iterator[tuple[Rule, QuerySolution]]:
    """Yield each match of the body of one of `rules` in the facts of `generation` and in what they entail."""
    reasoner = _Reasoner(generation, [*RULES, *rules])
    reasoner.compute_fixpoint()
    for rule in rules:
        yield from ((rule, solution) for solution in reasoner.run_select(rule.build_query()))


def is_intermediate(statement: Statement) -> bool:
    """Return whether `statement` only serves to derive others, as the membership of an anonymous class does."""
    _, predicate, value = statement
    return (predicate == RDF.type and isinstance(value, BlankNode)) or any(map(_is_internal, statement))


def _is_internal(term: Node) -> bool:
    return isinstance(term, NamedNode) and term.value.startswith(LIST.iri)


def restore_blank_node(term: Node) -> Node:
    """Return the blank node of the anonymous property that `term` stands for, or else `term`."""
    if isinstance(term, NamedNode) and term.value.startswith(_ANONYMOUS_PROPERTY_PREFIX):
        return BlankNode(term.value.removeprefix(_ANONYMOUS_PROPERTY_PREFIX))
    return term


class _Reasoner:
    """Applies those `rules` that have a head, and reads the facts that any of the `rules` can match."""

    def __init__(self, generation: Generation, rules: Sequence[Rule]) -> None:
        self._facts = DataGraph(generation.rdf, generation.fact_graphs)
        self._database = Store()
        self._rules = dict.fromkeys(rule for rule in rules if rule.head)
        self._axiom_predicates, self._axiom_classes = list_axiom_terms(rules)
        self._known: set[Statement] = set()
        self._derivations: dict[Statement, Derivation] = {}
        self._delta: list[Statement] = []
        self._read_patterns: set[tuple[Node | None, ...]] = set()
        self._anonymous_properties: dict[Node, Node] = {}
        # By predicate, the objects of each subject, without those that follow by transitivity.
        self._edges: dict[Node, dict[Node, list[Node]]] = defaultdict(lambda: defaultdict(list))
        self._transitive_rules = dict(TRANSITIVE_PREDICATES)
        self._unclosed_predicates: set[Node] = set()

    def compute_fixpoint(self) -> dict[Statement, Derivation]:
        self._read_axioms()
        terms: set[Node] = set()  # the predicates and classes that occur so far
        for round_number in count():
            self._complete_delta()
            if not self._delta:
                break
            delta, self._delta = self._delta, []
            graph = NamedNode(f"{LIST.iri}delta{round_number}")
            self._database.extend(Quad(*statement, graph) for statement in delta)  # type: ignore[arg-type, call-arg]
            delta_terms = {predicate for _, predicate, _ in delta}
            delta_terms.update(value for _, predicate, value in delta if predicate == RDF.type)
            terms |= delta_terms
            for rule in self._rules:
                keys = [value if predicate == RDF.type else predicate for _, predicate, value in rule.body_patterns]
                if all(isinstance(key, Variable) or key in terms for key in keys):
                    # In the first round every triple is in the delta, so one query finds every match.
                    for index, key in enumerate(keys if round_number else keys[:1]):
                        if isinstance(key, Variable) or key in delta_terms:
                            self._apply_rule(rule, rule.build_query(index, graph))
        return self._derivations

    def run_select(self, sparql: str) -> QuerySolutions:
        solutions = self._database.query(sparql, prefixes=RULE_PREFIXES, use_default_graph_as_union=True)
        assert isinstance(solutions, QuerySolutions)
        return solutions

    def _read_axioms(self) -> None:
        for subject, _, _ in self._facts.match_triples(None, OWL.inverseOf, None):
            if isinstance(subject, BlankNode):
                self._anonymous_properties[subject] = NamedNode(_ANONYMOUS_PROPERTY_PREFIX + subject.value)
        for predicate in self._axiom_predicates:
            self._read_facts(None, predicate, None)
        for class_ in self._axiom_classes:
            self._read_facts(None, RDF.type, class_)
        self._add_built_in_hierarchy()

    def _add_built_in_hierarchy(self) -> None:
        """Add the superclasses and superproperties, in kgstore's ontology, of the terms that the facts use."""
        axioms = [
            triple
            for triple in load_ontology_triples()
            if triple.predicate in _HIERARCHY_PREDICATES
            and (triple.subject not in _NUMEROUS_CLASSES or self._is_used(triple.object))
        ]
        used_terms = {term for term, _, _ in axioms if self._is_used(term)}
        while reached_axioms := [axiom for axiom in axioms if axiom.subject in used_terms]:
            axioms = [axiom for axiom in axioms if axiom.subject not in used_terms]
            for subject, predicate, value in reached_axioms:
                used_terms.add(value)
                self._add_statement((subject, predicate, value), Derivation(BUILT_IN_AXIOM_RULE, ()))

    def _is_used(self, term: Node) -> bool:
        patterns = ((term, None, None), (None, term, None), (None, None, term))
        return any(any(self._facts.match_triples(*pattern)) for pattern in patterns)

    def _complete_delta(self) -> None:
        """Add to the delta the facts that its axioms affect, and the transitive closures that it changes."""
        start = 0
        while start < len(self._delta):
            while start < len(self._delta):
                self._read_affected_facts(self._delta[start])
                start += 1
            for predicate in self._unclosed_predicates & self._transitive_rules.keys():
                self._close_transitively(predicate)
            self._unclosed_predicates.clear()

    def _read_affected_facts(self, statement: Statement) -> None:
        subject, predicate, value = statement
        terms: Iterable[Node] = ()
        if predicate == RDF.type and value in self._axiom_classes and value != OWL.Class:
            terms = [subject]
            if value == OWL.TransitiveProperty:
                self._transitive_rules.setdefault(subject, TRANSITIVE_PROPERTY_RULE)
                self._unclosed_predicates.add(subject)
        elif predicate in self._axiom_predicates:
            terms = [subject, *(self._index_list(predicate, value) if predicate in LIST_PREDICATES else [value])]
        for term in terms:
            self._read_facts(None, term, None)
            self._read_facts(None, RDF.type, term)
            if predicate == OWL.sameAs:
                self._read_facts(term, None, None)
                self._read_facts(None, None, term)

    def _index_list(self, predicate: Node, head: Node) -> list[Node]:
        """Add the `LIST` triples and the rules for the list at `head`, the value of `predicate`. Return its members."""
        members = [
            self._anonymous_properties.get(member, member) for member in read_list(self._facts.get_properties, head)
        ]
        if members:
            self._rules.update(dict.fromkeys(build_list_rules(predicate, len(members))))
            self._add_statement((head, LIST.length, Literal(len(members))))
            for index, member in enumerate(members):
                self._add_statement((head, LIST.member, member))
                self._add_statement((head, NamedNode(f"{LIST.iri}item{index}"), member))
        return members

    def _read_facts(self, *pattern: Node | None) -> None:
        if pattern not in self._read_patterns:
            self._read_patterns.add(pattern)
            rename = self._anonymous_properties.get
            for subject, predicate, value in self._facts.match_triples(*pattern):
                self._add_statement((rename(subject, subject), predicate, rename(value, value)))

    def _add_statement(self, statement: Statement, derivation: Derivation | None = None) -> None:
        """Add `statement` to the delta unless it is known. Without `derivation` it is a fact."""
        if statement not in self._known:
            subject, predicate, value = statement
            self._known.add(statement)
            self._delta.append(statement)
            if derivation:
                self._derivations[statement] = derivation
            if predicate != RDF.type and not (derivation and derivation.rule == self._transitive_rules.get(predicate)):
                self._edges[predicate][subject].append(value)
                self._unclosed_predicates.add(predicate)

    def _apply_rule(self, rule: Rule, sparql: str) -> None:
        # Each pattern becomes three indices into a row: the values of the variables, followed by the constants.
        patterns = [rule.head_pattern, *rule.body_patterns]
        constants = tuple({term for pattern in patterns for term in pattern if not isinstance(term, Variable)})
        columns = [*rule.variables, *constants]
        (s, p, o), *body = ([columns.index(term) for term in pattern] for pattern in patterns)
        for solution in self.run_select(sparql):
            row = (*solution, *constants)
            statement = (row[s], row[p], row[o])
            if statement not in self._known and _is_derivable(statement):
                premises = [(row[s], row[p], row[o]) for s, p, o in body]
                self._add_statement(statement, Derivation(rule.name, premises))

    def _close_transitively(self, predicate: Node) -> None:
        """Derive each missing triple of the transitive closure, by a breadth-first search from each subject.

        As a rule, this would join the closure with itself, which takes cubic time for a long chain.
        """
        rule, edges = self._transitive_rules[predicate], self._edges[predicate]
        declarations = [(predicate, RDF.type, OWL.TransitiveProperty)] * (rule == TRANSITIVE_PROPERTY_RULE)
        for subject, values in edges.items():
            visited, queue = set(values), deque(value for value in values if value != subject)
            while queue:
                middle = queue.popleft()
                for value in edges.get(middle, ()):
                    if value not in visited and _is_derivable(statement := (subject, predicate, value)):
                        visited.add(value)
                        queue.append(value)
                        premises = [*declarations, (subject, predicate, middle), (middle, predicate, value)]
                        self._add_statement(statement, Derivation(rule, premises))


def _is_derivable(statement: Statement) -> bool:
    """Return whether `statement` is a valid RDF triple, and neither trivial nor an equation with a literal."""
    subject, predicate, value = statement
    if predicate in _REFLEXIVE_PREDICATES and (subject == value or isinstance(value, Literal)):
        return False
    return isinstance(subject, NamedNode | BlankNode) and isinstance(predicate, NamedNode)
