"""The task `field`, on a table of machines, on RDF and on tickets."""

import json
import random
import shutil

import pandas as pd
import pytest
from completion.test_rule_contract import check_stored_rules

from kgstore import InputError, KGStore, NotTrainedError

TEAMS = {"Lyon": "Mechanics", "Oslo": "Electrics", "Bern": "Robotics"}
KNOWN_COUNT, GAP_COUNT = 240, 60
FIELDS = ["Repair cost", "risk", "Team"]


def write_table(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def machines():
    """The cost is linear in the age, the risk is a threshold on it, and the team follows from the site."""
    rng, rows = random.Random(0), []
    for number in range(KNOWN_COUNT + GAP_COUNT):
        age, site = round(rng.uniform(0, 10), 2), rng.choice(sorted(TEAMS))
        cost = round(100 * age + 200 * (site == "Oslo") + rng.gauss(50, 10), 2)
        rows.append(
            {"id": f"M{number}", "age": age, "site": site, "colour": rng.choice("rgb"), "Team": TEAMS[site]}
            | {"Repair cost": cost, "risk": "high" if age > 6.3 else "low", "invoice": round(1.2 * cost, 2)}
        )
    return rows


@pytest.fixture(scope="module")
def store(tmp_path_factory, machines):
    directory = tmp_path_factory.mktemp("fields")
    gaps = [{key: row[key] for key in ("id", "age", "site", "colour")} for row in machines[KNOWN_COUNT:]]
    store = KGStore(directory / "store")
    store.load(write_table(directory / "machines.csv", machines[:KNOWN_COUNT] + gaps), format="table")
    store.complete("field", field=FIELDS)
    return store


def read_stored(store, column):
    return store.query(f"""SELECT * {{ GRAPH <urn:kgstore:graph:predictions> {{
        ?p rdf:subject ?s ; rdf:predicate <urn:kgstore:attribute#{column}> ; rdf:object ?value ; kg:rank 1 ;
            kg:confidence ?confidence ; kg:evidence/rdfs:comment ?evidence
        OPTIONAL {{ ?p kg:lowerBound ?lower ; kg:upperBound ?upper }}
    }} ?s dcterms:identifier ?id }}""").set_index("id")


def test_number_is_stored_with_an_interval_and_ignores_a_column_that_gaps_lack(store, machines):
    stored = read_stored(store, "repair%20cost")
    expected = pd.DataFrame(machines).set_index("id").loc[stored.index, "Repair cost"]
    assert len(stored) == GAP_COUNT
    assert (stored["value"] - expected).abs().mean() < 12
    assert 0.65 <= expected.between(stored["lower"], stored["upper"]).mean() <= 0.95
    assert stored["evidence"].str.contains("Its age is").mean() > 0.8
    assert not stored["evidence"].str.contains("invoice|colour").any()


@pytest.mark.parametrize(("column", "reason"), [("risk", "Its age is"), ("Team", "Its site is")])
def test_class_leads_with_the_column_that_determines_it(store, machines, column, reason):
    stored = read_stored(store, column.lower())
    expected = pd.DataFrame(machines).set_index("id").loc[stored.index, column]
    assert (stored["value"] == expected).sum() >= GAP_COUNT - 2
    assert stored["confidence"].mean() > 0.9
    assert stored["evidence"].str.startswith(reason).all()


def test_rules_reproduce_their_predictions_and_counts(store):
    assert check_stored_rules(store, "field") >= 5


def test_predict_answers_each_field_or_the_selected_one(store):
    row = {"id": "new", "age": 8, "site": "Oslo"}
    answers = {answer.notes["field"]: answer.as_json(False) for answer in store.answers("field", [row])}
    assert list(answers) == FIELDS
    assert [answers[name]["predictions"][0]["value"] for name in FIELDS[1:]] == ["high", "Electrics"]
    [wide] = next(iter(store.answers("field", [row], field="repair_cost", coverage=0.99))).as_json(False)["predictions"]
    [narrow] = answers["Repair cost"]["predictions"]
    assert narrow["value"] == pytest.approx(1050, abs=10)
    assert wide["lower_bound"] < narrow["lower_bound"] < narrow["upper_bound"] < wide["upper_bound"]
    with pytest.raises(InputError, match="'colour' is not trained"):
        store.predict("field", [row], field="colour")


def test_input_without_the_decisive_column_gets_a_wide_interval_and_a_low_confidence(store):
    cost, risk, _ = (answer.predictions[0] for answer in store.answers("field", [{"site": "Lyon"}]))
    assert cost.interval.upper_bound - cost.interval.lower_bound > 500
    assert risk.confidence < 0.8


def test_sparql_function_reaches_the_field_by_its_predicate(store, machines):
    unsaved = json.dumps(json.dumps({"site": "Bern"}))
    [modified] = store.answers("field", [{"@id": "M299", "age": 9.5}], field="risk")
    assert (modified.id, modified.predictions[0].value) == ("M299", "high")
    result = store.query(f"""SELECT (kgf:predict(?s, attr:team, 1) AS ?stored)
        (kgf:predict({unsaved}, attr:team, 1) AS ?new) {{ ?s dcterms:identifier "M299" }}""")
    assert result.to_numpy().tolist() == [[machines[299]["Team"], "Robotics"]]


def test_accepted_prediction_fills_its_slot_and_the_fields_are_remembered(store, tmp_path):
    store = KGStore(shutil.copytree(store.path, tmp_path / "store"))
    [prediction, *_] = (record for record in store.explain("M299") if record["predicate"].endswith("#team"))
    store.accept(prediction["prediction"])
    [outcome] = store.complete("field")
    assert sorted(outcome.slots.values()) == [GAP_COUNT - 1, GAP_COUNT, GAP_COUNT]
    assert any("1 review" in note for note in outcome.quality["about"])


def test_evaluate_beats_the_baseline_and_is_honest_without_signal(store):
    learned, baseline = store.evaluate("field", field="Repair cost")
    assert learned["mae"] < 12 < 200 < baseline["mae"]
    [noise] = store.evaluate("field", "learned", field="colour")
    assert max(row["confidence"] for row in noise["reliability"]) < 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"field": "rsk"}, "Did you mean 'risk'"),
        ({"field": "urn:x:risk"}, "none of the stored columns"),
        ({"field": "id"}, "neither a number nor a category"),
        ({"coverage": 80}, "--coverage must be between 0 and 1"),
    ],
)
def test_invalid_setting_is_refused(store, settings, message):
    with pytest.raises(InputError, match=message):
        store.train("field", **settings)


def test_resource_is_predicted_for_untyped_rdf_with_several_values(tmp_path):
    lines = [f":r{n} :hall :hall{n % 3} {f'; :crew :crew{n % 3}, :night' * (n < 50)} .\n" for n in range(56)]
    (tmp_path / "plant.ttl").write_text("@prefix : <urn:x:> .\n" + "".join(lines))
    store = KGStore(tmp_path / "store")
    store.load(tmp_path / "plant.ttl")
    with pytest.raises((InputError, NotTrainedError), match="--field"):
        store.train("field")
    [outcome] = store.complete("field", field="crew")
    assert outcome.slots == {"urn:x:crew": 6}
    assert store.query("SELECT (kgf:predict(<urn:x:r55>, <urn:x:crew>, 1) AS ?crew) {}")["crew"][0] == "urn:x:crew1"
    assert check_stored_rules(store, "field")


def test_ticket_tasks_use_the_text_and_a_linked_table_but_no_closure_code(tmp_path):
    rng, sites = random.Random(0), sorted(TEAMS)
    assets = [{"asset_id": f"CI{n:03d}", "site": rng.choice(sites)} for n in range(200)]
    tickets = []
    for number in range(200):
        asset, is_bug, is_closed = assets[number], rng.random() < 0.5, number < 170
        team = TEAMS[asset["site"]] * is_closed
        tickets.append(
            {"Number": f"T{number}", "Summary": f"{'Größe crash' if is_bug else 'new wish'} {rng.randrange(9)}"}
            | {"Asset": asset["asset_id"], "State": "Closed" if is_closed else "New", "Template": team}
            | {"Issue Type": ("Bug" if is_bug else "Story") * is_closed, "Closure code": team}
        )
    store = KGStore(tmp_path / "store")
    store.load(write_table(tmp_path / "tickets.csv", tickets))
    store.load(write_table(tmp_path / "assets.csv", assets), format="table")
    store.complete("template", "field", field="Issue Type")
    row = {"Summary": "another crash", "Asset": "CI007"}
    [template] = store.predict("template", [row], explain=True, top=1).itertuples()
    assert template.value == TEAMS[assets[7]["site"]] and template.confidence > 0.9
    assert template.evidence.startswith(f"Its asset CI007 has the site {assets[7]['site']}; ")
    [issue_type] = store.predict("field", [row], explain=True, top=1).itertuples()
    assert issue_type.evidence.startswith("What points to Bug: “crash”")
    assert check_stored_rules(store, "template") and check_stored_rules(store, "field")
