"""`kgstore export --to`, against a local Oxigraph server and against kgstore's server."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from pyoxigraph import RdfFormat, parse

from kgstore import InputError, KGStore
from kgstore.errors import RemoteError
from support.commands import export_quads, run_kgstore
from support.server import create_tiny_store, find_free_port, start_server, wait_until


@pytest.fixture(scope="module")
def oxigraph_url():
    """The URL of the Graph Store Protocol endpoint of a local Oxigraph server."""

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = find_free_port()
    with subprocess.Popen([Path(sys.executable).with_name("oxigraph"), "serve", "-b", f"127.0.0.1:{port}"]) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}/store"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def tiny_store(tmp_path_factory):
    return create_tiny_store(KGStore(tmp_path_factory.mktemp("tiny") / "store"))


def fetch_triples(url, graph=None):
    parameters = {"graph": graph} if graph else "default"
    response = requests.get(url, params=parameters, headers={"Accept": "application/n-triples"}, timeout=120)
    return set(response.text.split("\n")) - {""}


def test_facts_are_published_and_overwriting_requires_replace(oxigraph_url, completed_models, tiny_store):
    target = ("export", "--to", oxigraph_url, "--graph", "http://example.org/g?a=1&b#c")
    facts = export_quads(completed_models)
    assert f"{len(facts):,} triples" in run_kgstore(*target, store=completed_models).stderr
    assert "--replace" in run_kgstore(*target, store=tiny_store, expect_success=False).stderr
    assert fetch_triples(oxigraph_url, target[-1]) == facts
    run_kgstore(*target, "--replace", store=tiny_store)
    assert fetch_triples(oxigraph_url, target[-1]) == export_quads(tiny_store)


def test_predictions_are_published_without_the_inferred_triples(oxigraph_url, completed_models):
    completed_models.publish(f"{oxigraph_url}?graph=x:predicted", predictions=True)
    triples_by_graph = {}
    for quad in parse("\n".join(export_quads(completed_models, predictions=True)), RdfFormat.N_QUADS):
        triples_by_graph.setdefault(str(quad.graph_name), set()).add(quad.triple)
    published = {
        quad.triple for quad in parse("\n".join(fetch_triples(oxigraph_url, "x:predicted")), RdfFormat.N_TRIPLES)
    }
    assert published == triples_by_graph["DEFAULT"] | triples_by_graph["<urn:kgstore:graph:predictions>"]
    assert published.isdisjoint(triples_by_graph["<urn:kgstore:graph:inferred>"])


def test_default_graph_can_be_the_target(oxigraph_url, tiny_store):
    tiny_store.publish(oxigraph_url, "default")
    assert fetch_triples(oxigraph_url) == export_quads(tiny_store)
    with pytest.raises(InputError, match="--replace"):
        tiny_store.publish(oxigraph_url + "?default")


@pytest.mark.parametrize(
    ("url", "graph", "message"),
    [
        ("STORE", None, "--graph"),
        ("STORE?default", "x:g", "once"),
        ("STORE", "no iri", "not an IRI"),
        ("STORE /x", "x:g", "http or https"),
        ("localhost/store", "x:g", "http or https"),
        ("http://localhost:port/", "x:g", "http or https"),
    ],
)
def test_invalid_target_is_rejected(oxigraph_url, tiny_store, url, graph, message):
    with pytest.raises(InputError, match=message):
        tiny_store.publish(url.replace("STORE", oxigraph_url), graph)


@pytest.mark.parametrize("arguments", [("--graph", "x:g"), ("out.nq", "--to", "STORE", "--graph", "x:g")])
def test_file_options_and_server_options_are_exclusive(oxigraph_url, tiny_store, arguments):
    arguments = [argument.replace("STORE", oxigraph_url) for argument in arguments]
    assert "--to" in run_kgstore("export", *arguments, store=tiny_store, expect_success=False).stderr


def test_credentials_are_sent_but_not_shown_in_errors(tiny_store, store, monkeypatch):
    with start_server(create_tiny_store(store), "--write") as server:
        url = server.url + "/store"
        with pytest.raises(RemoteError, match="401") as error:
            store.publish(url.replace("//", "//me:my-secret@"), "x:g", replace=True)
        assert "my-secret" not in str(error.value)
        tiny_store.publish(url.replace("//", f"//me:{server.token}@"), "x:g")
        monkeypatch.setenv("KGSTORE_TO_TOKEN", server.token)
        run_kgstore("export", "--to", url, "--graph", "x:h", store=tiny_store)
        assert fetch_triples(url, "x:g") == fetch_triples(url, "x:h") == export_quads(tiny_store)
    with pytest.raises(RemoteError, match="connection"):
        tiny_store.publish(url, "x:g")
