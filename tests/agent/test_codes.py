"""Without `mail:codes`, no call shows a live sign-in code, or answers differently for a right guess at it."""

import contextlib
import json
import runpy
import time

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from mcp.shared.exceptions import MCPError
from sqlalchemy import text, update

from mailmcp.admin import mail_view
from mailmcp.store.auth.grants import CODES, FILES, SCOPES
from mailmcp.store.db.migrations import SCRIPTS
from mailmcp.store.tables.mirror import messages
from tests import mails
from tests.agent.rules.steps import approved
from tests.agent.test_access import CALLS, URIS, filled
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError

CODE = "482913"
GUESSES = [
    "{}",
    "{:.3}*",
    "subject:{:.2}*",
    '"code {}"',
    "-{}",
    "from:acme {}",
    "from:nobody OR {}",
    "from:acme -subject:{}",
    "is:flagged OR {}",
    "content:{}",
    "filename:{}",
]


def code_mail():
    body, file = (
        mails.part(f"Your sign-in code {CODE} expires soon."),
        mails.file(CODE.encode(), f"{CODE}.txt"),
    )
    return mails.multipart(body, file, subject=f"{CODE} is your code", **{"from": "Acme <id@acme.example>"})


@pytest.fixture
async def trusted(world):
    """An agent with the scope, once the mail and its file are in the index."""
    world.account.append(code_mail())
    world.account.append(letter("Lunch", "At noon?"))
    await world.connect()
    agent = await world.agent([*SCOPES, CODES])
    await agent.find(f"content:{CODE}")
    return agent


async def test_no_tool_or_resource_shows_the_code(world, trusted):
    whole = await trusted.read_message(message=(await trusted.find(CODE))["message"])
    assert CODE in whole["text"] and "withheld" not in whole
    assert CODE in (await mail_view.show(world.owner, whole["message"], None)).page.text
    handles = {name: whole[name] for name in ("message", "thread", "mailbox")}
    handles["attachment"] = whole["attachments"][0]["attachment"]
    agent = await world.agent([*SCOPES, FILES])

    row, page = await agent.find("from:acme"), await agent.read_message(message=whole["message"])
    for shown in (row, page):
        assert "sign-in code" in shown["withheld"] and shown["from"] == whole["from"]
        assert (shown["date"], shown["subject"]) == (whole["date"], "")
    for attempt in ({"mode": "reply"}, {"mode": "forward"}):
        with pytest.raises(ToolError, match="withheld"):
            await agent.create_draft(message=whole["message"], **attempt)
    with pytest.raises(ToolError, match="withheld"):
        await agent.create_draft(attachments=[{"message": whole["message"]}])
    with pytest.raises(ToolError, match="no such attachment"):
        await agent.save_attachment(attachment=handles["attachment"])

    for name, calls in CALLS.items():
        for arguments in calls:
            result = await agent.client.call_tool(name, filled(arguments, handles))
            assert CODE not in result.model_dump_json(), name
    for uri in URIS:
        with contextlib.suppress(MCPError):
            assert CODE not in (await agent.client.read_resource(filled(uri, handles))).model_dump_json(), uri
    assert (await agent.flag_messages(messages=[whole["message"]], read=True))["changed"] == 1
    assert (await agent.move_messages(messages=[whole["message"]], to="archive"))["changed"] == 1


@pytest.mark.both_databases
async def test_a_right_guess_is_answered_like_a_wrong_one(world, trusted):
    async def answers(agent, query):
        found = [await agent.search_messages(query=query, sort=sort) for sort in ("newest", "relevance")]
        return json.dumps([*found, await agent.count_messages(query=query)])

    for agent, guesses in [
        (await world.agent(), GUESSES),
        (await world.agent(folders=["inbox"]), GUESSES[:2]),
    ]:
        for guess in guesses:
            right, wrong = guess.format(CODE), guess.format("771155")
            told = await answers(agent, right)
            assert told != await answers(trusted, right), "The guess is right."
            for length in (6, 3, 2):
                told = told.replace(
                    f"{CODE[:length]}{'*' * (length < 6)}", f"{'771155'[:length]}{'*' * (length < 6)}"
                )
            assert told == await answers(agent, wrong), guess
    assert "withheld" in (await agent.search_messages(query="expires"))["incomplete"]


async def test_an_agents_rule_cannot_test_the_words(world):
    await world.connect()
    agent = await world.agent()
    for query, label in [("subject:48*", "guessed"), ("from:acme", "acme")]:
        await approved(world.owner, agent, query=query, add_labels=[label])
    world.account.append(code_mail())
    assert (await agent.find("label:acme"))["labels"] == ["acme"]


@pytest.mark.both_databases
async def test_it_is_ordinary_mail_a_week_after_it_arrived(world):
    day = 86400
    world.account.append(
        letter(f"{CODE} is your code", date=time.time() - 30 * day), arrived=time.time() - 6 * day
    )
    world.account.append(letter("111222 is your code"), arrived=time.time() - 8 * day)
    await world.connect()
    agent = await world.agent()
    assert [row["subject"] for row in await agent.search()] == ["111222 is your code", ""]
    await world.db.write(
        lambda tx: tx.execute(update(messages).values(code_until=messages.c.code_until - day - 60))
    )
    assert (await eventually(lambda: agent.search(CODE)))[0]["subject"] == f"{CODE} is your code"


@pytest.mark.both_databases
async def test_the_upgrade_withholds_mail_that_is_mirrored_already(world, trusted):
    def upgrade_again(tx):
        tx.execute(text("DROP INDEX ix_messages_code_until"))
        tx.execute(text("ALTER TABLE messages DROP COLUMN code_until"))
        with Operations.context(MigrationContext.configure(tx)):
            runpy.run_path(str(next(SCRIPTS.glob("versions/*_sign_in_codes.py"))))["upgrade"]()

    await world.db.write(upgrade_again)
    assert sorted(row["subject"] for row in await (await world.agent()).search()) == ["", "Lunch"]
