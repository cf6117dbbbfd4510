"""Run the examples in the docstrings of the source."""

import doctest
import importlib

import pytest

from support.tree import list_source_files

MODULES = [name for name, path in list_source_files().items() if ">>> " in path.read_text()]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_pass(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed
