"""A small service desk in several sources, and functions that read a store's links."""

from pyoxigraph import NamedNode

from kgstore.mapping.iris import get_local_name
from kgstore.mapping.joins.model import is_link_predicate
from kgstore.mapping.vocabulary import DCTERMS
from support.files import write_file

ASSETS = "asset_id,team,age\nCI1,Network,1.5\nCI2,print shop,2.5\nCI3,Network,4\n"
TICKETS = "Number,Summary,Asset\nINC1,VPN fails,CI1\nINC2,Paper jam,ci2\nINC3,Disk is full,CI9\n"
LOG = "Case ID,Activity,Resource\nINC1,Open,Ann Lee\nINC1,Fix,Bob Ray\nINC2,Open,Ann Lee\nINC2,Close,Bob Ray\n"
TEAMS = """@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Network a :Team ; :spare "CI3" . :Print_Shop a :Team .
:p1 a :Person ; rdfs:label "Ann Lee"@en, "Ann Lee"@de . :p2 a :Person ; rdfs:label "Bob Ray" .
"""
DESK = {"assets.csv": ASSETS, "tickets.csv": TICKETS, "log.csv": LOG, "teams.ttl": TEAMS}


def load_text(store, file_name, text, /, **options):
    return store.load(write_file(store.path.parent / file_name, text), **options)


def load_desk(store, *file_names):
    for name in file_names:
        summary = load_text(store, name, DESK[name], format="table" if name == "assets.csv" else None)
    return summary


def read_facts(store):
    with store.directory.open_snapshot() as snapshot:
        return set(snapshot.iter_facts())


def read_links(store, predicate_name=None):
    """Return each link as "SUBJECT PREDICATE TARGET", with ids or local names."""
    facts = read_facts(store)
    ids = {quad.subject: quad.object.value for quad in facts if quad.predicate == DCTERMS.identifier}
    links = (
        [ids.get(term) or get_local_name(term.value) for term in quad.triple]
        for quad in facts
        if is_link_predicate(quad.predicate) and isinstance(quad.object, NamedNode)
    )
    return sorted(" ".join(link) for link in links if predicate_name in (None, link[1]))


def read_statuses(store):
    return {(join["from"], join["to"]): join["status"] for join in store.joins()}
