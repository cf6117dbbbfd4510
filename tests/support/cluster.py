"""A real Dask scheduler and workers on the loopback interface, which share only the connection with the client."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, get_task_stream

from support.server import wait_until

_LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# Runs in each worker. It denies access to the client's files, as if the worker were on another machine. Once the file
# `suspend` exists in its directory, the worker renames it to `suspended` and stops as it starts its second job.
_PRELOAD_SCRIPT = """
import os, signal, sys
from pathlib import Path
from distributed import WorkerPlugin

def deny_client_files(event, arguments):
    if event in ("open", "sqlite3.connect") and {client_directory!r} in str(arguments[0]):
        raise PermissionError(f"a remote worker cannot open {{arguments[0]}}")

class SuspendPlugin(WorkerPlugin):
    job_count = 0

    def transition(self, key, start, finish, **_):
        is_job = not key.startswith(("kgstore.function", "kgstore.replica"))
        if finish == "executing" and is_job and Path("suspend").exists():
            self.job_count += 1
            if self.job_count == 2:
                Path("suspend").rename("suspended")
                os.kill(os.getpid(), signal.SIGSTOP)

async def dask_setup(worker):
    sys.addaudithook(deny_client_files)
    await worker.plugin_add(SuspendPlugin())
"""


class Worker:
    """A Dask worker `process` with its working `directory`."""

    def __init__(self, process, directory):
        self.process = process
        self.directory = directory

    @contextmanager
    def kill_during_second_job(self, process=None):
        """Kill `process`, by default the worker's, when the worker starts its second job within the block."""
        process, stop_event = process or self.process, threading.Event()

        def kill_when_suspended():
            while not stop_event.wait(0.02):
                if (self.directory / "suspended").exists():
                    process.kill()
                    return

        (self.directory / "suspend").touch()
        (thread := threading.Thread(target=kill_when_suspended)).start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
        assert process.wait(10) == -signal.SIGKILL


class Cluster:
    """A cluster whose files are in `directory`, and whose workers cannot open files under `client_directory`."""

    def __init__(self, directory, client_directory):
        self._directory, self._processes = directory, []
        self.workers = []
        (directory / "preload.py").write_text(_PRELOAD_SCRIPT.format(client_directory=str(client_directory)))
        self.packages_without_kgstore = _link_packages_except_kgstore(directory / "packages")

    def start_scheduler(self):
        """Start a scheduler that cannot import kgstore, and connect `self.client` to it."""
        scheduler_file = self._directory / "scheduler.json"
        options = ("--port", 0, "--scheduler-file", scheduler_file)
        self.scheduler = self._start_process("scheduler", self._directory, options, self.packages_without_kgstore)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
        self.address = json.loads(scheduler_file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def ensure_workers(self, worker_count, package_directory=None):
        """Start workers until `worker_count` run; the nth has n threads. New ones import only `package_directory`."""
        self.workers = [worker for worker in self.workers if worker.process.poll() is None]
        while len(self.workers) < worker_count:
            directory = Path(tempfile.mkdtemp(dir=self._directory))
            options = [self.address, "--no-nanny", "--memory-limit", 0, "--local-directory", directory]
            options += ["--name", directory.name, "--nthreads", 1 + len(self.workers)]
            options += ["--preload", self._directory / "preload.py"]
            self.workers.append(Worker(self._start_process("worker", directory, options, package_directory), directory))
        names = {worker.directory.name for worker in self.workers}
        wait_until(lambda: names == {info["name"] for info in self.client.scheduler_info(-1)["workers"].values()}, 120)

    @contextmanager
    def record_tasks(self):
        """Yield a dict that, after the block, maps each function name to the worker of each of its finished tasks."""
        workers_by_function = defaultdict(list)
        with get_task_stream(self.client) as stream:
            yield workers_by_function
        for task in stream.data:
            workers_by_function[task["key"].removeprefix("kgstore.").partition("-")[0]].append(task["worker"])

    def close(self):
        """Kill the scheduler and the workers."""
        if hasattr(self, "client"):
            self.client.close()
        for process in self._processes:
            process.kill()
            process.wait()

    def _start_process(self, program, directory, options, package_directory):
        environment = os.environ | {
            "DASK_TEMPORARY_DIRECTORY": str(directory),
            "OMP_NUM_THREADS": "1",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",  # so that a slow worker still runs its jobs
        }
        if package_directory:
            environment["PYTHONPATH"] = str(package_directory)
        python = [sys.executable, *(["-S"] if package_directory else []), "-m", f"distributed.cli.dask_{program}"]
        with (directory / f"{program}.log").open("w") as log:
            command = [*python, *_LOOPBACK_OPTIONS, *map(str, options)]
            self._processes.append(subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log))
        return self._processes[-1]


def _link_packages_except_kgstore(directory):
    directory.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "kgstore" not in package.name:
            (directory / package.name).symlink_to(package)
    return directory


@contextmanager
def start_cluster(client_directory):
    """Yield a `Cluster` with a running scheduler and no workers."""
    with tempfile.TemporaryDirectory(prefix="cluster-") as directory:
        cluster = Cluster(Path(directory), client_directory)
        try:
            cluster.start_scheduler()
            yield cluster
        finally:
            cluster.close()
