"""Finding input files in directories and archives, and reporting on them."""

import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest

from kgstore import InputError, KGStore
from kgstore.readers import limits
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines
from support.files import build_xes, build_xes_event, get_stored_tickets, get_stored_traces, write_file
from support.signavio import build_diagram, build_task_sequence

LOG_CSV = "case,activity\n1,Order\n1,Pay\n"
MIXED_FILES = {
    "a/log": LOG_CSV,
    "b/desk.txt": "id,summary\nT-1,No mail\nT-2,No VPN\n",
    "c/data.xml": build_xes(("2", build_xes_event("Ship"))),
    "d/graph.txt": "<http://example.org/a> <http://example.org/p> <http://example.org/b> .\n",
    "e/train.txt": "berlin\tcapital_of\tgermany\n",
    "f/model.json": build_task_sequence("Order", "Pay"),
    "README.md": "# Description\nWhat this is.\n",
    "README": "Summary\nWhat this is.\n",
    "package.json": '{"name": "x", "description": "y"}',
    "pom.xml": "<project/>",
    "picture.png": b"\x89PNG\r\n\x1a\n\0\0",
    "__MACOSX/a/._log.csv": b"\0\5\x16\7",
}


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def build_tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        for name, raw_content in files.items():
            data, entry = raw_content.encode() if isinstance(raw_content, str) else raw_content, tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def get_labels(store):
    return {line.split('"')[1] for line in export_quads(store) if "rdf-schema#label" in line}


@pytest.mark.parametrize("build_archive", [build_zip, build_tar])
def test_archive_and_directory_load_identically_with_detected_formats(build_archive, store, tmp_path):
    for name, content in MIXED_FILES.items():
        write_file(tmp_path / "data" / name, content)
    archive_store = KGStore(tmp_path / "packed")
    for summary in (
        store.load(tmp_path / "data"),
        archive_store.load(write_file(tmp_path / "x", build_archive(MIXED_FILES)), name="data"),
    ):
        assert (summary.added, len(summary.skipped_files)) == (6, 6)
    assert export_quads(store) == export_quads(archive_store)
    assert get_stored_traces(store) == {"1": ["Order", "Pay"], "2": ["Ship"]} and len(get_stored_tickets(store)) == 2
    assert any("/entity/berlin> <" in line and "/relation/capital_of>" in line for line in export_quads(store))


def test_loads_standard_input_and_nested_compression(store, tmp_path):
    assert "1 case, 2 events" in run_kgstore("load", "-", "--name", "piped", store=store, input=LOG_CSV).stdout
    store.load(
        write_file(
            tmp_path / "x.zip",
            build_zip({"in.xes.gz": gzip.compress(build_xes(("2", build_xes_event("Ship"))).encode())}),
        )
    )
    assert set(get_stored_traces(store)) == {"1", "2"}


def test_all_invalid_files_are_listed_and_skip_bad_loads_others(store, tmp_path):
    traces = [(number, *[build_xes_event("Step", extra_xml=" " * 4000)] * 3) for number in range(300)]  # several chunks
    write_file(tmp_path / "in/a.xes", build_xes(*traces, ("last", build_xes_event("Step", "2024-13-45T00:00"))))
    write_file(tmp_path / "in/b.csv", LOG_CSV)
    write_file(tmp_path / "in/c.ttl", '<urn:a> <urn:p> "fine" .\n<urn:a> <urn:p> broken .\n')
    write_file(tmp_path / "in/d.csv.gz", gzip.compress(LOG_CSV.encode())[:-9])
    write_file(tmp_path / "in/e.bpmn", "")
    with pytest.raises(InputError) as error_info:
        store.load(tmp_path / "in")
    assert not store.path.exists()
    summary = store.load(tmp_path / "in", skip_bad=True)
    for text in (str(error_info.value), str(summary)):
        for expected in (
            "a.xes, line 1504: '2024-13-45",
            "c.ttl, line 2",
            "d.csv.gz: the file is damaged",
            "e.bpmn: the file is empty",
        ):
            assert expected in text
    assert get_stored_traces(store) == {"1": ["Order", "Pay"]} and not any(
        "fine" in line for line in export_quads(store)
    )


def test_dry_run_reports_formats_without_changes(store, tmp_path):
    file = write_file(tmp_path / "log.csv", LOG_CSV)
    assert "log.csv: event log (case: case, activity: activity)" in str(store.load(file, dry_run=True))
    assert not store.path.exists()
    store.load(file)
    before = store.history()
    assert store.load(write_file(file, LOG_CSV + "1,Ship\n"), dry_run=True, timezone="UTC").changed == 1
    assert store.history() == before


def test_archive_member_path_is_sanitised(store, tmp_path):
    store.load(write_file(tmp_path / "deep" / "x.tar", build_tar({"../../log.csv": LOG_CSV})))
    assert [path.name for path in tmp_path.rglob("*.csv")] == []
    assert any('sourcePath> "log.csv"' in line for line in export_quads(store))


@pytest.mark.parametrize(
    "build_archive", [lambda data: build_zip({"a.csv": data}), lambda data: lzma.compress(data, preset=0)]
)
def test_expansion_ratio_is_limited(build_archive, store, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 500 times its size"):
        store.load(write_file(tmp_path / "a.csv", build_archive(b"a" * (8 << 20))))


def test_archive_depth_is_limited(store, tmp_path):
    content = LOG_CSV
    for _ in range(limits.MAX_ARCHIVE_DEPTH + 1):
        content = build_zip({"inner": content})
    with pytest.raises(InputError, match="nested more than 4 deep"):
        store.load(write_file(tmp_path / "a.zip", content))


def test_store_directory_is_excluded_from_input(store, tmp_path):
    write_file(tmp_path / "log.csv", LOG_CSV)
    store.load(tmp_path)
    assert store.load(tmp_path).skipped_files == []


def test_latest_sgx_revision_is_loaded_with_metadata_title(store, tmp_path):
    directory = "Export/model_9f2"
    files = {
        f"{directory}/model_meta.json": '{"name": "Sales"}',
        f"{directory}/model_9_.json": build_task_sequence("Order", "Bill"),
    }
    store.load(write_file(tmp_path / "x.sgx", build_zip(files)))
    summary = store.load(
        write_file(
            tmp_path / "x.sgx", build_zip(files | {f"{directory}/model_10_.json": build_task_sequence("Order", "Pay")})
        )
    )
    assert summary.changed == 1 and get_labels(store) == {"Sales", "Order", "Pay"}


def test_bpmai_layout_loads_titles_and_latest_revisions(store, tmp_path):
    files = {
        "1.json": build_task_sequence("Order"),
        "1.meta.json": json.dumps({"model": {"modelName": "Sales"}}),
        "1.svg": "<svg/>",
    }
    files |= {
        "2.json": build_diagram(stencil_set="UML2.2Class"),
        "a_rev1.json": build_task_sequence("Old"),
        "a_rev2.json": build_task_sequence("New"),
    }
    store.load(write_file(tmp_path / "bpmai.tar", build_tar(files)))
    assert get_labels(store) == {"Sales", "Order", "a", "New"}


def test_sync_logs_and_removes_absent_models(store, tmp_path):
    files = [
        write_json_lines(tmp_path / "repo" / f"{name}.jsonl", build_chain_graph(name, name.title()))
        for name in ("a", "b", "c")
    ]
    store.load(tmp_path / "repo", write_file(tmp_path / "log.csv", LOG_CSV), name="repo")
    files[0].rename(tmp_path / "repo" / "renamed.jsonl")
    files[1].unlink()
    assert store.load(tmp_path / "repo", sync=True, dry_run=True).removed == 2
    assert store.info()["counts"]["models"] == 3
    assert "Removing 2 model files" in run_kgstore("load", tmp_path / "repo", "--sync", store=store).stderr
    assert get_labels(store) == {"a", "A", "c", "C", "repo/log.csv", "Order", "Pay"}
    for file in (tmp_path / "repo").iterdir():
        file.unlink()
    with pytest.raises(InputError, match="nothing to load"):  # such as a drive that is not mounted
        store.load(tmp_path / "repo", sync=True)
