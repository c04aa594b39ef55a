"""Who is answered."""

from ipaddress import ip_address

import pytest

from absa_fl.core import events
from absa_fl.service.access import TOKEN_VARIABLE, Access
from tests.absa_fl.service.clients import TOKEN

BODY = {"texts": ["soup"]}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9999"}, 200),  # As through a tunnel.
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "[:"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_no_web_site_is_answered(service, headers, status):
    assert service.post("/extract", json=BODY, headers=headers).status_code == status


def test_a_token_guards_the_model_and_the_metrics(serve):
    service = serve(access=Access(TOKEN))
    for given in (b"", TOKEN.encode(), b"Bearer", b"Bearer \xff", f"Bearer {TOKEN}x".encode()):
        refused = service.post("/extract", json=BODY, headers={"Authorization": given})
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in ("/predict", "/mentions", "/extract%0A", "/extract/"):
        assert service.post(path, json=BODY).status_code == 401
    assert service.get("/metrics").status_code == 401
    assert service.model.batches == []

    for path in ("/", "/health", "/openapi.json"):
        assert service.get(path).status_code == 200
        assert TOKEN not in service.get(path).text
    assert service.get("/openapi.json").json()["paths"]["/extract"]["post"]["security"]
    headers = {"Authorization": f"bearer {TOKEN}", "Host": "absa.example"}
    assert service.post("/extract", json=BODY, headers=headers).status_code == 200
    assert service.get("/metrics", headers=headers).status_code == 200


def test_an_open_service_answers_under_any_name_but_invites_no_other_sites_page(serve):
    service = serve(access=Access())
    assert service.post("/extract", json=BODY, headers={"Host": "absa.example"}).status_code == 200
    asking = {"Origin": "https://site.example", "Access-Control-Request-Method": "POST"}
    assert "Access-Control-Allow-Origin" not in service.options("/extract", headers=asking).headers


@pytest.mark.parametrize(
    ("host", "token", "no_token", "access", "warnings"),
    [
        ("127.0.0.1", None, False, Access(only_local=True), 0),
        ("::1", None, True, Access(), 0),
        ("127.0.0.1", f"{TOKEN}\n", False, Access(TOKEN), 0),
        ("0.0.0.0", TOKEN, False, Access(TOKEN), 1),
        ("0.0.0.0", None, True, Access(), 1),
    ],
)
def test_the_address_and_the_token_decide(host, token, no_token, access, warnings, monkeypatch):
    if token:
        monkeypatch.setenv(TOKEN_VARIABLE, token)
    with events.listening((heard := []).append):
        assert Access.of(ip_address(host), no_token) == access
    assert len(heard) == warnings
