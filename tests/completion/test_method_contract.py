"""The contract of `Method`, checked for every registered method on a tiny store."""

import pytest

from kgstore import KGStore
from kgstore.completion.fitted import Fitted
from kgstore.completion.registry import TASKS
from kgstore.completion.task import Question
from support.cases import load_log
from support.commands import build_chain_graph, write_json_lines

TOP = 5
QUERY_COUNT = 3
# Each task ignores the settings that it does not declare.
FAST_SETTINGS = {"param": ["dim=16", "epochs=2", "negatives=4"], "effort": 0.1, "field": ["effort", "urn:x:by"]}
STEPS = ("Receive order", "Check stock", "Pick goods", "Ship goods", "Send invoice", "Close order")
TICKET_TOPICS = (
    ("Printer jams", "Fix printer", 1),
    ("Password expired", "Reset password", 4),
    ("VPN drops", "VPN", 20),
)


def build_recording(connector, *activities):
    return [{"activity": activity, "connector": connector} for activity in activities]


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """A snapshot of a store with training data for every built-in task."""
    directory = tmp_path_factory.mktemp("contract")
    store = KGStore(directory / "store")
    models = [build_chain_graph(f"m{n}", *STEPS[n : n + 3], f"Sign form {n}", f"File form {n}") for n in range(4)]
    store.load(write_json_lines(directory / "models.jsonl", *models))
    mail, sheet = build_recording("Mail", "Open inbox", "Send"), build_recording("Sheets", "Open sheet", "Add row")
    load_log(store, [mail, sheet, mail + sheet] * 4, "recordings")
    load_log(store, [[f"m{(n + step) % 30}" for step in range(6)] for n in range(10)], "alarms")
    ticket_rows = [
        f"T{n},{summary} on floor {n % 7},{template},Closed,{hours + n % 2},2025-01-01T10:{n:02d}:00\n"
        for n, (summary, template, hours) in enumerate(TICKET_TOPICS * 20)
    ]
    (directory / "tickets.csv").write_text("id,summary,template,status,effort,created\n" + "".join(ticket_rows))
    machines = [f"<urn:x:m{n}> <urn:x:in> <urn:x:hall{n % 3}> ; <urn:x:by> <urn:x:team{n % 3}> .\n" for n in range(30)]
    (directory / "plant.ttl").write_text("".join(machines))
    store.load(directory / "tickets.csv", directory / "plant.ttl")
    with store.directory.open_snapshot() as snapshot:
        yield snapshot


def serialize_rankings(rankings):
    return [[prediction.as_json(explain=True) for prediction in ranking] for ranking in rankings]


@pytest.mark.parametrize(("task", "name"), [(spec.name, name) for spec in TASKS.values() for name in spec.methods])
def test_method_fulfils_contract(snapshot, tmp_path, task, name):
    spec = TASKS[task]
    settings = spec.resolve_settings(FAST_SETTINGS)
    data, examples = spec.task.split_holdout(spec.read_training_data(snapshot, settings), settings)
    # One group for each question lets a transductive method answer all of them after one round of training.
    questions = [Question(None, example.query, group=str(n)) for n, example in enumerate(examples[:QUERY_COUNT])]
    queries = [question.query for question in questions]
    method, _ = spec.fit_method(name, data, settings, questions)
    queries = method.attach_graph(snapshot, queries)

    rankings = [method.rank(query, TOP) for query in queries]
    assert any(rankings)
    for query, ranking in zip(queries, rankings, strict=True):
        confidences = [prediction.confidence for prediction in ranking]
        assert confidences == sorted(confidences, reverse=True)
        assert all(0 <= confidence <= 1 for confidence in confidences)
        assert len({prediction.term for prediction in ranking}) == len(ranking) <= TOP
        assert all(prediction.evidence.sentence for prediction in ranking)
        assert [best.value for best in method.rank(query, 1)] == [best.value for best in ranking[:1]]

    expected = serialize_rankings(rankings)
    assert serialize_rankings(method.rank_many(queries, TOP)) == expected
    method.fitted.save(tmp_path)
    stored_method = spec.load_method(name)(Fitted.load(tmp_path))
    assert serialize_rankings(stored_method.rank_many(queries, TOP)) == expected
