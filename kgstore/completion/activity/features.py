"""Candidate generation and feature extraction for the ranker.

For a *draft* (a process model whose *target* node needs a label), `FeatureExtractor.find_precedents` retrieves the
stored nodes that resemble the target. `FeatureExtractor.build_candidates` weights those precedents with the attention
network, and returns the candidate labels with one feature row each.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.attention import (
    FUZZY_HEAD,
    AttentionExample,
    build_example,
    compute_attention,
    decode_features,
)
from kgstore.completion.activity.candidates import (
    POOLED_FEATURE_COUNT,
    POOLED_SCORE,
    TEXT_FEATURE_COUNT,
    USAGE_FEATURE_COUNT,
    RepeatedLabel,
    RepeatFeatures,
    compute_ngram_expectations,
    compute_text_features,
    compute_usage_features,
    find_repeated_labels,
    pool_attention,
)
from kgstore.completion.activity.composition import ActionPredictor, ComposedLabel, CompositionFeatures, LabelComposer
from kgstore.completion.activity.context import (
    EXACT_COVERAGE,
    DraftContext,
    ShortlistMatch,
    build_context,
    match_shortlist,
)
from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.index import NodeTable, RepositoryIndex, build_node_table
from kgstore.completion.activity.layout import (
    NODE_TABLE_LAYOUT,
    POSTINGS_LAYOUT,
    TEXT_VECTORS_LAYOUT,
    VARIANTS_LAYOUT,
    VOCABULARY_LAYOUT,
)
from kgstore.completion.activity.ngrams import (
    TextVectors,
    Vocabulary,
    build_vocabulary,
    compute_cosines,
    compute_pairwise_cosines,
    encode_texts,
)
from kgstore.completion.activity.precedents import INHERITED_COLUMNS, compute_precedent_features, select_precedents
from kgstore.completion.activity.rule_counts import RULES_PER_LABEL, SHAPE_COUNT
from kgstore.completion.activity.rule_evidence import DraftRules
from kgstore.completion.activity.search import Variants, build_model_postings, find_variants, select_shortlist
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.ml.sparse import RaggedArray
from kgstore.text.labels import compute_label_key

_MAX_POOLED_CANDIDATES = 40
_MAX_RULE_MATCHES = 300  # for each rule body; a confidence from a sample is exact enough for a feature


class _DraftFeatures(NamedTuple):
    """The features that are equal for all candidates of a draft."""

    attention_log_sum: float  # high if good precedents exist
    max_pooled_score: float
    rare_label_attention: float  # on the precedents whose label has a frequency of at most 1
    max_model_coverage: float
    known_label_share: float  # of the draft's nodes
    repeated_label_share: float
    mean_edge_similarity: float  # between the labels at an edge's ends: high if the author keeps the business object
    successor_count: int
    deeper_node_count: int
    node_count: int


_GROUP_SIZES = {
    "attention": POOLED_FEATURE_COUNT,
    "use": USAGE_FEATURE_COUNT,
    "precedent": len(INHERITED_COLUMNS),
    "rules": RULES_PER_LABEL + SHAPE_COUNT,
    "wording": TEXT_FEATURE_COUNT,
    "composed": len(CompositionFeatures._fields),
    "repeat": len(RepeatFeatures._fields),
    "draft": len(_DraftFeatures._fields),
}
# The columns of each group in `Candidates.features`.
FEATURE_GROUP_COLUMNS = {
    group: slice(end - size, end)
    for (group, size), end in zip(_GROUP_SIZES.items(), accumulate(_GROUP_SIZES.values()), strict=True)
}
# The first column of each of these groups is the estimate of one source of candidates.
SOURCE_COLUMNS = [FEATURE_GROUP_COLUMNS[group].start for group in ("attention", "composed", "repeat")]


class RepositoryView(NamedTuple):
    """The statistics of the repository under one weighting of its models, in which 0 masks a model out."""

    model_weights: np.ndarray  # (model_count,)
    label_frequencies: np.ndarray  # (label_count,), the summed model weights of each label's nodes
    is_repeated: np.ndarray  # (label_count,), whether some model has the label twice
    predict_actions: ActionPredictor


class Precedents(NamedTuple):
    """The precedents of a draft. The last three arrays have one row for each."""

    context: DraftContext
    match: ShortlistMatch
    nodes: np.ndarray
    features: np.ndarray
    log_weights: np.ndarray  # of their models


class CachedPrecedents(NamedTuple):
    """A compact copy of a training draft's `Precedents`, so that training retrieves them only once."""

    example: AttentionExample
    nodes: np.ndarray
    match: ShortlistMatch  # its label similarities are empty


class Candidates(NamedTuple):
    """The candidates of a draft: first the repository's `labels`, then the `new_texts` that it lacks."""

    labels: np.ndarray
    new_texts: list[str]
    features: np.ndarray  # float32, (len(labels) + len(new_texts), feature_count)
    strongest_precedents: np.ndarray  # for each of `labels`, an index into the precedents, or -1
    attention: np.ndarray  # (precedent_count, head_count)
    rules: DraftRules
    composed: dict[int, ComposedLabel]  # by row of `features`
    repeats: dict[int, RepeatedLabel]


class FeatureExtractor:
    """Retrieves precedents and computes features, from the arrays of `build_arrays` and from `index`."""

    def __init__(self, fitted: Fitted, index: RepositoryIndex) -> None:
        self.index = index
        # The nodes of `index`, with edges that bypass the unnamed ones.
        self.nodes = NODE_TABLE_LAYOUT.from_stored(NodeTable, fitted.get_arrays("bypassed_nodes"))
        self.composer = LabelComposer(fitted)
        self._vocabulary = VOCABULARY_LAYOUT.from_stored(Vocabulary, fitted.get_arrays("vocabulary"))
        self._label_vectors = TEXT_VECTORS_LAYOUT.from_stored(TextVectors, fitted.get_arrays("label_vectors"))
        self._variants = VARIANTS_LAYOUT.from_stored(Variants, fitted.get_arrays("variants"))
        self._postings = POSTINGS_LAYOUT.from_stored(RaggedArray, fitted.get_arrays("postings"))
        self._ngram_count = len(self._vocabulary.hashes)
        self._depths, self._repeated_nodes = fitted.arrays["depths"], fitted.arrays["repeated_nodes"]
        node_weights = index.model_weights[index.nodes.models[index.nodes.nodes_by_label]]
        label_frequencies = np.add.reduceat(node_weights, index.nodes.label_starts[:-1])
        self._full_view = self._build_view(index.model_weights, label_frequencies)

    @staticmethod
    def build_arrays(index: RepositoryIndex, graphs: Sequence[ModelGraph]) -> Arrays:
        """Build the search structures for `graphs`, the distinct models of `index`."""
        label_names = list(index.label_names)
        vocabulary = build_vocabulary(label_names)
        label_vectors, ngram_count = encode_texts(vocabulary, label_names), len(vocabulary.hashes)
        graphs = [graph.bypass_unnamed_nodes() for graph in graphs]
        nodes = build_node_table(graphs, label_names, index.nodes.copy_counts)
        depths = [
            graph_depths.get(node, 0)
            for graph, graph_depths in zip(graphs, map(ModelGraph.compute_depths, graphs), strict=True)
            for node in range(len(graph.names))
        ]
        previous, current = nodes.nodes_by_label[:-1], nodes.nodes_by_label[1:]
        is_repeat = (nodes.labels[previous] == nodes.labels[current]) & (
            nodes.models[previous] == nodes.models[current]
        )
        return {
            **add_prefix("vocabulary", VOCABULARY_LAYOUT.to_stored(vocabulary)),
            **add_prefix("label_vectors", TEXT_VECTORS_LAYOUT.to_stored(label_vectors)),
            **add_prefix("variants", VARIANTS_LAYOUT.to_stored(find_variants(label_vectors, ngram_count))),
            **add_prefix(
                "postings", POSTINGS_LAYOUT.to_stored(build_model_postings(nodes, label_vectors, ngram_count))
            ),
            **add_prefix("bypassed_nodes", NODE_TABLE_LAYOUT.to_stored(nodes)),
            **LabelComposer.build_arrays(graphs, label_names),
            "depths": np.array(depths, dtype=np.int32),
            "repeated_nodes": current[is_repeat],
        }

    def create_view(self, model_weights: np.ndarray) -> RepositoryView:
        """Return the statistics under `model_weights`. It reads only the models whose weight has changed."""
        index = self.index
        if model_weights is index.model_weights:
            return self._full_view
        frequencies = self._full_view.label_frequencies.astype(np.float64)
        for model in np.flatnonzero(model_weights != index.model_weights).tolist():
            weight_change = float(model_weights[model]) - float(index.model_weights[model])
            np.add.at(frequencies, index.nodes.get_model_labels(model), weight_change)
        # The threshold removes the rounding error that is left of a label whose models are all masked out.
        return self._build_view(model_weights, np.where(frequencies > 1e-4, frequencies, 0).astype(np.float32))

    def find_precedents(self, draft: Draft, view: RepositoryView) -> Precedents:
        """Retrieve the precedents of `draft` from the models that `view` does not mask out."""
        context = build_context(draft, self._vocabulary)
        weights, frequencies = view.model_weights, view.label_frequencies
        proximity = context.nodes.proximity
        models = select_shortlist(self._postings, weights, context.nodes.vectors, proximity + (proximity == 1) + 0.3)
        match = match_shortlist(self.nodes, self._label_vectors, self._ngram_count, weights, models, context.nodes)
        nodes, shortlist_indices = select_precedents(self.nodes, frequencies, context.nodes, match)
        features = compute_precedent_features(
            self.nodes, self._depths, frequencies, context.nodes, match, nodes, shortlist_indices
        )
        return Precedents(context, match, nodes, features, np.log(weights[models[shortlist_indices]]))

    def build_candidates(
        self, draft: Draft, view: RepositoryView, precedents: Precedents, network: Arrays
    ) -> Candidates:
        """Generate the candidates of `draft` and their features. `network` has the attention network's parameters."""
        context, match, frequencies = precedents.context, precedents.match, view.label_frequencies
        precedent_labels = self.nodes.labels[precedents.nodes]
        attention, attention_log_sum = compute_attention(network, precedents.features, precedents.log_weights)
        pooled = pool_attention(
            self._variants, frequencies, precedent_labels, np.exp(precedents.log_weights), attention
        )
        rules = DraftRules(self.index, draft, view.model_weights, _MAX_RULE_MATCHES)
        known_labels = [label for label in rules.draft_labels if label >= 0 and frequencies[label] > 0]
        scores = pooled.features[:, POOLED_SCORE].copy()
        # A label that the draft already has is a candidate only if a stored model, or the draft itself, repeats it.
        scores[[0, *(pooled.label_rows[label] for label in known_labels if not view.is_repeated[label])]] = -1
        best_rows = np.argsort(-scores, kind="stable")[:_MAX_POOLED_CANDIDATES]
        similarities = compute_pairwise_cosines(context.nodes.vectors, self._ngram_count)
        composed = self.composer.compose_labels(Draft(context.graph, draft.target), view.predict_actions)
        repeats = find_repeated_labels(context, similarities)
        generated_texts = [label.text for label in composed] + [label.text for label in repeats]
        labels, new_texts, text_rows = self._merge_candidates(
            pooled.labels[best_rows[scores[best_rows] >= 0]], generated_texts, frequencies
        )

        features = np.zeros((len(labels) + len(new_texts), sum(_GROUP_SIZES.values())), np.float32)
        columns = FEATURE_GROUP_COLUMNS
        label_features, pooled_rows = features[: len(labels)], pooled.label_rows[labels]
        is_pooled = pooled_rows > 0
        strongest = np.where(is_pooled, pooled.strongest_precedents[pooled_rows], -1)
        label_features[:, columns["attention"]] = pooled.features[pooled_rows]
        label_features[:, columns["use"]] = compute_usage_features(
            self.nodes, self._variants, view.model_weights, frequencies, match, labels
        )
        label_features[is_pooled, columns["precedent"]] = precedents.features[strongest[is_pooled]][
            :, INHERITED_COLUMNS
        ]
        label_features[:, columns["rules"]] = rules.get_confidences(labels)
        expectations = compute_ngram_expectations(self._label_vectors, self._ngram_count, precedent_labels, attention)
        label_features[:, columns["wording"]] = compute_text_features(
            self._label_vectors, labels, context.nodes, expectations
        )
        if new_texts:
            features[len(labels) :, columns["wording"]] = compute_text_features(
                encode_texts(self._vocabulary, new_texts),
                np.arange(len(new_texts), dtype=np.int32),
                context.nodes,
                expectations,
            )
        for group, generated_labels in (("composed", composed), ("repeat", repeats)):
            for generated in generated_labels:
                features[text_rows[generated.text], columns[group]] = generated.features
        node_count = max(len(context.node_indices), 1)
        features[:, columns["draft"]] = _DraftFeatures(
            attention_log_sum=attention_log_sum,
            max_pooled_score=scores.max(),
            rare_label_attention=attention[frequencies[precedent_labels] <= 1, FUZZY_HEAD].sum(),
            max_model_coverage=match.coverage[:, EXACT_COVERAGE].max(initial=0),
            known_label_share=len(known_labels) / node_count,
            repeated_label_share=((similarities > 0.99).sum(axis=1) > 1).sum() / node_count,
            mean_edge_similarity=_compute_mean_edge_similarity(context, similarities),
            successor_count=len(context.graph.successors[draft.target]),
            deeper_node_count=context.nodes.deeper_count,
            node_count=node_count,
        )
        return Candidates(
            labels,
            new_texts,
            features,
            strongest,
            attention,
            rules,
            composed={text_rows[label.text]: label for label in composed},
            repeats={text_rows[label.text]: label for label in repeats},
        )

    def mark_correct(self, candidates: Candidates, true_label: int) -> np.ndarray:
        """Return for each of `candidates` whether it equals `true_label`."""
        true_key = compute_label_key(self.index.label_names[true_label])
        is_correct_text = [compute_label_key(text) == true_key for text in candidates.new_texts]
        return np.append(candidates.labels == true_label, is_correct_text) > 0

    def cache_precedents(self, precedents: Precedents, true_label: int) -> CachedPrecedents:
        """Compress the `precedents` of a training draft, and add their relevance to `true_label`."""
        labels, match = self.nodes.labels[precedents.nodes], precedents.match
        similarities = compute_cosines(self._label_vectors, true_label, labels, np.zeros(self._ngram_count, np.float32))
        example = build_example(precedents.features, precedents.log_weights, labels == true_label, similarities)
        compact_match = match._replace(  # empty arrays of the same types, so that no kernel is compiled again
            label_rows=match.label_rows[:0].copy(),
            node_similarities=match.node_similarities[:0].copy(),
            role_similarities=match.role_similarities[:0].copy(),
        )
        return CachedPrecedents(example, precedents.nodes, compact_match)

    def restore_precedents(self, draft: Draft, cached: CachedPrecedents) -> Precedents:
        """Invert `cache_precedents`. The result is sufficient for `build_candidates`, but not for an explanation."""
        context, features = build_context(draft, self._vocabulary), decode_features(cached.example.quantized_features)
        return Precedents(context, cached.match, cached.nodes, features, cached.example.log_weights)

    def _build_view(self, model_weights: np.ndarray, label_frequencies: np.ndarray) -> RepositoryView:
        nodes, is_repeated = self.index.nodes, np.zeros(len(label_frequencies), np.bool_)
        is_repeated[nodes.labels[self._repeated_nodes[model_weights[nodes.models[self._repeated_nodes]] > 0]]] = True
        predict_actions = self.composer.create_action_predictor(model_weights)
        return RepositoryView(model_weights, label_frequencies, is_repeated, predict_actions)

    def _merge_candidates(
        self, labels: np.ndarray, texts: Sequence[str], label_frequencies: np.ndarray
    ) -> tuple[np.ndarray, list[str], dict[str, int]]:
        """Append to `labels` those of `texts` that are labels of the repository.

        Return the extended labels, the remaining texts, and the row of each of `texts` in the concatenation of both.
        """
        label_rows = {label: row for row, label in enumerate(labels.tolist())}
        text_rows, new_texts = {}, []
        for text in texts:
            if (label := self.index.find_label(text)) >= 0 and label_frequencies[label] > 0:
                text_rows[text] = label_rows.setdefault(label, len(label_rows))
            else:
                new_texts.append(text)
        text_rows |= {text: row for row, text in enumerate(new_texts, len(label_rows))}
        return np.array(list(label_rows), dtype=np.int32), new_texts, text_rows


def _compute_mean_edge_similarity(context: DraftContext, similarities: np.ndarray) -> float:
    rows = {node: row for row, node in enumerate(context.node_indices)}
    edges = [
        (rows[source], rows[target]) for source, target in context.graph.edges if source in rows and target in rows
    ]
    return sum(float(similarities[edge]) for edge in edges) / max(len(edges), 1)
