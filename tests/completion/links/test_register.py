"""Numbers, keys, names, conflicts and what-if queries, on a generated asset register."""

import json
import random

import pytest
from pyoxigraph import NamedNode, Triple

from kgstore import InputError, KGStore
from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.intervals import Intervals
from support.links import EX, get_values, load_trig, predict_link, read_stored_links

SAME_AS = "http://www.w3.org/2002/07/owl#sameAs"
KINDS = ("centrifugal pump", "induction motor")


def get_risk(number):
    """Return the true risk of the asset `number`, whose age is `number % 60 / 4`."""
    return "low" if number % 60 < 20 else "medium" if number % 60 < 40 else "high"


@pytest.fixture(scope="module")
def register(tmp_path_factory):
    """Return a completed store of 120 assets. Every seventh lacks its risk, and 39 have a scanned twin."""
    rng, lines = random.Random(0), []
    for number in range(120):
        serial, kind = f"{rng.getrandbits(32):08X}7", KINDS[number % 2]
        lines.append(
            f':a{number} a :{kind.split()[1].title()} ; :name "{kind} {number}" ; :serial "{serial}" ; :fax "" ; '
            f":age {number % 60 / 4} ; :maker :maker{number % 2} ."
        )
        lines += [f':a{number} :risk "{get_risk(number)}" .'] * (number % 7 > 0)
        variants = (f"{serial[:4]}-{serial[4:].lower()}", f"S/N {serial}", serial[:3] + "Z" + serial[4:])
        lines += [f':scan{number} a :Scan ; :tag "{variants[number % 3]}" .'] * (number < 39)
        lines += [f":scan{number} owl:sameAs :a{number} ."] * (number < 33)
    lines += [':new :name "induction motor 500" .', ":scan38 owl:differentFrom :a38 ."]
    store = load_trig(KGStore(tmp_path_factory.mktemp("register") / "store"), "\n".join(lines))
    store.complete("link")
    return store


def query_link(store, subject, predicate, **extra_keys):
    """Return the JSON answer, with evidence, for `subject` and the local name `predicate`."""
    query = {"subject": subject, "predicate": EX + predicate, **extra_keys}
    (answer,) = store.answers("link", json.dumps(query).encode(), top=1)
    return answer.as_json(explain=True)


def verify_rule(store, rule, triple):
    """Check that the JSON `rule` constructs `triple`, and that its count query gives its counts."""
    assert store.query(rule["count_sparql"]).to_numpy().tolist() == [[rule["support"], rule["body_count"]]]
    with store.directory.open_snapshot() as snapshot:
        assert Triple(*map(NamedNode, triple)) in set(snapshot.rdf.query(rule["sparql"]))


def test_thresholds_predict_category_and_are_cited(register):
    links = {triple for triple, link in read_stored_links(register).items() if link.confidence >= 0.5}
    assert {triple for triple in links if triple[1] == "risk"} == {
        (f"a{number}", "risk", get_risk(number)) for number in range(0, 120, 7)
    }
    evidence = query_link(register, EX + "a28", "risk")["predictions"][0]["evidence"]
    assert evidence["sentence"].startswith("“centrifugal pump 28” age 7. The rule (X risk “medium” if X age is above")
    assert "fax" not in json.dumps(evidence)
    rule = evidence["rules"][0]
    assert (
        register.query(rule["count_sparql"]).to_numpy().tolist()
        == [[34, 34]]
        == [[rule["support"], rule["body_count"]]]
    )


def test_number_without_signal_gets_no_intervals():
    rng = random.Random(1)
    triples = [(f"{EX}a{number}", EX + "risk", EX + rng.choice("xyz")) for number in range(400)]
    data = LinkData.from_triples(triples, numbers={EX + "age": [(triple[0], rng.random()) for triple in triples]})
    assert not len(Intervals.learn(data, Adjacency.from_triples(data.triples, len(data.entities))).predicates)


def test_same_as_is_proposed_from_equal_and_similar_keys(register):
    links = {triple: link.confidence for triple, link in read_stored_links(register).items() if triple[1] == SAME_AS}
    assert set(links) == {(f"scan{number}", SAME_AS, f"a{number}") for number in range(33, 38)}
    assert min(links.values()) > 0.9
    for subject, value in (("scan33", "a33"), ("scan34", "a34"), ("scan35", "a35"), ("a33", "scan33")):
        (prediction,) = predict_link(register, SAME_AS, subject=subject)["predictions"]
        verify_rule(register, prediction["evidence"]["rules"][0], (EX + subject, SAME_AS, EX + value))


def test_unconfirmed_key_match_is_uncalibrated_and_not_inferred(store):
    lines = [f':p{n} a :Pump ; :serial "SN{n % 19:05}" ; rdfs:label "Pump 1000{n // 2}" .' for n in range(20)]
    load_trig(store, "\n".join(lines)).complete("link", method="rules")
    ((triple, link),) = read_stored_links(store).items()
    assert set(triple) == {"p0", SAME_AS, "p19"}
    assert link.confidence < 0.5
    assert predict_link(store, SAME_AS, subject="p0")["predictions"][0]["calibrated"] is False


def test_resource_with_only_a_name_is_predicted_from_similar_names(register):
    answer = predict_link(register, "rdf:type", subject="new", top=1)
    assert get_values(answer) == ["Motor"]
    assert "unseen" not in answer
    assert "“induction motor 500” is named like “induction motor" in answer["predictions"][0]["evidence"]["sentence"]


def test_candidate_for_full_slot_reports_conflict(register):
    answer = query_link(register, EX + "a1", "maker")
    assert answer["conflicts_with"] == [EX + "maker1"]
    assert "conflicts with the stored fact “induction motor 1” maker “maker1”" in str(answer["predictions"])


@pytest.mark.parametrize(
    ("subject", "predicate", "expected"),
    [
        ({"@type": "Pump", "age": 13.1}, "risk", "high"),
        ({"@id": "a1", "age": "7", "risk": None}, "risk", "medium"),
        ({"@id": EX + "a1", "@type": EX + "Pump", "name": "centrifugal pump 1", "maker": []}, "maker", "maker0"),
        ({"name": "induction motor 900"}, "maker", "maker1"),
    ],
)
def test_what_if_query_uses_given_values(register, subject, predicate, expected):
    assert get_values(query_link(register, subject, predicate)) == [expected]
    assert get_values(query_link(register, EX + "a7", "risk")) == ["low"]  # the stored model is unchanged


def test_sparql_function_takes_description_of_subject(register):
    query = f"""SELECT (kgf:predict('{{"age": 1}}', <{EX}risk>, 1) AS ?risk) {{}}"""
    assert register.query(query).risk[0] == "low"
    with pytest.raises(InputError, match="JSON object"):
        register.query(query.replace(": 1}", ": 1"))


@pytest.mark.parametrize(
    ("subject", "extra_keys", "message"),
    [
        (EX + "a7", {"age": 3}, 'no key "age"'),
        ({"agee": 3}, {}, 'no property "agee"'),
        ({"age": "old"}, {}, '"age" must be a number'),
        ({"@id": "a999"}, {}, "no resource 'a999'"),
    ],
)
def test_invalid_query_names_its_key(register, subject, extra_keys, message):
    assert message in query_link(register, subject, "risk", **extra_keys)["error"]


def test_rows_of_a_table_are_completed_without_their_join_links(store, tmp_path):
    sites = [f"SITE-{number:03},{('north', 'south')[number % 2]}" for number in range(30)]
    assets = [f"A{n:04},SITE-{n % 30:03},{('Oslo crew', 'Rome crew')[n % 2] * (n % 7 > 0)}" for n in range(120)]
    for name, header, rows in (("sites", "Site,Region", sites), ("assets", "Asset,Location,Crew", assets)):
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *rows]))
        store.load(tmp_path / f"{name}.csv", format="table")
    store.complete("link", method="rules")
    links = [triple for triple, link in read_stored_links(store).items() if link.confidence >= 0.5]
    assert sorted(triple[1:] for triple in links) == [
        ("urn:kgstore:attribute#crew", f"{city} crew") for city in ("Oslo", "Rome") for _ in range(9)
    ]
    rule = predict_link(store, links[0][1], subject=links[0][0])["predictions"][0]["evidence"]["rules"][0]
    assert store.query(rule["count_sparql"]).to_numpy().tolist() == [[rule["support"], rule["body_count"]]]
