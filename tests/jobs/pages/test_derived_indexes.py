"""The indexes that writes maintain for the pages stay consistent with the store."""

from collections import Counter

from kgstore.jobs import local
from kgstore.jobs.update import run_update
from kgstore.mapping import log_summary
from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.predictions import prediction_index

PREDICTIONS_QUERY = """SELECT ?prediction ?confidence {
    GRAPH <urn:kgstore:graph:predictions> { ?prediction kg:confidence ?confidence } }
    ORDER BY DESC(?confidence) ?prediction"""


def test_review_queue_follows_decisions_and_removals(writable_models, monkeypatch):
    def check_queue_and_count():
        stored = writable_models.query(PREDICTIONS_QUERY)
        assert [record["prediction"] for record in writable_models.review(limit=10_000)] == stored[
            "prediction"
        ].tolist()
        expected_in_range = stored[stored["confidence"].between(0.1, stored["confidence"][2])]["prediction"].tolist()
        assert [
            record["prediction"] for record in writable_models.review(None, 0.1, stored["confidence"][2], 10_000)
        ] == expected_in_range
        assert writable_models.info()["tasks"][0]["predictions"] == len(stored)
        return len(stored)

    monkeypatch.setattr(prediction_index, "_MIN_REMOVALS_TO_REWRITE", 2)
    initial_count, top_prediction = check_queue_and_count(), writable_models.review(limit=1)[0]
    writable_models.accept(top_prediction["prediction"])
    assert check_queue_and_count() < initial_count
    writable_models.undo(top_prediction["prediction"])
    assert check_queue_and_count() == initial_count
    writable_models.remove(
        writable_models.query(f"SELECT * {{ <{top_prediction['subject']}> kg:inProcess ?model }}")["model"][0]
    )
    assert check_queue_and_count() < initial_count


def test_log_summary_follows_loads_updates_and_removals(store, tmp_path, monkeypatch):
    def load_events(rows, **options):
        lines = [f"{case},{activity},2024-01-0{day}" for case, activity, day in rows]
        (tmp_path / "log.csv").write_text("\n".join(["case,activity,timestamp", *lines]))
        store.load(tmp_path / "log.csv", **options)

    def count_variants(is_saved=True):
        with store.directory.open_snapshot() as snapshot:
            (log,) = list_log_iris(snapshot)
            assert any(snapshot.get_index_path("").glob("log.*")) == is_saved
            summary, cases = (
                log_summary.read_log_summary(snapshot, log),
                {case.iri for case in iter_cases(snapshot, log)},
            )
        variants = summary.get_variants(0, 10)
        assert {variant.example_case for variant in variants} <= cases
        assert summary.get_directly_follows(10).total() == summary.event_count + len(cases)
        return Counter(
            {
                " ".join(summary.activity_counts[step][0] for step in variant.activity_ids): variant.case_count
                for variant in variants
            }
        )

    monkeypatch.setattr(log_summary, "_MIN_STORED_EVENTS", 1)
    load_events([("c1", "Pick", 1), ("c1", "Pack", 2), ("c2", "Pick", 1), ("c3", "Pick", 1)])
    assert count_variants() == {"Pick Pack": 1, "Pick": 2}
    load_events([("c2", "Pack", 2)], append=True)
    assert count_variants() == {"Pick Pack": 2, "Pick": 1}
    store.remove("c1")
    assert count_variants() == {"Pick Pack": 1, "Pick": 1}
    list(
        local.run_sparql_job(
            store.directory, run_update, "DELETE { ?e kg:inCase ?c } WHERE { ?e kg:position 2 ; kg:inCase ?c }"
        )
    )
    assert count_variants(is_saved=False) == {"Pick": 2}
