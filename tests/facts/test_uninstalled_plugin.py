"""The decisions and models of a task whose plug-in was uninstalled block no write, and a purge erases them."""

import pytest

from kgstore.completion.registry import TASKS
from support.commands import export_quads
from support.files import find_marker_locations, write_file
from support.tree import ROOT

MARKER = "Zyxquorblat"
ASSETS = f"""@prefix : <urn:example:> .
:a1 a :Asset ; :owner :ann . :a2 a :Asset ; :owner :ann . :a3 a :Asset ; :owner :{MARKER} . :a4 a :Asset ."""
ACCEPTED_QUAD = "<urn:example:a4> <urn:example:owner> <urn:example:ann> ."


@pytest.fixture
def load_assets(store, tmp_path):
    return lambda extra_turtle="": store.load(write_file(tmp_path / "assets.ttl", ASSETS + extra_turtle))


@pytest.fixture
def uninstall_plugin(store, load_assets, monkeypatch):
    """Register the example plug-in's task and accept a prediction of it. Return a function that unregisters it."""
    monkeypatch.syspath_prepend(ROOT / "tests" / "completion" / "plugin_package")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    from example_plugin import OWNER

    monkeypatch.setitem(TASKS._specs, "owner", OWNER)
    load_assets()
    store.complete("owner")
    store.accept(store.review("owner")[0]["prediction"])
    assert ACCEPTED_QUAD in export_quads(store)
    return lambda: monkeypatch.delitem(TASKS._specs, "owner")


def get_effects(store):
    return [decision["effect"] for decision in store.decisions()]


def test_decision_follows_changes_to_its_subject(uninstall_plugin, load_assets, store):
    uninstall_plugin()
    load_assets(' :a4 :name "Press" .')
    assert get_effects(store) == ["applied"] and ACCEPTED_QUAD in export_quads(store)
    store.remove("assets.ttl")
    assert get_effects(store) == ["dormant"] and export_quads(store) == set()
    load_assets()
    assert get_effects(store) == ["applied"] and ACCEPTED_QUAD in export_quads(store)


def test_decision_can_be_undone(uninstall_plugin, store):
    uninstall_plugin()
    store.undo(store.decisions()[0]["decision"])
    assert store.decisions() == [] and ACCEPTED_QUAD not in export_quads(store)


def test_overruled_decision_asserts_no_second_value(uninstall_plugin, load_assets, store):
    load_assets(" :a4 :owner :bob .")
    assert get_effects(store) == ["overruled"]
    uninstall_plugin()
    load_assets(' :a4 :owner :bob ; :name "Press" .')
    assert get_effects(store) == ["overruled"] and ACCEPTED_QUAD not in export_quads(store)


def test_purge_drops_models_predictions_and_decisions(uninstall_plugin, store):
    uninstall_plugin()
    assert any("models" in location for location in find_marker_locations(store, MARKER))
    assert store.remove(f"urn:example:{MARKER}", "urn:example:a4", purge=True).untrained == ["owner"]
    assert find_marker_locations(store, MARKER) == []
    assert store.decisions() == [] and not list(store.path.glob("generations/*/artifacts/models/owner"))
