"""The official suite and TypeScript client against the real app. `run`, beside this file, starts it."""

import asyncio
import os
from pathlib import Path

import pytest

from mailmcp import app
from mailmcp.auth import owner
from tests.conformance.fixtures import ReplicaWithFixtures
from tests.servers.dovecot import free_ports, letter
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, Browser, Host
from tests.world import World

HERE = Path(__file__).parent
CONFORMANCE = HERE / "node_modules/@modelcontextprotocol/conformance/dist/index.js"


async def start_node(*arguments, **variables):
    return await asyncio.create_subprocess_exec(
        "node",
        *map(str, arguments),
        cwd=HERE,
        env=os.environ | {"NO_COLOR": "1"} | variables,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )


async def passed(node):
    output = (await node.communicate())[0].decode()
    assert node.returncode == 0, output
    return output


@pytest.fixture
async def endpoint(installation, account, smtp, monkeypatch):
    """The suite cannot send a token, so one is added on the way to the real gate."""
    world = World(installation, account, smtp)
    header = (b"authorization", f"Bearer {await world.token()}".encode())

    class GateWithToken(app.Gate):
        async def __call__(self, scope, receive, send):
            await super().__call__(scope | {"headers": [*scope["headers"], header]}, receive, send)

    monkeypatch.setattr(app, "Gate", GateWithToken)
    async with world.running(ReplicaWithFixtures):
        await world.connect()
        yield f"{world.url}/mcp"


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_every_required_scenario_passes_but_those_for_features_we_do_not_offer(endpoint, revision):
    choice = ["--requirements", revision, "--expected-failures", f"not-offered-{revision}.yaml"]
    output = await passed(await start_node(CONFORMANCE, "server", "--url", endpoint, *choice))
    print(output[output.index("=== SUMMARY") :])


async def test_headers_are_checked_against_the_body(endpoint):
    """The suite runs this scenario with the required ones, but does not yet count it."""
    choice = ["--scenario", "http-header-validation", "--spec-version", "2026-07-28"]
    assert ", 0 failed" in await passed(await start_node(CONFORMANCE, "server", "--url", endpoint, *choice))


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_typescript_client_finds_reads_and_replies_once(world, mode, revision):
    world.account.fill([letter("Lunch", "At noon?")])
    await world.connect()
    output = await passed(await start_node("client.js", f"{world.url}/mcp", mode, TOKEN=await world.token()))
    assert output.split()[-1] == revision
    (mail,) = await eventually(lambda: world.smtp.received)
    assert (mail.recipients, mail.message["subject"]) == (["ann@example.org"], "Re: Lunch")


async def test_the_authorization_scenarios_pass(world):
    await owner.set_password(world.db, PASSWORD)
    (port,) = free_ports(1)
    host = Host(world.http)
    await host.register(redirect_uris=[f"http://127.0.0.1:{port}/callback"])
    choice = ["--client-id", host.id, "--resource", f"{world.url}/mcp", "--port", port]
    suite = await start_node(CONFORMANCE, "authorization", "--url", world.url, *choice)

    # The suite prints a link for the owner, and waits.
    link = await anext(line async for line in suite.stdout if b"/authorize?" in line)
    world.http.follow_redirects = True
    world.http.headers["Origin"] = world.url
    browser = Browser(world.http)
    await browser.submit(await browser.sign_in(url=link.decode().strip()), answer="allow")
    output = await passed(suite)
    assert "authorization-code-grant: 1 passed" in output
    print(output[output.index("=== SUMMARY") :])
