import subprocess
import sys
from datetime import UTC, datetime

import icalendar
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailmcp.errors import Invalid
from mailmcp.mime.calendar import invitations
from mailmcp.mime.calendar.invitations import (
    MAX_INVITE_BYTES,
    MAX_INVITE_LINES,
    describe,
    invited,
    reply,
)
from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import Address
from mailmcp.mime.message.reader import extract, read_message
from tests.mails import file, multipart, part

ME = Address("Ölena, K.", "olena@example.com")
START = "DTSTART;TZID=Europe/Kyiv:20270705T100000"


def read_invite(data, part):
    return invitations.read_invite([(part, data)])


def event(*lines, start=START):
    return [
        "BEGIN:VEVENT",
        "UID:plan\\,1@example.org",
        'ORGANIZER;CN="Roy, Ada":MAILTO:ada@example.org',
        "ATTENDEE;PARTSTAT=NEEDS-ACTION;RSVP=TRUE:mailto:Olena@Example.com",
        "ATTENDEE;CN=Bo;PARTSTAT=ACCEPTED:mailto:bo@example.org",
        start,
        *lines,
        "END:VEVENT",
    ]


def calendar(*components, method="REQUEST"):
    lines = [line for component in components for line in component]
    return "\r\n".join(["BEGIN:VCALENDAR", f"METHOD:{method}", *lines, "END:VCALENDAR", ""]).encode()


def zone(winter, summer, rule="FREQ=YEARLY;BYDAY=-1SU;BYMONTH=3"):
    return [
        *("BEGIN:VTIMEZONE", "TZID:Customized Time Zone"),
        *("BEGIN:STANDARD", "DTSTART:16010101T030000", f"TZOFFSETFROM:{summer}", f"TZOFFSETTO:{winter}"),
        *("RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10", "END:STANDARD"),
        *("BEGIN:DAYLIGHT", "DTSTART:16010101T020000", f"TZOFFSETFROM:{winter}", f"TZOFFSETTO:{summer}"),
        *(f"RRULE:{rule}", "END:DAYLIGHT", "END:VTIMEZONE"),
    ]


def custom(time):
    return event(start=f"DTSTART;TZID=Customized Time Zone:{time}")


def test_an_invitation_reads_as_title_time_place_and_organiser():
    alarm = ["BEGIN:VALARM", "SUMMARY:Wake up", "END:VALARM"]
    data = calendar(event(*alarm, "SUMMARY:Plan\\, Q3\u202e", "LOCATION:Room 4\\nKyiv", "DURATION:PT90M"))
    invite = read_invite(data, "1.3")
    assert (invite.part, invite.method, invite.title, invite.place) == (
        "1.3",
        "REQUEST",
        "Plan, Q3",
        "Room 4 Kyiv",
    )
    assert (invite.start, invite.end) == ("2027-07-05T10:00:00+03:00", "2027-07-05T11:30:00+03:00")
    assert invite.organizer == Address("Roy, Ada", "ada@example.org")
    assert invited(data) == ["olena@example.com", "bo@example.org"]


@pytest.mark.parametrize(
    ("line", "start", "name"),
    [
        (":20270705T100000Z", "2027-07-05T10:00:00+00:00", "UTC"),
        (":20270705T100000", "2027-07-05T10:00:00", ""),
        (";TZID=W. Europe Standard Time:20270705T100000", "2027-07-05T10:00:00+02:00", "Europe/Berlin"),
        (';TZID="Pacific Standard Time":20270105T100000', "2027-01-05T10:00:00-08:00", "America/Los_Angeles"),
        (
            ";TZID=/mozilla.org/20070129_1/Asia/Tokyo:20270705T100000",
            "2027-07-05T10:00:00+09:00",
            "Asia/Tokyo",
        ),
        (";TZID=Europe:20270705T100000", "2027-07-05T10:00:00", "Europe"),
    ],
)
def test_times_carry_their_zone_and_an_unknown_zone_is_not_guessed(line, start, name):
    invite = read_invite(calendar(event(start="DTSTART" + line)), "1")
    assert (invite.start, invite.zone) == (start, name)


@pytest.mark.parametrize(
    ("time", "offset"),
    [
        ("20270115T100000", "+01:00"),
        ("20270327T100000", "+01:00"),
        ("20270328T100000", "+02:00"),
        ("20271031T100000", "+01:00"),
    ],
)
def test_a_zone_defined_in_the_file_follows_its_own_summer_time(time, offset):
    assert read_invite(calendar(zone("+0100", "+0200"), custom(time)), "1").start.endswith(offset)


def test_one_senders_zone_does_not_decide_anothers():
    for winter, summer in (("+0100", "+0200"), ("-0500", "-0400")):
        start = read_invite(calendar(zone(winter, summer), custom("20270705T100000")), "1").start
        assert start.endswith(f"{summer[:3]}:00")


def test_a_zone_that_changes_every_second_is_not_expanded():
    data = calendar(zone("+0100", "+0200", "FREQ=SECONDLY"), custom("20270705T100000"))
    assert read_invite(data, "1").start.startswith("2027-07-05T10:00")


def test_an_all_day_event_ends_on_its_last_day():
    invite = read_invite(
        calendar(event("DTEND;VALUE=DATE:20270707", start="DTSTART;VALUE=DATE:20270705")), "1"
    )
    assert (invite.start, invite.end) == ("2027-07-05", "2027-07-06")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("RRULE:FREQ=DAILY;COUNT=5", "every day, 5 times"),
        ("RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH;WKST=SU", "every 2 weeks on Monday, Thursday"),
        (
            "RRULE:FREQ=MONTHLY;BYDAY=-1FR;UNTIL=20271230T220000Z",
            "every month on the last Friday, until 2027-12-31",
        ),
        ("RRULE:FREQ=MONTHLY;BYDAY=TU;BYSETPOS=2", "every month on the second Tuesday"),
        ("RRULE:FREQ=YEARLY;BYMONTH=7;BYMONTHDAY=5", "every year on day 5 in July"),
        ("RRULE:FREQ=YEARLY;BYWEEKNO=20", "FREQ=YEARLY;BYWEEKNO=20"),
        ("RRULE:FREQ=WEEKLY EXDATE:20270712T070000Z", "every week; except 2027-07-12"),
    ],
)
def test_recurrence_is_put_in_words(lines, words):
    assert read_invite(calendar(event(*lines.split())), "1").repeats == words


def test_a_line_folded_inside_a_character_and_a_broken_line_do_no_harm():
    data = calendar(event("no colon here", "SUMMARY:Зустріч")).replace("с".encode(), b"\xd1\r\n \x81")
    assert read_invite(data, "1").title == "Зустріч"


def test_a_file_without_an_event_or_past_the_limit_is_no_invitation():
    assert read_invite(calendar(), "1") is None
    assert read_invite(calendar(event("DESCRIPTION:" + "x" * MAX_INVITE_BYTES)), "1") is None
    long = calendar(event(*["A:b"] * MAX_INVITE_LINES))
    assert read_invite(long, "1") is None
    mail = read_message(multipart(part("See you."), file(long, "a.ics", "text/calendar")))
    assert [each.code for each in mail.warnings] == ["over_limit"]


@pytest.mark.parametrize(
    ("answer", "status"), [("accept", "ACCEPTED"), ("tentative", "TENTATIVE"), ("decline", "DECLINED")]
)
def test_a_reply_names_the_event_its_version_and_only_me(answer, status):
    now = datetime(2027, 7, 1, 9, tzinfo=UTC)
    file = reply(calendar(event("SEQUENCE:3", "SUMMARY:" + "Нарада " * 30, "DESCRIPTION:x")), ME, answer, now)
    parsed = icalendar.Calendar.from_ical(file.data)
    [sent] = parsed.walk("VEVENT")
    assert (parsed["METHOD"], sent["UID"], sent["SEQUENCE"]) == ("REPLY", "plan,1@example.org", 3)
    assert (sent["DTSTAMP"].dt, sent["ORGANIZER"]) == (now, "MAILTO:ada@example.org")
    attendee = sent["ATTENDEE"]
    assert (attendee, attendee.params) == ("mailto:Olena@Example.com", {"PARTSTAT": status, "CN": ME.name})
    assert "method=REPLY" in file.type
    assert all(len(line) <= 75 for line in file.data.split(b"\r\n"))


def test_a_reply_for_one_occurrence_echoes_its_recurrence_id_and_zone():
    recurrence = "RECURRENCE-ID;TZID=Customized Time Zone:20270712T100000"
    data = calendar(zone("+0100", "+0200"), event(recurrence, "SEQUENCE:2"))
    assert read_invite(data, "1").occurrence == "2027-07-12T10:00:00+02:00"
    lines = reply(data, ME, "decline").data.decode().split("\r\n")
    assert {recurrence, "SEQUENCE:2", *zone("+0100", "+0200")} <= set(lines)


def test_a_reply_to_a_series_covers_its_changed_occurrences_but_not_cancelled_ones():
    moved = event("RECURRENCE-ID:20270712T070000Z", "SEQUENCE:4", "SUMMARY:Moved")
    dropped = event("RECURRENCE-ID:20270719T070000Z", "STATUS:CANCELLED")
    data = calendar(moved, dropped, event("RRULE:FREQ=WEEKLY", "SUMMARY:Weekly"))
    assert read_invite(data, "1").title == "Weekly"
    sent = icalendar.Calendar.from_ical(reply(data, ME, "accept").data).walk("VEVENT")
    assert [(each["SEQUENCE"], "RECURRENCE-ID" in each) for each in sent] == [(0, False), (4, True)]


def test_a_name_cannot_add_lines_to_a_reply():
    file = reply(calendar(event()), Address('x"\r\nSTATUS:CANCELLED', ME.address), "accept")
    assert "STATUS" not in icalendar.Calendar.from_ical(file.data).walk("VEVENT")[0]


@pytest.mark.parametrize(
    ("method", "said"), [("CANCEL", "cancelled"), ("PUBLISH", "create_draft"), ("REPLY", "not an invitation")]
)
def test_only_a_request_can_be_answered(method, said):
    with pytest.raises(Invalid, match=said):
        reply(calendar(event(), method=method), ME, "accept")


def test_a_calendar_file_is_described_with_who_answered_what():
    text = describe(calendar(event("SUMMARY:One", "DESCRIPTION:Bring\\ncake"), event("SUMMARY:Two")))
    assert "## One\nStart: 2027-07-05T10:00:00+03:00" in text
    assert "Bo <bo@example.org> (accepted)" in text
    assert "Bring\ncake\n\n## Two" in text


NAMES = [
    "DTSTART",
    "DTEND",
    "DURATION",
    "RRULE",
    "EXDATE",
    "RDATE",
    "SEQUENCE",
    "ORGANIZER",
    "BEGIN",
    "END",
    "RECURRENCE-ID",
]
PARAMS = [
    "",
    ";TZID=Customized Time Zone",
    ";TZID=Asia/Tokyo",
    ";TZID=a,b",
    ';CN="',
    ";TZID=\0",
    ";TZID=" + "z" * 300,
]
VALUES = [
    "00010101",
    "00010101T000000",
    "99991231T235959Z",
    "20270705T100000",
    "P99999999999D",
    "-P1D",
    "VEVENT",
]
VALUES += ["FREQ=DAILY;UNTIL=99991231T235959Z", "FREQ=YEARLY;BYDAY=9SU;BYMONTH=13", "FREQ=WEEKLY;BYDAY="]
lines = st.builds(
    "{}{}:{}".format,
    st.sampled_from(NAMES),
    st.sampled_from(PARAMS),
    st.sampled_from(VALUES) | st.text(max_size=12),
)


@settings(max_examples=200)
@given(st.lists(lines, max_size=8), st.sampled_from(VALUES), st.binary(max_size=20))
def test_no_calendar_makes_the_reader_raise(extra, rule, tail):
    data = calendar(zone("+0100", "+0200", rule), ["BEGIN:VEVENT", *extra]) + tail
    assert read_invite(data, "1").part == "1"
    assert describe(data).startswith("## ")


def test_importing_the_readers_does_not_load_the_calendar_library():
    code = "import sys, mailmcp.mime.message.reader; sys.exit('icalendar' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("name", "rules", "offset"),
    [
        ("GMT", True, "+01:00"),
        ("GMT", False, "+00:00"),
        ("Etc/GMT", True, "+01:00"),
        ("Greenwich Standard Time", True, "+01:00"),
        ("EST", True, "+01:00"),
        ("Europe/Istanbul", True, "+03:00"),
        ("Singapore", True, "+08:00"),
    ],
)
def test_a_files_own_rules_beat_an_abbreviation_but_not_the_name_of_a_place(name, rules, offset):
    data = calendar(zone("+0000", "+0100") * rules, custom("20270705T100000"))
    invite = read_invite(data.replace(b"Customized Time Zone", name.encode()), "1")
    assert (invite.start, invite.zone) == (f"2027-07-05T10:00:00{offset}", name)


def test_further_events_in_a_file_or_beside_it_are_mentioned_once():
    def flight(day):
        return ["BEGIN:VEVENT", f"UID:{day}", f"SUMMARY:Flight {day}", f"DTSTART:202707{day}", "END:VEVENT"]

    both = calendar(flight(10), flight(11))
    again = calendar(flight(11), *map(flight, range(12, 23)), method="PUBLISH")
    content = read_message(multipart(part("Booked"), file(both, "a.ics"), file(again, "b.ics")))
    others = [(each.part, each.title, each.start) for each in content.invite.other_events]
    assert others[:2] == [("2", "Flight 11", "2027-07-11"), ("3", "Flight 12", "2027-07-12")]
    assert (content.invite.title, len(others), content.invite.unlisted_events) == ("Flight 10", 10, 2)
    assert content.text.startswith("Flight 10\nFlight 11\n")


@pytest.mark.parametrize(
    ("title", "charset", "label", "parameter"),
    [
        ("Gemüse", "latin-1", "; charset=iso-8859-1", ""),
        ("Gemüse", "latin-1", "", ""),
        ("Овочі", "koi8-u", "; charset=koi8-u", ""),
        ("Овочі", "cp1251", "", ";CHARSET=windows-1251"),
        ("野菜", "utf-16", "; charset=utf-16", ""),
    ],
)
def test_an_invitation_is_read_in_the_charset_that_its_part_or_file_names(title, charset, label, parameter):
    data = calendar(event(f"SUMMARY{parameter}:{title}")).decode().encode(charset)
    raw = file(data, "invite.ics", f"text/calendar{label}")
    assert read_message(raw).invite.title == title
    assert read_document(extract(raw, "1")).text.startswith(f"## {title}")


@pytest.mark.parametrize(
    ("given", "conference"),
    [
        (
            ["CONFERENCE;VALUE=URI:tel:+1-555-0100", "CONFERENCE;VALUE=URI:https://v.example/a"],
            "https://v.example/a",
        ),
        (["X-GOOGLE-CONFERENCE:https://v.example/b"], "https://v.example/b"),
        (["CONFERENCE:javascript:alert(1)"], ""),
    ],
)
def test_the_address_of_a_call_is_read(given, conference):
    assert read_invite(calendar(["BEGIN:VEVENT", *given, "END:VEVENT"]), "1").conference == conference
