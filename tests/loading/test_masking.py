"""--mask reaches every position of a value, and keeps different ids apart."""

import pytest
from pyoxigraph import BaseDirection, Literal

from kgstore.readers.pseudonyms import NameMatcher, compute_pseudonym
from support.files import find_marker_locations, get_stored_cases, get_stored_tickets, write_file

IDS = ["Order 0451234567", "Order 0451234568", "Zoe@vornmail.org", "zoe@vornmail.org", "+49 30 1234567"]


def test_masked_ids_stay_distinct(store, tmp_path):
    tickets = write_file(tmp_path / "desk.csv", "id,summary\n" + "".join(f"{id_},Help {len(id_)}\n" for id_ in IDS))
    log = write_file(tmp_path / "log.csv", "phone,activity\n" + "".join(f"{id_},Pay\n" for id_ in IDS))
    store.load(tickets, mask=True)
    store.load(log, mask=True, case_column="phone")
    assert len(get_stored_tickets(store)) == len(IDS)
    assert get_stored_tickets(store).keys() == get_stored_cases(store).keys()
    assert find_marker_locations(store, "vornmail") == find_marker_locations(store, "123456") == []


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.tsv", "jo@vornmail.org\tknows\tal@vornmail.org\nal@vornmail.org\tknows\t+49 30 1234567\n"),
        (
            "a.nt",
            "<mailto:jo@vornmail.org> <urn:p> <urn:u:al%40vornmail.org> ."
            "\n<urn:u:al%40vornmail.org> <urn:p> <tel:1234567> .",
        ),
        (
            "a.trig",
            '<urn:g:jo@vornmail.org> { <urn:a> <urn:p> <urn:b> . <urn:b> <urn:p> "jo@vornmail.org"^^<urn:type> }',
        ),
    ],
)
def test_mask_reaches_every_rdf_term_and_keeps_links(file_name, text, store, tmp_path):
    store.load(write_file(tmp_path / file_name, text), mask=True)
    assert find_marker_locations(store, "vornmail") == find_marker_locations(store, "1234567") == []
    assert store.query("ASK { ?a ?p ?b . ?b ?p ?c FILTER(?a != ?b) }")


def test_mask_keeps_language_and_direction(store, tmp_path):
    store.load(write_file(tmp_path / "a.ttl", '<urn:a> <urn:p> "jo@vornmail.org"@ar--rtl .'), mask=True)
    with store.directory.open_snapshot() as snapshot:
        (quad,) = snapshot.iter_facts()
    assert quad.object == Literal("[e-mail]", language="ar", direction=BaseDirection.RTL)


def test_name_matches_whole_words_only():
    hashes = {digest for name in ("Ann Lee", "Mark") for digest in NameMatcher(b"key", set()).compute_hashes(name)}
    replaced = NameMatcher(b"key", hashes).replace_names("ANN LEE and Ann Leeds mark the Market for Mark.")
    ann, mark = (compute_pseudonym(b"key", name) for name in ("Ann Lee", "Mark"))
    assert replaced == f"{ann} and Ann Leeds mark the Market for {mark}."
