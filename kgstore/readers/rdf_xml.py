"""Write RDF/XML that is well formed for any triples, and restore the triples that it could not express.

XML 1.0 has no notation for most control characters, and RDF/XML has none for a predicate that does not end in an XML
name. Parsers of RDF 1.1 reject a literal's base direction. So the document gets substitutes:

- A control character becomes its Unicode control picture, such as ␛, and a base direction is omitted.
- A predicate gets `_ALIAS_SUFFIX`, and one triple states that the alias is an `owl:equivalentProperty`.

A processing instruction, which other parsers ignore, records each original for `restore_statements`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import batched
from xml.parsers import expat

from pyoxigraph import BaseDirection, BlankNode, Literal, NamedNode, Quad, Triple

from kgstore.errors import InputError

type _Term = NamedNode | BlankNode | Literal | Triple

XML_SUBSTITUTES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"} | {
    0xFFFE: 0xFFFD,
    0xFFFF: 0xFFFD,
}
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_XSD_STRING = NamedNode("http://www.w3.org/2001/XMLSchema#string")
_EQUIVALENT_PROPERTY = NamedNode("http://www.w3.org/2002/07/owl#equivalentProperty")
_ALIAS_SUFFIX = "_xml"
_SYNTAX_NAMES = "RDF ID about parseType resource nodeID datatype Description li aboutEach aboutEachPrefix bagID"
_SYNTAX_IRIS = {_RDF + name for name in _SYNTAX_NAMES.split()}
_RESERVED_NAMESPACES = ("http://www.w3.org/2000/xmlns/", "http://www.w3.org/XML/1998/namespace")
_FORBIDDEN_CHARACTER = re.compile(f"[{''.join(map(chr, XML_SUBSTITUTES))}]")
_SPECIAL_CHARACTER = re.compile(f"[&<>\r{''.join(map(chr, XML_SUBSTITUTES))}]")
_PLAIN_NODE_ID = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_INSTRUCTION_PATTERN = re.compile(rb"<\?kgstore-original (\{[^>]*\})\?>")
_BATCH_SIZE = 1000  # triples


class RdfXmlWriter:
    """Serialises one document that declares `prefixes`, and counts its substitutes."""

    def __init__(self, prefixes: Mapping[str, str]) -> None:
        self.aliases: dict[NamedNode, NamedNode] = {}  # by the original predicate
        self.substituted_literal_count = 0
        self._prefix_by_namespace = {namespace: prefix for prefix, namespace in prefixes.items()} | {_RDF: "rdf"}
        self._tags: dict[NamedNode, tuple[str, str]] = {}
        self._subject: _Term | None = None  # of the open rdf:Description

    def iter_chunks(self, statements: Iterable[Triple | Quad]) -> Iterator[bytes]:
        """Yield the document for `statements`, whose graph names are ignored."""
        declarations = "".join(
            f' xmlns:{prefix}="{_escape_iri(namespace)}"' for namespace, prefix in self._prefix_by_namespace.items()
        )
        yield f'<?xml version="1.0" encoding="UTF-8"?>\n<rdf:RDF{declarations}>\n'.encode()
        for batch in batched(statements, _BATCH_SIZE, strict=False):
            yield self._format_statements(batch).encode()
        equivalences = [Triple(alias, _EQUIVALENT_PROPERTY, predicate) for predicate, alias in self.aliases.items()]
        instructions = "".join(_format_instruction({"predicate": predicate.value}) for predicate in self.aliases)
        remainder = self._format_statements(equivalences) + ("\t</rdf:Description>\n" if self._subject else "")
        yield f"{remainder}{instructions}</rdf:RDF>\n".encode()

    def _format_statements(self, statements: Iterable[Triple | Quad]) -> str:
        parts = []
        for statement in statements:
            if (subject := statement.subject) != self._subject:
                if self._subject is not None:
                    parts.append("\t</rdf:Description>\n")
                parts.append(f"\t<rdf:Description {_format_node(subject, 'about')}>\n")
                self._subject = subject
            parts.append(self._format_property(statement.predicate, statement.object))
        return "".join(parts)

    def _format_property(self, predicate: NamedNode, value: _Term) -> str:
        start_tag, end_tag = self._tags.get(predicate) or self._add_tags(predicate)
        if type(value) is NamedNode:
            return f'{start_tag} rdf:resource="{value.value.replace("&", "&amp;")}"/>\n'
        if type(value) is Literal:
            text, instruction = value.value, ""
            if language := value.language:
                start_tag += f' xml:lang="{language}"'
            elif (datatype := value.datatype) != _XSD_STRING:
                start_tag += f' rdf:datatype="{_escape_iri(datatype.value)}"'
            if (language and value.direction) or _SPECIAL_CHARACTER.search(text):
                instruction = self._record_literal(predicate, value)
                text = _escape_text(text.translate(XML_SUBSTITUTES) if instruction else text)
            return f"{instruction}{start_tag}>{text}{end_tag}"
        if type(value) is Triple:
            return (
                f'{start_tag} rdf:version="1.2" rdf:parseType="Triple">'
                f"<rdf:Description {_format_node(value.subject, 'about')}>\n"
                f"{self._format_property(value.predicate, value.object)}\t\t</rdf:Description>{end_tag}"
            )
        return f"{start_tag} {_format_node(value, 'resource')}/>\n"

    def _add_tags(self, predicate: NamedNode) -> tuple[str, str]:
        """Cache and return the unterminated start tag and the end tag of `predicate`."""
        iri = predicate.value
        if (offset := _find_local_name(iri)) is None:
            offset, iri = len(iri), iri + _ALIAS_SUFFIX
            self.aliases[predicate] = NamedNode(iri)
        namespace, name = iri[:offset], iri[offset:]
        if prefix := self._prefix_by_namespace.get(namespace):
            tags = f"\t\t<{prefix}:{name}", f"</{prefix}:{name}>\n"
        else:
            tags = f'\t\t<{name} xmlns="{_escape_iri(namespace)}"', f"</{name}>\n"
        self._tags[predicate] = tags
        return tags

    def _record_literal(self, predicate: NamedNode, literal: Literal) -> str:
        """Return the processing instruction for `literal`, or "" if it needs no substitute."""
        if not (literal.direction or _FORBIDDEN_CHARACTER.search(literal.value)):
            return ""
        self.substituted_literal_count += 1
        return _format_instruction(
            {
                "subject": _get_iri(self._subject),
                "predicate": predicate.value,
                "value": literal.value,
                "datatype": None if literal.language else literal.datatype.value,
                "language": literal.language,
                "direction": literal.direction and literal.direction.value,
            }
        )


def restore_statements(document: bytes, quads: Iterable[Quad]) -> Iterable[Quad]:
    """Replace the substitutes in `quads`, which were parsed from the RDF/XML `document`, with their originals."""
    predicates: dict[NamedNode, NamedNode] = {}
    literals: defaultdict[tuple[str | None, NamedNode, _Term], list[Literal]] = defaultdict(list)
    try:
        for record in map(json.loads, _INSTRUCTION_PATTERN.findall(document)):
            predicate = NamedNode(record["predicate"])
            if "value" not in record:
                predicates[NamedNode(predicate.value + _ALIAS_SUFFIX)] = predicate
                continue
            text, language, datatype = record["value"], record["language"], record["datatype"]
            datatype, direction = datatype and NamedNode(datatype), record["direction"]
            substitute = Literal(text.translate(XML_SUBSTITUTES), datatype=datatype, language=language)
            literals[record["subject"], predicate, substitute].append(
                Literal(text, datatype=datatype, language=language, direction=direction and BaseDirection(direction))
            )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"a kgstore-original processing instruction is invalid: {error}") from None

    def iter_restored_quads() -> Iterator[Quad]:
        for subject, predicate, value, graph in quads:
            if predicate == _EQUIVALENT_PROPERTY and predicates.get(subject) == value:
                continue
            predicate = predicates.get(predicate, predicate)
            originals = literals.get((_get_iri(subject), predicate, value))
            yield Quad(subject, predicate, originals.pop(0) if originals else value, graph)

    return iter_restored_quads() if predicates or literals else quads


def _find_local_name(iri: str) -> int | None:
    """Return the offset of the longest suffix of `iri` that can name a property element, or None if there is none.

    The namespace before it must be an IRI too, so it cannot end inside a percent escape.
    """
    if iri in _SYNTAX_IRIS:
        return None
    start = len(iri)
    while _is_xml_name("a" + iri[start - 1]):  # the colon of the scheme ends this loop
        start -= 1
    offsets = (
        offset
        for offset in range(start, len(iri))
        if _is_xml_name(iri[offset])
        and "%" not in iri[offset - 2 : offset]
        and iri[:offset] not in _RESERVED_NAMESPACES
    )
    return next(offsets, None)


@lru_cache(1 << 12)
def _is_xml_name(name: str) -> bool:
    """Ask expat, whose name characters (of XML 1.0's fourth edition) every parser accepts."""
    try:
        expat.ParserCreate().Parse(f"<{name}/>", True)
    except expat.ExpatError:
        return False
    return ":" not in name


def _format_node(node: _Term, iri_attribute: str) -> str:
    if type(node) is NamedNode:
        return f'rdf:{iri_attribute}="{_escape_iri(node.value)}"'
    assert isinstance(node, BlankNode)
    label = node.value  # unlike an XML name, it may start with a digit
    return f'rdf:nodeID="{label if _PLAIN_NODE_ID.fullmatch(label) else "_" + label.encode().hex()}"'


def _format_instruction(record: Mapping[str, str | None]) -> str:
    return f"\t\t<?kgstore-original {json.dumps(record).replace('>', '\\u003e')}?>\n"


def _get_iri(node: _Term | None) -> str | None:
    """Return None for a blank node, whose label a parser changes."""
    return node.value if isinstance(node, NamedNode) else None


def _escape_iri(iri: str) -> str:
    return iri.replace("&", "&amp;")


def _escape_text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")
