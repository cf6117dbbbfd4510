"""Parsing untrusted XML."""

import pickle

import cloudpickle
import distributed  # noqa: F401 (importing it changes how exceptions are pickled)
import pytest

from kgstore.errors import InputError
from kgstore.readers.xml import parse_xml


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1", "windows-1252", "GB18030"])
def test_declared_encoding_is_used(encoding):
    content = f'<?xml version="1.0" encoding="{encoding}"?><a name="Prüfung"/>'.encode(encoding)
    assert parse_xml(content).get("name") == "Prüfung"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"<a>\n<b>\n</a>", 3, "tag mismatch"),
        (b"<a>\n<b name='\xfc'/></a>", 2, "encoding"),
        (b"not xml", 1, "Start tag expected"),
        (b" \n", None, "empty"),
        (b"<a>" * 5000 + b"</a>" * 5000, 1, "depth"),
    ],
    ids=["mismatch", "encoding", "text", "empty", "deep"],
)
def test_syntax_error_has_line_number_and_is_picklable(content, line, cause):
    with pytest.raises(InputError, match=cause) as error:
        parse_xml(content)
    assert error.value.line == line
    assert pickle.loads(cloudpickle.dumps(error.value)).line == line


def test_internal_entities_are_expanded():
    assert parse_xml(b'<!DOCTYPE a [<!ENTITY e "text">]><a>&e;</a>').text == "text"


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY e SYSTEM "{text}">]', 'SYSTEM "{dtd}"', '[<!ENTITY % p SYSTEM "{dtd}"> %p;]']
)
def test_external_entities_are_not_read(tmp_path, doctype):
    text, dtd = tmp_path / "other.txt", tmp_path / "other.dtd"
    text.write_text("private")
    dtd.write_text('<!ENTITY e "private">')
    with pytest.raises(InputError, match="not defined"):
        parse_xml(f"<!DOCTYPE a {doctype.format(text=text.as_uri(), dtd=dtd.as_uri())}><a>&e;</a>".encode())


def test_entity_expansion_is_limited():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(7))
    with pytest.raises(InputError, match="amplification"):
        parse_xml(f'<!DOCTYPE a [<!ENTITY e0 "text">{entities}]><a>&e7;</a>'.encode())
