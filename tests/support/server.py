"""Start a real server on a free loopback port: `with start_server(store, "--write") as server: ...`."""

import http.client
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import requests

from kgstore.server.app import create_app
from kgstore.server.service import Service
from kgstore.server.settings import ServerSettings
from support.commands import KGSTORE_COMMAND, build_chain_graph, write_json_lines


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.02)
    return result


class RunningServer:
    """A client for the server `process`. `url` has no trailing slash, and `token` is the generated token, if any."""

    def __init__(self, process, log_file):
        self.process = process
        self._log_file = log_file
        wait_until(lambda: "Serving " in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = re.search(r" at (http://\S+)/ ", self.log)[1]
        self.endpoint = self.url + "/sparql"
        self.token = (match := re.search(r"the token: (\S+)", self.log)) and match[1]
        self.auth_headers = {"Authorization": f"Bearer {self.token}"}
        wait_until(lambda: self.get("/health").json()["ready"], 300)

    @property
    def log(self):
        return self._log_file.read_text()

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # ignore proxy settings
            return session.request(method, self.url + path, **{"timeout": 120, **options})

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)

    def send_raw_request(self, method, target, body=None, headers=None):
        """Send `target` without normalising or escaping it. The response's body is its attribute `data`."""
        with closing(self.connect()) as connection:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            response.data = response.read()
            return response

    def get_metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)", self.get("/metrics").text, re.MULTILINE)[1])

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def query(self, sparql, headers=None, **parameters):
        return self.post("/sparql", data={"query": sparql, **parameters}, headers=headers)

    def select(self, sparql, **parameters):
        """Run the SELECT query `sparql`, and return each row as a dict of strings."""
        response = self.query(sparql, **parameters)
        assert response.status_code == 200, response.text
        return [{name: term["value"] for name, term in row.items()} for row in response.json()["results"]["bindings"]]

    def update(self, sparql, **parameters):
        return self.post("/sparql", data={"update": sparql, **parameters}, headers=self.auth_headers)


@contextmanager
def start_server(store, *options, workers=1, environment=None):
    """Run `kgstore serve` with `options`. `workers` defaults to 1, since each takes a second to load the models."""
    command = [*KGSTORE_COMMAND, "serve", "--store", store.path, "--port", 0, "--workers", workers, *options]
    with tempfile.TemporaryDirectory() as directory, (Path(directory) / "log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stderr=log, env={**os.environ, **(environment or {})})
        try:
            server = RunningServer(process, Path(log.name))
            yield server
            assert "Traceback" not in server.log, server.log
        finally:
            process.terminate()
            process.wait(30)


@contextmanager
def create_test_client(store, **settings):
    """Yield a client that calls the app without a socket, for `settings` that would accept remote connections."""
    service = Service(store, ServerSettings(workers=1, quiet=True, **settings))
    try:
        yield create_app(service).test_client()
    finally:
        service.close()


def create_tiny_store(store):
    """Load one small process model into `store`, without training, and return `store`."""
    store.load(
        write_json_lines(store.path.parent / "tiny.jsonl", build_chain_graph("tiny", "Receive order", "Check stock"))
    )
    return store


def build_cross_product(variable_count):
    """Return a graph pattern that has 100 ** `variable_count` solutions in any store."""
    return " ".join(f"VALUES ?v{index} {{ {' '.join(map(str, range(100)))} }}" for index in range(variable_count))


def find_free_port():
    """Return a loopback port that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
