import asyncio
import random
from collections import Counter
from contextlib import suppress
from typing import get_args

import pytest

from mailmcp.mail.drafts import sending
from mailmcp.store.outbox import drafts
from mailmcp.worker import jobs
from tests.outbox.steps import edit, mails, send, write
from tests.servers.faulty_imap import FaultyImap
from tests.waiting import eventually
from tests.world import ToolError


@pytest.mark.both_databases
async def test_racing_calls_under_faults_send_each_mail_at_most_once_and_report_it_truly(
    world, dovecot, monkeypatch, seed=1, count=15
):
    chance = random.Random(seed)
    monkeypatch.setattr(jobs, "backoff", lambda attempts: 0.05)
    monkeypatch.setattr(sending, "OUTCOME_SECONDS", 0)
    for step in ("mail", "rcpt", "data", "dot"):
        for how in chance.choices([None, "drop", "451 Later", "554 No"], [12, 2, 2, 1], k=count):
            world.smtp.fail(step, how)

    async def meddle(number):
        draft = await write(agent, subject=str(number))
        rival = chance.choice(["send", "send", "edit", "discard"])

        async def race():
            if rival == "discard":
                return await agent.discard_draft(draft=draft["draft"])
            return await send(agent, await edit(agent, draft, body="New.") if rival == "edit" else draft)

        for call in asyncio.as_completed([send(agent, draft), race(), send(agent, draft)]):
            with suppress(ToolError):
                await call

    async def at_rest():
        await asyncio.sleep(0.2)
        found = await world.db.read(drafts.in_states, get_args(drafts.State))
        busy = any(each.state in ("queued", "sending") or each.copy_due or each.unfiled for each in found)
        return not busy and found

    with FaultyImap(dovecot.port) as proxy:
        await world.connect(imap=proxy.server.url("imap"), plain_text=True, mails_per_hour=10_000)
        agent = await world.agent()
        for command in ("^APPEND", "^UID STORE", "^UID EXPUNGE"):
            proxy.answer(command, chance.choice(["drop", "drop after"]), times=1)
        await asyncio.gather(*map(meddle, range(count)))
        ended = await eventually(at_rest)

    def subjects(*states):
        return Counter(each.content.subject for each in ended if each.state in states)

    assert subjects("sent") and not subjects("detached", "draft")
    assert Counter(mail.message["subject"] for mail in world.smtp.received) == subjects("sent", "unknown")
    assert Counter(mail["subject"] for mail in mails(world.account, "Sent")) == subjects("sent")
    assert Counter(mail["subject"] for mail in mails(world.account, "Drafts")) == subjects("failed")
