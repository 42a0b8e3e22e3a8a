"""The faults that only a real browser shows, on a phone's screen."""

import asyncio
import base64
import io
import re
from email.message import EmailMessage

from PIL import Image

from mailmcp.admin import outbox
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import sessions
from tests.outbox.steps import approve, configure, edit, pass_time, send
from tests.owner.steps import bounce, held
from tests.servers.relay import Relay
from tests.waiting import eventually
from tests.web.browsing import plain
from tests.web.chromium import press, shown, sign_in

FOR_AGENTS = re.compile(r"\b[a-z]{3}_[a-z2-7]{12}\b|[Tt]he owner|Ask them|[Cc]all \w+_\w+")


async def state(agent, mail):
    return (await agent.get_draft(draft=mail["draft"]))["state"]


async def test_going_back_never_moves_a_tick_to_another_mail_or_revision(world, agent, tab):
    mails = {n: await held(world, agent, subject=f"Mail {n}") for n in range(1, 13)}

    async def ticked():
        return [int(text.split()[1]) for text in await tab.locator("label:has(:checked)").all_inner_texts()]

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
    assert len(await outbox.waiting(world.owner)) == 5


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
    for end_session in (
        tab.context.clear_cookies,
        lambda: world.db.write(sessions.remove_all, world.owner.id),
    ):
        await tab.goto(mail["approval_url"])
        await end_session()
        await press(tab, "Stop it")
        assert "nothing was done" in await shown(tab)
        await sign_in(tab)
        assert plain(tab.url) == mail["approval_url"] and (await shown(tab)).startswith("Nothing was done")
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
    await eventually(lambda: outbox.waiting(world.owner))
    await approve(world, draft)
    await tab.goto(f"/approvals/{draft['draft']}")
    await tab.get_by_text("Not sent yet").wait_for()
    assert re.search("out of the Drafts folder.*127.0.0.1.*keeps trying", await shown(tab))
    await sending


def picture(kind):
    out = io.BytesIO()
    Image.new("RGB", (60, 40), "red").save(out, kind)
    return out.getvalue()


async def test_a_mail_loads_nothing_covers_nothing_and_fits_with_big_text(world, agent, tab, https):
    original = EmailMessage()
    original["From"], original["Subject"], original["Message-ID"] = (
        "air@example.org",
        "Ticket",
        "<t@example.org>",
    )
    original.set_content(
        '<style>button{display:none}</style><div style="position:fixed;inset:0;color:red">Your ticket'
        f'<img src="{https.url("/pixel", "127.0.0.1")}"><img src="cid:code">'
        '<a href="https://evil.example/">Boarding pass</a></div>',
        "html",
    )
    original.add_related(picture("PNG"), "image", "png", cid="<code>")
    world.account.append(original.as_bytes())
    message = (await agent.find("subject:Ticket"))["message"]
    files = [{"name": "scan.pdf", "base64": base64.b64encode(picture("PDF")).decode()}]
    forward = await held(world, agent, mode="forward", message=message, body="**Here**", attachments=files)
    reply = await held(world, agent, mode="reply", message=message)
    requests = []
    tab.on("request", lambda request: requests.append(request.url))

    async def widths(selector, frame=tab):
        script = "all => Promise.all(all.map(each => each.decode().then(() => each.naturalWidth)))"
        await frame.locator(selector).first.scroll_into_view_if_needed()
        return await frame.locator(selector).evaluate_all(script)

    await tab.goto(forward["approval_url"])
    text = await shown(tab)
    assert "Boarding pass https://evil.example/" in text and "**" not in text
    assert https.url("/pixel", "127.0.0.1") in await tab.inner_text("aside")
    assert "monospace" in await tab.locator(".remark").last.evaluate("it => getComputedStyle(it).fontFamily")
    assert await widths(".mail-body img") == [60]
    await tab.get_by_text("its own colours").click()
    styled = tab.frame_locator("iframe")
    assert (
        await styled.get_by_text("Your ticket").evaluate("it => getComputedStyle(it).color")
        == "rgb(255, 0, 0)"
    )
    assert await widths("img[src]", styled) == [60]
    await tab.get_by_role("button", name="Reject").click(trial=True)
    await tab.get_by_role("link", name="scan.pdf").click()
    assert (await widths("figure img"))[0] > 1000
    assert all(url.startswith(world.url) for url in requests)

    await tab.goto(reply["approval_url"])
    await tab.get_by_text("It answers air@example.org").click()
    assert "Your ticket" in await tab.inner_text("details[open]")

    await tab.set_viewport_size({"width": 320, "height": 568})
    devtools = await tab.context.new_cdp_session(tab)
    await devtools.send("Page.setFontSizes", {"fontSizes": {"standard": 32}})
    sections = await tab.locator("nav a").evaluate_all("links => links.map(link => link.href)")
    for url in [*sections, forward["approval_url"]]:
        await tab.goto(url)
        assert await tab.evaluate(MISFITS) == [32, 0, []], url


# The text's size, how far the page runs off the side, and the words of buttons that are split over lines.
MISFITS = """() => {
  const split = [];
  for (const button of document.querySelectorAll("button, .button, nav a"))
    for (const word of button.firstChild.textContent.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(button.firstChild, word.index);
      range.setEnd(button.firstChild, word.index + word[0].length);
      if (range.getClientRects().length > 1) split.push(word[0]);
    }
  const root = document.documentElement;
  return [parseInt(getComputedStyle(document.body).fontSize), root.scrollWidth - root.clientWidth, split];
}"""
