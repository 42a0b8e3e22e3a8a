"""On 127.0.0.1 cookies go to every port, so a session has a secret path, and is not the owner's proof."""

import time
from urllib.parse import urlsplit

import pytest
from sqlalchemy import select

from mailmcp.auth import owner
from mailmcp.store.tables.auth import owner_sessions
from tests import mails
from tests.owner.steps import held
from tests.people.household import new_browser
from tests.servers.https import WebServer
from tests.web.browsing import PASSWORD, Browser, html, plain, words
from tests.web.chromium import chromium, press, shown, sign_in


@pytest.mark.parametrize(
    ("public_url", "hours"),
    [
        ("http://127.0.0.1:8080", 1),
        ("https://localhost", 1),
        ("https://192.0.2.7", 1),
        ("https://mail.example.com", 30 * 24),
    ],
)
async def test_only_a_host_name_of_its_own_gives_a_long_session(db, browser, hours):
    expires = await db.read(lambda tx: tx.scalar(select(owner_sessions.c.expires)))
    assert round((expires - time.time()) / 3600) == hours
    assert bool(html(await browser.open("/")).css("script")) == (hours == 1)


@pytest.mark.parametrize("public_url", ["https://mail.example.com"])
async def test_a_cookie_from_a_tunnel_is_no_stronger_under_the_public_name(reach, browser, host):
    tunnel, thief = Browser(reach()), Browser(reach(), key=None)
    await tunnel.sign_in(url="http://127.0.0.1:8081/sign-in")
    thief.http.cookies.set("__Host-mailmcp", tunnel.session.value)
    assert "Type your password" in words(await thief.submit(await thief.open(host.url()), answer="allow"))


async def test_another_port_gets_nothing_that_opens_a_page(world):
    await owner.set_password(world.db, PASSWORD)
    await world.connect(send="approve")
    agent = await world.agent()
    first, second = [await held(world, agent, subject=subject) for subject in ("First", "Second")]

    async with chromium(world.url) as tab, new_browser(world) as thief:
        await tab.goto("/sign-in")
        await sign_in(tab)
        prefix = urlsplit(tab.url).path.rstrip("/")
        with WebServer(tls=False) as other:
            other.pages["/"] = (200, {"Content-Type": "text/html"}, b"<main>An agent's page</main>")
            link = f'<a href="{other.url("/", "127.0.0.1")}" referrerpolicy="unsafe-url">Look</a>'
            world.account.append(
                mails.html(f'<meta name="referrer" content="unsafe-url">{link}', subject="Link")
            )
            await tab.goto(
                (await agent.read_message(message=(await agent.find("subject:Link"))["message"]))["url"]
            )
            async with tab.context.expect_page() as opened:
                await tab.frame_locator("iframe").get_by_role("link", name="Look").click()
            foreign = await opened.value
            await foreign.get_by_text("An agent's page").wait_for()
            await foreign.evaluate(
                "Promise.all(['/approvals', '/sign-in', '/~/'].map((path) => fetch(path)))"
            )
            seen = await foreign.evaluate("[document.cookie, document.referrer, { ...localStorage }]")
            assert prefix[2:] not in str([seen, other.requests])
        for cookie in {each.headers.get("cookie", "") for each in other.requests}:
            for path in ("/approvals", f"{prefix}/approvals"):
                answer = await thief.http.get(path, headers={"Cookie": cookie})
                assert answer.headers["location"].startswith("/sign-in")

        # A plain link, in a new tab, needs no second sign-in. Nor does a wrong address end the session.
        tab = await tab.context.new_page()
        await tab.goto("/no/such/page")
        await tab.goto(first["approval_url"])
        await tab.reload()
        async with tab.expect_navigation():
            await tab.get_by_role("link", name="Agents").click()
        await tab.go_back()
        assert plain(tab.url) == first["approval_url"]
        await press(tab, "Approve and send")
        await agent.settled(first["draft"], "sent")

        scriptless = await (
            await tab.context.browser.new_context(base_url=world.url, java_script_enabled=False)
        ).new_page()
        await scriptless.goto(f"/approvals/{second['draft']}")
        await sign_in(scriptless)
        await press(scriptless, "Approve and send")
        assert "To approve mail, type the password" in await shown(scriptless)
        await scriptless.get_by_label("Password").fill(PASSWORD)
        await press(scriptless, "Confirm")
        await agent.settled(second["draft"], "sent")
