"""If-Match and If-None-Match, on the Graph Store Protocol and on updates."""

from concurrent.futures import ThreadPoolExecutor

import pytest

GRAPH_PATH = "/store?graph=x:g"


def send_write(server, value, condition=None, method="PUT", path=GRAPH_PATH):
    headers = {"Content-Type": "text/turtle", **server.auth_headers, **(condition or {})}
    return server.request(method, path, data=f"<x:a> <x:p> {value} .", headers=headers).status_code


def get_values(server):
    return [row["o"] for row in server.select("SELECT ?o { GRAPH <x:g> { ?s ?p ?o } }")]


def test_star_tests_existence(writable_server):
    assert writable_server.get(GRAPH_PATH, headers={"If-None-Match": "*"}).status_code == 404
    assert send_write(writable_server, 1, {"If-Match": "*"}) == 412
    assert send_write(writable_server, 2, {"If-None-Match": "*"}) == 201
    assert send_write(writable_server, 3, {"If-None-Match": "*"}) == 412
    assert writable_server.get(GRAPH_PATH, headers={"If-None-Match": "*"}).status_code == 304
    assert get_values(writable_server) == ["2"]
    assert send_write(writable_server, 4, {"If-Match": "*"}) == 204


@pytest.mark.parametrize(("method", "path"), [("PUT", GRAPH_PATH), ("POST", "/store?default"), ("DELETE", "/store/g")])
def test_stale_etag_changes_nothing(writable_server, method, path):
    send_write(writable_server, 1, path=path)
    stale_etag = writable_server.get(path).headers["ETag"]
    send_write(writable_server, 2, path=path)
    for etag in (stale_etag, '"other"', "", writable_server.get("/store").headers["ETag"]):
        assert send_write(writable_server, 3, {"If-Match": etag}, method, path) == 412
    assert writable_server.get(path, headers={"If-Match": stale_etag}).status_code == 412
    assert writable_server.select("SELECT ?o { ?s ?p ?o }") == [{"o": "2"}]
    etag = writable_server.request("HEAD", path, headers={"Accept": "application/ld+json"}).headers["ETag"]
    assert not etag.startswith("W/")
    assert send_write(writable_server, 3, {"If-None-Match": etag}, method, path) == 412
    assert send_write(writable_server, 3, {"If-Match": f"{stale_etag}, {etag}"}, method, path) == 204


def test_only_one_concurrent_writer_succeeds_despite_writes_to_other_graphs(writable_server):
    send_write(writable_server, 0)
    condition = {"If-Match": writable_server.get(GRAPH_PATH).headers["ETag"]}
    send_write(writable_server, 0, path="/store/other")
    with ThreadPoolExecutor(4) as executor:
        statuses = list(executor.map(lambda value: send_write(writable_server, value, condition), range(1, 5)))
    assert sorted(statuses) == [204, 412, 412, 412]
    assert get_values(writable_server) == [str(statuses.index(204) + 1)]


def test_update_accepts_etag_of_query(writable_server):
    headers = {"If-Match": writable_server.query("ASK {}").headers["ETag"], **writable_server.auth_headers}
    for value, status in ((1, 204), (2, 412)):
        update = {"update": f"INSERT DATA {{ GRAPH <x:g> {{ <x:a> <x:p> {value} }} }}"}
        assert writable_server.post("/sparql", data=update, headers=headers).status_code == status
    assert get_values(writable_server) == ["1"]
