"""Named tokens and their roles, which requests count as local, and the limits on request bodies."""

import json

import pytest
from click.testing import CliRunner

from kgstore import InputError, KGStore
from kgstore.cli.token import manage_tokens
from kgstore.store.tokens import Role, TokenFile
from support.server import create_test_client, create_tiny_store

ASK_PATH = "/sparql?query=ASK{}"


def build_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def token_store(tmp_path_factory):
    store = create_tiny_store(KGStore(tmp_path_factory.mktemp("tokens") / "store"))
    store.tokens = {role: TokenFile(store.directory).add_token(f"{role} user", role) for role in Role}
    return store


@pytest.fixture(scope="module")
def shared_client(token_store):
    with create_test_client(token_store, write=True) as client:
        yield client


@pytest.fixture
def client(shared_client):
    """A client without cookies."""
    return shared_client.application.test_client()


@pytest.mark.parametrize(("role", "review_status", "write_status"), [("read", 403, 403), ("review", 400, 403)])
def test_role_limits_operations(client, token_store, role, review_status, write_status):
    headers = build_auth_headers(token_store.tokens[role])
    assert client.get(ASK_PATH).status_code == 401
    assert client.get(ASK_PATH, headers=headers).status_code == 200
    assert client.get(ASK_PATH, auth=("anyone", token_store.tokens[role])).status_code == 200
    for path in ("/api/review/accept", "/review"):
        assert client.post(path, data={"action": "accept"}, headers=headers).status_code == review_status
    for method, path in (("POST", "/sparql"), ("PUT", "/store/g"), ("POST", "/store"), ("DELETE", "/store?default")):
        response = client.open(path, method=method, data={"update": "DROP ALL"}, headers=headers)
        assert response.status_code == write_status and "role write" in response.text


def test_decision_records_token_name(client, token_store):
    headers = build_auth_headers(token_store.tokens[Role.WRITE])
    update = {"update": "INSERT DATA { <http://e.org/a> <http://e.org/p> 'x' . <http://e.org/b> <http://e.org/q> 1 }"}
    assert client.post("/sparql", data=update, headers=headers).status_code == 204
    correction = {"iri": "http://e.org/b", "property": "http://e.org/p", "value": "y"}
    response = client.post("/api/review/correct", json=correction, headers=headers)
    assert response.json["decisions"][0]["decided_by"] == "write user"
    client.post("/sign-in", data={"token": token_store.tokens[Role.REVIEW]})
    assert client.post("/review", data=correction | {"action": "correct", "value": "z"}).status_code == 303
    assert "by review user" in client.get("/review/decisions").text
    token_store.rollback()
    assert token_store.decisions()[0]["decided_by"] == "review user"


def test_revocation_ends_sessions_and_survives_rollback_and_restore(client, token_store, tmp_path):
    def run_token_command(*arguments):
        return CliRunner().invoke(manage_tokens, [*arguments, "--store", token_store.path], catch_exceptions=False)

    token = run_token_command("add", "Zoë", "--role", "read").stdout.strip()
    assert client.get("/sign-in", query_string={"token": token}).status_code == 303
    assert client.get(ASK_PATH).status_code == 200
    listed_tokens = json.loads(run_token_command("list", "--format", "json").stdout)
    assert (listed_tokens[-1]["name"], listed_tokens[-1]["role"]) == ("Zoë", "read")
    token_store.backup(tmp_path / "backup")
    run_token_command("revoke", "Zoë")
    for undo_write in (lambda: None, lambda: token_store.restore(tmp_path / "backup"), token_store.rollback):
        undo_write()
        assert client.get(ASK_PATH).status_code == 401
        assert client.get(ASK_PATH, headers=build_auth_headers(token)).status_code == 401
        assert client.get(ASK_PATH, headers=build_auth_headers(token_store.tokens[Role.READ])).status_code == 200


def test_token_file_holds_no_credential(client, token_store):
    text = (token_store.path / "tokens.json").read_text()
    response = client.post("/sign-in", data={"token": token_store.tokens[Role.WRITE]})
    cookie_name, _, cookie = response.headers["Set-Cookie"].partition(";")[0].partition("=")
    assert cookie not in text and not any(token in text for token in token_store.tokens.values())
    client.set_cookie(cookie_name, json.loads(text)[0]["hash"])
    assert client.get(ASK_PATH).status_code == 401


@pytest.mark.parametrize(("name", "message"), [("read user", "exists"), ("", "NAME"), ("a\nb", "NAME"), (" a", "NAME")])
def test_invalid_name_is_rejected(token_store, name, message):
    with pytest.raises(InputError, match=message):
        TokenFile(token_store.directory).add_token(name, Role.READ)
    with pytest.raises(InputError, match="no token"):
        TokenFile(token_store.directory).revoke_token(name + "?")


def test_first_token_closes_reads_of_running_server_permanently(store):
    token_file = TokenFile(create_tiny_store(store).directory)
    with create_test_client(store) as client:
        assert client.get("/metrics").status_code == 200
        for environ in ({"REMOTE_ADDR": ""}, {"HTTP_FORWARDED": "for=127.0.0.1"}):
            assert client.get("/metrics", environ_overrides=environ).status_code == 401
        token_file.add_token("a", Role.READ)
        assert client.get("/metrics").status_code == 401
        token_file.revoke_token("a")
        assert client.get("/metrics").status_code == 401
        (store.path / "tokens.json").write_text("[{")
        response = client.get("/metrics")
        assert response.status_code == 500 and "tokens.json" in response.text


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via"])
def test_forwarded_request_is_not_local(writable_server, header):
    for value in ("127.0.0.1", ""):
        response = writable_server.get(ASK_PATH, headers={header: value})
        assert response.status_code == 401 and "proxy" in response.text
    assert writable_server.get(ASK_PATH, headers={header: "a", **writable_server.auth_headers}).status_code == 200


@pytest.mark.parametrize(
    ("path", "content_type", "body", "status"),
    [
        ("/api/review/accept", "application/json", b"[" * 200_000, 400),
        ("/api/review/accept", "application/json", b'{"iri": [' + b"[]," * 1_000_000 + b"[]]}", 413),
        ("/api/review/accept", "application/json", ("[" * 200_000).encode("utf-16"), 400),
        ("/api/review/accept", "application/json", b'{"iri": ' + b"1" * 9000 + b"}", 400),
        ("/review", "application/x-www-form-urlencoded", b"a=" + b"%20" * 100_000, 413),
        ("/sign-in", "application/x-www-form-urlencoded", b"a=" + b"%20" * 100_000, 413),
        ("/modeller", "application/x-www-form-urlencoded", b"a&" * 100_000, 400),
        ("/store?default", "application/ld+json", b"[" * 200_000, 400),
        ("/store?default", "application/rdf+xml", b"<a>" * 200_000, 400),
    ],
    ids=range(9),
)
def test_oversized_or_deep_body_is_rejected(writable_server, path, content_type, body, status):
    headers = {"Content-Type": content_type, **writable_server.auth_headers}
    assert writable_server.post(path, data=body, headers=headers).status_code == status
