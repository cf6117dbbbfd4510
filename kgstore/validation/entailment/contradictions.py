"""The rules of OWL 2 RL whose conclusion is "false", applied to the facts and to what they entail."""

from collections import defaultdict

from kgstore.store import Generation
from kgstore.validation.entailment.reasoner import find_matches, restore_blank_node
from kgstore.validation.entailment.rules import Rule
from kgstore.validation.graphs import DataGraph
from kgstore.validation.report import Failure, format_nested_term

_MEMBER_PAIR = "?axiom owl:members ?list . ?list list:member ?a . ?list list:member ?b"
_ORDERED = "STR(?a) < STR(?b)"
_NEGATIVE_ASSERTION = "?axiom owl:sourceIndividual ?x . ?axiom owl:assertionProperty ?a"
_DISJOINT_CLASSES = "Nothing can be a {a} and be a {b}."
_DISJOINT_PROPERTIES = "Nothing can have the same value of {a} and {b}."
_DIFFERENT = "Resources that are declared different cannot be identical."
_DENIED = "A negative assertion denies this value of {a}."

# Each row has the axioms, the instances, the condition and the message. ?x is the resource that fails, ?y is its value
# if there is one, and ?a and ?b go into the message.
_CONSTRAINTS = (
    ("?a owl:disjointWith ?b", "?x a ?a . ?x a ?b", "true", _DISJOINT_CLASSES),
    ("?a owl:complementOf ?b", "?x a ?a . ?x a ?b", "true", _DISJOINT_CLASSES),
    (f"?axiom a owl:AllDisjointClasses . {_MEMBER_PAIR}", "?x a ?a . ?x a ?b", _ORDERED, _DISJOINT_CLASSES),
    ("?x a owl:Nothing", "", "true", "Nothing can be an owl:Nothing."),
    ("?a owl:propertyDisjointWith ?b", "?x ?a ?y . ?x ?b ?y", "true", _DISJOINT_PROPERTIES),
    (f"?axiom a owl:AllDisjointProperties . {_MEMBER_PAIR}", "?x ?a ?y . ?x ?b ?y", _ORDERED, _DISJOINT_PROPERTIES),
    ("?a a owl:IrreflexiveProperty", "?x ?a ?x", "true", "Nothing can be its own value of {a}, which is irreflexive."),
    ("?a a owl:AsymmetricProperty", "?x ?a ?y . ?y ?a ?x", "true", "{a} is asymmetric, so it cannot hold both ways."),
    (
        "?a a owl:FunctionalProperty",
        "?x ?a ?z . ?x ?a ?w",
        "isLiteral(?z) && !sameTerm(?z, ?w) && !COALESCE(?z = ?w, false)",
        "Nothing can have different values of {a}.",
    ),
    ("?c owl:maxCardinality 0 . ?c owl:onProperty ?a", "?x a ?c . ?x ?a ?y", "true", "A restriction forbids {a}."),
    (
        "?c owl:maxQualifiedCardinality 0 . ?c owl:onProperty ?a . ?c owl:onClass ?b",
        "?x a ?c . ?x ?a ?y . ?y a ?b",
        "true",
        "A restriction forbids a value of {a} that is a {b}.",
    ),
    ("?x owl:differentFrom ?y", "?x owl:sameAs ?y", "true", _DIFFERENT),
    *(
        (
            f"?axiom a owl:AllDifferent . ?axiom {members} ?list",
            "?list list:member ?x . ?x owl:sameAs ?y . ?list list:member ?y",
            "true",
            _DIFFERENT,
        )
        for members in ("owl:members", "owl:distinctMembers")
    ),
    (f"{_NEGATIVE_ASSERTION} . ?axiom owl:targetIndividual ?y", "?x ?a ?y", "true", _DENIED),
    (f"{_NEGATIVE_ASSERTION} . ?axiom owl:targetValue ?y", "?x ?a ?y", "true", _DENIED),
)


def find_contradictions(generation: Generation) -> dict[str, set[Failure]]:
    """Return, by message, the resources of `generation` that contradict the axioms among its facts."""
    rules = {
        Rule("false", axioms, instances, "", condition): message
        for axioms, instances, condition, message in _CONSTRAINTS
    }
    facts = DataGraph(generation.rdf, generation.fact_graphs)
    failures: dict[str, set[Failure]] = defaultdict(set)
    for rule, solution in find_matches(generation, list(rules)):
        names = {
            name: format_nested_term(restore_blank_node(solution[name]), facts.get_properties)
            for name in "ab"
            if solution[name] is not None
        }
        failures[rules[rule].format(**names)].add((solution["x"], solution["y"]))
    return failures
