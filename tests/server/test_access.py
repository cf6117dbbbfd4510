"""Access control: the token, the Host check, cross-origin requests, and validation of the settings."""

import pytest

from kgstore import InputError
from kgstore.server.settings import ServerSettings
from support.server import create_test_client, start_server

ASK_PATH = "/sparql?query=ASK{}"
INSERT_FORM = {"update": "INSERT DATA { <x:a> <x:p> 1 }"}
TOKEN = "a-long-token"


def test_defaults_are_loopback_read_only_and_without_cors(server):
    assert server.url.startswith("http://127.0.0.1:")
    for response in (server.post("/sparql", data=INSERT_FORM), server.request("DELETE", "/store?default")):
        assert response.status_code == 403 and "--write" in response.text
    headers = server.get(ASK_PATH, headers={"Origin": "https://other.example"}).headers
    assert "Access-Control-Allow-Origin" not in headers and "default-src 'none'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("other.example", 421),
        ("127.0.0.1.other.example", 421),
        ("a@localhost", 400),  # not a valid Host header, so the HTTP server refuses it
    ],
)
def test_host_header_is_validated(server, host, status):
    assert server.get(ASK_PATH, headers={"Host": host}).status_code == status


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer", "Basic !!", "Basic Og==", "Digest a=b", "Bearer é"])
def test_every_write_requires_token(writable_server, header):
    headers = {"Authorization": header, "Content-Type": "application/sparql-update"}
    for method, path in (("POST", "/sparql"), ("PUT", "/store/g"), ("POST", "/store"), ("DELETE", "/store?default")):
        assert writable_server.request(method, path, data="CLEAR ALL", headers=headers).status_code == 401


def test_basic_auth_is_accepted_only_from_same_origin(writable_server):
    def get_status(**headers):
        return writable_server.post(
            "/sparql", data=INSERT_FORM, auth=("anyone", writable_server.token), headers=headers
        ).status_code

    assert (get_status(), get_status(Origin=writable_server.url)) == (204, 204)
    assert (get_status(Origin="https://other.example"), get_status(Origin="null")) == (403, 403)
    assert get_status(**{"Sec-Fetch-Site": "same-site"}) == 403


def test_sign_in_link_sets_cookie(writable_server):
    assert writable_server.get("/sign-in?token=wrong").status_code == 403
    assert f"{writable_server.url}/sign-in?token={writable_server.token}" in writable_server.log
    response = writable_server.get(
        f"/sign-in?token={writable_server.token}&next=/\\other.example", allow_redirects=False
    )
    assert response.headers["Location"] == "/%5Cother.example"
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and writable_server.token not in cookie
    for origin, status in ((writable_server.url, 204), ("http://127.0.0.1:1", 403)):
        headers = {"Cookie": cookie.partition(";")[0], "Origin": origin}
        assert writable_server.post("/sparql", data=INSERT_FORM, headers=headers).status_code == status


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"url": "https://kg.example"}, {}])
def test_remote_reads_require_token(writable_server, settings):
    with create_test_client(writable_server.store, token=TOKEN, write=True, **settings) as client:
        client.environ_base["REMOTE_ADDR"] = "192.0.2.1"
        for path in (ASK_PATH, "/store", "/api/tasks", "/metrics", "/.well-known/void"):
            assert client.get(path).status_code == 401
        assert client.get("/health").status_code == 200
        assert client.get(ASK_PATH, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


@pytest.mark.parametrize(
    "settings", [{"token": TOKEN, "write": True}, {"token": TOKEN}, {"url": "http://localhost/kg"}]
)
def test_token_or_proxy_closes_local_reads_unless_public(settings):
    assert ServerSettings(**settings).reads_need_token
    assert not ServerSettings(**settings, public=True).reads_need_token


def test_public_option_allows_reads_only(writable_server):
    with create_test_client(writable_server.store, host="0.0.0.0", public=True, write=True) as client:
        client.environ_base["REMOTE_ADDR"] = "192.0.2.1"
        assert client.get(ASK_PATH, headers={"Host": "kg.example"}).status_code == 200
        assert client.post("/sparql", data=INSERT_FORM).status_code == 401


def test_cors_allows_only_listed_origin(writable_server):
    with start_server(writable_server.store, "--cors", "https://app.example", "--token", TOKEN) as server:
        for origin, expected_origin in (
            ("https://app.example", "https://app.example"),
            ("https://app.example.org", None),
        ):
            for method in ("OPTIONS", "GET"):
                response = server.request(method, ASK_PATH, headers={"Origin": origin})
                assert response.headers.get("Access-Control-Allow-Origin") == expected_origin
                assert response.status_code == (204 if expected_origin and method == "OPTIONS" else 401)
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    "setting",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"port": 70000},
        {"token": ""},
        {"cors": ("a.example",)},
        {"url": "kg"},
    ],
)
def test_invalid_setting_error_names_option(setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting))}"):
        ServerSettings(**setting)
