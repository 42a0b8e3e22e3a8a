"""A change that has begun is finished and can be undone whole, and it never reverses what the owner did."""

import asyncio
import re

import pytest
from sqlalchemy import select, update

from mailmcp.mail.changes import actions
from mailmcp.store.tables.core import jobs as job_rows
from mailmcp.worker import jobs
from mailmcp.worker.sync import order
from tests.agent.test_move_guards import connect_gmail
from tests.agent.test_organizing import subjects
from tests.servers.dovecot import Dovecot, letter
from tests.servers.faulty_imap import FaultyImap
from tests.servers.relay import Relay
from tests.waiting import eventually
from tests.world import ToolError

MAILS = [f"mail {n}" for n in range(6)]
TRASH_ALL = {"query": "in:inbox", "expect": len(MAILS), "to": "trash"}


@pytest.fixture
def relay(faulty):
    with Relay(faulty.server.port, round_trip=0) as relay:
        yield relay


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 3600)


async def through(world, port, account=None):
    """An agent, whose mailbox holds MAILS and is reached through a proxy."""
    account = account or world.account
    account.fill([letter(subject, date=1000 + n) for n, subject in enumerate(MAILS)])
    await world.connect(account, imap=f"imap://127.0.0.1:{port}", plain_text=True)
    return await world.agent()


def uid_of(account, subject, folder="INBOX"):
    return next(
        uid for (name, uid), (own, _) in account.everything().items() if (name, own) == (folder, subject)
    )


async def interrupted(world, relay, monkeypatch, command, call):
    """Makes a call whose `command` gets no reply, while the server stays away. Returns its change."""
    loss = relay.lose_reply(command)
    calling = asyncio.create_task(call)
    await eventually(lambda: loss.struck)
    with monkeypatch.context() as patch, pytest.raises(ToolError, match="has begun") as error:
        patch.setattr(jobs, "FINISH_SECONDS", 0)
        await calling
    # However late: no deadline that a job was given at first may still count.
    await world.db.write(lambda tx: tx.execute(update(job_rows).values(deadline=job_rows.c.deadline - 86400)))
    return re.search(r"chg_\w+", str(error.value))[0]


@pytest.mark.parametrize(
    ("database", "hidden", "lost"), [("sqlite", (), b"UID MOVE"), ("postgres", ("MOVE",), b"UID COPY")]
)
async def test_a_move_whose_reply_is_lost_is_finished_once_and_undone_whole(
    world, faulty, relay, monkeypatch, hidden, lost
):
    monkeypatch.setattr(actions, "BATCH", 4)
    faulty.hide(*hidden)
    agent = await through(world, relay.port)
    change = await interrupted(world, relay, monkeypatch, lost, agent.move_messages(**TRASH_ALL))
    assert (await agent.list_changes())["changes"][0]["unfinished"]
    world.account.append(letter("new"))
    relay.drop()

    try:
        assert (await agent.move_messages(**TRASH_ALL))["changed"] == len(MAILS)
    except ToolError as error:  # It was finished before the repeat came.
        assert f"already made, as {change}" in str(error)
    assert (subjects(world.account, "INBOX"), subjects(world.account, "Trash")) == (["new"], MAILS)
    assert await agent.undo_change(change=change) | {"change": ""} == {
        "change": "",
        "changed": 6,
        "failed": [],
    }
    assert (subjects(world.account, "INBOX"), subjects(world.account, "Trash")) == ([*MAILS, "new"], [])


async def test_what_the_owner_does_during_an_interruption_stays(world, relay, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 4)
    account = world.account
    agent = await through(world, relay.port)
    change = await interrupted(world, relay, monkeypatch, b"UID MOVE", agent.move_messages(**TRASH_ALL))
    account.move(uid_of(account, "mail 5", "Trash"), "INBOX", "Trash")  # takes it back
    account.move(uid_of(account, "mail 4", "Trash"), "Archive", "Trash")
    account.move(uid_of(account, "mail 0"), "Archive")  # of the batch that is still to come
    relay.drop()
    await eventually(lambda: subjects(account, "Trash") == ["mail 1", "mail 2", "mail 3"])

    assert (await agent.undo_change(change=change))["changed"] == 3
    assert subjects(account, "INBOX") == ["mail 1", "mail 2", "mail 3", "mail 5"]
    assert subjects(account, "Archive") == ["mail 0", "mail 4"]


@pytest.mark.parametrize("lost", [b"UID COPY", b"UID EXPUNGE"])
async def test_a_move_by_copy_leaves_no_extra_copy_and_takes_none_of_the_owners(
    world, faulty, relay, monkeypatch, lost
):
    faulty.hide("MOVE")
    account, agent = world.account, await through(world, relay.port)
    account.create_folder("Work")
    call = agent.move_messages(**TRASH_ALL | {"to": "archive"})
    change = await interrupted(world, relay, monkeypatch, lost, call)
    if lost == b"UID COPY":
        await eventually(lambda: subjects(account, "Archive") == MAILS)
        for subject, to in {"mail 0": "Work", "mail 1": "Archive", "mail 2": "Trash"}.items():
            account.move(uid_of(account, subject), to)
        expected = [[], MAILS[1:], ["mail 0"], ["mail 2"]]
    else:
        await eventually(lambda: not account.flags())
        account.copy(uid_of(account, "mail 0", "Archive"), "Work", "Archive")
        expected = [[], MAILS, ["mail 0"], []]
    relay.drop()

    async def finished():
        return not (await agent.list_changes())["changes"][0].get("unfinished")

    await eventually(finished)
    assert [subjects(account, name) for name in ("INBOX", "Archive", "Work", "Trash")] == expected
    await agent.undo_change(change=change)
    assert subjects(account, "Work") == ["mail 0"] and set(MAILS[3:]) <= set(subjects(account, "INBOX"))


async def test_a_copy_whose_original_could_not_be_removed_is_reported_and_undone(world, faulty):
    faulty.hide("MOVE")
    agent = await through(world, faulty.server.port)
    faulty.answer("^UID STORE", "TAG NO Not now", times=1)
    moved = await agent.move_messages(**TRASH_ALL)
    assert ["in both" in each["reason"] for each in moved["failed"]] == [True] * 6
    assert [subjects(world.account, name) for name in ("INBOX", "Trash")] == [MAILS, MAILS]
    undone = await agent.undo_change(change=moved["change"])
    assert (undone["changed"], undone["failed"]) == (6, [])
    assert [subjects(world.account, name) for name in ("INBOX", "Trash")] == [MAILS, []]


async def test_an_interrupted_flag_is_undone_without_the_owners_flags(world, relay, monkeypatch):
    agent = await through(world, relay.port)
    call = agent.flag_messages(query="mail", expect=6, read=True)
    change = await interrupted(world, relay, monkeypatch, b"UID STORE", call)
    world.account.flag(1, "\\Flagged Later")
    relay.drop()
    assert (await agent.undo_change(change=change))["changed"] == 6
    assert world.account.flags() == {uid: set() for uid in range(2, 7)} | {1: {"\\Flagged", "Later"}}


async def test_undo_calls_off_the_batches_that_have_not_begun(world, faulty, relay, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 2)
    agent = await through(world, relay.port)
    change = await interrupted(world, relay, monkeypatch, b"UID MOVE", agent.move_messages(**TRASH_ALL))
    undoing = asyncio.create_task(agent.undo_change(change=change))
    called_off = select(job_rows.c.id).where(job_rows.c.state == "failed")
    await eventually(lambda: world.db.read(lambda tx: tx.scalar(called_off)))
    relay.drop()
    assert (await undoing)["changed"] == 2
    assert (subjects(world.account, "INBOX"), len(faulty.sent("MOVE"))) == (MAILS, 2)


async def test_a_query_skips_and_reports_what_no_longer_matches(world, faulty, no_polling):
    account = world.account
    account.fill([letter(f"old {n}", date=n) for n in range(1, 5)], "Archive")
    agent = await through(world, faulty.server.port)
    names = {hit["message"]: hit["subject"] for hit in await agent.search("old")}
    account.move(1, "Junk", "Archive")
    account.flag(2, "\\Flagged", "Archive")
    account.flag(3, "\\Seen", "Archive")  # still matches

    moved = await agent.move_messages(query="old -is:flagged", expect=4, to="trash")
    assert sorted(names[each["message"]] for each in moved["failed"]) == ["old 1", "old 2"]
    assert (moved["changed"], "left alone" in moved["failed"][0]["reason"]) == (2, True)
    found = [subjects(account, name) for name in ("Junk", "Archive", "Trash")]
    assert found == [["old 1"], ["old 2"], ["old 3", "old 4"]]


@pytest.mark.parametrize("capabilities", ["IMAP4rev1 UIDPLUS", "IMAP4rev1 MOVE CONDSTORE UIDPLUS"])
async def test_undo_asks_only_about_the_folders_concerned(world, no_polling, capabilities):
    with Dovecot(capabilities=capabilities) as server, FaultyImap(server.port) as proxy:
        account = server.account()
        for number in range(30):
            account.fill([], f"Project {number}")
        agent = await through(world, proxy.server.port, account)
        moved = await agent.move_messages(**TRASH_ALL)
        proxy.commands.clear()
        assert (await agent.undo_change(change=moved["change"]))["changed"] == 6
        await agent.create_folder(name="Marker")  # Its turn comes after whatever the undo led to.
        commands = proxy.commands[: proxy.commands.index('CREATE "Marker"')]
        assert len(commands) <= 20 and not [each for each in commands if "Project" in each], commands


async def test_other_calls_go_between_the_batches_of_a_large_change(world, faulty, relay, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 2)
    world.account.fill([letter("other")], "Archive")
    agent = await through(world, relay.port)
    change = await interrupted(world, relay, monkeypatch, b"UID MOVE", agent.move_messages(**TRASH_ALL))
    flagging = asyncio.create_task(agent.flag_messages(query="other", expect=1, read=True))
    queued = select(job_rows.c.id).where(job_rows.c.kind == "flag")
    await eventually(lambda: world.db.read(lambda tx: tx.scalar(queued)))
    relay.drop()
    await flagging
    await eventually(lambda: subjects(world.account, "Trash") == MAILS)
    assert [each.split()[1] for each in faulty.sent("UID (MOVE|STORE)")] == ["MOVE", "STORE", "MOVE", "MOVE"]
    assert (await agent.undo_change(change=change))["changed"] == 6


async def test_a_change_that_cannot_start_in_time_is_withdrawn_whole(world, relay, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 2)
    agent = await through(world, relay.port)
    relay.silent = True
    relay.drop()
    await eventually(lambda: relay.connections)
    monkeypatch.setattr(jobs, "START_SECONDS", 0.1)
    with pytest.raises(ToolError, match="nothing was changed"):
        await agent.move_messages(**TRASH_ALL)
    assert await world.db.read(lambda tx: tx.scalars(select(job_rows.c.kind)).all()) == []
    assert (await agent.list_changes())["changes"] == []


@pytest.mark.parametrize("to", ["archive", "trash"])
async def test_a_move_at_gmail_survives_a_lost_reply_both_ways(world, gmail, no_polling, to):
    mails = [gmail.deliver(letter(subject), ["\\Inbox", "Work"]) for subject in MAILS]
    with Relay(gmail.server.port, round_trip=0) as relay:
        await connect_gmail(world, gmail, relay.before(gmail.server))
        agent = await world.agent()
        relay.lose_reply(b"UID MOVE", hang_up=True)
        moved = await agent.move_messages(**TRASH_ALL | {"to": to})
        assert (moved["changed"], moved["failed"], await agent.search("in:inbox")) == (6, [], [])
        loss = relay.lose_reply(b"UID (MOVE|COPY)", hang_up=True)
        undone = await agent.undo_change(change=moved["change"])
    assert (undone["changed"], undone["failed"], loss.struck) == (6, [], True)
    assert [mail.labels for mail in mails] == [{"\\Inbox", "Work"}] * 6
