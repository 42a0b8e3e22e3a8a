"""Choosing, changing, waiving and resetting the password that commands ask for."""

from dataclasses import replace

import pytest

from mailmcp.admin import outbox, people, webhook
from mailmcp.auth import guesses, owner
from mailmcp.errors import Invalid, Refused
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials
from mailmcp.store.auth import grants
from mailmcp.worker.credentials import unseal
from tests.owner.steps import held
from tests.people.conftest import SECRETS
from tests.proof.shell import ASKS, run
from tests.servers.dovecot import letter
from tests.terminal import Terminal
from tests.waiting import eventually
from tests.web.browsing import PASSWORD
from tests.world import ToolError, add_mailbox

NEW = "quite another password"


async def test_an_installation_without_a_password_asks_for_one_only_at_a_terminal(db):
    assert (await run("token", "create", "script"))[0]
    with Terminal("token", "create", "first") as terminal:
        terminal.choose_password()
        terminal.expect(r"eyJ\S+")
        assert terminal.finish() == 0
    with Terminal("token", "create", "second") as terminal:
        terminal.give_password("a wrong guess")
        terminal.expect("password --reset")
        assert terminal.finish() == 1
    assert [agent.grant.name for agent in await db.read(grants.agents)] == ["script", "first"]
    assert (await run("token", "create", "second", password=PASSWORD))[0]


async def test_trusting_the_shell_takes_the_password_and_ending_that_does_not(db):
    assert "No password is set" in (await run("password", "--trust-shell"))[1]
    await owner.set_password(db, PASSWORD)
    assert (await run("password", "--trust-shell", password=PASSWORD))[0]
    assert (await run("token", "create", "a"))[0]
    assert (await run("password", "--no-trust-shell"))[0]
    assert ASKS in (await run("token", "create", "b"))[1]


async def test_a_persons_password_opens_their_part_and_the_first_persons_opens_all(installation, db):
    ann = await people.add(installation, "Ann")
    await owner.set_password(db, PASSWORD)
    assert ASKS in (await run("password", "--person", "Ann", stdin=NEW))[1]
    assert (await run("password", "--person", "Ann", stdin=NEW, password=PASSWORD))[0]
    for name, password in [("own", NEW), ("first", PASSWORD)]:
        assert (await run("token", "create", name, "--person", "Ann", password=password))[0]
    for command in (
        "token create a",
        "person invite owner",
        "person add Eve",
        "password --trust-shell --person Ann",
    ):
        assert not (await run(*command.split(), password=NEW))[0]
    assert len(await db.read(ann.agents)) == 2


async def test_guesses_at_the_shell_are_limited_apart_from_those_on_the_pages(db, monkeypatch):
    monkeypatch.setattr(guesses, "window_end", lambda *_: 2**40)
    monkeypatch.setattr(guesses, "IN_ALL", 0)
    await owner.set_password(db, PASSWORD)
    await owner.check_at_shell(db, PASSWORD, 1)
    for _ in range(guesses.PER_SOURCE):
        with pytest.raises(Invalid):
            await owner.check_at_shell(db, "a wrong guess", 1)
    with pytest.raises(Refused):
        await owner.check_at_shell(db, PASSWORD, 1)


@pytest.mark.both_databases
async def test_a_reset_erases_the_logins_and_tells_the_webhook(world, dovecot, hook):
    async def logins():
        stored = await world.db.read(mailboxes.every)
        return [
            (each.state == "needs_sign_in", unseal(world.installation.vault, each) == Credentials())
            for each in stored
        ]

    world.account.fill([letter("Lunch")])
    await world.connect()
    ann = await people.add(world.installation, "Ann")
    await add_mailbox(world.installation, dovecot.account(), world.smtp, ann.id)
    agent = await world.agent()
    message = (await agent.find("lunch"))["message"]
    await webhook.set_address(world.owner, hook.url(f"/{SECRETS[0]}", "127.0.0.1"))
    await owner.set_password(world.db, PASSWORD)
    await run("password", "--trust-shell", password=PASSWORD)

    assert not (await run("password", "--reset", stdin="short"))[0]
    assert (await run("password", "--reset", "--person", "Ann", stdin=NEW))[0]
    assert await logins() == [(False, False), (True, True)]
    succeeded, said = await run("password", "--reset", stdin=NEW)
    assert succeeded and f"mailmcp mailbox set {world.account.address} --sign-in" in said
    assert await logins() == [(True, True)] * 2
    assert sum(b"password was reset" in request.body for request in hook.requests) == 1
    assert "not the password" in (await run("token", "create", "a", password=PASSWORD))[1]
    with pytest.raises(ToolError, match="login was erased"):
        await agent.flag_messages(messages=[message], read=True)

    typed = f"{world.account.password}\n{world.smtp.password}\n"
    sign_in = ("mailbox", "set", world.account.address, "--password-stdin", "--smtp-password-stdin")
    assert ASKS in (await run(*sign_in, stdin=typed))[1], "or the owner would not notice the reset"
    assert (await run(*sign_in, stdin=typed, password=NEW))[0]
    world.account.append(letter("Dinner"))
    await eventually(lambda: agent.search("dinner"))


async def test_a_second_reset_stops_what_was_allowed_after_the_first(world, monkeypatch):
    await world.connect(send="approve")
    agent = await world.agent()
    mail = await held(world, agent, send_at="in 2 days")
    gone = await held(world, agent, send_at="in 1 day")
    await owner.set_password(world.db, PASSWORD)

    async def state():
        (found,) = await world.db.read(grants.agents)
        return found.grant.paused, (await outbox.find(world.owner, mail["draft"])).state

    await run("password", "--reset", stdin=NEW)
    code = (await outbox.find(world.owner, mail["draft"])).code
    await run("outbox", "approve", mail["draft"], "--code", code, password=NEW)
    assert await state() == (False, "scheduled")

    async def with_one_that_has_gone(owner, waiting=outbox.waiting):
        return [replace(listed[gone["draft"]], state="queued"), *await waiting(owner)]

    listed = {each.draft: each for each in await outbox.waiting(world.owner)}
    await agent.discard_draft(draft=gone["draft"])
    monkeypatch.setattr(outbox, "waiting", with_one_that_has_gone)
    assert "all agents are paused" in (await run("password", "--reset", stdin=PASSWORD))[1]
    assert await state() == (True, "draft")
