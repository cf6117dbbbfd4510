"""Applying privacy options to stored triples, with the result that they have on the columns of a file.

A stored triple does not name its column. An attribute has the header in its predicate. The predicate of a *role*, such
as kg:reporter, stands for the columns of that role's option, or else for any conventional header of the role that is
not stored as an attribute.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cache

from kgstore.mapping.attributes import format_attribute_predicate, parse_attribute_name
from kgstore.mapping.ntriples import format_literal, format_string, parse_text, parse_value
from kgstore.mapping.tickets import FIELD_PREDICATES
from kgstore.mapping.vocabulary import DCTERMS, KG, RDFS
from kgstore.readers.attributes import add_attribute, to_value_list
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import (
    COLUMN_PRIVACY_OPTIONS,
    ColumnKind,
    PrivacyFilter,
    PrivacyReport,
    Transform,
    has_replacement,
    list_column_keys,
    mask_text,
)
from kgstore.readers.row_table import Row
from kgstore.readers.tables.headers import (
    LOG_HEADERS,
    ROW_HEADERS,
    TEMPLATE_HEADERS,
    TICKET_HEADERS,
    compute_header_key,
)


class RecordKind(Enum):
    """What the subject of a triple is."""

    TICKET = auto()
    TEMPLATE = auto()
    ROW = auto()
    LOG = auto()
    CASE = auto()
    EVENT = auto()
    EVENT_TYPE = auto()
    MODEL = auto()  # or an element of one


_IDENTIFIER, _LABEL = str(DCTERMS.identifier), str(RDFS.label)
_CONNECTOR = {str(KG.connectorName): "connector"}
_ROLES_BY_PREDICATE: dict[RecordKind, dict[str, str]] = {
    RecordKind.TICKET: {
        **{str(predicate): role for role, predicate in FIELD_PREDICATES.items()},
        **{_IDENTIFIER: "id", str(KG.templateName): "template", str(KG.duplicateId): "duplicates"},
    },
    RecordKind.TEMPLATE: {str(KG.templateName): "template", str(KG.description): "description"},
    RecordKind.CASE: {_IDENTIFIER: "case", **_CONNECTOR},
    RecordKind.EVENT: {
        **{str(KG.time): "time", str(KG.resource): "resource", str(KG.lifecycle): "lifecycle", **_CONNECTOR},
        **{format_attribute_predicate(DESCRIPTION_ATTRIBUTE): "description"},
        **{format_attribute_predicate(WINDOW_ATTRIBUTE): "window"},
    },
    RecordKind.EVENT_TYPE: {_LABEL: "activity"},
}
_HEADERS_BY_KIND = {
    RecordKind.TICKET: TICKET_HEADERS,
    RecordKind.TEMPLATE: TEMPLATE_HEADERS,
    RecordKind.ROW: ROW_HEADERS,
}
_ESSENTIAL_ROLES = ("activity", "time", "lifecycle")


class StoredColumnFilter:
    """Applies `options` to the objects of the triples of a collection, whose predicates are among `predicates`.

    `report` collects what a load would observe. `inexact_columns` is described in `PrivacyState`.
    """

    def __init__(self, options: ReadOptions, predicates: Iterable[str]) -> None:
        self.report = PrivacyReport()
        self.inexact_columns: set[str] = set()
        self._options = options
        self._filters = {is_log: PrivacyFilter(options, is_log, self.report) for is_log in (False, True)}
        names = filter(None, map(parse_attribute_name, predicates))
        self.attribute_keys = {
            key for name in names for key in list_column_keys(name) | list_column_keys(f"case:{name}")
        }
        self._get_transform = cache(self._select_transform)

    def filter_object(self, kind: RecordKind, predicate: str, term: str) -> str | None:
        """Return what replaces the object `term` of `predicate` on a record of `kind`, or None to drop the triple."""
        if (transform := self._get_transform(kind, predicate)) is str:
            return term
        if transform is None or not term.startswith('"'):
            return transform and term
        if not term.endswith(('"', ">")):  # only an update writes a language tag
            return format_string(transform(parse_text(term))) + term[term.rindex('"') + 1 :]
        value = parse_value(term)
        new_value = self._filters[kind not in _HEADERS_BY_KIND].transform_value(value, transform)
        if new_value is value or new_value == value:
            return term
        if kind is RecordKind.EVENT and (has_replacement(value) if isinstance(value, str) else type(value) is not int):
            self.inexact_columns.add(parse_attribute_name(predicate) or _ROLES_BY_PREDICATE[kind][predicate])
        return format_literal(new_value)

    def filter_row(self, row: Row, id_headers: Sequence[str]) -> Row:
        """Return `row` with its new values. Its id, from the columns `id_headers`, is empty if one is dropped."""
        privacy_filter, new_row = self._filters[False], Row("")
        id_transforms = {name: privacy_filter.select_transform([name], ColumnKind.ID, True) for name in id_headers}
        for name, value in row.attributes.items():
            predicate = format_attribute_predicate(name)
            if transform := id_transforms.get(name, self._get_transform(RecordKind.ROW, predicate)):
                for item in to_value_list(value):
                    add_attribute(new_row.attributes, name, privacy_filter.transform_value(item, transform))
        if id_headers and all(id_transforms.values()):
            old_values, new_values = (
                [version.attributes.get(name) for name in id_headers] for version in (row, new_row)
            )
            new_row.id = (
                row.id
                if new_values == old_values
                else " ".join(str(value) for value in new_values if value is not None)
            )
        return new_row

    def _select_transform(self, kind: RecordKind, predicate: str) -> Transform | None:
        attribute_name = parse_attribute_name(predicate)
        if kind is RecordKind.LOG and attribute_name is not None:
            return None  # as in `PrivacyFilter.filter_log_attributes`
        if kind in (RecordKind.LOG, RecordKind.MODEL):
            return mask_text if self._options.mask and predicate == _LABEL else str
        role = _ROLES_BY_PREDICATE.get(kind, {}).get(predicate)
        names = self._list_role_columns(kind, role) if role else []
        if attribute_name is not None:
            names.insert(0, f"case:{attribute_name}" if kind is RecordKind.CASE else attribute_name)
        if not names:
            return str
        is_required = role in ("id", "case", *_ESSENTIAL_ROLES) or kind is RecordKind.TEMPLATE
        column_kind = ColumnKind.ESSENTIAL if is_required else ColumnKind.OTHER
        column_kind = ColumnKind.ID if role in ("id", "case", "duplicates") else column_kind
        transform = self._filters[kind not in _HEADERS_BY_KIND].select_transform(names, column_kind, is_required)
        # A record cannot lose these. If an option drops one, the file is read without it, and that load decides.
        return transform or (str if role in ("case", "activity") else None)

    def _list_role_columns(self, kind: RecordKind, role: str) -> list[str]:
        """Return the headers that the column of `role` may have had. The first stands for the role itself."""
        options = self._options
        role_keys = _HEADERS_BY_KIND.get(kind, LOG_HEADERS).collect_keys(role) - self.attribute_keys
        named_columns = [name for option in COLUMN_PRIVACY_OPTIONS for name in options.get_column_names(option)]
        columns = options.get_column_names(f"{role}_column") or [
            name for name in named_columns if compute_header_key(name) in role_keys
        ]
        return [role if role in role_keys else f"stored {role}", *columns]
