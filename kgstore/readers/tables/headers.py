"""The conventional headers of event logs, tickets and templates, which are listed in `roles.toml`.

A *role* is the meaning of a column, such as "case" or "summary". Headers are compared by their *header key*, which
ignores letter case, spaces and punctuation.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from itertools import chain
from typing import NamedTuple, NotRequired, TypedDict
lazy import tomllib

from kgstore.readers.options import ROLES_WITH_OPTION, ReadOptions
from kgstore.text.labels import tokenize_label

# Groups of header keys in descending priority. Keys in the same group have equal priority.
type HeaderGroups = list[frozenset[str]]
type _HeadersByProduct = dict[str, dict[str, list[str | list[str]]]]

_SAP_SAM_HEADER_KEYS = frozenset({"modeljson", "modelid"})


class _StatusCodes(TypedDict):
    product: NotRequired[str]
    id_pattern: NotRequired[str]
    closed: list[int]


class _EffortDay(TypedDict):
    headers: list[str]
    hours: int


class RoleTable(NamedTuple):
    """The top-level tables of `roles.toml`, whose comments describe them."""

    tickets: _HeadersByProduct
    log: _HeadersByProduct
    templates: _HeadersByProduct
    table: _HeadersByProduct
    statuses: dict[str, list[str]]
    status_codes: list[_StatusCodes]
    effort_days: list[_EffortDay]
    effort_units: dict[str, list[str]]


@cache
def load_role_table() -> RoleTable:
    """Parse `roles.toml`."""
    return RoleTable(**tomllib.loads((files(__package__) / "roles.toml").read_text(encoding="utf-8")))


class RoleHeaders(Mapping[str, HeaderGroups]):
    """The headers of one `kind` of table. As a mapping, it has those that apply without a product's signature."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._groups_by_products: dict[tuple[str, ...], dict[str, HeaderGroups]] = {}

    @cached_property
    def _products(self) -> dict[str, dict[str, HeaderGroups]]:
        return {
            product: {
                role: [compute_header_keys([group] if isinstance(group, str) else group) for group in groups]
                for role, groups in roles.items()
            }
            for product, roles in getattr(load_role_table(), self.kind).items()
        }

    @cached_property
    def _signatures(self) -> dict[str, frozenset[str]]:
        return {
            product: frozenset().union(*roles["signature"])
            for product, roles in self._products.items()
            if "signature" in roles
        }

    def detect_products(self, header_keys: Collection[str]) -> tuple[str, ...]:
        """Return the products that have a signature among `header_keys`."""
        return tuple(product for product, keys in self._signatures.items() if not keys.isdisjoint(header_keys))

    def select_groups(self, header_keys: Collection[str]) -> Mapping[str, HeaderGroups]:
        """Return the header groups of each role for a table with `header_keys`."""
        if (products := self.detect_products(header_keys)) not in self._groups_by_products:
            groups_by_role: dict[str, HeaderGroups] = {}
            for product, roles in self._products.items():
                if product in products or product not in self._signatures:
                    for role, groups in roles.items():
                        groups_by_role.setdefault(role, []).extend(groups)
            groups_by_role.pop("signature", None)
            self._groups_by_products[products] = groups_by_role
        return self._groups_by_products[products]

    def collect_keys(self, role: str) -> frozenset[str]:
        """Return the header keys of `role` in all products, including those that need a signature."""
        return frozenset().union(*chain.from_iterable(roles.get(role, ()) for roles in self._products.values()))

    def __getitem__(self, role: str) -> HeaderGroups:
        return self.select_groups(())[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self.select_groups(()))

    def __len__(self) -> int:
        return len(self.select_groups(()))


LOG_HEADERS, TICKET_HEADERS, TEMPLATE_HEADERS = map(RoleHeaders, ("log", "tickets", "templates"))
ROW_HEADERS = RoleHeaders("table")


@lru_cache(maxsize=1 << 12)
def compute_header_key(header: str) -> str:
    """Normalise `header` for comparison. A header without letters and digits is its own key.

    >>> compute_header_key("Case ID"), compute_header_key("#")
    ('caseid', '#')
    """
    return "".join(tokenize_label(header)) or header


def compute_header_keys(headers: Iterable[str]) -> frozenset[str]:
    """Return the set of the keys of `headers`."""
    return frozenset(map(compute_header_key, headers))


def collect_known_header_keys(options: ReadOptions) -> frozenset[str]:
    """Return the keys of all conventional headers, and of the columns that `options` assigns to a role."""
    names = [name for role in ROLES_WITH_OPTION for name in options.get_column_names(f"{role}_column")]
    return _collect_conventional_keys() | compute_header_keys(names) if names else _collect_conventional_keys()


@cache
def _collect_conventional_keys() -> frozenset[str]:
    """Return the keys of the headers of the roles that have an option. The others, such as "Open", are also values."""
    tables = (LOG_HEADERS, TICKET_HEADERS, TEMPLATE_HEADERS)
    return _SAP_SAM_HEADER_KEYS.union(
        *chain.from_iterable(headers.get(role, ()) for headers in tables for role in ROLES_WITH_OPTION)
    )
