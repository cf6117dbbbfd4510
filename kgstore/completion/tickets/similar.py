"""The method `search` of the task `similar`: the past tickets whose TF-IDF vectors are nearest by cosine similarity.

Boilerplate is removed first. The nearest tickets are re-ranked by their length and their distance in time. Only marked
duplicates can calibrate the confidence: a shared template or assignee does not show that the content is similar.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, override

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.fields.keywords import build_word_details, find_keywords
from kgstore.completion.fields.text import clean_text, require_text
from kgstore.completion.fields.tfidf import Channel, TextIndex, count_features
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import BatchMethod, Settings
from kgstore.completion.tickets.boilerplate import BoilerplateFilter
from kgstore.completion.tickets.history import History
from kgstore.mapping.iris import compute_digest
from kgstore.mapping.vocabulary import KG
from kgstore.ml.arrays import Arrays
from kgstore.ml.knn import Neighbours
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.string_table import StringTable
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.ticket import Ticket
from kgstore.text.messages import format_list, quote_name

_CHANNEL_WEIGHTS = {
    Channel.TERMS: 0.55,
    Channel.TERM_BIGRAMS: 0.13,
    Channel.HEAD_TERMS: 0.07,
    Channel.HEAD_NGRAMS: 0.25,
}
_MIN_COSINE = 0.02
_RERANK_POOL_SIZE = 60
_DISTANCE_EXPONENT, _LENGTH_EXPONENT = 0.11, 0.11
_EVEN_ODDS_SCORE = 0.33  # the re-ranked score whose estimate is 0.5; an open duplicate must reach it
_MAX_TRIALS, _TRIAL_DEPTH = 3000, 10
_MIN_DUPLICATE_TICKETS = 40  # to calibrate
_CALIBRATED_NOTE = "Confidence is the probability that the two tickets are marked as duplicates."
_UNCALIBRATED_NOTE = (
    f"Confidence scores how similar the texts are. Calibrating it needs {_MIN_DUPLICATE_TICKETS} marked duplicates."
)
# Topics drift, so confidence is calibrated by a ticket's lag: how long after the newest stored ticket it was created,
# as a fraction of the stored history. Each calibration group has a minimum lag, and a lag that its trials simulate.
_MIN_LAGS = {"current": 0.0, "later": 0.005, "much later": 0.05}
_TRIAL_LAGS = {"current": 0.0, "later": 0.02, "much later": 0.15}
_MAX_RESOLUTION_LENGTH = 300
_NUMBERED_ID = re.compile(r"(\D*)([0-9]{1,15})")


class SimilaritySearch(BatchMethod[History, Ticket]):
    """Rank the stored tickets, solved or open, by their similarity to a ticket."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._index = TextIndex(fitted.get_arrays("index"))
        self._boilerplate = BoilerplateFilter(fitted.get_arrays("boilerplate"))
        self._ids, self._iris, self._signatures, self._resolutions = (
            StringTable(fitted.get_arrays(name)) for name in ("ids", "iris", "signatures", "resolutions")
        )
        self._timeline = Timeline(fitted.arrays, fitted.meta["id_prefix"])
        self._length_boosts = np.asarray(fitted.arrays["length_boosts"])
        self._is_open = np.asarray(fitted.arrays["is_open"])
        self._uniform_weights = np.ones(self._index.document_count, np.float32)
        self._calibration = Calibration(fitted.meta["curves"])

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        tickets = data.tickets
        boilerplate_arrays = BoilerplateFilter.fit(data.texts, [bool(ticket.summary) for ticket in tickets])
        texts = list(map(BoilerplateFilter(boilerplate_arrays).extract_content, data.texts))
        index_arrays, vectors = TextIndex.fit(count_features(texts, _CHANNEL_WEIGHTS), _CHANNEL_WEIGHTS)
        lengths = np.array([len(text) for text in texts]) + 50.0
        length_boosts = (lengths / np.median(lengths)) ** _LENGTH_EXPONENT if tickets else lengths
        trials = _run_trials(TextIndex(index_arrays), vectors, length_boosts, tickets, settings["seed"])
        calibration = Calibration.fit(trials)
        arrays, id_prefix = Timeline.fit(tickets)
        arrays |= add_prefix("index", index_arrays) | add_prefix("boilerplate", boilerplate_arrays)
        arrays |= {"length_boosts": length_boosts, "is_open": _detect_open_tickets(data)}
        for name, values in {
            "ids": [ticket.id for ticket in tickets],
            "iris": [ticket.iri or "" for ticket in tickets],
            "signatures": list(map(_compute_signature, tickets, data.texts, strict=True)),
            "resolutions": [shorten_resolution(ticket.resolution) or "" for ticket in tickets],
        }.items():
            arrays |= add_prefix(name, StringTable.build_arrays(values))
        fitted = Fitted(arrays, {"curves": calibration.curves, "id_prefix": id_prefix}, calibration.is_fitted)
        fitted.quality = {"about": [_UNCALIBRATED_NOTE]}
        if calibration.is_fitted:
            accuracy = _compute_previous_ticket_accuracy(tickets)
            baseline = {"accuracy": accuracy, "description": "answering the previous ticket"}
            fitted.quality = calibration.quality(trials) | {"about": [_CALIBRATED_NOTE], "baseline": baseline}
        return fitted

    @override
    def rank_many(self, queries: Sequence[Ticket], top: int) -> Sequence[Sequence[Prediction]]:
        full_texts, stored_count = list(map(require_text, queries)), self._index.document_count
        texts = list(map(self._boilerplate.extract_content, full_texts))
        vectors = self._index.vectorizer.transform(count_features(texts, _CHANNEL_WEIGHTS))
        pool_size = max(min(top, stored_count) + 1, _RERANK_POOL_SIZE)  # one more, for the query ticket itself
        neighbours = self._index.find_neighbours(vectors, np.arange(len(texts)), pool_size, self._uniform_weights)

        def build_prediction(row: int, index: int, cosine: float, confidence: float) -> Prediction:
            explain = partial(build_evidence, row, index, cosine)
            term = NamedNode(self._iris[index])
            return Prediction(self._ids[index], term, confidence, explain, self.fitted.calibrated)

        def build_evidence(row: int, index: int, cosine: float) -> Evidence:
            keywords = find_keywords(texts[row], *self._index.compute_contributions(vectors, row, index))
            shared_words = format_list(list(map(quote_name, keywords))) or "only small words"
            sentence = f"{self._ids[index]} shares {shared_words} with this ticket (cosine {cosine:.2f})."
            if self._is_open[index]:
                sentence += " It was open when the model was trained."
            elif resolution := self._resolutions[index]:
                sentence += f" Its resolution: {resolution}"
            return Evidence(
                sentence,
                groundings=(iri,) if (iri := queries[row].iri) else (),
                precedents=(self._iris[index],),
                details=build_word_details(keywords),
            )

        rankings = []
        for row, (query, indices, cosines) in enumerate(zip(queries, *neighbours, strict=True)):
            stored_index = self._find_stored_index(query, full_texts[row])
            position = stored_index if stored_index >= 0 else self._timeline.find_position(query, stored_count)
            pool = self._extend_pool(vectors, row, Neighbours(indices, cosines), top)
            ranking = _rerank_neighbours(*pool, position, stored_index, self._length_boosts)
            lag = self._timeline.compute_lag(query)
            group = [name for name, min_lag in _MIN_LAGS.items() if lag >= min_lag][-1]
            confidences = self._calibration.confidences(ranking.estimates, group, exclusive=False)
            ranks = self._select_ranks(ranking, top)
            columns = (column[ranks].tolist() for column in (ranking.indices, ranking.cosines, confidences))
            rankings.append(list(map(partial(build_prediction, row), *columns, strict=True)))
        return rankings

    def _extend_pool(self, vectors: CsrMatrix, row: int, pool: Neighbours, top: int) -> Neighbours:
        """Return the candidates for `row` of `vectors`, given its nearest tickets in the one-dimensional `pool`."""
        return pool

    def _select_ranks(self, ranking: _Ranking, top: int) -> np.ndarray:
        """Return the positions in `ranking` of the tickets to report."""
        return np.arange(min(top, len(ranking.indices)))

    def _find_stored_index(self, ticket: Ticket, text: str) -> int:
        """Return the index of `ticket` among the stored tickets, or -1. One from a file is matched by its signature."""
        if ticket.iri:
            return self._iris.find_index(ticket.iri)
        return self._signatures.find_index(_compute_signature(ticket, text)) if ticket.id else -1


class SolvedAndOpenSearch(SimilaritySearch):
    """Rank `top` solved tickets, followed by up to `top` open duplicates. `split_ranking` separates the two lists."""

    def split_ranking(self, ranking: Sequence[Prediction]) -> dict[NamedNode, list[Prediction]]:
        """Return the solved tickets of `ranking` under `kg:similarTo`, and the others under `kg:possibleDuplicate`."""
        rankings: dict[NamedNode, list[Prediction]] = {KG.similarTo: [], KG.possibleDuplicate: []}
        for prediction in ranking:
            is_open = self._is_open[self._iris.find_index(prediction.term.value)]
            rankings[KG.possibleDuplicate if is_open else KG.similarTo].append(prediction)
        return rankings

    @override
    def _extend_pool(self, vectors: CsrMatrix, row: int, pool: Neighbours, top: int) -> Neighbours:
        """Append solved tickets from a second search, if open ones have displaced them from `pool`."""
        if pool.similarities[-1] < _MIN_COSINE or np.count_nonzero(~self._is_open[pool.indices]) > top:
            return pool
        count = min(top, self._index.document_count) + 1
        (indices,), (cosines,) = self._index.find_neighbours(vectors, np.array([row]), count, ~self._is_open)
        is_new = ~np.isin(indices, pool.indices)
        return Neighbours(np.append(pool.indices, indices[is_new]), np.append(pool.similarities, cosines[is_new]))

    @override
    def _select_ranks(self, ranking: _Ranking, top: int) -> np.ndarray:
        is_open = self._is_open[ranking.indices]
        return np.append(np.flatnonzero(~is_open)[:top], np.flatnonzero(is_open & (ranking.estimates >= 0.5))[:top])


def _detect_open_tickets(history: History) -> np.ndarray:
    """Return whether each ticket is open. In a collection without any status or closed ticket, none is known to be."""
    states = list(zip(history.tickets, history.is_closed, strict=True))
    tracked_collections = {ticket.collection for ticket, is_closed in states if is_closed or ticket.status}
    return np.array([not is_closed and ticket.collection in tracked_collections for ticket, is_closed in states], bool)


def shorten_resolution(resolution: str | None) -> str | None:
    """Return a ticket's `resolution` as one line of at most 300 characters, or None if it has none."""
    if not resolution:
        return None
    text = " ".join(clean_text(resolution).split())
    return text if len(text) <= _MAX_RESOLUTION_LENGTH else text[: _MAX_RESOLUTION_LENGTH - 3] + "..."


def _compute_signature(ticket: Ticket, text: str) -> str:
    return compute_digest(ticket.id, text.partition("\n")[0])


class _Ranking(NamedTuple):
    indices: np.ndarray
    cosines: np.ndarray
    estimates: np.ndarray  # uncalibrated probabilities


def _rerank_neighbours(
    indices: np.ndarray, cosines: np.ndarray, position: int, excluded_index: int, length_boosts: np.ndarray
) -> _Ranking:
    """Rank the neighbours, without `excluded_index`, of a ticket at `position` in the chronological order.

    Related tickets arrive close together, and the cosine underrates long texts. Both corrections fade as the cosine
    approaches 1, so that nothing outranks an exact copy.
    """
    is_candidate = (cosines >= _MIN_COSINE) & (indices != excluded_index)
    indices, cosines = indices[is_candidate], np.minimum(cosines[is_candidate], 1, dtype=np.float64)
    proximities = (1 + np.abs(indices - position) / max(10, len(length_boosts) / 200)) ** -_DISTANCE_EXPONENT
    scores = cosines * (proximities * length_boosts[indices]) ** (1 - cosines)
    reranked_count = _RERANK_POOL_SIZE - 1  # fixed, so that the head of the ranking does not depend on `top`
    order = np.append(np.argsort(-scores[:reranked_count], kind="stable"), np.arange(reranked_count, len(scores)))
    scores = np.minimum.accumulate(scores[order])
    odds = (scores / _EVEN_ODDS_SCORE) ** 3
    return _Ranking(indices[order], cosines[order], odds / (1 + odds))


def _find_duplicates(tickets: Sequence[Ticket]) -> dict[int, set[int]]:
    """Return the indices of the marked duplicates of each of `tickets` that has any, in both directions."""
    indices_by_id = {(ticket.collection, ticket.id): index for index, ticket in enumerate(tickets)}
    duplicates = defaultdict(set)
    for index, ticket in enumerate(tickets):
        for duplicate_id in ticket.duplicates:
            if (duplicate := indices_by_id.get((ticket.collection, duplicate_id), index)) != index:
                duplicates[index].add(duplicate)
                duplicates[duplicate].add(index)
    return dict(duplicates)


def _compute_previous_ticket_accuracy(tickets: Sequence[Ticket]) -> float:
    """Compute the share of `tickets` that are marked as a duplicate of the one before them."""
    return sum(index - 1 in duplicates for index, duplicates in _find_duplicates(tickets).items()) / len(tickets)


def _run_trials(
    index: TextIndex, vectors: CsrMatrix, length_boosts: np.ndarray, tickets: Sequence[Ticket], seed: int
) -> list[Trial]:
    """Search for a sample of `tickets` among older tickets only. Return no trial if few are marked as duplicates.

    Half of them search all tickets that existed on their arrival. The others search a history that ends earlier.
    """
    if len(duplicates := _find_duplicates(tickets)) < _MIN_DUPLICATE_TICKETS:
        return []
    ticket_count = len(tickets)
    queries = np.random.default_rng(seed).permutation(ticket_count)[:_MAX_TRIALS]
    groups = np.resize(["current", "later", "current", "much later"], len(queries)).tolist()
    lags = np.array([_TRIAL_LAGS[group] * ticket_count for group in groups], np.int64)
    visible_counts = np.maximum(queries - lags, 0)
    # The window of this array that starts at ticket_count - n has n ones, and so shows the oldest n tickets.
    visibility = np.append(np.ones(ticket_count), np.zeros(ticket_count))
    neighbours = index.find_neighbours(vectors, queries, _RERANK_POOL_SIZE, visibility, ticket_count - visible_counts)
    trials = []
    for query, position, group, indices, cosines in zip(
        queries.tolist(), visible_counts, groups, *neighbours, strict=True
    ):
        ranking = _rerank_neighbours(indices, cosines, position, -1, length_boosts)
        is_correct = np.isin(ranking.indices[:_TRIAL_DEPTH], list(duplicates.get(query, ())))
        trials.append(Trial(ranking.estimates[:_TRIAL_DEPTH], is_correct, group, time=query))
    return trials


class Timeline:
    """Locate a new ticket in the chronological order of the stored ones, using the results of `fit`.

    A ticket's timestamp is its creation time. If most tickets lack one, it is the number after `id_prefix` in its id.
    """

    def __init__(self, arrays: Arrays, id_prefix: str | None) -> None:
        self._timestamps = np.asarray(arrays["timestamps"])
        self._ticket_indices = np.asarray(arrays["timestamp_indices"])
        self._id_prefix = id_prefix

    @staticmethod
    def fit(tickets: Sequence[Ticket]) -> tuple[Arrays, str | None]:
        """Sort the timestamps of `tickets` (oldest first). Return the arrays, and the id prefix if ids are used."""
        id_prefix = None
        if 2 * sum(bool(ticket.created) for ticket in tickets) < len(tickets):
            prefix_counts = Counter(match[1] for ticket in tickets if (match := _NUMBERED_ID.fullmatch(ticket.id)))
            id_prefix = max(prefix_counts, key=prefix_counts.__getitem__, default=None)
        timestamps = np.array([_get_timestamp(ticket, id_prefix) for ticket in tickets], np.float64)
        indices = np.argsort(timestamps, kind="stable")[: np.isfinite(timestamps).sum()]
        return {"timestamps": timestamps[indices], "timestamp_indices": indices}, id_prefix

    def find_position(self, ticket: Ticket, default: int) -> int:
        """Return the index of the first stored ticket that is not older than `ticket`.

        Return `default` if `ticket` has no timestamp within the stored range.
        """
        timestamp = _get_timestamp(ticket, self._id_prefix)
        if not len(self._timestamps) or not self._timestamps[0] <= timestamp <= self._timestamps[-1]:
            return default
        return int(self._ticket_indices[self._timestamps.searchsorted(timestamp)])

    def compute_lag(self, ticket: Ticket) -> float:
        """Compute how long after the newest stored ticket `ticket` was created, as a fraction of the stored range."""
        timestamp = _get_timestamp(ticket, self._id_prefix)
        if not len(self._timestamps) or not self._timestamps[0] < self._timestamps[-1] < timestamp:
            return 0.0
        return float((timestamp - self._timestamps[-1]) / (self._timestamps[-1] - self._timestamps[0]))


def _get_timestamp(ticket: Ticket, id_prefix: str | None) -> float:
    if id_prefix is None:
        return to_epoch_seconds(ticket.created) if ticket.created else np.nan
    match = _NUMBERED_ID.fullmatch(ticket.id)
    return float(match[2]) if match and match[1] == id_prefix else np.nan
