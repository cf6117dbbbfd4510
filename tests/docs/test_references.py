"""Check that the documentation mentions every public name, and no command, option or path that does not exist."""

import inspect
import re
from dataclasses import fields

import pytest

from kgstore import KGStore
from kgstore.cli import cli
from kgstore.completion.embeddings.parameters import Parameters
from kgstore.completion.registry import TASKS
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.server.settings import ServerSettings
from kgstore.sparql.functions import AGGREGATES, FUNCTIONS
from kgstore.sparql.named_queries import load_named_queries
from kgstore.text.messages import format_flag
from support.docs_parser import PAGES
from support.tree import ROOT

OPTIONS = {
    name: [[*option.opts, *option.secondary_opts] for option in command.params if option.opts[0].startswith("-")]
    for name, command in cli.commands.items()
}
FLAGS = {name: {"--help", *(flag for flags in options for flag in flags)} for name, options in OPTIONS.items()}
DOCUMENTED_NAMES = {
    "commands": ("docs/cli.md", [f"`kgstore {name}" for name in cli.commands]),
    "options": ("", [flags[-1] for options in OPTIONS.values() for flags in options]),
    "methods": ("", [f"`{method}`" for spec in TASKS.values() for method in spec.methods]),
    "named queries": ("", list(load_named_queries())),
    "settings": ("docs/server.md", [f"| `{format_flag(setting.name)}" for setting in fields(ServerSettings)]),
    "functions": ("docs/functions.md", [f"`kgf:{name}(" for name in FUNCTIONS | AGGREGATES]),
    "prefixes": ("docs/sparql.md", [f"`{prefix}:`" for prefix in PREFIXES]),
    "parameters": ("docs/embeddings.md", [f"`{parameter.name}`" for parameter in fields(Parameters)[1:]]),
    "Python methods": (
        "docs/python.md",
        [f"{name}(" for name, _ in inspect.getmembers(KGStore, inspect.isfunction) if not name.startswith("_")],
    ),
    "pages": ("README.md", [f"]({name})" for name in PAGES if name.startswith("docs/")]),
}


@pytest.mark.parametrize("kind", DOCUMENTED_NAMES)
def test_public_names_are_documented(kind):
    page_prefix, words = DOCUMENTED_NAMES[kind]
    text = "\n".join(page.text for name, page in PAGES.items() if name.startswith(page_prefix))
    assert words
    assert [word for word in words if not re.search(rf"{re.escape(word)}((?<=\W)|(?![\w-]))", text)] == []


def test_links_resolve():
    broken_links = []
    for name, page in PAGES.items():
        for link in page.links:
            path, _, anchor = link.partition("#")
            target = ((ROOT / name).parent / path).resolve() if path else ROOT / name
            if not target.exists() or (anchor and anchor not in PAGES[str(target.relative_to(ROOT))].anchors):
                broken_links.append(f"{name}: {link}")
    assert broken_links == []


def test_mentioned_commands_and_options_exist():
    invalid_spans = []
    for name, page in PAGES.items():
        for span in page.code_spans:
            if match := re.match(r"kgstore ([a-z]+)", span):
                known_flags = FLAGS.get(match[1])
            elif span.startswith("--") and name not in ("docs/figures.md", "CONTRIBUTING.md"):  # options of other tools
                known_flags = set().union(*FLAGS.values())
            else:
                continue
            if not known_flags or set(re.findall(r"--[a-z][\w-]*", span)) - known_flags:
                invalid_spans.append(f"{name}: {span}")
    assert invalid_spans == []


def test_mentioned_paths_exist():
    text = "\n".join(page.text for page in PAGES.values())
    example_files = {block.file for page in PAGES.values() for block in page.blocks}
    paths = set(re.findall(r"(?<![\w/.~-])(?:kgstore|tests|benchmarks|ontology|data)/[\w/.-]*\w(?![\w*-])", text))
    paths |= {f"benchmarks/{module}.py" for module in re.findall(r"-m benchmarks\.(\w+)", text)}
    assert [path for path in sorted(paths - example_files) if not (ROOT / path).exists()] == []
