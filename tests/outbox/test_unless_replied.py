"""A follow-up goes only if its answer has not come."""

import time
from datetime import datetime

import pytest

from mailmcp.admin import outbox
from mailmcp.mime.message.content import Address
from mailmcp.mime.message.reader import read_message
from mailmcp.outbox import approval, unless_replied
from mailmcp.outbox.answers import FollowUp
from mailmcp.store.mirror.answers import Mail
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.worker import jobs
from mailmcp.store.worker.work import CatchUp
from mailmcp.worker.jobs import result_of
from mailmcp.worker.sync import excluded_scan
from mailmcp.worker.sync.order import Sync
from tests.agent.test_move_guards import connect_gmail
from tests.outbox.steps import approve, configure, pass_time, send, write
from tests.servers.dovecot import letter
from tests.waiting import eventually

ASKED = "<asked@example.com>"
DAY = 86_400
ACCEPTED = "BEGIN:VCALENDAR\r\nMETHOD:{}\r\nBEGIN:VEVENT\r\nUID:{}\r\nEND:VEVENT\r\nEND:VCALENDAR"


def answer(subject="Re: Invoice", **headers):
    return letter(subject, **{"in_reply_to": ASKED} | headers)


def report(kind, **headers):
    body = f"--b\r\n\r\nA report.\r\n--b\r\nContent-Type: message/{kind}\r\n\r\n--b--"
    return answer(body=body, content_type=f"multipart/report; report-type={kind}; boundary=b", **headers)


def mirrored(raw, time=200, thread="thr", in_sent=False):
    content = read_message(raw)
    is_threaded = content.references or content.message_id == ASKED
    return Mail(hash(raw), "msg", thread if is_threaded else "other", time, in_sent, False, content)


@pytest.mark.parametrize(
    ("raw", "counts"),
    [
        (answer(), True),
        (answer("I am out of office, but yes"), True),
        (answer(sender="assistant@example.net"), True),
        (answer(list_id="<team.example.org>", precedence="list"), True),
        (letter("AW: [EXTERNAL]  invoice", sender="ANN@example.org"), True),
        (letter("Accepted", ACCEPTED.format("REPLY", "ours"), content_type="text/calendar"), True),
        (letter("Accepted", ACCEPTED.format("REPLY", "other"), content_type="text/calendar"), False),
        (letter("Lunch?"), False),
        (letter("Re: Invoice", sender="eve@example.net"), False),
        (answer(sender="bo@example.org"), False),
        (answer(sender="me+phone@example.com"), False),
        (answer(auto_submitted="auto-replied"), False),
        (answer("Abwesend", auto_submitted="auto-generated"), False),
        (answer(x_autoreply="yes"), False),
        (answer(precedence="bulk"), False),
        (answer(list_id="<team.example.org>", auto_submitted="auto-replied"), False),
        (report("disposition-notification"), False),
        (report("delivery-status", sender="relay@example.org"), False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_is_an_answer(raw, counts):
    asked = letter(
        "Invoice",
        ACCEPTED.format("REQUEST", "ours"),
        "me@example.com",
        to="ann@example.org, bo@example.org",
        message_id=ASKED,
        content_type="text/calendar",
    )
    parent, mail = mirrored(asked, 100, in_sent=True), mirrored(raw)
    ann = Address("", "ann@example.org")
    draft = DraftContent(
        sender=Address("", "me@example.com"), to=[ann], subject="Re: Invoice", in_reply_to=ASKED
    )
    thread = [each for each in (parent, mail) if each.thread == "thr"]
    follow_up = FollowUp(draft, parent, thread, {"me@example.com"})
    assert bool(follow_up.answers_among([mail] * (mail.sender == ann.address), 100)) == counts
    assert follow_up.answers_among([mail], 201) == []


async def problem(agent, draft):
    async def stated():
        return (await agent.get_draft(draft=draft["draft"])).get("problem")

    return await eventually(stated)


async def asked(world, folders=None, **config):
    """An agent and its follow-up. Ann wrote twice, and the owner's question came last."""
    now, me = time.time(), world.account.address
    first = letter("Invoice", date=now - 5 * DAY, message_id="<first@example.org>")
    second = letter("Re: Invoice", date=now - 4 * DAY, in_reply_to="<first@example.org>")
    world.account.fill([first, second])
    headers = {"to": "ann@example.org", "message_id": ASKED, "in_reply_to": "<first@example.org>"}
    world.account.fill([letter("Re: Invoice", "When?", me, now - 3 * DAY, **headers)], "Sent")
    await world.connect(**config)
    agent = await world.agent(folders=folders)
    parent = (await agent.search("in:sent" if folders else "in:inbox"))[-1]
    return agent, await agent.create_draft(message=parent["message"], mode="reply", body="Any news?")


@pytest.mark.both_databases
async def test_a_follow_up_goes_once_after_a_restart_if_only_a_machine_answered(world):
    agent, draft = await asked(world)
    waiting = await send(agent, draft, send_at="in 2 days", unless_replied=True)
    assert waiting["state"] == "scheduled"
    assert await send(agent, draft, send_at="in 2 days", unless_replied=True) == waiting
    assert "unless_replied_since" in await send(agent, draft, send_at="in 1 day")
    world.account.append(answer(auto_submitted="auto-replied"))
    await world.restart()
    await pass_time(world, DAY)
    await agent.settled(draft["draft"], "sent")
    assert len(world.smtp.received) == 1


@pytest.mark.both_databases
async def test_an_answer_in_junk_is_found_just_before_sending_and_kept_from_a_limited_grant(world):
    agent, draft = await asked(world, folders=["sent"])
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    world.account.append(letter("RE: invoice", date=time.time() - 9 * DAY), "Junk")
    await pass_time(world, DAY)
    ended = await agent.settled(draft["draft"], "cancelled", "sent")
    assert (ended["state"], ended["problem"]) == (
        "cancelled",
        "An answer has come, so this mail was cancelled.",
    )
    assert (await send(agent, draft, unless_replied=True))["state"] == "cancelled"
    assert [each["state"] for each in (await agent.list_drafts())["drafts"]] == ["cancelled"]
    assert world.smtp.received == []


async def test_the_condition_is_approved_with_the_mail_and_an_answer_ends_the_wait(world):
    agent, draft = await asked(world, send="approve")
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    seen = await outbox.show(world.owner, draft["draft"])
    await approve(world, draft)
    plain = await send(agent, draft, unless_replied=False)
    assert (plain["state"], "send_at" in plain, "unless_replied_since" in plain) == (
        "awaiting_approval",
        True,
        False,
    )
    with pytest.raises(approval.WrongCode):
        await approval.approve(world.installation, draft["draft"], seen.code)

    await send(agent, draft, unless_replied=True)
    world.account.append(answer(body="Paid today."))
    ended = await agent.settled(draft["draft"], "cancelled")
    assert (await agent.find("Paid"))["message"] in ended["problem"]
    assert await approve(world, draft) == "cancelled"
    assert (world.smtp.received, world.account.messages("Drafts")) == ([], {})


async def test_the_condition_does_not_tell_when_the_owner_wrote_outside_the_grant(world):
    await asked(world)
    agent = await world.agent(folders=["inbox"])
    parent = await agent.find("subject:re")
    draft = await agent.create_draft(message=parent["message"], mode="reply", body="Any news?")
    waiting = await send(agent, draft, send_at="in 1 day", unless_replied=True)
    age = time.time() - datetime.fromisoformat(waiting["unless_replied_since"]).timestamp()
    assert round(age / DAY) == 4  # Ann's second mail. The owner wrote a day later.


async def test_a_new_mail_is_cancelled_by_anything_that_its_recipient_wrote_since(world, agent):
    world.account.append(letter("Earlier", date=time.time() - DAY), arrived=time.time() - DAY)
    first, second = await write(agent), await write(agent, subject="Again")
    assert (await send(agent, first, unless_replied=True))["state"] == "sent"
    world.account.append(letter("Lunch?"), "Archive")
    assert (await send(agent, second, unless_replied=True))["state"] == "cancelled"
    assert len(world.smtp.received) == 1


@pytest.mark.parametrize("trouble", ["down", "one folder"])
async def test_it_waits_while_the_server_cannot_say(world, faulty, monkeypatch, trouble):
    monkeypatch.setattr("mailmcp.worker.jobs.START_SECONDS", 2)
    agent, draft = await asked(world, imap=faulty.server.url("imap"), plain_text=True)
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    if trouble == "down":
        faulty.answer("^(LOGIN|AUTHENTICATE)", "drop")
        faulty.drop()
    else:
        faulty.answer("^(EXAMINE|SELECT) .?Junk", "TAG NO Not now")
    world.account.append(answer(), "Junk")
    await pass_time(world, DAY)
    assert "whether an answer has come" in await problem(agent, draft)
    faulty.faults.clear()
    assert (await agent.settled(draft["draft"], "cancelled", "sent"))["state"] == "cancelled"


async def test_it_waits_for_a_folder_that_is_not_mirrored_that_far_back(world, monkeypatch):
    held_back, unfilled = {"archive"}, Sync._unfilled
    monkeypatch.setattr(
        Sync, "_unfilled", lambda sync: [f for f in unfilled(sync) if f.role not in held_back]
    )
    world.account.append(answer(), "Archive")
    agent, draft = await asked(world)
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    await pass_time(world, DAY)
    assert "still being downloaded" in await problem(agent, draft)
    held_back.clear()
    assert (await agent.settled(draft["draft"], "cancelled", "sent"))["state"] == "cancelled"


async def test_on_gmail_an_answer_in_spam_counts_and_then_stops_the_next_follow_up_at_once(world, gmail):
    question = letter("Invoice", sender=gmail.address, to="ann@example.org", message_id=ASKED)
    thread = gmail.deliver(question, ["\\Sent"]).thread
    await configure(world, await connect_gmail(world, gmail), smtp=world.smtp.url, send="auto")
    agent = await world.agent()
    parent = (await agent.find("in:sent"))["message"]
    first, second = [await agent.create_draft(message=parent, mode="reply", body=body) for body in "AB"]
    assert (await send(agent, first, send_at="in 1 day", unless_replied=True))["state"] == "scheduled"
    gmail.deliver(answer(), ["\\Spam"], thread=thread)
    await pass_time(world, DAY)
    await agent.settled(first["draft"], "cancelled")
    assert (await send(agent, second, send_at="in 1 day", unless_replied=True))["state"] == "cancelled"


@pytest.mark.parametrize(
    ("filed", "state"), [(answer(), "cancelled"), (letter("Other things"), "sent")], ids=["answer", "other"]
)
async def test_an_answer_counts_in_an_excluded_folder(world, filed, state):
    world.account.create_folder("Private")
    agent, draft = await asked(world, exclude_folders=["Private"])
    world.account.append(filed, "Private")
    await send(agent, draft, send_at="in 2 days", unless_replied=True)
    await pass_time(world, 2 * DAY)
    ended = await agent.settled(draft["draft"], "cancelled", "sent")
    assert (ended["state"], len(world.smtp.received)) == (state, state == "sent")
    assert "Private" not in str(ended) and "msg_" not in ended.get("problem", "")


async def test_one_look_serves_the_follow_ups_that_asked_before_it_and_no_later_one(world, monkeypatch):
    mailbox, looks = await world.connect(), []
    counters = unless_replied._counters

    async def counted(context):
        looks.append(1)
        return await counters(context)

    def ask(tx, count):
        return [jobs.add(tx, mailbox.id, CatchUp(0, "dft_none"), start_within=60) for _ in range(count)]

    monkeypatch.setattr(unless_replied, "_counters", counted)
    for count, expected in ((5, 2), (1, 4)):
        for id in await world.db.write(ask, count):
            assert await result_of(world.db, mailbox, id, [id], patient=True) == ""
        assert len(looks) == expected


async def test_an_answer_that_the_owner_moves_during_the_look_is_found(world, monkeypatch):
    world.account.create_folder("Private")
    world.account.append(answer(), "Private")
    agent, draft = await asked(world, exclude_folders=["Private"])
    scan = excluded_scan.arrived_since

    async def moved_first(*arguments):
        for uid in world.account.flags("Private"):
            world.account.move(uid, "Archive", "Private")  # which has just been read
        return await scan(*arguments)

    monkeypatch.setattr(excluded_scan, "arrived_since", moved_first)
    await send(agent, draft, unless_replied=True)
    assert (await agent.settled(draft["draft"], "cancelled", "sent"))["state"] == "cancelled"


@pytest.mark.both_databases
async def test_an_answer_in_another_mailbox_counts_and_an_agent_cannot_probe_for_it(world, dovecot):
    agent, draft = await asked(world)
    limited = await world.agent(mailboxes=await world.db.read(world.owner.mailboxes))
    parent = (await limited.search("in:inbox"))[-1]["message"]
    probe, real = [await limited.create_draft(message=parent, mode="reply", body=body) for body in "AB"]
    await world.connect(other := dovecot.account())
    for own, each in ((agent, draft), (limited, real)):
        await send(own, each, send_at="in 1 day", unless_replied=True)
    before = await limited.get_draft(draft=real["draft"])

    other.append(answer(sender="assistant@example.net"))
    assert "read_message" in (await agent.settled(draft["draft"], "cancelled"))["problem"]

    async def shown_to_the_owner():
        return (await outbox.show(world.owner, real["draft"])).cancelled_by

    await eventually(shown_to_the_owner)
    assert await limited.get_draft(draft=real["draft"]) == before
    assert (await send(limited, probe, send_at="in 1 day", unless_replied=True))["state"] == "scheduled"
    await limited.discard_draft(draft=probe["draft"])
    assert [each["draft"] for each in (await limited.list_drafts())["drafts"]] == [real["draft"]]

    await pass_time(world, DAY)
    ended = await limited.settled(real["draft"], "cancelled", "sent")
    assert (ended["problem"], world.smtp.received) == (unless_replied.CANCELLED, [])


async def test_a_recipients_new_mail_to_another_mailbox_cancels_a_new_mail_at_once(world, agent, dovecot):
    draft = await write(agent)
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    await world.connect(other := dovecot.account())
    other.append(letter("Something else", date=time.time() + 2))
    await agent.settled(draft["draft"], "cancelled")


async def test_it_waits_only_a_while_for_a_mailbox_that_has_no_part_in_it(
    world, dovecot, faulty, monkeypatch
):
    monkeypatch.setattr(unless_replied, "PATIENT_TRIES", 10**6)
    agent, draft = await asked(world)
    await world.connect(dovecot.account(), imap=faulty.server.url("imap"), plain_text=True)
    await send(agent, draft, send_at="in 1 day", unless_replied=True)
    faulty.answer("^(EXAMINE|SELECT|STATUS) .?Junk|^LIST.*STATUS", "TAG NO Not now")
    await pass_time(world, DAY)
    assert await problem(agent, draft) == unless_replied.WAITS
    monkeypatch.setattr(unless_replied, "PATIENT_TRIES", 1)
    await agent.settled(draft["draft"], "sent")
