"""Materialisation: serialising the rankings of any task as RDF, and publishing them as the task's run.

A *run* is the set of predictions that one `complete` stores for one task. The run, its predictions, their evidence and
the rules that they cite go into the predictions graph. A prediction whose confidence reaches the threshold is also
written as a plain triple into the inferred graph, unless it is a number with an interval.
Nodes are handled as N-Triples text, such as "<IRI>", for speed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pyoxigraph import Literal, NamedNode

from kgstore.completion.prediction import Evidence, Prediction, RankedSlot, Rule, Slot
from kgstore.mapping import iris
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.ntriples import Statement, format_string
from kgstore.mapping.vocabulary import INFERRED_GRAPH, KG, PREDICTIONS_GRAPH, PROV, RDF, RDFS, SH
from kgstore.predictions.archived_predictions import apply_decisions, publish_run
from kgstore.predictions.model_store import Model
from kgstore.predictions.online_metrics import OnlineMetrics, reset_run_metrics
from kgstore.predictions.rejections import RejectionFilter
from kgstore.predictions.run_provenance import describe_run
from kgstore.predictions.run_record import RunRecord, write_run_record
from kgstore.predictions.slot_ownership import SlotOwnership
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.predictions.thresholds import InferenceCriterion
from kgstore.store import Generation, Transaction
from kgstore.store.quad_block import QuadBlock, compress_blocks
lazy from kgstore.completion.drift import adjust_ranking

_LINE_END = f" {PREDICTIONS_GRAPH} .\n"


@dataclass(frozen=True)
class RunChanges:
    """How a run differs from the previous run of its task."""

    new_slot_count: int  # slots of which the previous run had none of the predictions
    changed_slot_count: int  # other slots whose top prediction changed
    online_metrics: OnlineMetrics  # as the previous run left them

    def as_json(self) -> dict[str, float]:
        """Return the JSON form, with the totals of the online metrics."""
        total = self.online_metrics.total
        return {
            "new_gaps": self.new_slot_count,
            "changed_gaps": self.changed_slot_count,
            "checked": total.count,
            "correct": total.correct_count,
            "expected_correct": total.expected_correct_count,
        }


class Run:
    """The compressed quads of the `rankings` that `model` computed on `generation`, ready to be published.

    `criterion` selects the inferred triples, and `key` is the result of `compute_run_key`.
    """

    def __init__(
        self,
        generation: Generation,
        model: Model,
        rankings: Iterable[RankedSlot],
        criterion: InferenceCriterion,
        key: str,
    ) -> None:
        self._generation = generation
        self._task = model.card.task
        self._fitted = model.method.fitted
        self._criterion = criterion
        self._inferable: list[tuple[float, bool, str]] = []  # the confidence, whether it is calibrated, and the triple
        self._previous_run = StoredPredictions(generation)
        self._pending_lines: list[str] = []
        self._confidences: dict[str, float] = {}  # by prediction node
        self._rule_nodes: dict[Rule, str] = {}
        self._slot_counts: Counter[str] = Counter()  # by predicate IRI
        self._uncalibrated_count = self._new_slot_count = self._changed_slot_count = 0
        self._run_node = self._mint_node("run", self._task, self._task, generation.manifest.token)
        for node, statements in describe_run(generation, model, self._run_node):
            self._write_statements(node, statements)
        self._blocks = compress_blocks(self._iter_blocks(rankings))
        threshold, inferred_count, expected_precision = self._write_inferred_triples()
        self._blocks += compress_blocks([self._flush_lines()])
        self.record = RunRecord(
            key,
            self._fitted.quality,
            self._slot_counts,
            len(self._confidences),
            inferred_count,
            self._uncalibrated_count,
            None if criterion.precision is None else threshold,
            expected_precision,
        )

    def publish(self, transaction: Transaction) -> RunChanges:
        """Replace the task's previous run, and apply the decisions that were made while this one was computed."""
        publish_run(transaction, self._task, self._blocks, self._confidences)
        write_run_record(transaction, self._task, self.record)
        source_id = self._generation.manifest.id
        decisions = StoredDecisions(transaction) if transaction.manifest.id > source_id + 1 else ()
        slots = {(decision.subject, decision.predicate) for decision in decisions if decision.generation > source_id}
        apply_decisions(transaction, slots)
        return RunChanges(self._new_slot_count, self._changed_slot_count, reset_run_metrics(transaction, self._task))

    def _iter_blocks(self, rankings: Iterable[RankedSlot]) -> Iterator[QuadBlock]:
        yield self._flush_lines()
        for slot, predictions in rankings:
            if predictions:
                self._write_ranking(slot, predictions)
                yield self._flush_lines()

    def _flush_lines(self) -> QuadBlock:
        lines, self._pending_lines = self._pending_lines, []
        return QuadBlock.from_text("".join(lines))

    def _write_inferred_triples(self) -> tuple[float, int, float | None]:
        """Select the threshold and write what reaches it. Return it, the triple count and their expected precision."""
        precision = self._criterion.precision
        candidates = [row for row in self._inferable if row[1] or precision is None]
        held_out_count = self._fitted.quality.get("held_out", len(candidates))
        threshold = self._criterion.select_threshold((confidence for confidence, _, _ in candidates), held_out_count)
        inferred = [row for row in candidates if row[0] >= threshold]
        self._write_statements(
            self._run_node,
            [
                (KG.threshold, Literal(threshold)),
                (KG.targetPrecision, Literal(float(precision)) if precision else None),
            ],
        )
        self._pending_lines += [f"{triple} {INFERRED_GRAPH} .\n" for _, _, triple in inferred]
        self._inferable.clear()
        is_known = inferred and all(is_calibrated for _, is_calibrated, _ in inferred)
        return threshold, len(inferred), fmean(confidence for confidence, _, _ in inferred) if is_known else None

    def _write_ranking(self, slot: Slot, predictions: Sequence[Prediction]) -> None:
        triples = [_format_triple(slot, prediction) for prediction in predictions]
        nodes = [self._mint_node("prediction", "", self._task, *triple) for triple in triples]
        self._slot_counts[slot.predicate.value] += 1
        self._count_changes(nodes)
        is_slot_empty = slot.is_empty(self._generation)
        predictions = adjust_ranking(self._fitted, predictions, is_slot_empty)
        for rank, (prediction, triple, node) in enumerate(zip(predictions, triples, nodes, strict=True), 1):
            if node in self._confidences:  # the same triple was predicted from its other end
                continue
            self._confidences[node] = round(float(prediction.confidence), 6)
            self._uncalibrated_count += not prediction.calibrated
            evidence_node = node[:-1] + "/evidence>"
            self._write_statements(
                node,
                [
                    (RDF.type, KG.Prediction),
                    (RDF.type, RDF.Statement),
                    *zip((RDF.subject, RDF.predicate, RDF.object), triple, strict=True),
                    (KG.confidence, Literal(self._confidences[node])),
                    (KG.calibrated, None if prediction.calibrated else Literal(False)),
                    (KG.rank, Literal(rank)),
                    (PROV.wasGeneratedBy, self._run_node),
                    (KG.evidence, evidence_node),
                    (KG.awaitsFact, Literal(True) if is_slot_empty and rank == 1 else None),  # for the online metrics
                ],
            )
            self._write_evidence(evidence_node, prediction.evidence)
            if interval := prediction.interval:
                bounds = {KG.lowerBound: interval.lower_bound, KG.upperBound: interval.upper_bound}
                self._write_statements(node, [(name, Literal(float(bound))) for name, bound in bounds.items()])
            else:
                self._inferable.append((self._confidences[node], prediction.calibrated, " ".join(triple)))

    def _count_changes(self, nodes: Sequence[str]) -> None:
        """Compare one slot's ranking with the previous run. A prediction's IRI depends only on its task and triple."""
        previous_ranks = (self._previous_run.get_value(NamedNode(node[1:-1]), KG.rank) for node in nodes)
        if (top_rank := next(previous_ranks)) is None and not any(previous_ranks):
            self._new_slot_count += 1
        elif top_rank is None or (top_rank.value != "1" and nodes[0] not in self._confidences):
            self._changed_slot_count += 1

    def _write_evidence(self, node: str, evidence: Evidence) -> None:
        rule_nodes = [self._rule_nodes.get(rule) or self._write_rule(rule) for rule in evidence.rules]
        self._write_statements(
            node,
            [
                (RDF.type, KG.Evidence),
                (RDFS.comment, format_string(evidence.sentence)),
                *((KG.strongestRule, rule_node) for rule_node in rule_nodes[:1]),
                *((KG.rule, rule_node) for rule_node in rule_nodes),
                *((KG.grounding, NamedNode(iri)) for iri in evidence.groundings),
                *((KG.precedent, NamedNode(iri)) for iri in evidence.precedents),
                *evidence.details,
            ],
        )

    def _write_rule(self, rule: Rule) -> str:
        node = self._rule_nodes[rule] = self._mint_node("rule", "", self._task, rule.sparql)
        self._write_statements(
            node,
            [
                (RDF.type, KG.Rule),
                (RDFS.label, format_string(rule.text)),
                (KG.support, Literal(int(rule.support))),
                (KG.bodyCount, Literal(int(rule.body_count))),
                (SH.construct, format_string(rule.sparql)),
                (KG.countQuery, rule.count_sparql and format_string(rule.count_sparql)),
                (PROV.wasGeneratedBy, self._run_node),
            ],
        )
        return node

    def _write_statements(self, subject: str, statements: list[Statement]) -> None:
        self._pending_lines += [
            f"{subject} {predicate} {value}{_LINE_END}" for predicate, value in statements if value is not None
        ]

    def _mint_node(self, kind: str, hint: str, *identity: str) -> str:
        return f"<{iris.mint_iri(self._generation.manifest.base, kind, hint, *identity)}>"


def materialise_run(
    generation: Generation,
    model: Model,
    rank_slots: Callable[[int], Iterable[RankedSlot]],
    ownership: SlotOwnership,
    top: int,
    criterion: InferenceCriterion,
    key: str,
) -> Run:
    """Build a `Run` from the best `top` predictions of each slot that no reviewer rejected and no other task owns.

    `rank_slots` takes the number of candidates to rank, and yields each of the task's slots with its ranking.
    """
    rejections = RejectionFilter(generation)
    rankings = ownership.filter_slots(rank_slots(top + rejections.count_max_rejections(model.card.task)))
    filtered = ((slot, rejections.filter_ranking(slot, predictions)[:top]) for slot, predictions in rankings)
    run = Run(generation, model, filtered, criterion, key)
    run.record = replace(run.record, ceded_predicates=ownership.ceded_predicates)
    return run


def _format_triple(slot: Slot, prediction: Prediction) -> tuple[str, str, str]:
    subject, value = (prediction.term, slot.known) if slot.inverse else (slot.known, prediction.term)
    return str(subject), str(slot.predicate), str(value)
