"""Each kind of parallel work runs on a cluster's workers, and gives the same results as on this machine.

`tasks[name]` lists the worker of each job of the function `name` that was passed to `map_parallel`.
"""

import json
import logging

import pytest

from kgstore import InputError, KGStore
from kgstore.completion import parallel_ranking
from kgstore.readers.event_logs import xes_chunks
from support.cluster import start_cluster
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines
from support.files import build_xes, build_xes_event, get_stored_cases, write_file

TIMING_METRICS = ("train_seconds", "ms_per_question")


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with start_cluster(client_directory=tmp_path_factory.getbasetemp()) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """The cluster with two workers, of one and two threads."""
    shared_cluster.ensure_workers(2)
    return shared_cluster


@pytest.fixture
def copy_store(cluster, tmp_path):
    """A function that makes two copies of a store: one that computes locally, and one that uses the cluster."""

    def create_copies(original):
        local, remote = KGStore(tmp_path / "local"), KGStore(tmp_path / "remote", cluster=cluster.address)
        return local.restore(original.path), remote.restore(original.path)

    return create_copies


@pytest.fixture
def initialized_store(store, tmp_path):
    """A store that already has its secret for pseudonyms, so that its copies share it."""
    store.load(write_file(tmp_path / "seed.xes", build_xes(("seed", build_xes_event("Start")))))
    return store


@pytest.fixture(scope="module")
def factory_store(tmp_path_factory):
    """A graph so small that link prediction uses all ten validation folds."""
    rows = [(f"part{part}", "in", f"machine{part % 8}") for part in range(48)]
    rows += [(f"machine{machine}", "on", f"line{machine % 3}") for machine in range(8)]
    rows += [(f"part{part}", "serves", f"line{part % 8 % 3}") for part in range(48) if part % 7]
    directory = tmp_path_factory.mktemp("factory")
    store = KGStore(directory / "store")
    store.load(write_file(directory / "plant.tsv", "".join("\t".join(row) + "\n" for row in rows)), format="triples")
    return store


@pytest.fixture
def input_files(sample_data, tmp_path):
    """A file of inputs for each task."""

    def copy_first_lines(path, line_count):
        return write_file(tmp_path / path.name, "\n".join(path.read_text().split("\n")[:line_count]))

    names = ["Receive order", "Check stock", "Send invoice", "Approve request", "Ship goods"]
    drafts = [build_chain_graph(f"{a}/{b}", a, b, None) | {"target": "n2"} for a in names for b in names]
    namespace = "http://example.org/factory/"
    links = [
        {"subject": f"{namespace}oven{line}", "predicate": namespace + predicate}
        for line in "ABC"
        for predicate in ("madeBy", "feeds", "x")
    ]
    return {
        "activity": write_json_lines(tmp_path / "drafts.jsonl", *drafts, {"id": "no draft"}),
        "link": write_json_lines(tmp_path / "links.jsonl", *links),
        "connector": sample_data / "recordings" / "new.csv",
        "next-event": copy_first_lines(sample_data / "orders" / "orders.csv", 90),
        "similar": copy_first_lines(sample_data / "tickets" / "tickets.csv", 20),
    }


def read_model_files(store):
    with store.directory.open_snapshot() as snapshot:
        root = snapshot.artifact_directory
        paths = [*root.glob("models/*/*/*.npy"), *root.glob("models/*/*/fitted.json")]
        assert paths
        return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def assert_same_models_and_quads(local, remote):
    expected, actual = read_model_files(local), read_model_files(remote)
    assert [name for name in expected | actual if expected.get(name) != actual.get(name)] == []
    expected, actual = (
        {quad for quad in export_quads(store, predictions=True) if "startedAtTime" not in quad}
        for store in (local, remote)
    )
    assert actual == expected


def test_parsing_applies_privacy_options_and_purges(
    cluster, copy_store, initialized_store, sample_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(xes_chunks, "CHUNK_BYTES", 2000)
    attributes = '<string key="org:resource" value="Person {}"/><string key="salary" value="9"/>'
    case_ids = ["ann@example.org", *range(60), 7]  # the first is changed only by --mask, and the last is a duplicate
    traces = ((case_id, build_xes_event("Pay", extra_xml=attributes.format(case_id))) for case_id in case_ids)
    log = write_file(tmp_path / "log.xes", build_xes(*traces))
    initialized_store.load(log)
    initialized_store.remove("log.xes/13", purge=True)
    local, remote = stores = copy_store(initialized_store)
    with cluster.record_tasks() as tasks:
        for options in ({"mask": True}, {"pseudonymise": "org:resource", "drop": "salary"}):
            expected, actual = (store.load(sample_data / "models", log, replace=True, **options) for store in stores)
            assert str(actual) == str(expected)
            assert export_quads(remote) == export_quads(local)
    assert len(set(tasks["read_xes_chunk"])) == 2 and tasks["read_model_batch"]
    assert "13" not in get_stored_cases(remote) and "12" in get_stored_cases(remote)
    assert not any(text in quad for quad in export_quads(remote) for text in ("Person 1", "salary", "ann@"))


def test_error_from_a_worker_names_file_and_line(cluster, copy_store, initialized_store, tmp_path):
    invalid_files = [
        write_file(tmp_path / "a.xes", build_xes(("1", build_xes_event("A")), ("2", "<open>"))),
        write_file(tmp_path / "b.jsonl", json.dumps(build_chain_graph("m", "A", "B")) + "\n{]\n"),
    ]
    messages = []
    with cluster.record_tasks() as tasks:
        for store in copy_store(initialized_store):
            with pytest.raises(InputError) as error:
                store.load(*invalid_files)
            messages.append(str(error.value))
            assert store.history() == initialized_store.history()[-1:]
    assert tasks["read_xes_chunk"] and tasks["read_model_batch"]
    assert messages[0] == messages[1]
    assert "a.xes, line 7" in messages[1] and "b.jsonl, line 2" in messages[1]


def test_activity_training_survives_a_killed_worker(cluster, copy_store, completed_models):
    local, remote = copy_store(completed_models)
    with cluster.record_tasks() as tasks:
        for store in (local, remote):
            store.complete("activity", top=3)
        assert_same_models_and_quads(local, remote)
        with cluster.workers[0].kill_during_second_job():
            remote.train("activity")
    assert tasks["process_fold"] and tasks["rank_batch"]
    assert read_model_files(remote) == read_model_files(local)


@pytest.mark.parametrize("method", ["ranker", "rules"])
def test_link_rule_mining_validation_and_completion(cluster, copy_store, factory_store, method):
    local, remote = copy_store(factory_store)
    local.complete("link", method=method)
    with cluster.record_tasks() as tasks:
        (outcome,) = remote.complete("link", method=method)
    assert len(set(tasks["mine_rules"])) == len(set(tasks["fit_fold"])) == 2 and tasks["fill_batch"]
    assert outcome.predictions and outcome.quality["held_out"]
    assert_same_models_and_quads(local, remote)


def test_warning_from_a_worker_is_logged_by_the_client(copy_store, factory_store, caplog):
    _, remote = copy_store(factory_store)
    remote.train("link", method="rules", time_budget=1e-9)
    assert caplog.text.count("--time-budget") > 1  # once by the client, and once for each fold on a worker


def test_hyperparameter_tuning(cluster, copy_store, factory_store, caplog):
    caplog.set_level(logging.INFO, "kgstore")
    local, remote = copy_store(factory_store)
    with cluster.record_tasks() as tasks:
        for store in (local, remote):
            store.complete("link", method="transe", tune=5, param=["dim=8", "batches=20"])
    assert len(tasks["run_trial"]) == 5 and len(set(tasks["run_trial"])) == 2
    messages = [record.getMessage() for record in caplog.records if record.msg.startswith("Trial")]
    assert messages[:5] == messages[5:] and len(set(messages)) == 5
    assert_same_models_and_quads(local, remote)


@pytest.mark.parametrize("task", ["activity", "link", "connector", "next-event", "similar"])
def test_batch_prediction_with_evidence(cluster, demo_store, input_files, task, monkeypatch):
    def predict_json(store, explain):
        return [answer.as_json(True) for answer in store.answers(task, input_files[task], top=3, explain=explain)]

    monkeypatch.setattr(parallel_ranking, "BATCH_SIZE", 2)
    remote = KGStore(demo_store.path, cluster=cluster.address)
    expected = predict_json(demo_store, explain=False)
    assert any(answer["predictions"] for answer in expected)
    with cluster.record_tasks() as tasks:
        assert predict_json(remote, explain=True) == expected
    assert len(set(tasks["answer_batch"])) == 2
    assert len(tasks["function"]) == 1 and len(tasks["replica"]) == 2  # the model was sent to each worker once
    assert predict_json(remote, explain=False) == expected  # here the client computes the evidence


def test_evaluation(cluster, demo_store):
    stores = demo_store, KGStore(demo_store.path, cluster=cluster.address)
    with cluster.record_tasks() as tasks:
        expected, actual = (store.evaluate("template")[0] | dict.fromkeys(TIMING_METRICS) for store in stores)
    assert tasks["evaluate_batch"] and actual == expected


def test_command_reads_the_address_from_the_environment(cluster, demo_store, input_files, monkeypatch):
    arguments = ("triage", input_files["similar"], "--explain", "--format", "jsonl")
    expected = run_kgstore(*arguments, store=demo_store).stdout
    monkeypatch.setenv("KGSTORE_CLUSTER", cluster.address)
    with cluster.record_tasks() as tasks:
        result = run_kgstore(*arguments, store=demo_store)
    assert tasks["score_tickets"] and result.stdout == expected
    assert result.stderr == f"Workers on the cluster at {cluster.address}: 2.\n"
