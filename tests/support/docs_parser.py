"""Parse the documentation pages and their code examples. CONTRIBUTING.md describes the conventions."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from support.tree import ROOT

RUN_LANGUAGES = ("sh", "sparql", "python")
_SKIP_REASONS_BY_PAGE = {"docs/figures.md": "benchmarks take minutes"}
_FENCE = re.compile(
    r"^(?:<!-- not run: (?P<skip_reason>[^\n]+) -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<code>.*?)^```$'
    r"(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.DOTALL | re.MULTILINE,
)
_SEPARATORS = "();<>|&\n"


@dataclass(frozen=True)
class Block:
    """One fenced code block."""

    location: str
    language: str
    code: str
    file: str | None  # the path that the block is saved to
    output: str | None  # the output that the page shows for it
    skip_reason: str | None  # why the tests do not run it

    @property
    def is_runnable(self):
        return self.language in RUN_LANGUAGES and not self.file and not self.skip_reason

    @property
    def commands(self):
        """The arguments of each call of `kgstore`."""
        if self.language != "sh":
            return []
        code = re.sub(r"(^|\s)# .*", "", self.code.replace("\\\n", " "))
        words = shlex.shlex(code, posix=True, punctuation_chars=_SEPARATORS)
        words.whitespace, words.commenters, words.whitespace_split = " ", "", True
        calls = (list(call) for _, call in groupby(words, lambda word: not word.strip(_SEPARATORS)))
        calls = (call[next((index for index, word in enumerate(call) if "=" not in word), 0) :] for call in calls)
        return [arguments for program, *arguments in calls if Path(program).name == "kgstore"]


class Page:
    """One Markdown file, split into prose and code blocks."""

    def __init__(self, name, text=None):
        self.name = name
        self.text = (ROOT / name).read_text() if text is None else text
        self.prose = _FENCE.sub("", self.text)
        self.blocks = [self._parse_block(match) for match in _FENCE.finditer(self.text)]

    def _parse_block(self, match):
        line = self.text.count("\n", 0, match.start()) + 1
        skip_reason = match["skip_reason"] or _SKIP_REASONS_BY_PAGE.get(self.name)
        return Block(f"{self.name}:{line}", **match.groupdict() | {"skip_reason": skip_reason})

    @property
    def anchors(self):
        headings = re.findall(r"^#+ (.+)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    @property
    def links(self):
        return [target for target in re.findall(r"\]\(([^)\s]+)\)", self.prose) if "://" not in target]

    @property
    def code_spans(self):
        return re.findall(r"`([^`]+)`", self.prose)


PAGES = {
    name: Page(name)
    for pattern in ("*.md", "docs/*.md", "data/README.md", "queries/README.md", "examples/*/README.md")
    for name in sorted(str(path.relative_to(ROOT)) for path in ROOT.glob(pattern))
}
