"""A day's jobs, each in a fixed number of calls."""

import asyncio
from datetime import UTC, datetime

import pytest

from mailmcp.admin import outbox
from mailmcp.mail.drafts import unsubscribe
from mailmcp.remote import public
from tests.outbox.steps import (
    approve,
    configure,
    edit,
    files,
    mails,
    pass_time,
    send,
    text,
    with_files,
    write,
)
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError

BOUNCE = """--b
Content-Type: text/plain

Your mail could not be delivered.
--b
Content-Type: message/delivery-status

Reporting-MTA: dns; mx.example.org

Final-Recipient: rfc822; ann@example.org
Action: failed
Status: 5.1.1
Diagnostic-Code: smtp; 550 5.1.1 No such user
--b
Content-Type: text/rfc822-headers

Message-ID: {}
--b--""".replace("\n", "\r\n")


PROVIDER = "mx.example.com"


def newsletter(subject, *links, dkim="pass", stamp=PROVIDER, **headers):
    return letter(
        subject,
        **headers,
        authentication_results=f"{stamp}; dkim={dkim} header.d=example.org",
        list_id=f"<{subject}.example.org>",
        list_unsubscribe=", ".join(f"<{link}>" for link in links),
        list_unsubscribe_post="List-Unsubscribe=One-Click",
    )


@pytest.fixture
def lists(https, monkeypatch):
    """The web server of the mailing lists, which for this test counts as public."""
    monkeypatch.setattr(public, "INTERNET", https.network)
    https.pages["/leave"] = (200, {}, b"")
    return https


async def leave(agent, subject):
    return await agent.unsubscribe(message=(await agent.find(f"subject:{subject}"))["message"])


async def test_write_to_olena_in_three_calls(world):
    world.account.fill([letter(sender=world.account.address, to="Olena Koval <ok@example.org>")], "Sent")
    await world.connect()
    agent = await world.agent()

    contact = (await agent.find_contacts(query="olena"))["contacts"][0]
    result = await send(agent, await write(agent, to=[contact["address"]]))

    assert (result["state"], world.smtp.received[0].recipients, agent.calls) == (
        "sent",
        ["ok@example.org"],
        3,
    )


@pytest.mark.both_databases
async def test_send_it_monday_at_nine_survives_a_restart_and_cancel_that_is_one_call(world, agent):
    kept, cancelled = await write(agent, subject="kept"), await write(agent, subject="cancelled")

    for draft in (cancelled, kept):
        result = await send(agent, draft, send_at="next Monday at 9am")
    at = datetime.fromisoformat(result["send_at"])
    assert (result["state"], at.weekday(), at.hour) == ("scheduled", 0, 9)
    assert (await agent.discard_draft(draft=cancelled["draft"]))["state"] == "cancelled"
    await world.restart()
    assert world.smtp.received == []
    began = datetime.now(UTC).replace(microsecond=0)
    await pass_time(world, (at - began).total_seconds())

    await agent.settled(kept["draft"], "sent")
    (mail,) = world.smtp.received
    assert mail.message["subject"] == "kept"
    # It was frozen with Monday's date, and is dated when it really goes.
    assert began <= mail.message["date"].datetime <= datetime.now(UTC)
    (filed,) = await eventually(lambda: mails(world.account, "Sent"))
    assert filed["date"] == mail.message["date"]


async def test_a_mailboxs_delay_lets_any_send_be_cancelled(world):
    await world.connect(delay_seconds=600, send="approve", trust=["ann@example.org"])
    agent = await world.agent()
    trusted, approved = await write(agent), await write(agent, to=["bo@example.org"])

    assert (await send(agent, trusted))["state"] == "scheduled"
    await send(agent, approved)
    assert await approve(world, approved) == "scheduled"
    await agent.discard_draft(draft=approved["draft"])
    await pass_time(world, 600)

    await agent.settled(trusted["draft"], "sent")
    assert [mail.recipients for mail in world.smtp.received] == [["ann@example.org"]]


async def test_send_them_the_invoice_from_another_mailbox_in_four_calls(world, dovecot):
    invoice, work = bytes(range(256)) * 4000, dovecot.account()
    work.fill([with_files("Your order", {"invoice.pdf": invoice})])
    home, _ = await world.connect(), await world.connect(work)
    agent = await world.agent()

    (hit,) = await agent.search("filename:invoice")
    (listed,) = (await agent.read_message(message=hit["message"]))["attachments"]
    await send(
        agent, await write(agent, mailbox=home.handle, attachments=[{"attachment": listed["attachment"]}])
    )

    (mail,) = world.smtp.received
    assert (mail.sender, files(mail.message), agent.calls) == (home.address, {"invoice.pdf": invoice}, 4)


async def test_finish_the_draft_from_my_phone_in_three_calls(world):
    headers = {"from": world.account.address, "to": "bo@example.org", "bcc": "cy@example.org"}
    raw = with_files(
        "Trip", {"map.pdf": b"map"}, body="We leave", in_reply_to="<plan@example.org>", **headers
    )
    world.account.append(raw, "Drafts", "\\Draft")
    world.account.append(letter("Trip", message_id="<plan@example.org>"))
    await world.connect()
    agent = await world.agent()

    (hit,) = await agent.search("in:drafts")
    await send(agent, await agent.create_draft(message=hit["message"], mode="adopt", body="We leave at six."))

    (mail,) = world.smtp.received
    assert (mail.recipients, agent.calls) == (["bo@example.org", "cy@example.org"], 3)
    assert (text(mail.message), files(mail.message)) == ("We leave at six.\n", {"map.pdf": b"map"})
    assert mail.message["in-reply-to"] == "<plan@example.org>"
    assert "\\Answered" in world.account.flags()[1]
    assert (mails(world.account, "Drafts"), list(world.account.messages("Trash").values())) == ([], [raw])


@pytest.mark.both_databases
async def test_did_it_arrive_is_one_call_and_a_bounce_is_also_a_change(world, agent):
    bounced, arrived = await write(agent), await write(agent, subject="Other")
    for draft in (bounced, arrived):
        await send(agent, draft)
    cursor = (await agent.wait_for_changes())["cursor"]

    ours = world.smtp.received[0].message["message-id"]
    kind = "multipart/report; report-type=delivery-status; boundary=b"
    for number, about in enumerate([ours, ours, "<not-ours@example.org>"]):
        world.account.append(letter(f"Returned {number}", BOUNCE.format(about), content_type=kind))
    await agent.find('subject:"Returned 2"')

    (bounce,) = (await agent.get_draft(draft=bounced["draft"]))["bounces"]
    assert bounce["recipient"] == "ann@example.org" and "No such user" in bounce["reason"]
    assert "bounces" not in await agent.get_draft(draft=arrived["draft"])
    changes = (await agent.wait_for_changes(cursor=cursor))["changes"]
    assert [change["draft"] for change in changes if change["kind"] == "bounced"] == [bounced["draft"]]


async def test_get_me_off_this_list_is_one_call_and_one_request(world, lists):
    world.account.fill([newsletter("news", "mailto:leave@example.org", lists.url("/leave?u=1"))])
    await world.connect(authserv=PROVIDER)
    agent = await world.agent()

    first, repeated = await leave(agent, "news"), await leave(agent, "news")

    assert first == repeated and (first["state"], first["method"]) == ("sent", "one_click")
    (request,) = lists.requests
    assert (request.method, request.path, request.form) == (
        "POST",
        "/leave?u=1",
        {"List-Unsubscribe": "One-Click"},
    )
    assert world.smtp.received == mails(world.account, "Drafts") == mails(world.account, "Sent") == []


async def test_without_dkim_a_list_is_left_by_mail_and_its_link_is_never_called(world, lists):
    link = lists.url("/leave")
    world.account.fill(
        [
            newsletter(
                "both",
                link,
                "mailto:leave+1@example.org?subject=unsubscribe%20me&bcc=x@example.net",
                dkim="fail",
            ),
            newsletter("ventriloquist", "mailto:boss@example.com?subject=I%20resign"),
            newsletter("web", link, dkim="fail"),
            letter("personal"),
        ]
    )
    await world.connect()
    agent = await world.agent()

    assert (await leave(agent, "both"))["state"] == "sent"
    odd = await leave(agent, "ventriloquist")
    assert (odd["state"], odd["subject"]) == ("draft", "I resign") and "not sent" in odd["problem"]
    for subject, cause in [("web", "DKIM"), ("personal", "no way to unsubscribe")]:
        with pytest.raises(ToolError, match=cause):
            await leave(agent, subject)

    (mail,) = world.smtp.received
    assert (mail.recipients, mail.message["subject"]) == (["leave+1@example.org"], "unsubscribe me")
    assert lists.requests == []


async def test_a_pass_counts_only_once_the_providers_name_is_known(world, lists):
    link = lists.url("/leave")
    world.account.fill(
        [
            newsletter("forged", link, stamp="forged.example"),
            newsletter("both", link, "mailto:leave@example.org"),
            newsletter("early", link),
        ]
    )
    await world.connect()
    agent = await world.agent()

    waiting = await leave(agent, "forged")
    assert waiting["state"] == "draft" and "not called" in waiting["problem"]
    assert (await leave(agent, "both"))["method"] == "mail" and lists.requests == []

    for number in range(8):
        world.account.append(newsletter(f"later{number}", link, sender=f"a@sender{number}.example"))
    for number in range(8):
        await agent.find(f"subject:later{number}")
    with pytest.raises(ToolError, match="DKIM"):
        await leave(agent, "forged")
    assert (await leave(agent, "early"))["state"] == "sent" and len(lists.requests) == 1


def test_only_a_command_or_a_code_is_mailed_to_a_list_unread():
    usual = ["unsubscribe", "SIGNOFF NEWS-L", "list-unsubscribe", "u-83f1c2", "https://example.org/unsub?u=1"]
    odd = ["approved", "yes", "我辞职了请尽快处理1", "https://example.org/sign-in?u=1", "I resign"]
    assert [text for text in usual + odd if unsubscribe.is_command(text)] == usual


async def test_a_one_click_link_that_is_not_public_or_is_refused_fails(world, lists, monkeypatch):
    world.account.fill([newsletter("gone", lists.url("/gone")), newsletter("local", lists.url("/leave"))])
    await world.connect(authserv=PROVIDER)
    agent = await world.agent()

    assert "HTTP 404" in (await leave(agent, "gone"))["problem"]
    monkeypatch.setattr(public, "INTERNET", public.Network(lists.resolve, ca_pem=lists.ca_pem))
    result = await leave(agent, "local")

    assert result["state"] == "failed" and "not at a public address" in result["problem"]
    assert [request.path for request in lists.requests] == ["/gone"]


async def test_unsubscribing_obeys_the_send_policy_and_the_owner_approves_several_at_once(world, lists, cli):
    world.account.fill([newsletter(name, lists.url(f"/leave?{name}")) for name in ("one", "two", "three")])
    mailbox, agent = await world.connect(send="approve", authserv=PROVIDER), await world.agent()

    held = [await leave(agent, name) for name in ("one", "two")]

    assert [each["state"] for each in held] == ["awaiting_approval"] * 2 and lists.requests == []
    with pytest.raises(ToolError, match="cannot be edited"):
        await edit(agent, held[0], subject="Harmless")
    entries = await outbox.waiting(world.owner)
    assert [each.to for each in entries] == [["example.test"]] * 2
    codes = ",".join(each.code for each in entries)
    await asyncio.to_thread(cli, "outbox", "approve", "--unsubscribes", "--code", codes)
    await eventually(lambda: len(lists.requests) == 2)

    await configure(world, mailbox, send="off")
    for each in (agent, await world.agent(["mail:read", "mail:send"])):
        with pytest.raises(ToolError, match=r"sending is off\. The owner can unsubscribe by hand"):
            await leave(each, "three")
    assert len((await agent.list_drafts())["drafts"]) == 2
