"""The command line when several people share the server."""

import asyncio
import json
import re
from functools import partial

import pytest

from mailmcp.admin import people
from tests.outbox.steps import configure
from tests.proof import shell
from tests.servers.dovecot import letter


@pytest.fixture
def run(cli):
    return partial(asyncio.to_thread, cli)


async def test_commands_act_for_the_person_named_and_token_names_are_each_ones_own(world, run):
    ann = await people.add(world.installation, "Ann")
    world.account.fill([letter("Shared")])
    his, hers = await world.connect(), await world.connect(person_id=ann.id)  # one address, for both
    for person, mailbox in [((), his), (("--person", "ann"), hers)]:
        agent = await world.agent(token=(await run("token", "create", "laptop", *person)).stdout.strip())
        assert [each["mailbox"] for each in (await agent.list_mailboxes())["mailboxes"]] == [mailbox.handle]
        assert len(await agent.search("shared")) == 1
    assert "empty" in (await run("token", "create", "x", "--person", " ", status=1)).stderr
    assert "already called" in (await run("person", "add", "ANN", status=1)).stderr

    await run("token", "revoke", "laptop", "--person", "Ann")
    listed = json.loads((await run("person", "list", "--json")).stdout)
    assert [(each["name"], each["agents"]) for each in listed] == [("owner", 1), ("Ann", 0)]


@pytest.mark.both_databases
async def test_a_command_acts_for_whoever_has_what_it_names(household, run):
    first, ann = household
    for member in household:
        assert member.secret in (await run("mailbox", "show", member.handles["address"].upper())).stdout
    hers = ann.handles
    for *command, kind in [
        ("mailbox", "show", "mailbox"),
        ("outbox", "show", "draft"),
        ("changes", "show", "change"),
        ("rule", "show", "rule"),
    ]:
        shown = (await run(*command, hers[kind])).stdout
        assert ann.secret in shown and first.secret not in shown
        refused = await run(*command, hers[kind], "--person", "owner", status=1)
        assert ann.secret not in refused.stdout + refused.stderr

    await run("mailbox", "set", hers["address"], "--files-sent")
    assert "Put back 1" in (await run("undo", hers["change"])).stdout
    assert "Brought back 1" in (await run("snoozed", "wake", hers["snoozed"])).stdout
    await run("outbox", "reject", hers["draft"])
    assert "Nothing is waiting" in (await run("outbox", "list", "--person", "Ann")).stdout
    assert first.handles["draft"] in (await run("outbox", "list")).stdout


async def test_a_mailbox_that_is_nobodys_or_several_peoples_gets_a_clear_answer(world, run):
    assert "No mailbox is called" in (await run("mailbox", "show", "typo@example.org", status=1)).stderr
    for name in ("Ann", "Bob"):
        await world.connect(person_id=(await people.add(world.installation, name)).id)
    address = world.account.address
    assert "No mailbox is called" in (await run("mailbox", "show", "typo@example.org", status=1)).stderr
    assert "Several people" in (await run("mailbox", "show", address, status=1)).stderr
    assert "Say whose" in (await run("mailbox", "show", address, "--person", "owner", status=1)).stderr
    assert address in (await run("mailbox", "show", address, "--person", "bob")).stdout


async def test_the_lists_and_switches_work_for_a_second_person(household, run):
    first, ann = household
    hers = ann.handles

    async def says(*arguments):
        done = await run(*arguments, "--person", "Ann")
        assert first.secret not in done.stdout
        return done.stdout + done.stderr

    assert hers["snoozed"] in await says("snoozed", "list")
    assert "older changes" in await says("changes", "list", "--limit", 1)
    shown = json.loads(await says("changes", "show", hers["change"], "--json"))
    assert [each["subject"] for each in shown["mail"]] == [ann.secret]

    added = await says("rule", "add", "from:news@example.org", "--read", "--mailbox", hers["address"])
    assert "number 1" in await says("rule", "order", re.search(r"rul_\w+", added)[0], 1)

    await says("token", "pause", ann.secret)
    assert json.loads(await says("token", "show", ann.secret, "--json"))["paused"]
    await says("token", "resume", ann.secret)
    assert await ann.agent.search(ann.secret)


@pytest.mark.parametrize("read_only", [False, True])
async def test_removing_a_person_puts_their_mail_back_or_says_that_it_could_not(world, read_only):
    ann = await people.add(world.installation, "Ann")
    world.account.fill([letter("Sleepy")])
    mailbox = await world.connect(person_id=ann.id)
    agent = await world.agent(token=await world.token(person_id=ann.id))
    await agent.snooze_messages(query="sleepy", expect=1, until="in 3 days")
    if read_only:
        await configure(world, mailbox, read_only=True)
    removed, said = await shell.run("person", "remove", "Ann", "--yes")
    assert removed and ("did not take its mail back" in said) == read_only
    assert len(world.account.messages("Snoozed" if read_only else "INBOX")) == 1


async def test_the_command_renames_and_lists_people(world, run):
    await run("person", "add", "Ann")
    await run("person", "invite", "Ann")
    assert "Nothing to change" in (await run("person", "set", "Ann", status=1)).stderr
    assert "already called" in (await run("person", "set", "Ann", "--name", "OWNER", status=1)).stderr
    await run("person", "set", "Ann", "--name", "Anna", "--timezone", "Atlantis", status=1)
    await run("person", "set", "ann", "--name", " Anna  Lee", "--timezone", "tokyo")
    listed = json.loads((await run("person", "list", "--json")).stdout)
    assert [(each["name"], each["timezone"]) for each in listed] == [
        ("owner", "Europe/Kyiv"),
        ("Anna Lee", "Asia/Tokyo"),
    ]
    assert "no password, link open until" in (await run("person", "list")).stdout
