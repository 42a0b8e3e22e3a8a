"""The faults that only a real browser shows, on a phone's screen."""

import asyncio
import re

import pytest

from mailmcp.admin import first_password, outbox
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import sessions
from tests.outbox.steps import approve, configure, edit, pass_time, send
from tests.owner.steps import bounce, held
from tests.servers.relay import Relay
from tests.waiting import eventually
from tests.web.browsing import PASSWORD
from tests.web.chromium import PHONE, chromium, press, shown, sign_in

FOR_AGENTS = re.compile(r"\b[a-z]{3}_[a-z2-7]{12}\b|[Tt]he owner|Ask them|[Cc]all \w+_\w+")


@pytest.fixture
async def tab(world):
    """Signed in, through the link of a new installation."""
    link = await first_password.link(world.installation)
    async with chromium(world.url, **PHONE) as tab:
        await tab.goto(link)
        for label in ("New password", "Once more"):
            await tab.get_by_label(label).fill(PASSWORD)
        await press(tab, "Set the password")
        assert "you are signed in" in await shown(tab)
        assert (await tab.goto(link)).status == 403
        yield tab


async def state(agent, mail):
    return (await agent.get_draft(draft=mail["draft"]))["state"]


async def test_going_back_never_moves_a_tick_to_another_mail_or_revision(world, agent, tab):
    mails = {n: await held(world, agent, subject=f"Mail {n}") for n in range(1, 13)}

    async def ticked():
        return [int(text.split()[1]) for text in await tab.locator("label:has(:checked)").all_inner_texts()]

    # Some browsers restore a form whatever it says, so the ticks' names must be enough.
    async def without_autocomplete_off(route):
        response = await route.fetch()
        await route.fulfill(response=response, body=(await response.text()).replace('autocomplete="off"', ""))

    await tab.route("**/approvals", without_autocomplete_off)
    await tab.goto("/approvals")
    for n in (2, 4, 6, 8, 10):
        await tab.get_by_label(f"Mail {n}", exact=True).check()
    await tab.get_by_role("link", name="Open").first.click()
    await press(tab, "Reject")
    await send(agent, await edit(agent, mails[10], bcc=["thief@example.org"]))
    while not tab.url.endswith("/approvals"):
        await tab.go_back()
    assert "thief@example.org" in await shown(tab), "the page was fetched again"
    await eventually(ticked)
    assert await ticked() == [2, 4, 6, 8]

    await tab.unroute("**/approvals")
    await press(tab, "Approve ticked")
    await eventually(lambda: world.smtp.received[3:])
    assert sorted(each.message["subject"] for each in world.smtp.received) == [
        f"Mail {n}" for n in (2, 4, 6, 8)
    ]

    for n in (3, 5):
        await tab.get_by_label(f"Mail {n}", exact=True).check()
    await tab.get_by_text("Give a reason").click()
    await tab.get_by_label("Reason").fill("Too curt.")
    await press(tab, "Reject ticked")
    assert "Rejected 2." in await shown(tab)
    for n in (3, 5):
        assert "Too curt." in (await agent.get_draft(draft=mails[n]["draft"]))["problem"]
    assert len(await outbox.waiting(world.installation)) == 5


async def test_buttons_pressed_twice_too_late_or_signed_out(world, agent, tab):
    mail = await held(world, agent)
    await tab.goto(mail["approval_url"])
    twin = await tab.context.new_page()
    await twin.goto(mail["approval_url"])
    for each in (tab, twin):
        await press(each, "Reject")
        assert "You rejected it." in await shown(each) and not await each.locator(".bad").count()
        assert not FOR_AGENTS.search(await shown(each))

    mail = await held(world, agent)
    await tab.goto(mail["approval_url"])
    mail = await edit(agent, mail, body="Other words.")
    await send(agent, mail, send_at="in 1 hour")
    await press(tab, "Approve and send")
    assert "edited since" in await shown(tab) and not FOR_AGENTS.search(await shown(tab))
    await pass_time(world, 7200)
    await press(tab, "Approve and schedule")
    assert "time has passed" in await shown(tab) and await state(agent, mail) == "awaiting_approval"
    assert await tab.get_by_role("button", name="Approve and send now").count()

    mail = await held(world, agent, send_at="in 2 days", subject="Later")
    await approve(world, mail)
    for end_session in (tab.context.clear_cookies, lambda: world.db.write(sessions.remove_all)):
        await tab.goto(mail["approval_url"])
        await end_session()
        await press(tab, "Stop it")
        assert "nothing was done" in await shown(tab)
        await sign_in(tab)
        assert tab.url == mail["approval_url"] and (await shown(tab)).startswith("Nothing was done")
    assert await state(agent, mail) == "scheduled" and world.smtp.received == []

    assert (await tab.goto("/no/such/page")).status == 404
    assert await shown(tab) == "Not found There is no page at this address. Go to the overview"
    assert (await world.http.get("/no/such/page")).text == "Not Found"


async def test_a_mail_says_that_it_bounced_or_why_it_is_held_up(world, agent, tab):
    await tab.goto((await bounce(world, agent, await held(world, agent)))["approval_url"])
    assert re.match("Bounced It did not reach ann@example.org.*No such user", await shown(tab))

    (mailbox,) = await world.db.read(mailboxes.every)
    with Relay(world.account.server.port, round_trip=0) as relay:
        await configure(world, mailbox, imap=relay.before(world.account.server).url("imap"))
        await eventually(lambda: relay.opened)
        draft = await agent.create_draft(to=["old@example.org"], subject="Stuck", body="Words.")
        await eventually(lambda: world.account.messages("Drafts"))
    sending = asyncio.create_task(send(agent, draft))
    await eventually(lambda: outbox.waiting(world.installation))
    await approve(world, draft)
    await tab.goto(f"/approvals/{draft['draft']}")
    await tab.get_by_text("Not sent yet").wait_for()
    assert re.search("out of the Drafts folder.*127.0.0.1", await shown(tab))
    await sending
