"""Snoozed mail waits in a folder, and returns to the inbox unread, once."""

import time

import pytest
from sqlalchemy import delete, select, update

from mailmcp.admin import changes
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.changes.snoozes import folder_ids, is_restored
from mailmcp.store.db import backups
from mailmcp.store.mirror import folders
from mailmcp.store.tables import core
from mailmcp.store.tables.changes import snoozes
from mailmcp.worker.sync import order
from tests.agent.test_move_guards import connect_gmail
from tests.agent.test_organizing import subjects
from tests.agent.test_selections import where
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 0.3)


async def time_passes(db):
    """Brings every snooze to its time."""
    past = time.time() - 1
    await db.write(
        lambda tx: tx.execute(update(snoozes).where(snoozes.c.due > 0).values(due=past, until=past))
    )


async def sentences(agent):
    return [each["summary"] for each in (await agent.list_changes())["changes"]]


async def snoozed(agent):
    return sorted(each["subject"] for each in await agent.search("is:snoozed"))


async def has_said(agent, sentence):
    async def said():
        return sentence in await sentences(agent)

    await eventually(said)


async def with_mail(world, *names, **config):
    for name in names:
        world.account.append(letter(name, message_id=f"<{name}@example.org>"), flags="\\Seen")
    await world.connect(**config)
    return await world.agent()


@pytest.mark.both_databases
async def test_mail_returns_unread_after_a_restart_unless_the_owner_moved_it(world):
    account = world.account
    agent = await with_mail(world, "one", "two")
    result = await agent.snooze_messages(query="in:inbox", expect=2, until="Monday")
    assert (result["changed"], result["until"][10:16]) == (2, "T08:00")
    assert subjects(account, "Snoozed") == await snoozed(agent) == ["one", "two"]
    assert await sentences(agent) == [f"snoozed 2 messages until {result['until'][:10]} 08:00"]
    with account.session() as imap:
        assert b"Snoozed" in b"".join(imap.lsub()[1])

    (uid,) = [uid for (_, uid), (subject, _) in account.everything().items() if subject == "two"]
    account.move(uid, "Archive", "Snoozed")
    await time_passes(world.db)
    await world.restart()
    await has_said(agent, "brought 1 message back from snooze")
    assert where(account) == {"one": "INBOX", "two": "Archive"}
    assert [*account.flags().values(), *account.flags("Archive").values()] == [set(), {"\\Seen"}]

    async def none_is_snoozed():  # once a poll has seen the owner's move
        return await snoozed(agent) == []

    await eventually(none_is_snoozed)

    undone = await agent.undo_change(change=(await agent.list_changes())["changes"][0]["change"])
    assert (undone["changed"], "has come" in undone["failed"][0]["reason"]) == (0, True)


async def test_the_clock_alone_wakes_it_even_for_a_revoked_agent(world, monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 3600)
    agent = await with_mail(world, "one")
    until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 4))
    assert (await agent.snooze_messages(query="one", expect=1, until=until))["changed"] == 1
    await world.db.write(grants.revoke, (await changes.agents_named(world.owner, "agent 1"))[0])
    await eventually(lambda: subjects(world.account, "INBOX") == ["one"])
    assert time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) >= until


@pytest.mark.both_databases
async def test_a_reply_wakes_its_thread_but_not_an_automatic_or_own_one(world):
    account = world.account
    agent = await with_mail(world, "one", "two")
    await agent.snooze_messages(query="in:inbox", expect=2, until="in 3 days")
    account.append(letter("Re: two", in_reply_to="<two@example.org>", auto_submitted="auto-replied"))
    account.append(letter("Re: two", sender=account.address, in_reply_to="<two@example.org>"))
    account.append(letter("Re: one", in_reply_to="<one@example.org>"))
    await has_said(agent, "brought 1 message back from snooze")
    assert (subjects(account, "Snoozed"), where(account)["one"]) == (["two"], "INBOX")

    await agent.undo_change(change=(await agent.list_changes())["changes"][0]["change"])
    assert await snoozed(agent) == ["one", "two"]
    await time_passes(world.db)
    await has_said(agent, "brought 2 messages back from snooze")


@pytest.mark.both_databases
async def test_a_snooze_and_a_change_of_its_time_are_undone(world):
    world.account.append(letter("mine", in_reply_to="<one@example.org>"), "Sent")
    agent = await with_mail(world, "one")
    thread = [(await agent.find("subject:one"))["thread"]]
    first = await agent.snooze_messages(messages=thread, until="tomorrow 9:00")
    assert await agent.snooze_messages(messages=thread, until="tomorrow 9:00") == first
    later = await agent.snooze_messages(messages=thread, until="in 9 days")
    assert (later["changed"], where(world.account)) == (1, {"one": "Snoozed", "mine": "Sent"})

    assert (await agent.undo_change(change=later["change"]))["changed"] == 1
    assert (await sentences(agent))[0] == f"snoozed 1 message until {first['until'][:10]} 09:00"
    await agent.undo_change(change=first["change"])
    assert (world.account.flags(), await snoozed(agent)) == ({2: {"\\Seen"}}, [])

    for until in ("2001-01-01", "in 400 days"):
        with pytest.raises(ToolError, match="not within the next year"):
            await agent.snooze_messages(messages=thread, until=until)
    with pytest.raises(ToolError, match="needs the inbox and a folder named Snoozed"):
        await (await world.agent(folders=["inbox"])).snooze_messages(messages=thread, until="tomorrow")
    own = await agent.snooze_messages(query="in:sent", expect=1, until="tomorrow")
    assert (own["changed"], "not snoozed" in own["failed"][0]["reason"]) == (0, True)


async def test_lost_replies_and_a_reserved_name(world, faulty):
    agent = await with_mail(world, "one", imap=faulty.server.url("imap"), plain_text=True)
    faulty.answer('CREATE "Snoozed"', "TAG NO That name is reserved")
    faulty.answer('UID MOVE .* "Snoozed mail"', "drop after", times=1)
    faulty.answer('UID MOVE .* "INBOX"', "drop after", times=1)
    assert (await agent.snooze_messages(query="one", expect=1, until="tomorrow"))["changed"] == 1
    assert where(world.account) == {"one": "Snoozed mail"}
    await time_passes(world.db)
    await has_said(agent, "brought 1 message back from snooze")
    assert (list(world.account.flags().values()), len(faulty.sent("UID MOVE"))) == ([set()], 2)


async def test_at_gmail_other_labels_stay_and_any_move_ends_the_snooze(world, gmail):
    names = ("waits", "filed", "fetched", "answered")
    mail = {name: gmail.deliver(letter(name), ["\\Inbox", "Work"], ["\\Seen"]) for name in names}
    await connect_gmail(world, gmail)
    agent = await world.agent()
    await agent.snooze_messages(query="in:inbox", expect=4, until="tomorrow")
    assert [each.labels for each in mail.values()] == [{"Work", "Snoozed"}] * 4

    await agent.move_messages(query="filed", expect=1, to="archive")
    gmail.change(mail["fetched"], add=["\\Inbox"])  # as Gmail's "Move to Inbox" does
    gmail.deliver(letter("reply"), thread=mail["answered"].thread)
    await has_said(agent, "brought 1 message back from snooze")
    assert await snoozed(agent) == ["waits"]
    await time_passes(world.db)
    await eventually(lambda: "\\Inbox" in mail["waits"].labels)
    assert [(each.labels - {"Work"}, each.flags) for each in mail.values()] == [
        ({"\\Inbox"}, set()),
        (set(), {"\\Seen"}),
        ({"\\Inbox", "Snoozed"}, {"\\Seen"}),
        ({"\\Inbox"}, set()),
    ]


def in_inbox(world, *names):
    return eventually(lambda: subjects(world.account, "INBOX") == sorted(names))


async def as_if_restored(world):
    await world.db.write(lambda tx: tx.execute(delete(core.in_service)))
    await backups.enter_service(world.db)


@pytest.mark.both_databases
async def test_returned_mail_heads_the_inbox_and_snoozed_mail_says_until_when(world):
    for day in range(1, 6):
        world.account.append(letter(f"day{day}", date=time.time() - (9 - day) * 86400))
    await world.connect()
    agent = await world.agent()
    until = (await agent.snooze_messages(query="day1 OR day4", expect=2, until="in 2 days"))["until"]
    row = await agent.find("day1")
    assert (
        row["snoozed_until"] == (await agent.read_message(message=row["message"]))["snoozed_until"] == until
    )

    await time_passes(world.db)
    await has_said(agent, "brought 2 messages back from snooze")
    pages = [await agent.search_messages(query="in:inbox", limit=1)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(await agent.search_messages(query="in:inbox", limit=1, cursor=cursor))
    rows = [row for page in pages for row in page["messages"]]
    listed = [row["subject"] for row in rows]
    assert (sorted(listed[:2]), listed[2:]) == (["day1", "day4"], ["day5", "day3", "day2"])
    assert not any("snoozed_until" in row for row in rows)


@pytest.mark.both_databases
async def test_after_a_restore_an_answer_wakes_mail_and_mail_snoozed_since_returns(world):
    account = world.account
    agent = await with_mail(world, "before", "since")
    await agent.snooze_messages(query="before", expect=1, until="in 9 days")
    async with world.stopped():
        await as_if_restored(world)
        account.move(2, "Snoozed")
    await in_inbox(world, "since")
    account.append(letter("Re: before", in_reply_to="<before@example.org>"))
    await in_inbox(world, "since", "before", "Re: before")


@pytest.mark.parametrize("folder_in_backup", [False, True])
async def test_a_first_snooze_after_the_backup_returns_too(world, folder_in_backup):
    if folder_in_backup:
        world.account.create_folder("Snoozed")
    await with_mail(world, "one")
    async with world.stopped():
        await as_if_restored(world)
        if not folder_in_backup:
            world.account.create_folder("Snoozed")
        world.account.move(1, "Snoozed")
    await in_inbox(world, "one")


async def test_a_folder_that_the_owner_names_snoozed_long_after_a_restore_is_theirs(world):
    await with_mail(world, "one")
    [mailbox] = await world.db.read(mailboxes.every)
    async with world.stopped():
        await as_if_restored(world)

    async def has_caught_up():
        return not await world.db.read(is_restored, mailbox.id)

    await eventually(has_caught_up)
    async with world.stopped():
        world.account.create_folder("Snoozed")
        world.account.move(1, "Snoozed")

    async def is_listed():
        return "Snoozed" in [each.name for each in await world.db.read(folders.of, [mailbox.id])]

    await eventually(is_listed)
    assert await world.db.read(folder_ids, mailbox.id) == []


@pytest.mark.parametrize("mishap", ["a header is added", "new UIDVALIDITY", "the folder is missing"])
async def test_mail_returns_whatever_happened_to_the_server(world, mishap):
    account = world.account
    agent = await with_mail(world, "one")
    await agent.snooze_messages(query="one", expect=1, until="in 9 days")
    if mishap == "the folder is missing":
        raw = account.messages("Snoozed")[1]
        account.delete_folder("Snoozed")

        async def is_gone():
            return "Snoozed" not in [each["name"] for each in (await agent.list_folders())["folders"]]

        await eventually(is_gone)
        await time_passes(world.db)
        await eventually(lambda: world.db.read(lambda tx: not tx.scalar(select(snoozes.c.due))))
        account.create_folder("Snoozed")
        account.append(raw, "Snoozed")
    else:
        async with world.stopped():
            if mishap == "a header is added":
                account.append(b"X-Migrated: yes\r\n" + account.messages("Snoozed")[1], "Snoozed")
                account.delete(1, "Snoozed")
            account.renumber("Snoozed")
            await time_passes(world.db)
    await in_inbox(world, "one")


async def test_a_folder_of_that_name_that_is_not_ours_is_left_alone(world):
    account = world.account
    account.create_folder("Snoozed")
    account.append(letter("another program's"), "Snoozed")
    agent = await with_mail(world, "one", "two")
    await agent.snooze_messages(query="one", expect=1, until="tomorrow")
    with pytest.raises(ToolError, match="Call snooze_messages"):
        await agent.move_messages(query="two", expect=1, to="Snoozed mail")
    assert where(account) == {"another program's": "Snoozed", "one": "Snoozed mail", "two": "INBOX"}


async def test_the_providers_own_snooze_folder_is_not_used(world, faulty):
    world.account.create_folder("Snoozed")
    faulty.rewrite(rb'(\* LIST \()(.*"/" Snoozed\r)', rb"\1\\Snoozed \2")
    faulty.answer('UID MOVE .* "Snoozed"', "TAG NO Permission denied")
    agent = await with_mail(world, "one", imap=faulty.server.url("imap"), plain_text=True)
    assert (await agent.snooze_messages(query="one", expect=1, until="tomorrow"))["changed"] == 1
    assert where(world.account) == {"one": "Snoozed mail"}


async def test_mail_leaves_our_folder_although_the_owner_has_a_copy_in_the_inbox(world):
    account, agent = world.account, await with_mail(world, "one")
    await agent.snooze_messages(query="in:inbox", expect=1, until="Monday")
    account.copy(*account.flags("Snoozed"), "INBOX", "Snoozed")
    await agent.find("in:inbox")
    assert await snoozed(agent) == ["one"]
    await time_passes(world.db)
    await has_said(agent, "brought 1 message back from snooze")
    assert (subjects(account, "Snoozed"), subjects(account, "INBOX")) == ([], ["one", "one"])

    account.copy(min(account.flags()), "Snoozed")  # with no time to return
    await in_inbox(world, "one", "one", "one")
