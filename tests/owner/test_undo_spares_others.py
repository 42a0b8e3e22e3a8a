"""Undo takes back one actor's work, and says truly what it did and what stays."""

import pytest

from mailmcp.admin import changes, rules
from mailmcp.auth import tokens
from mailmcp.store.auth import grants
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from tests.agent.test_folder_changes import own_folders, undo_all
from tests.agent.test_selections import where
from tests.agent.test_snoozing import sentences
from tests.outbox.steps import mails, send
from tests.proof import shell
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import words


async def two_agents(world, *subjects):
    for subject in subjects:
        world.account.append(letter(subject))
    await world.connect()
    a, b = await world.agent(), await world.agent()
    return a, b, {hit["subject"]: [hit["message"]] for hit in await a.search()}


async def refresh(world):
    await jobs.ask(world.db, (await world.db.read(world.owner.mailboxes))[0], Refresh())


async def approved(world, agent, **terms):
    rule = (await agent.create_rule(**terms))["rule"]
    await rules.approve(world.owner, rule, (await rules.show(world.owner, rule)).entry.code)
    return rule


def notes(found):
    return {each.subject: each.note for each in found.left}


@pytest.mark.both_databases
async def test_later_work_stays_though_it_ends_in_the_same_state(world):
    account = world.account
    a, b, mail = await two_agents(world, "trashed", "flagged", "snoozed", "archived", "starred", "untouched")
    await a.move_messages(messages=mail["trashed"] + mail["untouched"], to="trash")
    await a.flag_messages(messages=mail["flagged"] + mail["starred"], flagged=True)
    await a.snooze_messages(messages=mail["snoozed"], until="in 3 days")
    await a.move_messages(messages=mail["archived"], to="archive")
    for to, flagged in (("inbox", False), ("trash", True)):
        await b.move_messages(messages=mail["trashed"], to=to)
        await b.flag_messages(messages=mail["flagged"], flagged=flagged)
        account.flag(5, "\\Flagged", on=flagged)
        await refresh(world)
    later = await b.snooze_messages(messages=mail["snoozed"], until="in 7 days")
    # Out and back between two polls.
    account.move(1, "INBOX", "Archive")
    account.move(max(account.flags()), "Archive")
    await refresh(world)

    preview = await changes.preview(world.owner, await changes.agents_named(world.owner, "agent 1"), 0)
    undone = await undo_all(world)
    assert (preview.messages, undone.changed, notes(preview)) == (1, 1, notes(undone))
    assert notes(undone).keys() == mail.keys() - {"untouched"} and "snoozed again" in notes(undone)["snoozed"]
    assert {subject: (folder, *flags) for (folder, _), (subject, flags) in account.everything().items()} == {
        "trashed": ("Trash",),
        "flagged": ("INBOX", "\\Flagged"),
        "starred": ("INBOX", "\\Flagged"),
        "snoozed": ("Snoozed",),
        "archived": ("Archive",),
        "untouched": ("INBOX",),
    }
    await b.undo_change(change=later["change"])
    assert (await undo_all(world)).changed and where(account)["snoozed"] == "INBOX"
    await changes.undo_since(world.owner, await changes.agents_named(world.owner, "agent 2"), 0)
    assert notes(await undo_all(world)).keys() == {"archived", "starred"}


async def test_mail_that_the_owner_has_answered_or_forwarded_stays_read(world):
    account, owners = world.account, ["answered", "forwarded", "replied to"]
    a, _, mail = await two_agents(world, *owners, "by the agent", "untouched")
    account.flag(5, "\\Answered")  # before the change
    await refresh(world)
    read = await a.flag_messages(query="in:inbox", expect=5, read=True)
    account.flag(1, "\\Answered")
    account.flag(2, "$Forwarded")
    parent = mails(account, "INBOX")[2]["Message-ID"]
    account.append(letter("Re: replied to", sender=account.address, in_reply_to=parent), "Sent")
    await send(a, await a.create_draft(message=mail["by the agent"][0], mode="reply", body="Yes."))
    await eventually(lambda: "\\Answered" in account.flags()[4])
    await refresh(world)

    undone = await a.undo_change(change=read["change"])
    assert {each["message"] for each in undone["failed"]} == {mail[each][0] for each in owners}
    assert ["\\Seen" in flags for flags in account.flags().values()] == [True, True, True, False, False]


async def test_rules_go_off_and_empty_folders_go(world):
    a, b, mail = await two_agents(world, "one", "two")
    for name in ("Bills", "Bills/2026", "Shared", "Ruled"):
        await a.create_folder(name=name)
    await approved(world, a, query="invoice", move_to="Bills")
    await a.move_messages(messages=mail["one"], to="Bills/2026")
    await b.move_messages(messages=mail["two"], to="Shared")
    theirs = await approved(world, b, query="news", move_to="Ruled")

    undone = await undo_all(world)
    assert (undone.what, own_folders(world.account)) == (
        "1 rule, 2 folders and 1 message",
        ["Ruled", "Shared"],
    )
    assert notes(undone) == {
        "The folder Shared": "It holds mail that stays.",
        "The folder Ruled": "A rule that stays uses it.",
    }
    assert [each.rule for each in await rules.every(world.owner)] == [theirs]
    await changes.undo(world.owner, undone.change)
    assert [(each.move_to, each.state) for each in await rules.every(world.owner)] == [
        ("Ruled", "active"),
        ("Bills", "active"),
    ]


async def test_anothers_folder_is_never_renamed_out_of_the_way(world):
    world.account.create_folder("Personal")
    a, b, _ = await two_agents(world)
    await a.rename_folder(name="Personal", to="Old")
    await b.create_folder(name="Personal")
    await approved(world, b, query="family", move_to="Personal")
    undone = await undo_all(world)
    assert (undone.what, list(notes(undone))) == ("", ["The folder Old"])
    assert own_folders(world.account) == ["Old", "Personal"]


async def test_mail_whose_folder_is_gone_returns_to_the_inbox_and_the_record_keeps_its_name(world):
    world.account.create_folder("Work")
    world.account.append(letter("one"), "Work")
    a, _, _ = await two_agents(world)
    moved = await a.move_messages(query="in:Work", expect=1, to="trash")
    world.account.delete_folder("Work")
    undone = await a.undo_change(change=moved["change"])
    assert (undone["changed"], undone["failed"], where(world.account)) == (1, [], {"one": "INBOX"})
    assert (await sentences(a))[1] == "moved 1 message from Work to Trash"


async def test_the_page_and_the_command_say_how_much_was_undone(world, browser):
    a, b, mail = await two_agents(world, "one", "two", "three")
    part = (await a.move_messages(messages=mail["one"] + mail["two"], to="trash"))["change"]
    none = (await a.move_messages(messages=mail["three"], to="trash"))["change"]
    await b.move_messages(messages=mail["two"], to="archive")
    await b.move_messages(messages=mail["three"], to="inbox")

    succeeded, said = await shell.run("undo", part)
    assert not succeeded and "Put back 1 message." in said and "Left alone: 1 message." in said
    succeeded, said = await shell.run("undo", none)
    assert succeeded and "There is nothing to undo." in said
    page = words(await browser.open(f"/changes/{part}"))
    assert "undone in part" in page and "It was moved again since" in page
    answer = await browser.submit(await browser.open(f"/changes/{none}"), "main form")
    told = words(await browser.follow(answer))
    assert "There was nothing to undo." in told and "Undone." not in told


async def test_a_deleted_rule_can_be_seen_and_only_the_owner_starts_it_again(world, browser):
    a, _, _ = await two_agents(world)
    rule = await approved(world, a, query="invoice", read=True)
    await a.delete_rule(rule=rule)
    assert await sentences(a) == ["deleted the rule “invoice”", "made the rule “invoice”"]
    assert "invoice" in words(await browser.open("/rules"))
    assert "approved the rule “invoice”" in words(await browser.open("/activity"))
    assert "Bring it back" in words(await browser.open(f"/rules/{rule}"))
    assert "invoice" in (await shell.run("rule", "list", "--deleted"))[1]
    assert [each.rule for each in await rules.deleted(world.owner)] == [rule]
    for _ in range(2):
        assert await rules.bring_back(world.owner, rule)
    assert [each.state for each in await rules.every(world.owner) + await rules.deleted(world.owner)] == [
        "active"
    ]

    await a.delete_rule(rule=rule)
    assert (await a.undo_change(change=(await a.list_changes())["changes"][0]["change"]))["rules"] == 1
    assert [each.state for each in await rules.every(world.owner)] == ["awaiting_approval"]


async def test_agents_of_one_name_are_told_apart(world):
    _, _, mail = await two_agents(world, "one", "two")
    for subject in mail:
        agent = await world.agent(token=await tokens.create(world.installation, "claude", grants.SCOPES))
        await agent.move_messages(messages=mail[subject], to="trash")
        await world.db.write(grants.revoke, (await changes.agents_named(world.owner, "claude"))[-1])
    assert [each.agent for each in (await changes.newest(world.owner)).changes] == ["claude #2", "claude #1"]
    assert len(await changes.agents_named(world.owner, "Claude")) == 2
    await changes.undo_since(world.owner, await changes.agents_named(world.owner, "claude #2"), 0)
    assert sorted(where(world.account).values()) == ["INBOX", "Trash"]
