"""The selection of training triples, and the ontology's constraints and entailments."""

import pytest

from kgstore import InputError, KGStore, NotTrainedError
from kgstore.completion.links.data import INPUT_ENTITY
from support.commands import build_chain_graph, write_json_lines
from support.links import EX, RDF_TYPE, get_values, load_trig, predict_link, read_stored_links, read_training_data

ONTOLOGY = """
:Pump rdfs:subClassOf :Machine . :Machine a owl:Class ; rdfs:subClassOf :Asset, [ a owl:Restriction ] .
[] a owl:AllDisjointClasses ; owl:members (:Machine :Room :Person) .
:in a owl:FunctionalProperty ; rdfs:domain :Machine ; rdfs:range :Room ; owl:inverseOf :holds .
:runBy rdfs:range :Person . :badge a owl:InverseFunctionalProperty .
:before a owl:TransitiveProperty . :near a owl:SymmetricProperty .
:r9 :holds :p11 . :p0 :near :p1 . :outOfRange a :Room . :p1 :runBy :outOfRange .
"""


def load_process_model(store):
    """Load a small process model, whose triples link prediction ignores by default."""
    model = build_chain_graph("m", "Receive order", "Check stock")
    store.load(write_json_lines(store.path.parent / "model.jsonl", model))


@pytest.fixture(scope="module", params=["rules", "ranker"])
def pump_store(request, tmp_path_factory):
    """Return a store with `ONTOLOGY` and twelve pumps, completed by each method in turn."""
    lines = [f":p{n} a :Pump, owl:NamedIndividual ; :serial 'S{n}' ; :colour 'red' ." for n in range(12)]
    lines += [f":p{n} :in :r{n % 3} ; :badge :b{n} ; :runBy :u{n % 2} ; :before :p{n + 1} ." for n in range(10)]
    lines += [":people { :u0 a :Person . :u1 a :Person }", *(f":r{n} a :Room ." for n in (0, 1, 2, 9))]
    store = load_trig(KGStore(tmp_path_factory.mktemp("pumps") / "store"), ONTOLOGY + "\n".join(lines))
    load_process_model(store)
    store.complete("link", method=request.param)
    return store


def test_training_data_has_only_user_links_and_categorical_literals(pump_store):
    data = read_training_data(pump_store)
    user_predicates = {EX + name for name in ("in", "holds", "runBy", "badge", "before", "near", "colour")}
    assert set(data.relations) == {RDF_TYPE, "http://www.w3.org/2000/01/rdf-schema#subClassOf", *user_predicates}
    assert EX + "Person" in data.entities
    assert [name for name in data.entities if not name.startswith(EX)] == ['"red"', INPUT_ENTITY]


def test_options_add_and_skip_predicates(pump_store):
    data = read_training_data(pump_store, also_predicate=["kg:followedBy"], skip_predicate=[EX + "badge"])
    assert "urn:kgstore:ontology#followedBy" in data.relations
    assert EX + "badge" not in data.relations
    with pytest.raises(InputError, match="no fact has the predicate"):
        read_training_data(pump_store, skip_predicate=[EX + "bagde"])


def test_predictions_exclude_stored_triples_and_self_links(pump_store):
    values = get_values(predict_link(pump_store, "before", subject="p3", top=100))
    assert values
    assert not {"p3", "p4"} & set(values)


def test_predictions_respect_range_and_disjointness_despite_violating_fact(pump_store):
    operators = set(get_values(predict_link(pump_store, "runBy", subject="p10", top=100)))
    assert {"u0", "u1"} <= operators
    assert not operators & {"outOfRange", "r0", "p1"}
    classes = set(get_values(predict_link(pump_store, RDF_TYPE, subject="p3", top=100)))
    assert classes
    assert not classes & {"Room", "Person"}
    assert get_values(predict_link(pump_store, "in", subject="u0")) == []


def test_filled_functional_slot_gets_no_further_value(pump_store):
    all_pumps = {f"p{number}" for number in range(12)}
    assert get_values(predict_link(pump_store, "in", subject="p0")) == []
    assert set(get_values(predict_link(pump_store, "in", object="r0", top=100))) & all_pumps == {"p10"}
    assert get_values(predict_link(pump_store, "badge", subject="p10")) == []
    assert get_values(predict_link(pump_store, "in", subject="p11")) == ["r9"]


@pytest.mark.parametrize(
    ("subject", "predicate", "entailed_value"),
    [
        pytest.param("p11", "in", "r9", id="inverse"),
        pytest.param("r0", "holds", "p3", id="inverse-of-declared"),
        pytest.param("p1", "near", "p0", id="symmetric"),
        pytest.param("p3", RDF_TYPE, "Asset", id="subclass"),
        pytest.param("p3", "before", "p7", id="transitive"),
    ],
)
def test_entailed_value_is_marked_and_certain(pump_store, subject, predicate, entailed_value):
    answer = predict_link(pump_store, predicate, subject=subject, top=100)
    prediction = answer["predictions"][get_values(answer).index(entailed_value)]
    assert EX + entailed_value in answer["entailed"]
    assert prediction["confidence"] == 1
    assert prediction["evidence"]["details"] == [{"property": "urn:kgstore:ontology#entailed", "value": "true"}]


def test_entailed_values_rank_first_only_in_empty_slot(pump_store):
    answer = predict_link(pump_store, "before", subject="p3", top=2)
    assert (len(answer["entailed"]), len(answer["predictions"])) == (6, 2)
    assert not {EX + value for value in get_values(answer)} & set(answer["entailed"])
    links = read_stored_links(pump_store)
    assert links["p11", "in", "r9"] == (1, True)
    assert ("p3", RDF_TYPE, "Machine") not in links


def test_training_fails_on_only_axioms_and_process_models(store):
    load_trig(store, ":A a owl:Class ; rdfs:label 'A' . :p rdfs:domain :A .")
    load_process_model(store)
    with pytest.raises(NotTrainedError, match="task link"):
        store.train("link")


@pytest.mark.parametrize("graph", [":a :p :b .", ":a :p :a .", "_:a :p _:b .", ":a a :C . :b a :C ."])
@pytest.mark.parametrize("method", ["rules", "ranker"])
def test_minimal_graph_completes_uncalibrated(store, graph, method):
    (outcome,) = load_trig(store, graph).complete("link", method=method)
    assert not outcome.card.calibrated
    assert outcome.inferred == 0
