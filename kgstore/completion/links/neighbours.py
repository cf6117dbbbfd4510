"""Nearest-neighbour features: an entity probably has the links that similar entities have.

Here the *neighbours* of an entity are the entities most similar to it by some *measure*, such as the TF-IDF cosine of
their names; they need not be adjacent in the graph. A *step* is a relation with a direction.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
lazy from scipy.sparse import csr_array, diags_array

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import INPUT_ENTITY, IRI, LinkData, get_term_kind
from kgstore.completion.links.rule_set import CandidateTable, insert_candidates
from kgstore.completion.links.walks import find_edge_range
from kgstore.mapping.iris import get_local_name
from kgstore.ml.arrays import as_read_only
from kgstore.ml.knn import find_all_neighbours
from kgstore.ml.sparse import CsrMatrix, enumerate_within_groups, expand_rows
from kgstore.ml.string_table import StringTable
from kgstore.ml.tfidf import compute_idf
from kgstore.runtime.kernels import compile_kernel

# The feature columns of each measure. A SHARE is a share of the votes, which are weighted by their squared similarity,
# and a MAX is the similarity of the nearest voter.
(
    SOURCE_VOTE_SHARE,  # SOURCE: neighbours of the query's entity that have the candidate as a value
    SOURCE_VOTE_MAX,
    TARGET_VOTE_SHARE,  # TARGET: neighbours of the candidate that are values of the query's entity
    TARGET_VOTE_MAX,
    DIRECT_SIMILARITY,  # the candidate is itself a neighbour of the query's entity
    COLUMNS_PER_MEASURE,
) = range(6)

_NEIGHBOUR_COUNT = 20
_VOTE_SMOOTHING = 0.02  # added to the denominator of each share
_MAX_CANDIDATES_PER_NEIGHBOUR = 50
_MAX_VOTES = 400_000

_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[^\W\d_][^\W\d_A-Z]*|\d+")  # an acronym, a camel-case word, or a number
_OPAQUE_ID = re.compile(r"[A-Za-z]?[-_]?\d+|[0-9a-fA-F-]{16,}")  # such as Q42, or a UUID
_MAX_NAME_LENGTH = 120
_STEM_LENGTH = 5
_MAX_POSTINGS_PER_QUERY = 20_000


class NeighbourPairs(NamedTuple):
    """The neighbours by one measure, as parallel arrays that are sorted by entity and by descending similarity."""

    entities: np.ndarray
    neighbours: np.ndarray
    similarities: np.ndarray

    @classmethod
    def from_similarities(cls, matrix: csr_array) -> Self:
        """Select the largest off-diagonal entries in each row of the entity-by-entity `matrix`."""
        entries = matrix.tocoo()
        order = np.lexsort((entries.col, -entries.data, entries.row))
        order = order[(entries.row != entries.col)[order]]
        pairs = (entries.row[order].astype(np.int32), entries.col[order].astype(np.int32))
        return cls(*pairs, entries.data[order].astype(np.float32)).select_nearest(_NEIGHBOUR_COUNT)

    @classmethod
    def from_vectors(cls, vectors: csr_array) -> Self:
        """Find the neighbours by the approximate cosine of `vectors`, which has a non-negative row for each entity."""
        return cls(*find_all_neighbours(vectors, k=_NEIGHBOUR_COUNT, max_work=300_000_000, max_work_per_row=40_000))

    def select_nearest(self, count: int) -> Self:
        """Return the pairs of only the `count` nearest neighbours of each entity."""
        is_selected = enumerate_within_groups(self.entities) < count
        return type(self)(*(column[is_selected] for column in self))


class NeighbourIndex(NamedTuple):
    """The neighbours by all measures, indexed in both directions. An *entry* is one neighbour of one entity."""

    starts: np.ndarray  # the offset of each entity's entries
    entities: np.ndarray  # the neighbour of each entry
    measures: np.ndarray
    similarities: np.ndarray
    reverse_starts: np.ndarray  # the offset of each neighbour in the next two arrays
    reverse_entities: np.ndarray  # the entities that have it as a neighbour
    reverse_entries: np.ndarray  # the entries in which they do

    @classmethod
    def from_pairs(cls, pairs_by_measure: Sequence[NeighbourPairs], entity_count: int) -> Self:
        """Index `pairs_by_measure`. The id of a measure is its position in that sequence."""
        entities, neighbours, similarities = map(np.concatenate, zip(*pairs_by_measure, strict=True))
        pair_counts = [len(pairs.entities) for pairs in pairs_by_measure]
        measures = np.repeat(np.arange(len(pairs_by_measure), dtype=np.int8), pair_counts)
        order, all_entities = np.argsort(entities, kind="stable"), np.arange(entity_count + 2)
        entities, neighbours = entities[order], neighbours[order]
        reverse_entries = np.argsort(neighbours, kind="stable").astype(np.int32)
        forward = (entities.searchsorted(all_entities), neighbours, measures[order], similarities[order])
        reverse = (neighbours[reverse_entries].searchsorted(all_entities), entities[reverse_entries], reverse_entries)
        return cls(*map(as_read_only, (*forward, *reverse)))

    def replace_neighbours(self, entity: int, measure: int, candidates: np.ndarray, similarities: np.ndarray) -> Self:
        """Return a copy in which the neighbours of `entity` by the last `measure` are the nearest of `candidates`."""
        owners = np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))
        order = np.argsort(-similarities, kind="stable")
        order = order[candidates[order] != entity][:_NEIGHBOUR_COUNT]
        added = (np.full(len(order), entity), candidates[order], similarities[order])
        is_kept, columns = (owners != entity) | (self.measures != measure), (owners, self.entities, self.similarities)
        pairs = [
            NeighbourPairs(*(old[is_kept & (self.measures == key)] for old in columns)) for key in range(measure + 1)
        ]
        pairs[-1] = NeighbourPairs(
            *(np.append(old, new.astype(old.dtype)) for old, new in zip(pairs[-1], added, strict=True))
        )
        return self.from_pairs(pairs, len(self.starts) - 2)

    def find_among(self, entity: int, candidates: np.ndarray, measures: range) -> list[tuple[int, int]]:
        """Return the neighbours of `entity` by `measures` that are in `candidates`, with the measure, nearest first."""
        entries = np.arange(*self.starts[entity : entity + 2])
        entries = entries[np.isin(self.entities[entries], candidates) & np.isin(self.measures[entries], measures)]
        entries = entries[np.argsort(-self.similarities[entries], kind="stable")]
        return list(zip(self.entities[entries].tolist(), self.measures[entries].tolist(), strict=True))


class NameIndex(NamedTuple):
    """The TF-IDF vectors of the entities' names, and their inverted index."""

    vectors: CsrMatrix  # entities by tokens
    postings: CsrMatrix  # tokens by entities

    @classmethod
    def from_vectors(cls, vectors: csr_array) -> Self:
        """Index `vectors`, the result of `vectorize_names`."""
        return cls(*(CsrMatrix(matrix.indptr, matrix.indices, matrix.data) for matrix in (vectors, vectors.tocsc())))

    def replace_name(self, entity: int, name: str, tokens: StringTable) -> Self:
        """Return a copy in which the vector of `entity` is that of `name`. `tokens` has the token of each column."""
        indptr, indices, data = self.vectors
        columns = np.sort([tokens.find_index(token) for token in set(tokenize_name(name))]).astype(indices.dtype)
        frequencies = np.append(np.diff(self.postings.indptr), 1)[columns]  # a token without a column is unique
        weights = compute_idf(frequencies, len(indptr) - 1, smooth=False).astype(data.dtype)
        row = (columns[columns >= 0], (weights / np.linalg.norm(weights))[columns >= 0])
        (start, end), indptr = indptr[entity : entity + 2], indptr.copy()
        indptr[entity + 1 :] += len(row[0]) - (end - start)
        entries = (np.concatenate([old[:start], new, old[end:]]) for old, new in zip((indices, data), row, strict=True))
        return self._replace(vectors=CsrMatrix(indptr, *entries))

    def find_similar(self, entity: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the entities whose names share a token with that of `entity`, and their cosine similarities.

        The rarest tokens are compared first, until `_MAX_POSTINGS_PER_QUERY` is reached.
        """
        (tokens, weights), postings = self.vectors.get_row(entity), self.postings
        tokens = tokens[np.cumsum(postings.indptr[tokens + 1] - postings.indptr[tokens]) <= _MAX_POSTINGS_PER_QUERY]
        entries, token_positions = expand_rows(postings.indptr, tokens)
        entities, entity_positions = np.unique(postings.indices[entries], return_inverse=True)
        return entities, np.bincount(entity_positions, postings.data[entries] * weights[token_positions])


def tokenize_name(name: str) -> list[str]:
    """Return the words of `name`, the stems of the long ones, and the word bigrams.

    >>> tokenize_name("ConveyorB2_jam")
    ['conveyor', 'b', '2', 'jam', 'conve-', 'conveyor b', 'b 2', '2 jam']
    """
    words = [word.casefold() for word in _WORD.findall(name[:_MAX_NAME_LENGTH])]
    stems = [word[:_STEM_LENGTH] + "-" for word in words if len(word) >= _STEM_LENGTH]
    return [*words, *stems, *map(" ".join, pairwise(words))]


def vectorize_names(data: LinkData) -> tuple[csr_array, list[str]]:
    """Return the TF-IDF vector of each entity's label or, failing that, its local name unless that is an opaque id.

    There is one extra, empty row for an unseen entity. The columns are the tokens that at least two names share, the
    rarest first, and are the second result. Rows are normalised before the other tokens are dropped, so their norm is
    at most 1.
    """
    token_ids: dict[str, int] = {}
    rows, columns = [], []
    for entity, name in enumerate(data.entities):
        local_name = unquote(get_local_name(name)) if get_term_kind(name) == IRI and name != INPUT_ENTITY else ""
        text = data.labels.get(entity) or ("" if _OPAQUE_ID.fullmatch(local_name) else local_name)
        tokens = dict.fromkeys(tokenize_name(text))
        rows += [entity] * len(tokens)
        columns += [token_ids.setdefault(token, len(token_ids)) for token in tokens]
    row_count = len(data.entities) + 1
    frequencies = np.bincount(np.array(columns, dtype=np.int64), minlength=len(token_ids))
    idf = compute_idf(frequencies, row_count, smooth=False).astype(np.float32)
    entries = (idf[columns], (np.array(rows, np.int32), np.array(columns, np.int32)))
    vectors = csr_array(entries, (row_count, len(token_ids)))
    vectors = diags_array(1 / np.sqrt(vectors.multiply(vectors).sum(axis=1) + 1e-6)) @ vectors
    shared_tokens = np.argsort(frequencies, kind="stable")[np.count_nonzero(frequencies < 2) :]
    all_tokens = list(token_ids)
    return vectors.tocsr()[:, shared_tokens].sorted_indices(), [all_tokens[token] for token in shared_tokens.tolist()]


@compile_kernel
def add_neighbour_votes(
    graph: Adjacency,
    neighbours: NeighbourIndex,
    table: CandidateTable,
    entity: int,
    step: int,
    inverse_degrees: np.ndarray,
    first_column: int,
) -> None:
    """Add to `table` the values of `step` for `entity` that neighbours vote for, with their vote features.

    The columns from `first_column` on are `COLUMNS_PER_MEASURE` for each measure. `inverse_degrees` is the number of
    times that each entity is a value of `step`.
    """
    features = table.features
    measure_count = (features.shape[1] - first_column) // COLUMNS_PER_MEASURE
    candidates = np.empty(_MAX_CANDIDATES_PER_NEIGHBOUR, dtype=np.int32)
    rows = np.empty(_MAX_CANDIDATES_PER_NEIGHBOUR, dtype=np.int32)

    # Each neighbour of the entity votes for its own values.
    source_totals = np.full(measure_count, _VOTE_SMOOTHING)
    for entry in range(neighbours.starts[entity], neighbours.starts[entity + 1]):
        offset, similarity = (
            first_column + COLUMNS_PER_MEASURE * neighbours.measures[entry],
            neighbours.similarities[entry],
        )
        low, high = find_edge_range(graph, neighbours.entities[entry], step)
        value_count = min(high - low, _MAX_CANDIDATES_PER_NEIGHBOUR - 1)
        for position in range(value_count):
            candidates[position] = graph.targets[low + position]
        candidates[value_count] = neighbours.entities[entry]
        insert_candidates(table, candidates[: value_count + 1], rows)
        features[rows[value_count], offset + DIRECT_SIMILARITY] = similarity
        source_totals[neighbours.measures[entry]] += similarity * similarity * (value_count > 0)
        for row in rows[:value_count]:
            features[row, offset + SOURCE_VOTE_SHARE] += similarity * similarity
            features[row, offset + SOURCE_VOTE_MAX] = max(features[row, offset + SOURCE_VOTE_MAX], similarity)

    # Each stored value of the entity votes for the entities that have it as a neighbour.
    low, high = find_edge_range(graph, entity, step)
    remaining_votes = _MAX_VOTES
    for value in graph.targets[low : min(high, low + _MAX_VOTES)]:
        for position in range(neighbours.reverse_starts[value], neighbours.reverse_starts[value + 1]):
            remaining_votes -= 1
            if remaining_votes < 0:
                break
            candidates[0] = neighbours.reverse_entities[position]
            row = np.int64(table.entity_rows[candidates[0]])
            if row >= table.size[0] or table.entities[row] != candidates[0]:
                insert_candidates(table, candidates[:1], rows)
                row = rows[0]
            entry = neighbours.reverse_entries[position]
            offset, similarity = (
                first_column + COLUMNS_PER_MEASURE * neighbours.measures[entry],
                neighbours.similarities[entry],
            )
            features[row, offset + TARGET_VOTE_SHARE] += similarity * similarity
            features[row, offset + TARGET_VOTE_MAX] = max(features[row, offset + TARGET_VOTE_MAX], similarity)

    # Divide each sum of votes by the total weight of the neighbours that could have voted.
    target_totals = np.empty(measure_count)
    for row in range(table.size[0]):
        has_votes = False
        for measure in range(measure_count):
            target_totals[measure] = _VOTE_SMOOTHING
            has_votes |= features[row, first_column + COLUMNS_PER_MEASURE * measure + TARGET_VOTE_SHARE] > 0
        # The range is empty for a candidate without votes.
        for entry in range(neighbours.starts[table.entities[row]], neighbours.starts[table.entities[row] + has_votes]):
            if inverse_degrees[neighbours.entities[entry]]:
                target_totals[neighbours.measures[entry]] += (
                    neighbours.similarities[entry] * neighbours.similarities[entry]
                )
        for measure in range(measure_count):
            features[row, first_column + COLUMNS_PER_MEASURE * measure + SOURCE_VOTE_SHARE] /= source_totals[measure]
            features[row, first_column + COLUMNS_PER_MEASURE * measure + TARGET_VOTE_SHARE] /= target_totals[measure]
