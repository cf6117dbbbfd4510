"""The renames from store format 1 to format 2. The database, the ledger and the content of arrays do not change.

The names of fitted models are declared in the tables of `format_1_models/*.toml`:

    [[models]]
    tasks = ["link"]
    methods = ["*"]         # or a list of method names; all matching entries apply together
    [models.arrays]         # an array's name, or its leading dotted segments; the longest match applies
    "peers" = "neighbours"
    [models.meta]           # the old path of a key of `Fitted.meta` ("*" is any key or list item) = its new name
    "blend" = "stacker"

An entry with `retrain = true` is for models that cannot be converted. They keep only their card, marked as outdated,
and `kgstore.predictions.outdated_models` trains them again with the settings that it records.

A model that no entry matches keeps its names. Names are spelled out here, because the layouts will change again.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
lazy import tomllib

from pyoxigraph import QuerySolutions, Store

from kgstore.text.labels import compute_label_key, tokenize_label

MANIFEST_FILE = "generation.json"
ARTIFACT_DIRECTORY = "files"

type _Json = dict[str, _Json] | list[_Json] | str | float | None

_MANIFEST_KEYS = {
    "undoes_to": "rollback_target",
    "loose_quads": "uncompacted_quad_count",
    "small_files": "small_file_count",
}
_CARD_KEYS = {"chosen": "is_method_explicit", "fingerprint": "input_revisions", "digest": "data_fingerprint"}
_OUTDATED_CARD = {"input_revisions": {"model layout": "1"}, "data_fingerprint": None}  # no generation has that revision
_INDEX_FILES = {
    "census": "statistics.json",
    "census.classes": "statistics.classes",
    "census.properties": "statistics.properties",
    "census.graphs": "statistics.graphs",
    "names": "labels",
}
_CONCEPT_NAMES_QUERY = """
PREFIX kg: <urn:kgstore:ontology#> PREFIX skos: <http://www.w3.org/2004/02/skos/core#>
SELECT ?name {
  VALUES ?class { kg:Label kg:Connector kg:Template }
  LATERAL { ?concept a ?class ; skos:prefLabel|skos:altLabel ?name FILTER (isLiteral(?name)) }
}"""


class _ModelRenames(NamedTuple):
    arrays: dict[str, str]
    fitted_keys: dict[str, str]  # by path in fitted.json
    needs_retraining: bool


def convert_manifest(generation_path: Path) -> bytes:
    """Return the format-2 manifest of the format-1 generation at `generation_path`."""
    return _convert_json(generation_path / MANIFEST_FILE, _MANIFEST_KEYS)


def convert_artifacts(generation_path: Path) -> Iterator[tuple[Path, Path | bytes]]:
    """Yield each artifact's relative path in format 2, with the old file if that is unchanged, or the new content."""
    old_directory = generation_path / ARTIFACT_DIRECTORY
    for path in filter(Path.is_file, old_directory.rglob("*")):
        relative_path = path.relative_to(old_directory)
        match relative_path.parts:
            case "summaries", name:
                yield Path("indexes", _rename_prefix(name, _INDEX_FILES)), path
            case "models", task, method, name if _load_renames(task, method).needs_retraining:
                if name == "card.json":
                    yield (
                        relative_path,
                        json.dumps(json.loads(_convert_json(path, _CARD_KEYS)) | _OUTDATED_CARD).encode(),
                    )
            case "models", _, _, "card.json":
                yield relative_path, _convert_json(path, _CARD_KEYS)
            case "models", task, method, "fitted.json" if keys := _load_renames(task, method).fitted_keys:
                yield relative_path, _convert_json(path, keys)
            case "models", task, method, _ if path.suffix == ".npy":
                yield relative_path.with_stem(_rename_prefix(path.stem, _load_renames(task, method).arrays)), path
            case _:
                yield relative_path, path


def has_outdated_concepts(generation_path: Path) -> bool:
    """Return whether a label, connector or template has a name whose label key differs from that of format 1."""
    rows = Store.read_only(str(generation_path / "graph")).query(_CONCEPT_NAMES_QUERY)
    assert isinstance(rows, QuerySolutions)
    return any(compute_label_key(name.value) != "".join(tokenize_label(name.value)) for (name,) in rows)


@cache
def _load_renames(task: str, method: str) -> _ModelRenames:
    tables = (table for table in (files(__package__) / "format_1_models").iterdir() if table.name.endswith(".toml"))
    entries = [
        entry
        for table in tables
        for entry in tomllib.loads(table.read_text(encoding="utf-8")).get("models", ())
        if task in entry["tasks"] and not {method, "*"}.isdisjoint(entry["methods"])
    ]
    return _ModelRenames(
        arrays={old: new for entry in entries for old, new in entry.get("arrays", {}).items()},
        fitted_keys={f"meta.{old}": new for entry in entries for old, new in entry.get("meta", {}).items()},
        needs_retraining=any(entry.get("retrain") for entry in entries),
    )


def _rename_prefix(name: str, renames: Mapping[str, str]) -> str:
    """Replace the longest run of leading dotted segments of `name` that is a key of `renames`.

    >>> _rename_prefix("a.b.c", {"a": "x", "a.b": "y.z"}), _rename_prefix("ab", {"a": "x"})
    ('y.z.c', 'ab')
    """
    prefix = max((old for old in renames if f"{name}.".startswith(f"{old}.")), key=len, default=None)
    return name if prefix is None else renames[prefix] + name.removeprefix(prefix)


def _convert_json(path: Path, renames: Mapping[str, str]) -> bytes:
    return json.dumps(_rename_keys(json.loads(path.read_bytes()), renames)).encode()


def _rename_keys(value: _Json, renames: Mapping[str, str]) -> _Json:
    """Rename keys at any depth of `value`. `renames` maps the dotted path of an old key to the key's new name.

    >>> _rename_keys({"a": [{"b": 1}], "b": 2}, {"a": "x", "a.*.b": "y"})
    {'x': [{'y': 1}], 'b': 2}
    """

    def descend_into(key: str) -> dict[str, str]:
        prefixes = (f"{key}.", "*.")
        return {
            path[len(prefix) :]: new for path, new in renames.items() for prefix in prefixes if path.startswith(prefix)
        }

    if renames and isinstance(value, list):
        return [_rename_keys(item, descend_into("*")) for item in value]
    if renames and isinstance(value, dict):
        return {renames.get(key, key): _rename_keys(item, descend_into(key)) for key, item in value.items()}
    return value
