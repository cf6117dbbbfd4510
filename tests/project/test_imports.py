"""Check the dependency rules between kgstore's modules, which docs/architecture.md states."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from support.tree import ROOT, list_source_files

COMPLETION = "kgstore.completion"
# The modules of other task families that each family may import. The shared modules of `completion` import none.
ALLOWED_FAMILY_IMPORTS = {
    "activity": ["translations.options"],
    "cases": [],
    "fields": [],
    "tickets": ["fields"],
    "links": ["embeddings.options", "embeddings.embedding", "embeddings.methods", "embeddings.explanation"],
    "embeddings": ["links"],
    "translations": ["activity", "links", "embeddings"],
}
SOURCE_FILES = {name.removesuffix(".__init__"): path for name, path in list_source_files().items()}
SYNTAX_TREES = {name: ast.parse(path.read_text()) for name, path in SOURCE_FILES.items()}


def iter_imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in SOURCE_FILES else node.module


IMPORTS = {name: set(iter_imported_modules(tree)) & SOURCE_FILES.keys() for name, tree in SYNTAX_TREES.items()}
IMPORT_PAIRS = sorted((importer, imported) for importer, modules in IMPORTS.items() for imported in modules)


def get_child_name(module, parent):
    """Return the component of the dotted name `module` that follows `parent`, or None if it is not under `parent`."""
    return module.removeprefix(f"{parent}.").partition(".")[0] if module.startswith(f"{parent}.") else None


def is_within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def test_packages_import_only_lower_layers():
    rows = re.findall(r"^\| (`kgstore\..*?) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    layers = {package: index for index, row in enumerate(rows) for package in re.findall(r"`kgstore\.(\w+)`", row)}
    assert {get_child_name(name, "kgstore") for name in SOURCE_FILES} - {None, "__main__"} == layers.keys()
    layers |= {None: len(rows), "__main__": len(rows)}
    upward_imports = [
        (importer, imported)
        for importer, imported in IMPORT_PAIRS
        if layers[get_child_name(imported, "kgstore")] > layers[get_child_name(importer, "kgstore")]
    ]
    assert upward_imports == []


def test_modules_have_no_import_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(SOURCE_FILES)  # raises CycleError


def test_task_families_import_only_allowed_families():
    families = {path.parent.name for path in (ROOT / "kgstore" / "completion").glob("*/__init__.py")}
    families.remove("graph_features")  # shared by all families
    assert ALLOWED_FAMILY_IMPORTS.keys() == families
    allowed_imports = {family: [family, *modules] for family, modules in ALLOWED_FAMILY_IMPORTS.items()}
    allowed_imports["registry"] = [f"{family}.spec" for family in families]
    violations = [
        (importer, imported)
        for importer, imported in IMPORT_PAIRS
        if (family := get_child_name(importer, COMPLETION)) and get_child_name(imported, COMPLETION) in families
        if not is_within(imported, [f"{COMPLETION}.{module}" for module in allowed_imports.get(family, ())])
    ]
    assert violations == []


@pytest.mark.parametrize("package", ["kgstore.ml", "kgstore.workers"])
def test_generic_packages_import_no_domain_code(package):
    imported_modules = {imported for importer, imported in IMPORT_PAIRS if is_within(importer, [package])}
    allowed_packages = [package, "kgstore.runtime", "kgstore.text", "kgstore.errors"]
    assert imported_modules
    assert [module for module in imported_modules if not is_within(module, allowed_packages)] == []


def test_functions_contain_no_imports():
    """A module-level `lazy import` defers the cost as well, and keeps a module's dependencies in one place."""
    functions_with_imports = [
        f"{name}.{node.name}"
        for name, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and any(iter_imported_modules(node))
    ]
    assert functions_with_imports == []


def test_cli_and_api_import_no_heavy_library():
    script = "import sys; before = set(sys.modules); import kgstore.cli, kgstore.api; print(*set(sys.modules) - before)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    libraries = {name.partition(".")[0] for name in modules if not name.startswith("_")} - sys.stdlib_module_names
    assert {"click", "kgstore"} <= libraries <= {"click", "kgstore", "pyoxigraph"}
