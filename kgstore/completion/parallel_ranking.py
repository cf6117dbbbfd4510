"""Ranking many queries in batches, on all cores or on a cluster.

A prediction computes its evidence lazily, by a closure over the method, and a closure cannot be pickled. So before a
ranking leaves its worker, the evidence that the caller expects to read is computed and sent with it. If the caller
reads any other evidence, the query is ranked again in the calling process.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import batched, chain, tee
from typing import Any, NamedTuple

from kgstore.completion.prediction import Answer, Evidence, Interval, Prediction
from kgstore.completion.task import AnyMethod, Method, Question, answer_questions
from kgstore.runtime.parallel import LocalMode, map_parallel
from kgstore.store.generation import Term

BATCH_SIZE = 128

# Returns the evidence of a prediction, given its index in the ranking and its term.
type EvidenceLookup = Callable[[int, Term], Evidence]
# A picklable function that rebuilds a ranking, given the method that made it and the lookup of its evidence.
type RankingFactory = Callable[[Any, EvidenceLookup], Sequence[Prediction]]


class EvidenceSelection(NamedTuple):
    """The predictions whose evidence a worker computes: the first `top_count`, and all that reach `min_confidence`."""

    top_count: int = 0
    min_confidence: float = math.inf


NO_EVIDENCE = EvidenceSelection()
ALL_EVIDENCE = EvidenceSelection(min_confidence=0)


class _UnpickledRanking(NamedTuple):
    """The form in which a `PortableRanking` arrives in another process."""

    factory: RankingFactory
    length: int
    evidence_by_index: dict[int, Evidence]

    def bind_method(self, method: AnyMethod, query: object = None) -> Sequence[Prediction]:
        @cache
        def rank_locally() -> dict[Term, Prediction]:
            # Twice as deep, because another machine may break a tie differently. A term's best rank wins.
            return {prediction.term: prediction for prediction in reversed(list(method.rank(query, 2 * self.length)))}

        return self.factory(
            method, lambda index, term: self.evidence_by_index.get(index) or rank_locally()[term].evidence
        )


@dataclass(frozen=True)
class PortableRanking:
    """A ranking that a parallel job can return. Pickling it computes the evidence that `selection` specifies."""

    ranking: Sequence[Prediction]
    selection: EvidenceSelection

    def bind_method(self, method: AnyMethod, query: object = None) -> Sequence[Prediction]:
        """Return the predictions. After unpickling, `method` and `query` supply any evidence that was not sent."""
        return self.ranking

    def __reduce__(self) -> tuple[type[_UnpickledRanking], tuple[RankingFactory, int, dict[int, Evidence]]]:
        ranking, (top_count, min_confidence) = self.ranking, self.selection
        evidence_by_index = {
            index: prediction.evidence
            for index, prediction in enumerate(ranking if min_confidence < math.inf else ranking[:top_count])
            if index < top_count or prediction.confidence >= min_confidence
        }
        if hasattr(ranking, "to_factory"):  # a long ranking may have a more compact form than a list of rows
            factory = ranking.to_factory()
        else:
            rows = [(item.value, item.term, item.confidence, item.calibrated, item.interval) for item in ranking]
            factory = partial(_build_predictions, rows)
        return _UnpickledRanking, (factory, len(ranking), evidence_by_index)


def map_batches[Item, Result](
    function: Callable[[Sequence[Item]], Iterable[Result]], items: Iterable[Item], is_parallel: bool = True
) -> Iterator[Result]:
    """Apply `function` to batches of `items` and chain its results, in order. Without `is_parallel`, in this thread."""
    batches = batched(items, BATCH_SIZE, strict=False)
    return chain.from_iterable(
        map_parallel(function, batches, LocalMode.FORK_AFTER_WARM_UP) if is_parallel else map(function, batches)
    )


def rank_parallel[Data, Query](
    method: Method[Data, Query], queries: Sequence[Query], top: int, selection: EvidenceSelection = ALL_EVIDENCE
) -> Iterator[Sequence[Prediction]]:
    """Yield `method.rank(query, top)` for each of `queries`, in order. `selection` is the evidence to precompute."""
    rankings = map_batches(partial(rank_batch, method, top, selection), queries)
    return (ranking.bind_method(method, query) for ranking, query in zip(rankings, queries, strict=True))


def rank_batch[Data, Query](
    method: Method[Data, Query], top: int, selection: EvidenceSelection, queries: Sequence[Query]
) -> list[PortableRanking]:
    """Rank `top` candidates for each of `queries`, inside a parallel job."""
    return [PortableRanking(ranking, selection) for ranking in method.rank_many(queries, top)]


def answer_parallel[Data, Query](
    method: Method[Data, Query], questions: Iterable[Question[Query]], top: int, selection: EvidenceSelection
) -> Iterator[Answer]:
    """Yield the answers that `answer_questions` returns, in order, without holding all `questions` in memory."""
    job_questions, local_questions = tee(questions)
    results = map_batches(partial(_answer_batch, method, top, selection), job_questions)
    for (answer, ranking), question in zip(results, local_questions, strict=True):
        yield (
            replace(answer, predictions=ranking.bind_method(method, question.query)) if answer.error is None else answer
        )


def _answer_batch[Data, Query](
    method: Method[Data, Query], top: int, selection: EvidenceSelection, questions: Sequence[Question[Query]]
) -> list[tuple[Answer, PortableRanking]]:
    return [
        (replace(answer, predictions=()), PortableRanking(answer.predictions, selection))
        for answer in answer_questions(method, questions, top)
    ]


def _build_predictions(
    rows: list[tuple[str, Term, float, bool, Interval | None]], _method: AnyMethod, get_evidence: EvidenceLookup
) -> list[Prediction]:
    return [
        Prediction(value, term, confidence, partial(get_evidence, index, term), calibrated, interval)
        for index, (value, term, confidence, calibrated, interval) in enumerate(rows)
    ]
