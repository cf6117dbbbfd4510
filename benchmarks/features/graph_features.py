"""Graph features at scale, on a generated desk whose tickets are joined to as many cases and to their assets.

A ticket's group is its asset's team for 9 in 10, and a case's third step follows from its ticket's priority.
"""

import random
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

from benchmarks import tasks
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.data_files import Row, write_rows
from benchmarks.measurements import REAL, SMALL
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store

_TICKET_COUNTS = {SMALL: 2000, REAL: 100_000}
_TICKETS_PER_ASSET = 5
_OPEN_TICKET_COUNT = 200
_MAX_TRAINING_RATIO = 2
_MAX_MEGABYTES = 4096
_TEAMS = ("Network", "Print", "Desktop", "Database", "Storage", "Identity")
_WORDS = ["".join(syllables) for syllables in product(("ba", "ko", "mi", "ter", "lun", "sor", "ve", "dra"), repeat=3)]


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare training with and without the linked sources, and time live answers. It has no tenfold size."""
    if context.size not in _TICKET_COUNTS:
        return
    context.build_demo_store()
    directory = context.run_directory / f"desk-{context.size}"
    tickets, log, assets, new_tickets = write_desk(directory, _TICKET_COUNTS[context.size])
    load_tickets = ("load", tickets, "--template-column", "Assignment group")
    store = directory / "joined"
    for arguments in (load_tickets, ("load", log), ("load", assets, "--as", "table")):
        run_kgstore(store, *arguments)
    for task, arguments in (("template", load_tickets), ("next-event", ("load", log))):
        run_kgstore(directory / task, *arguments)
        baseline = Baseline("one source", run_kgstore(directory / task, "train", task), _MAX_TRAINING_RATIO)
        usage = run_kgstore(store, "train", task)
        context.record_result(f"train {task}", "CLI", usage, baseline, max_megabytes=_MAX_MEGABYTES)
    bodies = new_tickets.read_bytes().splitlines(keepends=True)
    with serve_store(store, "--workers", 1) as server:
        tasks.measure_requests(
            context,
            server,
            "predict template, unsaved ticket",
            "HTTP API",
            lambda row: server.post("/api/predict/template", bodies[0] + row),
            bodies[1:],
            tasks.MAX_ONLINE_RATIO,
        )
        for task, rdf_class, predicate in (("template", "Ticket", "template"), ("next-event", "Case", "nextActivity")):
            subjects = server.select_resources(f"?resource a kg:{rdf_class}", _OPEN_TICKET_COUNT)
            queries = [tasks.build_prediction_query(subject, f"kg:{predicate}") for subject in subjects]
            tasks.measure_requests(
                context, server, f"predict {task}", "SPARQL", server.send_query, queries, tasks.MAX_ONLINE_RATIO
            )


def write_desk(directory: Path, ticket_count: int) -> tuple[Path, Path, Path, Path]:
    """Write the tickets, the log, the assets, and some new tickets into `directory`, and return those files."""
    generator = random.Random(0)
    assets: list[Row] = [
        {
            "asset_id": f"CI{index:05}",
            "support_team": generator.choice(_TEAMS),
            "site": generator.choice(("Oslo", "Lyon", "Graz")),
            "age_years": f"{generator.uniform(0, 10):.1f}",
        }
        for index in range(ticket_count // _TICKETS_PER_ASSET)
    ]
    tickets: list[Row] = []
    events: list[Row] = []
    for index in range(ticket_count):
        asset, priority = generator.choice(assets), generator.choice(("High", "Medium", "Low"))
        team = asset["support_team"] if generator.random() < 0.9 else generator.choice(_TEAMS)
        is_open = index >= ticket_count - _OPEN_TICKET_COUNT
        opened = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=10 * index)
        tickets.append(
            {
                "Number": f"INC{index:06}",
                "Short description": " ".join(generator.choices(_WORDS, k=8)),
                "Priority": priority,
                "State": "New" if is_open else "Closed",
                "Opened": opened.isoformat(),
                "Configuration item": asset["asset_id"],
                "Assignment group": "" if is_open else team,
                "Closure code": "" if is_open else f"Solved by {team}",
            }
        )
        third_step = "Wait" if priority == "Low" else generator.choice(("Diagnose", "Escalate"))
        steps = ("Register", "Assign", third_step, "Resolve", "Close")[: 2 if is_open else None]
        events += (
            {"Case ID": f"INC{index:06}", "Activity": step, "Timestamp": (opened + timedelta(hours=hour)).isoformat()}
            for hour, step in enumerate(steps)
        )
    new_tickets = [ticket | {"Number": f"NEW{index}"} for index, ticket in enumerate(tickets[-_OPEN_TICKET_COUNT:])]
    directory.mkdir(parents=True)
    return (
        write_rows(directory / "incidents.csv", tickets),
        write_rows(directory / "log.csv", events),
        write_rows(directory / "assets.csv", assets),
        write_rows(directory / "new.csv", new_tickets),
    )
