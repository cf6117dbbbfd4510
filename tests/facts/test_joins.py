"""Finding key joins, and keeping their links current."""

import io
import json
import random
from contextlib import suppress

import pytest
from pyoxigraph import Literal

from kgstore import InputError, KGStore, StoreError
from kgstore.facts import joins
from kgstore.facts.name_resolution import resolve_resource
from kgstore.mapping.joins.links import resolve_incoming_links, resolve_links
from kgstore.mapping.joins.model import is_link_predicate
from kgstore.mapping.joins.stored import KEY_JOIN_PREFIX
from kgstore.mapping.vocabulary import ATTRIBUTE, DCTERMS, JOIN, KG
from kgstore.store.quad_block import QuadBlock
from support.files import find_marker_locations
from support.joins import DESK, LOG, TICKETS, load_desk, load_text, read_facts, read_links, read_statuses


def test_load_links_by_identifier_label_and_local_name(store):
    summary = load_desk(store, "tickets.csv", "assets.csv")
    assert "Joined tickets.asset to assets.id: 2 of 3 values match (66%)." in str(summary)
    assert [join["to"] for join in load_desk(store, "log.csv").joins] == ["log.id"]
    load_desk(store, "teams.ttl")
    assert read_links(store) == [
        *("1 resource p1", "1 resource p1", "2 resource p2", "2 resource p2"),
        *("CI1 team Network", "CI2 team Print_Shop", "CI3 team Network"),
        *("INC1 asset CI1", "INC1 hasCase INC1", "INC2 asset CI2", "INC2 hasCase INC2", "Network spare CI3"),
    ]
    assert store.validate().valid
    with store.directory.open_snapshot() as snapshot:
        values = {ATTRIBUTE.asset: [Literal("CI3")], DCTERMS.identifier: [Literal("INC2")]}
        assert [link[0] for link in resolve_links(snapshot, "tickets", values)] == [JOIN.asset, KG.hasCase]
        assert resolve_incoming_links(snapshot, "cases", values) == [(KG.hasCase, resolve_resource(snapshot, "INC2"))]

    store.export(exported := io.BytesIO())
    load_text(copy := KGStore(store.path.parent / "copy"), "export.nq", exported.getvalue())
    assert read_facts(copy) == read_facts(store)


def apply_random_write(store, rng):
    ticket, asset, team = f"INC{rng.randint(1, 4)}", f"CI{rng.randint(1, 4)}", rng.choice(["Network", "Print_Shop"])
    match rng.randrange(9):
        case 0:
            load_text(store, "tickets.csv", f"Number,Summary,Asset\n{ticket},A text,{asset}\n", replace=True)
        case 1:
            load_text(store, "assets.csv", f"asset_id,team\n{asset},{team}\n", format="table", sync=rng.random() < 0.3)
        case 2:
            load_text(store, "log.csv", LOG.replace("INC1", ticket), replace=True)
        case 3:
            store.update(
                f"DELETE {{ ?s attr:asset ?o }} INSERT {{ ?s attr:asset '{asset}' }} "
                f"WHERE {{ ?s dcterms:identifier '{ticket}' ; attr:asset ?o }}"
            )
        case 4:
            store.update(f"DELETE WHERE {{ ?s dcterms:identifier '{rng.choice([ticket, asset])}' ; ?p ?o }}")
        case 5:
            store.update(f"INSERT DATA {{ <http://example.org/other/{team}> a <http://example.org/Team> }}")
        case 6:
            store.update(f"DELETE WHERE {{ ?s {rng.choice(['join:asset', 'kg:hasCase', 'kg:joinStatus'])} ?o }}")
        case 7:
            store.rollback()
        case 8:
            with suppress(StoreError, InputError):  # it has gone already, or is ambiguous
                store.remove(rng.choice([ticket, asset, "teams.ttl"]))


def check_random_writes(directory, seed, write_count):
    """Compare a store with one into which its facts, without links and joins, are loaded at once."""
    rng, store, expected = random.Random(seed), KGStore(directory / "store"), KGStore(directory / "expected")
    load_desk(store, *rng.sample(sorted(DESK), len(DESK)))
    for _ in range(write_count):
        apply_random_write(store, rng)
    facts = read_facts(store)
    sources = (quad for quad in facts if not is_link_predicate(quad.predicate) and KEY_JOIN_PREFIX not in str(quad))
    load_text(expected, "facts.nq", bytes(QuadBlock.from_quads(sources)))
    assert facts == read_facts(expected)


@pytest.mark.parametrize(("seed", "uses_scans"), [(0, False), (10, False), (2, True)])
def test_links_depend_only_on_the_final_facts(tmp_path, monkeypatch, seed, uses_scans):
    if uses_scans:
        monkeypatch.setattr(joins, "_MIN_LOOKUP_LIMIT", 0)
    check_random_writes(tmp_path, seed, write_count=5)


def test_small_integers_are_suggested_and_decisions_persist(store):
    load_text(store, "sites.csv", "id,city\n1,Oslo\n2,Lyon\n3,Graz\n", format="table")
    summary = load_text(store, "tickets.csv", "Key,Summary,Site,Town\nT-1,a,1,Oslo\nT-2,b,2,Graz\n")
    assert "kgstore join add tickets.site sites.id" in str(summary)
    assert read_links(store) == []
    assert store.add_join("tickets.Site", "sites")["coverage"] == 1
    store.add_join("tickets.town", "sites.city")
    load_text(store, "tickets.csv", "Key,Summary,Site,Town\nT-3,c,3,Lyon\n")
    assert read_links(store, "site") == ["T-1 site 1", "T-2 site 2", "T-3 site 3"]
    store.remove_join("tickets.site", "sites.id")
    load_text(store, "sites.csv", "id,city\n4,Rome\n")
    assert read_links(store) == ["T-1 town 1", "T-2 town 3", "T-3 town 2"]
    assert read_statuses(store) == {("tickets.site", "sites.id"): "removed", ("tickets.town", "sites.city"): "added"}

    history = store.history()
    with pytest.raises(InputError, match=r"The columns are: tickets\.id, tickets\.site, tickets\.town"):
        store.add_join("tickets.cite", "sites")
    with pytest.raises(InputError, match="nothing would be linked"):
        store.add_join("tickets.id", "sites.city")
    with pytest.raises(StoreError, match="There is no join"):
        store.remove_join("tickets.id", "sites.id")
    assert store.history() == history


def test_id_of_a_ticket_and_its_case_selects_both(store):
    load_desk(store, "tickets.csv", "log.csv", "assets.csv")
    with store.directory.open_snapshot() as snapshot:
        assert "/ticket/" in resolve_resource(snapshot, "INC1").value
        assert "/log/" in resolve_resource(snapshot, "INC1", KG.nextActivity).value
    assert store.remove("tickets.csv/INC1", dry_run=True).counts == {"tickets": 1}
    assert store.remove("INC1", "CI3", purge=True).counts == {"tickets": 1, "cases": 1, "rows": 1}
    assert read_links(store) == ["INC2 asset CI2", "INC2 hasCase INC2"]
    assert not any(find_marker_locations(store, marker) for marker in ("INC1", "inc1", "CI3", "ci3"))
    assert load_desk(store, "assets.csv").purged_count == 1


def test_stated_case_link_is_kept(store):
    load_desk(store, "tickets.csv", "log.csv")
    pattern = "?ticket a kg:Ticket ; dcterms:identifier 'INC3' . ?case a kg:Case ; dcterms:identifier 'INC2'"
    store.update(f"INSERT {{ ?ticket kg:hasCase ?case }} WHERE {{ {pattern} }}")
    store.remove_join("tickets", "log")
    assert read_links(store) == ["INC3 hasCase INC2"]


def test_log_follows_the_model_with_its_labels(store):
    models = [
        {"id": name, "nodes": dict(enumerate(labels)), "edges": [["0", "1"], ["1", "2"]]}
        for name, labels in (("Repair", ["open", "Fix", "Close"]), ("Sale", ["Open", "Sell", "Ship"]))
    ]
    load_text(store, "models.jsonl", "\n".join(map(json.dumps, models)))
    assert "Joined log:log to model:Repair: 3 of 3 activities match (100%)." in str(load_desk(store, "log.csv"))
    store.remove("Repair")
    assert not any(quad.predicate == KG.followsModel for quad in read_facts(store))
    store.add_join("log", "Sale")
    assert ["sale" in quad.object.value for quad in read_facts(store) if quad.predicate == KG.followsModel] == [True]


def test_store_without_joins_gets_them_at_its_next_load(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(joins.JoinTracker, "apply_changes", lambda _: (set(), set()))
        load_desk(store, "tickets.csv", "log.csv")
    assert read_links(store) == []
    assert load_text(store, "tickets.csv", TICKETS).unchanged == 1
    assert read_links(store) == ["INC1 hasCase INC1", "INC2 hasCase INC2"]


def test_unique_key_like_column_is_a_target(store):
    load_text(store, "tickets.csv", "Key,Summary,Device\nT-1,a,SN-7\nT-2,b,SN-8\nT-3,c,SN-8\n")
    load_text(store, "devices.csv", "id,Serial number\nD1,SN-7\nD2,SN-8\n", format="table")
    assert read_links(store) == ["T-1 device D1", "T-2 device D2", "T-3 device D2"]
    load_text(store, "devices.csv", "id,Serial number\nD3,SN-7\n")
    assert read_links(store) == []
