"""Connector prediction with few labels, for unseen connectors and on unsegmented recordings, and the paper's tables.

`benchmarks.recordings` defines the terms.
"""

from collections import Counter

import numpy as np

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.generators import EX
from benchmarks.recordings import (
    SETTINGS,
    iter_group_folds,
    read_cases_with_processes,
    read_full_recordings,
    read_splits,
    record_accuracy,
    record_cross_validation,
    train_ranker,
)
from kgstore.completion.cases.connector.alignment import AlignmentMethod
from kgstore.completion.cases.connector.recordings import Recordings, group_steps_by_connector
from kgstore.readers.event_logs.event_log import Case
from kgstore.text.labels import compute_label_key
from kgstore.text.table_output import format_table

_FOLD_COUNT = 5
_SAMPLES_PER_FOLD = 3


def run_benchmarks(context: BenchmarkContext) -> None:
    """Run each study on the paper's data set."""
    for study in (_print_paper_tables, _evaluate_few_shot, _evaluate_unseen_connectors, _evaluate_segmentation):
        context.run_on_inputs(study, real_size=(inputs.PAPER,))


def _evaluate_few_shot(context: BenchmarkContext) -> None:
    cases, processes = read_cases_with_processes(context.dataset_directory)
    rng = np.random.default_rng(0)

    def sample_cases(training_cases: list[Case], count_per_connector: int) -> list[Case]:
        counts: Counter[str | None] = Counter()
        sample = []
        for index in rng.permutation(len(training_cases)):
            case = training_cases[index]
            counts[case.connector] += 1
            if counts[case.connector] <= count_per_connector:
                sample.append(case)
        return sample

    for count in (1, 3, 5):
        folds = (
            (sample_cases(training_cases, count), test_indices)
            for training_cases, test_indices in iter_group_folds(cases, processes, _FOLD_COUNT)
            for _ in range(_SAMPLES_PER_FOLD)
        )
        record_cross_validation(context, f"{count} labelled a connector", folds, cases, processes)


def _evaluate_unseen_connectors(context: BenchmarkContext) -> None:
    """Hold out one connector at a time. Every prediction for its recordings is wrong, so confidence should be low."""
    cases, _ = read_cases_with_processes(context.dataset_directory)
    labels = np.array([case.connector for case in cases])
    top_confidences = {}
    for training_cases, test_indices in iter_group_folds(cases, labels, len(set(labels))):
        ranker = train_ranker(training_cases)
        top_confidences[labels[test_indices[0]]] = np.array(
            [ranker.rank(cases[index], 1)[0].confidence for index in test_indices]
        )
    top_confidences["all"] = np.concatenate(list(top_confidences.values()))
    for name, confidences in top_confidences.items():
        note = f"{(confidences < 0.5).mean():.0%} under 0.5"
        context.record_result(f"highest confidence, {name} held out", "", confidences.mean(), note=note)


def _evaluate_segmentation(context: BenchmarkContext) -> None:
    """Measure the per-step accuracy of the predicted segments, and the recall of the displayed connectors."""
    cases, processes = read_full_recordings(context.dataset_directory)
    steps, shortlist_sizes, is_recalled = [], [], []
    for training_cases, test_indices in iter_group_folds(cases, processes, _FOLD_COUNT):
        ranker = train_ranker(training_cases)
        for index in test_indices:
            case, notes = cases[index], ranker.get_notes(cases[index])
            segments, shortlist_size = notes["stretches"], notes["show"]
            assert isinstance(segments, list) and isinstance(shortlist_size, int)
            for segment in segments:
                for event in case.events[segment["first"] - 1 : segment["last"]]:
                    expected, predicted = (
                        compute_label_key(name or "") for name in (event.connector, segment["connector"])
                    )
                    steps.append((expected == predicted, bool(expected), processes[index]))
            shortlist = {compute_label_key(prediction.value) for prediction in ranker.rank(case, shortlist_size)}
            shortlist_sizes.append(len(shortlist))
            is_recalled += [compute_label_key(name) in shortlist for name in group_steps_by_connector(case)]
    is_correct, is_labelled, groups = map(np.array, zip(*steps, strict=True))
    for name, mask in (("all", np.ones_like(is_labelled)), ("labelled", is_labelled), ("blank", ~is_labelled)):
        record_accuracy(context, f"segments: accuracy on {name} {mask.sum():,} steps", is_correct[mask], groups[mask])
    context.record_result(
        "connectors shown for a recording", "", np.mean(shortlist_sizes), note=f"recall {np.mean(is_recalled):.0%}"
    )


def _print_paper_tables(context: BenchmarkContext) -> None:
    """Print the paper's Tables 2 (the discovered nets), 3 (Hits@k) and 4 (how often a connector is in the top k)."""
    train, test = read_splits(context.dataset_directory)
    method = AlignmentMethod(AlignmentMethod.fit(Recordings(train, [], EX), SETTINGS))
    names = method.connectors
    activity_sets = [
        {transition.name for transition in aligner.net.transitions if transition.name} for aligner in method.aligners
    ]
    shared_counts = [
        sum(len(activities & other) for other in activity_sets if other is not activities)
        for activities in activity_sets
    ]
    columns = ["Table 2", "places", "arcs", "transitions", "activities", "shared activities", "fitness", "precision"]
    net_rows = (
        [name, net.places, net.arcs, net.transitions, net.activities, shared_count, net.fitness, net.precision]
        for name, net, shared_count in zip(names, method.qualities, shared_counts, strict=True)
    )
    print(format_table(columns, net_rows), end="\n\n")

    rankings = [[prediction.value for prediction in method.rank(case, len(names))] for case in test]
    all_ranks = np.array(
        [ranking.index(case.connector or "") + 1 for ranking, case in zip(rankings, test, strict=True)]
    )
    groups = {name: all_ranks[[case.connector == name for case in test]] for name in names} | {"all": all_ranks}
    hit_rates = (
        [name, len(ranks), *(float((ranks <= k).mean()) for k in range(1, 6))] for name, ranks in groups.items()
    )
    print(format_table(["Table 3", "records", *(f"k = {k}" for k in range(1, 6))], hit_rates), end="\n\n")

    counts = ([f"k = {k}", *(sum(name in ranking[:k] for ranking in rankings) for name in names)] for k in (1, 2, 3))
    print(format_table(["Table 4", *names], counts))
