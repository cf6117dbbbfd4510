"""The inputs of the soak test: 50,000 models, 2M events, 100,000 tickets and a graph, generated from real data sets."""

import random
from collections.abc import Iterator
from importlib.resources import files
from itertools import count
from pathlib import Path

from benchmarks import generators
from benchmarks.data_files import Row, read_content, read_rows, write_rows

_SAMPLE_DIRECTORY = Path(str(files("kgstore") / "data"))
_MODEL_COUNTS = {"camunda": 25_000, "hdbpmn": 10_000, "mixed": 15_000}
_BPMN_SHARE = 0.1  # the other models are JSON process graphs, which have no diagram
_XES_CASE_COUNTS = {"road-traffic.xes.zip": 200_000, "bpic2012.xes.gz": 36_000, "sepsis.xes.gz": 14_000}
_HELPDESK_CASE_COUNT, _ORDER_CASE_COUNT = 44_000, 20_000
_UNSCALED_LOGS = {
    "recordings": "connectors/paper/train.csv.gz",
    "new-recordings": "connectors/paper/test.csv.gz",
    "alarms": "links/manufacturing/events.csv.gz",
}
_TICKET_COUNTS = {"servicedesk": 50_000, "sip": 40_000, "hadoop": 10_000}
_OPEN_SHARE = 0.1  # the newest tickets are open
_TRIPLE_COUNT = 100_000


def write_inputs(data_directory: Path, output_directory: Path, scale: float) -> None:
    """Write the subdirectories models, logs, tickets and graph of `output_directory`. `scale` multiplies each count."""

    def scale_count(item_count: float) -> int:
        return max(round(item_count * scale), 1)

    models, logs, tickets, graph = (output_directory / name for name in ("models", "logs", "tickets", "graph"))
    for directory in (models, logs, tickets, graph):
        directory.mkdir(parents=True)
    for name, model_count in _MODEL_COUNTS.items():
        source = data_directory / "activity" / name
        generators.generate_bpmn_files(
            source / "train-bpmn.tar.xz", scale_count(model_count * _BPMN_SHARE), models / name
        )
        generators.generate_process_graphs(
            source / "train.jsonl.gz", scale_count(model_count * (1 - _BPMN_SHARE)), models / f"{name}.jsonl"
        )
    for name, case_count in _XES_CASE_COUNTS.items():
        generators.generate_xes_log(
            data_directory / "files" / "logs" / name, scale_count(case_count), logs / f"{name.partition('.')[0]}.xes.gz"
        )
    generators.generate_csv_log(
        data_directory / "next-event/helpdesk/train.csv.gz", scale_count(_HELPDESK_CASE_COUNT), logs / "helpdesk.csv"
    )
    generators.generate_csv_log(
        _SAMPLE_DIRECTORY / "orders" / "orders.csv", scale_count(_ORDER_CASE_COUNT), logs / "orders.csv"
    )
    for name, relative_path in _UNSCALED_LOGS.items():
        (logs / f"{name}.csv").write_bytes(read_content(data_directory / relative_path))
    for name, ticket_count in _TICKET_COUNTS.items():
        source, table = data_directory / "tickets" / name / "train.csv.gz", tickets / f"{name}.csv"
        rows = read_rows(generators.generate_tickets(source, scale_count(ticket_count), table))
        closed_count = round(len(rows) * (1 - _OPEN_SHARE))
        write_rows(
            table,
            [*(row | {"status": "Closed"} for row in rows[:closed_count]), *map(_reopen_ticket, rows[closed_count:])],
        )
    generators.generate_graph(
        data_directory / "links/manufacturing/train.nt.gz", scale_count(_TRIPLE_COUNT), graph / "plant.nt"
    )


def iter_new_tickets(data_directory: Path, work_directory: Path) -> Iterator[Row]:
    """Yield an infinite sequence of open tickets that `write_inputs` does not write."""
    rng, source = random.Random(1), data_directory / "tickets" / "sip" / "train.csv.gz"
    rows = read_rows(generators.generate_tickets(source, 20_000, work_directory / "more.csv", seed=1))
    for number in count(1):
        yield _reopen_ticket(rng.choice(rows)) | {"id": f"NEW-{number}"}


def _reopen_ticket(row: Row) -> Row:
    """Return `row` with the status Open, and without the values that are known only after closing."""
    return row | {column: "" for column in ("template", "hours", "complexity") if column in row} | {"status": "Open"}
