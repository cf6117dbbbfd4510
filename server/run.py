"""The life cycle of `kgstore serve`: listening, the start-up messages, and graceful shutdown.

The HTTP server is waitress, configured for the server's limits and for low latency on small queries.
"""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from waitress import create_server
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer
from waitress.task import ErrorTask, WSGITask

from kgstore.api import KGStore
from kgstore.errors import DiskFullError, InputError
from kgstore.server.app import create_app
from kgstore.server.service import Service
from kgstore.server.settings import ServerSettings

_WARM_UP_WAIT_SECONDS = 10  # how long the first requests are delayed while a worker loads the models
_SHUTDOWN_GRACE_SECONDS = 5
_SEND_TIMEOUT_SECONDS = 60
_SMALL_BODY_BYTES = 1 << 16


def run_server(store: KGStore, settings: ServerSettings, report: Callable[[str], None]) -> None:
    """Serve `store` until SIGTERM or SIGINT. `report` gets each start-up message."""
    try:
        store.directory.compact_if_needed()
    except DiskFullError, OSError:
        report("The store is not writable, so it is served without being compacted. Queries may be slower.")
    service = Service(store, settings)
    listener = _create_listener(settings)
    try:
        server = _create_http_server(service, listener)
        stop_event = threading.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: stop_event.set())
        service.dispatcher.start()
        service.dispatcher.ready.wait(_WARM_UP_WAIT_SECONDS)
        threading.Thread(target=server.run, name="kgstore-http", daemon=True).start()
        for message in _build_startup_messages(store, service, listener):
            report(message)
        while not stop_event.wait(1):  # a signal delivered to another thread is handled only when this one wakes up
            pass
        for callback in (server.del_channel, listener.close):  # in the event loop, which may be polling the socket
            server.trigger.pull_trigger(callback)
        _drain_requests(server, _SHUTDOWN_GRACE_SECONDS)
        service.dispatcher.pool.close()
        _drain_requests(server, 1)
    finally:
        service.close()


def _create_listener(settings: ServerSettings) -> socket.socket:
    host = settings.host.strip("[]")
    try:
        listener = socket.create_server(
            (host, settings.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {settings.port}: {cause}. See --host and --port.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # without it, a client that stops reading blocks a thread indefinitely
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SEND_TIMEOUT_SECONDS * 1000)
    return listener


def _build_startup_messages(store: KGStore, service: Service, listener: socket.socket) -> list[str]:
    """Include the token only if the server generated it."""
    settings = service.settings
    host, port = listener.getsockname()[:2]
    listen_url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    root_url = (settings.url or listen_url).rstrip("/")
    messages = [f"Serving {store.path} at {listen_url}/ (SPARQL at {root_url}/sparql). Ctrl-C stops it."]
    if not (service.reads_need_token or settings.write):
        return messages
    if service.reads_need_token and settings.write:
        requirement = "Reading and writing need"
    else:
        requirement = f"{'Writing' if settings.write else 'Reading'} needs"
    if settings.token or service.token is None:
        return [f"{requirement} a token.", *messages]
    sign_in_url = f"{root_url}/sign-in?token={service.token}"
    return [f"{requirement} the token: {service.token}", f"This link gives it to a browser: {sign_in_url}", *messages]


def _drain_requests(server: BaseWSGIServer, timeout: float) -> None:
    """Wait up to `timeout` seconds until no request is in progress and all output is sent."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline and any(
        channel.requests or channel.total_outbufs_len for channel in list(server.active_channels.values())
    ):
        time.sleep(0.02)


class _LifoThreadPool:
    """A waitress task dispatcher with one thread for each request in progress.

    It is unbounded, so /health and error responses get through while all workers are busy. It reuses the most recently
    idle thread: waitress's own dispatcher rotates its threads, and their cold CPU caches slow small queries.
    """

    def __init__(self) -> None:
        self._idle_thread_queues: list[SimpleQueue[HTTPChannel]] = []

    def add_task(self, channel: HTTPChannel) -> None:
        """Serve the pending request of `channel` on an idle thread, or on a new one."""
        try:
            queue = self._idle_thread_queues.pop()
        except IndexError:
            queue = SimpleQueue()
            threading.Thread(target=self._serve_requests, args=(queue,), name="kgstore-request", daemon=True).start()
        queue.put(channel)

    def _serve_requests(self, queue: SimpleQueue[HTTPChannel]) -> None:
        while True:
            queue.get().service()
            self._idle_thread_queues.append(queue)


class _CoalescingTask(WSGITask):
    wrote_header: bool

    def write(self, data: bytes) -> None:
        """Send the headers and the body of a small response in one packet, so that the client wakes up only once."""
        if self.wrote_header or not self.has_body or not 0 < len(data) == self.content_length < _SMALL_BODY_BYTES:
            super().write(data)
            return
        self.channel.write_soon(self.build_response_header() + data)
        self.wrote_header, self.content_bytes_written = True, len(data)


def _create_http_server(service: Service, listener: socket.socket) -> BaseWSGIServer:
    """Create a waitress server for the app of `service` on the listening socket `listener`, without starting it."""
    settings = service.settings
    error_messages = {413: settings.request_too_large_message, 431: "The URL or the headers are too long. Use POST."}

    class ExplainedErrorTask(ErrorTask):
        """Replaces the messages of the errors that waitress reports before it calls the app."""

        def execute(self) -> None:
            error = self.request.error
            error.body = error_messages.get(error.code, error.body)
            super().execute()

    class Channel(HTTPChannel):
        task_class, error_task_class = _CoalescingTask, ExplainedErrorTask

    logging.getLogger("waitress").setLevel(logging.ERROR)
    server = create_server(
        create_app(service),
        sockets=[listener],
        ident="kgstore",
        threads=0,
        connection_limit=max(500, 2 * (settings.workers + settings.queue)),
        asyncore_use_poll=True,
        channel_request_lookahead=1,  # keep reading during a request, to detect a disconnect
        max_request_body_size=settings.max_request_bytes + 1,
        recv_bytes=1 << 16,
        outbuf_overflow=1 << 22,  # more unsent bytes spill to a file, which only a slow client should cause
        log_socket_errors=False,
    )
    server.channel_class, server.task_dispatcher = Channel, _LifoThreadPool()
    return server
