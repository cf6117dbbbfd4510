"""Telling missing triples from absent ones: by predicate, by kind of subject, and the same way in every output."""

import numpy as np
import pytest

from kgstore.completion.links.data import LinkData
from kgstore.completion.links.gaps import ANY_VALUE
from kgstore.completion.links.pu_learning import Expectation, ExpectationType, estimate_missing
from support.links import EX, RDF_TYPE, fit_model, load_trig, read_stored_links


def find_gaps(triples):
    """Map each gap of `triples`, as its subject, predicate and value or None, to its probability."""
    named_triples = [
        (EX + subject, RDF_TYPE if name == "a" else EX + name, EX + value) for subject, name, value in triples
    ]
    model = fit_model(LinkData.from_triples(named_triples))
    names, gaps = [name.removeprefix(EX) for name in model.index.names], model.gaps
    predicates = ["a" if name == RDF_TYPE else name.removeprefix(EX) for name in model.index.relations]
    return {
        (names[key % 2**32], predicates[key >> 33], None if value == ANY_VALUE else names[value]): probability
        for key, value, probability in zip(gaps.slot_keys.tolist(), gaps.values, gaps.probabilities, strict=True)
        if not key >> 32 & 1
    }


def test_rate_of_complete_predicates_does_not_apply_to_incomplete_one():
    expectations = [
        Expectation(0, ExpectationType.ONE_VALUE, 300, 0, True),
        Expectation(1, ExpectationType.ONE_VALUE, 300, 0, True),
        Expectation(2, ExpectationType.ONE_VALUE, 120, 30, True),
        Expectation(2, ExpectationType.ONE_VALUE, 118, 32, True),
        Expectation(1, ExpectationType.FLAG, 95, 5, False),
    ]
    probabilities, rates = estimate_missing(expectations, relation_count=3)
    assert rates[:2].max() < 0.01 < 0.1 < rates[2]
    assert probabilities[2] > 0.95
    assert probabilities[4] < 0.05


@pytest.mark.parametrize(("exception_share", "expected"), [(0.0, 1.0), (0.1, 0.47), (0.5, 0.09)])
def test_probability_follows_bayes_rule_when_rate_is_known(exception_share, expected):
    reference = [Expectation(0, ExpectationType.ONE_VALUE, 900, 100, True)] * 5
    stored_count = 1000 * (1 - exception_share) * 0.9
    flag = Expectation(0, ExpectationType.FLAG, stored_count, 1000 - stored_count, False)
    assert estimate_missing([*reference, flag], 1).probabilities[-1] == pytest.approx(expected, abs=0.06)


def test_exceptions_of_a_separate_kind_are_no_gaps():
    rng = np.random.default_rng(0)
    triples = [(f"doc{number}", "about", f"topic{rng.integers(8)}") for number in range(220)]
    triples += [(f"doc{number}", "a", "Project") for number in range(200, 220)]
    paper_facts = [(f"doc{number}", "a", name) for number in range(200) for name in ("Paper", "Document")]
    paper_facts += [(f"doc{number}", "owner", f"team{number % 4}") for number in range(200)]
    missing = {fact for fact in paper_facts if rng.random() < 0.1}
    gaps = find_gaps(triples + [fact for fact in paper_facts if fact not in missing])
    missing_gaps = [(subject, name, value if name == "a" else None) for subject, name, value in missing]
    assert np.mean([gaps.get(gap, 0) for gap in missing_gaps]) > 0.8
    assert max((gap for (subject, _, _), gap in gaps.items() if int(subject[3:]) >= 200), default=0) < 0.2


def test_empty_slots_of_one_subkind_are_absent_and_scattered_ones_are_missing():
    triples = [(f"m{number}", "a", "Motor") for number in range(200)]
    triples += [(f"m{number}", "drive", "diesel" if number < 30 else "electric") for number in range(200)]
    triples += [(f"m{number}", "voltage", f"v{number % 3}") for number in range(30, 200) if number % 8]
    gaps = find_gaps(triples)
    assert gaps["m40", "voltage", None] > 0.8
    assert gaps.get(("m3", "voltage", None), 0) < 0.1


def test_stored_confidence_equals_sparql_function_and_header_gets_no_links(store):
    lines = [f":a{n} a :C{n % 3} ; :site :s{n % 7} {f'; :team :T{n % 3}' * (n % 5 > 0)} ." for n in range(150)]
    load_trig(store, "\n".join([*lines, "<http://example.org/onto> a owl:Ontology, :C0 ."]))
    store.complete("link", method="rules")
    links = read_stored_links(store)
    assert {triple for triple, link in links.items() if link.confidence > 0.9} == {
        (f"a{n}", "team", f"T{n % 3}") for n in range(0, 150, 5)
    }
    assert not any("onto" in subject for subject, _, _ in links)
    (row,) = store.query(f"PREFIX : <{EX}> SELECT (kgf:confidence(:a5, :team, :T2) AS ?c) {{}}").itertuples()
    assert row.c == pytest.approx(links["a5", "team", "T2"].confidence)
