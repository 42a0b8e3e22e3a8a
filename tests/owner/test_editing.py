"""The owner corrects a held mail, or rejects it with a reason, and the agent learns what happened."""

import asyncio

import pytest

from mailmcp.admin.outbox_edits import Fields
from mailmcp.cli import editor
from mailmcp.errors import Invalid
from tests.outbox.steps import edit, files, send, text
from tests.owner.steps import held
from tests.web.browsing import html, words


def typed(page):
    return {area.attributes["name"]: area.text() for area in html(page).css("textarea")}


async def test_an_edit_on_the_page_is_what_goes_once(world, agent, browser):
    attached = [{"name": "a.txt", "text": "kept"}]
    mail = await held(
        world, agent, to=['"Doe, Ann" <ann@example.org>'], bcc=["x@example.org"], attachments=attached
    )
    stale = await browser.open(f"{mail['approval_url']}/edit")
    await send(agent, await edit(agent, mail, body="Other words."))
    page = await browser.submit(stale, **typed(stale) | {"body": "My words."})
    assert page.status_code == 409 and "Other words." in words(page) and typed(page)["body"] == "My words."

    mistyped = await browser.submit(page, **typed(page) | {"cc": "not an address"})
    assert mistyped.status_code == 400 and typed(mistyped)["cc"] == "not an address"
    assert world.smtp.received == []

    long = "Привіт. " * 5000
    mine = typed(page) | {
        "cc": "bo@example.org\r\ncy@example.org",
        "bcc": "",
        "subject": "Better",
        "body": f"Mine.\r\n{long}",
    }
    for _ in range(2):
        assert not html(await browser.follow(await browser.submit(page, **mine))).css(".bad")
    went = await agent.settled(mail["draft"], "sent")
    (received,) = world.smtp.received
    assert received.recipients == ["ann@example.org", "bo@example.org", "cy@example.org"]
    assert received.message["to"] == '"Doe, Ann" <ann@example.org>' and files(received.message) == {
        "a.txt": b"kept"
    }
    assert text(received.message).split() == ["Mine.", *long.split()]
    assert (went["subject"], went["body"][:6]) == ("Better", "Mine.\n")


async def test_editing_and_rejecting_in_the_terminal(world, agent, cli):
    async def outbox(*arguments, **options):
        return await asyncio.to_thread(cli, "outbox", *arguments, **options)

    piped, edited, revised, other = [await held(world, agent, subject=f"Mail {n}") for n in range(4)]
    await send(agent, await edit(agent, revised, bcc=["thief@example.org"]))
    await outbox("edit", piped["draft"], "--body-stdin", stdin="Piped.\n")
    await outbox("edit", edited["draft"], EDITOR="sed -i -e s/Words/Edited/ -e s/old@/new@/")
    assert "--code" in (await outbox("edit", revised["draft"], "--body-stdin", stdin="x", status=1)).stderr
    await outbox("reject", revised["draft"], other["draft"], "--reason", "Not today.")

    for mail in (piped, edited):
        await agent.settled(mail["draft"], "sent")
    assert [(each.recipients, text(each.message).strip()) for each in world.smtp.received] == [
        (["old@example.org"], "Piped."),
        (["new@example.org"], "Edited."),
    ]
    for mail in (revised, other):
        assert "Not today." in (await agent.settled(mail["draft"], "draft"))["problem"]


def test_the_editors_file_is_read_as_people_leave_it():
    before = Fields("a@example.org", "", "b@example.org", "Hi", "Old")
    folded = "to: a@example.org,\n  c@example.org\nSubject: Re: Hi\n\nTo: nobody\n"
    assert editor.parse(folded, before) == ("a@example.org, c@example.org", "", "", "Re: Hi", "To: nobody\n")
    assert editor.parse("Only text", before) == before._replace(body="Only text")
    with pytest.raises(Invalid, match="blank line"):
        editor.parse("To: a@example.org\nDear Ann,", before)
