"""A form does only what the owner meant, once, and keeps what they typed."""

import asyncio
import base64

from mailmcp.admin import first_password, rules
from mailmcp.auth import owner
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import sessions
from tests.documents import pdf
from tests.outbox.steps import approve, edit, mails, send, text
from tests.owner.steps import held
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, plain
from tests.web.chromium import PHONE, chromium, press, shown, sign_in, tap_twice


def attached(**files):
    return [
        {"name": f"{name}.pdf", "base64": base64.b64encode(data).decode()} for name, data in files.items()
    ]


async def test_set_up_offers_the_browsers_time_zone(world, monkeypatch):
    monkeypatch.setitem(vars(world.installation.settings), "timezone", "")
    async with chromium(world.url, timezone_id="America/Denver") as tab:
        await tab.goto(await first_password.link(world.installation))
        assert await tab.get_by_label("Time zone").input_value() == "America/Denver"
        for zone, answer in [("MST", "such as America/Denver"), ("denver", "you are signed in")]:
            for label, typed in [("New password", PASSWORD), ("Once more", PASSWORD), ("Time zone", zone)]:
                await tab.get_by_label(label).fill(typed)
            await press(tab, "Set the password")
            assert answer in await shown(tab)
    assert (await world.installation.zone_of(world.owner.id)).key == "America/Denver"


async def test_a_second_tap_gets_the_answer_of_the_first(world):
    mailbox = await world.connect()
    async with chromium(world.url, **PHONE) as tab:

        async def choose(password):
            for label in ("New password", "Once more"):
                await tab.get_by_label(label).fill(password)

        await tab.goto(await first_password.link(world.installation))
        await choose(PASSWORD)
        await tap_twice(tab, "Set the password")
        assert "you are signed in" in await shown(tab)

        world.account.set_password("changed at the provider")
        await world.restart()
        await eventually(lambda: world.db.read(lambda tx: mailboxes.get(tx, mailbox.id).refused_logins))
        agent = await world.agent()
        assert (await agent.list_mailboxes())["mailboxes"][0]["state"] == "needs_sign_in"
        assert "needs the owner to sign in" in (await agent.search_messages(query="x"))["incomplete"]
        for path in (f"/mailboxes/{mailbox.handle}", "/"):
            await tab.goto(path)
            assert "needs sign-in" in await shown(tab) and "unreachable" not in await shown(tab)
        await tab.get_by_role("link", name="Sign in again").click()
        await tab.get_by_label("Mailbox password").fill("changed at the provider")
        await tab.get_by_label("SMTP password").fill(world.smtp.password)
        await tap_twice(tab, "Sign in")
        assert "Signed in to" in await shown(tab)
        assert (await world.db.read(mailboxes.get, mailbox.id)).revision == mailbox.revision + 1

        await tab.goto("/account")
        await choose("another few words")
        await press(tab, "Change the password")
        await tab.get_by_label("Password").fill(PASSWORD)
        await tap_twice(tab, "Confirm")
        assert "The password is changed" in await shown(tab)
        await owner.check_password(world.db, "another few words", "")

        await tab.goto("/")
        await tap_twice(tab, "Sign out")
        assert plain(tab.url) == f"{world.url}/sign-in"


async def test_the_editor_sends_only_by_its_button_and_keeps_what_was_typed(world, agent, tab):
    mail = await held(world, agent, attachments=attached(open=pdf("x"), locked=pdf("x", locked=True)))
    body, subject = tab.get_by_label("Text"), tab.get_by_label("Subject")
    mine = "My words. " * 9000  # more than a stranger may post to other pages

    async def kept():
        return (await subject.input_value(), await body.input_value()) == ("Mine", mine)

    await tab.goto(mail["approval_url"])
    await tab.get_by_role("link", name="Edit").click()
    await subject.fill("Mine")
    await subject.press("Enter")
    await body.fill(mine)

    async with tab.context.expect_page() as opened:
        await tab.get_by_role("link", name="locked.pdf").click()
    file = await opened.value
    assert "locked. Download it" in await shown(file)
    async with file.expect_download() as saved:
        await file.get_by_role("link", name="Download").click()
    assert (await saved.value).suggested_filename == "locked.pdf"
    await file.close()
    await tab.get_by_role("link", name="Agents").click()
    await tab.go_back()
    await eventually(kept)

    mail = await edit(agent, mail, body="The agent's words.")
    await press(tab, "Save and send")
    assert "is a draft again" in await shown(tab) and await kept()
    await send(agent, mail)
    await press(tab, "Save and send")
    assert "has edited it" in await shown(tab) and "The agent's words." in await shown(tab) and await kept()

    for end_session in (
        tab.context.clear_cookies,
        lambda: world.db.write(sessions.remove_all, world.owner.id),
    ):
        await end_session()
        await press(tab, "Save and send")
        await sign_in(tab)
        assert (await shown(tab)).startswith("Nothing was done") and await kept()
    assert world.smtp.received == []

    await press(tab, "Save and send")
    await agent.settled(mail["draft"], "sent")
    (received,) = world.smtp.received
    assert (received.message["subject"], text(received.message).split()) == ("Mine", mine.split())


async def test_ticks_come_back_in_a_browser_that_would_forget_them(world, agent, tab):
    async def forgetful(route):
        page = await route.fetch()
        await route.fulfill(
            response=page, body=(await page.text()).replace("<form", '<form autocomplete="off"')
        )

    for subject in ("One", "Two"):
        await held(world, agent, subject=subject)
    await tab.route("**/approvals", forgetful)
    await tab.goto("/approvals")
    await tab.get_by_label("Two").check()
    await tab.get_by_role("link", name="Open").first.click()
    await tab.go_back()
    await eventually(tab.get_by_label("Two").is_checked)
    assert not await tab.get_by_label("One").is_checked()
    await tab.get_by_role("link", name="Approvals").click()
    await tab.wait_for_load_state()
    assert not await tab.get_by_label("Two").is_checked()


async def test_a_rejection_holds_only_for_what_was_shown(world, agent, tab):
    same, resent, withdrawn = [await held(world, agent, subject=each) for each in ("Same", "Resent", "Gone")]
    await tab.goto("/approvals")
    alone = await tab.context.new_page()
    await alone.goto(resent["approval_url"])
    await send(agent, await edit(agent, resent, body="Better words."))
    await edit(agent, withdrawn, body="Not ready.")

    for each in ("Same", "Resent", "Gone"):
        await tab.get_by_label(each, exact=True).check()
    await tab.get_by_label("Same").press("Enter")
    await press(tab, "Reject ticked")
    for words in ("Rejected 1.", "Resent: It has been edited since", "Gone: It was no longer waiting"):
        assert words in await shown(tab)
    await alone.get_by_text("Give a reason").click()
    await alone.get_by_label("Reason").fill("Too curt.")
    await press(alone, "Reject")
    assert "edited since" in await shown(alone) and "Better words." in await shown(alone)
    assert await alone.get_by_label("Reason").input_value() == "Too curt."
    drafts = await asyncio.gather(*(agent.get_draft(draft=each["draft"]) for each in (same, resent)))
    assert [each["state"] for each in drafts] == ["draft", "awaiting_approval"]

    rule = (await agent.create_rule(query="from:shop.example", read=True))["rule"]
    await tab.goto(f"/rules/{rule}")
    await rules.approve(world.owner, rule, (await rules.show(world.owner, rule)).entry.code)
    await press(tab, "Reject")
    assert "approved since" in await shown(tab)
    assert [each["state"] for each in (await agent.list_rules())["rules"]] == ["active"]


async def test_a_failed_mail_can_be_corrected_and_an_unknown_one_confirmed(world, agent, tab):
    world.smtp.refused_recipients["anm@example.org"] = "550 No such user"
    mail = await held(world, agent, to=["anm@example.org"])
    await approve(world, mail)
    await agent.settled(mail["draft"], "failed")
    await tab.goto(mail["approval_url"])
    await tab.get_by_role("link", name="Edit").click()
    await tab.locator("[name=to]").fill("ann@example.org")
    await press(tab, "Save and send")
    await agent.settled(mail["draft"], "sent")
    assert [each.recipients for each in world.smtp.received] == [["ann@example.org"]]

    mail = await held(world, agent, subject="Unsure")
    await tab.goto(mail["approval_url"])
    world.smtp.fail("dot", "drop")
    await approve(world, mail)
    await agent.settled(mail["draft"], "unknown")
    await press(tab, "Reject")
    await tab.get_by_label("it did not arrive").press("Enter")
    await press(tab, "It arrived")
    assert (await shown(tab)).startswith("Sent")
    await eventually(lambda: "Unsure" in [each["subject"] for each in mails(world.account, "Sent")])
    assert len(world.smtp.received) == 2
