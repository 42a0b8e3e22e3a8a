"""The official client's own OAuth flow through Caddy and four replicas, with Chromium as the owner."""

import asyncio
import shutil

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from playwright.async_api import async_playwright, expect

from mailmcp.store.accounts import mailboxes
from tests.web.browsing import PASSWORD
from tests.world import Agent

expect.set_options(timeout=60_000)


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        chromium = await playwright.chromium.launch(executable_path=program)
        page = await chromium.new_page(viewport={"width": 390, "height": 844}, ignore_https_errors=True)
        page.set_default_timeout(60_000)
        yield page
        await chromium.close()


async def test_from_the_bare_url_to_an_approved_and_delivered_mail(
    cluster, installation, mailbox, smtp, page, monkeypatch
):
    await installation.db.write(
        mailboxes.edit, mailbox.id, mailbox.config.model_copy(update={"send": "approve"})
    )
    await cluster.command("password", stdin=PASSWORD)
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.ca_file))
    blocked = []
    page.on("console", lambda line: "Content Security" in line.text and blocked.append(line.text))

    async def consent(url):
        await page.goto(url)
        await page.get_by_label("Password").fill(PASSWORD)
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.get_by_role("heading")).to_contain_text("Test host")
        await page.get_by_label("Organize").uncheck()
        await page.get_by_role("button", name="Allow").click()

    async with asyncio.TaskGroup() as clicking:

        async def open_url(url):
            clicking.create_task(consent(url))

        async with Client(f"{cluster.url}/mcp", auth=BrowserAuth("Test host", open_url=open_url)) as client:
            agent = Agent(client, None)
            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert "send_draft" in tools and "move_messages" not in tools
            found = await agent.find('subject:"Note 3"')
            draft = await agent.create_draft(
                mailbox=found["mailbox"], message=found["message"], mode="reply", body="Yes, at noon."
            )
            held = await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
            assert held["state"] == "awaiting_approval" and smtp.received == []

            await page.goto(held["approval_url"])
            await expect(page.get_by_role("article")).to_contain_text("Yes, at noon.")
            await page.get_by_role("button", name="Approve and send").click()
            await expect(page.get_by_role("heading", level=1)).to_have_text("Sent")

    [received] = smtp.received
    assert (received.recipients, received.message["subject"]) == (["ann@example.org"], "Re: Note 3")
    assert blocked == []
    cookies = {each["name"]: each["secure"] and each["httpOnly"] for each in await page.context.cookies()}
    secret_path = page.url.split("/")[3]  # The cluster has HTTPS, but no host name of its own.
    assert cookies == {f"mailmcp{secret_path}": True, "__Host-mailmcp": True, "mailmcp-known": True}
