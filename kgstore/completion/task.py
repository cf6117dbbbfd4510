"""The two base classes to implement: a `Task` defines which triples are missing, and a `Method` ranks candidates.

Both have two type parameters. `Data` is the training data that the task reads from the store's facts. `Query` is one
input to rank candidates for, such as a draft of a process model, a running case or a ticket.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, ClassVar, Self, override

from pyoxigraph import Literal, NamedNode

from kgstore.completion.prediction import Answer, Prediction, RankedSlot, Slot
from kgstore.errors import InputError
from kgstore.mapping.vocabulary import RDF
from kgstore.store import Generation
from kgstore.store.quad_block import QuadBlock
from kgstore.text.labels import compute_label_key
lazy from kgstore.completion.drift import QuestionProfiles
lazy from kgstore.completion.fitted import Fitted

_ATTACH_BATCH_SIZE = 4096

type Settings = Mapping[str, Any]  # the value of each of a task's options, by name
type PlainValue = str | int | float | bytes | Sequence[PlainValue] | None  # a sequence must be a tuple or a list
type AnyMethod = Method[Any, Any]
type AnyTask = Task[Any, Any]


@dataclass(frozen=True)
class Question[Query]:
    """One input of `predict`: a query with its id, or the error that reading it raised."""

    id: object
    query: Query | InputError
    top: int | None = None  # overrides the caller's `top`
    group: str | None = None  # see `Example.group`
    slot: Slot | None = None  # set if the input names a stored resource, so that rejected triples can be filtered out
    notes: dict[str, object] = field(default_factory=dict)  # JSON values that the answer repeats, such as "field"


@dataclass(frozen=True)
class Example[Query]:
    """A query with its correct answers, for evaluation."""

    query: Query
    answers: tuple[str, ...]
    group: str  # the model or case that it comes from; the bootstrap resamples whole groups
    slices: dict[str, str] = field(default_factory=dict)  # such as {"relation": IRI}; metrics are reported for each


class Method[Data, Query](ABC):
    """An algorithm that ranks candidates for the queries of one task.

    An instance uses only `fitted`, so that any process can rebuild it. One query never affects another's ranking.
    """

    # Set by a transductive method, which must see its queries in training: the error message of `predict`.
    predict_error: ClassVar[str | None] = None

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def __reduce__(self) -> tuple[type[Self], tuple[Fitted]]:
        """Pickle only the fitted model, so that caches are not sent to workers."""
        return type(self), (self.fitted,)

    @classmethod
    @abstractmethod
    def fit(cls, data: Data, settings: Settings) -> Fitted:
        """Train on `data`. All randomness must derive from `settings["seed"]`."""

    @classmethod
    def fit_transductive(cls, data: Data, settings: Settings, questions: Sequence[Question[Query]]) -> Fitted:
        """Train for an evaluation whose `questions` are known in advance. By default, they are ignored."""
        return cls.fit(data, settings)

    @abstractmethod
    def rank(self, query: Query, top: int) -> Sequence[Prediction]:
        """Return at most `top` candidates for `query`, best first. Raise InputError for an unusable query."""

    def rank_many(self, queries: Sequence[Query], top: int) -> Sequence[Sequence[Prediction]]:
        """Return the result of `rank` for each of `queries`. Override it where a batch is faster."""
        return [self.rank(query, top) for query in queries]

    def attach_graph(self, generation: Generation, queries: Sequence[Query]) -> Sequence[Query]:
        """Return `queries` with the graph features that the model reads from `generation`. Call it before ranking.

        Ranking may run in a worker, which cannot access the store. By default, the queries are returned unchanged.
        """
        return queries

    def get_notes(self, query: Query) -> dict[str, object]:
        """Return the JSON values that `predict` reports for `query` beside the ranking."""
        return {}


class BatchMethod[Data, Query](Method[Data, Query]):
    """A method that implements `rank_many`, and ranks a single query as a batch of one."""

    @override
    def rank(self, query: Query, top: int) -> Sequence[Prediction]:
        return self.rank_many([query], top)[0]

    @abstractmethod
    @override
    def rank_many(self, queries: Sequence[Query], top: int) -> Sequence[Sequence[Prediction]]:
        """Return at most `top` candidates for each of `queries`, best first. Raise InputError if any is unusable."""


class Task[Data, Query](ABC):
    """One kind of missing triple: how to read its training data and queries, find its slots, and evaluate a method.

    The abstract methods are required. The others are hooks with defaults.
    """

    evaluation_depth: ClassVar[int] = 10  # the number of candidates that an evaluation ranks for each example
    needs_facts: ClassVar[bool] = True  # false if some method works without training data

    @abstractmethod
    def has_facts(self, generation: Generation) -> bool:
        """Return whether `generation` holds any training data. This must be fast."""

    @abstractmethod
    def read_facts(self, generation: Generation, settings: Settings) -> Data:
        """Read the training data from the facts of `generation`."""

    @abstractmethod
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[Query]]:
        """Parse the inputs of `predict` from `content`, which is a file or a request body."""

    @abstractmethod
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> Query:
        """Build the query for `slot`. Raise InputError if the task does not apply to the slot's known end."""

    @abstractmethod
    def rank_missing_slots(
        self, generation: Generation, data: Data, method: Method[Data, Query], top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        """Find the slots that no fact fills, and rank `top` candidates for each. `complete` stores the result."""

    @abstractmethod
    def split_holdout(self, data: Data, settings: Settings) -> tuple[Data, list[Example[Query]]]:
        """Split `data` into training data and test examples: the newest if there are dates, or else a seeded sample."""

    @abstractmethod
    def read_examples(self, content: bytes, data: Data, settings: Settings) -> list[Example[Query]]:
        """Parse the examples in `content`, a test file that includes the correct answers."""

    @abstractmethod
    def get_possible_answers(self, data: Data) -> set[str]:
        """Return every value that a method could learn from `data`. It gives the upper bound of an evaluation."""

    def build_record_questions(
        self, generation: Generation, record_id: str, record: Literal, settings: Settings
    ) -> Sequence[Question[Query]]:
        """Build the questions of `predict` for `record`, a JSON object that may name a stored resource as "@id"."""
        return [Question(record_id, self.build_query(generation, Slot(record, RDF.value), settings))]

    def get_default_method(self, data: Data) -> str | None:
        """Return the name of the method to train when the user names none. None selects the spec's first method."""
        return None

    def get_baseline_methods(self, data: Data) -> Sequence[str]:
        """Return the names of the methods that an evaluation reports beside the default method."""
        return ()

    def get_input_kinds(self, generation: Generation, data: Data, settings: Settings) -> Sequence[str] | None:
        """Return the kinds of fact that `data` depends on. None selects the spec's `inputs`."""
        return None

    def get_predicates(self, data: Data) -> Sequence[NamedNode]:
        """Return the single-valued predicates that the settings selected in `data`, beyond those of the spec."""
        return ()

    def get_question_profiles(self, generation: Generation, data: Data) -> QuestionProfiles | None:
        """Describe the newest labelled questions and the open ones, for drift detection. None disables it."""
        return None

    def get_fingerprint_values(self, generation: Generation, data: Data) -> Iterable[PlainValue] | None:
        """Return everything that training and `rank_missing_slots` depend on, in a deterministic order.

        While the values stay equal, `complete` keeps the model and its predictions, even if facts of an input kind
        changed. Only plain values are accepted: str, int, float, bool, bytes, None, and tuples and lists of them.
        Returning None makes every change to an input kind cause retraining.
        """
        return None

    def rank_slot(
        self, generation: Generation, method: Method[Data, Query], slot: Slot, top: int, settings: Settings
    ) -> Sequence[Prediction]:
        """Rank `top` candidates for `slot` on request, as the SPARQL functions do."""
        [query] = method.attach_graph(generation, [self.build_query(generation, slot, settings)])
        return method.rank(query, top)

    def rank_slot_with_stale_model(
        self, generation: Generation, method: Method[Data, Query], slot: Slot, top: int, settings: Settings
    ) -> Sequence[Prediction]:
        """Take the role of `rank_slot` when the facts have changed since `method` was trained."""
        return self.rank_slot(generation, method, slot, top, settings)

    def uses_stored_ranking(self, slot: Slot) -> bool:
        """Return whether `slot` is too slow to rank on request, so that its stored predictions are served."""
        return False

    def iter_derived_quads(self, data: Data, method: Method[Data, Query]) -> Iterable[QuadBlock]:
        """Yield the content of the task's derived graph, which is replaced whenever a model is stored."""
        return ()

    def normalize_answer(self, value: str) -> str:
        """Return the key by which an evaluation compares `value` with the correct answers."""
        return compute_label_key(value)

    def evaluate_ranking(self, example: Example[Query], predictions: Sequence[Prediction]) -> tuple[list[float], bool]:
        """Return the rank of each target of `example` (infinite for a miss), and whether the top prediction is correct.

        By default an example has one target, which any of its answers matches.
        """
        expected = {self.normalize_answer(answer) for answer in example.answers}
        keys = (self.normalize_answer(prediction.value) for prediction in predictions)
        rank = next((rank for rank, key in enumerate(keys, 1) if key in expected), math.inf)
        return [rank], rank == 1

    def compute_extra_metrics(
        self, examples: Sequence[Example[Query]], first_values: Sequence[str | None], ranks: Sequence[float]
    ) -> Mapping[str, float | None]:
        """Compute task-specific metrics. `first_values` has the top prediction of each example, if there is one."""
        return {}


def attach_graph_to_questions[Data, Query](
    method: Method[Data, Query], generation: Generation, questions: Iterable[Question[Query]]
) -> Iterator[Question[Query]]:
    """Yield `questions`, with `Method.attach_graph` applied to each query that could be read."""
    for batch in batched(questions, _ATTACH_BATCH_SIZE, strict=False):
        valid_queries = [question.query for question in batch if not isinstance(question.query, InputError)]
        queries = iter(method.attach_graph(generation, valid_queries))
        for question in batch:
            yield question if isinstance(question.query, InputError) else replace(question, query=next(queries))


def answer_questions[Data, Query](
    method: Method[Data, Query], questions: Sequence[Question[Query]], top: int
) -> list[Answer]:
    """Answer `questions` in one batch. An unusable question gets an answer with an error, and affects no other."""
    depths = [question.top or top for question in questions]
    queries = [question.query for question in questions if not isinstance(question.query, InputError)]
    try:
        rankings = iter(method.rank_many(queries, max(depths)) if queries else ())
    except InputError as error:
        if len(questions) == 1:
            return [Answer(questions[0].id, error=str(error), notes=questions[0].notes)]
        return [answer for question in questions for answer in answer_questions(method, [question], top)]
    return [
        Answer(question.id, error=str(question.query), notes=question.notes)
        if isinstance(question.query, InputError)
        else Answer(question.id, next(rankings)[:depth], notes=question.notes | method.get_notes(question.query))
        for question, depth in zip(questions, depths, strict=True)
    ]
