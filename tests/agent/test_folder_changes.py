"""Renaming a folder updates everything that refers to it, and deleting one never loses mail."""

import pytest

from mailmcp.admin import changes, rules
from mailmcp.remote.imap import Connection
from mailmcp.store.accounts import mailboxes
from tests.agent.test_move_guards import connect_gmail
from tests.agent.test_selections import where
from tests.agent.test_snoozing import sentences
from tests.servers.dovecot import Dovecot, letter
from tests.servers.faulty_imap import FaultyImap
from tests.world import ToolError

USUAL = {"INBOX", "Sent", "Drafts", "Archive", "Junk", "Trash"}


def own_folders(account):
    return sorted(set(account.folders()) - USUAL)


def subscriptions(account):
    with account.session() as imap:
        return [line.decode().split()[-1] for line in imap.lsub()[1] if line]


async def with_folders(world, filled=(), empty=(), faulty=None, **config):
    """Makes the folders, and returns an agent. Each of `filled` holds one message, named after it."""
    for name in (*filled, *empty):
        world.account.create_folder(name)
    for name in filled:
        world.account.append(letter(name), name)
    if faulty:
        config |= {"imap": faulty.server.url("imap"), "plain_text": True}
    await world.connect(**config)
    return await world.agent()


async def undo_all(world):
    return await changes.undo_since(world.owner, await changes.agents_named(world.owner, "agent 1"), 0)


@pytest.mark.both_databases
async def test_a_rename_keeps_handles_grants_and_exclusions_though_its_reply_is_lost(world, faulty):
    account = world.account
    filled = ["Work", "Work/2026", "Work/Private"]
    agent = await with_folders(world, filled, faulty=faulty, exclude_folders=["Work/Private"])
    with account.session() as imap:
        imap.subscribe("Work/2026")
    limited = await world.agent(folders=["work/2026"])
    (before,) = await limited.search()

    faulty.answer("RENAME", "drop after", times=1)
    renamed = await agent.rename_folder(name="work", to=" Jobs / Old ")
    assert await agent.rename_folder(name="work", to=" Jobs / Old ") == renamed
    assert (renamed["name"], len(faulty.sent("RENAME"))) == ("Jobs/Old", 1)
    assert where(account) == {name: name.replace("Work", "Jobs/Old") for name in filled}
    assert subscriptions(account) == ["Jobs/Old/2026"]
    assert await sentences(agent) == ["renamed the folder Work to Jobs/Old"]
    await world.restart()
    assert (await limited.flag_messages(messages=[before["message"]], flagged=True))["changed"] == 1
    assert [each["message"] for each in await limited.search("in:Jobs/Old/2026")] == [before["message"]]
    assert await agent.search("private in:anywhere") == []

    assert (await agent.undo_change(change=renamed["change"]))["folders"] == 1
    assert where(account) == {name: name for name in filled}
    assert [each["message"] for each in await limited.search()] == [before["message"]]
    (mailbox,) = await world.db.read(mailboxes.of, world.owner.id)
    assert mailbox.config.exclude_folders == ["Work/Private"]
    assert (await agent.list_changes())["changes"][1]["undone"]


async def test_rules_follow_a_rename_and_keep_their_folder_from_being_deleted(world):
    world.account.create_folder("Bills")
    await world.connect()
    agent = await world.agent()
    await rules.add(world.owner, "", "invoice -in:Bills", "Bills")
    await agent.rename_folder(name="Bills", to="Paid bills")
    (rule,) = await rules.every(world.owner)
    assert (rule.query, rule.move_to, rule.state) == ('invoice -in:"Paid bills"', "Paid bills", "active")
    with pytest.raises(ToolError, match="A rule uses Paid bills"):
        await agent.delete_folder(name="Paid bills")
    world.account.append(letter("invoice"))
    await agent.find('in:"Paid bills"')


async def test_what_is_refused_changes_nothing(world):
    empty = ["Private", "Parent", "Parent/Child", "Empty"]
    agent = await with_folders(world, ["Work"], empty, exclude_folders=["Private", "Later"])
    limited = await world.agent(folders=["Work", "Planned"])
    for name, to, why in [
        ("inbox", "Old", "inbox folder"),
        ("sent", "Old", "sent folder"),
        ("Work", "trash/Work", "count as trash or junk"),
        ("Work", "Junk/Work", "count as trash or junk"),
        ("Work", "Deleted Items", "count as trash or junk"),
        ("Work", "Sent Items", "for the sent folder"),
        ("Work", "private/Work", "out of the mirror"),
        ("Work", "Later", "out of the mirror"),
        ("Work", "parent", "is taken"),
        ("Work", "Work/Inner", "inside itself"),
        ("Work", "a\r\nb", "one line"),
        ("Work", "*", "without"),
        ("Empty", "Planned", "which mail it can see"),
        ("Missing", "New", "has no folder"),
    ]:
        with pytest.raises(ToolError, match=why):
            await agent.rename_folder(name=name, to=to)
    for name, why in [
        ("trash", "trash folder"),
        ("Work", "holds 1 message"),
        ("Parent", "has subfolders"),
        ("Private", "has no folder"),
    ]:
        with pytest.raises(ToolError, match=why):
            await agent.delete_folder(name=name)
    with pytest.raises(ToolError, match="limited to certain folders"):
        await limited.rename_folder(name="Work", to="Mine")
    assert (own_folders(world.account), await sentences(agent)) == (sorted(["Work", *empty]), [])


@pytest.mark.both_databases
@pytest.mark.parametrize("lost", ["RENAME", "DELETE"])
async def test_a_delete_is_finished_and_undone_though_a_reply_is_lost(world, faulty, lost):
    account = world.account
    agent = await with_folders(world, ["Work"], faulty=faulty)
    moved = await agent.move_messages(query="in:Work", expect=1, to="archive")
    faulty.answer(lost, "drop after", times=1)
    deleted = await agent.delete_folder(name="work")
    assert await agent.delete_folder(name="work") == deleted
    assert (deleted["name"], own_folders(account)) == ("Work", [])
    assert "Work" not in str(await agent.list_folders())

    faulty.answer("CREATE", "drop after", times=1)
    await agent.undo_change(change=deleted["change"])
    await agent.undo_change(change=moved["change"])
    assert where(account) == {"Work": "Work"}


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_mail_that_is_delivered_during_a_delete_stays(world, monkeypatch, moment):
    account, rename = world.account, Connection.rename
    agent = await with_folders(world, empty=["Work"])

    async def with_delivery(self, name, to):
        monkeypatch.setattr(Connection, "rename", rename)
        if moment == "before":
            account.append(letter("late"), "Work")
        await rename(self, name, to)
        if moment == "after":
            account.create_folder("Work")  # as a filter does
            account.append(letter("late"), "Work")

    monkeypatch.setattr(Connection, "rename", with_delivery)
    if moment == "before":
        with pytest.raises(ToolError, match="Work holds 1 message, so it was not deleted"):
            await agent.delete_folder(name="Work")
    else:
        await agent.delete_folder(name="Work")
    assert (own_folders(account), where(account)) == (["Work"], {"late": "Work"})
    assert (await agent.find("in:Work"))["subject"] == "late"


@pytest.mark.both_databases
async def test_a_whole_reorganisation_is_undone_and_done_again(world):
    account = world.account
    agent = await with_folders(world, ["A", "B", "C"])
    before = where(account)
    for name, to in [("A", "X"), ("X", "A"), ("A", "X"), ("B", "A")]:
        await agent.rename_folder(name=name, to=to)
    await agent.create_folder(name="B")
    await agent.move_messages(query="in:C", expect=1, to="B")
    await agent.delete_folder(name="C")
    after = where(account)
    assert after == {"A": "X", "B": "A", "C": "B"}

    undone = await undo_all(world)
    assert (undone.left, where(account), own_folders(account)) == ([], before, ["A", "B", "C"])
    assert all(each["undone"] for each in (await agent.list_changes())["changes"])
    again = await changes.undo(world.owner, undone.change)
    assert (again.left, where(account), own_folders(account)) == ([], after, ["A", "B", "X"])


async def test_an_undo_leaves_a_folder_whose_name_the_owner_has_taken(world):
    agent = await with_folders(world, ["Work"])
    renamed = await agent.rename_folder(name="Work", to="Jobs")
    world.account.create_folder("Work")
    world.account.append(letter("new"), "Work")
    await agent.create_folder(name="Work")
    await agent.find("subject:new")
    (left,) = (await changes.undo(world.owner, renamed["change"])).left
    assert (left.subject, "has its earlier name" in left.note) == ("The folder Jobs", True)
    assert where(world.account) == {"Work": "Jobs", "new": "Work"}


async def test_a_server_with_a_prefix_that_renumbers_what_it_renames(world):
    with Dovecot(separator=".", prefix="INBOX.") as dovecot, FaultyImap(dovecot.port) as faulty:
        account = dovecot.account()
        account.create_folder("INBOX.Work")
        account.append(letter("one"), "INBOX.Work")
        faulty.rewrite(
            rb"UIDVALIDITY \d+", lambda found: b"UIDVALIDITY %d" % (1 + len(faulty.sent("RENAME")))
        )
        await world.connect(account, imap=faulty.server.url("imap"), plain_text=True)
        agent = await world.agent()
        handle = (await agent.find("one"))["message"]
        assert (await agent.rename_folder(name="Work", to="Büro/2026"))["name"] == "INBOX.Büro.2026"
        assert (await agent.flag_messages(messages=[handle], flagged=True))["changed"] == 1
        assert [each["message"] for each in await agent.search("in:Büro/2026")] == [handle]


@pytest.mark.both_databases
async def test_gmails_labels_are_renamed_and_deleted(world, gmail):
    mail = [gmail.deliver(letter(name), ["\\Inbox", name]) for name in ("Work", "Work/2026", "Old")]
    await connect_gmail(world, gmail)
    agent = await world.agent()
    handle = (await agent.find("subject:Old"))["message"]
    labelled = await agent.flag_messages(messages=[handle], add_labels=["Work"])
    await agent.rename_folder(name="Work", to="Jobs")
    assert [each.labels - {"\\Inbox"} for each in mail] == [{"Jobs"}, {"Jobs/2026"}, {"Old", "Jobs"}]
    assert (await agent.read_message(message=handle))["labels"] == ["Jobs", "Old"]
    assert (len(await agent.search("label:Jobs")), await agent.search("label:Work")) == (2, [])
    await agent.undo_change(change=labelled["change"])
    assert mail[2].labels == {"\\Inbox", "Old"}

    with pytest.raises(ToolError, match="holds 1 message"):
        await agent.delete_folder(name="Old")
    await agent.flag_messages(messages=[handle], add_labels=["Jobs"], remove_labels=["Old"])
    await agent.delete_folder(name="Old")
    assert [name for name in gmail.views if name.startswith("Old")] == []
    assert (await undo_all(world)).left == []
    assert [each.labels - {"\\Inbox"} for each in mail] == [{"Work"}, {"Work/2026"}, {"Old"}]
    assert len(gmail.bodies_sent) == 3


async def test_a_parent_that_holds_only_folders_is_renamed_with_them(world):
    account = world.account
    for name in ("Clients/Acme/2026", "Clients/Acme", "Clients/Birch", "Clients|old"):
        account.create_folder(name)
    account.append(letter("deal"), "Clients/Acme/2026")
    await world.connect()
    agent = await world.agent()

    def names():
        return sorted(name for name in account.folders() if name.startswith("C") and name != "Customers")

    before = names()
    renamed = await agent.rename_folder(name="clients", to="Customers")
    assert renamed == await agent.rename_folder(name="clients", to="Customers")
    assert renamed["name"] == "Customers"
    assert names() == ["Clients|old", "Customers/Acme", "Customers/Acme/2026", "Customers/Birch"]
    assert (await agent.find("deal"))["folders"] == ["Customers/Acme/2026"]
    await agent.undo_change(change=renamed["change"])
    assert names() == before
