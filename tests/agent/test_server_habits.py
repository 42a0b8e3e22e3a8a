"""What agents and owners are told, where an IMAP server has habits of its own."""

import re

import pytest
from sqlalchemy import select, update

from mailmcp.admin.doctor import mailbox_checks
from mailmcp.remote.providers import presets
from mailmcp.remote.servers import Server
from mailmcp.store.accounts import mailboxes
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.tables.mirror import contents, messages
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from mailmcp.worker.sync import not_mail
from tests.agent.test_move_guards import connect_gmail
from tests.owner.conftest import browser  # noqa: F401
from tests.servers.dovecot import letter
from tests.servers.gmail import ALL
from tests.servers.microsoft import stub
from tests.waiting import eventually
from tests.world import ToolError


async def mailbox_with(agent, words):
    """The mailbox as the agent sees it, once its problem has these words, or once it has none."""

    async def told():
        [found] = (await agent.list_mailboxes())["mailboxes"]
        return found if (words in found.get("problem", "") if words else "problem" not in found) else None

    return await eventually(told)


async def test_a_hidden_all_mail_is_named_and_no_label_stands_in_for_it(world, gmail, browser):  # noqa: F811
    mail = gmail.deliver(letter("new"))
    gmail.deliver(letter("archived"), [])
    mailbox, agent = await connect_gmail(world, gmail), await world.agent()
    gmail.hidden.add(ALL)
    await jobs.ask(world.db, mailbox, Refresh())
    assert not (await mailbox_with(agent, "Show in IMAP"))["synced"]
    assert "hides some mail" in (await agent.search_messages(query="archived"))["incomplete"]
    move = {"messages": [(await agent.find("new"))["message"]], "to": "archive"}
    with pytest.raises(ToolError, match="Show in IMAP"):
        await agent.move_messages(**move)
    assert mail.labels == {"\\Inbox"} and "CREATE" not in gmail.commands
    assert "Show in IMAP" in (await browser.open("/")).text
    now = await world.db.read(mailboxes.get, mailbox.id)
    assert "Show in IMAP" in [each async for each in mailbox_checks.examine(world.installation, now)][-1].text

    gmail.hidden.clear()
    await jobs.ask(world.db, mailbox, Refresh())
    await mailbox_with(agent, "")
    await agent.find("archived")
    assert (await agent.move_messages(**move))["changed"] == 1 and not mail.labels


async def test_a_throttled_account_says_that_it_is_slow_and_finishes_the_work(world, gmail, monkeypatch):
    mail = gmail.deliver(letter("new"))
    await connect_gmail(world, gmail)
    agent = await world.agent()
    move = {"messages": [(await agent.find("new"))["message"]], "to": "archive"}
    async with world.stopped():  # A worker that has just connected is many commands from its first job.
        gmail.throttled, gmail.stalled = True, {"EXAMINE"}
    await mailbox_with(agent, "it is slow")

    monkeypatch.setattr(jobs, "START_SECONDS", 0.1)
    with pytest.raises(ToolError, match=r"is slow.*chg_\w+, and will be finished") as told:
        await agent.move_messages(**move)
    gmail.throttled, gmail.stalled = False, set()
    await agent.find("in:archive")
    assert not mail.labels
    await mailbox_with(agent, "")

    monkeypatch.setattr(jobs, "START_SECONDS", 60)
    await agent.undo_change(change=re.search(r"chg_\w+", str(told.value))[0])
    assert mail.labels == {"\\Inbox"}


async def left_out(agent):
    return {each["name"] for each in (await agent.list_folders())["folders"] if each.get("mirrored") is False}


async def test_folders_of_appointments_and_contacts_are_known_by_their_items(world, monkeypatch):
    account = world.account
    account.fill([stub(n) for n in range(60)], "Kalender")
    account.fill([stub(100)], "Kontakte")
    account.create_folder("Aufgaben")
    account.fill([stub(101)])  # a damaged mail
    account.fill([letter("to do"), stub(102)], "Tasks")
    account.fill([b"Received: by mx.example.com\r\n" + stub(103)], "Imitation")
    mailbox, agent = await world.connect(), await world.agent()
    assert await left_out(agent) == {"Kalender", "Kontakte"}
    found = await agent.search("")
    assert len(found) == 4
    with pytest.raises(ToolError, match="left out"):
        await agent.move_messages(messages=[found[0]["message"]], to="Kalender")
    with pytest.raises(ToolError, match="left out"):
        await agent.delete_folder(name="Kontakte")

    account.append(stub(104), "Aufgaben")
    await world.restart()
    await jobs.ask(world.db, mailbox, Refresh())

    async def all_three():
        return await left_out(agent) == {"Kalender", "Kontakte", "Aufgaben"}

    await eventually(all_three)
    assert len(await agent.search("")) == 4

    monkeypatch.setattr(not_mail, "RECHECK_SECONDS", 0)
    account.append(letter("mail after all"), "Kontakte")
    await jobs.ask(world.db, mailbox, Refresh())
    await agent.find("subject:after")
    assert await left_out(agent) == {"Kalender", "Aufgaben"}


async def test_appointments_that_an_earlier_release_mirrored_leave_the_mirror(world, monkeypatch):
    world.account.fill([stub(1), stub(2)], "Calendrier")
    with monkeypatch.context() as earlier:
        earlier.setattr(not_mail, "_is_notice", lambda item: False)
        await world.connect()
    agent = await world.agent()
    assert len(await agent.search("")) == 2
    async with world.stopped():
        await world.db.write(lambda tx: tx.execute(update(messages).values(version=1000)))
    await eventually(lambda: left_out(agent))
    assert await agent.search("") == []


def stamped(subject, *stamps, sender="News <news@shop.example>"):
    leave = {
        "list_unsubscribe": "<https://shop.example/u>",
        "list_unsubscribe_post": "List-Unsubscribe=One-Click",
    }
    top = "".join(f"Authentication-Results: {each}\r\n" for each in stamps)
    return top.encode() + letter(subject, sender=sender, **leave)


@pytest.mark.parametrize(
    ("earlier", "preset", "believed"),
    [
        (["mx1.in.home.example", "mx2.in.home.example"] * 4 + ["other.example"], None, {"own"}),
        ([None] * 8 + ["forged.example"], None, set()),
        (["forged.example"] * 9, "imap.gmail.com", {"gmail"}),
        (["mx1.in.home.example"] * 3, None, set()),
        (["forged.example"] * 9, "outlook.office365.com", {"nameless"}),
    ],
    ids=["learnt", "the provider writes none", "preset", "too little mail to tell", "Microsoft"],
)
async def test_the_name_in_authentication_results_needs_no_flag(
    world, monkeypatch, earlier, preset, believed
):
    if preset:
        known = presets.for_server(Server(preset, 993))
        monkeypatch.setattr(presets, "for_server", lambda server: known)
    for number, name in enumerate(earlier):
        stamps = [f"{name}; dkim=pass"] if name else []
        world.account.append(stamped("earlier", *stamps, sender=f"a@sender{number}.example"))
    await world.connect()
    names = {"own": "mx3.in.home.example", "gmail": "mx.google.com", "forged": "forged.example"}
    names |= {"neighbour": "web.home.example", "nameless": "spf=pass"}
    for subject, name in names.items():
        world.account.append(stamped(subject, f"{name}; dkim=pass"))
    world.account.append(stamped("failed", "renamed.example; dmarc=fail", "mx1.in.home.example; dmarc=pass"))
    await (await world.agent()).find("subject:failed")
    stored = await world.db.read(lambda tx: tx.scalars(select(contents.c.packed)).all())
    read = {each.subject: each for each in map(unpack, stored)}
    assert {subject for subject in names if read[subject].one_click} == believed
    assert "dmarc_failed" in [each.code for each in read["failed"].warnings]
