"""The limits on the size of files in formats other than tables."""

import io
import os
import tracemalloc
import zipfile
from compression import zstd
from pathlib import Path

import pytest

from kgstore import InputError
from kgstore.loading import archives, rdf
from kgstore.loading.inputs import read_input_file
from kgstore.readers import limits
from kgstore.readers.event_logs import xes_chunks
from kgstore.readers.event_logs.cases import read_cases
from kgstore.readers.limits import MAX_MODEL_ELEMENTS, MEGABYTE
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.epml import read_epml
from kgstore.readers.models.pnml import read_pnml
from support.files import build_xes, build_xes_event, write_file


@pytest.mark.parametrize(
    ("module", "read_stream"),
    [
        (limits, limits.read_limited),
        (xes_chunks, lambda stream: b"".join(c.document for c in xes_chunks.split_xes(stream))),
    ],
    ids=["whole file", "XES"],
)
def test_oversized_content_is_refused_without_being_held_in_memory(module, read_stream, monkeypatch):
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 30 * MEGABYTE)
    monkeypatch.setattr(module, "MAX_UNMEASURED_BYTES", MEGABYTE)
    content = b"<log><trace>" + b" " * 31 * MEGABYTE
    assert read_stream(io.BytesIO(content[: 5 * MEGABYTE])) == content[: 5 * MEGABYTE]
    stream = io.BytesIO(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="30 MB"):
            read_stream(stream)
        assert tracemalloc.get_traced_memory()[1] < 15 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_prediction_input_from_a_pipe_is_decompressed_and_limited(monkeypatch):
    def read_pipe(content):
        read_descriptor, write_descriptor = os.pipe()
        with os.fdopen(read_descriptor, "rb") as reader, monkeypatch.context() as patch:
            with os.fdopen(write_descriptor, "wb") as writer:
                writer.write(content)
            patch.setattr("sys.stdin", reader)
            return read_input_file(Path("-"))

    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert read_pipe(zstd.compress(b"text")) == b"text"
    for content in (b"x" * 1001, zstd.compress(b"x" * 1001)):
        with pytest.raises(InputError, match="exceeds the limit"):
            read_pipe(content)


@pytest.mark.parametrize("read_model", [read_bpmn, read_pnml, read_epml])
def test_model_with_too_many_elements_is_refused_before_parsing(read_model):
    with pytest.raises(InputError, match="2,000,000 XML elements"):
        read_model(b"<a>" + b"<b/>" * MAX_MODEL_ELEMENTS)


def test_mxml_has_the_limits_of_xml(monkeypatch):
    with pytest.raises(InputError, match="depth"):
        read_cases(b"<WorkflowLog>" + b"<a>" * 300)
    monkeypatch.setattr(limits, "NODE_ALLOWANCE", 100)
    with pytest.raises(InputError, match="one for every 16 bytes"):
        read_cases(b"<WorkflowLog>" + b"<a/>" * 200 + b"</WorkflowLog>")


@pytest.mark.parametrize(
    ("name", "start", "item"),
    [
        ("a.xes", "<log><trace>", "<a/>"),
        ("a.rdf", "<RDF>", "<a/>"),
        ("a.jsonocel", '{"objectTypes": [', "[],"),
        ("a.json", '{"childShapes": [', "{},"),
        ("a.jsonld", '{"@graph": [', "{},"),
    ],
)
def test_dense_tree_is_refused_before_parsing(name, start, item, store, tmp_path):
    with pytest.raises(InputError, match="one for every 16 bytes"):
        store.load(write_file(tmp_path / name, start + item * (limits.NODE_ALLOWANCE + 1)))


def test_turtle_nesting_is_limited_outside_literals(store, tmp_path):
    store.load(write_file(tmp_path / "a.ttl", f'<urn:a> <urn:p> "{"(" * 110_000}" .'))
    with pytest.raises(InputError, match="nested more than 100,000 deep"):
        store.load(write_file(tmp_path / "b.ttl", "<urn:a> <urn:p> " + "([<urn:p>" * 55_000))


def test_long_key_is_not_repeated_for_each_child():
    attribute = f'<container key="{"k" * 3000}"><int key="a" value="1"/></container>'
    with pytest.raises(InputError, match="2,000 characters"):
        read_cases(build_xes(("1", build_xes_event("A", extra_xml=attribute))).encode())


def test_classifier_length_is_limited():
    with pytest.raises(InputError, match="classifiers exceed"):
        read_cases(build_xes(head=f'<classifier name="All" keys="{"key " * 3000}"/>').encode())


def test_expansion_by_prefixes_is_limited(store, tmp_path, monkeypatch):
    monkeypatch.setattr(rdf, "EXPANSION_ALLOWANCE_BYTES", MEGABYTE)
    with pytest.raises(InputError, match="prefixes expand"):
        store.load(write_file(tmp_path / "a.ttl", f"@prefix : <urn:{'x' * 10_000}> .\n" + ":a :b :c .\n" * 5000))


def test_oversized_literal_is_refused(store, tmp_path):
    with pytest.raises(InputError, match="16 MB"):
        store.load(write_file(tmp_path / "a.nt", f'<urn:a> <urn:p> "{"x" * 17 * MEGABYTE}" .\n'))


def test_zip_member_count_is_checked_before_the_directory_is_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)  # makes it write ZIP64 records
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in "abc":
            archive.writestr(name, "")
    damaged = io.BytesIO(content.getvalue().replace(b"PK\x01\x02", b"????"))
    monkeypatch.setattr(archives, "MAX_ARCHIVE_MEMBERS", 2)
    with pytest.raises(InputError, match="limit of 2 members"):
        archives.ArchiveReader(0).list_members(damaged)
