import dataclasses

import pytest

from mailmcp.auth import redirects
from mailmcp.remote.public import is_public
from mailmcp.store.auth import oauth
from mailmcp.web import oauth as endpoints
from tests.web.browsing import CALLBACK, Browser, Host, words


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "javascript://host.example/%0aalert(1)",
        "data:text/html,x",
        "file:///x",
        "http://host.example/cb",
        "http://localhost.evil.example/cb",
        "http://localhost@evil.example/cb",
        "https://host.example\\@evil.example/",
        "https://host.example%2f.evil.example/",
        "https://host.example/cb#x",
        "https://host.example/cb\r\nSet-Cookie: a=b",
        "https://hоst.example/",
        "https:///evil.example",
        "https://host.example:99999/",
        "/cb",
        "https://host.example/" + "a" * 2000,
    ],
    ids=lambda uri: uri[:40],
)
def test_an_unsafe_redirect_is_refused(uri):
    assert redirects.parse(uri) is None


def test_only_the_port_of_a_loopback_redirect_may_differ():
    for host in ("localhost", "127.0.0.1", "[::1]"):
        assert redirects.matches(f"http://{host}:5000/cb", f"http://{host}:33418/cb")
        assert not redirects.matches(f"http://{host}:5000/other", f"http://{host}/cb")
    assert not redirects.matches("https://host.example:444/cb", "https://host.example/cb")


async def test_one_unsafe_redirect_does_not_block_the_rest(host):
    good = ["cursor://anysphere.cursor-mcp/oauth/callback", "com.example.app:/cb", CALLBACK]
    response = await host.register(redirect_uris=["http://host.example/cb", *good], application_type="native")
    assert (response.status_code, response.json()["redirect_uris"]) == (201, good)
    assert (await host.register(redirect_uris=["javascript:x"])).json()["error"] == "invalid_redirect_uri"


async def test_a_malformed_registration_is_told_what_is_wrong(host):
    for metadata, hint in [
        ({"redirect_uris": CALLBACK}, "redirect_uris"),
        ({"client_name": 7}, "client_name"),
        ({"grant_types": ["client_credentials"]}, "authorization_code"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "client_secret_post"),
        ({"client_name": "x" * 20_000}, "at most"),
        ({"client_name": "x" * 2_000_000}, "at most"),
    ]:
        response = await host.register(**metadata)
        assert response.status_code == 400 and hint in response.json()["error_description"]
    for body in (b"", b"\xff", b"[" * 15_000):
        assert (await host.http.post("/register", content=body)).json()["error"] == "invalid_client_metadata"


@pytest.mark.both_databases
async def test_a_flood_of_registrations_is_bounded_and_spares_connected_clients(
    reach, db, browser, host, monkeypatch
):
    issued = await host.connect(browser)
    monkeypatch.setattr(oauth, "MOST_UNUSED_CLIENTS", 2)
    monkeypatch.setattr(endpoints, "REGISTRATIONS_PER_MINUTE", 4)
    monkeypatch.setattr("mailmcp.auth.limits.window_end", lambda now, seconds: 2**33)
    stranger = Host(reach())
    answers = [await stranger.register() for _ in range(5)]
    assert [answer.status_code for answer in answers] == [201, 201, 201, 201, 429]
    kept = [bool(await db.read(oauth.client, answer.json()["client_id"])) for answer in answers[:4]]
    assert kept == [False, False, True, True]
    assert (await host.refresh(issued)).status_code == 200


@pytest.fixture
def published(reach, browser, https):
    """A client that is known by its document, and a browser whose replica can fetch that."""
    host = Host(reach(), https.url("/client.json"))
    host.document = {"client_id": host.id, "client_name": "Published", "redirect_uris": [CALLBACK]}
    https.pages["/client.json"] = (200, {}, host.document)
    host.browser = Browser(reach(network=https.network))
    host.browser.http.cookies = browser.http.cookies
    return host


@pytest.mark.both_databases
async def test_a_client_document_takes_the_place_of_registration(published, https):
    published.document["token_endpoint_auth_method"] = "private_key_jwt"
    published.document["token_endpoint_auth_methods_supported"] = ["none", "private_key_jwt"]
    page = await published.browser.open(published.url())
    assert "“Published”" in words(page) and "published by example.test" in words(page)
    issued = await published.connect(published.browser)
    assert (await published.refresh(issued)).status_code == 200
    assert len(https.requests) == 1


async def test_a_document_that_forbids_caching_is_read_again(published, https):
    https.pages["/client.json"] = (200, {"Cache-Control": "no-store"}, published.document)
    assert (await published.browser.open(published.url())).status_code == 200
    published.document["redirect_uris"] = ["https://host.example/new"]
    assert (await published.browser.open(published.url())).status_code == 400


async def test_a_bad_document_is_refused_with_the_reason(published, https):
    good = published.document
    https.pages["/elsewhere"] = (200, {}, good)
    for page, hint in [
        ((200, {}, good | {"client_id": "https://other.test/client.json"}), "another client_id"),
        ((200, {}, good | {"padding": "x" * 20_000}), "longer than"),
        ((200, {}, good | {"token_endpoint_auth_method": "client_secret_post"}), "method none"),
        ((200, {}, b"<html>"), "no valid JSON"),
        ((302, {"Location": https.url("/elsewhere")}, b""), "HTTP 302"),
    ]:
        https.pages["/client.json"] = page
        refused = await published.browser.open(published.url())
        assert refused.status_code == 400 and hint in words(refused)
    for path in ("/", "/a/../client.json", "/a/%2E%2e/client.json", "/client.json#x"):
        assert "needs a path" in words(await published.browser.open(published.url(client_id=https.url(path))))


async def test_a_document_at_a_private_address_is_not_fetched(reach, published, https):
    guarded = reach(network=dataclasses.replace(https.network, permits=is_public))
    assert "not at a public address" in words(await guarded.get(published.url()))
    assert https.requests == []
