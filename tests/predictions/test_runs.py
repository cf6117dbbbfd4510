"""What every task's run shares: thresholds, provenance, slot ownership, drift and uncalibrated confidences."""

import json
import random
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from kgstore import InputError, KGStore
from kgstore.cli.complete import complete_store, describe_completion
from kgstore.cli.predict import explain_predictions, predict_inputs
from kgstore.completion.drift import QuestionProfiles
from kgstore.completion.registry import TASKS
from kgstore.predictions.thresholds import InferenceCriterion

TOPICS = {"printer jams": "Print", "password expired": "Access", "vpn drops": "Network"}
PREDICTIONS = "GRAPH <urn:kgstore:graph:predictions>"


def generate_tickets(count, seed=0):
    """Yield (summary, template). The text determines the template of two tickets in three."""
    rng = random.Random(seed)
    for _ in range(count):
        summary, template = rng.choice(list(TOPICS.items()))
        yield f"{summary if rng.random() < 2 / 3 else 'something broke'} on floor {rng.randrange(9)}", template


def load_tickets(store, path, closed_count, open_count):
    """Load closed tickets with templates and open ones without, and return the template of each open one by id."""
    tickets = list(enumerate(generate_tickets(closed_count + open_count)))
    rows = [
        f"T{n},{summary},{f'{template},Closed' if n < closed_count else ',Open'}\n"
        for n, (summary, template) in tickets
    ]
    path.write_text("id,summary,template,status\n" + "".join(rows))
    store.load(path)
    return {f"T{n}": template for n, (_, template) in tickets[closed_count:]}


def run_command(command, store, *arguments):
    result = CliRunner().invoke(command, [*map(str, arguments), "--store", str(store.path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_top_confidences(store):
    return store.query(f"""SELECT ?stored ?live ?sentence {{
        {PREDICTIONS} {{ ?p kg:rank 1 ; rdf:subject ?s ; rdf:predicate kg:template ; rdf:object ?o ;
            kg:confidence ?stored ; kg:evidence/rdfs:comment ?sentence }}
        BIND (kgf:confidence(?s, kg:template, ?o) AS ?live) }} ORDER BY ?s""")


def test_precision_selects_a_threshold_that_reaches_it(store, tmp_path):
    expected = load_tickets(store, tmp_path / "desk.csv", 240, 90)
    [record] = json.loads(run_command(complete_store, store, "template", "--precision", 0.9, "--format", "json"))
    inferred = store.query("""SELECT ?id ?name { GRAPH <urn:kgstore:graph:inferred> { ?s kg:template ?o }
        ?s dcterms:identifier ?id . ?o skos:prefLabel ?name }""")
    assert 45 <= len(inferred) == record["inferred"] < record["gaps"] == 90
    assert (inferred["id"].map(expected) == inferred["name"]).mean() >= 0.9
    assert record["expected_precision"] >= record["target_precision"] == 0.9
    assert store.query(f"SELECT ?t {{ {PREDICTIONS} {{ ?run kg:threshold ?t }} }}").t[0] == record["threshold"]

    [outcome] = store.complete("template", precision=0.9)
    assert outcome.changes is None
    assert f"{len(inferred)} of {outcome.predictions} predictions pass" in describe_completion(outcome)
    assert store.complete("template", threshold=0.2)[0].inferred > len(inferred)


@pytest.mark.parametrize("options", [{"precision": 95}, {"precision": 0}, {"precision": 0.9, "threshold": 0.5}])
def test_invalid_precision_is_refused(store, tmp_path, options):
    load_tickets(store, tmp_path / "desk.csv", 3, 1)
    with pytest.raises(InputError, match="--precision"):
        store.complete(**options)


def test_threshold_drops_below_the_precision_only_with_enough_evidence():
    criterion, confidences = InferenceCriterion(0.5, precision=0.9), [0.99] * 800 + [0.8] * 200 + [0.55] * 900
    assert criterion.select_threshold(confidences, held_out_count=1000) == 0.8
    assert criterion.select_threshold(confidences, held_out_count=20) == 0.9
    assert criterion.select_threshold([0.99] * 1000 + [0.3], held_out_count=1000) == 0.9


def test_every_output_says_uncalibrated(store, tmp_path):
    load_tickets(store, tmp_path / "desk.csv", 12, 2)
    (inputs := tmp_path / "new.csv").write_text("id,summary\nN1,printer jams\n")
    [outcome] = store.complete("template", precision=0.1)
    assert (outcome.inferred, outcome.uncalibrated) == (0, outcome.predictions)
    assert "uncalibrated" in describe_completion(outcome)
    assert "uncalibrated" in run_command(predict_inputs, store, "template", inputs)
    assert "uncalibrated" in run_command(explain_predictions, store, "T12")
    answer = json.loads(run_command(predict_inputs, store, "template", inputs, "--format", "jsonl"))
    assert answer["calibrated"] is answer["predictions"][0]["calibrated"] is False
    assert not store.predict("template", inputs)["calibrated"].any()
    assert not store.query("why")["calibrated"].any()
    assert [sentence.count("uncalibrated") for sentence in read_top_confidences(store).sentence] == [1, 1]


def test_drift_lowers_stored_and_live_confidences_alike(store, tmp_path, monkeypatch):
    load_tickets(store, tmp_path / "desk.csv", 90, 5)
    assert "Drift" not in describe_completion(store.complete("template")[0])
    before = read_top_confidences(store)
    assert store.query("why")["calibrated"].all()
    profiles = QuestionProfiles({"site": ["Oslo"] * 50}, {"site": ["Lyon"] * 50})
    monkeypatch.setattr(TASKS["template"].task, "get_question_profiles", lambda *_: profiles)
    store.train("template")
    assert "Drift: site is “Lyon” for 100%" in describe_completion(store.complete("template")[0])
    after = read_top_confidences(store)
    assert (after.stored < before.stored).all()
    assert after.live.tolist() == pytest.approx(after.stored.tolist(), abs=1e-5)
    assert after.sentence.str.contains("drift").all()


def test_run_records_its_provenance_without_purged_sources(store, tmp_path):
    load_tickets(store, tmp_path / "desk.csv", 60, 2)
    (tmp_path / "mallory.csv").write_text("id,summary,status\nM1,monitor flickers,Open\n")
    store.load(tmp_path / "mallory.csv")
    [outcome] = store.complete("template")

    def select_values(pattern):
        return sorted(store.query(f"SELECT ?value {{ {PREDICTIONS} {{ ?run a prov:Activity ; {pattern} }} }}").value)

    assert select_values("prov:used/rdfs:label ?value") == ["desk.csv", "mallory.csv"]
    assert select_values("prov:wasAssociatedWith/kg:softwareVersion ?value") == [version("kgstore")]
    assert select_values("kg:metric [ rdfs:label 'hits@1' ; kg:metricValue ?value ]") == [outcome.quality["hits@1"]]
    store.complete("template", top=1)
    assert not store.query(f"ASK {{ {PREDICTIONS} {{ ?part a kg:Metric FILTER NOT EXISTS {{ ?run ?link ?part }} }} }}")
    assert len(select_values("prov:used ?value")) == 2


def test_purge_erases_a_source_name_from_a_run_that_stays_valid(store, tmp_path):
    machines = [f"<urn:x:m{n}> <urn:x:in> <urn:x:hall{n % 3}> ; <urn:x:by> <urn:x:team{n % 3}> .\n" for n in range(9)]
    (tmp_path / "plant.ttl").write_text("".join(machines) + "<urn:x:new> <urn:x:in> <urn:x:hall0> .")
    (tmp_path / "mallory.ttl").write_text(machines[0])  # its removal changes no fact
    store.load(tmp_path / "plant.ttl")
    store.load(tmp_path / "mallory.ttl")
    store.complete("link", method="rules")
    sources = f"SELECT ?name {{ {PREDICTIONS} {{ ?run prov:used/rdfs:label ?name }} }} ORDER BY ?name"
    assert store.query(sources)["name"].tolist() == ["mallory.ttl", "plant.ttl"]
    store.remove("mallory.ttl")
    store.complete("link")
    store.remove(purge=True)
    assert store.query(sources)["name"].tolist() == ["plant.ttl"]
    assert not [path for path in store.path.rglob("*") if path.is_file() and b"mallory" in path.read_bytes()]


@pytest.mark.parametrize("tasks", [("link", "template"), ("template", "link")])
def test_one_slot_has_one_ranking(tmp_path, tasks):
    store = KGStore(tmp_path / "store")
    load_tickets(store, tmp_path / "desk.csv", 45, 3)
    (tmp_path / "plant.ttl").write_text("<urn:x:press> <urn:x:in> <urn:x:hall> .")
    store.load(tmp_path / "plant.ttl")
    link_settings = {"method": "rules", "also_predicate": ["kg:template", "kg:status"]}
    for task in tasks:
        outcomes = store.complete(task, **(link_settings if task == "link" else {}))
        rows = read_top_confidences(store)
        assert len(rows) == 3
        assert rows.live.notna().all()
    assert rows.live.tolist() == pytest.approx(rows.stored.tolist(), abs=1e-5)
    assert ("left to the task template" in describe_completion(outcomes[0])) == (tasks[-1] == "link")
