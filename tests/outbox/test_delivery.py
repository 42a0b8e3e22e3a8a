"""Under faults, races and restarts, a mail is neither sent twice nor lost."""

import asyncio

import pytest
from sqlalchemy import func, select

from mailmcp.admin import outbox
from mailmcp.errors import Conflict
from mailmcp.mail.drafts import sending
from mailmcp.outbox import approval, delivery, states, submission
from mailmcp.remote import smtp
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.history import audit
from mailmcp.store.outbox import drafts
from mailmcp.store.tables.outbox import draft_pieces
from mailmcp.worker import supervisor
from tests.outbox.steps import approve, configure, edit, mails, pass_time, send, text, write
from tests.waiting import eventually
from tests.world import ToolError

BEFORE_THE_END = ["greeting", "ehlo", "auth", "mail", "rcpt", "data"]


def subjects(world):
    return [mail.message["subject"] for mail in world.smtp.received]


@pytest.fixture
def impatient(monkeypatch):
    """`send_draft` returns at once, so that a test can act while the mail is on its way."""
    monkeypatch.setattr(sending, "OUTCOME_SECONDS", 0)


@pytest.mark.both_databases
async def test_twenty_concurrent_sends_deliver_one_mail(world, agent, monkeypatch):
    class NoTurns(dict):
        """As on twenty replicas, which share nothing but the database."""

        def setdefault(self, key, default):
            return default

    monkeypatch.setattr(submission, "_turns", NoTurns())
    draft = await write(agent, attachments=[{"name": "a.txt", "text": "a"}])

    await asyncio.gather(*(send(agent, draft) for _ in range(20)))

    await agent.settled(draft["draft"], "sent")
    await eventually(lambda: mails(world.account, "Sent"))
    assert (len(world.smtp.received), world.smtp.reached["greeting"]) == (1, 1)

    async def bytes_are_freed():
        return await world.db.read(lambda tx: not tx.scalar(select(func.count()).select_from(draft_pieces)))

    await eventually(bytes_are_freed)


@pytest.mark.parametrize("how", ["drop", "451 4.3.0 Later", "stall"])
async def test_a_fault_before_the_mail_is_handed_over_is_retried(world, agent, monkeypatch, how):
    if how == "stall":
        monkeypatch.setattr(smtp, "STEP_SECONDS", 0.4)
    steps = BEFORE_THE_END + (["dot"] if how.startswith("4") else [])
    for step in steps:
        world.smtp.fail(step, how)
    draft = await write(agent)

    await send(agent, draft)

    assert "problem" not in await agent.settled(draft["draft"], "sent")
    assert world.smtp.reached["greeting"] > len(steps)
    assert subjects(world) == ["Hello"]


async def test_a_connection_lost_in_mid_upload_is_retried(world, agent):
    world.smtp.fail("body", "drop")
    draft = await write(agent, attachments=[{"name": "big.txt", "text": "0123456789" * 1_000_000}])

    await send(agent, draft)

    assert (await agent.settled(draft["draft"], "sent", "unknown"))["state"] == "sent"
    assert (len(world.smtp.received), world.smtp.reached["body"]) == (1, 2)


async def test_a_permanent_refusal_fails_once_and_puts_the_draft_back(world, agent):
    for step in ("mail", "rcpt", "data", "dot"):
        world.smtp.fail(step, f"554 5.7.1 No to {step}")
        draft = await write(agent, subject=step)
        for result in [await send(agent, draft), await send(agent, draft)]:
            assert result["state"] == "failed" and f"No to {step}" in result["problem"]

    assert (world.smtp.reached["greeting"], world.smtp.received) == (4, [])
    assert [copy["subject"] for copy in mails(world.account, "Drafts")] == ["mail", "rcpt", "data", "dot"]
    assert await approval.retry(world.installation, draft["draft"]) == "queued"
    await agent.settled(draft["draft"], "sent")
    assert (subjects(world), len(mails(world.account, "Drafts"))) == (["dot"], 3)


async def test_one_refused_recipient_stops_the_mail_for_all_until_it_is_corrected(world, agent):
    world.smtp.refused_recipients["typo@example.org"] = "550 5.1.1 No such user"
    draft = await write(agent, cc=["typo@example.org"])

    result = await send(agent, draft)

    assert result["state"] == "failed" and "typo@example.org" in result["problem"]
    assert world.smtp.received == []
    assert (await send(agent, await edit(agent, draft, cc=[])))["state"] == "sent"
    assert [mail.recipients for mail in world.smtp.received] == [["ann@example.org"]]


@pytest.mark.both_databases
@pytest.mark.parametrize("how", ["drop", "stall"])
async def test_a_lost_reply_is_unknown_and_only_the_owner_sends_it_again(world, agent, monkeypatch, how):
    world.smtp.fail("dot", how)
    draft = await write(agent)
    with monkeypatch.context() as patch:
        patch.setattr(smtp, "DATA_SECONDS", 1)
        await send(agent, draft)
        await agent.settled(draft["draft"], "unknown")

    assert (await send(agent, draft))["state"] == "unknown"
    for call in (agent.discard_draft(draft=draft["draft"]), edit(agent, draft, body="Again.")):
        with pytest.raises(ToolError, match="Only the owner"):
            await call
    twin = await send(agent, await write(agent, to=["Ann <ANN@example.org>"], body="Hi.\n"))
    assert twin["state"] == "awaiting_approval" and draft["draft"] in twin["problem"]
    with pytest.raises(Conflict, match="may still arrive"):
        await approval.retry(world.installation, draft["draft"])
    assert (len(world.smtp.received), mails(world.account, "Drafts")) == (1, [])

    await pass_time(world, smtp.DATA_SECONDS)
    await approval.retry(world.installation, draft["draft"])
    await agent.settled(draft["draft"], "sent")
    first, second = world.smtp.received
    assert first.data == second.data


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("step", "seen", "outcome"), [("rcpt", "queued", "sent"), ("dot", "sending", "unknown")]
)
async def test_a_worker_that_dies_leaves_at_most_one_mail(
    world, agent, impatient, monkeypatch, step, seen, outcome
):
    stop = supervisor.Worker.stop
    monkeypatch.setattr(
        supervisor.Worker, "stop", lambda worker, **how: stop(worker, **how | {"patience": 0})
    )
    world.smtp.fail(step, "stall")
    draft = await write(agent)
    await send(agent, draft)
    await eventually(lambda: world.smtp.reached[step])
    assert (await agent.get_draft(draft=draft["draft"]))["state"] == seen

    await world.restart()

    assert (await agent.settled(draft["draft"], "sent", "unknown"))["state"] == outcome
    assert subjects(world) == ["Hello"]


async def test_a_stop_lets_a_delivery_under_way_finish(world, agent, impatient):
    world.smtp.fail("dot", "stall")
    draft = await write(agent)
    await send(agent, draft)
    await eventually(lambda: world.smtp.received)

    restart = asyncio.create_task(world.restart())
    await eventually(world.installation.draining.is_set)
    world.smtp.release()
    await restart

    assert (await agent.get_draft(draft=draft["draft"]))["state"] == "sent"
    assert len(await eventually(lambda: mails(world.account, "Sent"))) == 1


@pytest.mark.both_databases
async def test_an_edit_or_a_cancellation_wins_until_the_mail_is_handed_over(world, agent, impatient):
    world.smtp.fail("rcpt", "stall", times=2)
    cancelled, edited = await write(agent, subject="cancelled"), await write(agent, body="Old.")
    await send(agent, cancelled)
    await eventually(lambda: world.smtp.reached["rcpt"] == 1)
    await agent.discard_draft(draft=cancelled["draft"])
    world.smtp.release()

    await send(agent, edited)
    await eventually(lambda: world.smtp.reached["rcpt"] == 2)
    await send(agent, await edit(agent, edited, body="New."))
    world.smtp.release()

    await agent.settled(edited["draft"], "sent")
    assert [text(mail.message) for mail in world.smtp.received] == ["New.\n"]


async def test_a_token_revoked_during_the_smtp_dialogue_sends_nothing(world, agent, impatient):
    world.smtp.fail("rcpt", "stall")
    draft = await write(agent)
    await send(agent, draft)
    await eventually(lambda: world.smtp.reached["rcpt"])

    await world.db.write(grants.revoke, (await world.db.read(drafts.get, draft["draft"])).grant_id)
    world.smtp.release()

    await eventually(lambda: mails(world.account, "Drafts"))
    (entry,) = await outbox.waiting(world.owner)
    assert entry.state == "failed" and "access of agent 1 has ended" in entry.problem.why
    assert world.smtp.reached["data"] == 0
    (logged,) = await world.db.read(audit.newest, 5, audit.Filter(action="deliver"))
    assert (logged.who, logged.target, logged.outcome) == ("agent 1", draft["draft"], "failed")


async def test_a_refused_password_is_tried_once_and_the_mail_goes_when_it_is_mended(world, impatient):
    mailbox, agent = await world.connect(), await world.agent()
    world.smtp.password = "changed"
    made = [await write(agent, subject=subject) for subject in "ab"]
    for draft in made:
        await send(agent, draft)

    async def both_explained():
        return all("refused the login" in each.problem.why for each in await outbox.waiting(world.owner))

    await eventually(both_explained)
    assert len(world.smtp.logins) == 1
    assert "refused the login" in (await agent.list_mailboxes())["mailboxes"][0]["problem"]

    world.smtp.password = "secret"
    await configure(world, mailbox)
    for draft in made:
        await agent.settled(draft["draft"], "sent")
    assert sorted(subjects(world)) == ["a", "b"]


async def test_a_server_that_stays_down_for_a_day_fails_the_mail(world, agent, impatient, monkeypatch):
    monkeypatch.setattr(delivery, "LEAST_TRIES", 2)
    world.smtp.fail("greeting", "421 Closed", times=10_000)
    draft = await write(agent)
    await send(agent, draft)
    await eventually(lambda: world.smtp.reached["greeting"] > 2)
    assert "421 Closed" in (await agent.settled(draft["draft"], "queued"))["problem"]

    await pass_time(world, delivery.GIVE_UP_SECONDS)

    assert "for a day" in (await agent.settled(draft["draft"], "failed"))["problem"]


@pytest.mark.both_databases
async def test_unsent_mail_in_a_restored_backup_waits_for_the_owner(world, agent):
    resting, scheduled = await write(agent, subject="resting"), await write(agent, subject="scheduled")
    await send(agent, scheduled, send_at="in 2 hours")

    assert await world.db.write(drafts.hold_unsent) == 2
    await pass_time(world, 30 * 86400)

    for draft in (scheduled, resting):
        result = await send(agent, draft)
        assert result["state"] == "awaiting_approval" and "backup" in result["problem"]
    await approve(world, scheduled)
    await agent.settled(scheduled["draft"], "sent")
    assert subjects(world) == ["scheduled"]


@pytest.mark.both_databases
async def test_old_drafts_are_forgotten_only_when_they_have_ended(world, agent):
    sent, resting = await write(agent), await write(agent, subject="resting")
    await send(agent, sent)
    await pass_time(world, drafts.KEPT_SECONDS + 1)

    await world.db.write(drafts.prune)

    assert [each["draft"] for each in (await agent.list_drafts())["drafts"]] == [resting["draft"]]
    await world.db.write(mailboxes.remove, (await world.db.read(mailboxes.every))[0].id)
    assert await world.db.read(drafts.get, resting["draft"]) is None


def test_no_event_but_the_owners_retry_leads_back_from_a_mail_that_may_have_gone():
    def leaving(state):
        return {event: to for event, (sources, to) in states.NEXT.items() if state in sources}

    assert leaving("sent") == leaving("cancelled") == {}
    assert leaving("unknown") == {"retry": "queued", "give_up": "cancelled", "arrive": "sent"}
    assert [sources for sources, to in states.NEXT.values() if to == "sending"] == [("queued",)]
