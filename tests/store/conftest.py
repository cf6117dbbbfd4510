import os
import subprocess

import pytest

from support.requirements import skip_or_fail


class SmallDisk:
    """A small file system at `path`, which a test can fill up or make read-only."""

    def __init__(self, path):
        self.path = path
        self._filler_path = path / "filler"

    @property
    def free_bytes(self):
        status = os.statvfs(self.path)
        return status.f_bavail * status.f_frsize

    def limit_free_space(self, free_bytes=0):
        self.delete_filler()
        with self._filler_path.open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, self.free_bytes - free_bytes)

    def delete_filler(self):
        self._filler_path.unlink(missing_ok=True)

    def remount_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)

    def read_files(self):
        paths = (path for path in self.path.rglob("*") if path.name not in ("filler", "write.lock"))
        return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", path], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        skip_or_fail("cannot mount a tmpfs: run the tests as root")
    yield SmallDisk(path)
    subprocess.run(["umount", "--lazy", path], check=True)
