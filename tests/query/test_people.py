"""Finding contacts, and the mail that waits for an answer."""

import time

import pytest

from mailmcp.mail.search.contacts import find_contacts
from mailmcp.store.search import contacts
from tests.query.stored import ME, Stored
from tests.servers.dovecot import letter
from tests.world import ToolError

DAY = 86_400


def days_ago(days):
    return int(time.time()) - days * DAY


@pytest.mark.both_databases
async def test_who_waits_for_my_answer_and_who_owes_me_one(world):
    account, me = world.account, world.account.address

    def thread(subject, *steps):
        for number, (folder, headers) in enumerate(steps):
            ours = folder in ("Sent", "Drafts")
            fields = {"sender": me, "to": "ann@example.org"} if ours else {"to": me}
            fields |= {"message_id": f"<{subject}.{number}@x>"}
            fields |= {"in_reply_to": f"<{subject}.{number - 1}@x>"} if number else {}
            fields |= headers
            flags = fields.pop("flags", "")
            account.append(letter(f"{subject} {number}", date=days_ago(9 - number), **fields), folder, flags)

    theirs, mine = ("INBOX", {}), ("Sent", {})
    listed = ("INBOX", {"list_id": "<talk.example.org>"})
    robot = ("INBOX", {"auto_submitted": "auto-replied"})
    thread("asked", theirs)
    thread("nagged", theirs, theirs)
    thread("drafted", theirs, ("Drafts", {}))
    thread("returned", mine, ("Archive", {}))
    thread("replied", theirs, mine)
    thread("chased", mine, mine)
    thread("away", mine, robot)
    thread("marked", ("INBOX", {"flags": "\\Answered"}))
    thread("copied", ("INBOX", {"to": "bo@example.org", "cc": me}))
    thread("receipt", robot)
    thread("list", listed, mine)
    thread("junk", ("Junk", {}))
    thread("note", ("Sent", {"to": me}))
    forward, colleague = ("Sent", {"to": "bo@example.org"}), ("INBOX", {"sender": "bo@example.org"})
    form = ("INBOX", {"sender": "noreply@site.example", "reply_to": "kim@mail.example"})
    thread("vacation", mine, ("INBOX", {"x_autorespond": "Away"}))
    thread("forwarded", theirs, forward)
    thread("consulted", theirs, forward, colleague, forward)
    thread("settled", theirs, forward, colleague, mine)
    thread("group", theirs, colleague)
    thread("form", form)
    thread("own-form", ("INBOX", {"sender": me, "reply_to": "kim@mail.example"}))
    thread("served", form, ("Sent", {"to": "Kim@mail.example"}))
    thread("gym", ("INBOX", {"sender": "reminders@gym.example"}))
    await world.connect()
    agent = await world.agent()

    waiting, owing = await agent.search("is:unanswered"), await agent.search("is:awaiting")

    assert {found["subject"] for found in waiting} == {
        *("asked 0", "nagged 1", "drafted 0", "returned 1", "forwarded 0", "consulted 0", "settled 2"),
        *("group 1", "form 0", "own-form 0"),
    }
    assert {found["subject"] for found in owing} == {
        *("replied 1", "chased 1", "away 0", "vacation 0"),
        *("forwarded 1", "consulted 3", "settled 3", "served 1"),
    }
    assert agent.calls == 2
    assert (await agent.count_messages(query="is:unanswered OR is:awaiting"))["total"] == 18
    bulk = {found["subject"] for found in await agent.search("is:bulk")}
    assert bulk == {"away 1", "vacation 1", "receipt 0", "list 0", "gym 0"}
    # A reply in a folder that the grant does not see stays unseen.
    inbox_only = await world.agent(folders=["inbox"])
    assert len(await inbox_only.search("is:unanswered subject:replied")) == 1


@pytest.mark.both_databases
async def test_write_to_olena(world):
    account, me = world.account, world.account.address
    account.fill(
        [letter(sender=me, to="Olena Old <old@example.org>", date=days_ago(900)) for _ in "12345"], "Sent"
    )
    account.fill([letter(sender=me, to="OK@example.org", date=days_ago(days)) for days in (3, 9)], "Sent")
    account.fill([letter(sender="Olena Koval <ok@example.org>", to=me, date=days_ago(2))])
    account.fill([letter(sender="Olena at Shop <olena@shop.example>", to=me) for _ in range(9)])
    account.fill([letter(sender=me, to="Olena Koval <forged@thief.example>") for _ in range(9)])
    account.fill([letter(sender="Olena <olena@junk.example>", to=me)], "Junk")
    mailbox = await world.connect()
    agent = await world.agent()

    found = (await agent.find_contacts(query="olena"))["contacts"]
    draft = await agent.create_draft(
        mailbox=mailbox.handle, to=[found[0]["address"]], subject="Hi", body="Hi"
    )
    await agent.send_draft(draft=draft["draft"], revision=draft["revision"])

    assert agent.calls == 3
    assert [(one["name"], one["address"], one["sent"], one["received"]) for one in found] == [
        ("Olena Koval", "ok@example.org", 2, 1),
        ("Olena Old", "old@example.org", 5, 0),
        ("Olena at Shop", "olena@shop.example", 0, 9),
        ("Olena Koval", "forged@thief.example", 0, 0),
    ]
    await agent.settled(draft["draft"], "sent")
    assert [mail.recipients for mail in world.smtp.received] == [["ok@example.org"]]

    asked = ["Ok@Example.org", "forged@thief.example", "olena@shop.example", "New@example.org"]
    assert await world.db.read(contacts.never_written_to, [mailbox.id], asked) == set(asked[1:])


@pytest.mark.both_databases
async def test_a_contact_is_found_by_the_start_of_any_word_in_any_script(world):
    people = ["Олена Їжак <a@one.example>", "José Núñez <b.smith@two.example>", "山田太郎 <c@three.example>"]
    world.account.fill(letter(sender=sender, to=world.account.address) for sender in people)
    await world.connect()
    agent = await world.agent()

    expected = {"ЇЖ": "a", "nun jo": "b", "smi": "b", "b.smith@tw": "b", "太郎": "c", "山": "c", "лена": ""}
    for query, initial in expected.items():
        found = (await agent.find_contacts(query=query))["contacts"]
        assert "".join(one["address"][0] for one in found) == initial, query
    with pytest.raises(ToolError, match="no letters or digits"):
        await agent.find_contacts(query="%_")


@pytest.mark.both_databases
async def test_an_address_that_only_takes_requests_to_leave_a_list_is_no_contact(installation):
    stored = await Stored.mailbox(installation)
    await stored.add([letter("Your order", sender="help@shop.example")])
    sent = {
        "u-81f3@mail.shop.example": "unsubscribe",
        "talk-leave@lists.example": "bye",
        "7f3a@unsub.mailer.example": "7f3a9c",
        "help@shop.example": "Unsubscribe",
        "boss@example.org": "Leave",
    }
    await stored.add([letter(subject, sender=ME, to=to) for to, subject in sent.items()], "sent")
    found = await find_contacts(await stored.caller(), "")
    assert {each.address for each in found.contacts} == {"help@shop.example", "boss@example.org"}
