"""What the owner sees of an invitation and of a follow-up, on a phone and in a terminal."""

import asyncio

from mailmcp.auth import owner
from tests.outbox.steps import send
from tests.outbox.test_events import TOM, hear, last_sent
from tests.servers.dovecot import letter
from tests.web.browsing import PASSWORD
from tests.web.chromium import PHONE, chromium, press, shown, sign_in

EVENT = {
    "title": "<b>Budget</b> review",
    "start": "2099-07-07 10am",
    "end": "45 min",
    "zone": "America/Argentina/Buenos_Aires",
    "place": "https://meet.example.org/" + "x" * 60,
    "repeats": "weekly, 6 times",
}
WHEN = "Tue 7 Jul 2099, 10:00 to 10:45 (America/Argentina/Buenos_Aires)"


async def test_the_event_and_the_condition_are_shown_and_so_is_what_came_of_them(world, agent, cli):
    await owner.set_password(world.db, PASSWORD)
    draft = await agent.create_draft(to=[TOM], cc=["old@example.org"], body="Bring the figures.", event=EVENT)
    invitation = await send(agent, draft)
    draft = await agent.create_draft(to=["ann@example.org"], subject="Any news?", body="Well?")
    follow_up = await send(agent, draft, send_at="friday 9am", unless_replied=True)
    condition = "no answer from ann@example.org has come since"
    for mail, words in ((invitation, WHEN), (follow_up, condition)):
        assert words in (await asyncio.to_thread(cli, "outbox", "show", mail["draft"])).stdout

    async with chromium(world.url, **PHONE) as tab:
        await tab.goto(invitation["approval_url"])
        await sign_in(tab)
        assert (
            f"Event <b>Budget</b> review When {WHEN} Repeats every week on Tuesday, 6 times"
            in await shown(tab)
        )
        assert await tab.evaluate(
            "[...document.querySelectorAll('html, dl')].every(e => e.scrollWidth <= e.clientWidth)"
        )
        await press(tab, "Approve and send")
        await agent.settled(invitation["draft"], "sent")
        await hear(world, agent, last_sent(world.smtp)[2], (TOM, TOM, "ACCEPTED"))
        await tab.goto(invitation["approval_url"])
        assert f"Guests {TOM} accepted old@example.org no answer" in await shown(tab)

        await tab.goto(follow_up["approval_url"])
        assert condition in await shown(tab)
        world.account.append(letter("Sorry for the delay"))
        await agent.settled(follow_up["draft"], "cancelled")
        await press(tab, "Approve and schedule")
        assert "Cancelled An answer has come, so this mail was cancelled. Open the answer" in await shown(tab)
        await tab.get_by_role("link", name="Open the answer").click()
        await tab.get_by_text("Sorry for the delay").first.wait_for()
    assert len(world.smtp.received) == 1
