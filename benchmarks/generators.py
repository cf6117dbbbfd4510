"""Generators of benchmark inputs of any size.

Most of them repeat the items of a real data set, `source`. Copy 0 is the original. Every later copy has new ids and
random changes, so that kgstore does not treat it as a duplicate. The output is determined by `seed`, and each generator
returns the path that it wrote.
"""

import gzip
import random
import re
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

from benchmarks.data_files import (
    Row,
    iter_archive_files,
    read_content,
    read_records,
    read_row_groups,
    read_rows,
    read_triples,
    write_records,
    write_rows,
)
from kgstore.mapping.vocabulary import RDF, RDFS, XSD
from kgstore.store import DEFAULT_BASE

EX = "http://example.org/"
_CUSTOMER_COUNT = 1000
_LABEL_CHANGE_RATE = 1 / 3  # high enough that a copy is not clustered with its original as a near-duplicate
_WORD_CHANGE_RATE = 0.2
_DROP_RATE = 0.05  # of the events or triples of a copy
_BPMN_LABEL = re.compile(rb'(<[\w:]*(?:[tT]ask|Event|subProcess|callActivity)\b[^<>]*? name="[^"]+)"')


def _iter_copies[Item](originals: Sequence[Item], count: int) -> Iterator[tuple[int, Item]]:
    """Cycle through `originals` for `count` items, and yield each with its copy number."""
    return ((index // len(originals), item) for index, item in enumerate(islice(cycle(originals), count)))


def _draw_label_suffix(rng: random.Random) -> str:
    return f" {rng.choice('bdfgklmnprstvz')}" if rng.random() < _LABEL_CHANGE_RATE else ""


def generate_bpmn_files(source: Path, count: int, output_directory: Path, seed: int = 0) -> Path:
    """Write `count` BPMN files from the archive `source`. A copy has a suffix on some of its labels."""
    rng = random.Random(seed)
    for copy, (name, content) in _iter_copies(list(islice(iter_archive_files(source), count)), count):
        path = output_directory / f"copy{copy}" / Path(name).name
        path.parent.mkdir(parents=True, exist_ok=True)
        if copy:
            content = _BPMN_LABEL.sub(lambda label: b'%s%s"' % (label[1], _draw_label_suffix(rng).encode()), content)
        path.write_bytes(content)
    return output_directory


def generate_process_graphs(source: Path, count: int, path: Path, seed: int = 0) -> Path:
    """Write `count` process models as JSON Lines. They have no diagram, and so a tenth of a BPMN file's triples."""
    rng = random.Random(seed)

    def copy_graph(copy: int, graph: dict) -> dict:
        nodes = {node: name and name + _draw_label_suffix(rng) for node, name in graph["nodes"].items()}
        return graph | {"id": f"{graph['id']}-{copy}", "nodes": nodes} if copy else graph

    return write_records(path, (copy_graph(copy, graph) for copy, graph in _iter_copies(read_records(source), count)))


def generate_xes_log(source: Path, case_count: int, path: Path, seed: int = 0) -> Path:
    """Write a gzipped XES log. A copy of a case is shifted by whole years, and some of its events are dropped."""
    rng, log = random.Random(seed), read_content(source)
    start, end = log.index(b"<trace>"), log.rindex(b"</log>")
    with gzip.open(path, "wb", 1) as file:
        file.write(log[:start])
        for copy, trace in _iter_copies(log[start:end].split(b"<trace>")[1:], case_count):
            if copy:
                header, *events = trace.rpartition(b"</trace>")[0].split(b"<event>")
                header = header.replace(b'"concept:name" value="', b'"concept:name" value="%d-' % copy, 1)
                trace = b"<event>".join([header, *_drop_random_events(events, rng)]) + b"</trace>"
                for year in sorted(set(re.findall(rb'value="(\d{4})-\d\d-\d\dT', trace)), reverse=True):
                    trace = trace.replace(b'"%s-' % year, b'"%d-' % _shift_year(int(year), copy))
            file.write(b"<trace>" + trace)
        file.write(log[end:])
    return path


def generate_csv_log(source: Path, case_count: int, path: Path, seed: int = 0) -> Path:
    """Write a log as `generate_xes_log` does, for a CSV file with the columns `case` and `timestamp`."""
    rng, originals = random.Random(seed), read_row_groups(source)

    def copy_row(copy: int, row: Row) -> Row:
        timestamp = f"{_shift_year(int(row['timestamp'][:4]), copy)}{row['timestamp'][4:]}"
        return row | {"case": f"{copy}-{row['case']}", "timestamp": timestamp}

    def iter_rows() -> Iterator[Row]:
        for copy, events in _iter_copies(originals, case_count):
            yield from (copy_row(copy, row) for row in _drop_random_events(events, rng)) if copy else events

    return write_rows(path, iter_rows())


def _drop_random_events[Event](events: Sequence[Event], rng: random.Random) -> list[Event]:
    return [events[0], *(event for event in events[1:] if rng.random() > _DROP_RATE)]


def _shift_year(year: int, copy: int) -> int:
    return year + 4 * copy  # a multiple of 4 keeps 29 February valid


def generate_tickets(source: Path, count: int, path: Path, seed: int = 0, add_hours: bool = True) -> Path:
    """Write `count` tickets as CSV. A copy has some of its words replaced.

    With `add_hours`, a table without the column `hours` gets one with log-normal values.
    """
    rng, originals = random.Random(seed), read_rows(source)
    text_columns = [column for column in ("summary", "description") if column in originals[0]]
    words = [word for row in originals for column in text_columns for word in row[column].split()]

    def replace_words(text: str) -> str:
        return " ".join(rng.choice(words) if rng.random() < _WORD_CHANGE_RATE else word for word in text.split())

    def copy_row(copy: int, row: Row) -> Row:
        changes: Row = (
            {"id": f"C{copy}-{row['id']}", **{column: replace_words(row[column]) for column in text_columns}}
            if copy
            else {}
        )
        hours = {"hours": f"{rng.lognormvariate(0, 1):.2f}"} if add_hours and "hours" not in row else {}
        return row | changes | hours

    return write_rows(path, (copy_row(copy, row) for copy, row in _iter_copies(originals, count)))


def generate_graph(source: Path, count: int, path: Path, seed: int = 0) -> Path:
    """Write up to `count` triples. A copy has new entities and fewer triples, but the same classes and predicates."""
    rng, originals = random.Random(seed), read_triples(source)
    if count < len(originals):
        originals = rng.sample(originals, count)
    classes = {object_ for _, predicate, object_ in originals if predicate == str(RDF.type)}

    def rename_entity(entity: str, copy: int) -> str:
        return f"{entity[:-1]}-{copy}>" if copy and entity not in classes else entity

    with path.open("w") as file:
        for copy, (subject, predicate, object_) in _iter_copies(originals, count):
            if not copy or rng.random() > _DROP_RATE:
                file.write(f"{rename_entity(subject, copy)} {predicate} {rename_entity(object_, copy)} .\n")
    return path


def format_order_term(number: int) -> str:
    """Return the IRI, in angle brackets, of the order `number` of `generate_orders`."""
    return f"<{DEFAULT_BASE}order/{number}>"


def generate_orders(count: int, path: Path, seed: int = 0) -> Path:
    """Write `count` synthetic orders as N-Triples, five triples each. All are instances of one class."""
    rng = random.Random(seed)
    with path.open("w") as file:
        for number in range(count):
            order = format_order_term(number)
            file.write(
                f'{order} {RDF.type} <{EX}Order> .\n{order} {RDFS.label} "Order {number}" .\n'
                f"{order} <{EX}customer> <{DEFAULT_BASE}customer/{rng.randrange(_CUSTOMER_COUNT)}> .\n"
                f'{order} <{EX}amount> "{rng.randrange(10_000)}"^^{XSD.integer} .\n'
                f"{order} <{EX}after> {format_order_term(rng.randrange(count))} .\n"
            )
    return path


def generate_hub_graph(count: int, path: Path, seed: int = 0) -> Path:
    """Write a graph with high-degree nodes: `count` parts of one class, 99% of them in one of 1,000 bins."""
    rng = random.Random(seed)
    with path.open("w") as file:
        for part in range(count):
            file.write(f"<{EX}p{part}> {RDF.type} <{EX}Part> .\n")
            if rng.random() < 0.99:
                file.write(f"<{EX}p{part}> <{EX}in> <{EX}bin{rng.randrange(1000)}> .\n")
    return path
