"""Calibration of the predictions that no test file covers: missing steps, equivalent labels, connectors, tickets."""

from collections import defaultdict
from dataclasses import replace
from importlib.resources import files
from itertools import groupby

import numpy as np

from benchmarks import inputs
from benchmarks.calibration import Outcome, record_bin_accuracies, record_ece
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_answers, read_rows
from benchmarks.recordings import iter_group_folds, read_cases_with_processes, read_full_recordings, train_ranker
from kgstore import KGStore
from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.holdout import remove_unnamed_nodes
from kgstore.completion.activity.missing_steps import predict_missing_steps
from kgstore.completion.activity.repository import Repository, read_repository
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.completion.activity.same_steps import predict_same_steps
from kgstore.completion.cases.connector.ranker import Ranker
from kgstore.completion.cases.connector.recordings import group_steps_by_connector
from kgstore.mapping.iris import compute_digest
from kgstore.readers.event_logs.event_log import Case
from kgstore.text.labels import compute_label_key

_FOLD_COUNT = 5
_BIN_EDGES = (0.2, 0.5, 0.8)


def run_benchmarks(context: BenchmarkContext) -> None:
    """Run each calibration study on its real data sets."""
    for study in (_evaluate_missing_steps, _evaluate_equivalent_labels):
        context.run_on_inputs(study, real_size=(inputs.HDBPMN, inputs.CAMUNDA, inputs.MIXED))
    for study in (_evaluate_segmented_recordings, _evaluate_full_recordings):
        context.run_on_inputs(study, real_size=(inputs.PAPER,))
    context.run_on_inputs(_evaluate_complexity_rules, real_size=(inputs.SIP,))
    context.run_on_inputs(_evaluate_target_precision, real_size=(inputs.SERVICEDESK, inputs.SIP))


def _load_repository(context: BenchmarkContext) -> Repository:
    store, _ = context.load_store(context.dataset_directory / "train.jsonl.gz")
    with KGStore(store).directory.open_snapshot() as snapshot:
        return read_repository(snapshot)


def _evaluate_missing_steps(context: BenchmarkContext) -> None:
    """Delete one random step from each model of a fold before training, and check the predicted missing steps."""
    repository, rng, outcomes = _load_repository(context), np.random.default_rng(1), []
    graphs = [remove_unnamed_nodes(duplicates[0]) for duplicates in repository.group_duplicates()]
    graphs = [
        replace(graph, node_iris=tuple(f"urn:{model}:{node}" for node in range(len(graph.names))))
        for model, graph in enumerate(graphs)
    ]
    for fold in range(_FOLD_COUNT):
        fold_graphs = list(graphs)
        deleted_successors: dict[str, str | None] = {}  # by node IRI
        for model in range(fold, len(graphs), _FOLD_COUNT):
            graph = graphs[model]
            deleted = int(rng.integers(len(graph.names)))
            remaining = [node for node in range(len(graph.names)) if node != deleted]
            fold_graphs[model] = (
                Draft.from_masked_node(graph, deleted).graph.bypass_unnamed_nodes().select_nodes(remaining)
            )
            deleted_successors |= {
                graph.node_iris[node]: graph.names[deleted] if deleted in graph.successors[node] else None
                for node in remaining
            }
        for slot, predictions in predict_missing_steps(
            RepositoryStatistics(replace(repository, graphs=fold_graphs)), 0
        ):
            if slot.known.value in deleted_successors:
                expected = deleted_successors[slot.known.value]
                outcomes += [(prediction.confidence, prediction.value == expected) for prediction in predictions]
    record_bin_accuracies(context, "missing steps", outcomes, _BIN_EDGES)


def _evaluate_equivalent_labels(context: BenchmarkContext) -> None:
    """Check predicted pairs of equivalent labels against a model-labelled random sample.

    The sample identifies each pair by a digest, because the data sets' labels may not be redistributed.
    """
    lines = files("benchmarks").joinpath("equal_labels.txt").read_text().splitlines()
    is_equivalent = {digest: label == "same" for digest, label in (line.split() for line in lines if line[0] != "#")}
    repository = _load_repository(context)
    names = {iri: name for name, iri in repository.label_iris.items()}
    outcomes = [
        (prediction.confidence, is_equivalent[digest])
        for slot, predictions in predict_same_steps(RepositoryStatistics(repository))
        for prediction in predictions
        if (digest := _compute_pair_digest(names[slot.known.value], prediction.value)) in is_equivalent
    ]
    record_bin_accuracies(context, "equal labels", outcomes, _BIN_EDGES[1:])


def _compute_pair_digest(*labels: str) -> str:
    return compute_digest(*sorted(map(compute_label_key, labels)))


def _evaluate_segmented_recordings(context: BenchmarkContext) -> None:
    """Cross-validate on recordings of one connector each: with random folds, by process, and on prefixes."""
    cases, processes = read_cases_with_processes(context.dataset_directory)
    outcomes = defaultdict[str, list[Outcome]](list)
    for training_cases, test_indices in iter_group_folds(
        cases, np.random.default_rng(0).permutation(len(cases)), _FOLD_COUNT
    ):
        outcomes["known processes"] += _check_top_predictions(
            train_ranker(training_cases), [cases[index] for index in test_indices]
        )
    for training_cases, test_indices in iter_group_folds(cases, processes, 2 * _FOLD_COUNT):
        ranker, test_cases = train_ranker(training_cases), [cases[index] for index in test_indices]
        outcomes["new processes"] += _check_top_predictions(ranker, test_cases)
        for length in (2, 5):
            prefixes = [replace(case, events=case.events[:length]) for case in test_cases]
            outcomes[f"their first {length} steps"] += _check_top_predictions(ranker, prefixes)
    for name, study_outcomes in outcomes.items():
        record_ece(context, f"connectors, {name}", study_outcomes)


def _evaluate_full_recordings(context: BenchmarkContext) -> None:
    """Cross-validate on unsegmented recordings.

    Many unlabelled recordings do contain steps of a known connector, so the result that includes them is only a bound.
    """
    cases, processes = read_full_recordings(context.dataset_directory)
    outcomes = defaultdict[str, list[Outcome]](list)
    for training_cases, test_indices in iter_group_folds(cases, processes, _FOLD_COUNT):
        ranker, test_cases = train_ranker(training_cases), [cases[index] for index in test_indices]
        labelled = [case for case in test_cases if group_steps_by_connector(case)]
        outcomes["whole recordings with a label"] += _check_top_predictions(ranker, labelled)
        outcomes["the same, trained on segments"] += _check_top_predictions(
            train_ranker(_split_into_segments(training_cases)), labelled
        )
        outcomes["all whole recordings"] += _check_top_predictions(ranker, test_cases)
    for name, study_outcomes in outcomes.items():
        record_ece(context, f"connectors, {name}", study_outcomes)


def _split_into_segments(cases: list[Case]) -> list[Case]:
    """Return a case for each run of consecutive events that are labelled with the same connector."""
    return [
        replace(case, events=list(events))
        for case in cases
        for connector, events in groupby(case.events, lambda event: event.connector)
        if connector
    ]


def _check_top_predictions(ranker: Ranker, cases: list[Case]) -> list[Outcome]:
    top_predictions = ((case, ranker.rank(case, 1)[0]) for case in cases)
    return [
        (
            prediction.confidence,
            compute_label_key(prediction.value) in map(compute_label_key, group_steps_by_connector(case)),
        )
        for case, prediction in top_predictions
    ]


def _evaluate_complexity_rules(context: BenchmarkContext) -> None:
    """Check the rule-based complexity of the test tickets."""
    directory, store = context.dataset_directory, KGStore(context.load_store()[0])
    complexities = read_answers(directory / "answers-complexity.jsonl.gz")
    store.train("complexity", method="rules")
    outcomes = [
        (prediction.confidence, prediction.value == complexities[str(answer.id)])
        for answer in store.answers("complexity", read_rows(directory / "test.csv.gz"))
        for prediction in answer.predictions[:1]
    ]
    record_ece(context, "complexity by rules", outcomes)


def _evaluate_target_precision(context: BenchmarkContext) -> None:
    """Load the test tickets as open ones, and check the templates that `complete --precision` infers for them."""
    directory, store = context.dataset_directory, KGStore(context.load_store()[0])
    templates = read_answers(directory / "answers-template.jsonl.gz")
    store.load(directory / "test.csv.gz")
    for precision in (0.8, 0.95):
        store.complete("template", top=2, precision=precision)
        inferred = store.query("""SELECT ?id ?name { GRAPH <urn:kgstore:graph:inferred> { ?ticket kg:template ?value }
            ?ticket dcterms:identifier ?id . ?value skos:prefLabel ?name }""")
        accuracy = (inferred["id"].map(templates) == inferred["name"]).mean()
        note = f"{len(inferred):,} of {len(templates):,} tickets"
        context.record_result(f"precision of templates at --precision {precision}", "", accuracy, note=note)
