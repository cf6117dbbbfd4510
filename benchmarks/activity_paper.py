"""Reproduce the comparison of "Activity recommendation for business process modeling" by knowledge graph completion.

    python -m benchmarks.activity_paper ../shared/data [--sets hdbpmn mixed] [--methods M ...] [--translations T ...]

A draft is an unfinished process model with one unlabelled node, and a translation converts models to triples. As in the
paper, the graph holds the repository and one draft of each validation and test model, and early stopping uses the
validation drafts. Each cell is MRR / Hits@10 on the test drafts, from one training run with --param.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.data_files import read_answers, read_content
from benchmarks.resource_usage import format_process_usage
from kgstore import KGStore
from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.questions import read_drafts
from kgstore.completion.activity.repository import Repository, read_repository
from kgstore.completion.activity.spec import ACTIVITY
from kgstore.completion.embeddings.options import EMBEDDING_METHODS
from kgstore.completion.links.method import LinkMethod
from kgstore.completion.translations.options import LINK_METHODS, TRANSLATIONS
from kgstore.completion.translations.training import LabelledDraft, LinkMethodTrainer, rank_entities
from kgstore.completion.translations.translation import TranslatedGraph
from kgstore.ml.metrics import compute_ranking_metrics
from kgstore.text.labels import compute_label_key

_DEFAULT_PARAMETERS = ["batches=900", "patience=6"]
_TOP = 10


def _load_repository(directory: Path) -> Repository:
    with tempfile.TemporaryDirectory() as temp_directory:
        store = KGStore(Path(temp_directory) / "store")
        store.load(directory / "train.jsonl.gz")
        with store.directory.open_snapshot() as snapshot:
            return read_repository(snapshot)


def _sample_drafts(drafts_path: Path, answers_path: Path) -> list[LabelledDraft]:
    """Return one random draft of each model."""
    answers, questions = read_answers(answers_path), list(read_drafts(read_content(drafts_path)))
    random.Random(0).shuffle(questions)
    drafts_by_model = {
        question.group: LabelledDraft(question.query, answers[str(question.id)])
        for question in questions
        if isinstance(question.query, Draft)
    }
    return list(drafts_by_model.values())


def _format_scores(rankings: Sequence[Sequence[str]], drafts: Sequence[LabelledDraft]) -> str:
    """Return "MRR / Hits@10" for `rankings`, which has the ranked labels for each of `drafts`."""
    ranks = []
    for labels, (_, answer) in zip(rankings, drafts, strict=True):
        keys, expected = list(map(compute_label_key, labels)), compute_label_key(answer)
        ranks.append(keys.index(expected) + 1 if expected in keys else np.inf)
    metrics = compute_ranking_metrics(np.array(ranks))
    return f"{metrics['mrr']:.3f} / {metrics['hits@10']:.3f}"


def _rank_labels(graph: TranslatedGraph, method: LinkMethod, draft: Draft, post_filter: bool) -> list[str]:
    candidates = rank_entities(graph, method, draft, post_filter, _TOP)
    return [
        graph.label_names.get(graph.data.entities[entity], "") for entity in (candidates.entities if candidates else ())
    ]


def _compare_methods(
    directory: Path, methods: Sequence[str], translations: Sequence[str], parameters: list[str]
) -> None:
    repository = _load_repository(directory)
    validation = _sample_drafts(directory / "valid.jsonl.gz", directory / "valid-answers.jsonl.gz")
    test = _sample_drafts(directory / "test.jsonl.gz", directory / "answers.jsonl.gz")
    print(f"\n{directory.name}: {len(validation)} validation drafts, {len(test)} test drafts", flush=True)
    for name in (name for name in methods if name not in LINK_METHODS):
        method_class = ACTIVITY.load_method(name)
        method = method_class(method_class.fit(repository, ACTIVITY.resolve_settings()))
        rankings = [[prediction.value for prediction in method.rank(draft, _TOP)] for draft, _ in test]
        print(f"{name:<14}{_format_scores(rankings, test)}", flush=True)
    print(f"{'method':<14}{'translation':<15}{'no filter':<16}{'post-filter':<16}CPU s")
    for translation in translations:
        graph = TranslatedGraph(repository, [draft for draft, _ in validation + test], translation)
        drafts = [
            LabelledDraft(draft, answer) for draft, (_, answer) in zip(graph.drafts, validation + test, strict=True)
        ]
        validation_drafts, test_drafts = drafts[: len(validation)], drafts[len(validation) :]
        for name in (name for name in methods if name in LINK_METHODS):
            for augment in (False, True) if name in EMBEDDING_METHODS else (False,):
                start_time = time.process_time()
                settings = ACTIVITY.resolve_settings({"augment": augment, "param": _DEFAULT_PARAMETERS + parameters})
                link_method = LinkMethodTrainer(LINK_METHODS[name], settings)(graph, validation_drafts)
                unfiltered, filtered = (
                    _format_scores(
                        [_rank_labels(graph, link_method, draft, post_filter) for draft, _ in test_drafts], test_drafts
                    )
                    for post_filter in (False, True)
                )
                row = f"{name:<14}{translation + ' augmented' * augment:<15}{unfiltered:<16}{filtered:<16}"
                print(f"{row}{time.process_time() - start_time:.0f}", flush=True)


def main() -> None:
    """Print the comparison for each data set on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["hdbpmn", "mixed"])
    parser.add_argument("--methods", nargs="+", choices=ACTIVITY.methods, default=list(ACTIVITY.methods))
    parser.add_argument("--translations", nargs="+", choices=TRANSLATIONS, default=TRANSLATIONS)
    parser.add_argument("--param", action="append", default=[], help=f"overrides {' '.join(_DEFAULT_PARAMETERS)}")
    arguments = parser.parse_args()
    for name in arguments.sets:
        _compare_methods(arguments.data / "activity" / name, arguments.methods, arguments.translations, arguments.param)
    print(f"\n{format_process_usage()}")


if __name__ == "__main__":
    main()
