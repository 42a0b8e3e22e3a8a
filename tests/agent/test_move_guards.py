"""Ordinary calls do not get round a folder limit, the trash cap, or the trust in Sent."""

import pytest

from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials, Identity, MailboxConfig
from mailmcp.store.changes import guards
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.search import contacts
from tests.agent.test_organizing import subjects, three_mails
from tests.servers.dovecot import letter
from tests.servers.gmail import ALL
from tests.world import ToolError, synced


async def connect_gmail(world, gmail, server=None):
    url = (server or gmail.server).url("imap")
    own = [Identity(address=gmail.address)]
    config = MailboxConfig(identities=own, imap=url, user=gmail.address, plain_text=True)
    sealed = world.installation.vault.seal(Credentials(password=gmail.password).model_dump_json())
    return await synced(
        world.installation, await world.db.write(mailboxes.add, gmail.address, config, sealed)
    )


@pytest.mark.both_databases
async def test_gmails_archive_is_not_all_mail(world, gmail):
    first = gmail.deliver(letter("archived", date=1000), ["Work"])
    for subject, label in [("inbox", "\\Inbox"), ("sent", "\\Sent"), ("draft", "\\Draft")]:
        gmail.deliver(letter(subject, sender=f"{subject}@example.org"), [label], thread=first.thread)
    await connect_gmail(world, gmail)
    everything = await world.agent()
    inbox = await everything.find("in:inbox")
    agent = await world.agent(folders=["archive"])

    for query in ("", "in:anywhere", "in:archive", f'in:"{ALL}"', "words"):
        assert [hit["subject"] for hit in await agent.search(query)] == ["archived"], query
        assert (await agent.count_messages(query=query))["total"] == 1
    assert len((await agent.read_thread(thread=inbox["thread"]))["messages"]) == 1
    assert (await agent.find_contacts(query="inbox"))["contacts"] == []
    with pytest.raises(ToolError, match="no such message"):
        await agent.read_message(message=inbox["message"])
    with pytest.raises(ToolError, match="no such message"):
        await agent.flag_messages(messages=[inbox["message"]], read=True)

    for granted, seen in [
        (["archive", "inbox"], {"archived", "inbox"}),
        ([ALL], {"archived", "inbox", "sent", "draft"}),
    ]:
        assert seen == {hit["subject"] for hit in await (await world.agent(folders=granted)).search()}
    moved = await everything.move_messages(messages=[inbox["message"]], to="archive")
    assert (await agent.read_message(message=inbox["message"]))["subject"] == "inbox"
    assert (await everything.list_changes())["changes"][0][
        "summary"
    ] == "moved 1 message from Inbox to Archive"
    assert (await everything.undo_change(change=moved["change"]))["changed"] == 1
    assert len(await agent.search()) == 1


@pytest.mark.both_databases
async def test_mail_that_an_agent_files_in_sent_makes_nobody_known(world):
    world.account.fill([letter("mine", sender=world.account.address, to="friend@example.org")], "Sent")
    world.account.fill([letter("forged", sender=world.account.address, to="stranger@example.org")])
    mailbox = await world.connect()
    agent = await world.agent()
    await agent.move_messages(query="forged OR mine", expect=2, to="sent")
    away = await agent.move_messages(query="forged OR mine", expect=2, to="archive")
    await agent.undo_change(change=away["change"])

    assert subjects(world.account, "Sent") == ["forged", "mine"]
    addresses = ["friend@example.org", "stranger@example.org"]
    assert await world.db.read(contacts.never_written_to, [mailbox.id], addresses) == {"stranger@example.org"}
    assert [each["sent"] for each in (await agent.find_contacts(query="stranger"))["contacts"]] == [0]


async def test_every_way_into_trash_or_junk_counts_towards_the_cap(world):
    world.account.fill([letter("spam")], "Junk")
    agent, handles = await three_mails(world, trash_per_day=2)
    for name in ("Trash/old", "Junk/deep/down", "Trashy"):
        await agent.create_folder(name=name)
    rescued = await agent.move_messages(query="in:junk", expect=1, to="inbox")
    await agent.move_messages(messages=[handles["one"]], to="Trash/old")
    await world.db.write(guards.spend_trash, await world.db.read(mailboxes.get, 1))

    for to in ("trash", "Trash/old", "junk/deep/down"):
        assert (await agent.move_messages(messages=[handles["two"]], to=to))["state"] == "awaiting_approval"
    with pytest.raises(ToolError, match="0 are left"):
        await agent.undo_change(change=rescued["change"])
    assert (await agent.move_messages(messages=[handles["two"]], to="Trashy"))["changed"] == 1


async def test_a_folder_is_found_by_the_name_that_it_was_made_with(world, bare_dovecot):
    account = bare_dovecot.account()
    account.fill([letter("one")])
    await world.connect(account)
    agent = await world.agent()
    for typed, name in [("Receipts", "INBOX.Receipts"), ("Work/Проєкти", "INBOX.Work.Проєкти")]:
        assert (await agent.create_folder(name=typed))["name"] == name
        await agent.move_messages(query="one", expect=1, to=typed)
        assert subjects(account, name) == ["one"]
        assert len(await agent.search(f'in:"{typed}"')) == 1


@pytest.mark.parametrize(
    ("typed", "names", "found"),
    [
        ("Work", ["Folders/Work", "Labels/Work"], ["Folders/Work"]),
        ("work / 2026", ["Work.2026"], ["Work.2026"]),
        ("INBOX/Work", ["INBOX.Work"], ["INBOX.Work"]),
        ("Work.2026", ["INBOX.Work.2026"], ["INBOX.Work.2026"]),
        ("Work", ["INBOX/Work", "work"], ["work"]),
        ("Work", ["Old/Work", "INBOX.Old.Work"], []),
        ("/", ["INBOX"], []),
    ],
)
def test_what_a_typed_name_means(typed, names, found):
    every = [Folder(id, 1, name, None, True, 0, 0, 0) for id, name in enumerate(names)]
    assert [folder.name for folder in folders.named(every, typed)] == found
