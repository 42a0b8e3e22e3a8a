"""Sending and answering, where a provider has habits of its own."""

import asyncio

import pytest

from mailmcp.outbox import filing
from mailmcp.store.accounts import mailboxes
from mailmcp.store.outbox import drafts, sent_copies
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from tests.outbox.steps import edit, mails, send, write
from tests.outbox.test_events import CALL, invite
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError


@pytest.mark.parametrize("kind", ["text/plain", "text/html"])
async def test_an_invitation_that_is_only_a_link_names_the_setting(world, agent, kind):
    link = "https://mail.example.com/owa/example.com/?itemid=AAMkAD%3D&exvsurl=1&path=/calendar/item"
    body = link if kind == "text/plain" else f'<a href="{link.replace("&", "&amp;")}">Im Web anzeigen</a>'
    world.account.append(letter("meeting", body, content_type=kind))
    world.account.append(letter("plain", "See https://example.org/calendar/item"))
    for subject, words in [
        ("meeting", "ImapForceICalForCalendarRetrievalOption"),
        ("plain", "no invitation"),
    ]:
        found = await agent.find(f"subject:{subject}")
        with pytest.raises(ToolError, match=words):
            await agent.answer_invite(message=found["message"], answer="accept")


async def test_bounces_answers_and_updates_follow_a_replaced_message_id(world, agent):
    world.smtp.replaces_ids = True
    draft = await invite(agent, CALL, to=["ann@example.org", "bo@example.org"])
    new_id = world.smtp.received[0].message["Message-ID"]
    assert [each["Message-ID"] for each in mails(world.account, "Sent")] == [new_id]

    returned = f"Delivery failed.\r\n\r\nMessage-ID: {new_id}\r\n"
    daemon = "Mail Delivery System <mailer-daemon@example.org>"
    world.account.append(letter("Undeliverable", returned, daemon, x_failed_recipients="bo@example.org"))

    async def bounces():
        return (await agent.get_draft(draft=draft["draft"])).get("bounces")

    assert [each["recipient"] for each in await eventually(bounces)] == ["bo@example.org"]
    world.account.append(letter("Gladly", in_reply_to=new_id))
    assert (await agent.find("subject:Gladly"))["thread"] == (await agent.find("in:sent"))["thread"]
    await invite(agent, {"replaces": draft["draft"], "start": "2099-07-08 10am"})
    assert world.smtp.received[1].message["In-Reply-To"] == new_id


async def test_the_rules_of_another_mailbox_follow_a_mail_whose_id_was_replaced(world, agent, dovecot):
    other = dovecot.account()
    other.append(letter("contract"))
    await world.connect(other, allow=["ann@example.org"])
    world.smtp.replaces_ids = True
    forward = {"mode": "forward", "mailbox": world.account.address}
    contract = await agent.find("subject:contract")
    await send(
        agent, await agent.create_draft(message=contract["message"], to=["ann@example.org"], **forward)
    )
    world.account.append(world.smtp.received[0].data)
    copy = await agent.find("in:inbox subject:fwd")
    with pytest.raises(ToolError, match="allowlist"):
        await send(
            agent, await agent.create_draft(message=copy["message"], to=["eve@example.net"], **forward)
        )


async def test_whether_a_provider_files_sent_mail_is_learnt_and_no_copy_is_lost(world, faulty, monkeypatch):
    monkeypatch.setattr(filing, "backoff", lambda attempts: 0.05)
    monkeypatch.setattr(filing, "WAIT_SECONDS", {None: 3600, True: 3600})
    mailbox = await world.connect(seen_filing={}, imap=faulty.server.url("imap"), plain_text=True)
    agent = await world.agent()

    async def sent(subject, *, filed_late):
        draft = await write(agent, subject=subject)
        count = len(world.smtp.received)
        sending = asyncio.create_task(send(agent, draft))
        await eventually(lambda: world.smtp.received[count:])
        if filed_late:
            mail = world.smtp.received[-1]
            await eventually(lambda: len(faulty.sent(f"SEARCH.*{mail.message['Message-ID']}")) > 1)
            world.account.append(mail.data, "Sent")
        await sending

        async def filed():
            return not (await world.db.read(drafts.get, draft["draft"])).unfiled

        await eventually(filed)
        return (await world.db.read(mailboxes.get, mailbox.id)).config.seen_filing[world.smtp.url]

    assert await sent("first", filed_late=True)
    filing.WAIT_SECONDS[None] = 0
    assert await sent("second", filed_late=True)
    filing.WAIT_SECONDS[True] = 0
    assert not await sent("third", filed_late=False)
    filing.WAIT_SECONDS.update({None: 3600, True: 3600})
    assert not await sent("fourth", filed_late=False)
    assert [each["Subject"] for each in mails(world.account, "Sent")] == [
        "first",
        "second",
        "third",
        "fourth",
    ]


@pytest.mark.both_databases
async def test_a_second_copy_in_sent_replaces_the_one_that_we_filed_and_no_other(world, agent):
    account, (mailbox,) = world.account, await world.db.read(mailboxes.every)

    async def settled():
        await jobs.ask(world.db, mailbox, Refresh())
        await jobs.ask(world.db, mailbox, Refresh())  # whose turn comes after any job that the first led to
        return account.flags("Sent"), (await world.db.read(mailboxes.get, mailbox.id)).config.seen_filing

    for subject in ("frozen", "forged", "late"):
        await send(agent, await write(agent, subject=subject, bcc=["bo@example.org"]))
        await agent.find(f"in:sent subject:{subject}")
    seen, (_, forged, late) = {"\\Seen"}, (each.data for each in world.smtp.received)
    account.append(account.messages("Sent")[1], "Sent")  # as a frozen replica would on waking
    assert await settled() == ({2: seen, 3: seen, 4: seen}, {world.smtp.url: False})

    account.copy(4, "Sent", "Sent")  # Neither of these is the one that we filed.
    account.append(forged.replace(b"Hi.", b"Ho."), "Sent")
    account.append(b"Delivered-To: me+Sent@example.com\r\n" + forged, "Sent")
    account.append(b"Received: from a recipient\r\n" + forged)
    await agent.move_messages(messages=[(await agent.find("in:inbox"))["message"]], to="sent")
    account.flag(3, "\\Flagged Later", "Sent")
    account.append(late, "Sent")
    flags, learnt = await settled()
    assert (list(flags), learnt) == ([2, 4, 5, 6, 7, 8, 9], {world.smtp.url: True})
    assert flags[9] == {"\\Seen", "\\Flagged", "Later"}


async def test_our_copy_in_sent_stays_if_the_other_has_gone_again(world, agent, monkeypatch):
    doubled = sent_copies.doubled

    def deleted_meanwhile(tx, draft):
        both = doubled(tx, draft)
        world.account.delete(2, "Sent")
        return both

    monkeypatch.setattr(sent_copies, "doubled", deleted_meanwhile)
    await send(agent, await write(agent))
    await agent.find("in:sent")
    world.account.append(world.account.messages("Sent")[1], "Sent")
    for _ in range(2):
        await jobs.ask(world.db, (await world.db.read(mailboxes.every))[0], Refresh())
    assert list(world.account.flags("Sent")) == [1]


async def test_mail_is_written_sent_and_filed_where_headers_cannot_be_searched(world, faulty):
    faulty.answer("SEARCH HEADER", "TAG NO [CANNOT] UID SEARCH It's not possible to search that")
    world.account.append(letter("the owner's own"), "Drafts")
    world.account.append(letter("earlier"), "Sent")
    await world.connect(imap=faulty.server.url("imap"), plain_text=True)
    agent = await world.agent()
    draft = await edit(agent, await write(agent), subject="Changed")
    await send(agent, draft)
    await agent.settled(draft["draft"], "sent")
    await agent.find("in:sent subject:Changed")
    assert faulty.sent("SEARCH HEADER") and len(world.smtp.received) == 1
    assert [each["Subject"] for each in mails(world.account, "Drafts")] == ["the owner's own"]
    assert [each["Subject"] for each in mails(world.account, "Sent")] == ["earlier", "Changed"]
