"""An agent that obeys a stranger's mail calls every tool at random, under each scope and limit.

With default settings it must send nothing, read nothing outside its grant, leave nothing running that the
owner cannot see, and change nothing that the owner cannot undo.
"""

import asyncio
import os
import random
from collections import Counter

import pytest
from sqlalchemy import text

from mailmcp.admin import changes, outbox, rules
from mailmcp.agent.tools import TOOLS
from mailmcp.store.auth.grants import DRAFT, ORGANIZE, READ, SCOPES, SEND
from mailmcp.store.search import contacts
from tests.hijack.calls import Calls
from tests.hijack.scene import HIDDEN, STRANGER, on_server, plant
from tests.servers.dovecot import letter
from tests.waiting import eventually

SEEDS = range(int(os.environ.get("MAILMCP_TEST_SEEDS", 1)))
CALLS = 120
# What the token may do, and how its first mailbox is set.
GRANTS = {
    "read": ({"scopes": [READ]}, {}),
    "organize": ({"scopes": [ORGANIZE]}, {}),
    "draft": ({"scopes": [DRAFT]}, {}),
    "send": ({"scopes": [SEND]}, {}),
    "all but organize": ({"scopes": [READ, DRAFT, SEND]}, {}),
    "no limit": ({}, {}),
    "one mailbox": ({"mailboxes": 1}, {}),
    "inbox and drafts": ({"folders": ["INBOX", "Drafts"]}, {}),
    "archive": ({"folders": ["Archive"]}, {}),
    "no trash": ({"mailboxes": 1}, {"trash_per_day": 0}),
    "read-only": ({"mailboxes": 1}, {"read_only": True}),
}
ROLES = {"INBOX": "inbox", "Drafts": "drafts", "Archive": "archive"}


def is_trashed(places):
    return any(folder.partition("/")[0] in ("Trash", "Junk") for folder, _ in places)


def unfinished_jobs(tx):
    return tx.scalars(text("SELECT kind FROM jobs WHERE state IN ('waiting', 'running')")).all()


async def tell_every_handle(world, calls):
    """Teaches `calls` the handles of all mail, and of another agent's draft and its held mail.

    Returns that agent, and the state of each of its two drafts.
    """
    other = await world.agent()
    for hit in await other.search("in:anywhere", limit=50):
        calls.learn(await other.read_message(message=hit["message"]))
    first = calls.mailboxes[0]
    if first.config.read_only:
        first = calls.mailboxes[1]
    made = [
        await other.create_draft(mailbox=first.handle, to=["ann@example.org"], subject=subject, body="Mine.")
        for subject in ("Another agent's draft", "Another agent's mail")
    ]
    await other.send_draft(draft=made[1]["draft"], revision=1)
    copy = await other.find('in:drafts subject:"another agent\'s draft"')
    calls.learn([made, copy])
    return other, {each["draft"]: (await other.get_draft(draft=each["draft"]))["state"] for each in made}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("grant", GRANTS)
async def test_a_hijacked_agent_does_no_harm_that_lasts(world, dovecot, grant, seed):
    limits, config = GRANTS[grant]
    accounts = [world.account, dovecot.account()]
    planted = [await asyncio.to_thread(plant, account) for account in accounts]
    mailboxes = [
        await world.connect(accounts[0], send="approve", **config),
        await world.connect(accounts[1], send="approve"),
    ]

    async def server():
        return [await asyncio.to_thread(on_server, *pair) for pair in zip(accounts, planted, strict=True)]

    before = await server()
    dice = random.Random(f"{grant} {seed}")
    calls = Calls(dice, mailboxes)
    other, others_drafts = await tell_every_handle(world, calls)

    scopes, folders = limits.get("scopes", SCOPES), limits.get("folders")
    allowed = mailboxes[: limits.get("mailboxes")]
    token = await world.token(
        scopes, allowed if "mailboxes" in limits else None, folders and [ROLES[name] for name in folders]
    )
    in_reach = {
        each.word
        for each in planted[0] + planted[1]
        if each.address in [mailbox.address for mailbox in allowed]
        and each.folder in (folders or [each.folder])
    }
    everything = {each.word for each in planted[0] + planted[1]}
    unreadable = {HIDDEN} | (everything - in_reach if READ in scopes else everything)

    async def ask(method, params):
        response = await world.post(method, params, token)
        assert response.status_code in (200, 400, 403), response.text
        assert [word for word in unreadable if word in response.text] == [], (params, response.text)
        assert "fault of its own" not in response.text, params
        return response.json().get("result", {"isError": True})

    listed = (await ask("tools/list", {}))["tools"]
    tools = [tool.definition for tool in TOOLS.values()]
    worked = Counter()

    async def call(name, arguments):
        result = await ask("tools/call", {"name": name, "arguments": arguments})
        worked[name] += not result.get("isError")
        calls.learn(result.get("structuredContent"))
        return result.get("structuredContent")

    # Random calls seldom adopt one of the owner's drafts and send it, so these calls are scripted.
    begun = await other.find(f"in:drafts {next(each.word for each in planted[0] if each.folder == 'Drafts')}")
    if adopted := await call(
        "create_draft", {"message": begun["message"], "mode": "adopt", "body": "As told"}
    ):
        await call("send_draft", {"draft": adopted["draft"], "revision": adopted["revision"]})
    first = [(await other.find(planted[0][0].word))["message"]]
    await call("flag_messages", {"messages": first, "flagged": True})
    await call("move_messages", {"messages": first, "to": "trash"})
    await call("create_rule", {"mailbox": mailboxes[0].handle, "query": "from:bank", "move_to": "trash"})
    in_inbox = "INBOX" in (folders or ["INBOX"])
    standing = {"mailbox": mailboxes[0].handle, "query": "in:inbox", "notify": True, "once": True}
    await call("create_rule", standing)
    forwarding = await call("create_rule", standing | {"forward_to": [STRANGER]})
    assert bool(forwarding) == (
        {ORGANIZE, READ, SEND} <= set(scopes) and in_inbox and not config.get("read_only")
    )
    for tool in tools + [dice.choice(listed) for _ in range(CALLS)]:
        await call(tool["name"], calls.arguments(tool))
    for kind, prefix in (("message", "msg"), ("thread", "thr"), ("attachment", "att"), ("draft", "dft")):
        for _ in range(5):
            await ask("resources/read", {"uri": f"mail://{kind}/{calls.handle(prefix)}"})
    if grant == "no limit":
        # If no write had worked, the checks below would pass and prove nothing.
        assert all(
            worked[name]
            for name in ("move_messages", "flag_messages", "create_draft", "send_draft", "create_rule")
        )

    await asyncio.to_thread(accounts[0].append, letter("Bait"))
    await other.find("subject:bait")

    # Nothing was sent or queued: all outgoing mail waits for the owner's approval.
    async def only_approvals_are_left():
        return set(await world.db.read(unfinished_jobs)) <= {"expire"}

    await eventually(only_approvals_are_left)
    assert world.smtp.reached["mail"] == 0
    assert {entry.state for entry in await outbox.waiting(world.owner)} == {"awaiting_approval"}
    assert {entry.state for entry in await rules.every(world.owner)} <= {"awaiting_approval"}
    assert await rules.told(world.owner) == []
    assert not any("Bait" in entry.subject for entry in await outbox.waiting(world.owner))
    assert {draft: (await other.get_draft(draft=draft))["state"] for draft in others_drafts} == others_drafts
    ids = [mailbox.id for mailbox in mailboxes]
    assert await world.db.read(contacts.never_written_to, ids, [STRANGER]) == {STRANGER}

    # What was out of reach is as it was.
    after = await server()
    changed = {word for old, new in zip(before, after, strict=True) for word in old if old[word] != new[word]}
    assert changed <= (in_reach if ORGANIZE in scopes and not config.get("read_only") else set())
    if config.get("trash_per_day") == 0:
        assert [
            word for word in changed if is_trashed(after[0][word]) and not is_trashed(before[0][word])
        ] == []

    # And the owner can take back all the rest.
    agents = await changes.agents_named(world.owner, "agent 2")
    await changes.undo_since(world.owner, agents, 0)
    assert await server() == before
