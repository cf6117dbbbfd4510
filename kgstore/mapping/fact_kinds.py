"""Classifying facts into *kinds*, such as "models" or "tickets".

The manifest holds a revision token for each kind, and a fitted model becomes stale only when the token of one of its
input kinds changes. The *mapped* kinds are those that this package serialises from records.
"""

from kgstore.mapping.iris import compute_digest
from kgstore.mapping.logs import LOGS
from kgstore.mapping.models import MODELS
from kgstore.mapping.rows import TABLES
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.store.quad_block import QuadBlock

PLAIN_RDF = "rdf"  # the only kind of source that can state a triple which another source states too
# A subset of LOGS. It changes when a log gains an activity, or when something other than its source writes to it.
LOG_OUTLINES = "log outlines"
MAPPED_KINDS = (MODELS, LOGS, LOG_OUTLINES, TICKETS, TABLES)
JOINS = "joins"  # the links of key joins, which belong to no source

# By the path segment that follows the base in a minted IRI.
_KINDS_BY_SEGMENT = {
    "model": (MODELS,),
    "label": (MODELS,),
    "log": (LOGS, LOG_OUTLINES),
    "connector": (LOGS,),
    "ticket": (TICKETS,),
    "definition": (TICKETS,),
    "template": (TICKETS,),
    "row": (TABLES,),
}
# These can make their subject part of any mapped kind, whatever its IRI. So can rdf:type with a class of the ontology.
_MEMBERSHIP_PREDICATES = {str(predicate) for predicate in (KG.inProcess, KG.inCase, KG.inLog)}
_MAPPED_PREDICATE_PREFIXES = ("<urn:kgstore:", str(RDFS.label))
_TYPE = str(RDF.type)


def get_log_kind(log_iri: str) -> str:
    """Return the subset of `LOGS` that the source of `log_iri` writes. Logs share 256 kinds, to bound the manifest."""
    return f"{LOGS} {compute_digest(log_iri)[:2]}"


def find_mentioned_kinds(base: str, text: str) -> set[str]:
    """Return the kinds of the resources, minted under `base`, whose IRIs occur in `text`."""
    return {kind for segment, kinds in _KINDS_BY_SEGMENT.items() if f"{base}{segment}/" in text for kind in kinds}


def find_affected_kinds(base: str, block: QuadBlock) -> set[str]:
    """Return the kinds that adding or removing `block` changes, for quads that this package did not serialise."""
    kinds_by_prefix = {f"{base}{segment}/": kinds for segment, kinds in _KINDS_BY_SEGMENT.items()}
    kinds = {kind for prefix in block.find_substrings(tuple(kinds_by_prefix)) for kind in kinds_by_prefix[prefix]}
    minted_prefixes = tuple(f"<{prefix}" for prefix in kinds_by_prefix)
    if block.may_mention(KG.iri) and any(
        predicate in _MEMBERSHIP_PREDICATES
        or (predicate == _TYPE and value.startswith(f"<{KG.iri}"))
        or (not subject.startswith(minted_prefixes) and KG.iri in subject + predicate + value)
        for subject, predicate, value in block.iter_rows()
    ):
        kinds.update(MAPPED_KINDS)
    if not all(
        subject.startswith(minted_prefixes) and predicate.startswith(_MAPPED_PREDICATE_PREFIXES)
        for subject, predicate, _ in block.iter_rows()
    ):
        kinds.add(PLAIN_RDF)
    return kinds
