"""The summary of a table's roles, ids that are counted per project, and closed tickets in a store."""

import json
from itertools import permutations

import pytest
from click.testing import CliRunner

from kgstore import KGStore
from kgstore.cli.load import load_files
from kgstore.mapping.stored_tickets import find_closed_tickets
from kgstore.mapping.ticket_queue import read_queue
from support.files import get_stored_tickets, write_file


def get_summaries(store):
    return {ticket_id: ticket.summary for ticket_id, ticket in get_stored_tickets(store).items()}


def test_summary_reports_roles_and_skipped_rows(store, tmp_path):
    header = "Nr,Title,Phase,Changed Date\n"
    rows = "1,No toner,Open,2024-05-14\n1,No toner,New,2024-05-13\n2,No VPN,Open,2024-05-14\n"
    summary = store.load(write_file(tmp_path / "a.csv", header + rows), name="desk", id_column="Nr")
    (table,) = summary.tables
    assert table.roles == {"id": ["Nr"], "summary": ["Title"], "updated": ["Changed Date"]}
    assert "status" in table.missing_roles
    assert "id: Nr, summary: Title, updated: Changed Date." in str(summary)
    assert "a.csv for: description, status" in str(summary)
    assert "line 3: another row has a later version" in str(summary)

    older_file = write_file(tmp_path / "b.csv", header + "2,No VPN,New,2024-05-01\n")
    arguments = [str(older_file), "--name=desk", "--status-column=Phase", "--format=json", f"--store={store.path}"]
    (table,) = json.loads(CliRunner().invoke(load_files, arguments).stdout)["tables"]
    assert table["roles"]["status"] == ["Phase"]
    assert table["skipped_rows"] == [{"line": 2, "reason": "the stored ticket was updated later"}]


@pytest.mark.parametrize("order", list(permutations(["shop", "wiki", "both"]))[::2])
@pytest.mark.parametrize("column", ["project", "url"])
def test_one_number_in_two_projects_gives_two_tickets(order, column, store, tmp_path):
    scope = "{}" if column == "project" else "https://git.example/acme/{}/-/issues/1"
    shop, wiki = f"1,Basket is empty,{scope.format('shop')}\n", f"1,Dead link,{scope.format('wiki')}\n"
    for name in order:
        rows = {"shop": shop, "wiki": wiki, "both": wiki + shop}[name]
        store.load(write_file(tmp_path / f"{name}.csv", f"number,title,{column}\n{rows}"), name="issues")
    assert sorted(get_summaries(store).values()) == ["Basket is empty", "Dead link"]


def test_purged_ticket_stays_out_when_its_number_recurs_in_another_project(store, tmp_path):
    shop = "number,title,project\n1,Basket is empty,shop\n2,Slow search,shop\n"
    store.load(write_file(tmp_path / "issues.csv", shop))
    store.remove(get_stored_tickets(store)["1"].iri, purge=True)
    summary = store.load(write_file(tmp_path / "issues.csv", shop + "1,Dead link,wiki\n"))
    assert get_summaries(store) == {"2": "Slow search", "wiki#1": "Dead link"}
    assert summary.tables[0].skipped_rows == [(2, "the ticket was purged")]


def test_ticket_that_moves_to_another_project_keeps_its_id(store, tmp_path):
    for project in ("shop", "wiki"):
        rows = f"ID,Title,Team Project,Created Date\n1,Dead link,{project},2024-05-13 08:30\n"
        store.load(write_file(tmp_path / "items.csv", rows))
    assert get_summaries(store) == {"1": "Dead link"}


def test_queue_and_retention_share_the_closed_tickets(tmp_path):
    store = KGStore(tmp_path / "store")

    def load_statuses(*statuses, **options):
        rows = (f"{number},Printer {number} jams,{status}\n" for number, status in enumerate(statuses))
        store.load(write_file(tmp_path / "desk.csv", "id,summary,status\n" + "".join(rows)), **options)

    def get_open_ids():
        iris = {ticket.iri: ticket_id for ticket_id, ticket in get_stored_tickets(store).items()}
        with store.directory.open_snapshot() as snapshot:
            queued = {row["ticket"] for row in read_queue(snapshot, None, 0, 10)[1]}
            assert queued == iris.keys() - find_closed_tickets(snapshot)
        assert set(store.query("ticket-queue")["ticket"]) == queued
        return sorted(map(iris.get, queued))

    load_statuses("Open", "Open", "Closed", "Shipped")
    store.complete("complexity", method="rules")
    assert get_open_ids() == ["0", "1", "3"]
    load_statuses("Open", "Cancelled", "Reopened", "Shipped")
    assert get_open_ids() == ["0", "2", "3"]
    load_statuses("Open", "Cancelled", "Reopened", "Shipped", closed_when="Shipped,Cancelled")
    assert get_open_ids() == ["0", "2"]
    store.complete("complexity")
    assert get_open_ids() == ["0", "2"]
    store.complete("complexity", closed_when=["Open"])
    load_statuses("Open", "Cancelled", "Reopened", "Done")
    assert get_open_ids() == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,summary,Effort (min)\n1,No mail,90\n", [1.5]),
        ("id,summary,Time spent [h]\n1,No mail,2\n", [2]),
        ("id,summary,Effort\n-,-,[min]\n1,No mail,90\n", [1.5]),
        ("id,summary,Effort (points)\n1,No mail,3\n", []),
    ],
)
def test_effort_header_can_end_with_a_time_unit(text, expected, store, tmp_path):
    (path := tmp_path / "tickets.csv").write_text(text)
    store.load(path)
    assert store.query("SELECT ?hours { ?ticket kg:effort ?hours }")["hours"].tolist() == expected
