"""The connector method `ranker`: a linear classifier over a recording's activities, controls and window titles.

It scores the whole recording and each of its segments, so it finds several connectors in one recording. Its evidence
names the steps that contribute most to a score, and the most similar training recordings.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TypedDict, override

import numpy as np
from pyoxigraph import NamedNode
from scipy.sparse import csr_array

from kgstore.completion.calibration import calibrate_model
from kgstore.completion.cases.connector.features import (
    VIEW_COUNT,
    build_step_matrix,
    compute_position_weights,
    extract_terms,
    get_step_text,
    pool_steps,
)
from kgstore.completion.cases.connector.method import ConnectorEstimates, ConnectorMethod, Explainer
from kgstore.completion.cases.connector.recordings import Recordings, group_steps_by_connector
from kgstore.completion.cases.connector.scorer import LinearScorer
from kgstore.completion.cases.connector.segmentation import (
    NO_CONNECTOR,
    Segmentation,
    SoftmaxScale,
    fit_boundary_model,
    list_segments,
    segment_recording,
)
from kgstore.completion.cases.layout import EXAMPLES_LAYOUT, SCORER_LAYOUT
from kgstore.completion.cases.queries import get_event_iris, sort_by_start_time
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import Settings
from kgstore.mapping.vocabulary import KG
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.string_table import StringTable
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE, Case, Event
from kgstore.text.labels import normalize_whitespace
lazy from kgstore.completion.cases.connector.holdout import CrossValidation, fit_softmax_scale, select_blank_results

_MAX_TRAINING_CASES = 2000  # the ridge regression takes cubic time in their number
_MIN_SEGMENT_CONFIDENCE = 0.5  # a connector's segments are reported only if its confidence reaches this
_MAX_CITATIONS = 3  # of steps, and of similar recordings
_MAX_QUOTE_LENGTH = 100
# With one connector, no term is discriminative and any recording scores high, so the null class needs a higher score.
_SINGLE_CONNECTOR_SCALE = SoftmaxScale(null_score=0.6)


class SegmentRecord(TypedDict):
    """The JSON form of a segment. Steps are counted from 1."""

    first: int
    last: int
    connector: str | None


class SegmentList(list[SegmentRecord]):
    """A recording's segments, which are a list in JSON and one line of text in a table."""

    @override
    def __str__(self) -> str:
        return "; ".join(
            f"{segment['first']} to {segment['last']}: {segment['connector'] or '(none)'}" for segment in self
        )


class Ranker(ConnectorMethod):
    """The classifier, with its training examples for the evidence. Its note `stretches` lists the segments."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._scorer = SCORER_LAYOUT.from_stored(LinearScorer, fitted.get_arrays("scorer"))
        self._scale = SoftmaxScale(*fitted.meta["scale"])
        examples = EXAMPLES_LAYOUT.from_stored(CsrMatrix, fitted.get_arrays("examples"))
        self._example_vectors = examples.to_scipy(len(self._scorer.term_weights))
        self._example_labels = fitted.arrays["connectors"]
        self._example_ids = StringTable(fitted.get_arrays("ids"))
        self._example_iris = StringTable(fitted.get_arrays("iris"))

    @classmethod
    @override
    def fit(cls, data: Recordings, settings: Settings) -> Fitted:
        data = _limit_to_newest(data)
        projection_terms = [extract_terms(projection.events) for projection in data.projections]
        case_terms = [extract_terms(case.events) for case in data.cases]
        vocabulary = np.unique(np.concatenate([terms.hashes for terms in (*projection_terms, *case_terms)]))
        examples = pool_steps(
            [build_step_matrix(terms, vocabulary) for terms in projection_terms], VIEW_COUNT * len(vocabulary)
        )
        labels = np.array([projection.connector for projection in data.projections])
        scorer = LinearScorer.fit(examples, labels, len(data.connectors))
        vectors = scorer.compute_vectors(examples)

        step_matrices = [build_step_matrix(terms, vocabulary) for terms in case_terms]
        boundary_weights = fit_boundary_model(data.cases, step_matrices, len(vocabulary))
        validation = CrossValidation(data, examples, step_matrices, boundary_weights, settings["seed"])
        cluster_results, random_results = validation.hold_out_clusters(vectors), validation.hold_out_recordings()
        known_results = cluster_results + random_results
        unknown_results = validation.hold_out_connectors()
        # They are sampled at the rate of the labelled recordings.
        blanks = [
            segment_recording(scorer, boundary_weights, build_step_matrix(extract_terms(case.events), vocabulary))
            for case in data.blank_cases[:: max(round(len(data.cases) / max(len(random_results), 1)), 1)]
        ]
        blank_results = select_blank_results(blanks, random_results)
        # Concatenations would dilute the blank recordings, and a log that has those has long recordings of its own.
        extra_results = unknown_results + (blank_results or validation.concatenated_results)
        scale = (
            fit_softmax_scale(known_results + unknown_results + blank_results)
            if unknown_results
            else _SINGLE_CONNECTOR_SCALE
        )
        trials, extra_trials = (
            [
                result.segmentation.to_estimates(scale).to_trial(result.labels, data.connectors, result.weight)
                for result in results
            ]
            for results in (known_results, extra_results)
        )

        example_cases = [data.cases[projection.case_index] for projection in data.projections]
        example_vectors = CsrMatrix(vectors.indptr, vectors.indices, vectors.data.astype(np.float32))
        arrays = {
            "vocabulary": vocabulary,
            "boundary_weights": boundary_weights,
            "connectors": labels,
            **add_prefix("scorer", SCORER_LAYOUT.to_stored(scorer)),
            **add_prefix("examples", EXAMPLES_LAYOUT.to_stored(example_vectors)),
            **add_prefix("ids", StringTable.build_arrays([case.id for case in example_cases])),
            **add_prefix("iris", StringTable.build_arrays([case.iri or "" for case in example_cases])),
        }
        meta = {"scale": list(scale), "connectors": data.connectors, "base": data.base}
        return calibrate_model(arrays, trials, meta, extra_trials)

    @override
    def estimate_connectors(self, case: Case) -> tuple[ConnectorEstimates, Explainer]:
        steps, segmentation = self._segment_case(case)
        return segmentation.to_estimates(self._scale), partial(self._explain_connector, case, steps, segmentation)

    @override
    def get_notes(self, query: Case) -> dict[str, object]:
        _, segmentation = self._segment_case(query)
        estimates = segmentation.to_estimates(self._scale)
        unlikely_connectors = np.flatnonzero(self.compute_confidences(estimates) < _MIN_SEGMENT_CONFIDENCE)
        labels = np.where(
            np.isin(segmentation.step_labels, unlikely_connectors), NO_CONNECTOR, segmentation.step_labels
        )
        segments = SegmentList(
            {"first": first, "last": last, "connector": None if label == NO_CONNECTOR else self.connectors[label]}
            for label, first, last in list_segments(labels)
        )
        return {"show": self.count_shortlisted(estimates), "stretches": segments}

    def _segment_case(self, case: Case) -> tuple[csr_array, Segmentation]:
        steps = build_step_matrix(extract_terms(case.events), self.fitted.arrays["vocabulary"])
        return steps, segment_recording(self._scorer, self.fitted.arrays["boundary_weights"], steps)

    def _explain_connector(
        self, case: Case, steps: csr_array, segmentation: Segmentation, connector: int, confidence: float
    ) -> Evidence:
        segment_steps = np.flatnonzero(segmentation.step_labels == connector)
        scored_steps = segment_steps if len(segment_steps) else np.arange(len(case.events))
        step_terms = steps[scored_steps][:, : len(self._scorer.term_weights)]
        term_counts = pool_steps([step_terms], step_terms.shape[1])
        vector = self._scorer.compute_vectors(term_counts).toarray()[0]
        # Each term's contribution to the score is divided among the steps that contain it.
        term_scores = vector * self._scorer.coefficients[:, connector] / np.maximum(term_counts.toarray()[0], 1e-9)
        contributions = (step_terms @ term_scores) * compute_position_weights(len(scored_steps))
        top_indices = np.argsort(-contributions, kind="stable")[:_MAX_CITATIONS]
        top_steps = [int(scored_steps[index]) for index in top_indices if contributions[index] > 0]
        similarities = (self._example_vectors @ vector) * (self._example_labels == connector)
        nearest = np.argsort(-similarities, kind="stable")[: _MAX_CITATIONS + 1]  # one may be the recording itself
        neighbours = [row for row in nearest if similarities[row] > 0 and self._example_iris[row] != case.iri]
        neighbours = neighbours[:_MAX_CITATIONS]

        name, sentences = f"“{self.connectors[connector]}”", []
        reported_steps = segment_steps.tolist() if confidence >= _MIN_SEGMENT_CONFIDENCE else []
        if 0 < len(reported_steps) < len(case.events):
            segments = list_segments(segmentation.step_labels)
            ranges = ", ".join(f"{first} to {last}" for label, first, last in segments if label == connector)
            sentences.append(f"Steps {ranges} are a stretch of {name}.")
        step_list = "; ".join(f"{step + 1}, {_describe_step(case.events[step])}" for step in top_steps)
        sentences.append(
            f"The steps that point to {name} most: {step_list}." if top_steps else f"No step points to {name}."
        )
        if neighbours:
            neighbour_list = ", ".join(f"“{self._example_ids[row]}” ({similarities[row]:.2f})" for row in neighbours)
            sentences.append(f"The most similar recordings with that label: {neighbour_list}.")
        return Evidence(
            " ".join(sentences),
            groundings=get_event_iris(case, top_steps),
            precedents=tuple(iri for row in neighbours if (iri := self._example_iris[row])),
            details=tuple((KG.stretchStep, NamedNode(iri)) for iri in get_event_iris(case, reported_steps)),
        )


def _describe_step(event: Event) -> str:
    control = get_step_text(event, DESCRIPTION_ATTRIBUTE) or event.activity
    window = "" if " in " in control else get_step_text(event, WINDOW_ATTRIBUTE)
    texts = (normalize_whitespace(text[:_MAX_QUOTE_LENGTH]) for text in (control, window))
    return " in ".join(f"“{text}”" for text in texts if text)


def _limit_to_newest(data: Recordings) -> Recordings:
    """Keep at most `_MAX_TRAINING_CASES` labelled recordings, taking the newest of each connector in turn."""
    if len(data.cases) <= _MAX_TRAINING_CASES:
        return data
    newer_counts: Counter[str] = Counter()  # by connector
    ranked_cases: list[tuple[int, int, Case]] = []
    for case in reversed(sort_by_start_time(data.cases)):
        names = group_steps_by_connector(case)
        ranked_cases.append((min(newer_counts[name] for name in names), len(ranked_cases), case))
        newer_counts.update(names.keys())
    return replace(data, cases=[case for *_, case in sorted(ranked_cases)[:_MAX_TRAINING_CASES]])
