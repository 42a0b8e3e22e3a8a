"""A rule follows its folders when they are renamed."""

from datetime import UTC, datetime

import pytest

from mailmcp.query.language import parser
from mailmcp.store.rules import rules as stored
from tests.agent.rules.steps import NEWS, approved, news, settled, subjects, where
from tests.servers.dovecot import letter


async def test_a_rule_follows_its_folders_when_a_mail_program_renames_them(world, owner):
    account = world.account
    for name in ("Lists", "Kept"):
        account.create_folder(name)
        account.append(letter(f"in {name}"), name)
    mailbox = await world.connect()
    agent = await world.agent()
    await approved(owner, agent, query="in:(lists OR inbox) subject:lists", move_to="Kept")
    account.rename_folder("Lists", "Mailing lists")
    account.rename_folder("Kept", "Saved")
    await settled(world, mailbox)
    (listed,) = (await agent.list_rules())["rules"]
    assert (listed["query"], listed["move_to"]) == ('in:("Mailing lists" OR inbox) subject:lists', "Saved")
    account.append(letter("new in lists"), "Mailing lists")
    await settled(world, mailbox)
    assert where(account)["new in lists"][0] == "Saved"

    account.delete_folder("Saved")
    await settled(world, mailbox)
    assert "is gone" in (await agent.list_rules())["rules"][0]["problem"]


async def test_a_rule_follows_an_empty_folder_whatever_became_of_other_rules_queries(world, owner):
    account = world.account
    for name in ("Lists", "Kept"):
        account.create_folder(name)
    mailbox, agent = await world.connect(), await world.agent()
    for query in ("subject:dated", "subject:broken", f"from:{NEWS}"):
        await approved(owner, agent, query=query, move_to="Kept")

    def made_long_ago(tx):
        dated, broken, _ = stored.of(tx, [mailbox.id])
        last_june = datetime(2025, 6, 10, tzinfo=UTC).timestamp()
        stored.change(tx, dated, query='in:Lists after:"Thursday 2 January"', created=last_june)
        stored.change(tx, broken, query="in:Lists (no longer read")

    await world.db.write(made_long_ago)
    account.rename_folder("Lists", "Mailing lists")
    account.rename_folder("Kept", "Saved")
    account.append(news("sale"))
    await settled(world, mailbox)
    dated, broken, working = (await agent.list_rules())["rules"]
    assert (dated["query"], dated.get("problem")) == ('in:"Mailing lists" after:"Thursday 2 January"', None)
    assert "never closed" in broken["problem"]
    assert (working["move_to"], subjects(account, "Saved")) == ("Saved", ["sale"])
    assert (await agent.list_mailboxes())["mailboxes"][0]["state"] == "ready"


@pytest.mark.parametrize("name", ["Two words", 'A "quoted" one', "OR", "a) OR (b", "Проєкти/2026"])
def test_a_new_name_in_a_query_stays_a_name(name):
    query = parser.read("-in:old label:'old' old").with_names(lambda leaf: name)
    left_out, label, word = parser.parse(query).parts
    assert (left_out.part.name, label.name, word.typed) == (name, name, "old")
