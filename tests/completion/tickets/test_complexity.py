"""The task `complexity`: its methods, its training labels, and user-defined rules."""

import random

import pytest

from kgstore.errors import InputError, NotTrainedError

PAPER_EXAMPLE = {"summary": "Installation of Release 001.296.01 for the application SAP XYZ."}
PREFIXES = "@prefix kg: <urn:kgstore:ontology#> . @prefix : <http://example.org/> .\n"


def predict_complexity(store, ticket, **options):
    return next(store.answers("complexity", ticket, **options)).predictions[0]


def read_true_classes(store):
    rows = store.query("""SELECT ?id ?real { ?t dcterms:identifier ?id
        GRAPH <urn:kgstore:graph:derived:complexity> { ?t kg:realComplexity ?real } }""")
    return dict(zip(rows["id"], rows["real"], strict=True))


def load_rules(store, tmp_path, turtle):
    (tmp_path / "rules.ttl").write_text(PREFIXES + turtle)
    store.load(tmp_path / "rules.ttl")


def test_rules_without_history_are_uncalibrated(store, write_tickets):
    store.load(write_tickets([{"id": "1", "status": "Open", **PAPER_EXAMPLE}]))
    (outcome,) = store.complete("complexity")
    assert (outcome.card.method, outcome.card.calibrated, outcome.predictions) == ("rules", False, 1)
    sentence = predict_complexity(store, PAPER_EXAMPLE).evidence.sentence
    for fragment in ("telegraphic", "“Release” routine", "complexity 4 give low", "uncalibrated"):
        assert fragment in sentence
    assert "English" in predict_complexity(store, {"summary": "Принтер не печатает"}).evidence.sentence
    with pytest.raises(NotTrainedError, match="known complexity"):
        store.train("complexity", method="learned")


@pytest.mark.parametrize("method", ["rules", "cart"])
def test_stored_rules_reproduce_predictions_and_counts(writable_store, method):
    writable_store.complete("complexity", method=method)
    writable_store.train("complexity", method="learned")  # the rules must remain valid after a change of method
    rules = writable_store.query("""SELECT ?ticket ?class ?construct ?count ?support ?body {
        GRAPH <urn:kgstore:graph:predictions> {
        ?p rdf:predicate kg:complexity ; rdf:subject ?ticket ; rdf:object ?class ; kg:evidence/kg:rule ?rule .
        ?rule sh:construct ?construct ; kg:countQuery ?count ; kg:support ?support ; kg:bodyCount ?body } }""")
    assert rules["ticket"].nunique() == 14
    assert rules["construct"].nunique() > 3
    for (construct, count, support, body), group in rules.groupby(["construct", "count", "support", "body"]):
        constructed = {(str(ticket), str(value)) for ticket, _, value in writable_store.query(construct)}
        assert set(zip(group["ticket"], group["class"], strict=True)) <= constructed
        assert writable_store.query(count).iloc[0].tolist() == [support, body]


def test_evaluation_reports_baselines_and_class_recall(ticket_store):
    learned, rules, majority = records = ticket_store.evaluate("complexity")
    assert [record["method"] for record in records] == ["learned", "rules", "majority"]
    assert learned["macro_f1"] > max(rules["macro_f1"], majority["macro_f1"]) + 0.1
    assert sorted(majority[f"recall {name}"] for name in ("low", "medium", "high")) == [0, 0, 1]


def test_class_confidences_sum_to_one(ticket_store):
    (answer,) = ticket_store.answers("complexity", {"summary": "zzz"})
    assert sum(prediction.confidence for prediction in answer.predictions) == pytest.approx(1)


def test_labels_ignore_effort_of_open_tickets(store, write_tickets):
    states = {"a": ("Done", 1), "b": ("Closed", 3), "c": ("In Progress", 0.1), "d": ("Shipped", 9), "e": ("Done", 0)}
    store.load(
        write_tickets(
            [{"id": key, "summary": "x", "status": status, "hours": hours} for key, (status, hours) in states.items()]
        )
    )
    (outcome,) = store.train("complexity", effort_cutoffs="1,4")
    assert read_true_classes(store) == {"a": "low", "b": "medium"}
    assert "low up to 1 h, medium up to 4 h" in outcome.quality["about"][0]
    store.train("complexity", effort_cutoffs="1,4", closed_when=["status=shipped,Closed"])
    assert read_true_classes(store) == {"b": "medium", "d": "high"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"closed_when": "Finito"}, "values of status are Closed"),
        ({"closed_when": "phase=over"}, "no ticket has the field"),
        ({"effort_cutoffs": "4,1"}, "in ascending order"),
        ({"feature": "resolution"}, "an outcome"),
        ({"feature": "team"}, "not a column"),
    ],
)
def test_invalid_setting_is_reported(ticket_store, settings, message):
    with pytest.raises(InputError, match=message):
        ticket_store.evaluate("complexity", **settings)


def test_extra_column_is_feature_only_on_request(store, write_tickets):
    rng = random.Random(0)
    ratios = {"S": "1%", "M": "50%", "XL": "400%"}
    rows = [{"id": index, "summary": "Task", "complexity": rng.choice(list(ratios))} for index in range(150)]
    store.load(write_tickets([row | {"Work Ratio": ratios[row["complexity"]]} for row in rows]))
    queries = [{"summary": "Task", "Work Ratio": ratio} for ratio in ratios.values()]

    (outcome,) = store.train("complexity")
    assert outcome.quality["about"][-1] == "Features: text, the criteria."
    assert len({predict_complexity(store, ticket).confidence for ticket in queries}) == 1

    (outcome,) = store.train("complexity", feature="work ratio")
    assert outcome.quality["about"][-1] == "Features: text, the criteria, work ratio."
    assert [store.triage(ticket)["complexity"]["level"] for ticket in queries] == ["low", "medium", "high"]
    assert "work ratio 400" in predict_complexity(store, queries[2]).evidence.sentence


def test_user_rules_override_thresholds_words_and_tables(store, tmp_path):
    load_rules(
        store,
        tmp_path,
        """:m a kg:Threshold ; kg:thresholdName "m" ; kg:thresholdValue 5 .
        :ours a kg:WordList ; kg:lexicon "taxonomy" ; kg:category "cognitive" ; kg:word "SAP", "releases" .
        :not-ours a kg:WordList ; kg:lexicon "taxonomy" ; kg:category "none" ; kg:word "application", "install" .
        :one a kg:TableRow ; kg:table "effort" ; kg:rowNumber 1 ; kg:condition "neut >= 1" ; kg:outcome "high" .
        :two a kg:TableRow ; kg:table "effort" ; kg:rowNumber 2 ; kg:outcome "low" .""",
    )
    assert list(store.triage(PAPER_EXAMPLE)["criteria"].values()) == ["involving effort", "high", "cognitive", "high"]
    store.train("complexity")
    assert store.query("ticket-rules").query("table == 'effort'")["conditions"].tolist() == ["neut >= 1", "otherwise"]
    store.remove("rules.ttl")
    assert predict_complexity(store, PAPER_EXAMPLE).value == "low"


@pytest.mark.parametrize(
    ("turtle", "message"),
    [
        (
            ':a a kg:Threshold ; kg:thresholdName "m" ; kg:thresholdValue "many" .',
            "kg:thresholdValue, which is a number",
        ),
        (':a a kg:Threshold ; kg:thresholdName "mm" ; kg:thresholdValue 3 .', "No condition uses"),
        (':a a kg:WordList ; kg:lexicon "taxonomy" ; kg:category "hard" ; kg:word "x" .', "one of routine"),
        (
            ':a a kg:TableRow ; kg:table "effort" ; kg:rowNumber 1 ; kg:condition "neg > 0" ; kg:outcome "low" .',
            "must end",
        ),
        (
            ':a a kg:TableRow ; kg:table "complexity" ; kg:rowNumber 1 ; '
            'kg:condition "effort is low" ; kg:outcome "low" .',
            "No row .* covers",
        ),
        (
            ':a a kg:TableRow ; kg:table "effort" ; kg:rowNumber 1 ; kg:condition "mood > 0" ; kg:outcome "low" .'
            ':b a kg:TableRow ; kg:table "effort" ; kg:rowNumber 2 ; kg:outcome "low" .',
            "Row 1 .* 'mood'",
        ),
    ],
)
def test_invalid_rulebook_is_reported(store, tmp_path, turtle, message):
    load_rules(store, tmp_path, turtle)
    with pytest.raises(InputError, match=message):
        store.train("complexity")
