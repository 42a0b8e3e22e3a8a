"""Pausing, renaming, changing and revoking an agent, and what each does to its calls and its mail."""

import pytest

from mailmcp.admin import agents
from mailmcp.auth import tokens
from mailmcp.cli import serve
from mailmcp.errors import Conflict
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import DRAFT, SEND, Access
from mailmcp.store.outbox import drafts
from tests.outbox.steps import approve, pass_time, send, write
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import Host, html, words
from tests.world import ToolError


async def grant_id(world, agent):
    return (await tokens.verify(world.installation, agent.token)).id


async def reaches(world, draft, state):
    async def reached():
        return (await world.db.read(drafts.get, draft["draft"])).state == state

    await eventually(reached)


async def test_a_paused_agent_can_do_nothing_and_its_due_mail_waits_for_approval(world):
    await world.connect()
    agent = await world.agent()
    scheduled = await send(agent, await write(agent), send_at="in 2 days")
    await agents.set_paused(world.owner, await grant_id(world, agent), True)
    for call in (agent.list_mailboxes, agent.search_messages, agent.list_drafts, lambda: write(agent)):
        with pytest.raises(ToolError, match="paused"):
            await call()
    assert (await agent.client.list_resources()).resources == []

    await pass_time(world, 3 * 86400)
    await reaches(world, scheduled, "awaiting_approval")
    assert world.smtp.received == []
    await approve(world, scheduled)
    await reaches(world, scheduled, "sent")
    await agents.set_paused(world.owner, await grant_id(world, agent), False)
    assert (await agent.get_draft(draft=scheduled["draft"]))["state"] == "sent"


@pytest.mark.both_databases
async def test_mail_goes_back_to_drafts_when_its_agent_is_narrowed_or_revoked(world, agent, browser):
    narrowed, bystander = await world.agent(), await world.agent()
    held = [
        await send(each, await write(each, subject=f"Held {n}"))
        for n, each in enumerate((agent, narrowed, bystander))
    ]
    scheduled = await send(agent, await write(agent, subject="Later"), send_at="in 2 days")
    await approve(world, scheduled)

    other = await grant_id(world, narrowed)
    assert await agents.set_access(world.owner, other, Access([DRAFT, SEND])) == 0
    assert await agents.set_access(world.owner, other, Access([DRAFT])) == 1
    page = await browser.open(f"/agents/{await grant_id(world, agent)}/revoke")
    assert "Later Scheduled for" in words(page) and "Held 0 Waits for your approval" in words(page)
    assert "2 mails that it had asked to send will not go" in words(
        await browser.follow(await browser.submit(page))
    )
    states = [(await world.db.read(drafts.get, each["draft"])).state for each in (scheduled, *held)]
    assert states == ["draft", "draft", "draft", "awaiting_approval"]
    await eventually(lambda: len(world.account.messages("Drafts")) == 3)


@pytest.mark.both_databases
async def test_a_renamed_agent_keeps_its_last_use_and_its_drafts_take_the_name(world, agent):
    draft, id = await write(agent), await grant_id(world, agent)
    await world.token()
    await world.replica.audit.flush()
    await eventually(lambda: world.db.read(lambda tx: grants.agents(tx)[0].last_used))
    with pytest.raises(Conflict, match="already called"):
        await agents.rename(world.owner, id, "AGENT 2")
    for name in ("Desk", " Office  desk"):
        await agents.rename(world.owner, id, name)
    renamed, unused = await world.db.read(grants.agents)
    assert (renamed.grant.name, bool(renamed.last_used), unused.last_used) == ("Office desk", True, None)
    assert (await world.db.read(drafts.get, draft["draft"])).agent == "Office desk"


async def test_a_browser_at_the_endpoint_is_led_to_the_steps(world, browser):
    page = await browser.follow(await browser.http.get("/mcp", headers={"Accept": "text/html,*/*;q=0.8"}))
    assert f"{world.url}/mcp" in [each.text() for each in html(page).css("pre")]
    assert "codex mcp login mail" in words(page) and "needs a public HTTPS address" in words(page)
    assert (await browser.http.get("/mcp", headers={"Accept": "text/event-stream"})).status_code == 405


async def test_consent_lists_the_folders_and_refuses_one_that_no_ticked_mailbox_has(world, browser, dovecot):
    world.account.fill([letter()], "Receipts")
    own, other = await world.connect(), await world.connect(dovecot.account())
    host = Host(world.http)
    await host.register()
    page = await browser.open(host.url())
    offered = [box.attributes["value"] for box in html(page).css("[type=checkbox][name=folders]")]
    assert (offered[0], offered[-1]) == ("inbox", "Receipts")
    for mailbox, folder in [(own, "Reciepts"), (other, "Receipts")]:
        again = await browser.submit(page, answer="allow", mailbox=mailbox.handle, folders=folder)
        assert again.status_code == 400 and f"has a folder “{folder}”" in words(again)
    issued = await host.connect(browser, mailbox=own.handle, folders="Receipts")
    assert (await (await world.agent(token=issued["access_token"])).find(""))["folders"] == ["Receipts"]


async def test_serve_prints_the_pages_address_and_the_steps_that_are_left(world, capsys):
    await serve._greet(world.installation)
    first = capsys.readouterr().err
    assert f"pages are at {world.url}/\n" in first and "mailbox add" in first and "/agents/connect" in first
    await world.token()
    await serve._greet(world.installation)
    assert "/agents/connect" not in capsys.readouterr().err
