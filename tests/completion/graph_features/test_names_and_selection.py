"""Resources that are named by a property of the user's vocabulary, and paths that carry no signal."""

import numpy as np
import pytest

from kgstore import KGStore
from kgstore.completion.graph_features.encoding import build_indicators
from kgstore.completion.graph_features.selection import select_paths

ZONES = ("North", "South", "West")
CARRIERS = ("DHL", "UPS", "GLS")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Orders whose carrier follows from their customer's zone. No resource has an rdfs:label."""
    lines = ["@prefix : <http://example.org/> ."]
    lines += (f':z{index} :name "{ZONES[index]}" . :k{index} :name "{CARRIERS[index]}" .' for index in range(3))
    lines += (f':c{index} a :Customer ; :name "Firm {index}" ; :zone :z{index % 3} .' for index in range(90))
    for index in range(130):
        carrier = f"; :carrier :k{index % 3}" if index < 120 else ""
        lines.append(f":o{index:03} a :Order ; :customer :c{index % 90} {carrier} .")
    directory = tmp_path_factory.mktemp("orders")
    (directory / "orders.ttl").write_text("\n".join(lines))
    store = KGStore(directory / "store")
    store.load(directory / "orders.ttl")
    store.train("field", field=["carrier"])
    return store


@pytest.mark.parametrize("customer", ["Firm 4", "c4"])
def test_evidence_uses_name_property(store, customer):
    [answer] = store.answers("field", [{"@type": "Order", "customer": customer}], top=1, explain=True)
    text = str(answer.as_json(explain=True))
    assert "customer Firm 4 has the zone South" in text
    assert "had the carrier UPS" in text


@pytest.mark.parametrize("zone", ["West", "z2", "http://example.org/z2"])
def test_replaced_category_is_found_by_name_local_name_or_iri(store, zone):
    [answer] = store.answers("field", [{"@id": "http://example.org/o120", "zone": zone}], top=1, explain=True)
    assert answer.predictions[0].value == "GLS"


@pytest.mark.parametrize("seed", range(4))
def test_constant_path_is_not_selected(seed):
    generator, row_count = np.random.default_rng(seed), 600
    codes, contexts = generator.integers(3, size=row_count), generator.integers(6, size=row_count)
    classes = np.where(contexts == 0, codes, contexts)
    indicators = [build_indicators([[code] for code in codes], 3), build_indicators([[0]] * row_count, 1)]
    assert select_paths(indicators, [1, 1], classes, contexts, np.arange(row_count)) == [0]
