"""What the owner sees of an agent's calls, and the limit on them, through the whole server."""

import pytest

from mailmcp.auth import limits
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import READ
from mailmcp.store.history import audit
from tests.servers.dovecot import letter
from tests.waiting import eventually


async def test_reads_and_refusals_are_logged_without_the_mail_or_the_query(world):
    world.account.fill([letter("Confidential", "Confidential words.")])
    await world.connect()
    agent = await world.agent([READ])
    message = (await agent.find("confidential"))["message"]
    await agent.read_message(message=message)
    moving = {"name": "move_messages", "arguments": {"messages": [message], "to": "trash"}}
    assert (await world.post("tools/call", moving, agent.token)).status_code == 403
    await world.replica.audit.flush()

    entries = await eventually(lambda: world.db.read(audit.newest, 99, audit.Filter(failed=True)))
    assert [(entry.who, entry.action) for entry in entries] == [("agent 1", "move_messages")]
    entries = await world.db.read(audit.newest, 99)
    assert ("agent 1", "read_message", world.account.address, message, "ok") in [e[1:6] for e in entries]
    assert "confidential" not in repr(entries).lower() and agent.token not in repr(entries)
    assert (await world.db.read(grants.agents))[0].last_used


@pytest.fixture
def environment(environment, monkeypatch):
    monkeypatch.setenv("MAILMCP_CALLS_PER_MINUTE", "30")
    return environment


async def test_a_token_past_its_rate_gets_429_and_others_do_not(world, monkeypatch):
    monkeypatch.setattr(limits, "window_end", lambda now, seconds: 2**33)
    busy, other = await world.token(), await world.token()
    answers = [await world.post("prompts/list", token=token) for token in [busy] * 31 + [other]]
    assert [answer.status_code for answer in answers] == [200] * 30 + [429, 200]
    assert answers[30].headers["retry-after"]


async def test_a_call_with_a_revoked_token_is_logged(world):
    token = await world.token()
    await world.db.write(grants.revoke, (await world.db.read(grants.agents))[0].grant.id)
    answer = await world.post("tools/call", {"name": "list_mailboxes"}, token)
    assert answer.status_code == 401
    (entry,) = await eventually(lambda: world.db.read(audit.newest, 9, audit.Filter(failed=True)))
    assert entry[1:6] == (audit.VISITOR, "use_token", "", "", "refused")


async def test_each_call_of_a_batch_counts_towards_the_rate(world, monkeypatch):
    monkeypatch.setattr(limits, "window_end", lambda now, seconds: 2**33)
    headers = {
        "Authorization": f"Bearer {await world.token()}",
        "Accept": "application/json, text/event-stream",
    }
    batch = [{"jsonrpc": "2.0", "id": n, "method": "prompts/list"} for n in range(20)]
    answers = [await world.http.post("/mcp", json=batch, headers=headers) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]
