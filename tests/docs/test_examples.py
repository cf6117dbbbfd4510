"""Run every code example of the documentation, except those marked with a reason."""

import re

import click
import pytest

from kgstore.cli import cli
from kgstore.server.settings import ServerSettings
from support.docs_parser import PAGES, RUN_LANGUAGES, Page
from support.docs_runner import run_page_examples

BLOCKS = [block for page in PAGES.values() for block in page.blocks]


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if any(block.is_runnable for block in page.blocks)]
)
def test_page_examples_run(name, tmp_path, sample_data, demo_store):
    run_page_examples(PAGES[name], tmp_path, sample_data, demo_store)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.commands], ids=lambda block: block.location)
def test_example_commands_parse(block):
    for name, *arguments in block.commands:
        if "--help" not in (name, *arguments):
            options = cli.commands[name].make_context(name, arguments, click.Context(cli)).params
            if name == "serve":
                ServerSettings(**{option: value for option, value in options.items() if option != "store"})


def test_every_code_fence_is_recognized():
    output_languages = {"text", "json", "csv", "turtle", "diff", "html", "nginx", "ini", "toml"}
    assert [block.location for block in BLOCKS if block.language not in {*RUN_LANGUAGES, *output_languages}] == []
    assert [name for name, page in PAGES.items() if re.search("```|<!-- not run", page.prose)] == []


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("```sh\nkgstore query no-such-name | head -1\n```", "There is no query"),
        ("```sh\nkgstore query 'SELECT ?x { ?x a kg:Decision }'\n```", "no rows"),
        ("```sh\necho '{}' | kgstore predict link -\n```", "or an error"),
        ("```sparql\nSELECT ?x ?y { ?x a kg:Ticket }\n```", "an empty column"),
        ("```sh\necho 2 models\n```\n\n```text\n3 models\n```", "The page shows"),
        ("```sh\nno-such-program\n```", "command not found"),
        ("```sh\necho ftp://nowhere.invalid\n```", "another server"),
    ],
)
def test_runner_rejects_invalid_example(text, expected_error, tmp_path, sample_data, demo_store):
    with pytest.raises(AssertionError, match=expected_error):
        run_page_examples(Page("wrong.md", text), tmp_path, sample_data, demo_store)
