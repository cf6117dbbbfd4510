"""The behaviour that depends on the configuration of waitress."""

import json
import socket
from contextlib import closing
from urllib.parse import quote

from support.server import build_cross_product, wait_until


def test_oversized_request_header_error_suggests_post(server):
    with closing(server.connect()) as connection:
        connection.connect()
        connection.sock.sendall(b"GET /sparql?query=".ljust(1 << 18, b"x"))
        response = connection.sock.makefile("rb").read()
    assert b" 431 " in response and b"Use POST" in response


def test_slow_client_does_not_block_worker(server):
    with closing(server.connect()) as connection:
        connection.request("GET", "/sparql?query=" + quote(f"SELECT ?v0 {{ {build_cross_product(3)} }} LIMIT 120000"))
        connection.sock.recv(1, socket.MSG_PEEK)
        wait_until(lambda: not server.get_metric("kgstore_workers_running"), 25)
        assert len(json.load(connection.getresponse())["results"]["bindings"]) == 120_000
