import dataclasses
from types import SimpleNamespace

import pytest

from mailmcp.auth import clients, redirects
from mailmcp.remote.public import is_public
from mailmcp.store.auth import oauth
from mailmcp.web import oauth as endpoints
from tests.web.browsing import CALLBACK, Browser, Host, answer_in, html, words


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


@pytest.fixture
def fetched(monkeypatch):
    """The addresses that were asked for. Each refuses, as a host's site does for some servers."""
    asked = []

    async def refuse(url, **options):
        asked.append(url)
        return SimpleNamespace(status=403)

    monkeypatch.setattr(clients.public, "fetch", refuse)
    return asked


async def test_the_big_hosts_sign_in_without_their_documents(reach, browser, fetched):
    for name, client_id, uri in [
        ("Claude", "claude.ai/oauth/mcp-oauth-client-metadata", "https://claude.ai/api/mcp/auth_callback"),
        ("Claude Code", "claude.ai/oauth/claude-code-client-metadata", "http://localhost:5123/callback"),
        ("Codex", "chatgpt.com/oauth/codex/client.json", "http://127.0.0.1:5123/callback"),
        ("Codex", "chatgpt.com/oauth/codex/a-B_1/client.json", "http://127.0.0.1:5123/callback/a-B_1"),
        ("ChatGPT", "chatgpt.com/oauth/client.json", "https://chatgpt.com/connector_platform_oauth_redirect"),
        ("ChatGPT", "chatgpt.com/oauth/x9/client.json", "https://chatgpt.com/connector/oauth/x9"),
        ("Visual Studio Code", "vscode.dev/oauth/client-metadata.json", "http://127.0.0.1:33418/"),
    ]:
        host = Host(reach(), f"https://{client_id}")
        page = await browser.open(host.url(redirect_uri=uri))
        assert f"“{name}”" in words(page)
        assert bool(html(page).css("[name=search_fetch][checked]")) == (name == "ChatGPT")
        code = answer_in(await browser.submit(page, answer="allow"))["code"]
        assert (await host.refresh((await host.exchange(code, redirect_uri=uri)).json())).status_code == 200
    assert fetched == []

    elsewhere = await browser.open(host.url(redirect_uri="https://evil.example/"))
    assert elsewhere.status_code == 400 and fetched == [host.id], "it may have a new address"


async def test_a_stale_copy_serves_when_the_fetch_fails(published, https):
    https.pages["/client.json"] = (200, {"Cache-Control": "no-store"}, published.document)
    await published.browser.open(published.url())
    https.pages["/client.json"] = (403, {}, b"Just a moment...")
    assert (await published.connect(published.browser))["access_token"]
    assert len(https.requests) == 2


async def test_documents_can_be_turned_off(reach, installation, fetched):
    settings = installation.settings.model_copy(update={"client_documents": False})
    http = reach(installation=dataclasses.replace(installation, settings=settings))
    metadata = (await http.get("/.well-known/oauth-authorization-server")).json()
    assert metadata["client_id_metadata_document_supported"] is False
    assert "not registered" in words(await http.get(Host(http, "https://host.example/client.json").url()))
    assert fetched == []
