"""Decisions as records of their own: conflicts, undoing, the ticket queue, and a comparison with a reference model."""

import random
import sqlite3
from contextlib import closing

import pytest
from pyoxigraph import Literal, NamedNode

from kgstore import ConflictError, KGStore
from kgstore.jobs.review import correct_value
from kgstore.mapping import open_tickets
from kgstore.mapping.stored_tickets import COMPLEXITY_GRAPH, find_closed_tickets
from kgstore.mapping.ticket_queue import read_queue
from kgstore.mapping.vocabulary import KG
from kgstore.store.layout import TICKET_QUEUE_FILE
from support.files import format_records_as_csv, get_stored_tickets, write_file
from support.formats import extract_archive

TOPICS = [("reset my password", 0.5, "Reset"), ("printer is jammed", 2, "Printer"), ("migrate the server", 9, "Move")]
TEMPLATES = [template for _, _, template in TOPICS]


def load_records(store, records, **options):
    store.load(write_file(store.path.parent / "desk.csv", format_records_as_csv(records)), **options)


def build_open_ticket(index, **fields):
    return {"id": f"N{index}", "summary": TOPICS[index][0], "status": "Open", "template": "", **fields}


@pytest.fixture(scope="module")
def completed_desk(tmp_path_factory):
    desk = KGStore(tmp_path_factory.mktemp("desk") / "store")
    closed = [
        {"id": f"T{index}", "summary": text, "status": "Closed", "hours": hours, "template": template}
        for index, (text, hours, template) in enumerate(TOPICS * 8)
    ]
    load_records(desk, [*closed, *map(build_open_ticket, range(3))])
    desk.complete("complexity", "template")
    return desk


@pytest.fixture
def desk(completed_desk, tmp_path):
    return KGStore(tmp_path / "store").restore(completed_desk.path)


def get_pending(store, task):
    return {(record["about"], record["value"]): record["prediction"] for record in store.review(task, limit=1000)}


def get_queue(store):
    """Return the complexity and template of each queued ticket by id, after checking the query against the index."""
    ids = {ticket.iri: ticket.id for ticket in get_stored_tickets(store).values()}
    with store.directory.open_snapshot() as snapshot:
        rows = read_queue(snapshot, None, 0, 1000)[1]
        assert sorted(row["ticket"] for row in rows) == sorted(ids.keys() - find_closed_tickets(snapshot))
    assert list(store.query("ticket-queue")["ticket"]) == [row["ticket"] for row in rows]
    return {ids[row["ticket"]]: (row["complexity"], row["template"]) for row in rows}


def test_decisions_on_one_triple_stand_alone(desk):
    pending = get_pending(desk, "template")
    (accepted,) = desk.accept(pending["N0", "Reset"])
    corrected = desk.correct(pending["N0", "Move"], "RESET")
    assert (corrected["value"], len(desk.decisions())) == ("Reset", 2)
    desk.undo(corrected["decision"])
    assert (desk.decisions(), get_queue(desk)["N0"][1]) == ([accepted], "Reset")


def test_outdated_reviews_conflict_and_change_nothing(desk):
    pending = get_pending(desk, "template")
    (decision,) = desk.accept(pending["N0", "Reset"])
    (undone,) = desk.undo(desk.reject(pending["N1", "Printer"])[0]["decision"])
    load_records(desk, [build_open_ticket(2, template="Move")])
    history = desk.history()
    for call, arguments, message in [
        (desk.reject, [pending["N0", "Reset"]], "accepted “Reset” for N0"),
        (desk.accept, [pending["N0", "Reset"]], "accepted “Reset” for N0"),
        (desk.accept, [pending["N1", "Move"], pending["N0", "Move"]], decision["decision"]),
        (desk.correct, [pending["N0", "Move"], "Printer"], "decided already"),
        (correct_value, [desk.directory, "N0", "Move", "template", None, False], "decided already"),
        (desk.accept, [pending["N2", "Reset"]], "not a stored prediction"),
        (desk.undo, [undone["decision"]], "no decision"),
    ]:
        with pytest.raises(ConflictError, match=message):
            call(*arguments)
    assert desk.history() == history


def test_undo_after_complete_restores_its_predictions_and_keeps_the_others(desk):
    pending, queue = get_pending(desk, "complexity"), get_queue(desk)
    desk.correct(pending["N2", "high"], "low")
    desk.complete("complexity", "template")
    with pytest.raises(ConflictError, match="set “low” for N2"):
        desk.accept(pending["N2", "high"])
    others = get_pending(desk, None)
    desk.undo(pending["N2", "high"])
    assert get_pending(desk, None) == others | {key: iri for key, iri in pending.items() if key[0] == "N2"}
    assert list(get_queue(desk).items()) == list(queue.items())


def test_rejected_ticket_is_queued_without_an_answer(desk):
    desk.reject(get_pending(desk, "complexity")["N0", "low"], get_pending(desk, "template")["N0", "Reset"])
    assert get_queue(desk)["N0"] == (None, None)
    desk.complete("complexity", "template")
    assert get_queue(desk)["N0"] == (None, None)


@pytest.mark.parametrize("max_point_lookups", [0, 2000])
def test_queue_follows_loads_and_updates_without_training(store, monkeypatch, max_point_lookups):
    monkeypatch.setattr(open_tickets, "_MAX_POINT_LOOKUPS", max_point_lookups)
    for statuses, expected in [
        (["Open", "Done", "New", "Open"], ["0", "2", "3"]),
        (["Cancelled", "Reopened", "Completed", "With the vendor", "New"], ["1", "3", "4"]),
    ]:
        load_records(store, [{"id": n, "summary": f"Fault {n}", "status": status} for n, status in enumerate(statuses)])
        assert sorted(get_queue(store)) == expected
    store.update("""
        DELETE WHERE { ?ticket kg:status "New" } ;
        INSERT DATA { <urn:x:5> a kg:Ticket ; rdfs:label "No id", "Keine Nummer"@de } ;
        INSERT { ?ticket kg:resolution "Fixed" } WHERE { ?ticket kg:status "With the vendor" }""")
    assert sorted(get_queue(store)) == ["1", "4", "urn:x:5"]


@pytest.mark.parametrize("max_point_lookups", [0, 2000])
def test_queue_of_an_export_without_statuses(store, monkeypatch, max_point_lookups):
    monkeypatch.setattr(open_tickets, "_MAX_POINT_LOOKUPS", max_point_lookups)
    records = [{"id": "A", "summary": "Fax", "template": "Fax"}, {"id": "B", "summary": "Scanner"}]
    load_records(store, records)
    store.correct("B", "Fax", "template")
    assert get_queue(store) == {"B": (None, "Fax")}
    load_records(store, [{"id": "C", "summary": "Mouse", "resolution": "Replaced"}])  # so a template closes nothing
    assert sorted(get_queue(store)) == ["A", "B"]
    store.remove("C")
    assert sorted(get_queue(store)) == ["B"]


def test_any_write_repairs_a_queue_without_its_conditions(desk):
    """An index of format 1 lacks the table `closed_when`, and the tickets that were loaded after training."""
    with desk.directory.open_transaction("update", "") as transaction:
        transaction.delete_quad(next(transaction.rdf.quads_for_pattern(None, KG.open, Literal(True), COMPLEXITY_GRAPH)))
        transaction.write_index_file(TICKET_QUEUE_FILE, transaction.read_index_file(TICKET_QUEUE_FILE))
        with closing(sqlite3.connect(transaction.get_index_path(TICKET_QUEUE_FILE))) as database:
            database.executescript("DROP TABLE closed_when; DELETE FROM queue")
    desk.update("INSERT DATA { <urn:x:a> <urn:x:b> 1 }")
    assert sorted(get_queue(desk)) == ["N0", "N1", "N2"]


class ReferenceModel:
    """The template of one ticket: what its source states, or else the newest accepted value that is not rejected."""

    def __init__(self):
        self.decisions = {}  # by IRI, the oldest first: the accepted value and the rejected value
        self.source_value, self.is_loaded = "", True

    def get_value(self):
        if not self.is_loaded or self.source_value:
            return self.source_value if self.is_loaded else None
        reversed_values = set()  # accepted by an older decision, but rejected by a newer one
        for accepted, rejected in reversed(self.decisions.values()):
            if accepted and accepted not in reversed_values:
                return accepted
            if not accepted:
                reversed_values.add(rejected)
        return None


def test_decisions_undos_and_reloads_match_the_reference_model(desk):
    rng, model = random.Random(0), ReferenceModel()
    predictions = {value: iri for (about, value), iri in get_pending(desk, "template").items() if about == "N0"}
    ticket = NamedNode(get_stored_tickets(desk)["N0"].iri)
    actions = ["accept", "reject", "correct", "set", "undo", "reload", "remove"]
    for step in range(30):
        (action,), (predicted, value) = (
            rng.choices(actions, [3, 3, 3, 3, 5, step / 6, step / 20]),
            rng.sample(TEMPLATES, 2),
        )
        try:
            if action in ("accept", "reject"):
                (record,) = getattr(desk, action)(predictions[predicted])
                model.decisions[record["decision"]] = (predicted, None) if action == "accept" else (None, predicted)
            elif action == "correct":
                model.decisions[desk.correct(predictions[predicted], value)["decision"]] = value, predicted
            elif action == "set" and model.is_loaded:
                model.decisions[desk.correct("N0", value, "template")["decision"]] = value, None
        except ConflictError:
            assert model.decisions or model.source_value or ("N0", predicted) not in get_pending(desk, "template")
        if action == "undo" and model.decisions:
            desk.undo(iri := rng.choice(list(model.decisions)))
            del model.decisions[iri]
        elif action == "reload":
            model.source_value, model.is_loaded = rng.choice(["", "", value]), True
            load_records(desk, [build_open_ticket(0, template=model.source_value)])
        elif action == "remove" and model.is_loaded:
            desk.remove("N0")
            model.is_loaded = False
        assert [record["decision"] for record in desk.decisions()] == list(reversed(model.decisions))
        with desk.directory.open_snapshot() as snapshot:
            names = [quad.object.value for quad in snapshot.iter_facts(ticket, KG.templateName)]
            assert len(list(snapshot.iter_facts(ticket, KG.template))) == len(names)
            assert sum(read_queue(snapshot, None, 0, 0)[0].values()) == 2 + model.is_loaded
        assert names == list(filter(None, [model.get_value()])), (step, action)


def test_decisions_of_format_1_are_undone_by_their_iris(tmp_path):
    store, expectations = extract_archive(1, tmp_path)
    accepted, rejected = expectations["decisions"]
    ticket = accepted["subject"]
    repeated = store.correct(ticket, accepted["value"], "template")
    assert [record["decision"] for record in store.undo(accepted["decision"], rejected["decision"])] == [
        accepted["decision"],
        rejected["decision"],
    ]
    assert store.decisions() == [repeated]
    assert get_queue(store)[accepted["about"]][1] == accepted["value"]
