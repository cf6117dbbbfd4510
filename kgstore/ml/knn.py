"""Top-k selection, and nearest-neighbour search over sparse non-negative vectors through an inverted index.

An inverted index is the transpose of the document-term matrix. Its rows, the postings, list each term's documents.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from kgstore.ml.arrays import as_read_only
from kgstore.ml.sparse import CsrMatrix
from kgstore.runtime.kernels import compile_kernel


class Neighbours(NamedTuple):
    """Search results of shape (query_count, k), nearest first. Unused positions have the similarity 0."""

    indices: np.ndarray
    similarities: np.ndarray


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` largest `scores`, in no particular order, in linear time."""
    return np.argpartition(-scores, k)[:k] if len(scores) > k else np.arange(len(scores))


@compile_kernel
def find_top_k(values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` largest float32 `values`, largest first, with ties in their original order.

    It is an insertion sort, meant for a small `k`. Other kernels can call it.
    """
    top_indices = np.empty(min(k, len(values)), np.int32)
    top_values = np.empty(len(top_indices), np.float32)
    for index in range(len(values)):
        position, value = min(index, len(top_indices)), values[index]
        while position and value > top_values[position - 1]:
            position -= 1
            if position + 1 < len(top_indices):
                top_indices[position + 1], top_values[position + 1] = top_indices[position], top_values[position]
        if position < len(top_indices):
            top_indices[position], top_values[position] = index, value
    return top_indices


class InvertedIndex:
    """Exact search by dot product. `postings` has shape (term_count, `document_count`), with sorted rows."""

    def __init__(self, postings: CsrMatrix, document_count: int) -> None:
        self._postings = postings
        self.document_count = document_count

    def find_neighbours(
        self, queries: CsrMatrix, rows: np.ndarray, k: int, weights: np.ndarray, offsets: np.ndarray | None = None
    ) -> Neighbours:
        """Find the `k` most similar documents for each of the `rows` of `queries`. A tie goes to the later document.

        The similarity of query `q` and document `d` is their dot product times `weights[offsets[q] + d]`, so a weight
        of 0 hides a document. `offsets` default to 0; they let each query use its own window of one array of weights.
        """
        neighbours = Neighbours(np.zeros((len(rows), k), np.int32), np.zeros((len(rows), k), np.float32))
        offsets = np.zeros(len(rows), np.int64) if offsets is None else offsets
        weights = as_read_only(np.asarray(weights, np.float32))
        dot_products = np.zeros(self.document_count, np.float32)
        _search_postings(*queries, rows, *self._postings, weights, offsets, dot_products, *neighbours)
        return neighbours

    def get_term_values(self, document: int, terms: np.ndarray) -> np.ndarray:
        """Return the value of each of `terms` in the vector of `document`, or 0 where it lacks the term."""
        return _look_up_postings(*self._postings, terms, document)


def find_all_neighbours(
    vectors: csr_array, k: int, max_work: int, max_work_per_row: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find, for each row of `vectors`, up to `k` other rows with the highest approximate cosine similarity.

    A row is compared by its rarest columns first, and by only as many as fit its budget of postings entries: at most
    `max_work_per_row`, and at most an equal share of `max_work`. Return the row, the neighbour and the similarity of
    every pair, sorted by row and then by falling similarity.
    """
    vectors = vectors.astype(np.float32)
    rarest_first = np.argsort(np.bincount(vectors.indices, minlength=vectors.shape[1]), kind="stable")
    vectors = vectors[:, rarest_first].tocsr()
    vectors.sort_indices()
    entry_counts = np.diff(vectors.indptr)
    vectors.data /= np.repeat(np.sqrt(vectors.multiply(vectors).sum(axis=1)), entry_counts)
    rows = np.flatnonzero(entry_counts)
    neighbours, similarities = np.zeros((len(rows), k), np.int32), np.zeros((len(rows), k), np.float32)
    if len(rows):
        budget = min(max_work_per_row, max_work // len(rows))
        postings = CsrMatrix.from_scipy(vectors.tocsc())
        _search_within_budget(*CsrMatrix.from_scipy(vectors), rows, *postings, budget, neighbours, similarities)
    is_used = similarities > 0
    return np.repeat(rows, is_used.sum(axis=1)).astype(np.int32), neighbours[is_used], similarities[is_used]


@compile_kernel
def _search_postings(
    indptr: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    posting_starts: np.ndarray,
    posting_documents: np.ndarray,
    posting_values: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    dot_products: np.ndarray,
    neighbours: np.ndarray,
    similarities: np.ndarray,
) -> None:
    for query in range(len(rows)):
        for entry in range(indptr[rows[query]], indptr[rows[query] + 1]):
            value, start, end = values[entry], posting_starts[terms[entry]], posting_starts[terms[entry] + 1]
            documents, document_values = posting_documents[start:end], posting_values[start:end]
            for posting in range(len(documents)):
                # An unsigned index skips numba's test for a negative one.
                dot_products[np.uint32(documents[posting])] += value * document_values[posting]
        top_documents, top_similarities = neighbours[query], similarities[query]
        query_weights, min_similarity = weights[offsets[query] :], top_similarities[-1]
        for document in range(len(dot_products) - 1, -1, -1):  # backwards, so that the later document wins a tie
            similarity = dot_products[document] * query_weights[document]
            dot_products[document] = 0
            if similarity > min_similarity:
                rank = len(top_similarities) - 1
                while rank and top_similarities[rank - 1] < similarity:
                    top_documents[rank], top_similarities[rank] = top_documents[rank - 1], top_similarities[rank - 1]
                    rank -= 1
                top_documents[rank], top_similarities[rank] = document, similarity
                min_similarity = top_similarities[-1]


@compile_kernel
def _search_within_budget(
    indptr: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    posting_starts: np.ndarray,
    posting_documents: np.ndarray,
    posting_values: np.ndarray,
    budget: int,
    neighbours: np.ndarray,
    similarities: np.ndarray,
) -> None:
    dot_products = np.zeros(len(indptr), dtype=np.float32)
    candidates = np.empty(len(indptr), dtype=np.int32)
    for query, row in enumerate(rows):
        candidate_count, remaining_budget = 0, budget
        for entry in range(indptr[row], indptr[row + 1]):
            start, end = posting_starts[terms[entry]], posting_starts[terms[entry] + 1]
            remaining_budget -= end - start
            if remaining_budget < 0:
                break
            for posting in range(start, end):
                if dot_products[posting_documents[posting]] == 0:
                    candidates[candidate_count] = posting_documents[posting]
                    candidate_count += 1
                dot_products[posting_documents[posting]] += values[entry] * posting_values[posting]
        for index in range(candidate_count):
            candidate = candidates[(index + row) % candidate_count]  # rotated, so that no row wins every tie
            rank = similarities.shape[1] - 1
            if candidate != row and dot_products[candidate] > similarities[query, rank]:
                while rank and similarities[query, rank - 1] < dot_products[candidate]:
                    neighbours[query, rank] = neighbours[query, rank - 1]
                    similarities[query, rank] = similarities[query, rank - 1]
                    rank -= 1
                neighbours[query, rank], similarities[query, rank] = candidate, dot_products[candidate]
            dot_products[candidate] = 0


@compile_kernel
def _look_up_postings(
    starts: np.ndarray, documents: np.ndarray, values: np.ndarray, terms: np.ndarray, document: int
) -> np.ndarray:
    """Find `document` in the postings of each of `terms`, by binary search."""
    term_values = np.zeros(len(terms), np.float32)
    for index in range(len(terms)):
        low, high = starts[terms[index]], starts[terms[index] + 1]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if documents[middle] <= document else (low, middle)
        if low < high and documents[low] == document:
            term_values[index] = values[low]
    return term_values
