import asyncio
import base64

from mailmcp.admin import outbox
from mailmcp.remote import public
from mailmcp.remote.smtp import DATA_SECONDS
from mailmcp.store.outbox import draft_bytes
from mailmcp.web.rendering import visible
from tests.outbox.steps import pass_time, send
from tests.outbox.test_scenarios import newsletter
from tests.owner.steps import bounce, held
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import MARKUP, html, words


async def test_the_page_shows_what_then_goes(world, agent, browser):
    data = b"<script>\x00\xff"
    mail = await held(
        world,
        agent,
        cc=["Ann <new@example.org>"],
        bcc=["hidden@example.org"],
        body="See [this](https://example.org/x).",
        attachments=[{"name": "café.html", "base64": base64.b64encode(data).decode()}],
    )
    page = await browser.open(mail["approval_url"])
    assert (
        "To old@example.org Cc new@example.org Ann first time Bcc hidden@example.org hidden copy first time "
        "Files café.html 10 Bytes See this https://example.org/x."
    ) in words(page)
    saved = await browser.open(html(page).css_first("dd a").attributes["href"])
    assert (saved.content, saved.headers["content-type"]) == (data, "application/octet-stream")
    assert saved.headers["content-disposition"] == "attachment; filename*=UTF-8''caf%C3%A9.html"
    for part in ("9", "x", "%00", "9" * 5000):
        assert (await browser.open(f"{mail['approval_url']}/files/{part}")).status_code == 404
    assert world.smtp.received == []

    for _ in range(2):
        assert (await browser.submit(page, answer="approve")).status_code == 303
    await agent.settled(mail["draft"], "sent")
    [received] = world.smtp.received
    assert sorted(received.recipients) == ["hidden@example.org", "new@example.org", "old@example.org"]
    assert words(await browser.open(mail["approval_url"])).startswith("Sent")


async def test_markup_in_subjects_names_and_files_stays_text(world, agent, browser):
    name = MARKUP.replace('"', "")
    files = [{"name": "<b onclick=x>.txt", "text": "x"}]
    mail = await held(
        world, agent, subject=MARKUP, to=[f'"{name}" <a@example.org>'], body=MARKUP, attachments=files
    )
    for url in (mail["approval_url"], "/approvals"):
        page = await browser.open(url)
        assert words(page).count(MARKUP) == 2 and name in words(page) and "onclick=x" in words(page)
        assert not html(page).css("body script, b")


async def test_an_edit_after_the_page_was_shown_is_not_approved(world, agent, browser):
    mail = await held(world, agent)
    page = await browser.open(mail["approval_url"])
    await send(agent, await agent.update_draft(draft=mail["draft"], revision=1, bcc=["thief@example.org"]))
    refused = await browser.submit(page, answer="approve")
    assert refused.status_code == 409 and "edited" in words(refused) and "thief@example.org" in words(refused)
    assert (await agent.get_draft(draft=mail["draft"]))["state"] == "awaiting_approval"


async def test_an_edit_after_approval_needs_a_new_one(world, agent, browser):
    draft = await agent.create_draft(
        mailbox=world.account.address, to=["a@example.org"], subject="Hi", body="x"
    )
    mail = await send(agent, draft, send_at="in 2 days")
    await browser.submit(await browser.open(mail["approval_url"]), answer="approve")
    assert words(await browser.open(mail["approval_url"])).startswith("Scheduled")
    edited = await agent.update_draft(draft=draft["draft"], revision=1, body="Something else.")
    assert (await send(agent, edited))["state"] == "awaiting_approval"
    assert world.smtp.received == []


async def test_several_are_approved_at_once_but_only_as_shown(world, agent, browser):
    mails = [await held(world, agent, subject=subject) for subject in ("one", "two", "edited", "unticked")]
    await held(world, agent, body="Too long for the list. " * 200)
    page = await browser.open("/approvals")
    boxes = [box.attributes["name"] for box in html(page).css("[type=checkbox]")]
    assert len(boxes) == 4
    assert "Nothing was ticked" in words(await browser.submit(page))

    await send(agent, await agent.update_draft(draft=mails[2]["draft"], revision=1, body="Other words."))
    outcome = words(await browser.submit(page, **dict.fromkeys(boxes[:3], "now")))
    assert "Approved 2." in outcome and "edited: It has been edited since" in outcome
    for mail in mails[:2]:
        await agent.settled(mail["draft"], "sent")
    assert sorted(each.message["subject"] for each in world.smtp.received) == ["one", "two"]


async def test_a_rejected_mail_is_a_draft_again(world, agent, browser):
    mail = await held(world, agent)
    page = await browser.open(mail["approval_url"])
    await browser.submit(page, answer="reject")
    assert (await agent.get_draft(draft=mail["draft"]))["state"] == "draft"
    assert (await browser.submit(page, answer="approve")).status_code == 409
    assert (await browser.open("/approvals/dft_aaaaaaaaaaaa")).status_code == 404


async def test_a_mail_that_may_have_gone_is_retried_only_after_a_tick(world, agent, browser):
    mail = await held(world, agent)
    world.smtp.fail("dot", "drop")
    await browser.submit(await browser.open(mail["approval_url"]), answer="approve")
    await agent.settled(mail["draft"], "unknown")
    await pass_time(world, DATA_SECONDS)
    twin = await held(world, agent)
    for url in (twin["approval_url"], "/approvals"):
        assert "same as an earlier mail, which may have been delivered" in words(await browser.open(url))
    page = await browser.open(mail["approval_url"])
    assert "arrive twice" in words(await browser.submit(page, answer="retry"))
    retried = await browser.submit(page, answer="retry", checked="on")
    assert retried.status_code == 303, words(retried)
    await agent.settled(mail["draft"], "sent")


async def test_a_one_click_request_shows_the_address_that_it_calls(world, agent, browser, https, monkeypatch):
    monkeypatch.setattr(public, "INTERNET", https.network)
    https.pages["/leave"] = (200, {}, b"")
    world.account.append(newsletter("weekly", https.url("/leave")))
    asked = await agent.unsubscribe(message=(await agent.find("weekly"))["message"])
    asked = await agent.send_draft(draft=asked["draft"], revision=asked["revision"])  # DKIM is not proved
    for url in (asked["approval_url"], "/approvals"):
        page = await browser.open(url)
        assert f"Calls {https.url('/leave')}" in words(page)
    await browser.submit(page, **{html(page).css_first("[type=checkbox]").attributes["name"]: "now"})
    await eventually(lambda: https.requests)


def test_hidden_characters_are_spelled_out_and_needed_ones_kept():
    assert visible("a\u202eb\U000e0041<") == "a<mark>U+202E</mark>b<mark>U+E0041</mark>&lt;"
    assert visible("می\u200cخواهم 👩\u200d💻") == "می\u200cخواهم 👩\u200d💻"


async def test_a_mail_to_an_address_that_bounced_carries_a_warning(world, agent, browser, cli):
    await bounce(world, agent, await held(world, agent, to=["ann@example.org"]))
    came_back = await agent.find("is:bounced")
    assert "It bounced at ann@example.org" in words(await browser.open(f"/messages/{came_back['message']}"))
    draft = await agent.create_draft(to=["Ann@example.org", "bo@example.org"], subject="Again", body="Well?")
    sent = await agent.send_draft(draft=draft["draft"], revision=1)
    for result in (draft, sent):
        [warning] = result["warnings"]
        assert warning["code"] == "bounced_before" and "Ann@example.org" in warning["text"]
    assert words(await browser.open(sent["approval_url"])).count("earlier mail bounced") == 1
    assert (
        "Ann@example.org bounced" in (await asyncio.to_thread(cli, "outbox", "show", draft["draft"])).stdout
    )

    world.account.append(letter("I am back", sender="ann@example.org"))
    await agent.find("subject:back")
    assert "warnings" not in await agent.get_draft(draft=draft["draft"])


async def test_the_list_parses_each_version_of_a_mail_once(world, agent, browser, monkeypatch):
    async def read_in(url):
        parsed.clear()
        return words(await browser.open(url))

    parsed, frozen = [], draft_bytes.frozen
    first, second = [await held(world, agent, body=body) for body in ("First words.", "Other words.")]
    monkeypatch.setattr(draft_bytes, "frozen", lambda tx, id: parsed.append(id) or frozen(tx, id))
    page = await read_in("/approvals")
    assert "First words." in page and len(parsed) == 2
    assert "First words." in await read_in("/approvals") and parsed == []

    await send(agent, await agent.update_draft(draft=first["draft"], revision=1, body="Later words."))
    page = await read_in("/approvals")
    assert "Later words." in page and "First words." not in page and len(parsed) == 1

    monkeypatch.setattr(outbox, "REMEMBERED_CHARS", 0)
    await held(world, agent)
    await read_in("/approvals")
    assert "Other words." in await read_in(second["approval_url"]) and len(parsed) == 1
