"""Triage of new service tickets: predicts each one's complexity, its resolution template, and similar past tickets.

`write_triage` is the server's job. The CLI and the Python API use `open_triage_session`, in their own process.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

lazy import pandas as pd

from kgstore.errors import InputError
from kgstore.jobs.context import WorkerContext
from kgstore.predictions.triage import TriageAnswer, Triager
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import StoreDirectory
from kgstore.text.table_output import convert_to_records
lazy from kgstore.completion.tickets.questions import read_new_tickets
lazy from kgstore.loading.inputs import read_input_file
lazy from kgstore.predictions.online_inference import OnlinePredictor
lazy from kgstore.predictions.outdated_models import retrain_outdated_models
lazy from kgstore.predictions.triage_table import build_triage_table
lazy from kgstore.readers.tables.table import Table, build_table_from_records

# One ticket as its text or its fields, or a table of tickets as a path, a file's content, records or a DataFrame.
type Tickets = str | Mapping[str, object] | os.PathLike[str] | bytes | Iterable[Mapping[str, object]] | pd.DataFrame

_FILE_NAME_PATTERN = re.compile(r"\S*\.(csv|tsv|xlsx?|jsonl?|parquet|txt|eml|gz|zip)", re.IGNORECASE)


def get_triager(context: WorkerContext) -> Triager:
    """Return the `Triager` for the snapshot of `context`, creating it on first use."""
    return context.get_or_compute(Triager, lambda: Triager(context.models))


def write_triage(context: WorkerContext, content: bytes, suffix: str, top: int, explain: bool) -> None:
    """Triage the tickets in `content`, a file with the extension `suffix`, and write `{"answers": [...]}`.

    Each answer has up to `top` templates and similar tickets, and with `explain` their evidence. An invalid ticket gets
    an "error", but raises if it is the only one.
    """
    triager = get_triager(context)
    answers = triager.triage_input(read_new_tickets(content, suffix, triager.read_options), explain, top)
    if len(answers) == 1 and "error" in answers[0]:
        raise InputError(answers[0]["error"])
    context.output.write(json.dumps({"answers": answers}).encode())


@contextmanager
def open_triage_session(
    directory: StoreDirectory | None, source: str | bytes | Path | Table
) -> Iterator[tuple[Triager, Table | str]]:
    """Yield a `Triager` for the store in `directory`, and `source` parsed as a table or as the text of one ticket.

    A `str` is a ticket's text, and `bytes` are a file's content. Without a `directory`, only the built-in rules apply.
    """
    if isinstance(source, str) and _FILE_NAME_PATTERN.fullmatch(source[:1000]):
        raise InputError(f"{source!r} looks like a file's name. Check that the file exists. In Python, pass a Path.")
    content = read_input_file(source) if isinstance(source, Path) else source
    if directory:
        retrain_outdated_models(directory)
    with directory.open_snapshot() if directory else nullcontext() as snapshot:
        triager = Triager(OnlinePredictor(snapshot, fit_missing=True) if snapshot else None)
        suffix = source.suffix.lower() if isinstance(source, Path) else ""
        try:
            tickets = read_new_tickets(content, suffix, triager.read_options) if isinstance(content, bytes) else content
            yield triager, tickets
        except InputError as error:
            raise (error.with_file(str(source)) if isinstance(source, Path) else error) from None


def triage_tickets(directory: StoreDirectory, tickets: Tickets, top: int, explain: bool) -> TriageAnswer | pd.DataFrame:
    """Return the answer for one ticket, or a table of `tickets` with the answers added as `triage_*` columns."""
    with open_triage_session(directory, _convert_to_source(tickets)) as (triager, parsed_tickets):
        if isinstance(parsed_tickets, str) or isinstance(tickets, Mapping):
            (answer,) = triager.triage_input(parsed_tickets, explain, top)
            if "error" in answer:
                raise InputError(answer["error"])
            return answer
        columns, rows = build_triage_table(triager, parsed_tickets, top, explain)
        with pause_garbage_collection():
            frame = pd.DataFrame(list(rows), columns=columns)
    if not isinstance(tickets, pd.DataFrame):
        return frame
    # The caller's frame is extended, so that its index and dtypes are preserved.
    answer_frame = frame.loc[:, frame.columns.str.startswith("triage_")].set_axis(tickets.index)
    return tickets.assign(**{name: answer_frame[name].to_numpy() for name in answer_frame})


def _convert_to_source(tickets: Tickets) -> str | bytes | Path | Table:
    if isinstance(tickets, str | bytes):
        return tickets
    if isinstance(tickets, os.PathLike):
        return Path(tickets).expanduser()
    return build_table_from_records(enumerate(convert_to_records(tickets), 1))
