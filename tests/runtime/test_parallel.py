"""`map_parallel` without a cluster."""

import os
from itertools import count, islice

import pytest

from kgstore.completion import parallel_ranking
from kgstore.runtime import parallel
from kgstore.runtime.parallel import LocalMode, map_parallel
from support.commands import build_chain_graph

CORE_COUNT = 3


@pytest.fixture(autouse=True)
def _force_forking(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: CORE_COUNT)
    monkeypatch.setattr(parallel, "_MIN_SECONDS_TO_FORK", 0)


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize(
    ("mode", "parent_job_count"),
    [(LocalMode.FORK, 0), (LocalMode.FORK_AFTER_WARM_UP, 1), (LocalMode.THREADS, 20), (LocalMode.SERIAL, 20)],
)
def test_results_are_ordered_and_workers_do_not_fork(mode, parent_job_count):
    def run_job(number):
        is_child = os.getpid() != parent_pid
        nested_pids = set(map_parallel(lambda _: os.getpid(), range(3))) if is_child else {parent_pid}
        return number, os.getpid(), nested_pids

    parent_pid = os.getpid()
    numbers, pids, nested_pids = zip(*map_parallel(run_job, range(20), mode), strict=True)
    assert numbers == tuple(range(20)) and pids.count(parent_pid) == parent_job_count
    assert list(nested_pids) == [{pid} for pid in pids]


def test_prefetching_from_an_iterator_is_bounded():
    jobs = count()
    assert list(islice(map_parallel(abs, jobs), 5)) == [0, 1, 2, 3, 4]
    assert next(jobs) <= 5 + CORE_COUNT * parallel.PREFETCH_PER_WORKER


@pytest.mark.parametrize("explain", [False, True])
def test_answers_from_forked_workers_have_their_evidence(completed_models, monkeypatch, explain):
    names = ("Pick goods", "Check stock", "Send invoice")
    drafts = [build_chain_graph(name, name, None) | {"target": "n1"} for name in names]
    expected = [answer.as_json(True) for answer in completed_models.answers("activity", drafts)]
    assert len(expected) == 3 and all(answer["predictions"][0]["evidence"] for answer in expected)
    monkeypatch.setattr(parallel_ranking, "BATCH_SIZE", 1)
    answers = completed_models.answers("activity", drafts, explain=explain)
    assert [answer.as_json(True) for answer in answers] == expected
