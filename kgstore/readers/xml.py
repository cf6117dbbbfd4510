"""Parse and serialize XML. All XML from users is parsed here, with guards against entity attacks.

External entities and DTDs are never read. Internal entities are expanded up to libxml2's amplification limit.
"""

import re
from collections.abc import Iterator
from typing import IO, Any

from lxml import etree

from kgstore.errors import InputError
from kgstore.readers.file_signatures import normalize_file_head
from kgstore.readers.limits import MAX_FILE_BYTES, MEGABYTE, NODE_ALLOWANCE, check_node_density, translate_memory_error

Element = etree._Element

_FEED_BYTES = 1 << 16
# Skips the prolog, and captures the local name of the root element.
_ROOT_START = re.compile(
    rb"(?:\s|<\?.*?\?>|<!--.*?-->|<!(?i:DOCTYPE)[^\[>]*+(?:\[.*?\]\s*)?>)*+<(?:[\w.-]+:)?([\w.-]+)(?:\s|/?>)", re.DOTALL
)


@translate_memory_error()
def parse_xml(content: bytes, strip_formatting: bool = True, max_elements: int | None = None) -> Element:
    """Parse `content` and return the root element. It can have up to `max_elements` elements, if that is set.

    `strip_formatting` removes comments, processing instructions and indentation. A namespace name need not be a valid
    URI: IBM's BPMN exports have spaces in theirs.
    """
    if not content or content.isspace():
        raise InputError("the file is empty")
    if len(content) > NODE_ALLOWANCE:
        element_count = _count_start_tags(content)
        if max_elements and element_count > max_elements:
            raise InputError(
                f"the file exceeds the limit of {max_elements:,} XML elements; split it into smaller files"
            )
        check_node_density(element_count, len(content))
    options = _get_parser_options(strip_formatting)
    parser = etree.XMLParser(**options)
    try:
        return etree.fromstring(content, parser)
    except etree.XMLSyntaxError:
        error = _find_first_error(parser)
    # Raised outside the handler: once Dask is imported, an exception is pickled with its `__context__`, and lxml's
    # exceptions are not picklable.
    if error:
        raise error
    return etree.fromstring(content, etree.XMLParser(recover=True, **options))


def iter_xml_elements(stream: IO[bytes], local_name: str, root_name: str) -> Iterator[Element]:
    """Yield each element of `stream` with `local_name`, and then discard it. The root must have `root_name`."""
    options = _get_parser_options(strip_formatting=True)
    parser: Any = etree.XMLPullParser(("end",), tag=f"{{*}}{local_name}", **options)  # the stubs lack its methods
    pending_bytes = pending_elements = 0  # since the last match
    try:
        while data := stream.read(_FEED_BYTES):
            parser.feed(data)
            pending_bytes, pending_elements = pending_bytes + len(data), pending_elements + _count_start_tags(data)
            for _, element in parser.read_events():
                yield element
                element.clear()
                if (previous := element.getprevious()) is not None:
                    element.getparent().remove(previous)
                pending_bytes = pending_elements = 0
            check_node_density(pending_elements, pending_bytes)
            if pending_bytes > MAX_FILE_BYTES:
                raise InputError(f"a single <{local_name}> is limited to {MAX_FILE_BYTES // MEGABYTE:,} MB")
        actual_name = get_local_name(parser.close())
        if actual_name == root_name:
            return
        error = InputError(f"the root element is <{actual_name}>, expected <{root_name}>")
    except etree.XMLSyntaxError as syntax_error:
        code = syntax_error.code  # type: ignore[attr-defined]
        error = _convert_error(code, syntax_error.msg.rsplit(", line ", 1)[0], syntax_error.lineno)
    raise error


def find_root_name(head: bytes) -> str | None:
    """Return the local name of the root element if `head` is the start of an XML document, without parsing it."""
    match = _ROOT_START.match(normalize_file_head(head))
    return match[1].decode() if match else None


def _get_parser_options(strip_formatting: bool) -> dict[str, Any]:
    formatting_options = dict.fromkeys(("remove_comments", "remove_pis", "remove_blank_text"), strip_formatting)
    return {
        "resolve_entities": "internal",
        "load_dtd": False,
        "no_network": True,
        "huge_tree": False,
        **formatting_options,
    }


def _count_start_tags(content: bytes) -> int:
    return content.count(b"<") - content.count(b"</")


def _find_first_error(parser: Any) -> InputError | None:
    """Return the first error that `parser` met, other than an invalid namespace name. The stubs lack its error log."""
    entries = (entry for entry in parser.error_log.filter_from_errors() if entry.type_name != "WAR_NS_URI")
    return next((_convert_error(entry.type, entry.message, entry.line) for entry in entries), None)


def _convert_error(code: int, message: str, line_number: int | None) -> InputError:
    if code == etree.ErrorTypes.ERR_NO_MEMORY:
        raise MemoryError
    if re.search("Buffer size limit|[Tt]ext node too long|AttValue length too long", message):
        return InputError("a text or an attribute value exceeds the limit of 10 MB", line_number or None)
    message = re.sub(r",? (try|use) XML_PARSE_HUGE( option)?", "", message)
    return InputError(f"not well-formed XML: {' '.join(message.split())}", line_number or None)


def serialize_xml(root: Element) -> bytes:
    """Serialize `root` as a UTF-8 document without a DOCTYPE."""
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True)


def get_line_number(element: Element) -> int | None:
    """Return the 1-based line of `element` in the parsed document."""
    return element.sourceline  # type: ignore[return-value]


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return element.tag.rpartition("}")[2]
