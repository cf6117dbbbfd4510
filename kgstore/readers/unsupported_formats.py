"""Recognise formats that kgstore does not read, so that an error can name the format and a way to convert it."""

import re
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.readers.file_signatures import normalize_file_head
from kgstore.readers.xml import find_root_name

_AS_TABLE = "save it as xlsx or CSV"
_AS_BPMN = "export the model as BPMN 2.0 XML"
_AS_RDF = "convert it to Turtle, N-Triples or RDF/XML"
_AS_ARCHIVE = "extract it, or pack it with zip, tar, gzip, bzip2, xz or zstd"
_AS_DATA = "export its data as a table, an event log, a process model or RDF"
_OLE, _ZIP = rb"\xd0\xcf\x11\xe0", rb"PK\x03\x04"
_OPEN_DOCUMENT = _ZIP + rb".{26}mimetype.{0,40}application/vnd\.oasis\.opendocument\."


class UnsupportedFormat(NamedTuple):
    """A format with its `name`, and `advice` for converting it.

    A file has the format if `pattern` matches its start, and it has one of the space-separated `suffixes`, if any.
    """

    name: str
    advice: str
    pattern: bytes = b""
    suffixes: str = ""

    def create_error(self) -> InputError:
        """Return the error that refuses a file of this format."""
        return InputError(f"the format is {self.name}, which is not supported; {self.advice}")


_BINARY_FORMATS = (  # the first match wins
    UnsupportedFormat("an encrypted Office file", "save it without a password", _OLE, "xlsx xlsm docx pptx"),
    UnsupportedFormat("Word (.doc)", _AS_DATA, _OLE, "doc"),
    UnsupportedFormat("PowerPoint (.ppt)", _AS_DATA, _OLE, "ppt"),
    UnsupportedFormat("Visio (.vsd)", _AS_BPMN, _OLE, "vsd"),
    UnsupportedFormat("Outlook (.msg)", "save it as .eml for `kgstore triage`", _OLE, "msg"),
    UnsupportedFormat("legacy binary Excel (.xls), or another legacy or encrypted Office file", _AS_TABLE, _OLE),
    UnsupportedFormat("OpenDocument Spreadsheet (.ods)", _AS_TABLE, _OPEN_DOCUMENT + b"spreadsheet"),
    UnsupportedFormat("OpenDocument Spreadsheet (.ods)", _AS_TABLE, _ZIP, "ods"),
    UnsupportedFormat("OpenDocument (.odt, .odp or .odg)", _AS_DATA, _OPEN_DOCUMENT),
    UnsupportedFormat("Word (.docx)", _AS_DATA, _ZIP + rb".*word/(_rels/)?document\d?\.xml"),
    UnsupportedFormat("PowerPoint (.pptx)", _AS_DATA, _ZIP + rb".*ppt/(_rels/)?presentation\.xml"),
    UnsupportedFormat("Visio (.vsdx)", _AS_BPMN, _ZIP + rb".*visio/(_rels/)?document\.xml"),
    UnsupportedFormat("binary Excel (.xlsb)", _AS_TABLE, _ZIP + rb".*xl/(_rels/)?workbook\.bin"),
    UnsupportedFormat("PDF", _AS_DATA, rb"%PDF-\d"),
    UnsupportedFormat("RTF", _AS_DATA, rb"\{\\rtf1"),
    UnsupportedFormat("an image (PNG, JPEG or GIF)", _AS_BPMN, rb"\x89PNG|\xff\xd8\xff|GIF8[79]a"),
    UnsupportedFormat("HDT", _AS_RDF, rb"\$HDT"),
    UnsupportedFormat("7z (7-Zip)", _AS_ARCHIVE, rb"7z\xbc\xaf\x27\x1c"),
    UnsupportedFormat("RAR", _AS_ARCHIVE, rb"Rar!\x1a\x07"),
    UnsupportedFormat("LZ4", _AS_ARCHIVE, rb"\x04\x22\x4d\x18"),
    UnsupportedFormat("Microsoft Access", _AS_TABLE, rb"\0\x01\0\0Standard (Jet|ACE) DB"),
    UnsupportedFormat("Arrow IPC (Feather)", "save it as Parquet", rb"ARROW1\0\0"),
    UnsupportedFormat("Avro", "save it as Parquet", rb"Obj\x01"),
    UnsupportedFormat("ORC", "save it as Parquet", rb"ORC[\0-\x1f]", "orc"),
    UnsupportedFormat("HDF5", "save it as Parquet", rb"\x89HDF\r\n"),
    UnsupportedFormat("a DuckDB database", "save a table as Parquet", rb".{8}DUCK[\0-\xff]\0\0\0"),
    UnsupportedFormat("a Python pickle", "save it as Parquet", rb"\x80[\x02-\x05]"),
    UnsupportedFormat("SPSS", _AS_TABLE, rb"\$FL[23]@"),
)
# By the local name of the root element. These patterns are searched for anywhere in the start of the file.
_XML_FORMATS = {
    "Ontology": UnsupportedFormat("OWL/XML", _AS_RDF),
    "TriX": UnsupportedFormat("TriX", _AS_RDF),
    "sparql": UnsupportedFormat("SPARQL Query Results XML", "use a CONSTRUCT query to get RDF"),
    "rss": UnsupportedFormat("Jira XML (RSS)", "export the issues as CSV", rb"(?i)jira|<key\b|<build-info"),
    "entity-engine-xml": UnsupportedFormat("a Jira XML backup", "export the issues as CSV"),
    "unload": UnsupportedFormat("ServiceNow XML", "export the list as CSV or JSON"),
    "Package": UnsupportedFormat("XPDL", _AS_BPMN, rb"(?i)xpdl|wfmc"),
    "VisioDocument": UnsupportedFormat("Visio (.vdx)", _AS_BPMN),
    "mxfile": UnsupportedFormat("draw.io", _AS_BPMN),
    "mxGraphModel": UnsupportedFormat("draw.io", _AS_BPMN),
    "AML": UnsupportedFormat("ARIS AML", "export the model as EPML or BPMN 2.0 XML"),
    "specificationSet": UnsupportedFormat("YAWL", "export the model as PNML"),
    "ptml": UnsupportedFormat("a process tree (PTML)", "export the model as PNML"),
    "workspaceElements": UnsupportedFormat("CPN Tools", "export the model as PNML"),
    "process": UnsupportedFormat("BPEL", _AS_BPMN, rb"(?i)bpel|business-process"),
    "XMI": UnsupportedFormat("XMI (UML)", _AS_BPMN),
    "graphml": UnsupportedFormat("GraphML", "save its edges as tab-separated triples"),
    "gexf": UnsupportedFormat("GEXF", "save its edges as tab-separated triples"),
    "svg": UnsupportedFormat("SVG", _AS_BPMN),
    "html": UnsupportedFormat("HTML", _AS_DATA),
    "HTML": UnsupportedFormat("HTML", _AS_DATA),
}
_DEFINITIONS_FORMATS = (  # these share BPMN's root element, <definitions>
    UnsupportedFormat("DMN", "load the BPMN model that uses the decision", rb"/spec/DMN/"),
    UnsupportedFormat("CMMN", _AS_BPMN, rb"/spec/CMMN/"),
    UnsupportedFormat("WSDL", _AS_DATA, rb"/wsdl/"),
)
_COMMENT_LINES = rb"(?:#[^\n]*+\s*+)*+"
_TEXT_FORMATS = (
    UnsupportedFormat("OWL Functional Syntax", _AS_RDF, _COMMENT_LINES + rb"(Prefix\(\s*[\w-]*:\s*=|Ontology\(\s*<)"),
    UnsupportedFormat("OWL Manchester Syntax", _AS_RDF, _COMMENT_LINES + rb"(Prefix: +[\w-]*: *<|Ontology: *<)"),
    UnsupportedFormat("OBO", _AS_RDF, rb"format-version: 1\.\d"),
    UnsupportedFormat("Graphviz DOT", _AS_BPMN, rb'(strict +)?digraph\b[\w\s"]*\{'),
    UnsupportedFormat("PlantUML", _AS_BPMN, rb"@startuml"),
)


def find_unsupported_binary_format(head: bytes, suffix: str) -> UnsupportedFormat | None:
    """Return the unsupported binary format of a file that starts with `head` and has the lower-case `suffix`."""
    candidates = (entry for entry in _BINARY_FORMATS if not entry.suffixes or suffix in entry.suffixes.split())
    return next((entry for entry in candidates if re.match(entry.pattern, head, re.DOTALL)), None)


def find_unsupported_text_format(head: bytes) -> UnsupportedFormat | None:
    """Return the unsupported XML vocabulary or other text format of a file that starts with `head`."""
    text = normalize_file_head(head)
    if (root_name := find_root_name(head)) is None:
        return next((entry for entry in _TEXT_FORMATS if re.match(entry.pattern, text)), None)
    candidates = _DEFINITIONS_FORMATS if root_name == "definitions" else filter(None, [_XML_FORMATS.get(root_name)])
    return next((entry for entry in candidates if re.search(entry.pattern, text)), None)
