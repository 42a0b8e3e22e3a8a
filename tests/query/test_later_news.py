"""Results say what came of a message: a bounce, a changed invitation, an answer."""

import time

import pytest

from mailmcp.agent.tools import TOOLS
from mailmcp.mail.events import wait_for_changes
from mailmcp.mail.mailboxes import list_folders
from mailmcp.mail.reading import read_message, read_messages, read_thread
from mailmcp.mail.search import research
from mailmcp.mail.search.searching import search_messages
from mailmcp.store.accounts import mailboxes
from tests.outbox.test_scenarios import BOUNCE
from tests.query.stored import ME, Stored
from tests.servers.dovecot import letter

NOW = int(time.time())
ANN = "ann@example.org"


def report(message_id, **headers):
    kind = "multipart/report; report-type=delivery-status; boundary=b"
    return letter(
        "Returned", BOUNCE.format(message_id), "mailer-daemon@example.org", content_type=kind, **headers
    )


def event(subject, uid, method="REQUEST", sequence=0, *lines, sender=ANN, to=ME, age=100, **headers):
    body = ["BEGIN:VCALENDAR", f"METHOD:{method}", "BEGIN:VEVENT", f"UID:{uid}", f"SEQUENCE:{sequence}"]
    body += [f"ORGANIZER:mailto:{ANN}", "DTSTART:20300101T100000Z", *lines, "END:VEVENT", "END:VCALENDAR"]
    return letter(
        subject, "\r\n".join(body), sender, to=to, content_type="text/calendar", date=NOW - age, **headers
    )


async def rows(caller, query=""):
    return {row.subject: row for row in (await search_messages(caller, query, limit=100)).messages}


@pytest.mark.both_databases
async def test_a_mail_from_a_mail_program_is_marked_as_bounced(installation):
    stored = await Stored.mailbox(installation)
    # A first sync goes from new to old, so it meets the bounce first.
    await stored.add([report("<lost@x>"), report("<theirs@x>"), letter("theirs", message_id="<theirs@x>")])
    await stored.add(
        [letter(name, sender=ME, to=ANN, message_id=f"<{name}@x>") for name in ("lost", "fine")], "sent"
    )
    caller = await stored.caller()

    waiting = await rows(caller, "is:awaiting")
    [bounce] = waiting["lost"].bounced
    assert (bounce.recipient, "No such user" in bounce.reason, waiting["fine"].bounced) == (ANN, True, None)
    assert " bounced " in waiting["lost"].as_line(False)
    assert list(await rows(caller, "is:bounced")) == ["lost"] and not await rows(caller, "is:bulk")
    assert (await read_message(caller, waiting["lost"].message)).bounced == [bounce]
    assert [bounce] in [each.bounced for each in (await read_thread(caller, waiting["lost"].thread)).messages]
    assert "bounced" in (await research.fetch(caller, waiting["lost"].message)).metadata.warnings

    [limited] = (await rows(await stored.caller(folders=["sent"]), "is:bounced"))["lost"].bounced
    assert (limited.recipient, limited.reason) == (ANN, None)


@pytest.mark.both_databases
async def test_an_invitation_says_whether_it_still_holds(installation):
    stored = await Stored.mailbox(installation, roles=("inbox", "drafts", "trash"))
    berlin, utc = "RECURRENCE-ID;TZID=Europe/Berlin:20300108T110000", "RECURRENCE-ID:20300108T100000Z"
    forged = {"authentication_results": "mx.example.com; dmarc=fail"}
    await stored.add([event("deleted update", "d", "CANCEL", 1, age=1)], "trash")
    await stored.add([event("unsent", "live", "CANCEL", 1, age=1)], "drafts")
    await stored.add(
        [
            event("live", "live", "REQUEST", 0, "CONFERENCE;VALUE=URI:https://v.example/a"),
            event("by a guest", "live", "CANCEL", 1, sender="eve@example.net", age=2),
            event("forged", "live", "CANCEL", 1, age=3, **forged),
            event("old time", "m"),
            event("new time", "m", "REQUEST", 1, age=4),
            event("called off", "c"),
            event("cancellation", "c", "CANCEL", age=5),
            event("dropped", "d"),
            event("series", "s"),
            event("one moved", "s", "REQUEST", 1, berlin, age=7),
            event("one cancelled", "s", "CANCEL", 2, utc, age=6),
            letter("plain", to=ME),
        ]
    )
    caller = await stored.caller()

    found = await rows(caller, "has:invite")
    by_state = {"current": set(), "replaced": set(), "cancelled": set()}
    for subject, row in found.items():
        by_state[row.invite.state].add(subject)
        assert (await read_message(caller, row.message)).invite.state == row.invite.state
        assert f" invite:{row.invite.state} " in row.as_line(False) and not row.bulk
    assert by_state == {
        "current": {"live", "new time", "series"},
        "replaced": {"old time"},
        "cancelled": {
            "called off",
            "dropped",
            "one moved",
            "cancellation",
            "one cancelled",
            "by a guest",
            "forged",
        },
    }
    assert found["old time"].invite.changed_by == found["new time"].message
    assert (await read_message(caller, found["live"].message)).invite.conference == "https://v.example/a"
    assert set(await rows(caller, "is:unanswered")) == {"plain", *by_state["current"]}

    dropped = (await rows(await stored.caller(folders=["inbox"])))["dropped"].invite
    assert (dropped.state, dropped.changed_by) == ("cancelled", None)


@pytest.mark.both_databases
async def test_an_invitation_that_i_have_answered_waits_no_longer(installation):
    stored = await Stored.mailbox(installation, roles=("inbox", "sent", "drafts"))
    mine, second = {"sender": ME, "to": ANN, "age": 50}, "RECURRENCE-ID:20300108T100000Z"
    await stored.add([event(uid, uid) for uid in ("accepted", "drafted", "by a guest", "series")])
    await stored.add(
        [event("moved", "moved", "REQUEST", 1), event("one moved", "series", "REQUEST", 0, second)]
    )
    await stored.add(
        [event(f"Yes {uid}", uid, "REPLY", **mine) for uid in ("accepted", "moved", "series")], "sent"
    )
    await stored.add([event("Yes soon", "drafted", "REPLY", **mine)], "drafts")
    await stored.add([event("Eve's yes", "by a guest", "REPLY", sender="eve@example.net", age=50)])
    for name, guest in [
        ("in a calendar", f"DECLINED:mailto:{ME.upper()}"),
        ("open", f"NEEDS-ACTION:mailto:{ME}"),
        ("another's", "ACCEPTED:mailto:eve@example.net"),
    ]:
        await stored.add([event(name, name, "REQUEST", 0, f"ATTENDEE;PARTSTAT={guest}")])
    waiting = await rows(await stored.caller(), "is:unanswered has:invite")
    assert set(waiting) == {"drafted", "by a guest", "moved", "one moved", "open", "another's"}


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("headers", "answered"),
    [
        ({}, True),
        ({"list_unsubscribe": "<https://desk.example/u>"}, True),
        ({"auto_submitted": "auto-replied"}, False),
        ({"sender": "me+phone@example.com", "to": ANN}, False),
    ],
)
async def test_what_answers_a_follow_up_also_ends_the_wait(installation, headers, answered):
    stored = await Stored.mailbox(installation)
    await stored.add([letter("asked", sender=ME, to=ANN, message_id="<asked@x>", date=NOW - 9)], "sent")
    await stored.add([letter("Re: asked", in_reply_to="<asked@x>", **{"to": ME} | headers)])
    assert bool(await rows(await stored.caller(), "is:awaiting")) != answered


async def test_every_read_says_when_the_mirror_may_be_out_of_date(installation):
    down, up = await Stored.mailbox(installation), await Stored.mailbox(installation, "other@example.com")
    await down.add([letter("Meeting")])
    await up.add([letter("Elsewhere")])
    await installation.db.write(mailboxes.set_state, down.id, "unreachable")
    found = await rows(await down.caller())
    for subject, is_stale in (("Meeting", True), ("Elsewhere", False)):
        row = found[subject]
        for read, argument in [
            (read_thread, row.thread),
            (read_message, row.message),
            (read_messages, [row.message]),
            (research.fetch, row.message),
            (list_folders, row.mailbox),
            (wait_for_changes, row.mailbox),
        ]:
            result = await read(await down.caller(), argument)
            assert (f"{ME} cannot be reached" in (result.incomplete or "")) == is_stale, read

    reads = [tool.definition for tool in TOOLS.values() if tool.read_only]
    assert [each["name"] for each in reads if "incomplete" not in each["outputSchema"]["properties"]] == []


@pytest.mark.both_databases
async def test_taking_one_guest_off_my_event_does_not_cancel_it(installation):
    stored = await Stored.mailbox(installation)
    both = {"sender": ME, "to": "a@example.org, b@example.org"}
    await stored.add([event("on", "a", **both), event("off", "b", **both)], "sent")
    await stored.add(
        [event("x", "a", "CANCEL", 1, sender=ME, to="b@example.org"), event("y", "b", "CANCEL", 1, **both)],
        "sent",
    )
    found = await rows(await stored.caller())
    assert (found["on"].invite.state, found["off"].invite.state) == ("current", "cancelled")
