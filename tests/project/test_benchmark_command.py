"""The benchmark command, its report and its input generators."""

import json
import pkgutil
import subprocess
import sys
from dataclasses import replace

from benchmarks import features
from benchmarks.__main__ import DEFAULT_FEATURES, SLOW_FEATURES
from benchmarks.data_files import read_rows, write_rows
from benchmarks.generators import generate_tickets
from benchmarks.measurements import Measurement, append_measurement, read_measurements
from benchmarks.report import format_report
from support.tree import ROOT


def test_command_continues_after_failed_feature(tmp_path):
    results = tmp_path / "measurements.jsonl"
    command = [sys.executable, "-m", "benchmarks", tmp_path, "weekly", "startup", "--size", "small", "--json", results]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    failure, *rows = map(json.loads, results.read_text().splitlines())
    assert process.returncode == 1 and "FAILED" in process.stdout
    assert failure["feature"] == "weekly" and "train.csv.gz" in failure["note"]
    assert [row["interface"] for row in rows] == ["CLI", "CLI", "Python"]
    assert all(row["value"] > 0 for row in rows) and rows[0]["peer_value"] > 0 and rows[2]["megabytes"] > 10


def test_feature_names_match_modules():
    module_names = {module.name for module in pkgutil.iter_modules(features.__path__)}
    assert {name.replace("-", "_") for name in DEFAULT_FEATURES + SLOW_FEATURES} == module_names


def test_report_checks_targets_of_latest_measurements(tmp_path):
    path = tmp_path / "measurements.jsonl"
    real = Measurement(
        "loading", "log", "load", "CLI", "real", 2.0, "s", baseline="bulk", baseline_value=1.6, upper_bound=1.3
    )
    tenfold = replace(real, size="tenfold", value=30.0, baseline_value=25.0, max_growth=13)
    failure = Measurement("loading", "log", "", "", "real", note="broken")
    for measurement in (replace(real, value=9.0), failure, real, tenfold):
        append_measurement(path, measurement)
    report = format_report(read_measurements(path))
    assert "ratio ≤ 1.3: met; growth ≤ 13: MISSED" in report
    assert "2 measurements have a target. Missed or failed: 1." in report


def test_generated_tickets_are_distinct(sample_data, tmp_path):
    originals = read_rows(sample_data / "tickets" / "tickets.csv")
    source = write_rows(
        tmp_path / "real.csv",
        ({"id": str(index), "summary": " ".join(row.values())} for index, row in enumerate(originals)),
    )
    rows = read_rows(generate_tickets(source, 3 * len(originals), tmp_path / "generated.csv"))
    assert len({row["id"] for row in rows}) == 3 * len(originals)
    assert len({row["summary"] for row in rows}) > 2.8 * len(originals)
