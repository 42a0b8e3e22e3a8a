"""Rules act once on mail that arrives, within what their maker may do, and never against the owner."""

import time

import pytest

from mailmcp.admin import agents, changes, rules
from mailmcp.errors import Invalid
from mailmcp.store.auth.grants import READ, SCOPES, Access
from mailmcp.store.search import contacts
from tests.agent.rules.steps import NEWS, approved, news, settled, subjects, uid_of, where
from tests.agent.test_move_guards import connect_gmail
from tests.servers.dovecot import letter
from tests.servers.gmail import ALL
from tests.waiting import eventually
from tests.world import ToolError


@pytest.mark.both_databases
async def test_a_rule_waits_then_acts_on_arrivals_and_each_run_can_be_undone(world, owner):
    account = world.account
    account.fill([news("old")])
    mailbox = await world.connect()
    agent, other = await world.agent(), await world.agent()
    terms = {"query": f"from:{NEWS}", "move_to": "archive", "read": True, "add_labels": ["shop"]}
    made = await agent.create_rule(**terms)
    assert made["state"] == "awaiting_approval"
    assert made["approval_url"] == f"{world.url}/rules/{made['rule']}"
    assert await agent.create_rule(**terms | {"query": f" from:{NEWS} ", "move_to": "ARCHIVE"}) == made
    account.append(news("while waiting"))
    await settled(world, mailbox)

    assert await approved(owner, agent, **terms) == made["rule"]
    account.append(news("caught"))
    account.append(letter("from a friend"))
    await settled(world, mailbox)
    untouched = dict.fromkeys(["old", "while waiting", "from a friend"], ("INBOX", set()))
    assert where(account) == untouched | {"caught": ("Archive", {"\\Seen", "shop"})}

    run, making = (await agent.list_changes())["changes"]
    assert making["summary"].startswith("made the rule “")
    assert run["summary"].startswith("moved 1 message from Inbox to Archive")
    assert ", by the rule “" in run["summary"]
    assert [each.change for each in (await rules.show(owner, made["rule"])).runs] == [run["change"]]
    await changes.undo(owner, run["change"])
    await settled(world, mailbox)
    assert where(account)["caught"] == ("INBOX", set())

    assert (await other.list_rules())["rules"] == []
    with pytest.raises(ToolError, match="no such rule"):
        await other.delete_rule(rule=made["rule"])
    assert [each["state"] for each in (await agent.list_rules())["rules"]] == ["active"]
    assert (await agent.delete_rule(rule=made["rule"]))["query"] == terms["query"]
    account.append(news("afterwards"))
    await settled(world, mailbox)
    assert where(account)["afterwards"] == ("INBOX", set())


@pytest.mark.parametrize(("database", "server"), [("sqlite", "dovecot"), ("postgres", "bare_dovecot")])
async def test_only_mail_that_arrives_is_caught_and_what_the_owner_moves_back_stays(
    world, owner, request, server
):
    account = request.getfixturevalue(server).account()
    names = ["Shop", "Lists", "Private", *({"Sent", "Drafts"} - set(account.folders()))]
    folder = {name: account.dovecot.prefix + name for name in [*names, "Sent", "Drafts"]}
    for name in names:
        account.create_folder(folder[name])
    last_week = time.time() - 7 * 86400
    account.append(news("filed long ago"), folder["Lists"], arrived=last_week)
    account.append(news("never mirrored"), folder["Private"], arrived=last_week)
    mailbox = await world.connect(account, exclude_folders=[folder["Private"]])
    await rules.add(owner, "", f"from:{NEWS}", "Shop")
    await rules.add(owner, "", "in:anywhere subject:mine", flagged=True)

    rewritten = news("rewritten", message_id="<same@shop.example>")
    for raw in (news("moved back"), rewritten):
        account.append(raw)
    await settled(world, mailbox)
    assert subjects(account, folder["Shop"]) == ["moved back", "rewritten"]

    account.move(uid_of(account, "moved back"), "INBOX", folder["Shop"])
    account.delete(uid_of(account, "rewritten"), folder["Shop"])
    account.append(b"X-Moved-By: a mail program\r\n" + rewritten)
    account.append(news("same id", message_id="<same@shop.example>"))
    account.move(uid_of(account, "filed long ago"), "INBOX", folder["Lists"])
    account.move(uid_of(account, "never mirrored"), "INBOX", folder["Private"])
    account.append(news("out of private"), folder["Private"])
    await settled(world, mailbox)
    account.move(uid_of(account, "out of private"), "INBOX", folder["Private"])
    account.append(news("filed before we looked"), folder["Lists"])
    account.append(news("mine, sent"), folder["Sent"])
    account.append(news("mine, begun"), folder["Drafts"], "\\Draft")
    account.append(letter("mine, by the server's filter"), folder["Lists"])
    await settled(world, mailbox)
    stay = ["filed long ago", "moved back", "never mirrored", "out of private", "rewritten"]
    assert subjects(account, "INBOX") == stay
    assert subjects(account, folder["Shop"]) == ["same id"]
    assert [name for name, (_, flags) in where(account).items() if "\\Flagged" in flags] == [
        "mine, by the server's filter"
    ]

    # While mailmcp is down, mail arrives and the server gives the inbox new UIDs.
    listener = world._listener.dup()
    await world.stop()
    account.append(news("while down"))
    account.renumber()
    world._listener = listener
    await world.restart()
    await eventually(lambda: subjects(account, folder["Shop"]) == ["same id", "while down"])
    await settled(world, mailbox)
    assert subjects(account, "INBOX") == stay


async def test_the_earlier_rule_decides_and_no_rule_sets_off_another(world, owner):
    account = world.account
    for name in ("A", "B"):
        account.create_folder(name)
    mailbox = await world.connect()
    await rules.add(owner, "", "subject:note", "A", read=True)
    second = await rules.add(owner, "", "subject:note", "B", read=False, flagged=True)
    await rules.add(owner, "", "in:A OR in:B OR is:flagged OR is:read", "inbox", add_labels=["chained"])
    account.append(letter("note 1"))
    await settled(world, mailbox)
    await rules.place(owner, second, 1)
    account.append(letter("note 2"))
    await settled(world, mailbox)
    assert where(account) == {"note 1": ("A", {"\\Seen", "\\Flagged"}), "note 2": ("B", {"\\Flagged"})}
    assert sum(bool(each.rule) for each in (await changes.newest(owner)).changes) == 3


@pytest.mark.both_databases
async def test_a_rule_has_only_the_rights_that_its_maker_has_now(world, owner, dovecot):
    account = world.account
    mailbox, another = await world.connect(), await world.connect(dovecot.account())
    agent = await world.agent()
    handle = await approved(owner, agent, mailbox=mailbox.handle, query="note", move_to="archive")
    grant = (await agents.named(owner, "agent 1")).grant.id

    async def runs(subject):
        account.append(letter(f"note {subject}"))
        await settled(world, mailbox)
        entry = (await rules.show(owner, handle)).entry
        moved = where(account)[f"note {subject}"][0] == "Archive"
        assert (entry.state, bool(entry.problem)) == (("active", False) if moved else ("stopped", True))
        return moved

    await agents.set_paused(owner, grant, True)
    assert not await runs("paused")
    await agents.set_paused(owner, grant, False)
    narrowed = [
        Access([READ]),
        Access(SCOPES, [another.id]),
        Access(SCOPES, None, ["inbox"]),
        Access(SCOPES, None, ["archive"]),
    ]
    for number, access in enumerate(narrowed):
        await agents.set_access(owner, grant, access)
        assert not await runs(number), access
    await agents.set_access(owner, grant, Access(SCOPES, [mailbox.id], ["inbox", "archive"]))
    assert await runs("enough")
    await agents.revoke(owner, grant)
    assert not await runs("revoked")
    assert subjects(account, "Archive") == ["note enough"]


async def test_approved_rules_trash_unasked_and_make_no_stranger_known(world, owner):
    account = world.account
    mailbox = await world.connect(trash_per_day=3)
    agent = await world.agent()
    await approved(owner, agent, query="subject:offer", move_to="trash")
    await rules.add(owner, "", "subject:spam", "junk", read=True)
    await approved(owner, agent, query="subject:forged", move_to="sent")
    account.append(letter("offer 0"))
    await settled(world, mailbox)
    forged = letter("forged", sender=account.address, to="stranger@example.org")
    account.fill([letter("offer 1"), *(letter(f"spam {n}") for n in range(3)), forged])
    await settled(world, mailbox)

    assert len(subjects(account, "Trash") + subjects(account, "Junk")) == 5
    assert (await agent.move_messages(query="in:junk", expect=3, to="trash"))["changed"] == 3
    assert subjects(account, "Sent") == ["forged"]
    assert await world.db.read(contacts.never_written_to, [mailbox.id], ["stranger@example.org"])


async def test_on_gmail_a_rule_labels_and_archives_whichever_folder_shows_the_mail_first(world, owner, gmail):
    gmail.deliver(letter("first"), ["Work"])
    mailbox = await connect_gmail(world, gmail)
    await rules.add(owner, "", f"from:{NEWS}", "archive", read=True, add_labels=["Shop news"])
    await rules.add(owner, "", "subject:blocked", "trash", add_labels=["Work"])
    with pytest.raises(Invalid, match="own labels"):
        await rules.add(owner, "", "subject:note", "archive", add_labels=[ALL])
    with gmail.lock:
        caught = [gmail.deliver(news(f"news {n}"), ["\\Inbox", *["Work"] * n]) for n in range(2)]
        blocked = gmail.deliver(letter("blocked"))
        left = [
            gmail.deliver(news(f"left {n}"), on) for n, on in enumerate([["\\Sent", "\\Inbox"], ["Work"]])
        ]
    await settled(world, mailbox)
    assert [each.labels for each in caught] == [{"Shop news"}, {"Shop news", "Work"}]
    assert "\\Trash" in blocked.labels
    assert [each.labels for each in left] == [{"\\Sent", "\\Inbox"}, {"Work"}]

    gmail.change(caught[0], add=["\\Inbox"])
    await settled(world, mailbox)
    assert caught[0].labels == {"Shop news", "\\Inbox"}
    for run in (await changes.newest(owner)).changes:
        await changes.undo(owner, run.change)
    assert [each.labels for each in (*caught, blocked)] == [{"\\Inbox"}, {"\\Inbox", "Work"}, {"\\Inbox"}]
    assert [each.flags for each in caught] == [set(), set()]
