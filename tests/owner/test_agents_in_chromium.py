"""The consent page and the agents' pages, under a real browser's clicks, keys and tabs."""

import asyncio
import contextlib
from urllib.parse import parse_qsl, urlsplit

import pytest

from mailmcp.auth import owner, tokens
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import DRAFT, READ, SEND
from tests.outbox.steps import send, write
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, Host
from tests.web.chromium import PHONE, chromium, press, shown, sign_in


class Program:
    """An OAuth client on this machine. While `slow`, its callback keeps the browser waiting."""

    def __init__(self, host):
        self.host = host
        self.codes = []
        self.slow = False

    async def _answer(self, reader, writer):
        with contextlib.closing(writer):
            if b"code=" in (line := await reader.readline()):
                self.codes.append(dict(parse_qsl(urlsplit(line.split()[1].decode()).query))["code"])
                if self.slow:
                    self.slow = False
                    await reader.read()
                    return
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<main>Back in the host</main>")

    @contextlib.asynccontextmanager
    async def listening(self):
        async with await asyncio.start_server(self._answer, "127.0.0.1") as server:
            self.uri = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback"
            await self.host.register(redirect_uris=[self.uri])
            yield self

    def url(self, *scopes):
        return self.host.url(redirect_uri=self.uri, scope=" ".join(scopes))

    async def token(self):
        return (await self.host.exchange(self.codes[-1], redirect_uri=self.uri)).json()["access_token"]


async def middle(button):
    """Where to tap, once the button takes taps."""
    await button.click(trial=True)
    box = await button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def test_asking_for_a_further_scope_completes_the_call_that_needed_it(world):
    await world.connect()
    await owner.set_password(world.db, PASSWORD)
    async with Program(Host(world.http)).listening() as program, chromium(world.url, **PHONE) as tab:
        # Two tabs wait at the sign-in page, and the other one signs in first.
        other = await tab.context.new_page()
        await tab.goto(program.url(READ, DRAFT))
        await other.goto("/mcp")
        await sign_in(other)
        assert (await shown(other)).startswith("Connect a host")
        await sign_in(tab)

        # The session ends while the page is open.
        await owner.set_password(world.db, PASSWORD)
        await press(tab, "Allow")
        await sign_in(tab)
        assert "Nothing was done" in await shown(tab) and program.codes == []

        await tab.get_by_text("Limit it to some folders").click()
        await tab.get_by_label("Inbox", exact=True).check()
        program.slow = True
        point = await middle(tab.get_by_role("button", name="Allow"))
        await tab.mouse.click(*point)
        await eventually(lambda: program.codes)
        await tab.mouse.click(*point)
        await tab.get_by_text("Back in the host").wait_for()
        assert len(program.codes) == 2

        first = await world.agent(token=await program.token())
        draft = await write(first)
        sending = {"name": "send_draft", "arguments": {"draft": draft["draft"], "revision": 1}}
        challenge = (await world.post("tools/call", sending, first.token)).headers["www-authenticate"]
        await tab.goto(program.url(challenge.partition(' scope="')[2].rstrip('"')))
        assert await tab.get_by_role("checkbox").count() == 1
        await tab.get_by_role("checkbox", name="Send").press("Enter")
        await tab.get_by_text("Back in the host").wait_for()

    second = await world.agent(token=await program.token())
    await second.settled((await send(second, draft))["draft"], "sent")
    (agent,) = await world.db.read(grants.agents)
    assert (agent.grant.scopes, agent.grant.folders) == ({READ, DRAFT, SEND}, ("inbox",))
    assert (await world.post("tools/call", sending, first.token)).status_code == 403


@pytest.mark.usefixtures("browser")
async def test_a_token_is_made_changed_and_revoked_on_a_phone(world):
    await world.connect()
    async with chromium(world.url, **PHONE) as tab:
        await tab.goto("/agents/token")
        await sign_in(tab)
        await tab.get_by_label("Name").fill("Phone")
        await tab.get_by_role("checkbox", name="Organize").uncheck()
        await press(tab, "Make the token")
        await tab.get_by_label("Password").fill(PASSWORD)
        await press(tab, "Confirm")
        token = await tab.inner_text("#token")
        await tab.get_by_text("Codex", exact=True).click()
        assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        await world.token()

        await tab.goto("/agents")
        await tab.get_by_role("link", name="Phone", exact=True).click()
        await tab.get_by_role("checkbox", name="Organize").check()
        await press(tab, "Save access")
        await tab.get_by_label("Password").fill(PASSWORD)
        await press(tab, "Confirm")
        await tab.go_back()  # onto the page that asked for the password
        await tab.get_by_label("Name").fill("Tablet")
        await press(tab, "Rename")
        await press(tab, "Pause")
        grant = await tokens.verify(world.installation, token)
        assert (grant.name, grant.paused, len(grant.scopes)) == ("Tablet", True, 4)

        await tab.goto("/agents")
        for name in ("Revoke Tablet", "Revoke"):
            assert len(await world.db.read(grants.agents)) == 2
            if name == "Revoke":
                await tab.goto(f"/agents/{grant.id}/revoke")
            point = await middle(
                tab.get_by_role("button" if name == "Revoke" else "link", name=name, exact=True)
            )
            for _ in range(2):
                await tab.touchscreen.tap(*point)
                await asyncio.sleep(0.45)
            await tab.wait_for_load_state()
        await eventually(lambda: world.db.read(lambda tx: not grants.live(tx, grant.id)))
        assert [agent.grant.name for agent in await world.db.read(grants.agents)] == ["agent 1"]
