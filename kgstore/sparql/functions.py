"""The `kgf:` extension functions. Most compute predictions while a SPARQL query runs.

A *slot* is a triple with its object missing, or its subject if the slot is *inverse*. A model fills a slot with a
*ranking*: predictions in descending order of confidence, each with evidence that explains it.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any, Protocol

from pyoxigraph import Literal, NamedNode, Triple

from kgstore.errors import InputError, KgstoreError
from kgstore.mapping.vocabulary import KG, KGF, XSD
from kgstore.sparql.numeric import compute_median, compute_total_seconds
from kgstore.store import Snapshot
from kgstore.store.generation import Resource, Term
from kgstore.workers.protocol import ReplyWriter
lazy from kgstore.completion.prediction import MAX_TOP, Prediction, Slot
lazy from kgstore.completion.registry import get_task_for_slot
lazy from kgstore.mapping.text_search import TextSearch, iter_unique
lazy from kgstore.mining.conformance import ConformanceChecker
lazy from kgstore.predictions.online_inference import OnlinePredictor
lazy from kgstore.predictions.stored_predictions import StoredPredictions
lazy from kgstore.validation.entailment.explanation import EntailmentExplainer

type SparqlFunction = Callable[..., Term | Triple | None]  # None leaves the result unbound

# Maps the name of each function to its parameters and a description of its result.
FUNCTIONS = {
    "predict": (("?s", "?p", "?rank"), "the object at that rank"),
    "predictSubject": (("?p", "?o", "?rank"), "the subject at that rank"),
    "confidence": (("?s", "?p", "?o"), "the confidence of the triple, as xsd:double"),
    "explain": (("?s", "?p", "?o"), "the evidence for the triple, as a sentence"),
    "rule": (("?s", "?p", "?o"), "the strongest rule for the triple, as SPARQL text"),
    "conformance": (("?case", "?model"), "how well the case fits the process model, from 0 to 1"),
    "search": (("?text", "?rank"), "the resource at that rank among those whose label or ticket text has those words"),
    "totalSeconds": (("?duration",), "the length of the duration in seconds, as xsd:decimal"),
}
AGGREGATES = {"median": (("?value",), "the median of the group's numbers or durations")}

_INITIAL_RANKING_LENGTH = 25  # few queries need more, and each further candidate costs time
_MAX_CACHED_RANKINGS = 20_000


class QueryContext(Protocol):
    """What a query runs against: a snapshot of the store, its models, and the stream that receives the results."""

    snapshot: Snapshot
    output: ReplyWriter

    @property
    def models(self) -> OnlinePredictor:
        """The fitted models of `snapshot`."""

    @property
    def text_search(self) -> TextSearch:
        """The text search over the facts of `snapshot`."""


def build_custom_functions(context: QueryContext, entail: bool = False) -> dict[NamedNode, SparqlFunction]:
    """Build the `kgf:` functions, by IRI, for one query against `context`, which reads entailed triples if `entail`."""
    # Oxigraph makes a separate call for each function and rank, and these share the rankings.
    get_ranking = lru_cache(_MAX_CACHED_RANKINGS)(partial(_LazyRanking, context))
    subject_predictions: dict[tuple[Term, Term, Term], Prediction] = {}  # from kgf:predictSubject, by triple
    get_explainer = cache(lambda: EntailmentExplainer(context.snapshot))
    get_checker = cache(lambda: ConformanceChecker(context.snapshot))

    @lru_cache(_MAX_CACHED_RANKINGS)
    def get_stored_links(subject: Term, predicate: Term) -> dict[Term, Prediction]:
        """Return the stored predictions by object. A link may have been predicted from its other end."""
        if not (isinstance(subject, NamedNode) and isinstance(predicate, NamedNode)) or predicate.value.startswith(
            KG.iri
        ):
            return {}
        ranking = StoredPredictions(context.snapshot).get_ranking(Slot(subject, predicate))
        return {prediction.term: prediction for prediction in ranking}

    def predict_term(known_term: Term, predicate: Term, rank: Term, inverse: bool) -> Term | None:
        position = _parse_rank(rank)
        prediction = get_ranking(known_term, predicate, inverse).get_prediction(position)
        if prediction and inverse:
            subject_predictions[prediction.term, predicate, known_term] = prediction
        return prediction.term if prediction else None

    def read_prediction(
        get_value: Callable[[Prediction], str | float | None], subject: Term, predicate: Term, value: Term
    ) -> Literal | None:
        prediction = get_stored_links(subject, predicate).get(value)
        prediction = prediction or subject_predictions.get((subject, predicate, value))
        prediction = prediction or get_ranking(subject, predicate, False).find_prediction(value)
        result = None if prediction is None else get_value(prediction)
        return None if result is None else Literal(result)

    def explain_triple(*triple: Term) -> Literal | None:
        if entail and (sentence := get_explainer().describe_premises(*triple)):
            return Literal(sentence)
        return read_prediction(lambda prediction: prediction.evidence.sentence, *triple)

    def compute_conformance(case: Term, model: Term) -> Literal | None:
        fitness = get_checker().compute_fitness(case, model)
        return None if fitness is None else Literal(float(fitness))

    @lru_cache(_MAX_CACHED_RANKINGS)
    def start_search(text: str) -> tuple[list[Resource], Iterator[Resource]]:
        """Return the matches that were read so far, and the others. Most queries never reach the ticket text."""
        search = context.text_search
        return [], iter_unique(chain(search.iter_label_matches(text), search.iter_ticket_matches(text)))

    def search_text(text: Term, rank: Term) -> Resource | None:
        if not isinstance(text, Literal):
            raise InputError(f"the text must be a string, got {text}.")
        position, (matches, remaining_matches) = _parse_rank(rank), start_search(text.value)
        matches += islice(remaining_matches, max(position - len(matches), 0))
        return matches[position - 1] if position <= len(matches) else None

    functions: dict[str, SparqlFunction] = {
        "search": search_text,
        "totalSeconds": compute_total_seconds,
        "conformance": compute_conformance,
        "predict": partial(predict_term, inverse=False),
        "predictSubject": lambda predicate, value, rank: predict_term(value, predicate, rank, inverse=True),
        "confidence": partial(read_prediction, lambda prediction: round(float(prediction.confidence), 6)),
        "explain": explain_triple,
        "rule": partial(read_prediction, lambda prediction: next((r.sparql for r in prediction.evidence.rules), None)),
    }
    return {getattr(KGF, name): _defer_errors(name, function, context.output) for name, function in functions.items()}


def build_custom_aggregates(output: ReplyWriter | None = None) -> dict[NamedNode, Callable[[], Any]]:
    """Build the `kgf:` aggregates, by IRI. An error fails the job of `output`, which only parsing can do without."""

    return {KGF.median: partial(_MedianAccumulator, output)}


class _MedianAccumulator:
    """Computes `kgf:median` for one group. Oxigraph prescribes the names `accumulate` and `finish`."""

    def __init__(self, output: ReplyWriter | None) -> None:
        self._output = output
        self._values: list[Term] = []
        self.accumulate = self._values.append

    def finish(self) -> Literal | None:
        try:
            return compute_median(self._values)
        except InputError as error:
            if self._output:
                self._output.deferred_error = InputError(f"kgf:median: {error}")
            return None


def _parse_rank(rank: Term) -> int:
    if not (isinstance(rank, Literal) and rank.datatype == XSD.integer and int(rank.value) >= 1):
        raise InputError(f"the rank must be an integer of at least 1, got {rank}.")
    return int(rank.value)


def _defer_errors(name: str, function: SparqlFunction, output: ReplyWriter) -> SparqlFunction:
    """Wrap `function` so that an exception fails the job through `output`. Oxigraph would make it an unbound value."""
    parameters, _ = FUNCTIONS[name]

    def call_function(*arguments: Term) -> Term | Triple | None:
        if output.deferred_error:
            return None
        try:
            if len(arguments) != len(parameters):
                raise InputError(f"the function takes ({', '.join(parameters)}), got {len(arguments)} arguments.")
            return function(*arguments)
        except KgstoreError as error:
            output.deferred_error = type(error)(f"kgf:{name}: {error}")
        except Exception as error:
            output.deferred_error = error
        return None

    return call_function


class _LazyRanking:
    """The ranking for one slot. It has `_INITIAL_RANKING_LENGTH` entries until a lookup needs the full ranking."""

    def __init__(self, context: QueryContext, known_term: Term, predicate: Term, inverse: bool) -> None:
        if not isinstance(predicate, NamedNode):
            raise InputError(f"the predicate must be an IRI, got {predicate}.")
        self._context = context
        self._slot = Slot(known_term, predicate, inverse)
        self._predictions = context.models.rank_slot(self._slot, _INITIAL_RANKING_LENGTH)
        self._is_complete = len(self._predictions) < _INITIAL_RANKING_LENGTH
        self._prediction_by_term: dict[Term, Prediction] = {}

    def get_prediction(self, rank: int) -> Prediction | None:
        """Return the prediction at `rank` (from 1), or None if the ranking is shorter."""
        if rank > len(self._predictions):
            self._extend_ranking()
        return self._predictions[rank - 1] if rank <= len(self._predictions) else None

    def find_prediction(self, term: Term) -> Prediction | None:
        """Return the prediction of `term`, or None. A literal also matches a resource that has it as its name."""
        prediction = self._search_ranking(term)
        return self._search_ranking(term) if prediction is None and self._extend_ranking() else prediction

    def _search_ranking(self, term: Term) -> Prediction | None:
        predictions = self._predictions
        self._prediction_by_term = self._prediction_by_term or {item.term: item for item in predictions}
        if term in self._prediction_by_term or not isinstance(term, Literal):
            return self._prediction_by_term.get(term)
        normalize_answer = get_task_for_slot(self._context.snapshot, self._slot).task.normalize_answer
        expected = normalize_answer(term.value)
        return next((prediction for prediction in predictions if normalize_answer(prediction.value) == expected), None)

    def _extend_ranking(self) -> bool:
        """Compute the full ranking. Return False if it was complete already."""
        if self._is_complete:
            return False
        self._predictions = self._context.models.rank_slot(self._slot, MAX_TOP)
        self._is_complete, self._prediction_by_term = True, {}
        return True
