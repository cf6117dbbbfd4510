"""Loading a pandas DataFrame."""

import pandas as pd
import pytest

from kgstore import InputError
from support.files import get_stored_cases, get_stored_tickets, get_stored_traces


def test_event_frame_is_loaded_reloaded_and_appended(store):
    times = pd.to_datetime(["2024-03-02 10:00", "2024-03-01 09:00", "2024-03-03 09:00"]).tz_localize("Europe/Berlin")
    frame = pd.DataFrame(
        {
            "case:concept:name": ["007"] * 3,
            "concept:name": ["Pay", "Order", "Ship"],
            "time:timestamp": times,
            "cost": [2.5, None, 1.0],
        }
    )
    store.load(frame[:2], name="orders")
    order, payment = get_stored_cases(store)["007"].events
    assert (order.time.isoformat(), order.attributes, payment.attributes) == (
        "2024-03-01T09:00:00+01:00",
        {},
        {"cost": 2.5},
    )
    assert store.load(frame[:2].copy(), name="orders").unchanged == 1
    store.load(frame[1:], name="orders", append=True)
    assert get_stored_traces(store) == {"007": ["Order", "Pay", "Ship"]}


def test_ticket_frame_updates_its_tickets(store):
    frame = pd.DataFrame({"Issue key": ["IT-1", "IT-2"], "Summary": ["VPN down", "No toner"]}).set_index("Issue key")
    store.load(frame)
    frame.loc["IT-2", "Summary"] = "No paper"
    store.load(frame)
    assert {key: (ticket.collection, ticket.summary) for key, ticket in get_stored_tickets(store).items()} == {
        "IT-1": ("dataframe", "VPN down"),
        "IT-2": ("dataframe", "No paper"),
    }


def test_frame_of_triples_is_loaded(store):
    store.load(pd.DataFrame({"head": ["urn:pump"], "tail": ["urn:tank"], "relation": ["urn:feeds"]}))
    assert store.query("ASK { <urn:pump> <urn:feeds> <urn:tank> }")


def test_other_arguments_are_refused(store):
    with pytest.raises(InputError, match="each as its own argument, got list"):
        store.load(["a.csv"])
    assert not store.path.exists()
