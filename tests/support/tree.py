"""Paths in the repository."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def list_source_files():
    """Return the path of each source module, keyed by its dotted name."""
    return {
        ".".join(("kgstore", *path.relative_to(parent).with_suffix("").parts)): path
        for directory, parent in ((ROOT / "kgstore", ROOT / "kgstore"), (ROOT / "server", ROOT))
        for path in sorted(directory.rglob("*.py"))
    }
