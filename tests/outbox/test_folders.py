"""The copy in Drafts, and the one in Sent."""

import asyncio
from types import SimpleNamespace

import pytest

from mailmcp.outbox import drafts_folder, filing, states
from mailmcp.store.accounts import mailboxes
from mailmcp.store.outbox import drafts
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from tests.agent.test_move_guards import connect_gmail
from tests.outbox.steps import edit, files, mails, send, text, with_files, write
from tests.servers.dovecot import Dovecot, letter
from tests.servers.faulty_imap import FaultyImap
from tests.servers.gmail import ALL, TRASH
from tests.servers.relay import Relay
from tests.waiting import eventually
from tests.world import ToolError, add_mailbox, synced


@pytest.fixture
async def proxy(world, dovecot, monkeypatch):
    """The mailbox is connected through a proxy that can add faults."""
    monkeypatch.setattr(jobs, "backoff", lambda attempts: 0.05)
    for module in (drafts_folder, filing):
        monkeypatch.setattr(module, "backoff", lambda attempts: 0.05)
    with FaultyImap(dovecot.port) as proxy:
        await world.connect(imap=proxy.server.url("imap"), plain_text=True)
        yield proxy


def edit_on_the_phone(account, keep_old=False):
    """Many programs keep the Message-ID."""
    ((uid, raw),) = account.messages("Drafts").items()
    account.append(raw.replace(b"Hi.", b"Edited."), "Drafts", "\\Draft")
    if not keep_old:
        account.delete(uid, "Drafts")


async def with_problem(agent, draft):
    now = await agent.get_draft(draft=draft["draft"])
    return now if "problem" in now else None


@pytest.mark.both_databases
async def test_a_reply_that_is_sent_at_once_waits_for_nothing_but_smtp(world, faulty, monkeypatch):
    monkeypatch.setattr(states, "FIRST_COPY_SECONDS", 3600)
    monkeypatch.setattr("mailmcp.mail.drafts.sending.OUTCOME_SECONDS", 90)
    world.account.append(letter("Lunch"))
    with Relay(world.smtp.port, round_trip=0) as relay:
        smtp = relay.before(world.smtp.server).url("smtp")
        imap = faulty.server.url("imap")
        behind = SimpleNamespace(url=smtp, ca_pem=world.smtp.ca_pem, password=world.smtp.password)
        mailbox = await add_mailbox(world.installation, world.account, behind, imap=imap, plain_text=True)
        await synced(world.installation, mailbox)
        agent = await world.agent()
        agent.db, lunch = None, await agent.find("lunch")
        faulty.answer("^UID STORE", "stall", times=1)  # Nothing after the delivery gets done.

        draft = await agent.create_draft(message=lunch["message"], mode="reply", body="Gladly.")
        world.smtp.fail("dot", "stall")
        sending = asyncio.create_task(send(agent, draft))

        await eventually(lambda: world.smtp.received)
        assert relay.round_trips == 8  # TCP, TLS, the greeting, EHLO, AUTH, MAIL, RCPT and DATA
        world.smtp.release()
        assert (await sending)["state"] == "sent"
    await eventually(lambda: faulty.sent("^UID STORE"))
    assert faulty.sent("^APPEND") == []
    faulty.drop()
    await eventually(lambda: mails(world.account, "Sent") and world.account.flags() == {1: {"\\Answered"}})
    assert faulty.sent('^APPEND "Drafts') == []


async def test_a_draft_that_is_left_alone_gets_its_copy_after_the_call(world, agent):
    agent.db = None
    await write(agent)
    await eventually(lambda: mails(world.account, "Drafts"))


async def test_the_drafts_folder_holds_the_current_revision_and_nothing_after_a_discard(world, agent):
    draft = await write(agent, bcc=["bo@example.org"])
    draft = await edit(agent, draft, body="Better.")

    (copy,) = mails(world.account, "Drafts")
    assert (text(copy), copy["bcc"]) == ("Better.\n", "bo@example.org")
    assert list(world.account.flags("Drafts").values()) == [{"\\Draft", "\\Seen"}]
    for _ in range(2):
        assert (await agent.discard_draft(draft=draft["draft"]))["state"] == "cancelled"
    assert mails(world.account, "Drafts") == mails(world.account, "Trash") == []
    with pytest.raises(ToolError, match="cancelled, so it cannot be sent"):
        await send(agent, draft)


@pytest.mark.parametrize(("step", "keep_old"), [(send, False), (send, True), (edit, False)])
async def test_a_draft_that_the_owner_edited_is_never_overwritten_or_sent_stale(world, agent, step, keep_old):
    draft = await write(agent)
    edit_on_the_phone(world.account, keep_old)
    theirs = world.account.messages("Drafts")

    with pytest.raises(ToolError, match=r"detached.*adopt"):
        await step(agent, draft, **({"body": "Mine."} if step is edit else {}))

    await agent.discard_draft(draft=draft["draft"])
    assert world.account.messages("Drafts") == theirs
    assert world.smtp.reached["greeting"] == 0


async def test_a_copy_that_the_owner_deleted_detaches_the_draft_unasked(world, agent):
    kept, deleted = await write(agent), await write(agent)
    world.account.delete(max(world.account.messages("Drafts")), "Drafts")

    await jobs.ask(world.db, await world.db.read(mailboxes.get, 1), Refresh())

    await agent.settled(deleted["draft"], "detached")
    assert (await send(agent, kept))["state"] == "sent"


@pytest.mark.both_databases
@pytest.mark.parametrize("unasked", [True, False])
async def test_a_briefly_empty_drafts_folder_does_not_detach_a_draft_for_good(
    world, proxy, monkeypatch, unasked
):
    monkeypatch.setattr(drafts_folder, "LOOK_AGAIN_SECONDS", 3600 if unasked else 0)
    agent = await world.agent()
    draft = await write(agent, attachments=[{"name": "a.txt", "text": "kept"}])
    proxy.answer("^UID (FETCH|SEARCH)", "TAG OK Nothing here")
    with pytest.raises(ToolError, match="detached"):
        await send(agent, draft)

    proxy.faults.clear()

    if unasked:
        await agent.settled(draft["draft"], "draft")
    await send(agent, draft)
    await agent.settled(draft["draft"], "sent")
    assert [files(mail.message) for mail in world.smtp.received] == [{"a.txt": b"kept"}]
    assert mails(world.account, "Drafts") == []


async def test_a_copy_that_comes_back_from_the_trash_during_the_look_is_not_taken_for_an_edit(
    world, agent, monkeypatch
):
    draft, locate, looks = await write(agent), drafts_folder._locate, []

    async def then_it_is_back(*arguments):
        looks.append(found := await locate(*arguments))
        if len(looks) == 1:
            world.account.move(1, "Drafts", "Trash")
        return found

    monkeypatch.setattr(drafts_folder, "_locate", then_it_is_back)
    world.account.move(1, "Trash", "Drafts")
    await jobs.ask(world.db, await world.db.read(mailboxes.get, 1), Refresh())

    async def reattached():
        now = await world.db.read(drafts.get, draft["draft"])
        return now.state == "draft" and now.copy.uid == 2

    await eventually(reattached)
    assert looks[0] is None


async def test_a_draft_stays_detached_once_the_owner_has_sent_their_version(world, agent):
    draft = await write(agent)
    edit_on_the_phone(world.account, keep_old=True)
    for _ in range(2):
        with pytest.raises(ToolError, match="detached"):
            await send(agent, draft)
        world.account.delete(2, "Drafts")


async def test_a_draft_whose_copy_is_refused_says_so_until_one_is_taken(world, proxy):
    agent = await world.agent()
    proxy.answer("^APPEND", "TAG NO [OVERQUOTA] Mailbox is full", times=1)

    draft = await write(agent)

    draft = await eventually(lambda: with_problem(agent, draft))
    assert "Drafts folder" in draft["problem"] and "Mailbox is full" in draft["problem"]
    assert "problem" not in await edit(agent, draft, body="Again.")
    assert len(mails(world.account, "Drafts")) == 1


async def test_on_gmail_a_superseded_copy_is_in_neither_all_mail_nor_the_trash(world, gmail):
    await connect_gmail(world, gmail)
    agent = await world.agent()

    def on_server():
        return [mail.raw for name in (ALL, TRASH) for mail in gmail.views[name].mail.values()]

    draft = await write(agent, body="Superseded.")
    await agent.find("in:anywhere superseded")
    draft = await edit(agent, draft, body="Current.")

    assert [b"Current." in raw for raw in on_server()] == [True]
    assert await agent.search("in:anywhere superseded") == []
    await agent.discard_draft(draft=draft["draft"])
    assert on_server() == []


async def test_a_copy_is_found_again_when_the_folder_is_renumbered(world, agent):
    draft = await write(agent)
    (raw,) = world.account.messages("Drafts").values()
    world.account.delete_folder("Drafts")
    world.account.append(letter("The owner's, under the old UID"), "Drafts")
    world.account.append(raw, "Drafts")

    await send(agent, draft)  # Dovecot may refuse to search such a folder until the next poll closes it.
    await agent.settled(draft["draft"], "sent")
    assert [copy["subject"] for copy in mails(world.account, "Drafts")] == ["The owner's, under the old UID"]


async def test_discarding_an_adopted_draft_moves_it_to_the_trash(world):
    raw = with_files("Begun", {"a.pdf": b"data"}, message_id="")
    world.account.append(raw, "Drafts", "\\Draft")
    world.account.append(letter("Received"))
    await world.connect()
    agent = await world.agent()
    message = (await agent.find("in:drafts"))["message"]
    with pytest.raises(ToolError, match="Only a message in the Drafts folder"):
        await agent.create_draft(message=(await agent.find("received"))["message"], mode="adopt")

    draft, repeated = [await agent.create_draft(message=message, mode="adopt") for _ in range(2)]

    assert draft == repeated
    assert list(world.account.messages("Drafts").values()) == [raw]
    await agent.discard_draft(draft=draft["draft"])
    assert (mails(world.account, "Drafts"), list(world.account.messages("Trash").values())) == ([], [raw])


async def test_two_agents_cannot_both_send_one_message_in_drafts(world, agent):
    first, other = await write(agent), await world.agent()

    with pytest.raises(ToolError, match="Another agent is working on that draft"):
        await other.create_draft(message=(await other.find("in:drafts"))["message"], mode="adopt")

    assert (await send(agent, first))["state"] == "sent"
    assert len(world.smtp.received) == 1


async def test_lost_imap_replies_leave_one_copy_and_never_look_like_the_owners_doing(world, proxy):
    agent = await world.agent()
    proxy.answer("^APPEND", "drop after", times=1)
    draft = await write(agent)
    await eventually(lambda: not proxy.faults[0].times)
    proxy.answer("^UID EXPUNGE", "drop after", times=1)
    proxy.answer('^APPEND "?Sent', "drop after", times=1)

    await send(agent, draft)

    assert (await agent.settled(draft["draft"], "sent", "detached"))["state"] == "sent"

    async def filed():
        return not (await world.db.read(drafts.get, draft["draft"])).unfiled

    await eventually(filed)
    assert not any(fault.times for fault in proxy.faults)
    assert [len(mails(world.account, folder)) for folder in ("Drafts", "Sent")] == [0, 1]


async def test_a_refusal_to_file_is_not_a_failed_send_and_only_the_filing_is_retried(world, proxy):
    agent = await world.agent()
    proxy.answer("^APPEND", "TAG NO [OVERQUOTA] Mailbox is full")

    sent = await send(agent, await write(agent))

    result = await eventually(lambda: with_problem(agent, sent))
    assert result["state"] == "sent" and "Mailbox is full" in result["problem"]
    proxy.faults.clear()
    await eventually(lambda: mails(world.account, "Sent"))
    assert len(world.smtp.received) == 1


async def test_a_mail_does_not_go_while_the_owner_could_still_send_its_copy(world, proxy, monkeypatch):
    monkeypatch.setattr("mailmcp.mail.drafts.sending.OUTCOME_SECONDS", 0)
    agent = await world.agent()
    draft = await write(agent)
    proxy.answer("^UID STORE", "TAG NO Not now")

    assert "Drafts folder" in (await send(agent, draft))["problem"]

    await eventually(lambda: len(proxy.sent("^UID STORE")) > 1)
    assert world.smtp.reached["greeting"] == 0
    proxy.faults.clear()
    await agent.settled(draft["draft"], "sent")


async def test_nothing_is_filed_where_the_provider_does_it(world):
    await world.connect(files_sent=True)
    agent = await world.agent()

    assert (await send(agent, await write(agent)))["state"] == "sent"
    assert mails(world.account, "Sent") == []


async def test_drafts_and_sent_work_on_a_server_with_no_extensions_and_no_folders(world):
    with Dovecot(capabilities="IMAP4rev1", roles=False) as bare:
        account = bare.account()
        await world.connect(account)
        agent = await world.agent()

        draft = await edit(agent, await write(agent), body="Better.")

        assert ["\\Deleted" in flags for flags in account.flags("Drafts").values()] == [True, False]
        assert (await send(agent, draft))["state"] == "sent"
        assert all("\\Deleted" in flags for flags in account.flags("Drafts").values())
        assert [text(mail) for mail in mails(account, "Sent")] == ["Better.\n"]


async def test_a_copy_that_vanished_during_a_long_outage_may_have_been_sent_by_the_owner(
    world, proxy, monkeypatch
):
    monkeypatch.setattr(drafts_folder, "OURS_SECONDS", 0)
    agent = await world.agent()
    draft = await write(agent)
    proxy.answer("^UID EXPUNGE", "drop after", times=1)

    with pytest.raises(ToolError, match="owner may have sent it"):
        await send(agent, draft)
    assert world.smtp.reached["greeting"] == 0
