"""Loading the ontology and the SHACL shapes that ship with the package, as Turtle files."""

from functools import cache
from importlib.resources import files

from pyoxigraph import RdfFormat, Triple, parse


def load_ontology_triples(prefix: str = "") -> tuple[Triple, ...]:
    """Return the triples of the ontology files whose names start with `prefix`."""
    return _parse_directory("ontology", prefix)


def load_shape_triples() -> tuple[Triple, ...]:
    """Return the triples of all the SHACL shapes."""
    return _parse_directory("ontology/shapes")


@cache
def _parse_directory(directory: str, prefix: str = "") -> tuple[Triple, ...]:
    return tuple(
        quad.triple
        for file in sorted((files("kgstore") / directory).iterdir(), key=lambda file: file.name)
        if file.name.startswith(prefix) and file.name.endswith(".ttl")
        for quad in parse(file.read_bytes(), RdfFormat.TURTLE, rename_blank_nodes=True)
    )
