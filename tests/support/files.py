"""Build small input files, and read back what a store contains after loading them."""

import csv
import io

from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.mapping.stored_tickets import read_stored_tickets


def write_file(path, content):
    """Write text or bytes to `path`, creating its parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_csv(rows, separator=","):
    """Return `rows` as CSV text."""
    output = io.StringIO()
    csv.writer(output, delimiter=separator, lineterminator="\n").writerows(rows)
    return output.getvalue()


def format_records_as_csv(records):
    """Return the dicts in `records` as CSV text, with a column for each key that occurs in any of them."""
    headers = list(dict.fromkeys(key for record in records for key in record))
    return format_csv([headers, *([record.get(header) for header in headers] for record in records)])


def build_xes(*traces, head=""):
    """Return an XES log. Each trace is `(name, *events)`, with events from `build_xes_event`; `head` precedes them."""
    body = "".join(
        f'<trace><string key="concept:name" value="{name}"/>\n'
        + "".join(f"<event>{event}</event>\n" for event in events)
        + "</trace>\n"
        for name, *events in traces
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<log xes.version="1.0">{head}\n{body}</log>\n'


def build_xes_event(activity, time=None, extra_xml=""):
    """Return the content of an <event> element."""
    timestamp_xml = f'<date key="time:timestamp" value="{time}"/>' if time else ""
    return f'<string key="concept:name" value="{activity}"/>{timestamp_xml}{extra_xml}'


def get_stored_cases(store):
    """Return the cases of all logs in `store`, by case id."""
    with store.directory.open_snapshot() as snapshot:
        return {case.id: case for log_iri in list_log_iris(snapshot) for case in iter_cases(snapshot, log_iri)}


def get_stored_traces(store):
    """Return the activity sequence of each case in `store`, by case id."""
    return {case.id: [event.activity for event in case.events] for case in get_stored_cases(store).values()}


def get_stored_tickets(store):
    """Return the tickets in `store` by id, asserting that no collection has a duplicate id."""
    with store.directory.open_snapshot() as snapshot:
        tickets = read_stored_tickets(snapshot)
    assert len({(ticket.collection, ticket.id) for ticket in tickets}) == len(tickets)
    return {ticket.id: ticket for ticket in tickets}


def find_marker_locations(store, marker):
    """Return where `store` contains the text `marker`, in any letter case and Unicode encoding.

    Besides the raw files, the quads and ledger blocks of every generation are searched, because they are compressed.
    """
    contents = {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}
    for manifest in store.directory.read_history():
        with store.directory.open_snapshot(manifest.id) as snapshot:
            contents[f"quads of {manifest.id}"] = "\n".join(map(str, snapshot.rdf)).encode()
            for record in snapshot.ledger.list_records():
                contents[f"{record.source} in {manifest.id}"] = b"".join(
                    block.decompress_bytes()
                    for role in ("quads", "original")
                    for block in snapshot.ledger.read_compressed_blocks(record.source, role).values()
                )
    patterns = [marker.lower().encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
    return [
        str(location)
        for location, content in contents.items()
        if any(pattern in content.lower() for pattern in patterns)
    ]
