"""Reviewing the predictions of fields and of open duplicates."""

import pandas as pd
import pytest
from click.testing import CliRunner

from kgstore import InputError, KGStore
from kgstore.cli.review import list_review_queue
from kgstore.mapping.stored_tickets import COMPLEXITY_GRAPH

SUMMARIES = ["printer paper jam tray", "vpn login fails token", "disk full on server"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The export has no status, so a ticket with an outcome counts as closed."""
    rows = [{"Issue key": f"IT-{number}", "Summary": SUMMARIES[number % 3]} for number in range(66)]
    for number, row in enumerate(rows[:60]):
        row |= {"Priority": ["Low", "High"][number % 2], "Cost": number + 0.25, "Time spent": f"{number + 1}h"}
    directory = tmp_path_factory.mktemp("fields")
    pd.DataFrame(rows).to_csv(directory / "tickets.csv", index=False)
    store = KGStore(directory / "store")
    store.load(directory / "tickets.csv")
    store.complete("field", field=["Priority", "Cost", "Time spent"], method="majority")
    return store


def list_predictions(store, predicate_suffix):
    records = store.review("field", limit=100)
    return [record["prediction"] for record in records if record["predicate"].endswith(predicate_suffix)]


def test_reviewed_number_has_the_datatype_of_the_stored_values(store):
    accepted, corrected, *_ = list_predictions(store, "#cost")
    store.accept(accepted)
    store.correct(corrected, "12")
    assert len(store.query("SELECT DISTINCT (DATATYPE(?cost) AS ?datatype) { [] attr:cost ?cost }")) == 1


def test_built_in_property_is_editable_only_if_a_task_predicts_it(store):
    assert store.correct("IT-60", "high", "kg:priority")["value"] == "High"
    assert store.correct("IT-60", "IT-63", "kg:possibleDuplicate")["effect"] == "applied"
    with pytest.raises(InputError, match="cannot be set"):
        store.correct("IT-60", "other", "kg:collection")


def test_review_table_shows_the_interval(store):
    result = CliRunner().invoke(list_review_queue, ["--limit", "100", "--store", str(store.path)])
    assert "29.75 (6.15 to 53.35)" in result.output


def test_accepted_effort_does_not_close_a_ticket(store):
    query = f"SELECT ?ticket {{ GRAPH {COMPLEXITY_GRAPH} {{ ?ticket kg:open true }} }}"
    assert len(store.query(query)) == 6
    store.accept(list_predictions(store, "#effort")[0])
    assert len(store.query(query)) == 6
