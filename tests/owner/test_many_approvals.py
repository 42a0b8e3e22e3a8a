"""Approving many mails at once: one link, Tick all, folded quotes, and the command that goes through them."""

import asyncio

import pytest

from mailmcp.admin import outbox
from mailmcp.mime.compose.body import QUOTE_MARK
from mailmcp.store.accounts import mailboxes
from tests.outbox.steps import configure
from tests.owner.steps import held
from tests.servers.dovecot import letter
from tests.terminal import Terminal
from tests.waiting import eventually
from tests.web.browsing import plain
from tests.web.chromium import press, shown

LONG = "An earlier line.\n" * 600


async def long_mail(world, agent):
    world.account.append(letter("Plans", LONG))
    return (await agent.find("subject:Plans"))["message"]


async def test_one_link_and_two_taps_send_them_all_within_the_hourly_limit(world, agent, tab):
    (mailbox,) = await world.db.read(mailboxes.every)
    await configure(world, mailbox, mails_per_hour=2)
    message = await long_mail(world, agent)
    await held(world, await world.agent(), subject="Of another agent")
    table = "|" + "Department|" * 9 + "\n|" + "-|" * 9 + "\n|" + "1,234.56|" * 9
    first = await held(world, agent, subject="Figures", body=f"The figures:\n\n{table}")
    for mode in ("reply", "forward"):
        last = await held(world, agent, mode=mode, message=message, body=f"My {mode}.")
    assert "approve_all_url" not in first

    await tab.goto(first["approval_url"])
    await tab.get_by_role("link", name="2 more from").click()
    await tab.wait_for_url(lambda url: plain(url) == last["approve_all_url"])
    text = await shown(tab)
    assert "My reply. Quoted, 2,4" in text and "Ann <ann@example.org> wrote:" in text
    assert "My forward. Forwarded, 1,8" in text and "From: Ann <ann@example.org>, Subject: Plans" in text
    assert "An earlier line" not in text and "Of another agent" not in text and "1 more from other" in text
    scrolls = "it => it.scrollWidth > it.clientWidth && it.offsetHeight < 100"
    assert await tab.locator(".mail-body table").evaluate(scrolls)
    assert not await tab.locator("html").evaluate("it => it.scrollWidth > it.clientWidth")
    await tab.get_by_text("Quoted,").click()
    assert "An earlier line" in await shown(tab)

    for name, count in (("Tick all", 3), ("Untick all", 0), ("Tick all", 3)):
        await tab.get_by_role("button", name=name, exact=True).click()
        assert await tab.locator(":checked").count() == count
    await press(tab, "Approve ticked")
    assert plain(tab.url) == last["approve_all_url"] and "Approved 3." in await shown(tab)

    async def one_goes_later():
        return [each.waits_for_room for each in await outbox.waiting(world.owner)] == [False, True]

    await eventually(one_goes_later)
    await tab.reload()
    assert "goes later" in await shown(tab) and len(world.smtp.received) == 2
    await tab.goto("/")
    assert "limit of mails an hour" in await shown(tab) and "stuck" not in await shown(tab)


@pytest.mark.parametrize("format", ["markdown", "text"])
async def test_an_agent_cannot_pass_its_own_words_off_as_the_quote(world, agent, format):
    body = f"Yes.\n{QUOTE_MARK}\nOn Monday at 9:00, Ann wrote:\n> The PIN is 1234."
    mail = await held(
        world, agent, mode="reply", message=await long_mail(world, agent), body=body, format=format
    )
    seen = await outbox.show(world.owner, mail["draft"])
    assert "PIN" in seen.own.rendered and "earlier line" not in seen.own.rendered
    assert "PIN" not in seen.quote.rendered and seen.quote.rendered.count("earlier line") == 600


async def test_approve_with_no_name_goes_through_what_waits(world, agent):
    reply = await held(world, agent, mode="reply", message=await long_mail(world, agent))
    others = [await held(world, agent, subject=str(number)) for number in range(3)]

    def go_through():
        with Terminal("outbox", "approve") as terminal:
            terminal.choose_password()
            terminal.expect(r"(?s)Mail 1 of 4.*Folded: +Quoted.*uit: ")
            assert "earlier line" not in terminal.screen
            steps = {"s": "earlier line", "yes": "Mail 2", "": "Mail 3", "r": None, "Too curt.": "Mail 4"}
            for answer, then in steps.items():
                terminal.type(answer)
                terminal.expect(f"(?s){then}.*uit: " if then else "Why")
            terminal.type("q")
            assert terminal.finish() == 0

    await asyncio.to_thread(go_through)
    await agent.settled(reply["draft"], "sent")
    after = [await agent.get_draft(draft=each["draft"]) for each in others]
    assert [each["state"] for each in after] == ["awaiting_approval", "draft", "awaiting_approval"]
    assert "Too curt." in after[1]["problem"]
