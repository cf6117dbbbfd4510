"""The premises of entailed triples, read from the derivations that the reasoner recorded."""

from collections.abc import Iterator
from typing import TypedDict

from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, Triple, parse

from kgstore.errors import StoreError
from kgstore.mapping.vocabulary import OWL, RDF, RDFS
from kgstore.store import Generation
from kgstore.store.generation import Term
from kgstore.validation.entailment.cache import open_entailment
from kgstore.validation.entailment.reasoner import restore_blank_node
from kgstore.validation.entailment.rules import LIST, RULE_DESCRIPTIONS, RULES, list_axiom_terms
from kgstore.validation.graphs import DataGraph, Node
from kgstore.validation.report import format_nested_term

_AXIOM_PREDICATES, _AXIOM_CLASSES = list_axiom_terms(RULES)
# The predicates that define a list, an anonymous class or an anonymous property, and do not just relate it.
_EXPRESSION_PREDICATES = {RDF.first, RDF.rest, *_AXIOM_PREDICATES} - {
    *(RDFS.subClassOf, RDFS.subPropertyOf, RDFS.domain, RDFS.range),
    *(OWL.sameAs, OWL.equivalentClass, OWL.equivalentProperty, OWL.propertyChainAxiom, OWL.hasKey),
}


class PremiseRecord(TypedDict):
    """The JSON form of a premise."""

    triple: str  # in Turtle syntax
    entailed: bool  # false for a fact


class EntailmentRecord(TypedDict):
    """The JSON form of an entailed triple, with one derivation of it."""

    subject: str
    predicate: str
    object: str
    triple: str  # in Turtle syntax
    rule: str  # its name in the specification of OWL 2 RL
    sentence: str  # what the rule says
    premises: list[PremiseRecord]
    facts: list[str]  # the stored triples that the whole derivation starts from, in Turtle syntax


def has_axioms(generation: Generation) -> bool:
    """Return whether the facts of `generation` hold an axiom that a rule applies to."""
    return any(generation.has_fact(None, predicate) for predicate in _AXIOM_PREDICATES) or any(
        generation.has_fact(None, RDF.type, class_) for class_ in _AXIOM_CLASSES - {OWL.Class}
    )


def uses_loaded_axiom(record: EntailmentRecord) -> bool:
    """Return whether `record` says more than that an instance of one of kgstore's classes has its superclass."""
    return record["rule"] != "cax-sco" or len(record["facts"]) > 1


class EntailmentExplainer:
    """Explains the triples that the facts of `generation` entail."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._facts = DataGraph(generation.rdf, generation.fact_graphs)
        self._derivations = open_entailment(generation).derivations

    def explain_resource(self, resource: NamedNode) -> list[EntailmentRecord]:
        """Return the entailed triples whose subject is `resource`, or else those whose object it is.

        Raise `StoreError` if the store has no triple with `resource` at all.
        """
        triples = self._find_triples("subject", resource) or self._find_triples("object", resource)
        has_fact = self._generation.has_fact
        if not (triples or has_fact(resource) or has_fact(None, resource) or has_fact(None, None, resource)):
            raise StoreError(f"The store knows nothing of {resource}: no fact or entailed triple is about it.")
        return [record for triple in triples if (record := self.explain_triple(triple))]

    def explain_triple(self, triple: Triple) -> EntailmentRecord | None:
        """Return the derivation of `triple`, or None if it is a fact or is not entailed."""
        if not (derivation := self._find_derivation(triple)):
            return None
        rule, premises = derivation
        subject, predicate, value = (
            term.value if isinstance(term, NamedNode | Literal) else str(term) for term in triple
        )
        return {
            "subject": subject,
            "predicate": predicate,
            "object": value,
            "triple": self._format_triple(triple),
            "rule": rule,
            "sentence": RULE_DESCRIPTIONS[rule],
            "premises": [
                {"triple": self._format_triple(premise), "entailed": self._find_derivation(premise) is not None}
                for premise in premises
            ],
            "facts": list(map(self._format_triple, self._iter_source_facts(premises))),
        }

    def describe_premises(self, subject: Term, predicate: Term, value: Term) -> str | None:
        """Return a sentence with the premises of a triple, or None if it is neither entailed nor a fact."""
        if isinstance(subject, Literal) or not isinstance(predicate, NamedNode):
            return None
        if record := self.explain_triple(Triple(subject, predicate, value)):
            premises = "".join(f" {premise['triple']} ." for premise in record["premises"])
            return record["sentence"] + (premises and f" Premises:{premises}")
        return "A stored fact." if self._generation.has_fact(subject, predicate, value) else None

    def _find_triples(self, column: str, resource: NamedNode) -> list[Triple]:
        rows = self._derivations.execute(
            f"SELECT subject, predicate, object FROM derivation WHERE {column} = ? AND NOT is_intermediate "
            "ORDER BY predicate, object, subject",
            [str(resource)],
        )
        return _parse_triples("".join(f"{' '.join(row)} .\n" for row in rows))

    def _find_derivation(self, triple: Triple) -> tuple[str, list[Triple]] | None:
        """Return the rule and the premises of `triple`, without those that `_format_triple` shows inside another."""
        row = self._derivations.execute(
            "SELECT rule, premises FROM derivation WHERE subject = ? AND predicate = ? AND object = ?",
            list(map(str, triple)),
        ).fetchone()
        if row is None:
            return None
        return row[0], [premise for premise in dict.fromkeys(_parse_triples(row[1])) if not _is_nested(premise)]

    def _iter_source_facts(self, premises: list[Triple]) -> Iterator[Triple]:
        stack, visited = premises[::-1], set[Triple]()
        while stack:
            if (triple := stack.pop()) not in visited:
                visited.add(triple)
                if derivation := self._find_derivation(triple):
                    stack += reversed(derivation[1])
                else:
                    yield triple

    def _format_triple(self, triple: Triple) -> str:
        return " ".join(format_nested_term(restore_blank_node(term), self._get_definition) for term in triple)

    def _get_definition(self, node: Node) -> list[tuple[NamedNode, Node]]:
        """Return the properties that define `node` as a list, an anonymous class or an anonymous property."""
        return [pair for pair in self._facts.get_properties(node) if pair[0] in _EXPRESSION_PREDICATES]


def _parse_triples(text: str) -> list[Triple]:
    return [quad.triple for quad in parse(text, RdfFormat.N_TRIPLES, lenient=True)]


def _is_nested(triple: Triple) -> bool:
    """Return whether `triple` is part of a list, an anonymous class or an anonymous property."""
    if triple.predicate in _EXPRESSION_PREDICATES:
        return isinstance(restore_blank_node(triple.subject), BlankNode)
    return triple.predicate.value.startswith(LIST.iri) and restore_blank_node(triple.predicate) == triple.predicate
