"""A message's `url`, and mail that was sent or rejected, as a phone shows them."""

import base64
from email.message import EmailMessage

from mailmcp.admin import mail_view, outbox
from mailmcp.errors import Unavailable
from tests.outbox.steps import approve
from tests.owner.steps import held
from tests.owner.test_in_chromium import picture
from tests.servers.dovecot import letter
from tests.servers.https import WebServer
from tests.web.browsing import html, plain, words
from tests.web.chromium import shown


def ticket(remote):
    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["Message-ID"] = "Air <air@example.org>", "Ticket", "<t@example.org>"
    mail.set_content(
        f'<link rel="stylesheet" href="{remote}"><style>h1{{color:red;background:url({remote})}}</style>'
        f'<script>document.title = "ran"</script>'
        f'<table width="600"><tr><td><h1>Seat 12A</h1><img src="{remote}">'
        f'<img src="cid:code"><p><a href="{remote}">Check in</a>{"<p>Small print." * 40}</table>',
        "html",
    )
    mail.add_related(picture("PNG"), "image", "png", cid="<code>")
    mail.add_attachment(picture("PDF"), "application", "pdf", filename="pass.pdf")
    return mail.as_bytes()


async def test_the_url_shows_the_mail_formatted_with_its_thread_and_files(world, agent, tab):
    with WebServer(tls=False) as outside:
        world.account.append(ticket(outside.url("/seen", "127.0.0.1")))
        world.account.append(letter("Re: Ticket", "Thanks!\n\n> Seat 12A", in_reply_to="<t@example.org>"))
        await agent.find("Thanks")
        found = await agent.search_messages(query="from:air@example.org")
        mail = await agent.read_message(message=found["messages"][0]["message"])
        assert mail["message_id"] == "<t@example.org>" and mail["url"] == found["url"].format(**mail)

        await world.replica.audit.flush()
        await tab.goto(mail["url"])
        frame = tab.frame_locator("iframe")
        assert await frame.locator("h1").evaluate("it => getComputedStyle(it).color") == "rgb(255, 0, 0)"
        assert await frame.locator("img").evaluate_all("all => all.map(it => it.naturalWidth)") == [60]
        overflow = "it => [it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight]"
        for part in ("html", "body > div"):
            assert max(await frame.locator(part).evaluate(overflow)) <= 1
        assert "agent 1 read it" in await shown(tab) and not outside.requests
        async with tab.context.expect_page():
            await frame.get_by_text("Check in").click()
        assert plain(tab.url) == mail["url"]

    await tab.get_by_role("link", name="pass.pdf").click()
    assert await tab.locator("figure img").evaluate("it => it.decode().then(() => it.naturalWidth)") > 1000
    await tab.get_by_role("link", name="Back to the mail").click()
    await tab.get_by_role("link", name="Ann", exact=True).click()
    await tab.get_by_text("Quoted mail").wait_for()
    assert "Thanks! Quoted mail Conversation 2 mails Air Seat 12A" in await shown(tab)


async def test_the_text_is_shown_if_the_original_cannot_be_fetched(world, agent, browser, monkeypatch):
    async def fail(*arguments):
        raise Unavailable("The server is down.")

    world.account.append(ticket("https://example.org/"))
    handle = (await agent.find("subject:Ticket"))["message"]
    monkeypatch.setattr(mail_view.originals, "fetch", fail)
    page = words(await browser.open(f"/messages/{handle}"))
    assert "cannot be had just now" in page and "Seat 12A" in page


async def test_a_sent_or_rejected_mail_is_shown_as_a_mail(world, agent, browser):
    files = [{"name": "data.bin", "base64": base64.b64encode(b"\x00\xff").decode()}]
    sent, rejected = [await held(world, agent, body=f"**Bold** {n}", attachments=files) for n in range(2)]
    await outbox.reject(world.owner, rejected["draft"])
    await approve(world, sent)
    await agent.find("in:sent Bold")
    for mail in (rejected, sent):
        page = await browser.open(mail["approval_url"])
        assert html(page).css_first(".mail-body strong").text() == "Bold" and "**" not in words(page)
        if mail is sent:
            page = await browser.open(html(page).css_first("a[href^='/messages/']").attributes["href"])
        assert (await browser.open(html(page).css_first("dd a").attributes["href"])).content == b"\x00\xff"
