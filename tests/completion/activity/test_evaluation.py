"""`evaluate` on real process models, compared with the scoring script of the benchmark data."""

import json
import subprocess
import sys

import pytest

from support.commands import run_kgstore


def test_evaluate_matches_scoring_script(shared_data, store, tmp_path):
    directory, predictions_path = shared_data / "activity" / "hdbpmn", tmp_path / "predicted.jsonl"
    drafts_path, answers_path = directory / "valid.jsonl.gz", directory / "valid-answers.jsonl.gz"
    store.load(directory / "train.jsonl.gz")
    run_kgstore("predict", "activity", drafts_path, "--method", "rules", "-o", predictions_path, store=store)
    command = [sys.executable, shared_data.parent / "tools" / "score.py", "ranking", predictions_path, answers_path]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    options = ["--test", drafts_path, "--answers", answers_path, "--method", "rules", "--format", "json"]
    (metrics,) = json.loads(run_kgstore("evaluate", "activity", *options, store=store).stdout)
    assert metrics["mrr"] > 0.25
    for name in ("mrr", "hits@1", "hits@3", "hits@10", "ece", "brier_skill"):
        assert metrics[name] == pytest.approx(expected[name], abs=1e-3), name
    lower_bound, upper_bound = metrics["intervals"]["mrr"]
    assert lower_bound < metrics["mrr"] < upper_bound


def test_ranker_has_higher_mrr_than_rules_on_held_out_families(completed_models):
    ranker_metrics, rules_metrics = completed_models.evaluate("activity", methods=["ranker", "rules"])
    assert ranker_metrics["questions"] == rules_metrics["questions"] > 20
    assert ranker_metrics["mrr"] > rules_metrics["mrr"]
