"""The entailed triples in the output of `explain`."""

from contextlib import suppress

from kgstore.api import KGStore
from kgstore.errors import StoreError
lazy from kgstore.results import EntailmentRecord
lazy from kgstore.validation.entailment.explanation import has_axioms, uses_loaded_axiom

_MAX_PRINTED_TRIPLES = 50
_MAX_PRINTED_FACTS = 10


def find_entailments(store: KGStore, iri: str) -> list[EntailmentRecord]:
    """Return what the axioms among the facts entail about `iri`. A store without any is spared the reasoning."""
    with store.directory.open_snapshot() as snapshot, suppress(StoreError):
        if has_axioms(snapshot):
            return list(filter(uses_loaded_axiom, store.explain(iri, entail=True)))
    return []


def format_entailments(records: list[EntailmentRecord]) -> str:
    """Format each of `records` with its rule and its premises."""
    paragraphs = list(map(_format_entailment, records[:_MAX_PRINTED_TRIPLES]))
    if omitted_count := len(records) - len(paragraphs):
        paragraphs.append(f"and {omitted_count:,} more, which --entail --format json lists")
    return "\n\n".join(paragraphs) or "The ontology entails nothing about this resource beyond the facts."


def _format_entailment(record: EntailmentRecord) -> str:
    premises = {premise["triple"]: premise["entailed"] for premise in record["premises"]}
    other_facts = [fact for fact in record["facts"] if fact not in premises]
    lines = [
        f"Entailed: {record['triple']}",
        f"   {record['sentence']} ({record['rule']})",
        *(f"   Premise: {triple}" + "  (entailed)" * is_entailed for triple, is_entailed in premises.items()),
        *(f"   Based on: {fact}" for fact in other_facts[:_MAX_PRINTED_FACTS]),
    ]
    if omitted_count := len(other_facts[_MAX_PRINTED_FACTS:]):
        lines.append(f"   and {omitted_count:,} more")
    return "\n".join(lines)
