"""The tools that kgstore is compared with."""

import sys
from pathlib import Path


def build_script_command(module_name: str) -> tuple[object, ...]:
    """Return the command that runs this package's module `module_name` as a script."""
    return sys.executable, Path(__file__).with_name(f"{module_name}.py")
