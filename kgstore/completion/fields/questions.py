"""The questions of the task `field`: stored resources, and the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kgstore.completion.fields.data import build_sample, describe_resource, get_texts
from kgstore.completion.fields.sample import Sample, Target
from kgstore.completion.graph_features import Focus
from kgstore.completion.graph_features.cells import find_cells
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.tickets import FIELD_PREDICATES, TICKETS
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.attributes import AttributeValue, to_epoch_seconds
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.columns import ColumnRoles
from kgstore.readers.tables.headers import TICKET_HEADERS
from kgstore.readers.tables.table import Table
from kgstore.readers.ticket import ARRIVAL_FIELDS
from kgstore.store import Generation

_LABEL_ALIASES = ("name", "title")  # the headers that give a row its label


class InputTable:
    """The rows that `predict` is asked about. How they are read depends on the kind of resource that a field is of."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self._options = table, options
        self._foci_by_kind: dict[str, list[Focus]] = {}

    @cached_property
    def ids(self) -> list[str]:
        """The id of each row, or else its number."""
        roles = ColumnRoles(self.table, TICKET_HEADERS, self._options)
        id_columns = roles.find_candidates("id")
        table = PrivacyFilter(self._options, is_log=False).filter_table(self.table, set(id_columns), id_columns)
        headers = [self.table.headers[index] for index in id_columns] or [
            header for header in table.headers if header == "@id" or header.lower().endswith(("_id", " id"))
        ]
        ids = table.columns[table.headers.index(headers[0])] if headers else [""] * len(table.line_numbers)
        return [row_id or str(row + 1) for row, row_id in enumerate(ids)]

    def read_foci(self, generation: Generation, kind: str) -> list[Focus]:
        """Return each row as an unsaved resource, read with the load options of the sources of `kind`."""
        if kind not in self._foci_by_kind:
            options = get_input_options(generation, kind)
            table = replace(self.table, errors={})
            id_columns = ColumnRoles(table, TICKET_HEADERS, options).find_candidates("id")
            table = PrivacyFilter(options, is_log=False).filter_table(table, set(id_columns), id_columns)
            self._foci_by_kind[kind] = _read_rows(
                ColumnRoles(table, TICKET_HEADERS, options), self.ids, kind == TICKETS
            )
        return self._foci_by_kind[kind]


@dataclass(frozen=True)
class InputRow:
    """The row `index` of `table`."""

    table: InputTable
    index: int


@dataclass(frozen=True)
class FieldQuery:
    """A question about one field. `LearnedFields.attach_graph` turns its `subject` into a `Sample`."""

    field: str  # a value of `--field`, or the IRI of a trained field
    subject: Focus | InputRow | Sample
    coverage: float


def read_sample(generation: Generation, target: Target, focus: Focus) -> Sample:
    """Return the sample of `focus`: its stored values, replaced by those that it gives. It has no path values yet."""
    texts = get_texts(describe_resource(generation, focus.resource)) if focus.resource else {}
    for iri in (*target["text_predicates"], *target["value_names"]):
        aliases = _LABEL_ALIASES if iri == RDFS.label.value else [None]
        if matches := [cells for alias in aliases if (cells := find_cells(focus, iri, alias)) is not None]:
            texts[iri] = list(map(str, matches[0]))
    return build_sample(target, focus, "", texts)


def _read_rows(roles: ColumnRoles, ids: Sequence[str], is_ticket: bool) -> list[Focus]:
    columns: list[tuple[str, Sequence[AttributeValue | None]]] = [(DCTERMS.identifier.value, ids)]
    times = roles.parse_times("created", None)
    if is_ticket:
        for role in ("summary", "description", *ARRIVAL_FIELDS):
            if roles.find_candidates(role):
                cells = roles.read_names(role) if role in ARRIVAL_FIELDS else roles.read_texts(role, "\n")
                columns.append((FIELD_PREDICATES[role].value, cells))
        times = roles.parse_times("created", roles.select_time_cells("created", roles.find_candidates("created")))
        columns.append((RDF.type.value, [KG.Ticket.value] * len(ids)))
    columns += roles.iter_attribute_columns()
    foci = []
    for row, time in enumerate(times):
        values: dict[str, list[AttributeValue]] = {}
        for name, column in columns:
            values.setdefault(name, []).extend(cell for cell in [column[row]] if cell is not None)
        foci.append(Focus(None, to_epoch_seconds(time) if time else None, values))
    return foci
