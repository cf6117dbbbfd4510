"""Apply the privacy options --drop, --keep, --pseudonymise and --mask (see docs/privacy.md).

Every table column and log attribute passes through a `PrivacyFilter` before it becomes part of a record. A column is
*essential* if records cannot be built without it: a ticket's id, and an event's case, activity, time and lifecycle.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from functools import partial

from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes, AttributeValue, to_value_list
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.models.process_model import Container, Flow, Node, ProcessModel
from kgstore.readers.options import ReadOptions
from kgstore.readers.passwords import INPUT_ATTRIBUTE, REDACTED, is_password_column, redact_typed_text
from kgstore.readers.pseudonyms import PSEUDONYM, NameMatcher, compute_exact_pseudonym, compute_pseudonym
from kgstore.readers.tables.headers import TICKET_HEADERS, compute_header_key
from kgstore.readers.tables.table import Table
from kgstore.readers.xml import parse_xml, serialize_xml

COLUMN_PRIVACY_OPTIONS = ("drop", "keep", "pseudonymise")
EMAIL_MASK, PHONE_MASK = "[e-mail]", "[phone]"

_EMAIL = re.compile(r"(?<![\w.+%'-])[\w.+%'-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+")
# Requires a country code, a trunk prefix 0, a bracketed area code or North American grouping, which ids do not have.
_PHONE = re.compile(
    r"(?<![\w.:/+-])(?:\+\d(?:[ ./()-]{0,2}\d){7,14}|\(?0[1-9]\d{0,4}\)?[ /-]{1,3}\d(?:[ -]?\d){5,9}"
    r"|0\d(?:\.\d\d){4}|0[1-9]\d{8,10}|00[1-9](?:[ -]?\d){8,13}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?![\w:]|[.-]\d)"
)
_DIGIT = re.compile(r"\d")
_DATE = re.compile(r"\d\d[/-]\d\d[/-]\d\d(\d\d)?\b")
_LABELLED_PHONE = re.compile(
    r"\b((?:tel|telephone|phone|mobile|cell|fax)\b[ .:#]{0,4})(\+?\d(?:[ ./()-]{0,2}\d){5,14})", re.IGNORECASE
)
# The header patterns match header keys: lower case, without spaces and punctuation.
_PHONE_HEADER = re.compile(r"(phone|mobile|telefon|fax)(number|no|nummer)?$")
_TYPED_TEXT_HEADER = re.compile(r"typed|input|key|clipboard|^(text|value|content|(tag|field|element|target)value)$")
_PERSONAL_HEADER = re.compile(
    r"mail(address)?$|address$|birth|^(case|org)?(resource|user|username|userid|name|fullname|firstname|lastname|surname"
    r"|reporter|assignee|assignedto|creator|caller|callerid|requester|requestedby|requestedfor|customer|customername"
    r"|contact|employee|patient|owner|author|responsible|watchers?|projectlead|iban|ssn|\w+edby)$"
)
# Such a column identifies the same person as the pseudonymised column whose header key precedes the suffix.
_COMPANION_SUFFIX = re.compile(r"(account|user|sys|full|display|first|last)?(id|name|key|login|e?mail(address)?)$")
_CASE_ID_XES_KEY = "caseconceptname"
_ESSENTIAL_XES_KEYS = ("conceptname", "timetimestamp", "lifecycletransition")
_CATEGORY_ROLES = ("type", "priority", "project", "status", "complexity", "template", "created", "updated", "resolved")
_STRUCTURAL_XML_ATTRIBUTE = re.compile(r"^(id|x|y|width|height|bpmnElement)$|Ref$")
# How much of a column is searched for personal data.
_MAX_SAMPLE_CELLS, _MAX_SAMPLE_LENGTH = 2000, 50_000

# What is applied to each value of a column. `str` is the identity, and None in its place means "drop the column".
type Transform = Callable[[str], str]


class ColumnKind(Enum):
    """How much a record depends on a column."""

    ID = auto()  # essential, and different values must stay different
    ESSENTIAL = auto()
    OTHER = auto()


def mask_text(text: str) -> str:
    """Replace the e-mail addresses and phone numbers in `text` with placeholders.

    >>> mask_text("Ask jo@example.org or +49 30 1234567 before 2024-03-04 10:30")
    'Ask [e-mail] or [phone] before 2024-03-04 10:30'
    """
    return _replace_contacts(text, lambda _, placeholder: placeholder)


def mask_identifier(secret: bytes, text: str) -> str:
    """Replace what `mask_text` replaces with pseudonyms under the key `secret`, so that different ids stay distinct."""
    return _replace_contacts(text, lambda contact, _: compute_exact_pseudonym(secret, contact))


def has_replacement(text: str) -> bool:
    """Return whether `text` contains a placeholder or a pseudonym, and so is not what its file had."""
    return any(marker in text for marker in (EMAIL_MASK, PHONE_MASK, REDACTED)) or bool(PSEUDONYM.search(text))


def _replace_contacts(text: str, get_replacement: Callable[[str, str], str]) -> str:
    """Replace each address and phone number in `text`. `get_replacement` takes it and its placeholder."""
    if "@" in text or "%40" in text:
        text = _EMAIL.sub(lambda match: get_replacement(match[0], EMAIL_MASK), text)
    text = _PHONE.sub(lambda match: match[0] if _DATE.match(match[0]) else get_replacement(match[0], PHONE_MASK), text)
    return _LABELLED_PHONE.sub(lambda match: match[1] + get_replacement(match[2], PHONE_MASK), text)


def mask_model(model: ProcessModel) -> None:
    """Apply `mask_text` to the names of `model` and its elements, in place."""
    model.name = model.name and mask_text(model.name)
    model.nodes, model.flows = _mask_names(model.nodes), _mask_names(model.flows)
    model.pools, model.lanes = _mask_names(model.pools), _mask_names(model.lanes)


def _mask_names[T: (Node, Flow, Container)](elements: list[T]) -> list[T]:
    return [replace(element, name=element.name and mask_text(element.name)) for element in elements]


def mask_xml(content: bytes) -> bytes:
    """Mask the text and attributes of a BPMN document and remove its comments. Ids, references and coordinates stay."""
    root = parse_xml(content)
    for element in root.iter():
        element.text, element.tail = element.text and mask_text(element.text), element.tail and mask_text(element.tail)
        for name, value in element.items():
            if not _STRUCTURAL_XML_ATTRIBUTE.search(str(name)):
                element.set(name, mask_text(str(value)))
    return serialize_xml(root)


@dataclass
class PrivacyReport:
    """What a `PrivacyFilter` observed, from which a load detects misspelled options and warns of personal data."""

    matched_options: set[tuple[str, str]] = field(default_factory=set)  # (option, name) pairs that matched a column
    personal_columns: set[str] = field(default_factory=set)  # columns that still appear to contain personal data
    name_hashes: set[str] = field(default_factory=set)  # of the values that were pseudonymised; see `NameMatcher`

    def merge_report(self, other: PrivacyReport) -> None:
        """Add the observations of `other` to this report."""
        self.matched_options |= other.matched_options
        self.personal_columns |= other.personal_columns
        self.name_hashes |= other.name_hashes


class PrivacyFilter:
    """Apply the privacy options in `options` to tables and attributes, and record observations in `report`.

    With `is_log`, --mask also redacts the text that a desktop recording shows being typed.
    """

    def __init__(self, options: ReadOptions, is_log: bool = True, report: PrivacyReport | None = None) -> None:
        self.options = options
        self.report = report or PrivacyReport()
        self._is_log = is_log
        self._is_active = options.mask or any(map(options.get_column_names, COLUMN_PRIVACY_OPTIONS))
        self._name_matcher = NameMatcher(options.secret, options.known_names)
        self._pseudonyms: dict[str, str] = {}
        self._attribute_transforms: dict[str, Transform | None] = {}
        self._inspected_attributes: set[str] = set()

    def filter_table(self, table: Table, essential_columns: set[int], id_columns: Collection[int] = ()) -> Table:
        """Return the retained columns of `table`, transformed. The result shares `errors` with `table`.

        --keep retains the columns whose indexes are in `essential_columns` without naming them. --mask keeps
        the different values of `id_columns` distinct.
        """
        id_headers = [table.headers[index] for index in id_columns if index in essential_columns]
        transforms: dict[int, Transform | None] = {}
        for index, header in enumerate(table.headers):
            is_essential = index in essential_columns
            if index in id_columns and not is_essential:  # each cell lists the ids of other rows
                transform = self.select_transform([header, *id_headers], ColumnKind.ID, is_required=False)
                transforms[index] = transform if transform in (None, str) else partial(_transform_id_list, transform)
            else:
                kind = ColumnKind.ESSENTIAL if is_essential else ColumnKind.OTHER
                kind = ColumnKind.ID if index in id_columns else kind
                transforms[index] = self.select_transform([header], kind, is_essential)
        if id_headers and not self._is_log:
            self._learn_names(table.columns[i] for i in transforms if transforms[i] == self._pseudonymise_value)
        filtered = replace(table, headers=[], columns=[])
        for header, cells, transform in zip(table.headers, table.columns, transforms.values(), strict=True):
            if transform:
                if transform is not str:
                    cells = list(map({cell: cell and transform(cell) for cell in set(cells)}.__getitem__, cells))
                self._detect_personal_data(header, "\n".join(cells[:_MAX_SAMPLE_CELLS]))
                filtered.headers.append(header)
                filtered.columns.append(cells)
        return filtered

    def filter_attributes(self, attributes: Attributes, prefix: str = "") -> Attributes:
        """Return the retained `attributes` of an XES or OCEL event, transformed. For a case, `prefix` is "case:"."""
        if not self._inspected_attributes.issuperset(attributes):
            self._inspected_attributes.update(attributes)
            for name, value in attributes.items():
                if self._get_attribute_transform(prefix + name) is str:
                    self._detect_personal_data(prefix + name, str(value))
        if not self._is_active:
            return attributes
        filtered: Attributes = {}
        for name, raw_value in attributes.items():
            if transform := self._get_attribute_transform(prefix + name):
                values = [self.transform_value(value, transform) for value in to_value_list(raw_value)]
                filtered[name] = values if isinstance(raw_value, list) else values[0]
        return filtered

    def filter_log_attributes(self, attributes: Attributes) -> Attributes:
        """Retain only the name of a log if any privacy option is set, because log-level statistics name resources."""
        return {name: value for name, value in attributes.items() if not self._is_active or name == "concept:name"}

    def select_transform(self, names: list[str], kind: ColumnKind, is_required: bool) -> Transform | None:
        """Return the transform for a column that has any of `names`, or None if it is dropped.

        --keep retains a column that `is_required`.
        """
        is_dropped, is_retained, is_pseudonymised = (
            any([self._match_option(option, name) for name in names])  # noqa: C419 - each match is recorded
            for option in COLUMN_PRIVACY_OPTIONS
        )
        if is_dropped or (self.options.keep and not (is_retained or is_pseudonymised or is_required)):
            return None
        if kind is ColumnKind.ID:
            if is_pseudonymised:
                return self._pseudonymise_id
            return partial(mask_identifier, self.options.secret) if self.options.mask else str
        if any(map(is_password_column, names)) and not is_pseudonymised:
            return _redact_value
        if is_pseudonymised or (kind is ColumnKind.OTHER and any(map(self._is_companion_column, names))):
            return self._pseudonymise_value
        key = compute_header_key(names[0])
        mask = self._select_mask(key, kind)
        if mask is _redact_value or not self.options.pseudonymise:
            return mask
        # An activity or a status can equal a name of one word, such as "Support", without referring to that person.
        is_category = any(key in group for role in _CATEGORY_ROLES for group in TICKET_HEADERS[role])
        min_word_count = 2 if is_category or kind is ColumnKind.ESSENTIAL else 1
        return lambda text: self._name_matcher.replace_names(mask(text), min_word_count)

    def transform_value(self, value: AttributeValue, transform: Transform) -> AttributeValue:
        """Apply `transform` to a typed value. Masking applies to strings only."""
        if isinstance(value, str):
            return value and transform(value)
        if transform in (self._pseudonymise_value, self._pseudonymise_id, _redact_value):
            return transform(value.isoformat() if isinstance(value, datetime) else str(value))
        return value

    def _learn_names(self, columns: Iterable[list[str]]) -> None:
        """Replace the values of the pseudonymised `columns` in all other columns from now on.

        Other names are replaced after the load, since a record that is identified by its content must be read in the
        same way as when it was stored.
        """
        for cell in {cell for cells in columns for cell in cells if cell}:
            self._pseudonymise_value(cell)
        self._name_matcher = NameMatcher(self.options.secret, self.options.known_names | self.report.name_hashes)

    def _pseudonymise_value(self, text: str) -> str:
        if is_missing_marker(text):
            return text
        if text not in self._pseudonyms:
            self._pseudonyms[text] = compute_pseudonym(self.options.secret, text)
            self.report.name_hashes.update(self._name_matcher.compute_hashes(text))
        return self._pseudonyms[text]

    def _pseudonymise_id(self, text: str) -> str:
        """Pseudonymise an id. One with a digit is not remembered as a name, since a log can have millions."""
        return compute_pseudonym(self.options.secret, text) if _DIGIT.search(text) else self._pseudonymise_value(text)

    def _get_attribute_transform(self, name: str) -> Transform | None:
        if name not in self._attribute_transforms:
            key = compute_header_key(name)
            is_essential = key in _ESSENTIAL_XES_KEYS or any(
                name in self.options.get_column_names(option) for option in ("activity_column", "time_column")
            )
            kind = ColumnKind.ESSENTIAL if is_essential else ColumnKind.OTHER
            kind = ColumnKind.ID if key == _CASE_ID_XES_KEY else kind
            self._attribute_transforms[name] = self.select_transform([name], kind, kind is not ColumnKind.OTHER)
        return self._attribute_transforms[name]

    def _select_mask(self, key: str, kind: ColumnKind) -> Transform:
        """Return what --mask does to the column with the header key `key`."""
        if not self.options.mask:
            return str
        if kind is ColumnKind.ESSENTIAL:
            return self._mask_essential_value
        is_user_input = self._is_log and INPUT_ATTRIBUTE.search(key) and _TYPED_TEXT_HEADER.search(key)
        return _redact_value if is_user_input or _PHONE_HEADER.search(key) else self._mask_value

    def _mask_value(self, text: str) -> str:
        return mask_text(redact_typed_text(text) if self._is_log else text)

    def _mask_essential_value(self, text: str) -> str:
        """Mask `text`, or pseudonymise it if it is only an address or a phone number."""
        masked_text = self._mask_value(text)
        return compute_pseudonym(self.options.secret, text) if masked_text in (EMAIL_MASK, PHONE_MASK) else masked_text

    def _is_companion_column(self, name: str) -> bool:
        """Return whether `name` is a pseudonymised column's with a suffix, as "Reporter Id" is for "Reporter"."""
        keys = {compute_header_key(name), compute_header_key(name.removeprefix("case:"))}
        return any(
            key.startswith(prefix) and _COMPANION_SUFFIX.fullmatch(key, len(prefix))
            for prefix in map(compute_header_key, self.options.get_column_names("pseudonymise"))
            for key in keys
        )

    def _match_option(self, option: str, name: str) -> bool:
        """Return whether `option` lists the column `name`, and record the match in the report."""
        keys = list_column_keys(name)
        matches = {
            (option, column) for column in self.options.get_column_names(option) if compute_header_key(column) in keys
        }
        self.report.matched_options |= matches
        return bool(matches)

    def _detect_personal_data(self, name: str, sample: str) -> None:
        """Report the column `name` if its header or a `sample` of its values suggests personal data."""
        if sample.strip(REDACTED + "\n") and not (
            self._match_option("pseudonymise", name) or self._is_companion_column(name)
        ):
            key, sample = compute_header_key(name), sample[:_MAX_SAMPLE_LENGTH]
            if _PERSONAL_HEADER.search(key) or _PHONE_HEADER.search(key) or mask_text(sample) != sample:
                self.report.personal_columns.add(name)


def list_column_keys(name: str) -> set[str]:
    """Return the header keys by which an option can name the column `name`.

    A nested attribute also matches by the names of its ancestors, and a case attribute without its `case:` prefix.
    """
    segments = name.split(NESTING_SEPARATOR)
    keys = {compute_header_key(NESTING_SEPARATOR.join(segments[: depth + 1])) for depth in range(len(segments))}
    if name.lower().startswith("case:") and compute_header_key(name) != _CASE_ID_XES_KEY:
        keys |= {key.removeprefix("case") for key in keys}
    return keys


def _transform_id_list(transform: Transform, text: str) -> str:
    return ",".join(transform(item) for item in map(str.strip, re.split("[,;]", text)) if item)


def _redact_value(_: str) -> str:
    return REDACTED
