"""The health check (/health), the Prometheus metrics (/metrics) and the access log."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Blueprint, Response, current_app, request
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from werkzeug.wsgi import ClosingIterator

from kgstore.errors import KgstoreError
from kgstore.server.cache import Headers
from kgstore.server.responses import TRUNCATED_KEY
from kgstore.server.service import Service, get_service

blueprint = Blueprint("monitoring", __name__)

# The WSGI environ key of the matched URL rule. Metrics are labelled by rule, since the number of paths is unbounded.
ROUTE_KEY = "kgstore.route"
_DURATION_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)  # seconds
_LOG_FLUSH_INTERVAL = 0.2  # seconds
_MAX_PENDING_LOG_ENTRIES = 50_000


@blueprint.before_app_request
def _record_route() -> None:
    if request.url_rule:
        request.environ[ROUTE_KEY] = request.url_rule.rule


@blueprint.get("/health")
def check_health() -> tuple[dict[str, str | bool], int]:
    """Report whether the store is readable. This needs no worker and no token, so it reveals nothing of the data."""
    dispatcher = get_service().dispatcher
    try:
        dispatcher.get_manifest()
    except KgstoreError, OSError:
        return {"status": "the store cannot be read"}, 503
    return {"status": "ok", "ready": dispatcher.ready.is_set()}, 200


@blueprint.get("/metrics")
def export_metrics() -> Response:
    """Return the metrics in the Prometheus text format."""
    registry = current_app.extensions["kgstore.metrics"]
    return Response(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")


class MonitoringMiddleware:
    """Time and log each request to `app` up to its last byte, and collect the metrics of `service`."""

    def __init__(self, app: WSGIApplication, service: Service) -> None:
        self._app = app
        self._service = service
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._durations = Histogram(
            "kgstore_request_seconds",
            "Request durations.",
            ("route", "status"),
            registry=self.registry,
            buckets=_DURATION_BUCKETS,
        )
        self._access_log = None if service.settings.quiet else _AccessLog()
        if self._access_log:
            service.close_callbacks.append(self._access_log.close)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_time, status_code = time.perf_counter(), "500"

        def capture_status(status: str, headers: Headers, exc_info: Any = None) -> Any:
            nonlocal status_code
            status_code = status[:3]
            return start_response(status, headers, exc_info)

        def record_request() -> None:
            duration, status = time.perf_counter() - start_time, "cut" if TRUNCATED_KEY in environ else status_code
            self._durations.labels(environ.get(ROUTE_KEY, "other"), status).observe(duration)
            if self._access_log:
                self._access_log.add_entry(environ, status, duration)

        try:
            return ClosingIterator(self._app(environ, capture_status), record_request)
        except Exception:
            record_request()
            raise

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of the workers, the cache and the store. Prometheus's registry calls this on a scrape."""
        dispatcher, cache = self._service.dispatcher, self._service.cache
        load = dispatcher.pool.load
        yield GaugeMetricFamily("kgstore_workers_idle", "Workers without a job.", load["idle"])
        yield GaugeMetricFamily("kgstore_workers_running", "Workers with a job.", load["running"])
        yield GaugeMetricFamily("kgstore_queue_length", "Requests that wait for a worker.", load["waiting"])
        yield CounterMetricFamily(
            "kgstore_workers_lost", "Workers that crashed or were killed.", dispatcher.pool.lost_worker_count
        )
        yield CounterMetricFamily("kgstore_cache_hits", "Results found in the cache.", cache.hit_count)
        yield CounterMetricFamily("kgstore_cache_misses", "Results not found in the cache.", cache.miss_count)
        yield GaugeMetricFamily("kgstore_cache_bytes", "The size of the cache.", cache.size)
        with suppress(KgstoreError, OSError):
            yield GaugeMetricFamily("kgstore_generation", "The current generation's id.", dispatcher.get_manifest().id)


class _AccessLog:
    """A log on stderr. A background thread writes it, so that a full pipe or a paused terminal blocks no request."""

    def __init__(self) -> None:
        # Each entry holds the arguments of `_format_log_line`.
        self._entries: deque[tuple[float, str, str, str, str, float]] = deque(maxlen=_MAX_PENDING_LOG_ENTRIES)
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write_entries, name="kgstore-log", daemon=True)
        self._start_once = threading.Lock()

    def add_entry(self, environ: WSGIEnvironment, status: str, duration: float) -> None:
        """Log the request `environ` without its query string, which holds queries and tokens."""
        client, path = environ.get("REMOTE_ADDR", "-"), environ.get("PATH_INFO", "")[:200]
        self._entries.append((time.time(), client, environ["REQUEST_METHOD"], path, status, duration))
        if self._start_once.acquire(blocking=False):  # not in `__init__`, since a WSGI server may fork after that
            self._writer.start()

    def close(self) -> None:
        """Flush the pending entries, waiting for at most a second."""
        self._closed.set()
        if self._writer.is_alive():
            self._writer.join(1)

    def _write_entries(self) -> None:
        is_closed = False
        while not is_closed:
            is_closed = self._closed.wait(_LOG_FLUSH_INTERVAL)
            lines = [_format_log_line(*self._entries.popleft()) for _ in range(len(self._entries))]
            with suppress(OSError):
                os.write(2, "".join(lines).encode())


def _format_log_line(timestamp: float, client: str, method: str, path: str, status: str, duration: float) -> str:
    iso_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))
    return f"{iso_time} {client} {quote(method)} {quote(path, encoding='latin-1')} {status} {duration * 1000:.1f}ms\n"
