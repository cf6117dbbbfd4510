"""The evidence for an embedding's prediction. It has no rule, so it cites an *analogy*: similar stored triples.

A *step* is a relation with a direction, `2 * relation + is_backward`, so `step ^ 1` is the opposite direction.
"""

from collections.abc import Sequence

import numpy as np
from pyoxigraph import Literal

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.links.data import BLANK, name_to_term
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.explanation import format_path
from kgstore.completion.prediction import Evidence
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.text.messages import format_list

NO_ANALOGY = "The embedding's score alone supports this: no stored triple is like it, and it is not a rule."
_MAX_CITED_ENTITIES = 3


def find_nearest_entities(embedding: Embedding, entity: int, others: np.ndarray, step: int) -> list[tuple[int, float]]:
    """Return the `_MAX_CITED_ENTITIES` of `others` nearest to `entity`, with their cosines, nearest first."""
    others = others[others != entity]
    cosines = embedding.compute_cosines(entity, others, step)
    order = np.argsort(-cosines, kind="stable")[:_MAX_CITED_ENTITIES]
    return list(zip(others[order].tolist(), cosines[order].tolist(), strict=True))


def build_analogy(sentence: str, precedents: Sequence[str], graph_pattern: str, cosine: float) -> Evidence:
    """Build a `kg:Analogy`. `graph_pattern` has the cited facts in SPARQL, and `cosine` is that of the nearest one."""
    details = (
        (RDF.type, KG.Analogy),
        (KG.cosine, Literal(round(cosine, 4))),
        (KG.checkQuery, Literal(f"ASK {{ {graph_pattern} }}")),
    )
    return Evidence(f"By analogy, not by a rule: {sentence}", precedents=tuple(precedents), details=details)


def explain_link_by_analogy(
    index: EntityIndex, embedding: Embedding, entity: int, step: int, candidate: int
) -> Evidence:
    """Cite entities near `entity` that link to `candidate` by `step`; otherwise its own values near `candidate`."""
    for source, direction, target in ((entity, step, candidate), (candidate, step ^ 1, entity)):
        linked = index.graph.get_neighbours(target, direction ^ 1)
        if not (nearest := find_nearest_entities(embedding, source, linked[index.kinds[linked] != BLANK], step)):
            continue
        cited_facts = format_list(
            [f"{format_path(index, [direction], [other, target])} (cosine {cosine:.2f})" for other, cosine in nearest]
        )
        triples = [(target, other) if direction & 1 else (other, target) for other, _ in nearest]
        graph_pattern = " ".join(
            f"{name_to_term(index.names[subject])} <{index.relations[step >> 1]}> {name_to_term(index.names[value])} ."
            for subject, value in triples
        )
        return build_analogy(
            f"of those that have this link, the nearest to {index.format_entity(source)} in the embedding: "
            f"{cited_facts}.",
            index.get_iris([other for other, _ in nearest]),
            graph_pattern,
            cosine=nearest[0][1],
        )
    return Evidence(NO_ANALOGY)
