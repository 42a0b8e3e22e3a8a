"""A rule can tell the owner of mail, and end after its first."""

import pytest

from mailmcp.admin import rules, webhook
from mailmcp.errors import Conflict
from mailmcp.store.rules import rules as stored
from tests.agent.rules.steps import approved, settled, where
from tests.proof import shell
from tests.servers.dovecot import letter
from tests.servers.https import WebServer
from tests.web.browsing import PASSWORD, html, words

SOFIA = "sofia@example.org"


@pytest.mark.both_databases
async def test_the_webhook_gets_a_link_once_and_nothing_of_the_mail(world, browser):
    mailbox, agent = await world.connect(), await world.agent()
    with WebServer(tls=False) as ntfy:
        ntfy.pages["/topic"] = (200, {}, b"")
        await webhook.set_address(world.owner, ntfy.url("/topic", "127.0.0.1"))
        terms = {"query": "from:sofia", "notify": True, "once": True, "flagged": True}
        assert "warning" not in await agent.create_rule(**terms)
        handle = await approved(world.owner, agent, **terms)
        async with world.stopped():
            world.account.fill([letter(subject, "Private", SOFIA) for subject in ("Yes", "Also")])
        await settled(world, mailbox)
        world.account.append(letter("Later", sender=SOFIA))
        await settled(world, mailbox)
        (note,) = [body for each in ntfy.requests[1:] if "approval" not in (body := each.body.decode())]
    assert f"{world.url}/rules/{handle}" in note
    assert not any(word in note for word in ("Yes", "Private", "sofia"))
    assert [subject for subject, (_, flags) in where(world.account).items() if flags] == ["Yes"]
    page = words(await browser.open(f"/rules/{handle}"))
    assert "A rule ended" in page and "It has told you of Yes" in page

    assert (await agent.list_rules())["rules"] == []
    _, ending, _ = (await agent.list_changes())["changes"]
    assert ending["summary"] == "ended the rule “from:sofia”, which was to run once"
    await agent.undo_change(change=ending["change"])
    assert [each.state for each in await rules.every(world.owner)] == ["awaiting_approval"]


async def test_without_a_webhook_it_says_so_and_the_overview_shows_the_notice(world, browser):
    mailbox, agent = await world.connect(read_only=True), await world.agent()
    asked = await agent.create_rule(query="from:tom", notify=True)
    assert "No webhook is set" in asked["warning"]
    page = await browser.open(f"/rules/{asked['rule']}")
    assert "No webhook is set" in words(page) and html(page).css("button[value=approve]")
    await agent.delete_rule(rule=asked["rule"])
    succeeded, said = await shell.run("rule", "add", "from:sofia", "--notify", password=PASSWORD)
    assert succeeded and "tell you" in said and "No webhook is set" in said, said

    world.account.append(letter("<b>First</b>", sender=SOFIA))
    await settled(world, mailbox)
    page = await browser.open("/")
    assert "A mail has come for from:sofia <b>First</b>" in words(page)
    world.account.append(letter("Second", sender=SOFIA))
    await settled(world, mailbox)
    await browser.submit(page, ".needs form", answer="dismiss")
    page = await browser.open("/")
    assert "Second" in words(page) and "First" not in words(page), "Only what the owner saw is dismissed."
    await browser.submit(page, ".needs form", answer="dismiss")
    assert "Nothing needs you" in words(await browser.open("/"))


async def test_the_form_adds_a_rule_that_ends_after_one_mail_only_if_that_is_ticked(world, browser):
    await world.connect()
    for query, ticked in (("a", {"once": "on"}), ("b", {})):
        page = await browser.open("/rules")
        await browser.submit(page, "form[action='/rules']", query=query, notify="on", **ticked)
    assert [each.does for each in await rules.every(world.owner)] == ["tell you, once", "tell you"]


@pytest.mark.parametrize("other", [{"notify": True}, {"once": True}, {"forward_to": [SOFIA]}])
async def test_the_approval_code_covers_each_term(world, other):
    mailbox, agent = await world.connect(), await world.agent()
    handle = (await agent.create_rule(query="from:sofia", read=True))["rule"]
    code = (await rules.show(world.owner, handle)).entry.code
    await world.db.write(lambda tx: stored.change(tx, stored.get(tx, [mailbox.id], handle), **other))
    with pytest.raises(Conflict, match="not the code"):
        await rules.approve(world.owner, handle, code)
