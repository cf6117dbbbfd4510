"""The cost of key joins: loading tickets, as many cases and a fifth as many assets, with and without finding them."""

import random
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.inputs import Input
from benchmarks.python_calls import measure_call
from kgstore import KGStore
from kgstore.facts.joins import JoinTracker

_MAX_RATIO = 1.2
_EVENTS_PER_CASE = 4
_TICKETS_PER_ASSET = 5
_WORDS = ("printer", "vpn", "mail", "fails", "slow", "error", "login", "access", "broken", "restart", "page", "help")
_TICKET_HEADER = "Number,Short description,Priority,State,Opened,Configuration item,Assignment group\n"


def generate_desk(ticket_count: int, directory: Path, seed: int = 0) -> Path:
    """Write tickets, their cases and their assets to `directory`, with one later ticket in a file of its own."""
    rng, asset_count = random.Random(seed), ticket_count // _TICKETS_PER_ASSET

    def format_ticket(number: int) -> str:
        return (
            f"INC{number:06},{' '.join(rng.choices(_WORDS, k=6))},P{number % 4},Closed,"
            f"2024-01-{1 + number % 28:02}T10:00:00,CI{rng.randrange(asset_count):05},Group {number % 6}\n"
        )

    assets = (
        f"CI{number:05},Team {number % 7},Site {number % 11},{number % 50 / 4}\n" for number in range(asset_count)
    )
    events = (
        f"INC{number:06},Step {rng.randrange(9)},2024-01-{1 + number % 28:02}T1{hour}:00:00,User {rng.randrange(20)}\n"
        for number in range(ticket_count)
        for hour in range(_EVENTS_PER_CASE)
    )
    directory.mkdir()
    (directory / "tickets.csv").write_text(_TICKET_HEADER + "".join(map(format_ticket, range(ticket_count))))
    (directory / "new.csv").write_text(_TICKET_HEADER + format_ticket(ticket_count))
    (directory / "assets.csv").write_text("asset_id,team,site,age\n" + "".join(assets))
    (directory / "log.csv").write_text("Case ID,Activity,Timestamp,Resource\n" + "".join(events))
    return directory


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time the three loads, and then that of one ticket. The tenfold size has 100,000 tickets."""
    context.run_on_inputs(_measure_loads, Input("joined-desk", "", generate_desk, "", 200, 10_000))


def _measure_loads(context: BenchmarkContext) -> None:
    joined, plain = (context.temp_directory / name for name in ("joined", "plain"))
    baseline = Baseline("without joins", measure_call(_load_desk, plain, context.input_path, False), _MAX_RATIO)
    context.record_result("load", "Python", measure_call(_load_desk, joined, context.input_path, True), baseline)
    assert [join["coverage"] for join in KGStore(joined).joins()] == [1, 1]
    usage = measure_call(KGStore(joined).load, context.input_path / "new.csv", name="tickets.csv")
    context.record_result("load one more ticket", "Python", usage, max_growth=MAX_INDEXED_GROWTH)


def _load_desk(store_path: Path, directory: Path, finds_joins: bool) -> None:
    store = KGStore(store_path)
    with nullcontext() if finds_joins else patch.object(JoinTracker, "apply_changes", return_value=(set(), set())):
        store.load(directory / "tickets.csv")
        store.load(directory / "log.csv")
        store.load(directory / "assets.csv", format="table")
