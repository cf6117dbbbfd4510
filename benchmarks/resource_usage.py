"""Resource usage of a command: wall time, CPU time, and the peak memory of its process tree."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

KGSTORE_COMMAND = (sys.executable, "-m", "kgstore")
_MAX_SAMPLING_LOAD = 0.02  # fraction of one core; reading a large process's page tables takes milliseconds
_MIN_SAMPLING_INTERVAL = 0.02  # seconds


class ResourceUsage(NamedTuple):
    """The wall time, CPU time and peak memory of one operation."""

    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.1f} s of CPU, {self.megabytes:,.0f} MB"


class CommandError(Exception):
    """A benchmarked command or HTTP request failed."""


def compute_median_usage(usages: Iterable[ResourceUsage]) -> ResourceUsage:
    """Return the median of each field of `usages`."""
    return ResourceUsage(*map(statistics.median, zip(*usages, strict=True)))


def format_process_usage() -> str:
    """Describe the CPU time and the peak resident memory of the current process."""
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{time.process_time():.0f} s of CPU, {peak_gigabytes:.2f} GB"


def measure_tree_megabytes(pid: int) -> float:
    """Return the proportional set size (PSS) of process `pid` and its descendants. A shared page counts once."""
    byte_count = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                byte_count += process.memory_full_info().pss
    return byte_count / 2**20


class PeakMemorySampler:
    """A context manager that samples the memory of the process tree of `pid`, and keeps the peak in `megabytes`."""

    def __init__(self, pid: int) -> None:
        self.megabytes = 0.0
        self._pid, self._stop_event = pid, threading.Event()
        self._thread = threading.Thread(target=self._sample_memory, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _sample_memory(self) -> None:
        interval = _MIN_SAMPLING_INTERVAL
        while not self._stop_event.wait(interval):
            start_time = time.thread_time()
            self.megabytes = max(self.megabytes, measure_tree_megabytes(self._pid))
            interval = max(_MIN_SAMPLING_INTERVAL, (time.thread_time() - start_time) / _MAX_SAMPLING_LOAD)


def measure_command(*command: object, output: Path | None = None, check: bool = True) -> ResourceUsage:
    """Run `command` with its standard output redirected to `output`, and return its usage.

    With `check`, a non-zero exit status raises `CommandError` with the end of the command's standard error.
    """
    with (output or Path(os.devnull)).open("wb") as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr) as process:
            with PeakMemorySampler(process.pid) as peak:
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start_time
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode and check:
            stderr.seek(0)
            message = stderr.read()[-2000:].decode(errors="replace")
            raise CommandError(f"{' '.join(map(str, command))} exited with status {process.returncode}:\n{message}")
    return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, peak.megabytes)


def run_kgstore(store: Path, *arguments: object, output: Path | None = None) -> ResourceUsage:
    """Run the kgstore CLI with `arguments` on `store`, and return its usage."""
    return measure_command(*KGSTORE_COMMAND, *arguments, "--store", store, output=output)
