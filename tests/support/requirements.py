"""Skip a test whose external requirement is missing. In CI, which installs all of them, fail it instead."""

import os
import shutil

import pytest

_INSTALL_HINTS = {
    "chromium": "Chromium (Debian: apt-get install chromium)",
    "curl": "curl (Debian: apt-get install curl)",
    "java": "a Java runtime (Debian: apt-get install default-jre-headless)",
    "node": "Node.js 26 or later",
    "virtuoso-t": "Virtuoso (Debian: apt-get install virtuoso-opensource-7-bin)",
}


def skip_or_fail(reason):
    """Skip the running test with `reason`, or fail it if the environment variable CI is set."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    """Return the path of the executable `name`, or skip the test with a reason that says what to install."""
    return shutil.which(name) or skip_or_fail(f"{name} is not on PATH: install {_INSTALL_HINTS[name]}")
