import asyncio
import re

import pytest

from mailmcp.admin import first_password
from mailmcp.auth import guesses, owner, tokens
from mailmcp.auth.audit import Audit
from mailmcp.auth.errors import BadToken
from mailmcp.auth.limits import Limits
from mailmcp.errors import SAID, Problem, StorageUnavailable
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth.grants import READ
from mailmcp.store.history import audit
from mailmcp.web.routes import routes
from tests.web.browsing import MARKUP, PASSWORD, Browser, html, words

FOR_PROGRAMS = ("/.well-known", "/register", "/token", "/revoke", "/static")


@pytest.fixture
def pages(reach, installation):
    """Every page's method and path, so that a new one cannot skip these tests."""
    every = [
        r
        for r in routes(installation, Audit(installation), Limits(installation.db))
        if not r.path.startswith(FOR_PROGRAMS)
    ]
    return [(min(route.methods), re.sub(r"{.*?}", "2", route.path)) for route in every]


@pytest.fixture
def one_window(monkeypatch):
    monkeypatch.setattr(guesses, "window_end", lambda now, seconds: 2**33)


async def test_no_page_opens_to_a_stranger_or_to_an_agents_token(reach, installation, browser, pages):
    token = await tokens.create(installation, "agent")
    stranger = reach()
    stranger.headers["Authorization"] = f"Bearer {token}"
    stranger.cookies["__Host-mailmcp"] = token
    csrf = html(await stranger.get("/sign-in")).css_first("[name=csrf]").attributes["value"]
    for method, path in pages:
        if path not in ("/sign-in", "/first-password", "/invitation") and (method, path) != (
            "GET",
            "/authorize",
        ):
            response = await stranger.request(method, path, data={"csrf": csrf})
            assert response.headers["location"].startswith("/sign-in"), path


async def test_no_form_is_taken_from_another_site(browser, pages):
    csrf = html(await browser.open("/")).css_first("[name=csrf]").attributes["value"]
    posts = [path for method, path in pages if method == "POST"]
    assert len(posts) >= 6
    for path in posts:
        for sent, origin in [
            ("", {}),
            ("é", {}),
            (csrf, {"Origin": "https://evil.example"}),
            (csrf, {"Origin": "null"}),
        ]:
            response = await browser.http.post(path, data={"csrf": sent}, headers=origin)
            assert response.status_code == 403 and "another site" in words(response), path


async def test_every_page_forbids_inline_scripts_framing_and_caching(browser, pages):
    for method, path in pages:
        headers = (await browser.http.request(method, path)).headers
        assert headers["content-security-policy"].startswith(
            "default-src 'none'; style-src 'self'; script-src 'self';"
        )
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert (headers["x-frame-options"], headers["cache-control"]) == ("DENY", "no-store")


async def test_signing_in_sets_a_new_guarded_cookie_and_returns_to_the_page(reach, browser):
    visitor = Browser(reach())
    form = await visitor.open((await visitor.open("/activity?failed")).headers["location"])
    before = visitor.http.cookies["__Host-mailmcp"]
    done = await visitor.submit(form, password=f"{PASSWORD} ")
    assert done.headers["location"] == "/activity?failed"
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(done.headers["set-cookie"].split("; "))
    assert visitor.http.cookies["__Host-mailmcp"] != before


async def test_signing_in_never_leads_to_another_site(browser):
    for target in (
        "https://evil.example",
        "//evil.example",
        "/\\evil.example",
        "/\t/evil.example",
        "/a\r\nX: y",
    ):
        assert (await browser.http.get("/sign-in", params={"next": target})).headers["location"] == "/"


async def test_a_page_says_so_while_the_database_is_down(browser, monkeypatch):
    async def down(*_):
        raise StorageUnavailable("The database is unavailable.")

    monkeypatch.setattr(owner, "signed_in_as", down)
    page = await browser.open("/activity")
    assert page.status_code == 503 and words(page).startswith("Not available just now")
    assert html(page).css_first("main a").attributes["href"] == "/activity"


async def test_the_first_password_needs_the_whole_link_and_a_fresh_one(reach, installation, monkeypatch):
    link, visitor = await first_password.link(installation), Browser(reach())
    form = await visitor.open(link)
    assert "differ" in words(await visitor.submit(form, password=PASSWORD, again="another one"))
    fields = {
        "csrf": html(form).css_first("[name=csrf]").attributes["value"],
        "password": PASSWORD,
        "again": PASSWORD,
    }
    for url in ("/first-password", link[:-4], link.replace("=first", "=fírst")):
        assert (await visitor.http.post(url, data=fields)).status_code == 403
    monkeypatch.setattr(first_password, "LINK_SECONDS", -1)
    assert "more than a day old" in words(await visitor.http.post(link, data=fields))
    assert not await owner.has_password(installation.db)


async def test_without_a_password_the_page_names_the_command(reach):
    page = await reach().get("/sign-in")
    assert "mailmcp password" in words(page) and not html(page).css("[type=password]")


@pytest.mark.both_databases
async def test_guesses_are_limited_across_replicas(reach, db, browser, one_window):
    tries = await asyncio.gather(*(Browser(reach("192.0.2.9")).sign_in(f"guess {n}") for n in range(14)))
    assert sorted(guess.status_code for guess in tries) == [403] * 10 + [429] * 4
    locked = await Browser(reach("192.0.2.9")).sign_in()
    assert (locked.status_code, html(locked).css_first("code").text()) == (429, "mailmcp password --reset")
    assert (await Browser(reach("192.0.2.10")).sign_in()).status_code == 303
    failures = await db.read(audit.newest, 50, audit.Filter(failed=True))
    assert [(entry.target, entry.outcome) for entry in failures] == [("192.0.2.9", "wrong password")] * 10


async def test_guesses_from_many_addresses_lock_sign_in_until_a_new_password(
    reach, db, browser, one_window, monkeypatch
):
    monkeypatch.setattr(guesses, "IN_ALL", 3)
    for _ in range(4):
        assert (await Browser(reach()).sign_in()).status_code == 303, "a right password is no guess"
    for n in range(3):
        await Browser(reach(f"198.51.100.{n}")).sign_in("guess")
    assert (await Browser(reach()).sign_in()).status_code == 429
    assert (await browser.open("/")).status_code == 200

    await owner.set_password(db, "cafe\u0301 au lait, twice")
    assert (await browser.open("/")).status_code == 303
    assert (await browser.sign_in("café au lait, twice")).status_code == 303


async def test_a_session_ends_at_sign_out_and_in_time(reach, browser, monkeypatch):
    copied = reach()
    copied.cookies = dict(browser.http.cookies)
    await browser.submit(await browser.open("/"), "[action='/sign-out']")
    assert (await copied.get("/")).status_code == 303

    monkeypatch.setattr(owner, "SESSION_SECONDS", -1)
    secret = re.search("=(.*?);", (await browser.sign_in()).headers["set-cookie"])[1]
    assert (await reach().get("/", headers={"Cookie": f"__Host-mailmcp={secret}"})).status_code == 303


@pytest.mark.both_databases
async def test_the_overview_shows_health_and_agents_and_revokes(installation, browser, stored_mailboxes):
    me, work = stored_mailboxes
    await installation.db.write(
        mailboxes.set_state, work.id, "needs_sign_in", Problem(f"The server said {SAID}", said=MARKUP)
    )
    token = await tokens.create(installation, MARKUP, [READ], [me.id], ["inbox"])
    page = await browser.open("/")
    assert (
        f"Needs you work@example.com cannot be read The server said {MARKUP} Sign in to it again."
        in words(page)
    )
    assert f"{MARKUP} token May read in inbox of me@example.com Not used yet" in words(page)
    assert not html(page).css("script, b")

    await browser.submit(await browser.open(html(page).css_first("a.danger").attributes["href"]))
    with pytest.raises(BadToken, match="revoked"):
        await tokens.verify(installation, token)
    assert f"You revoked {MARKUP}" in words(await browser.open("/activity"))
