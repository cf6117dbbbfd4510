"""Run the code examples of a documentation page in order, in a temporary directory."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stdout
from functools import cached_property
from pathlib import Path

import psutil

from kgstore import KGStore
from support.commands import KGSTORE_COMMAND
from support.requirements import require_program
from support.server import start_server
from support.tree import ROOT

DOCUMENTED_SERVER_URL = "http://127.0.0.1:7878"  # replaced by the URL of the test's server
_PROGRAMS = ("bash", "cat", "curl", "cut", "grep", "head", "java", "sort", "tail", "tee", "wc")
_CURL_CONFIG = 'connect-to = "::{}"\nnoproxy = "*"\nfail-with-body\nsilent\nshow-error\n'
_SHELL_PRELUDE = f"""
set -o errexit -o nounset -o pipefail -o allexport
run() {{ {shlex.join(KGSTORE_COMMAND)} "$@"; }}
kgstore() {{
    case " $* " in
    " serve "*) ;;
    " demo "*) run "$@" --no-serve ;;
    *" -o "* | *" --output "*) run "$@" ;;
    " query "* | " predict "*) run "$@" | tee "$ANSWERS/$1-$BASHPID" ;;
    *) run "$@" ;;
    esac
}}
"""


def run_page_examples(page, directory, sample_data, demo_store):
    """Run `page` in `directory`. It starts with no store if its first command is a load, and else with `demo_store`."""
    (directory / "data").symlink_to(sample_data)
    store = KGStore(directory / "store.kgstore")
    first_block = next(block for block in page.blocks if block.is_runnable)
    if not (first_block.commands[0][0] == "load" if first_block.commands else ".load(" in first_block.code):
        store.restore(demo_store.path)
    with ExitStack() as cleanup:
        runner = _ExampleRunner(store, cleanup)
        for block in page.blocks:
            try:
                runner.run_block(block)
            except BaseException as error:
                error.add_note(f"In the example at {block.location}:\n{block.code}")
                raise


class _ExampleRunner:
    def __init__(self, store, cleanup):
        self._store, self._cleanup = store, cleanup
        self._directory = store.path.parent
        self._python_globals = {}
        self._tool_directory = self._directory / ".tools"
        self._tool_directory.mkdir()
        (self._tool_directory / "variables").touch()
        for program in filter(None, map(shutil.which, _PROGRAMS)):
            (self._tool_directory / Path(program).name).symlink_to(program)
        (self._tool_directory / "python3").symlink_to(sys.executable)

    def run_block(self, block):
        if block.file:
            self._save_file(block)
        elif block.is_runnable:
            assert not _names_other_server(block), (
                "It names another server, so it must be marked <!-- not run: REASON -->."
            )
            output = getattr(self, f"_run_{block.language}")(block.code)
            assert _contains_expected_output(output, block.output or ""), (
                f"The page shows:\n{block.output}\nIt printed:\n{output}"
            )

    @cached_property
    def _server(self):
        return self._cleanup.enter_context(start_server(self._store, "--write"))

    def _save_file(self, block):
        path = self._directory / block.file
        if block.file.startswith("kgstore/") and not (self._directory / "kgstore").exists():
            shutil.copytree(ROOT / "kgstore", self._directory / "kgstore")  # which `python -m kgstore` then runs
        path.write_text(_apply_diff(path.read_text(), block.code) if block.language == "diff" else block.code)

    def _run_sh(self, code):
        """Run `code` in bash with only `_PROGRAMS` on PATH, and return its output. Variables persist between blocks."""
        variables, answers = self._tool_directory / "variables", self._tool_directory / "answers"
        shutil.rmtree(answers, ignore_errors=True)
        answers.mkdir()
        environment = {
            "PATH": str(self._tool_directory),
            "CURL_HOME": str(self._tool_directory),
            "ANSWERS": str(answers),
        }
        if "--reason" in code:
            require_program("java")
        if "curl " in code:
            require_program("curl")
            code = code.replace(DOCUMENTED_SERVER_URL, self._server.url)
            (self._tool_directory / ".curlrc").write_text(_CURL_CONFIG.format(self._server.url.removeprefix("http://")))
            environment["TOKEN"] = self._server.token
        script = (
            f"source {shlex.quote(str(variables))}\n{_SHELL_PRELUDE}{code}\nexport -p > {shlex.quote(str(variables))}"
        )
        with psutil.Popen(
            ["bash", "-c", script],
            cwd=self._directory,
            env=os.environ | environment,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as shell:
            try:
                output, _ = shell.communicate(timeout=600)
            except subprocess.TimeoutExpired:
                for process in (*shell.children(recursive=True), shell):
                    process.kill()
                raise
        assert shell.returncode == 0, output
        for answer in map(Path.read_text, answers.iterdir()):
            assert _has_rows(answer), f"An answer has no rows, or an error:\n{answer}"
        return output

    def _run_sparql(self, code):
        table = self._store.query(code)
        assert len(table) and table.notna().any().all(), f"The answer has no rows, or an empty column:\n{table}"
        return table.to_string()

    def _run_python(self, code):
        with chdir(self._directory), redirect_stdout(io.StringIO()) as output:
            exec(
                code.replace(DOCUMENTED_SERVER_URL, self._server.url) if DOCUMENTED_SERVER_URL in code else code,
                self._python_globals,
            )
        assert not re.search(r"\bNone\b|Empty DataFrame", output.getvalue()), output.getvalue()
        return output.getvalue()


def _names_other_server(block):
    """Return whether `block` could contact a server other than the test's. An IRI in angle brackets is only a name."""
    code = re.sub(rf"kgstore serve.*|<http[^\s>]*>|{re.escape(DOCUMENTED_SERVER_URL)}\b", "", block.code)
    if block.language == "sh":  # where curl reaches only the test's server, whatever it is given
        code = re.sub(r"http://(localhost:7878/id|example\.org)/", "", code)
    return re.search(r"://|--to\b|publish\(|(?i:cluster)|allow.service", code)


def _has_rows(answer):
    last_line = answer.strip().rpartition("\n")[2]
    is_only_header = not last_line.strip("- ") or (
        last_line == answer.strip() and re.fullmatch(r"\w+([,\t]\??\w+)+", last_line)
    )
    return not is_only_header and last_line != "false" and not re.search(r'"error"|\A.*\berror\b', answer)


def _contains_expected_output(output, expected_output):
    """Return whether `output` has the expected lines in order. `...` matches any text, and a decimal any decimal."""
    remaining_output = _normalize_output(output)
    for fragment in filter(None, map(_normalize_output, re.split(r"\n|\.\.\.", expected_output))):
        _, match, remaining_output = remaining_output.partition(fragment)
        if not match:
            return False
    return True


def _normalize_output(text):
    return " ".join(re.sub(r"\d+\.\d+", "0.0", re.sub(r"-{3,}", "---", text)).split())


def _apply_diff(text, diff):
    before, after = ("\n".join(line[1:] for line in diff.splitlines() if line[0] != other) for other in "+-")
    assert text.count(before) == 1, "The file does not have the lines that the page shows."
    return text.replace(before, after)
