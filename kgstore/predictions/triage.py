"""Ticket triage, which combines the predictions of the tasks `complexity`, `template` and `similar`.

As in Revina and Rizun (2019), the complexity decides the kind of support that a service agent gets: one answer template
for a low one, a menu of templates for a medium one, and the menu with similar past tickets for a high one.
An uncalibrated complexity never withholds a template that is confident enough to stand alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, NotRequired, Self, TypedDict, final

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.completion.drift import adjust_ranking
from kgstore.completion.fields.text import MAX_TEXT_LENGTH, NO_TEXT_MESSAGE, clean_text
from kgstore.completion.parallel_ranking import (
    ALL_EVIDENCE,
    NO_EVIDENCE,
    EvidenceSelection,
    PortableRanking,
    map_batches,
    rank_batch,
)
from kgstore.completion.prediction import Prediction, PredictionRecord, Slot, validate_top
from kgstore.completion.spec import TaskSpec
from kgstore.completion.task import Method
from kgstore.completion.tickets import DEFAULT_MENU_SIZE
from kgstore.completion.tickets.criteria import Assessment, Assessor, MatchRecord
from kgstore.completion.tickets.history import History
from kgstore.completion.tickets.questions import build_text_ticket, parse_ticket_rows
from kgstore.completion.tickets.rule_based_complexity import RuleTableComplexity
from kgstore.completion.tickets.rulebook import load_default_rulebook, load_rulebook
from kgstore.completion.tickets.similar import shorten_resolution
from kgstore.completion.tickets.similar_task import separate_open_tickets, split_ranking
from kgstore.completion.tickets.spec import COMPLEXITY, SIMILAR, TEMPLATE
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping import what_if
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.stored_tickets import COMPLEXITY_GRAPH, read_stored_ticket
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.online_inference import OnlinePredictor
from kgstore.readers.options import DEFAULT_READ_OPTIONS, ReadOptions
from kgstore.readers.tables.table import Table, build_table_from_records
from kgstore.readers.ticket import Ticket
from kgstore.store.generation import Term

SINGLE_TEMPLATE, MENU, MENU_AND_SIMILAR = "template", "menu", "menu and similar"  # the kinds of support
_MAX_SUMMARY_LENGTH = 200

type _TicketMethod = Method[History, Ticket]
type _Queries = tuple[Ticket, ...]  # one ticket, with the graph features of each of the scorer's methods


class ComplexityRecord(PredictionRecord):
    """The predicted complexity class as JSON, with its level: low, medium or high. It always has `calibrated`."""

    level: str


class CriteriaRecord(TypedDict):
    """The rule-based assessment as JSON. The last three keys are present only with `explain`."""

    readability: str
    effort: str
    cognition: str
    perceived: str  # the complexity that the three criteria give
    rows: NotRequired[list[str]]  # the rows of the decision tables that applied
    text: NotRequired[str]  # the cleaned text, which the offsets in `matches` refer to
    matches: NotRequired[list[MatchRecord]]


class SimilarTicketRecord(PredictionRecord):
    """A similar ticket as JSON."""

    summary: str
    status: str | None
    template: str | None
    resolution: str | None


@final
class TriageAnswer(TypedDict):
    """The triage of one ticket as JSON. `reason` explains the kind of `support`, and `notes` are caveats."""

    id: str | None
    support: str
    reason: str
    notes: list[str]
    complexity: ComplexityRecord
    criteria: CriteriaRecord
    templates: list[PredictionRecord]
    similar: list[SimilarTicketRecord]  # solved tickets
    open_duplicates: list[SimilarTicketRecord]


@final
class TriageError(TypedDict):
    """The JSON answer for a table row that cannot be triaged."""

    id: str
    error: str


@dataclass(frozen=True)
class Triage:
    """The triage of one ticket. See `TriageAnswer`, which is its JSON form."""

    assessment: Assessment
    complexity: Prediction
    level: str
    support: str
    reason: str
    templates: Sequence[Prediction]
    similar: Sequence[Prediction]
    open_duplicates: Sequence[Prediction]


class _ScoredTicket(NamedTuple):
    assessment: Assessment
    rankings: tuple[PortableRanking | None, ...]  # one for each of the scorer's methods


class _TicketScorer:
    """The methods for complexity, templates and similar tickets. It needs no store, so a worker can run it."""

    def __init__(self, complexity_method: _TicketMethod, *other_methods: _TicketMethod | None) -> None:
        self.methods = (complexity_method, *other_methods)
        # Sharing the method's assessor shares its cache.
        assessor = getattr(complexity_method, "assessor", None)
        self._assessor = assessor or Assessor(complexity_method.fitted.meta["rulebook"])

    def __reduce__(self) -> tuple[type[Self], tuple[_TicketMethod | None, ...]]:
        return type(self), self.methods

    def score_tickets(self, top: int, evidence: EvidenceSelection, tickets: Sequence[_Queries]) -> list[_ScoredTicket]:
        """Assess each of `tickets`, and rank its most probable complexity and its `top` templates and neighbours."""
        rankings_by_method = (
            rank_batch(method, depth, evidence, queries) if method else [None] * len(tickets)
            for method, depth, queries in zip(self.methods, (1, top, top), zip(*tickets, strict=True), strict=True)
        )
        return [
            _ScoredTicket(self._assessor.assess_text(clean_text(queries[0].text)), rankings)
            for queries, rankings in zip(tickets, zip(*rankings_by_method, strict=True), strict=True)
        ]


class Triager:
    """Triage tickets with the models of `predictor`. Without a model or a store, complexity comes from the rulebook.

    `notes` has the caveats that apply to every answer, such as a missing model.
    """

    def __init__(self, predictor: OnlinePredictor | None) -> None:
        self._predictor = predictor
        self.notes: list[str] = []
        complexity_method = self._load_method(COMPLEXITY) or self._build_rule_method()
        self._complexity_model = complexity_method.fitted
        template_method, similar_method = self._load_method(TEMPLATE), self._load_method(SIMILAR)
        self._similar_method = similar_method and separate_open_tickets(similar_method)
        self._scorer = _TicketScorer(complexity_method, template_method, self._similar_method)

    @cached_property
    def read_options(self) -> ReadOptions:
        """The options with which the store's tickets were loaded, and with which new ones are read."""
        return get_input_options(self._predictor.generation, TICKETS) if self._predictor else DEFAULT_READ_OPTIONS

    def triage_input(self, tickets: Table | str, explain: bool, top: int) -> list[TriageAnswer | TriageError]:
        """Triage `tickets`, a table or one ticket's text, with `top` templates and similar tickets for each."""
        if isinstance(tickets, str):
            return [self._triage_ticket(build_text_ticket(tickets, self.read_options), explain, top)]
        return [
            TriageError(id=row_id, error=str(triage))
            if isinstance(triage, InputError)
            else self._format_answer(row_id, triage, explain)
            for row_id, triage in self.triage_rows(tickets, top, ALL_EVIDENCE if explain else NO_EVIDENCE)
        ]

    def triage_stored_ticket(self, iri: str) -> TriageAnswer:
        """Triage the stored ticket `iri`, with evidence."""
        if not (ticket := self._read_ticket(iri)):
            raise InputError(f"<{iri}> is not a stored ticket.")
        answer = self._triage_ticket(ticket, True, DEFAULT_MENU_SIZE)
        if ticket.template or ticket.complexity or ticket.effort or ticket.reviewed_values:
            answer["notes"].append("This ticket has an outcome of its own, which the models may have learned.")
        return answer

    def triage_rows(
        self, table: Table, top: int, evidence: EvidenceSelection
    ) -> Iterator[tuple[str, Triage | InputError]]:
        """Yield the id (or else the number) of each row of `table`, with its triage or its error.

        Batches of rows are scored in parallel. `evidence` selects the evidence that the workers compute and send back.
        """
        if not (rows := self._read_rows(table)):
            raise InputError("The table holds no ticket.")
        validate_top(top)
        rows = [
            (row_id, InputError(NO_TEXT_MESSAGE) if isinstance(row, Ticket) and not clean_text(row.text) else row)
            for row_id, row in rows
        ]
        queries = self._attach_graph([row for _, row in rows if isinstance(row, Ticket)])
        scores = map_batches(
            partial(self._scorer.score_tickets, top, evidence),
            queries,
            is_parallel=not self._predictor or self._predictor.is_parallel,
        )
        results = zip(queries, scores, strict=True)
        for row_id, row in rows:
            yield row_id, self._build_triage(*next(results), top) if isinstance(row, Ticket) else row

    def read_resolution(self, similar: Prediction) -> str | None:
        """Read the shortened resolution of the past ticket that `similar` predicts."""
        term = self._predictor and self._predictor.generation.get_fact_value(similar.term, KG.resolution)  # type: ignore[arg-type]
        return shorten_resolution(getattr(term, "value", None))

    def _read_rows(self, table: Table) -> list[tuple[str, Ticket | InputError]]:
        """Read each row of `table` as a new ticket or, if it has an "@id", as a stored one with values replaced."""
        if not self._predictor or what_if.ID_KEY not in table.headers:
            return parse_ticket_rows(table, self.read_options)
        rows: list[tuple[str, Ticket | InputError]] = []
        for position, record in enumerate(what_if.list_table_records(table), 1):
            ticket: Ticket | InputError
            try:
                if isinstance(record, InputError):
                    ticket = record
                elif what_if.ID_KEY in record:
                    ticket = what_if.build_modified_ticket(self._predictor.generation, record)
                else:
                    [(_, ticket)] = parse_ticket_rows(build_table_from_records([(position, record)]), self.read_options)
            except InputError as error:
                ticket = error
            rows.append((what_if.get_record_id(record, position), ticket))
        return rows

    def _attach_graph(self, tickets: Sequence[Ticket]) -> list[_Queries]:
        queries_by_method = (
            method.attach_graph(self._predictor.generation, tickets) if method and self._predictor else tickets
            for method in self._scorer.methods
        )
        return list(zip(*queries_by_method, strict=True))

    def _load_method(self, spec: TaskSpec) -> _TicketMethod | None:
        """Return the trained method of the task `spec`, or None. Add a note if it is missing."""
        if self._predictor and spec.task.has_facts(self._predictor.generation):
            try:
                return self._predictor.get_model(spec).method
            except NotTrainedError as error:
                self.notes.append(str(error))
                return None
        if spec is not COMPLEXITY:
            self.notes.append(f"No {'templates' if spec is TEMPLATE else 'past tickets'} are loaded.")
        return None

    def _build_rule_method(self) -> RuleTableComplexity:
        rulebook = load_rulebook(self._predictor.generation) if self._predictor else load_default_rulebook()
        return RuleTableComplexity(RuleTableComplexity.fit(History([], [], rulebook=rulebook), {}))

    def _triage_ticket(self, ticket: Ticket, explain: bool, top: int) -> TriageAnswer:
        validate_top(top)
        rejected_count = 0  # ranked in addition, so that `top` predictions remain after filtering
        if self._predictor:
            slots = (_build_slot(ticket, predicate) for predicate in (KG.template, *SIMILAR.predicates))
            rejected_count = max(len(self._predictor.rejections.get_rejected_values(slot)) for slot in slots)
        (queries,) = self._attach_graph([ticket])
        (scored,) = self._scorer.score_tickets(top + rejected_count, NO_EVIDENCE, [queries])
        return self._format_answer(ticket.id, self._build_triage(queries, scored, top), explain)

    def _build_triage(self, queries: _Queries, scored: _ScoredTicket, top: int) -> Triage:
        ticket = queries[0]
        (complexity,), templates, neighbours = (
            adjust_ranking(method.fitted, ranking.bind_method(method, query), is_open=bool(ticket.iri))
            if method and ranking
            else ()
            for method, query, ranking in zip(self._scorer.methods, queries, scored.rankings, strict=True)
        )
        rankings = {KG.template: templates, **self._split_neighbours(neighbours)}
        templates, similar, open_duplicates = (
            self._filter_ranking(_build_slot(ticket, predicate), rankings.get(predicate, ()))[:top]
            for predicate in (KG.template, KG.similarTo, KG.possibleDuplicate)
        )
        level = self._complexity_model.meta["levels"].get(complexity.value, complexity.value)
        support, reason = self._choose_support(level, templates)
        templates = templates[:1] if support == SINGLE_TEMPLATE else templates
        return Triage(scored.assessment, complexity, level, support, reason, templates, similar, open_duplicates)

    def _split_neighbours(self, neighbours: Sequence[Prediction]) -> dict[NamedNode, list[Prediction]]:
        """Group `neighbours` into solved and open tickets, by their present state if it changed since training."""
        rankings = split_ranking(self._similar_method, neighbours)
        if not self._predictor or not neighbours or not self._is_similar_model_stale:
            return rankings
        generation, previously_open = self._predictor.generation, rankings.get(KG.possibleDuplicate, [])
        rankings = {KG.similarTo: [], KG.possibleDuplicate: []}
        for prediction in sorted(neighbours, key=lambda prediction: -prediction.confidence):
            ticket = NamedNode(prediction.term.value)
            has_state = prediction in previously_open or generation.has_fact(ticket, KG.status)
            is_open = has_state and Quad(ticket, KG.open, Literal(True), COMPLEXITY_GRAPH) in generation.rdf
            rankings[KG.possibleDuplicate if is_open else KG.similarTo].append(prediction)
        return rankings

    @cached_property
    def _is_similar_model_stale(self) -> bool:
        return bool(self._predictor and self._predictor.get_model(SIMILAR).card.is_stale(self._predictor.generation))

    def _filter_ranking(self, slot: Slot | None, ranking: Sequence[Prediction]) -> list[Prediction]:
        """Drop the predictions that a reviewer rejected, and those of resources that were removed since training."""
        if not self._predictor:
            return []
        predictions = self._predictor.rejections.filter_ranking(slot, ranking)
        return [prediction for prediction in predictions if self._is_stored(prediction.term)]

    def _choose_support(self, level: str, templates: Sequence[Prediction]) -> tuple[str, str]:
        """Return the kind of support for a ticket of complexity `level`, and a sentence that gives the reason."""
        threshold = self._complexity_model.meta["rulebook"]["thresholds"]["single_template"]
        has_single_template = bool(templates) and templates[0].confidence >= threshold
        if has_single_template and not self._complexity_model.calibrated:
            return SINGLE_TEMPLATE, "One template fits. The complexity is uncalibrated, so it does not decide."
        if level == "high":
            return MENU_AND_SIMILAR, "Complexity is high: look at the similar tickets, then choose from the menu."
        if not templates:
            return MENU, f"Complexity is {level}, but there is no template to offer."
        if level == "medium":
            return MENU, "Complexity is medium: choose from the menu."
        if not has_single_template:
            return MENU, f"Complexity is low, but no template has the confidence {threshold:g} to stand alone."
        return SINGLE_TEMPLATE, "Complexity is low, and one template fits."

    def _format_answer(self, ticket_id: str, triage: Triage, explain: bool) -> TriageAnswer:
        assessment = triage.assessment
        criteria: CriteriaRecord = {
            "readability": assessment.criteria.readability,
            "effort": assessment.criteria.effort,
            "cognition": assessment.criteria.cognition,
            "perceived": assessment.perceived_complexity,
        }
        if explain:
            rows = list(map(str, assessment.rows))
            criteria |= {"rows": rows, "text": assessment.text, "matches": assessment.locate_matches()}
        notes = list(self.notes)
        if not assessment.matches:
            notes.append("No word matched the lexicons, which are English, so the criteria say little.")
        if len(assessment.text) >= MAX_TEXT_LENGTH:
            notes.append(f"Only the first {MAX_TEXT_LENGTH:,} characters were read.")
        return {
            "id": ticket_id or None,
            "support": triage.support,
            "reason": triage.reason,
            "notes": notes,
            "complexity": {
                **triage.complexity.as_json(explain),
                "level": triage.level,
                "calibrated": self._complexity_model.calibrated,
            },
            "criteria": criteria,
            "templates": [prediction.as_json(explain) for prediction in triage.templates],
            "similar": [self._format_similar(prediction, explain) for prediction in triage.similar],
            "open_duplicates": [self._format_similar(prediction, explain) for prediction in triage.open_duplicates],
        }

    def _format_similar(self, similar: Prediction, explain: bool) -> SimilarTicketRecord:
        ticket = self._read_ticket(similar.term.value) or Ticket("")
        return {
            **similar.as_json(explain),
            "summary": clean_text(ticket.text).partition("\n")[0][:_MAX_SUMMARY_LENGTH],
            "status": ticket.status,
            "template": ticket.reviewed_values.get("template", ticket.template),
            "resolution": shorten_resolution(ticket.resolution),
        }

    @cached_property
    def _is_stored(self) -> Callable[[Term], bool]:
        assert self._predictor
        return lru_cache(1 << 16)(partial(self._predictor.generation.has_fact, predicate=RDF.type))

    def _read_ticket(self, iri: str) -> Ticket | None:
        return read_stored_ticket(self._predictor.generation, iri) if self._predictor else None


def _build_slot(ticket: Ticket, predicate: NamedNode) -> Slot | None:
    return Slot(NamedNode(ticket.iri), predicate) if ticket.iri else None
