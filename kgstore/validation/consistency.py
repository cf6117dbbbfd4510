"""Find the resources that contradict the OWL ontology, with the reasoner HermiT (through owlready2, in Java).

HermiT does not see the data. It gets one class for each distinct profile, which is a combination of classes and
properties that some resource has (see `profiles`), and reports the unsatisfiable ones. Of the user's axioms
it gets those between named classes. The rules of OWL 2 RL check the facts against all of the user's axioms.
"""

import io
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations

from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, Triple, serialize
lazy import owlready2

from kgstore.errors import KgstoreError
from kgstore.mapping.vocabulary import OWL, RDF, RDFS, XSD
from kgstore.store import Generation
from kgstore.validation.entailment.contradictions import find_contradictions
from kgstore.validation.graphs import DataGraph, Node, SchemaGraph
from kgstore.validation.profiles import SAMPLE_LITERALS, Feature, Profile, Role, group_by_profile
from kgstore.validation.report import Failure, Problem, format_term

_MAX_CLASSES = 2_000  # profiles and user-defined classes together

_CLASS_AXIOMS = (RDFS.subClassOf, OWL.equivalentClass, OWL.disjointWith)  # HermiT gets these, between named classes
_IGNORED_AXIOMS = (  # neither reasoner uses these
    *(OWL.minCardinality, OWL.cardinality, OWL.minQualifiedCardinality, OWL.qualifiedCardinality, OWL.hasSelf),
    *(OWL.disjointUnionOf, OWL.onDatatype, OWL.ReflexiveProperty, OWL.imports),
)
_ROLE_PHRASES = {
    Role.INSTANCE: "be a",
    Role.SUBJECT: "have a",
    Role.OBJECT: "be the value of a",
    Role.MULTI_VALUED_SUBJECT: "have different values of",
}


def check_consistency(
    generation: Generation, data: DataGraph, base_ontology: SchemaGraph
) -> tuple[list[Problem], list[str]]:
    """Return the contradictions in `data`, a view of `generation`, and notes on ignored axioms.

    The axioms among the facts extend `base_ontology`.
    """
    if not shutil.which("java"):
        raise KgstoreError(
            "--reason runs HermiT, which needs Java, and there is no 'java' on the PATH. "
            "Install a Java runtime (on Debian or Ubuntu, default-jre-headless), or leave out --reason."
        )
    user_classes, user_axioms = _read_class_axioms(data)
    _require_class_limit(len(user_classes))
    ontology = SchemaGraph([*base_ontology.triples, *user_axioms])
    resources_by_profile = group_by_profile(data, ontology)
    _require_class_limit(len(user_classes) + len(resources_by_profile))
    unsatisfiable_profiles = _find_unsatisfiable(ontology, resources_by_profile)
    # A profile has about a dozen features, and usually one or two cause the contradiction. A second run finds those.
    subsets = {subset for profile in unsatisfiable_profiles for subset in _list_small_subsets(profile)}
    causes = _find_unsatisfiable(ontology, subsets) if 0 < len(subsets) <= _MAX_CLASSES else set()
    failures: dict[str, list[Failure]] = defaultdict(list)
    for profile in unsatisfiable_profiles:
        cause = next((subset for subset in _list_small_subsets(profile) if subset in causes), profile)
        failures[_describe_contradiction(cause)] += [(resource, None) for resource in resources_by_profile[profile]]
    reported_resources = {resource for profile in unsatisfiable_profiles for resource in resources_by_profile[profile]}
    for message, rule_failures in find_contradictions(generation).items():
        if new_failures := [failure for failure in rule_failures if failure[0] not in reported_resources]:
            failures[message] += new_failures
    problems = [Problem.from_failures(message, failures[message]) for message in sorted(failures)]
    return problems, _describe_ignored_axioms(data)


def _read_class_axioms(data: DataGraph) -> tuple[set[NamedNode], list[Triple]]:
    """Return the named classes that the axioms in `data` relate, and those axioms with the classes' declarations."""
    axioms = [
        (left, predicate, right)
        for predicate in _CLASS_AXIOMS
        for left, right in data.iter_pairs(predicate)
        if _is_named_class(left) and _is_named_class(right)
    ]
    classes = {class_ for left, _, right in axioms for class_ in (left, right)}
    declarations = [Triple(class_, RDF.type, OWL.Class) for class_ in classes]
    return classes, [*declarations, *(Triple(*axiom) for axiom in axioms)]


def _is_named_class(term: Node) -> bool:
    reserved_namespaces = (RDF.iri, RDFS.iri, OWL.iri, XSD.iri)
    return isinstance(term, NamedNode) and (term == OWL.Nothing or not term.value.startswith(reserved_namespaces))


def _require_class_limit(class_count: int) -> None:
    if class_count > _MAX_CLASSES:
        raise KgstoreError(
            f"--reason supports up to {_MAX_CLASSES:,} classes and distinct combinations of classes and properties, "
            f"but the facts have at least {class_count:,}."
        )


def _describe_ignored_axioms(data: DataGraph) -> list[str]:
    names = [
        format_term(term)
        for term in _IGNORED_AXIOMS
        if list(data.run_select(f"SELECT * {{ {{ ?s {term} ?o }} UNION {{ ?s a {term} }} }} LIMIT 1"))
    ]
    return [f"The facts hold axioms that the reasoner was not given: {', '.join(names)}."] if names else []


def _sort_features(profile: Profile) -> list[Feature]:
    return sorted(profile, key=lambda feature: (feature.role, feature.term.value, str(feature.datatype)))


def _list_small_subsets(profile: Profile) -> list[Profile]:
    return [frozenset(subset) for size in (1, 2) for subset in combinations(_sort_features(profile), size)]


def _describe_contradiction(cause: Profile) -> str:
    phrases = [
        f"{_ROLE_PHRASES[role]} {format_term(term)}" + (f" of type {format_term(datatype)}" if datatype else "")
        for role, term, datatype in _sort_features(cause)
    ]
    return f"Nothing can {' and '.join(phrases)}."


def _find_unsatisfiable(ontology: SchemaGraph, profiles: Collection[Profile]) -> set[Profile]:
    """Return the `profiles` that no individual can have under `ontology`, in one run of HermiT."""
    profiles_by_iri = {f"urn:kgstore:profile#p{index}": profile for index, profile in enumerate(profiles)}
    triples = list(ontology.triples)
    for iri, profile in profiles_by_iri.items():
        triples.append(Triple(NamedNode(iri), RDF.type, OWL.Class))
        for feature in profile:
            triples += _build_feature_axiom(NamedNode(iri), feature)
    document = io.BytesIO(serialize(triples, format=RdfFormat.N_TRIPLES) or b"")
    world = owlready2.World()
    try:
        world.get_ontology("urn:kgstore:ontology").load(fileobj=document, format="ntriples", only_local=True)
        owlready2.sync_reasoner_hermit(world, debug=0)
        return {profiles_by_iri[class_.iri] for class_ in world.inconsistent_classes() if class_.iri in profiles_by_iri}
    except owlready2.OwlReadyJavaError as error:
        cause = " ".join(str(error).splitlines()[1:3])
        raise KgstoreError(f"Java could not run HermiT: {cause}") from None
    finally:
        world.close()


def _build_feature_axiom(profile_class: NamedNode, feature: Feature) -> Iterator[Triple]:
    """Yield the triples of the OWL axiom that every instance of `profile_class` has `feature`."""
    if feature.role is Role.INSTANCE:
        yield Triple(profile_class, RDFS.subClassOf, feature.term)
        return
    restriction = BlankNode()
    yield Triple(profile_class, RDFS.subClassOf, restriction)
    yield Triple(restriction, RDF.type, OWL.Restriction)
    if feature.role is Role.OBJECT:
        inverse = BlankNode()
        yield Triple(inverse, OWL.inverseOf, feature.term)
        yield Triple(restriction, OWL.onProperty, inverse)
    else:
        yield Triple(restriction, OWL.onProperty, feature.term)
    if feature.datatype:
        yield Triple(restriction, OWL.hasValue, SAMPLE_LITERALS[feature.datatype])
    else:
        min_count = "2" if feature.role is Role.MULTI_VALUED_SUBJECT else "1"
        yield Triple(restriction, OWL.minCardinality, Literal(min_count, datatype=XSD.nonNegativeInteger))
