"""Output files of the commands."""

import gzip
import stat

import pytest

from kgstore.cli.output import open_output
from support.commands import build_chain_graph, run_kgstore, write_json_lines
from support.files import write_file


def test_extension_is_case_insensitive(completed_models, tmp_path):
    run_kgstore("query", "SELECT (1 AS ?one) {}", "-o", tmp_path / "ROWS.CSV", store=completed_models)
    assert (tmp_path / "ROWS.CSV").read_text().split() == ["one", "1"]
    run_kgstore("export", tmp_path / "ALL.NT.GZ", store=completed_models)
    assert gzip.decompress((tmp_path / "ALL.NT.GZ").read_bytes()).startswith(b"<")


def test_replacing_a_file_preserves_its_mode_and_symbolic_link(tmp_path):
    target_file, link = write_file(tmp_path / "private.csv", "old"), tmp_path / "link.csv"
    target_file.chmod(0o600)
    link.symlink_to(target_file)
    with open_output(link) as output:
        output.write(b"new")
    assert (link.is_symlink(), target_file.read_text(), stat.S_IMODE(target_file.stat().st_mode)) == (
        True,
        "new",
        0o600,
    )


def test_failure_preserves_the_existing_file(tmp_path):
    with pytest.raises(KeyError), open_output(write_file(tmp_path / "rows.csv", "old")):
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_evaluate_writes_a_plot(completed_models, tmp_path):
    model = build_chain_graph("new", "Receive order", "Check stock", "Pick goods", "Send invoice")
    arguments = (
        "evaluate",
        "activity",
        "--method",
        "rules",
        "--test",
        write_json_lines(tmp_path / "test.jsonl", model),
    )
    run_kgstore(*arguments, "--plot", tmp_path / "plot.svg", store=completed_models)
    svg = (tmp_path / "plot.svg").read_text()
    assert all(text in svg for text in ("<svg", "activity, with 95% intervals", "rules", "Reliability"))
    result = run_kgstore(*arguments, "--plot", tmp_path / "plot.gif", store=completed_models, expect_success=False)
    assert ".png, .svg or .pdf" in result.stderr
