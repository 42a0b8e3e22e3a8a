"""More mail than an agent may trash unasked waits for the owner, who moves exactly what was asked."""

import asyncio

import pytest
from sqlalchemy import update

from mailmcp.admin import agents, alerts, changes, held_moves, webhook
from mailmcp.errors import Conflict, Refused
from mailmcp.mail.changes import holding
from mailmcp.store.tables.changes import held_moves as table
from tests.agent.test_organizing import subjects, three_mails
from tests.proof import shell
from tests.servers.dovecot import letter
from tests.servers.https import WebServer
from tests.waiting import eventually
from tests.web.browsing import MARKUP, plain
from tests.web.chromium import press, shown
from tests.world import ToolError


async def test_a_large_move_is_shown_by_sender_and_takes_exactly_that_mail(world, tab):
    account = world.account
    account.fill([letter(f"Sale {n}", sender="news@shop.example") for n in range(59)])
    account.append(letter(f"Sale of your house {MARKUP}", sender="notary@law.example"))
    await world.connect()
    agent = await world.agent()
    call = {"query": "in:inbox sale", "expect": 60, "to": "trash"}
    asked = await agent.move_messages(**call)
    assert (asked["state"], asked["changed"]) == ("awaiting_approval", 0)
    assert await agent.move_messages(**call) == asked and not account.messages("Trash")
    (listed,) = (await agent.list_changes())["changes"]
    assert (listed["state"], listed["summary"]) == ("awaiting_approval", "asked to move 60 messages to Trash")

    account.move(max(account.flags()), "Archive")
    account.append(letter("Sale that came later"))
    await agent.find("later")
    for path in ("/approvals", "/"):
        await tab.goto(path)
        assert "60 messages to Trash" in await shown(tab)
    await tab.get_by_role("link", name="Review").click()
    await tab.get_by_text("notary@law.example").click()
    assert plain(tab.url) == asked["approval_url"]
    assert f"(1) Sale of your house {MARKUP}" in await shown(tab) and "shop.example (59)" in await shown(tab)
    assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    stale = await tab.context.new_page()
    await stale.goto(tab.url)
    await press(tab, "Approve")
    assert "1 had changed or gone since" in await shown(tab) and "moved 59 messages" in await shown(tab)
    assert subjects(account, "INBOX") == ["Sale that came later"] and len(account.messages("Archive")) == 1
    await press(stale, "Reject")
    assert "approved already" in await shown(stale)

    later = await agent.move_messages(query="in:inbox", expect=1, to="trash")
    assert later["changed"] == 1, "what the owner approved does not count against the agent"
    assert (await agent.undo_change(change=asked["change"]))["changed"] == 59


@pytest.mark.both_databases
async def test_a_move_that_is_not_approved_moves_nothing(world, monkeypatch):
    agent, handles = await three_mails(world, trash_per_day=0)

    async def ask(*names):
        return (await agent.move_messages(messages=[handles[name] for name in names], to="junk"))["change"]

    rejected, again = await asyncio.gather(ask("one"), ask("one"))
    assert rejected == again
    for _ in range(2):
        await held_moves.reject(world.owner, rejected)
    with pytest.raises(ToolError, match="owner rejected"):
        await ask("one")
    expired = await ask("two")
    await world.db.write(lambda tx: tx.execute(update(table).values(expires=0)))
    await agent.undo_change(change=(withdrawn := await ask("three")))
    for change, words in ((rejected, "was rejected"), (expired, "in time"), (withdrawn, "was withdrawn")):
        with pytest.raises(Conflict, match=words):
            await held_moves.approve(world.owner, change)
    listed = (await agent.list_changes())["changes"]
    assert [each["state"] for each in listed] == ["withdrawn", "expired", "rejected"]

    orphan = await ask("one", "two")
    monkeypatch.setattr(holding, "MOST_WAITING", 1)
    with pytest.raises(ToolError, match="already wait"):
        await ask("two", "three")
    await agents.revoke(world.owner, (await changes.agents_named(world.owner, "agent 1"))[0])
    with pytest.raises(Refused, match="has ended"):
        await held_moves.approve(world.owner, orphan)
    assert await held_moves.waiting(world.owner) == [] and len(subjects(world.account, "INBOX")) == 3


async def test_the_webhook_is_told_and_the_commands_decide_with_no_server_running(world):
    async def run(*arguments):
        succeeded, said = await shell.run("changes", *arguments)
        assert succeeded, said
        return said

    agent, handles = await three_mails(world, trash_per_day=0)
    with WebServer(tls=False) as ntfy:
        ntfy.pages["/topic"] = (200, {}, b"")
        await webhook.set_address(world.owner, ntfy.url("/topic", "127.0.0.1"))
        first = await agent.move_messages(messages=[handles["one"], handles["two"]], to="trash")
        await alerts.look(world.installation)
        (note,) = await eventually(lambda: ntfy.requests[1:])
        assert first["approval_url"] in note.body.decode()
    second = await agent.move_messages(messages=[handles["three"]], to="trash")
    async with world.stopped():
        assert "ann@example.org" in await run("show", first["change"])
        await run("reject", second["change"])
        assert "Moved 2 messages" in await run("approve", first["change"])
    assert subjects(world.account, "INBOX") == ["three"]
