"""TF-IDF weights, sparse structures and nearest-neighbour search, compared with dense computations."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_similarity

from kgstore.ml.knn import InvertedIndex, find_all_neighbours, find_top_k, select_top_k
from kgstore.ml.sparse import CsrMatrix, expand_rows, group_by_row
from kgstore.ml.string_table import StringTable
from kgstore.ml.tfidf import compute_group_norms, compute_idf


@pytest.fixture(scope="module")
def vectors():
    return random_array((40, 30), density=0.3, format="csr", dtype=np.float32, rng=0)


def test_tfidf_matches_scikit_learn(vectors):
    entries = vectors.tocoo()
    values = entries.data * compute_idf(np.bincount(entries.col), 40)[entries.col]
    values /= compute_group_norms(values, entries.row)
    expected = TfidfTransformer().fit_transform(vectors).toarray()
    assert values == pytest.approx(expected[entries.row, entries.col], abs=1e-6)


def test_unsmoothed_idf_is_zero_for_term_in_every_document():
    assert compute_idf(np.array([8, 2]), 8, smooth=False) == pytest.approx([0, np.log(4)])


@pytest.mark.parametrize("k", [1, 5, 50, 60])
def test_top_k_matches_stable_sort(k):
    values = np.random.default_rng(0).integers(10, size=50).astype(np.float32)
    expected = np.argsort(-values, kind="stable")[:k]
    assert find_top_k(values, k).tolist() == expected.tolist()
    assert sorted(values[select_top_k(values, k)]) == sorted(values[expected])


def test_inverted_index_matches_dense_search(vectors):
    index, rows = InvertedIndex(CsrMatrix.from_scipy(vectors.tocsc()), 40), np.array([3, 0, 39])
    weights = np.arange(40) % 3
    neighbours = index.find_neighbours(CsrMatrix.from_scipy(vectors), rows, 4, weights)
    similarities = (vectors[rows] @ vectors.T).toarray() * weights
    assert neighbours.indices.tolist() == np.argsort(-similarities, axis=1)[:, :4].tolist()
    assert neighbours.similarities == pytest.approx(-np.sort(-similarities, axis=1)[:, :4], abs=1e-5)
    assert index.get_term_values(3, np.arange(30, dtype=np.int32)).tolist() == vectors.toarray()[3].tolist()


def test_inverted_index_prefers_later_document_and_applies_offsets():
    duplicates = csr_array(np.ones((3, 1)))
    index, queries = InvertedIndex(CsrMatrix.from_scipy(duplicates.tocsc()), 3), CsrMatrix.from_scipy(duplicates)
    neighbours = index.find_neighbours(queries, np.arange(2), 2, np.array([1, 1, 1, 0, 0]), offsets=np.array([0, 2]))
    assert neighbours.indices.tolist() == [[2, 1], [0, 0]]
    assert neighbours.similarities.tolist() == [[1, 1], [1, 0]]


def test_all_neighbours_match_cosine_similarity_within_budget(vectors):
    cosines = cosine_similarity(vectors) - np.eye(40)
    rows, neighbours, similarities = find_all_neighbours(vectors, k=3, max_work=10**6, max_work_per_row=10**6)
    assert neighbours.reshape(40, 3).tolist() == np.argsort(-cosines, axis=1)[:, :3].tolist()
    assert similarities == pytest.approx(cosines[rows, neighbours], abs=1e-5)
    assert len(find_all_neighbours(vectors, k=3, max_work=10**6, max_work_per_row=1)[0]) == 0


def test_ragged_array_round_trip():
    ragged = group_by_row(np.array([2, 0, 2]), np.array([10, 11, 12]), row_count=4)
    entries, row_positions = expand_rows(ragged.starts, np.array([2, 1, 0]))
    assert (ragged.values[entries].tolist(), row_positions.tolist()) == ([10, 12, 11], [0, 0, 2])


def test_csr_matrix_round_trip(vectors):
    assert np.array_equal(CsrMatrix.from_scipy(vectors).to_scipy(30).toarray(), vectors.toarray())


def test_string_table_finds_values_with_colliding_hashes():
    values = ["plumless", "buckeroo", "", "größe"]  # the first two have the same CRC-32
    table = StringTable(StringTable.build_arrays(values))
    assert list(table) == values
    assert [table.find_index(value) for value in [*values, "other"]] == [0, 1, 2, 3, -1]
