from datetime import UTC, datetime

import icalendar
import pytest

from mailmcp.mime.compose.serialize import OutgoingMail, compose
from mailmcp.mime.message.content import Address, File
from mailmcp.store.accounts.config import Identity
from mailmcp.store.auth.grants import DRAFT
from tests.servers.dovecot import letter
from tests.world import ToolError

ONE_WEEK = "RECURRENCE-ID;TZID=W. Europe Standard Time:20270712T100000"


def invitation(attendee, *lines, subject="Invitation", day=1, method="REQUEST", organizer="ada@example.org"):
    """Sent by a calendar service on the organiser's behalf, each in a thread of its own."""
    event = [
        *("BEGIN:VCALENDAR", f"METHOD:{method}", "BEGIN:VEVENT", "UID:plan-1", "SUMMARY:Планування"),
        *("DTSTART;TZID=W. Europe Standard Time:20270705T100000", "DURATION:PT1H", "LOCATION:Room 4"),
        *(f"ORGANIZER;CN=Ada:mailto:{organizer}", f"ATTENDEE;RSVP=TRUE:mailto:{attendee}"),
        *("ATTENDEE:mailto:bo@example.org", *lines, "END:VEVENT", "END:VCALENDAR", ""),
    ]
    return compose(
        OutgoingMail(
            sender=Address("Calendar", "calendar@example.net"),
            to=[Address("", "team@example.org")],
            message_id=f"<{subject}@example.net>",
            date=datetime(2024, 7, day, tzinfo=UTC),
            subject=subject,
            calendar=File("invite.ics", f"text/calendar; method={method}", "\r\n".join(event).encode()),
        )
    )


async def having(world, *mails, **config):
    world.account.fill(mails)
    await world.connect(**config)
    agent = await world.agent()
    return agent, {hit["subject"]: hit["message"] for hit in await agent.search()}


async def sent_answer(world, agent, draft):
    await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
    await agent.settled(draft["draft"], "sent")
    [mail] = world.smtp.received
    [part] = [part for part in mail.message.walk() if part.get_content_type() == "text/calendar"]
    answer = icalendar.Calendar.from_ical(part.get_content())
    assert part.get_param("method") == answer["METHOD"] == "REPLY"
    [event] = answer.walk("VEVENT")
    return mail, event


@pytest.mark.both_databases
async def test_accepting_a_meeting_takes_two_calls(world):
    me = world.account.address
    agent, found = await having(world, invitation(me, "SEQUENCE:2", "RRULE:FREQ=WEEKLY;BYDAY=MO"))
    invite = (await agent.read_message(message=found["Invitation"]))["invite"]
    assert (invite["title"], invite["place"], invite["repeats"]) == (
        "Планування",
        "Room 4",
        "every week on Monday",
    )
    assert (invite["start"], invite["zone"]) == ("2027-07-05T10:00:00+02:00", "Europe/Berlin")
    assert invite["organizer"] == {"name": "Ada", "address": "ada@example.org"}

    draft = await agent.answer_invite(message=found["Invitation"], answer="accept")
    assert world.smtp.received == []
    mail, event = await sent_answer(world, agent, draft)

    assert (mail.sender, mail.recipients) == (me, ["ada@example.org"])
    assert mail.message["Subject"] == "Accepted: Планування"
    assert mail.message["In-Reply-To"] == "<Invitation@example.net>"
    assert (event["UID"], event["SEQUENCE"], str(event["ATTENDEE"])) == ("plan-1", 2, f"mailto:{me}")
    assert event["ATTENDEE"].params["PARTSTAT"] == "ACCEPTED"


async def test_one_occurrence_is_declined_from_the_invited_alias_with_a_note(world):
    identities = [
        Identity(address=world.account.address),
        Identity(address="work@example.com", name="At work"),
    ]
    agent, found = await having(world, invitation("Work@example.com", ONE_WEEK), identities=identities)
    invite = (await agent.read_message(message=found["Invitation"]))["invite"]
    assert invite["occurrence"] == "2027-07-12T10:00:00+02:00"
    draft = await agent.answer_invite(message=found["Invitation"], answer=" Declined")
    draft = await agent.update_draft(draft=draft["draft"], revision=draft["revision"], body="I am away.")
    mail, event = await sent_answer(world, agent, draft)

    assert (mail.sender, str(event["ATTENDEE"])) == ("work@example.com", "mailto:Work@example.com")
    assert event["ATTENDEE"].params["PARTSTAT"] == "DECLINED"
    assert event["RECURRENCE-ID"].to_ical() == b"20270712T100000"
    assert "I am away." in mail.message.get_body(["plain"]).get_content()


async def test_an_invitation_that_was_updated_points_to_the_update(world):
    me = world.account.address
    agent, found = await having(
        world,
        invitation(me),
        invitation(me, "SEQUENCE:1", subject="Update", day=2),
        invitation(me, "SEQUENCE:2", ONE_WEEK, subject="Skip", day=3, method="CANCEL"),
        invitation(me, "SEQUENCE:9", subject="Other", day=4, method="CANCEL", organizer="eve@example.org"),
    )
    with pytest.raises(ToolError, match=f"changed this event.*{found['Update']}"):
        await agent.answer_invite(message=found["Invitation"], answer="accept")
    _, event = await sent_answer(
        world, agent, await agent.answer_invite(message=found["Update"], answer="tentative")
    )
    assert (event["SEQUENCE"], event["ATTENDEE"].params["PARTSTAT"]) == (1, "TENTATIVE")


async def test_what_cannot_be_answered_says_why_and_leaves_no_draft(world):
    me = world.account.address
    agent, found = await having(
        world,
        invitation(me),
        invitation(me, subject="Cancelled", day=2, method="CANCEL"),
        invitation("bo@example.org", subject="Mine", organizer=me),
        letter("Plain"),
    )
    said = {
        "Invitation": "cancelled",
        "Cancelled": "cancelled",
        "Mine": "organizer",
        "Plain": "no invitation",
    }
    for subject, words in said.items():
        with pytest.raises(ToolError, match=words):
            await agent.answer_invite(message=found[subject], answer="accept")
    with pytest.raises(ToolError, match="tentative"):
        await agent.answer_invite(message=found["Invitation"], answer="perhaps")
    call = {"name": "answer_invite", "arguments": {"message": found["Invitation"], "answer": "accept"}}
    assert (await world.post("tools/call", call, await world.token(scopes=[DRAFT]))).status_code == 403
    assert (await agent.list_drafts())["drafts"] == []


async def test_an_answer_waits_for_the_owner_although_the_sender_is_trusted(world):
    mail = invitation(world.account.address)
    agent, found = await having(world, mail, send="approve", trust=["calendar@example.net"])
    draft = await agent.answer_invite(message=found["Invitation"], answer="accept")
    sent = await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
    assert (sent["state"], world.smtp.received) == ("awaiting_approval", [])
