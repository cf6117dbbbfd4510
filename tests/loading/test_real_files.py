"""Loading public data sets. benchmarks/features/log_values.py checks the two largest logs."""

import io
import tarfile

import pytest
from lxml import etree
lazy import pm4py

from support.files import get_stored_tickets, write_file


def test_all_well_formed_models_load(store, shared_data):
    directory, malformed_names = shared_data / "files", set()
    with tarfile.open(directory / "bpmn-miwg.tar.xz") as archive:
        for member in archive:
            try:
                member.isfile() and etree.fromstring(archive.extractfile(member).read())
            except etree.XMLSyntaxError:
                malformed_names.add(member.name.rpartition("/")[2])
    summary = store.load(directory / "bpmn-miwg.tar.xz", skip_bad=True, dry_run=True)
    assert {error.file.rpartition("/")[2] for error in summary.errors} == malformed_names
    assert malformed_names and summary.added + len(summary.errors) == 645
    assert store.load(directory / "other-models.tar.xz", dry_run=True).record_counts["models"] == 127


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("logs/sepsis.xes.gz", {"cases": 1050, "events": 15214}),
        ("logs/helpdesk.xes.gz", {"cases": 4580, "events": 21348}),
        ("logs/receipt.csv.gz", {"cases": 1434, "events": 8577}),
        *(
            (f"logs/ocel20_example.{suffix}", {"objects": 9, "events": 13})
            for suffix in ("jsonocel", "xmlocel", "sqlite")
        ),
        ("factory.rdf.gz", {"triples": 6791}),
    ],
)
def test_record_counts_match_published_counts(name, expected_counts, store, shared_data):
    assert expected_counts.items() <= store.load(shared_data / "files" / name, dry_run=True).record_counts.items()


def test_real_jira_export_loads(store, shared_data):
    store.load(shared_data / "files/jira-export.csv.gz")
    tickets = get_stored_tickets(store).values()
    assert len(tickets) == 300 and all(ticket.summary and ticket.created and ticket.status for ticket in tickets)


def test_pm4py_reads_export_and_original_identically(store, shared_data, tmp_path):
    original = shared_data / "files/logs/sepsis.xes.gz"
    store.load(original)
    store.export(output := io.BytesIO(), format="xes")
    before, after = (
        pm4py.read_xes(str(path), show_progress_bar=False)
        for path in (original, write_file(tmp_path / "out.xes", output.getvalue()))
    )
    assert len(before) == 15214 and before.equals(after[before.columns])
