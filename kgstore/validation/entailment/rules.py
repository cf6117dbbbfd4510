"""The rules of OWL 2 RL that derive triples, under their names in section 4.3 of the W3C's "OWL 2 Profiles".

Rules that other rules imply are absent, as are those that derive only trivial triples or triples about literals. The
reasoner computes transitive closures itself. It also indexes each RDF list with the predicates of `LIST`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from pyoxigraph import Literal, NamedNode, Variable

from kgstore.mapping.vocabulary import OWL, PREFIXES, RDF, RDFS, Namespace
from kgstore.validation.graphs import Node

LIST = Namespace("urn:kgstore:list#")  # LIST.length, LIST.member, and LIST.item0 and so on, from the head of a list
RULE_PREFIXES = {**PREFIXES, "list": LIST.iri}

type PatternTerm = Variable | NamedNode | Literal
type Pattern = tuple[PatternTerm, ...]  # a subject, a predicate and an object

# These are transitive without a declaration. The values are the names of their rules.
TRANSITIVE_PREDICATES: dict[Node, str] = {RDFS.subClassOf: "scm-sco", RDFS.subPropertyOf: "scm-spo"}
TRANSITIVE_PROPERTY_RULE = "prp-trp"
BUILT_IN_AXIOM_RULE = "ontology"  # stands for an axiom of kgstore's own ontology, which has no premises
# A property path from a class to the axioms through which something follows from its membership.
_CLASS_USES = "rdfs:subClassOf|owl:hasKey|owl:equivalentClass|^owl:equivalentClass|^list:member"

RULE_DESCRIPTIONS = {
    BUILT_IN_AXIOM_RULE: "An axiom of kgstore's ontology.",
    "eq-sym": "owl:sameAs is symmetric.",
    "eq-rep-s": "Identical resources have the same properties.",
    "eq-rep-p": "Identical properties have the same values.",
    "eq-rep-o": "Identical resources are values of the same properties.",
    "prp-dom": "The subject of a property is an instance of its domain.",
    "prp-rng": "The value of a property is an instance of its range.",
    "prp-fp": "Two values of a functional property are identical.",
    "prp-ifp": "Two subjects with the same value of an inverse functional property are identical.",
    "prp-symp": "A symmetric property holds in both directions.",
    "prp-trp": "The property is transitive.",
    "prp-spo1": "A value of a property is a value of its superproperty.",
    "prp-spo2": "The property holds between the ends of its property chain.",
    "prp-inv1": "The inverse property holds in the opposite direction.",
    "prp-inv2": "The inverse property holds in the opposite direction.",
    "prp-key": "Two instances of a class with the same key are identical.",
    "cls-int1": "An instance of all classes of an intersection is an instance of the intersection.",
    "cls-svf1": "The resource has a value in the class that the restriction requires.",
    "cls-svf2": "The resource has a value of the property that the restriction requires.",
    "cls-avf": "The restriction puts all values of the property in the class.",
    "cls-hv1": "An instance of the restriction has its value.",
    "cls-hv2": "The resource has the value that the restriction requires.",
    "cls-maxc2": "The restriction allows one value, so two values are identical.",
    "cls-maxqc3": "The restriction allows one value in the class, so two such values are identical.",
    "cls-maxqc4": "The restriction allows one value, so two values are identical.",
    "cls-oo": "A member of an enumeration is an instance of it.",
    "cax-sco": "An instance of a class is an instance of its superclass.",
    "scm-cls": "Every class is a subclass of owl:Thing.",
    "scm-sco": "rdfs:subClassOf is transitive.",
    "scm-spo": "rdfs:subPropertyOf is transitive.",
    "scm-eqc1": "Equivalent classes are subclasses of each other.",
    "scm-eqc2": "Classes that are subclasses of each other are equivalent.",
    "scm-eqp1": "Equivalent properties are subproperties of each other.",
    "scm-eqp2": "Properties that are subproperties of each other are equivalent.",
    "scm-dom1": "A superclass of a domain is a domain.",
    "scm-dom2": "A property has the domain of its superproperty.",
    "scm-rng1": "A superclass of a range is a range.",
    "scm-rng2": "A property has the range of its superproperty.",
    **dict.fromkeys(("scm-hv", "scm-svf1", "scm-svf2", "scm-avf1", "scm-avf2"), "One restriction implies the other."),
    "scm-int": "An intersection is a subclass of each of its classes.",
    "scm-uni": "Each class of a union is a subclass of the union.",
}


@dataclass(frozen=True)
class Rule:
    """If the patterns in `axioms` and `instances` match, and the SPARQL expression `condition` is true, `head` holds.

    Patterns are separated by " . ". Those in `axioms` match few triples, so they are joined first.
    """

    name: str
    axioms: str
    instances: str
    head: str
    condition: str = "true"

    @cached_property
    def body_patterns(self) -> list[Pattern]:
        """The patterns of `axioms`, followed by those of `instances`."""
        return [*_parse_patterns(self.axioms), *_parse_patterns(self.instances)]

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables of the body, in the order of the columns of `build_query`."""
        return list(dict.fromkeys(_iter_variables(self.body_patterns)))

    @cached_property
    def head_pattern(self) -> Pattern:
        """The pattern of `head`."""
        return _parse_patterns(self.head)[0]

    def build_query(self, delta_index: int | None = None, delta_graph: NamedNode | None = None) -> str:
        """Build a query for the matches of the body, in which any pattern at `delta_index` is in `delta_graph`."""
        clauses = [
            f"GRAPH {delta_graph} {{ {text} }}" if index == delta_index else text
            for index in self._order_patterns(delta_index)
            for text in [" ".join(map(str, self.body_patterns[index]))]
        ]
        # LATERAL makes Oxigraph keep this order, and look each pattern up with the variables that are bound so far.
        join = " LATERAL ".join(f"{{ {clause} }}" for clause in clauses)
        return f"SELECT {' '.join(map(str, self.variables))} {{ {join} FILTER({self.condition}) }}"

    def _order_patterns(self, delta_index: int | None) -> list[int]:
        """Order the body patterns: the axioms first, and each group from its delta pattern along shared variables."""
        patterns, axiom_count = self.body_patterns, len(_parse_patterns(self.axioms))
        order: list[int] = []
        for group in (range(axiom_count), range(axiom_count, len(patterns))):
            # A class or property that the axioms bind matches many instances, so it does not make a lookup selective.
            bound = set(_iter_variables([patterns[index] for index in order]))
            selective: set[Variable] = set()
            remaining = list(group)
            while remaining:
                priorities = [
                    (index == delta_index, variables <= bound | selective, not variables.isdisjoint(selective))
                    for index in remaining
                    for variables in [set(_iter_variables([patterns[index]]))]
                ]
                order.append(remaining.pop(priorities.index(max(priorities))))
                selective |= set(_iter_variables([patterns[order[-1]]])) - bound
        return order


def _parse_patterns(text: str) -> list[Pattern]:
    return [tuple(map(_parse_term, pattern.split())) for pattern in text.split(" . ") if pattern]


def _parse_term(token: str) -> PatternTerm:
    if token.startswith("?"):
        return Variable(token[1:])
    if token.isdigit():
        return Literal(int(token))
    prefix, _, name = token.partition(":")
    return RDF.type if token == "a" else NamedNode(RULE_PREFIXES[prefix] + name)


def _iter_variables(patterns: list[Pattern]) -> Iterator[Variable]:
    return (term for pattern in patterns for term in pattern if isinstance(term, Variable))


def _build_restriction_rule(name: str, kind: str, first: str, second: str, hierarchy: str = "") -> Rule:
    """Build a rule that makes ?c a subclass of ?d. `first` and `second` are the property and the filler of each.

    An anonymous ?d that only serves as a superclass is skipped: nothing follows from it that does not follow from ?c,
    and an ontology can repeat such a restriction for each of its classes.
    """
    (c_property, c_filler), (d_property, d_filler) = first.split(), second.split()
    axioms = (
        f"?d {kind} {d_filler} . ?d owl:onProperty {d_property} . {hierarchy} . "
        f"?c {kind} {c_filler} . ?c owl:onProperty {c_property}"
    )
    uses = f"{_CLASS_USES}|^owl:someValuesFrom|^owl:onClass"
    return Rule(name, axioms, "", "?c rdfs:subClassOf ?d", f"isIRI(?d) || EXISTS {{ ?d {uses} [] }}")


_TWO_VALUES = "?x a ?c . ?x ?p ?y . ?x ?p ?z"
_QUALIFIED_RESTRICTION = "?c owl:maxQualifiedCardinality 1 . ?c owl:onProperty ?p . ?c owl:onClass"

RULES = (
    Rule("eq-sym", "?x owl:sameAs ?y", "", "?y owl:sameAs ?x"),
    Rule("eq-rep-s", "?s owl:sameAs ?t", "?s ?p ?o", "?t ?p ?o"),
    Rule("eq-rep-p", "?p owl:sameAs ?q", "?s ?p ?o", "?s ?q ?o"),
    Rule("eq-rep-o", "?o owl:sameAs ?t", "?s ?p ?o", "?s ?p ?t"),
    Rule("prp-dom", "?p rdfs:domain ?c", "?x ?p ?y", "?x a ?c"),
    Rule("prp-rng", "?p rdfs:range ?c", "?x ?p ?y", "?y a ?c", "!isLiteral(?y)"),
    Rule("prp-fp", "?p a owl:FunctionalProperty", "?x ?p ?y . ?x ?p ?z", "?y owl:sameAs ?z", "!sameTerm(?y, ?z)"),
    Rule("prp-ifp", "?p a owl:InverseFunctionalProperty", "?x ?p ?z . ?y ?p ?z", "?x owl:sameAs ?y", "?x != ?y"),
    Rule("prp-symp", "?p a owl:SymmetricProperty", "?x ?p ?y", "?y ?p ?x"),
    Rule("prp-spo1", "?p rdfs:subPropertyOf ?q", "?x ?p ?y", "?x ?q ?y"),
    Rule("prp-inv1", "?p owl:inverseOf ?q", "?x ?p ?y", "?y ?q ?x"),
    Rule("prp-inv2", "?p owl:inverseOf ?q", "?x ?q ?y", "?y ?p ?x"),
    Rule("cls-svf1", "?c owl:someValuesFrom ?d . ?c owl:onProperty ?p", "?x ?p ?y . ?y a ?d", "?x a ?c"),
    Rule("cls-svf2", "?c owl:someValuesFrom owl:Thing . ?c owl:onProperty ?p", "?x ?p ?y", "?x a ?c"),
    Rule(
        "cls-avf", "?c owl:allValuesFrom ?d . ?c owl:onProperty ?p", "?x a ?c . ?x ?p ?y", "?y a ?d", "!isLiteral(?y)"
    ),
    Rule("cls-hv1", "?c owl:hasValue ?y . ?c owl:onProperty ?p", "?x a ?c", "?x ?p ?y"),
    Rule("cls-hv2", "?c owl:hasValue ?y . ?c owl:onProperty ?p", "?x ?p ?y", "?x a ?c"),
    Rule("cls-maxc2", "?c owl:maxCardinality 1 . ?c owl:onProperty ?p", _TWO_VALUES, "?y owl:sameAs ?z"),
    Rule("cls-maxqc3", f"{_QUALIFIED_RESTRICTION} ?d", f"{_TWO_VALUES} . ?y a ?d . ?z a ?d", "?y owl:sameAs ?z"),
    Rule("cls-maxqc4", f"{_QUALIFIED_RESTRICTION} owl:Thing", _TWO_VALUES, "?y owl:sameAs ?z"),
    Rule("cls-oo", "?c owl:oneOf ?list . ?list list:member ?x", "", "?x a ?c"),
    Rule("cax-sco", "?c rdfs:subClassOf ?d", "?x a ?c", "?x a ?d"),
    Rule(
        "scm-cls",
        "?c a owl:Class",
        "",
        "?c rdfs:subClassOf owl:Thing",  # trivial, unless an axiom says something about every instance of owl:Thing
        f"EXISTS {{ owl:Thing {_CLASS_USES} [] }}",
    ),
    Rule("scm-eqc1", "?c owl:equivalentClass ?d", "", "?c rdfs:subClassOf ?d"),
    Rule("scm-eqc1", "?c owl:equivalentClass ?d", "", "?d rdfs:subClassOf ?c"),
    Rule("scm-eqc2", "?c rdfs:subClassOf ?d . ?d rdfs:subClassOf ?c", "", "?c owl:equivalentClass ?d"),
    Rule("scm-eqp1", "?p owl:equivalentProperty ?q", "", "?p rdfs:subPropertyOf ?q"),
    Rule("scm-eqp1", "?p owl:equivalentProperty ?q", "", "?q rdfs:subPropertyOf ?p"),
    Rule("scm-eqp2", "?p rdfs:subPropertyOf ?q . ?q rdfs:subPropertyOf ?p", "", "?p owl:equivalentProperty ?q"),
    Rule("scm-dom1", "?p rdfs:domain ?c . ?c rdfs:subClassOf ?d", "", "?p rdfs:domain ?d"),
    Rule("scm-dom2", "?q rdfs:domain ?c . ?p rdfs:subPropertyOf ?q", "", "?p rdfs:domain ?c"),
    Rule("scm-rng1", "?p rdfs:range ?c . ?c rdfs:subClassOf ?d", "", "?p rdfs:range ?d"),
    Rule("scm-rng2", "?q rdfs:range ?c . ?p rdfs:subPropertyOf ?q", "", "?p rdfs:range ?c"),
    Rule("scm-int", "?c owl:intersectionOf ?list . ?list list:member ?d", "", "?c rdfs:subClassOf ?d"),
    Rule("scm-uni", "?c owl:unionOf ?list . ?list list:member ?d", "", "?d rdfs:subClassOf ?c"),
    # The specification gets the variants without a hierarchy pattern from trivial triples, such as ?p subPropertyOf ?p.
    _build_restriction_rule("scm-hv", "owl:hasValue", "?p ?y", "?p ?y"),
    _build_restriction_rule("scm-hv", "owl:hasValue", "?p ?y", "?q ?y", "?p rdfs:subPropertyOf ?q"),
    _build_restriction_rule("scm-svf1", "owl:someValuesFrom", "?p ?y", "?p ?y"),
    _build_restriction_rule("scm-svf1", "owl:someValuesFrom", "?p ?y", "?p owl:Thing"),
    _build_restriction_rule("scm-svf1", "owl:someValuesFrom", "?p ?y", "?p ?z", "?y rdfs:subClassOf ?z"),
    _build_restriction_rule("scm-svf2", "owl:someValuesFrom", "?p ?y", "?q ?y", "?p rdfs:subPropertyOf ?q"),
    _build_restriction_rule("scm-avf1", "owl:allValuesFrom", "?p ?y", "?p ?y"),
    _build_restriction_rule("scm-avf1", "owl:allValuesFrom", "?p ?y", "?p ?z", "?y rdfs:subClassOf ?z"),
    _build_restriction_rule("scm-avf2", "owl:allValuesFrom", "?q ?y", "?p ?y", "?p rdfs:subPropertyOf ?q"),
)

_LIST_RULE_PREDICATES = (OWL.propertyChainAxiom, OWL.hasKey, OWL.intersectionOf)  # see `build_list_rules`
LIST_PREDICATES = (*_LIST_RULE_PREDICATES, OWL.unionOf, OWL.oneOf, OWL.members, OWL.distinctMembers)


def list_axiom_terms(rules: Iterable[Rule]) -> tuple[set[NamedNode], set[NamedNode]]:
    """Return the predicates, and the classes such as `owl:TransitiveProperty`, of the axioms that `rules` read."""
    patterns = [pattern for rule in rules for pattern in rule.body_patterns]
    predicates = {
        term for _, term, _ in patterns if isinstance(term, NamedNode) and term.value.startswith((RDFS.iri, OWL.iri))
    }
    classes = {term for _, predicate, term in patterns if predicate == RDF.type and isinstance(term, NamedNode)}
    return {*predicates, *_LIST_RULE_PREDICATES}, {*classes, OWL.TransitiveProperty}


def build_list_rules(predicate: Node, length: int) -> list[Rule]:
    """Build the rules for the axioms with `predicate` whose list has `length` members, unless `RULES` covers them."""

    def repeat_pattern(pattern: str) -> str:
        return " . ".join(pattern.format(index, index + 1) for index in range(length))

    items = f"?list list:length {length} . " + repeat_pattern("?list list:item{0} ?m{0}")
    if predicate == OWL.propertyChainAxiom:
        path = repeat_pattern("?x{0} ?m{0} ?x{1}")
        return [Rule("prp-spo2", f"?p owl:propertyChainAxiom ?list . {items}", path, f"?x0 ?p ?x{length}")]
    if predicate == OWL.hasKey:
        keys = "?x a ?c . ?y a ?c . " + repeat_pattern("?x ?m{0} ?z{0} . ?y ?m{0} ?z{0}")
        return [Rule("prp-key", f"?c owl:hasKey ?list . {items}", keys, "?x owl:sameAs ?y", "?x != ?y")]
    if predicate == OWL.intersectionOf:
        return [Rule("cls-int1", f"?c owl:intersectionOf ?list . {items}", repeat_pattern("?x a ?m{0}"), "?x a ?c")]
    return []
