"""AnyBURL 23-1, a rule learner for link prediction, run on a data set's splits."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data_files import read_triples
from benchmarks.resource_usage import measure_command
from kgstore.runtime.parallel import get_core_count

# AnyBURL's MRR after one or two minutes of learning, from the README of the data.
REFERENCE_MRR = {"manufacturing": 0.504, "traffic": 0.216, "process-tree-3": 0.397, "wn18rr": 0.496, "codex-s": 0.436}


def run_anyburl(jar: Path, dataset_directory: Path, seconds: int, work_directory: Path) -> tuple[float, float]:
    """Learn rules for `seconds` and apply them to the test triples. Return the filtered MRR and the CPU seconds."""
    files = {split: work_directory / f"{split}.txt" for split in ("train", "valid", "test")}
    term_ids: dict[str, str] = defaultdict(lambda: f"n{len(term_ids)}")  # AnyBURL cannot parse rules that contain IRIs
    for split, file in files.items():
        triples = read_triples(dataset_directory / f"{split}.nt.gz")
        file.write_text("".join("\t".join(term_ids[term] for term in triple) + "\n" for triple in triples))
    rules, rankings, config = (work_directory / name for name in ("rules", "rankings", "anyburl.properties"))
    rankings.unlink(missing_ok=True)

    def run_java(main_class: str, **settings: object) -> float:
        settings |= {"PATH_TRAINING": files["train"], "WORKER_THREADS": get_core_count()}
        config.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        # AnyBURL exits with status 1 even on success.
        return measure_command(
            "java", "-Xmx3G", "-cp", jar, f"de.unima.ki.anyburl.{main_class}", config, check=False
        ).cpu_seconds

    max_rule_length = 5 if dataset_directory.name == "wn18rr" else 3
    learn_seconds = run_java("Learn", PATH_OUTPUT=rules, SNAPSHOTS_AT=seconds, MAX_LENGTH_CYCLIC=max_rule_length)
    paths = {"PATH_VALID": files["valid"], "PATH_TEST": files["test"], "PATH_RULES": f"{rules}-{seconds}"}
    apply_seconds = run_java("Apply", **paths, PATH_OUTPUT=rankings, TOP_K_OUTPUT=100, UNSEEN_NEGATIVE_EXAMPLES=5)
    return statistics.mean(_iter_reciprocal_ranks(rankings)), learn_seconds + apply_seconds


def _iter_reciprocal_ranks(rankings: Path) -> Iterator[float]:
    """Parse three lines per test triple: the triple, then its filtered subjects and objects, each with a score."""
    lines = rankings.read_text().splitlines()
    for triple, subjects, objects in zip(lines[::3], lines[1::3], lines[2::3], strict=True):
        for answer, line in zip(triple.split()[::2], (subjects, objects), strict=True):
            candidates = line.split()[1::2]
            yield 1 / (candidates.index(answer) + 1) if answer in candidates else 0.0
