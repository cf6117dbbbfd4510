"""Loading any table with --as table."""

import pytest
from pyoxigraph import Literal, NamedNode

from kgstore import InputError
from kgstore.mapping.vocabulary import ATTRIBUTE, DCTERMS, RDF, RDFS
from kgstore.readers.options import DEFAULT_READ_OPTIONS
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.row_table import RowTableReader
from kgstore.readers.tables.table import read_table
from support.joins import ASSETS, load_text, read_facts


def read_values(store, predicate):
    facts = read_facts(store)
    ids = {quad.subject: quad.object.value for quad in facts if quad.predicate == DCTERMS.identifier}
    return {ids[quad.subject]: quad.object for quad in facts if quad.predicate == predicate}


@pytest.mark.parametrize(
    ("text", "expected_headers"),
    [
        ("name,ID\nAnn,7\nBob,8\n", ["id"]),
        ("site;Asset Tag\nOslo;A1\nLyon;A2\n", ["asset tag"]),
        ("team,size\nNetwork,3\nPrint,3\n", ["team"]),
        ("order_id,part_id\nO1,P1\nO1,P2\n", []),
        ("day,total\n2024-01-02,3\n2024-01-03,4\n", []),
        ("weight,kind\n1.5,a\n2.5,a\n", []),
    ],
)
def test_id_column_is_detected(text, expected_headers):
    table = read_table(text.encode(), DEFAULT_READ_OPTIONS)
    reader = RowTableReader(table, PrivacyFilter(DEFAULT_READ_OPTIONS, is_log=False), None)
    assert reader.id_headers == expected_headers
    assert len({row.id for row in reader.read_rows()}) == 2


def test_later_export_updates_single_rows(store):
    with pytest.raises(InputError, match="--as table"):
        load_text(store, "assets.csv", ASSETS)
    load_text(store, "assets.csv", ASSETS, format="table", class_="http://example.org/Asset", name="cmdb")
    with pytest.raises(InputError, match="--name cmdb to update"):
        load_text(store, "Assets-2025-03-01.csv", ASSETS, format="table")
    summary = load_text(store, "new.csv", "asset_id,team\nCI1,Desktop\nCI2,\nCI3,Network\nCI4,SAP\n", name="cmdb")
    assert summary.row_counts == {"new": 1, "updated": 2, "unchanged": 1}
    assert read_values(store, ATTRIBUTE.team).keys() == {"CI1", "CI3", "CI4"}
    assert read_values(store, ATTRIBUTE.age)["CI1"] == Literal(1.5)
    types = [quad.object for quad in read_facts(store) if quad.predicate == RDF.type]
    assert types.count(NamedNode("http://example.org/Asset")) == 4

    with pytest.raises(InputError, match=r"also on line 2.*--id-column"):
        load_text(store, "new.csv", "asset_id,team\nCI1,A\nCI1,B\n", name="cmdb")
    with pytest.raises(InputError, match="--replace"):
        load_text(store, "other.csv", "asset_id,team,age\nCI1,A,7\nCI3,B,8\n", name="cmdb")
    assert load_text(store, "new.csv", "asset_id,team\nCI4,SAP\n", name="cmdb", sync=True).row_counts["removed"] == 3
    assert store.remove("cmdb/assets").counts == {"rows": 1}


def test_table_without_ids_is_replaced(store):
    load_text(store, "parts.csv", "order,part\nO1,P1\nO1,P2\n", format="table")
    summary = load_text(store, "parts.csv", "order,part\nO1,P1\nO2,P2\n")
    assert summary.row_counts == {"new": 1, "unchanged": 1, "removed": 1}


def test_later_privacy_options_give_the_same_rows_as_earlier_ones(store):
    text = "email,name,note,phone\nann@example.org,Ann Lee,ask bob@example.org,1\nbob@example.org,Bob Ray,new,2\n"
    options = {"mask": True, "pseudonymise": "name", "drop": "phone"}
    load_text(store, "people.csv", text, format="table")
    load_text(store, "people.csv", text.rpartition("bob@")[0], **options)
    facts = read_facts(store)
    assert len(read_values(store, RDFS.label)) == 2
    assert not any(word in str(quad).lower() for quad in facts for word in ("ann", "bob", "#phone"))
    assert load_text(store, "people.csv", text).row_counts == {"unchanged": 2}
