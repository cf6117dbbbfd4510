"""Entailment as a user meets it: in queries, across writes, and in explanations."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from kgstore import KGStore
from kgstore.mapping.vocabulary import ENTAILED_GRAPH
from kgstore.validation.entailment import cache, open_entailed_generation
from support.commands import export_quads, run_kgstore
from support.server import start_server

EX = "http://example.org/"
ONTOLOGY = f"""@prefix : <{EX}> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Booster rdfs:subClassOf :Pump . :Pump rdfs:subClassOf :Asset .
:Critical owl:equivalentClass [ owl:onProperty :risk ; owl:hasValue "high" ] .
:p1 a :Booster ; :risk "high" . :p2 a :Pump, :Asset .
"""
ASSETS = f"SELECT ?asset {{ ?asset a <{EX}Asset> }} ORDER BY ?asset"
INSERTION = f"INSERT DATA {{ <{EX}p3> a <{EX}Pump> }}"


@pytest.fixture
def plant(store, tmp_path):
    (tmp_path / "plant.ttl").write_text(ONTOLOGY)
    store.load(tmp_path / "plant.ttl")
    return store


def list_assets(store, entail=True):
    return [iri.removeprefix(EX) for iri in store.query(ASSETS, entail=entail)["asset"]]


def count_entailed_triples(store):
    with store.directory.open_snapshot() as snapshot:
        return len(list(open_entailed_generation(snapshot).rdf.quads_for_pattern(None, None, None, ENTAILED_GRAPH)))


def test_answer_follows_update_and_rollback(plant):
    facts, history = export_quads(plant, predictions=True), plant.history()
    assert (list_assets(plant), list_assets(plant, entail=False)) == (["p1", "p2"], ["p2"])
    assert (export_quads(plant, predictions=True), plant.history()) == (facts, history)
    plant.update(f"{INSERTION} ; DELETE DATA {{ <{EX}Booster> rdfs:subClassOf <{EX}Pump> }}")
    assert list_assets(plant) == ["p2", "p3"]
    plant.rollback()
    assert list_assets(plant) == ["p1", "p2"]
    assert plant.query(f"ASK {{ GRAPH {ENTAILED_GRAPH} {{ <{EX}p1> a <{EX}Critical> }} }}")


def test_read_only_server_sees_later_write(plant):
    with start_server(plant) as server:
        assert len(server.select(ASSETS, entail="true")) == 2
        assert len(server.select(ASSETS)) == 1
        plant.update(INSERTION)
        assert len(server.select(ASSETS, entail="true")) == 3


def test_purge_erases_entailed_triples(plant):
    assert count_entailed_triples(plant) == 7
    plant.remove("plant.ttl", purge=True)
    assert not [path for path in plant.path.rglob("*") if path.is_file() and b"Booster" in path.read_bytes()]
    assert count_entailed_triples(plant) == 0


def test_only_one_cache_remains_and_backup_has_none(plant, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count_entailed_triples, [plant] * 3)) == [7, 7, 7]
    (tmp_path / "more.ttl").write_text(f"<{EX}p3> a <{EX}Pump> .")
    plant.load(tmp_path / "more.ttl")
    assert count_entailed_triples(plant) == 8
    assert len(list(plant.path.rglob("derivations.sqlite"))) == 1
    plant.backup(tmp_path / "backup")
    assert not list((tmp_path / "backup").rglob("entailed"))
    assert count_entailed_triples(KGStore(tmp_path / "backup")) == 8


def test_read_only_store_is_entailed_in_memory(plant, monkeypatch):
    def fail_to_write(directory):  # permissions would not stop a test that runs as root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(cache, "_lock_directory", fail_to_write)
    assert count_entailed_triples(plant) == 7
    assert len(plant.explain(f"{EX}p1", entail=True)) == 3


def test_explanation_reaches_stored_facts(plant):
    records = json.loads(json.dumps(plant.explain(f"{EX}p1", entail=True)).replace(EX, ""))
    asset, critical, pump = records
    assert (pump["rule"], pump["triple"]) == ("cax-sco", "<p1> rdf:type <Pump>")
    assert pump["premises"] == [
        {"triple": "<Booster> rdfs:subClassOf <Pump>", "entailed": False},
        {"triple": "<p1> rdf:type <Booster>", "entailed": False},
    ]
    assert set(asset["facts"]) == {*pump["facts"], "<Pump> rdfs:subClassOf <Asset>"}
    assert critical["facts"] == [
        '<Critical> owl:equivalentClass [ owl:hasValue "high" ; owl:onProperty <risk> ]',
        '<p1> <risk> "high"',
    ]


def test_command_explains_resource_without_predictions(plant):
    assert f"<{EX}Booster> rdfs:subClassOf <{EX}Pump>" in run_kgstore("explain", f"{EX}p1", store=plant).stdout


def test_explain_function_gives_premises(plant):
    rows = plant.query(
        f"SELECT (kgf:explain(?s, rdf:type, <{EX}Pump>) AS ?why) {{ ?s a <{EX}Pump> }} ORDER BY ?s", entail=True
    )
    entailed, stored = rows["why"]
    assert f"<{EX}p1> rdf:type <{EX}Booster>" in entailed
    assert stored == "A stored fact."


def test_each_operation_of_an_update_sees_current_entailments(plant):
    marking = "INSERT {{ ?asset <{0}{1}> true }} WHERE {{ ?asset a <{0}Asset> }}".format
    plant.update(f"{marking(EX, 'before')} ; {INSERTION} ; {marking(EX, 'after')}", entail=True)
    assert [len(plant.query(f"SELECT * {{ ?asset <{EX}{name}> true }}")) for name in ("before", "after")] == [2, 3]
    assert list_assets(plant, entail=False) == ["p2"]
