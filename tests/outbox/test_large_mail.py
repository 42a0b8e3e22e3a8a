"""Large mails take turns in memory. tests/bench measures how much they take."""

import asyncio
import time

from mailmcp.mail.drafts import editing
from mailmcp.outbox import composing
from mailmcp.parsers import files as parsing
from mailmcp.store.outbox import draft_bytes
from mailmcp.worker import large_mail
from tests.outbox.steps import files, mails, send, with_files, write
from tests.waiting import eventually


async def test_six_large_forwards_take_turns_at_every_step(world, monkeypatch):
    monkeypatch.setattr(large_mail, "LARGE_BYTES", 1000)
    monkeypatch.setattr(large_mail, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(editing, "COPY_SECONDS", 0)
    films = [bytes([number]) * 2000 for number in range(6)]
    world.account.fill([with_files("Film" + "!" * n, {"a.pdf": film}) for n, film in enumerate(films)])
    await world.connect()
    agent = await world.agent()
    running, at_once = [], []

    def watched(function):
        def step(*arguments):
            running.append(function)
            at_once.append(len(running))
            time.sleep(0.02)  # long enough for another to start, if it may
            try:
                return function(*arguments)
            finally:
                running.remove(function)

        return step

    for module, name in [(parsing, "extract"), (composing, "compose"), (draft_bytes, "frozen")]:
        monkeypatch.setattr(module, name, watched(getattr(module, name)))

    async def forward(hit):
        draft = await agent.create_draft(message=hit["message"], mode="forward", to=["bo@example.org"])
        await send(agent, draft)

    await asyncio.gather(*map(forward, await agent.search("film")))
    await eventually(lambda: len(mails(world.account, "Sent")) == 6)

    assert sorted(files(mail.message)["a.pdf"] for mail in world.smtp.received) == films
    assert len(at_once) >= 18 and max(at_once) == 1


async def test_small_mail_waits_for_no_turn_and_a_stalled_job_loses_its_own(world, agent, monkeypatch):
    large = large_mail.LARGE_BYTES + 1
    async with large_mail.turn(large):
        assert (await send(agent, await write(agent)))["state"] == "sent"

    monkeypatch.setattr(large_mail, "JOB_SECONDS", 0.01)
    async with large_mail.job_turn(large), asyncio.timeout(20), large_mail.turn(large):
        pass
