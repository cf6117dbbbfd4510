"""Completion: which slots are filled, and the confidence of the stored links."""

from itertools import compress

import numpy as np
import pytest

from kgstore import InputError
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.missing_slots import fill_slots, find_candidate_slots
from support.commands import run_kgstore
from support.links import EX, RDF_TYPE, fit_model, load_trig, read_stored_links


def test_complete_recovers_links_missing_from_sample(factory_store):
    links = read_stored_links(factory_store)
    confident_triples = {triple for triple, link in links.items() if link.confidence >= 0.5}
    expected = {("placerD", "madeBy", "Quillon"), ("ovenB", "feeds", "inspectorB"), ("e205", "severity", "low")}
    assert expected <= confident_triples
    assert not any(subject.startswith("packer") and predicate == "feeds" for subject, predicate, _ in links)
    alarms_with_source = [subject for subject, predicate, _ in confident_triples if predicate == "hasSource"]
    assert len(alarms_with_source) == len(set(alarms_with_source)) > 6
    assert len({subject for subject, predicate, _ in links if predicate == "hasSource"}) == 14


def test_predicate_and_class_filters_apply_without_retraining(writable_factory_store):
    store = writable_factory_store
    result = run_kgstore("complete", "link", "--predicate", EX + "servicedBy", "--class", EX + "Oven", store=store)
    assert "up to date" in result.stdout
    assert {(subject[:4], predicate) for subject, predicate, _ in read_stored_links(store)} == {("oven", "servicedBy")}
    for option, message in (("predicate", "Did you mean"), ("class_", "--class"), ("graph", "no graph")):
        with pytest.raises(InputError, match=message):
            store.complete("link", **{option: [EX + "servicedby"]})


def test_strong_rule_adds_further_links_and_graph_filter_restricts_them(store):
    pairs = [(node, (node + distance) % 60) for node in range(60) for distance in (7, 18)]
    lines = [f":n{left} :knows :n{right} . :n{right} :knows :n{left} ." for left, right in pairs]
    load_trig(store, "\n".join([*lines, ":n1 :knows :n2 . :n31 :knows :n35 . :west { :n2 :knows :n9 }"]))
    store.complete("link", method="rules")
    assert set(read_stored_links(store)) == {("n2", "knows", "n1"), ("n35", "knows", "n31")}
    store.complete("link", graph=[EX + "west"])
    assert set(read_stored_links(store)) == {("n2", "knows", "n1")}


def test_optional_property_gets_low_confidence(store):
    lines = [f":n{n} a :Pump ; :in :r{n % 5} {'; :certified :ISO' * (n % 9 < 4)} ." for n in range(180)]
    load_trig(store, "\n".join(lines)).complete("link", method="rules")
    confidences = [link.confidence for link in read_stored_links(store).values()]
    assert len(confidences) == 100
    assert max(confidences) < 0.5


def generate_pump_triples(missing_rate):
    """Return the stored and the missing triples of 600 pumps. Each triple is missing with `missing_rate`.

    A pump's hall determines its crew and its maker. A random 80% of the pumps are certified.
    """
    rng = np.random.default_rng(1)
    triples = [(f"{EX}p{pump}", EX + "certified", EX + "ISO") for pump in range(600) if rng.random() < 0.8]
    for pump in range(600):
        hall = pump % 12
        values = {RDF_TYPE: "Pump", EX + "in": f"hall{hall}", EX + "crew": f"crew{hall}", EX + "by": f"maker{hall % 4}"}
        triples += [(f"{EX}p{pump}", predicate, EX + value) for predicate, value in values.items()]
    is_missing = rng.random(len(triples)) < missing_rate
    return list(compress(triples, ~is_missing)), set(compress(triples, is_missing))


def complete_graph(triples):
    """Fit `rules` to `triples`. Return the estimated missing rate, and the confidence of each predicted triple."""
    model = fit_model(LinkData.from_triples(triples))
    forward_steps, all_entities = range(0, 10, 2), np.ones(model.index.unseen_entity + 1, bool)
    slots = find_candidate_slots(model, forward_steps, all_entities, max_slots=10_000)
    confidences = {
        (slot.known.value, slot.predicate.value, prediction.value): prediction.confidence
        for slot, predictions in fill_slots(model, slots, top=1)
        for prediction in predictions
    }
    return model.gaps.relation_rates.mean(), confidences


def test_complete_graph_gets_no_missing_rate_and_no_confident_links():
    estimated_rate, confidences = complete_graph(generate_pump_triples(missing_rate=0)[0])
    assert estimated_rate < 0.04
    assert max(confidences.values(), default=0) < 0.3


@pytest.mark.parametrize("missing_rate", [0.1, 0.3])
def test_stored_confidence_matches_share_of_missing_links(missing_rate):
    stored_triples, missing_triples = generate_pump_triples(missing_rate)
    estimated_rate, confidences = complete_graph(stored_triples)
    assert estimated_rate == pytest.approx(missing_rate, abs=0.04)
    optional_triples = {(subject, predicate, value) for subject, predicate, value in confidences if value == EX + "ISO"}
    confident_triples = {triple for triple, confidence in confidences.items() if confidence >= 0.5}
    assert len(confident_triples) > 0.7 * len(missing_triples)
    for triples, tolerance in ((optional_triples, 0.15), (confident_triples, 0.08)):
        precision = len(triples & missing_triples) / len(triples)
        assert np.mean([confidences[triple] for triple in triples]) == pytest.approx(precision, abs=tolerance)
