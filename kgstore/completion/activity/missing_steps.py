"""Predicting the steps that a finished process model lacks, because other models have them in the same position.

Support is counted in *families*, which are groups of near-duplicate models. The confidence is calibrated by deleting
one step from a model, and counting how often a proposal restores it. It is therefore the probability of being correct
if each model lacks exactly one step.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.holdout import remove_unnamed_nodes
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.completion.activity.rule_evidence import MAX_NAMED_MODELS, format_model_list
from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.prediction import Evidence, Prediction, RankedSlot, Rule, Slot
from kgstore.mapping.vocabulary import KG, KG_PREFIX
from kgstore.text.messages import quote_name

# The shapes of a `_Position`. Each has its own calibration curves.
_BETWEEN, _ALTERNATIVE, _END = "between", "beside", "last"

_MIN_CONFIDENCE = 0.1
_MIN_SUPPORTING_FAMILIES = 2
_MAX_PROPOSALS = 3  # for one position
_MAX_SUCCESSORS = 12  # a node with more is skipped: its cost is quadratic, and its proposals are uninformative
_MAX_DELETIONS = 2000  # for calibration


class _Position(NamedTuple):
    """Where a step can be inserted after a node labelled `source`.

    It is between that node and its successor labelled `target`, or an alternative to that successor, or at the end of
    a path (then `target` is empty).
    """

    shape: str
    source: str
    target: str


class _Proposal(NamedTuple):
    """A step to insert. Proposals sort by `estimate`, an uncalibrated probability."""

    estimate: float
    position: _Position
    label: str
    successor: int  # the node with the label `position.target`; at the end of a path, the last node itself


class _FrequentStep(NamedTuple):
    label: str
    supporting_families: set[int]  # those that have the label in the position
    position_families: set[int]  # those that have the position


class _PositionCounts:
    """The models that have each position, and those that have a particular step in it."""

    def __init__(self, statistics: RepositoryStatistics) -> None:
        self._statistics = statistics
        # Both list a model once for each of its nodes that qualifies.
        self._models_with_step: defaultdict[_Position, defaultdict[str, list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._models_with_position: defaultdict[_Position, list[int]] = defaultdict(list)
        # The stored nodes that lead to the position's target both directly and through the step, and so count twice.
        self._double_counts: Counter[tuple[_Position, str]] = Counter()
        self._get_frequent_steps = cache(self._find_frequent_steps)
        for model, graph in enumerate(statistics.graphs):
            for node, name in enumerate(graph.names):
                if name is not None:
                    self._count_node(model, graph, node, name)

    def propose_steps(self, graph: ModelGraph, node: int, family: int) -> list[_Proposal]:
        """Return the steps that may be missing after `node`, best first. The graph's `family` is no support."""
        name, successors = graph.names[node], graph.successors[node]
        if name is None or len(successors) > _MAX_SUCCESSORS or any(graph.names[other] is None for other in successors):
            return []
        positions = [
            (_Position(shape, name, graph.names[successor] or ""), successor)
            for successor in successors
            for shape in (_BETWEEN, _ALTERNATIVE)
        ]
        proposals = []
        for position, successor in positions or [(_Position(_END, name, ""), node)]:
            for label, *family_sets in self._get_frequent_steps(position):
                support, body_count = (len(families) - (family in families) for families in family_sets)
                if support >= _MIN_SUPPORTING_FAMILIES and label not in graph.names:
                    novelty = 1 - self._statistics.compute_max_similarity(label, graph) ** 2
                    proposals.append(_Proposal(novelty * support / (body_count + 1), position, label, successor))
        best_by_label = {proposal.label: proposal for proposal in sorted(proposals)}
        return sorted(best_by_label.values(), reverse=True)

    def explain_proposal(self, graph: ModelGraph, node: int, proposal: _Proposal) -> Evidence:
        """Cite the rule behind `proposal`, counted as its SPARQL counts it."""
        statistics, position, label = self._statistics, proposal.position, proposal.label
        supporting_models = self._models_with_step[position][label]
        support, body_count = (
            sum(len(statistics.copies[model]) for model in models)
            for models in (supporting_models, self._list_models_with_position(position, label))
        )
        body_count -= self._double_counts[position, label]
        rule, sentence = _build_rule(position, label, support, body_count, statistics.label_iris)
        graphs_by_family = {statistics.families[model]: statistics.graphs[model] for model in supporting_models}
        examples = list(graphs_by_family.values())[:MAX_NAMED_MODELS]
        return Evidence(
            f"{sentence} {format_model_list([example.title for example in examples])}",
            rules=(rule,),
            groundings=tuple(dict.fromkeys((graph.node_iris[node], graph.node_iris[proposal.successor]))),
            precedents=tuple(example.iri or "" for example in examples),
        )

    def _count_node(self, model: int, graph: ModelGraph, node: int, name: str) -> None:
        successors = [(successor, label) for successor in graph.successors[node] if (label := graph.names[successor])]
        labels = {label for _, label in successors}
        self._models_with_position[_Position(_END, name, "")].append(model)
        steps = {(_Position(_END, name, ""), label) for label in labels}
        for label in labels:
            self._models_with_position[_Position(_ALTERNATIVE, name, label)].append(model)
            steps.update((_Position(_ALTERNATIVE, name, label), other) for other in labels if other != label)
        for successor, label in successors:
            targets = filter(None, (graph.names[other] for other in graph.successors[successor]))
            steps.update((_Position(_BETWEEN, name, target), label) for target in targets)
        for position, label in steps:
            self._models_with_step[position][label].append(model)
            if position.shape == _BETWEEN and position.target in labels:
                self._double_counts[position, label] += len(self._statistics.copies[model])

    def _list_models_with_position(self, position: _Position, label: str) -> list[int]:
        if position.shape == _BETWEEN:  # the source leads to the target directly, or through `label`
            direct_models = self._models_with_position.get(position._replace(shape=_ALTERNATIVE), [])
            return direct_models + self._models_with_step[position][label]
        return self._models_with_position[position]

    def _find_frequent_steps(self, position: _Position) -> list[_FrequentStep]:
        get_families = self._statistics.get_families
        families = {label: get_families(models) for label, models in self._models_with_step.get(position, {}).items()}
        return [
            _FrequentStep(label, families[label], get_families(self._list_models_with_position(position, label)))
            for label in sorted(families, key=lambda label: (-len(families[label]), label))[:_MAX_PROPOSALS]
            if len(families[label]) >= _MIN_SUPPORTING_FAMILIES
        ]


def predict_missing_steps(statistics: RepositoryStatistics, seed: int) -> Iterator[RankedSlot]:
    """Yield a `kg:mayBeFollowedBy` ranking for each stored node after which a step is probably missing."""
    counts = _PositionCounts(statistics)
    calibration = Calibration.fit(list(_run_deletion_trials(statistics, counts, seed)))

    def compute_confidence(proposal: _Proposal) -> float:
        return float(calibration.confidences(np.array([proposal.estimate]), proposal.position.shape)[0])

    for copies, family in zip(statistics.copies, statistics.families, strict=True):
        for node in range(len(copies[0].names)):
            ranking = sorted(
                (
                    (confidence, proposal)
                    for proposal in counts.propose_steps(copies[0], node, family)
                    if (confidence := compute_confidence(proposal)) >= _MIN_CONFIDENCE
                ),
                reverse=True,
            )
            for graph in copies if ranking else ():
                predictions = [
                    Prediction(
                        proposal.label,
                        NamedNode(statistics.label_iris[proposal.label]),
                        confidence,
                        partial(counts.explain_proposal, graph, node, proposal),
                        calibration.is_fitted,
                    )
                    for confidence, proposal in ranking
                ]
                yield Slot(NamedNode(graph.node_iris[node]), KG.mayBeFollowedBy), predictions


def _run_deletion_trials(statistics: RepositoryStatistics, counts: _PositionCounts, seed: int) -> Iterator[Trial]:
    """Delete one step at a time from each family's representative, and yield a trial for every proposal."""
    rng = np.random.default_rng(seed)
    representatives = rng.permutation(sorted(set(statistics.families)))[:_MAX_DELETIONS].tolist()
    for representative in representatives:
        original = remove_unnamed_nodes(statistics.graphs[representative])
        for deleted in rng.permutation(len(original.names))[: _MAX_DELETIONS // len(representatives)].tolist():
            if original.names[deleted] in original.reviewed_names:
                continue
            graph = Draft.from_masked_node(original, deleted).graph.bypass_unnamed_nodes()
            for node in range(len(graph.names)):
                for proposal in counts.propose_steps(graph, node, representative):
                    is_correct = proposal.label == original.names[deleted] and deleted in original.successors[node]
                    yield Trial(np.array([proposal.estimate]), np.array([is_correct]), proposal.position.shape)


def _build_rule(
    position: _Position, label: str, support: int, body_count: int, label_iris: Mapping[str, str]
) -> tuple[Rule, str]:
    """Return the rule that `label` may be missing in `position`, and a sentence that states its counts."""
    source, target, step = (quote_name(name) for name in (position.source, position.target, label))
    head_iri = f"<{label_iris[label]}>"
    # SPARQL patterns over ?step: `body` finds the nodes that the rule applies to, `counted` those in `body_count`.
    # The event types of logs have labels too, and `kg:inProcess` excludes them.
    has_source = f"?step kg:hasLabel <{label_iris[position.source]}> ; kg:inProcess ?process"
    has_step = f"?step kg:followedBy ?missing . ?missing kg:hasLabel {head_iri}"
    if position.shape == _END:
        body, counted = f"{has_source} . FILTER NOT EXISTS {{ ?step kg:followedBy ?next }}", has_source
        text = f"Where a model ends with {source}, {step} may be missing after it."
        sentence = (
            f"This path ends with {source}. In {support:,} of {body_count:,} places, {step} comes right after it."
        )
    else:
        leads_to_target = f"kg:followedBy ?next . ?next kg:hasLabel <{label_iris[position.target]}>"
        body = counted = f"{has_source} . ?step {leads_to_target}"
        if position.shape == _BETWEEN:
            has_step += f" . ?missing {leads_to_target}"
            counted = f"{{ {body} }} UNION {{ {has_source} . {has_step} }}"
        location = "between them" if position.shape == _BETWEEN else f"as another way on from {source}"
        text = f"Where {source} is followed by {target}, {step} may be missing {location}."
        sentence = f"In {support:,} of {body_count:,} places where {source} leads to {target}, {step} comes {location}."
    rule = Rule(
        text=text,
        # A stored rule is identified by its query, and two shapes share a body.
        sparql=f"{KG_PREFIX}# Position: {position.shape}\n"
        f"CONSTRUCT {{ ?step kg:mayBeFollowedBy {head_iri} }}\nWHERE {{\n  {body}\n}}",
        support=support,
        body_count=body_count,
        count_sparql=f"{KG_PREFIX}SELECT ?support ?bodyCount WHERE {{\n"
        f"  {{ SELECT (COUNT(DISTINCT ?step) AS ?bodyCount) WHERE {{ {counted} }} }}\n"
        f"  {{ SELECT (COUNT(DISTINCT ?step) AS ?support) WHERE {{ "
        f"{has_source if position.shape == _BETWEEN else counted} . {has_step} }} }}\n}}",
    )
    return rule, sentence
