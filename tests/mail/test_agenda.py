"""`list_events`: what mail says about each event, put together."""

from datetime import datetime, timedelta
from email.utils import formatdate
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from mailmcp.errors import Invalid
from mailmcp.mail import agenda as listing
from mailmcp.mime.calendar import agenda, occurrences
from mailmcp.mime.calendar.invitations import read_invite
from tests import mails
from tests.world import ToolError

BERLIN = ZoneInfo("Europe/Berlin")
ADA, ME = "ada@example.org", "me@example.com"
WEEKLY = "DTSTART;TZID=Europe/Berlin:20300318T100000 DURATION:PT30M RRULE:FREQ=WEEKLY;COUNT=3"
SECOND = "RECURRENCE-ID:20300325T090000Z"
ONCE = "DTSTART:20300319T090000Z DTEND:20300319T100000Z"
CUSTOM_ZONE = (
    "BEGIN:VTIMEZONE TZID:Custom BEGIN:STANDARD DTSTART:16010101T020000 TZOFFSETTO:-0500 "
    "RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11 END:STANDARD BEGIN:DAYLIGHT DTSTART:16010101T020000 "
    "TZOFFSETTO:-0400 RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3 END:DAYLIGHT END:VTIMEZONE"
)


def calendar(*events, method="REQUEST", uid="1", head=""):
    """Each event is its lines with spaces between them."""
    named = f"UID:{uid} SUMMARY:Event{uid} ORGANIZER:mailto:{ADA}"
    body = " ".join(f"BEGIN:VEVENT {each} {named} END:VEVENT" for each in events)
    return "\r\n".join(f"BEGIN:VCALENDAR METHOD:{method} {head} {body} END:VCALENDAR".split()).encode()


def mail(*events, sender=ADA, junk=False, forged=False, **more):
    invite = read_invite([("2", calendar(*events, **more))])
    return agenda.Mail("msg_1", sender, sender, invite, sender == ME, junk, forged, False)


def reply(event, answer):
    return mail(f"{event} ATTENDEE;PARTSTAT={answer}:mailto:{ME}", method="REPLY", sender=ME)


def worked_out(*given):
    period = (datetime(2030, month, 1, tzinfo=BERLIN) for month in (3, 5))
    return agenda.agenda(given, {ME}, *period, None, 99)


ALL = ["03-18T10:00", "03-25T10:00", "04-01T10:00"]
MOVED = mail(f"{SECOND} SEQUENCE:1 DTSTART:20300326T140000Z")
FROM_FIRST = "RECURRENCE-ID;RANGE=THISANDFUTURE:20300318T090000Z SEQUENCE:1"
FROM_SECOND = "RECURRENCE-ID;RANGE=THISANDFUTURE:20300325T090000Z SEQUENCE:1"
REST_MOVED = mail(f"{FROM_SECOND} DTSTART:20300326T140000Z")
CASES = {
    "the clock holds over summer time": ([mail(WEEKLY)], ALL),
    "a zone of the file's own": (
        [mail("DTSTART;TZID=Custom:20300304T100000 RRULE:FREQ=WEEKLY;COUNT=2", head=CUSTOM_ZONE)],
        ["03-04T16:00", "03-11T15:00"],
    ),
    "until": ([mail(WEEKLY.replace("COUNT=3", "UNTIL=20300325T090000Z"))], ALL[:2]),
    "until a day": ([mail(WEEKLY.replace("COUNT=3", "UNTIL=20300325"))], ALL[:2]),
    "an old series": ([mail("DTSTART;VALUE=DATE:19900402 RRULE:FREQ=YEARLY")], ["04-02"]),
    "days taken out and added": (
        [mail(f"{WEEKLY} EXDATE:20300318T090000Z EXDATE;VALUE=DATE:20300401 RDATE:20300405T080000Z")],
        [ALL[1], "04-05T10:00"],
    ),
    "begun before the period": ([mail("DTSTART;VALUE=DATE:20300227 DTEND;VALUE=DATE:20300302")], ["02-27"]),
    "over before the period": ([mail("DTSTART;VALUE=DATE:20300227 DTEND;VALUE=DATE:20300301")], []),
    "days that are named by another zone's midnight": (
        [
            mail(
                "DTSTART;VALUE=DATE:20300318 RRULE:FREQ=DAILY;COUNT=3 EXDATE;TZID=Asia/Tokyo:20300319T000000"
            ),
            mail("RECURRENCE-ID;TZID=Asia/Tokyo:20300320T000000", method="CANCEL"),
        ],
        ["03-18"],
    ),
    "no zone": ([mail("DTSTART:20300319T090000")], ["03-19T09:00"]),
    "one moved": ([mail(WEEKLY), MOVED], [ALL[0], "03-26T15:00", ALL[2]]),
    "one moved, and the series sent again": ([MOVED, mail(WEEKLY)], [ALL[0], "03-26T15:00", ALL[2]]),
    "invited to one only": ([MOVED], ["03-26T15:00"]),
    "one moved, then all": (
        [mail(WEEKLY), MOVED, mail(f"{WEEKLY.replace('T10', 'T11')} SEQUENCE:1")],
        [each.replace("T10", "T11") for each in ALL],
    ),
    "one cancelled": ([mail(WEEKLY), mail(SECOND, method="CANCEL")], ALL[::2]),
    "the rest cancelled": (
        [mail(WEEKLY), mail(SECOND.replace(":", ";RANGE=THISANDFUTURE:"), method="CANCEL")],
        ALL[:1],
    ),
    "the rest moved": ([mail(WEEKLY), REST_MOVED], [ALL[0], "03-26T15:00", "04-02T15:00"]),
    "the rest moved twice": (
        [mail(WEEKLY), mail(f"{FROM_FIRST} DTSTART:20300318T070000Z"), REST_MOVED],
        ["03-18T08:00", "03-26T15:00", "04-02T15:00"],
    ),
    "the rest moved, but for one": (
        [mail(WEEKLY), MOVED, mail(f"{FROM_FIRST} DTSTART:20300318T070000Z")],
        ["03-18T08:00", "03-26T15:00", "04-01T08:00"],
    ),
    "the rest moved, then all": (
        [mail(WEEKLY), REST_MOVED, mail(f"{WEEKLY.replace('T10', 'T11')} SEQUENCE:2")],
        [each.replace("T10", "T11") for each in ALL],
    ),
    "the rest moved into the period": (
        [
            mail("DTSTART;VALUE=DATE:20300201 RRULE:FREQ=WEEKLY;COUNT=3"),
            mail("RECURRENCE-ID;VALUE=DATE;RANGE=THISANDFUTURE:20300208 DTSTART;VALUE=DATE:20300308"),
        ],
        ["03-08", "03-15"],
    ),
    "all cancelled": ([mail(WEEKLY), MOVED, mail(WEEKLY, method="CANCEL", junk=True)], []),
    "the update came first": ([mail(f"{ONCE} SEQUENCE:1"), mail(WEEKLY)], ["03-19T10:00"]),
    "a guest cannot cancel": ([mail(WEEKLY), mail(WEEKLY, method="CANCEL", sender="eve@example.org")], ALL),
    "nor can a forger": ([mail(WEEKLY), mail(WEEKLY, method="CANCEL", forged=True)], ALL),
    "junk adds nothing": ([mail(WEEKLY, junk=True)], []),
    "I take a guest off": ([mail(WEEKLY, sender=ME), mail(WEEKLY, sender=ME, method="CANCEL")], ALL),
    "two journeys": (
        [mail(ONCE, "DTSTART:20300320T090000Z", method="PUBLISH")] * 2,
        ["03-19T10:00", "03-20T10:00"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_event_is_as_its_latest_mail_has_it(case):
    given, starts = CASES[case]
    found = worked_out(*given)
    assert ([each.start[5:16] for each in found.entries], found.unreadable) == (starts, [])


def test_a_time_in_an_unknown_zone_has_no_offset_and_one_in_no_zone_is_local():
    found = (worked_out(mail(f"DTSTART{zone}:20300319T090000")) for zone in (";TZID=Nowhere", ""))
    assert [each.entries[0].start for each in found] == ["2030-03-19T09:00:00", "2030-03-19T09:00:00+01:00"]


def test_my_answer_is_my_latest_to_that_version():
    def answers(*given):
        return [each.answer for each in worked_out(*given).entries]

    accepted = mail(WEEKLY), reply(WEEKLY, "TENTATIVE"), reply(WEEKLY, "ACCEPTED")
    assert answers(*accepted, reply(SECOND, "DECLINED")) == ["accepted", "declined", "accepted"]
    assert answers(*accepted, MOVED) == ["accepted", "none", "accepted"]
    assert answers(*accepted, mail(f"{ONCE} SEQUENCE:1")) == ["none"]
    assert answers(mail(f"{ONCE} ATTENDEE;PARTSTAT=ACCEPTED:mailto:{ME}")) == ["accepted"]


@pytest.mark.parametrize("rule", ["FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "FREQ=DAILY;INTERVAL=0", "X", ""])
def test_a_useless_rule_is_named_and_spoils_no_other_event(rule, monkeypatch):
    monkeypatch.setattr(occurrences, "RULE_CPU_SECONDS", 0.1)
    found = worked_out(mail(f"{ONCE} RRULE:{rule}"), mail(ONCE, uid="2"))
    assert ([each.title for each in found.entries], found.unreadable) == (["Event2"], ["msg_1"])


@pytest.mark.both_databases
async def test_the_agenda_has_received_sent_and_attached_events_inside_the_grant(world, monkeypatch):
    def letter(day, *events, **more):
        headers = {"from": ADA, "to": world.account.address, "date": formatdate(1700000000 + day * 86400)}
        attached = mails.file(calendar(*events, **more), "event.ics", "text/calendar")
        return mails.multipart(mails.part("See."), attached, subject=f"Mail {day}", **headers)

    world.account.fill(
        [
            letter(1, f"{WEEKLY} LOCATION:Harbour"),
            letter(2, ONCE, uid="off"),
            letter(3, ONCE, uid="later"),
            letter(4, "DTSTART:20350101T090000Z SEQUENCE:1", uid="later"),
            letter(5, "DTSTART;VALUE=DATE:20300320 DTEND;VALUE=DATE:20300322", uid="trip", method="PUBLISH"),
        ]
    )
    world.account.fill([letter(6, ONCE, uid="off", method="CANCEL")], "Trash")
    world.account.fill([letter(7, ONCE, uid="spam")], "Junk")
    await world.connect()
    agent = await world.agent()
    series = (await agent.find('subject:"Mail 1"'))["message"]
    event = {"title": "Call", "start": "2030-03-21T15:00Z", "end": "1h"}
    await agent.create_draft(to=[ADA], event=event | {"title": "Unsent"})
    for draft in (
        await agent.answer_invite(message=series, answer="accept"),
        await agent.create_draft(to=[ADA], event=event),
    ):
        await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
        await agent.find(f'in:sent subject:"{draft["subject"]}"')

    week = {"after": "2030-03-18", "before": "2030-03-25"}
    found = await agent.list_events(**week)
    first, trip, call = found["events"]
    assert "by mail" in found["known"] and "incomplete" not in found
    zone = world.installation.settings.zone_or_own("")
    assert first == {
        "title": "Event1",
        "start": datetime(2030, 3, 18, 10, tzinfo=BERLIN).astimezone(zone).isoformat(),
        "end": datetime(2030, 3, 18, 10, 30, tzinfo=BERLIN).astimezone(zone).isoformat(),
        "place": "Harbour",
        "repeats": "every week, 3 times",
        "answer": "accepted",
        "message": series,
    }
    assert (trip["start"], trip["end"]) == ("2030-03-20", "2030-03-21")
    assert (call["title"], call["answer"]) == ("Call", "organizer")
    limited = await world.agent(folders=["inbox"])
    assert (await limited.list_events(**week))["events"] == [first | {"answer": "none"}, trip]

    monkeypatch.setattr(listing, "PAGE", 3)
    page = await agent.list_events(after="2030-03-01")
    rest = await agent.list_events(after="2030-03-01", cursor=page["next_cursor"])
    assert page["events"] == found["events"] and len(rest["events"]) == 2 and "next_cursor" not in rest
    assert (await agent.list_events(after="last week", before="next week"))["events"] == []
    with pytest.raises(ToolError, match="give the next as `before`"):
        await agent.list_events(after="monday", before="monday")


@pytest.mark.parametrize("first", range(7))
def test_a_period_between_weekdays_runs_forward_whatever_today_is(first):
    days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
    today = datetime.now(BERLIN).date()

    def length(before):
        start, end = listing._period(SimpleNamespace(zone=BERLIN, time=str), days[first], before)
        day = datetime.fromtimestamp(start, BERLIN).date()
        assert today <= day < datetime.now(BERLIN).date() + timedelta(days=7)
        return round((end - start) / 86400)

    assert [length(days[(first + ahead) % 7]) for ahead in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    assert length(f"next {days[first]}") == 7
    with pytest.raises(Invalid, match="for one day give the next"):
        length(days[first])
