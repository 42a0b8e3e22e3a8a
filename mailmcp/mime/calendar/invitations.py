"""Invitations: reading them, and answering them by iTIP (RFC 5546)."""

import re
from calendar import day_name, month_name
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from urllib.parse import unquote

from mailmcp.errors import Invalid
from mailmcp.mime.calendar import ical
from mailmcp.mime.calendar.ical import Component, Line
from mailmcp.mime.message.content import Address, File, Invite, OtherEvent
from mailmcp.mime.safety.invisible_characters import clean, clean_line

# An invitation to 2,000 people is about 300 KB. A larger file is an export, and stays an attachment.
MAX_INVITE_BYTES = 1_000_000
MAX_INVITE_LINES = 20_000
MAX_FIELD = 500
MAX_OTHER_EVENTS = 10
MAX_OTHER_TITLE = 100
MAX_GUESTS = 500
MAX_ANSWERS = 10  # a reply should have one, or two when it delegates
MAX_ANSWERED = 100  # attendees of an event whose answers are kept, in case the owner is one

ANSWERS = {"accept": "ACCEPTED", "tentative": "TENTATIVE", "decline": "DECLINED"}
_GIVEN = (*ANSWERS.values(), "DELEGATED")

# The organiser's calendar finds the event by the first four. Outlook also shows the others.
_ECHOED = (
    "UID",
    "RECURRENCE-ID",
    "SEQUENCE",
    "ORGANIZER",
    "DTSTART",
    "DTEND",
    "DURATION",
    "SUMMARY",
    "LOCATION",
)
# RFC 7986 5.11, and what Google and Microsoft write in its place.
_CONFERENCE = ("CONFERENCE", "X-GOOGLE-CONFERENCE", "X-MICROSOFT-SKYPETEAMSMEETINGURL")
_FOR_AGENDA = (*_ECHOED, *_CONFERENCE, "STATUS", "RRULE", "RDATE", "EXDATE")
_CALL_ADDRESS = re.compile(r"(?:https?|tel|sips?|xmpp):\S{1,2000}", re.I)
_UNITS = {"HOURLY": "hour", "DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year"}
_DAYS = dict(zip(ical.WEEKDAYS, day_name, strict=True))
_NTH = {"1": "first", "2": "second", "3": "third", "4": "fourth", "5": "fifth", "-1": "last"}
_MONTHS = dict(enumerate(month_name[1:], 1))


def within_limits(files: Iterable[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Those of a mail's calendar parts that are small enough to be read."""
    kept, room = [], MAX_INVITE_LINES
    for part, data in files:
        if len(data) <= MAX_INVITE_BYTES and (lines := len(data.splitlines())) <= room:
            room -= lines
            kept.append((part, data))
    return kept


def read_invite(files: Iterable[tuple[str, bytes]]) -> Invite | None:
    """The first event in a mail's calendar parts, with a mention of each other one. Never raises."""
    first: Invite | None = None
    others: list[OtherEvent] = []
    seen: set[tuple[str, ...]] = set()
    calendars: list[str] = []
    for part, data in within_limits(files):
        calendar = ical.parse(data)
        calendars.append(_essentials(calendar))
        for event in _series(calendar)[:1] + calendar.named("VEVENT"):
            key = tuple(event.first(name).value for name in ("UID", "RECURRENCE-ID", "DTSTART", "SUMMARY"))
            if first is None:
                first = invite_of(event, calendar, part)
            elif key not in seen and len(others) < MAX_OTHER_EVENTS:
                other = invite_of(event, calendar, part)
                others.append(OtherEvent(part, other.title[:MAX_OTHER_TITLE], other.start))
            seen.add(key)
    unlisted = len(seen) - len(others) - 1
    return first and replace(first, other_events=others, unlisted_events=unlisted, calendars=calendars)


def _essentials(calendar: Component) -> str:
    """The lines of a calendar that an agenda needs."""
    lines = [calendar.first("METHOD").source, *_zones(calendar)]
    for event in calendar.named("VEVENT"):
        answered = [
            line for line in event.all("ATTENDEE") if line.params.get("PARTSTAT", "").upper() in _GIVEN
        ]
        kept = [*(line for name in _FOR_AGENDA for line in event.all(name)), *answered[:MAX_ANSWERED]]
        lines += ["BEGIN:VEVENT", *(line.source for line in kept), "END:VEVENT"]
    return clean("\n".join(lines))


def _zones(calendar: Component) -> list[str]:
    lines = []
    for zone in calendar.named("VTIMEZONE"):
        lines += ["BEGIN:VTIMEZONE", *_sources(zone)]
        for observance in zone.children:
            name = _short(observance.name)
            lines += [f"BEGIN:{name}", *_sources(observance), f"END:{name}"]
        lines.append("END:VTIMEZONE")
    return lines


def invited(data: bytes) -> list[str]:
    """The addresses that an invitation names as attendees, in lower case."""
    lines = (line for event in _series(ical.parse(data)) for line in event.all("ATTENDEE"))
    return list(dict.fromkeys(who.address.lower() for line in lines if (who := _person(line))))


def describe(data: bytes) -> str:
    """Every event and task of a calendar file, as text."""
    calendar = ical.parse(data)
    entries = []
    for event in calendar.named("VEVENT") + calendar.named("VTODO"):
        invite = invite_of(event, calendar)
        fields = {
            "Start": invite.start,
            "End": invite.end,
            "Due": _iso(ical.time_of(event.first("DUE"), calendar)[0]),
            "Time zone": invite.zone,
            "Repeats": invite.repeats,
            "Replaces the occurrence of": invite.occurrence,
            "Place": invite.place,
            "Conference": invite.conference,
            "Status": "cancelled" if invite.method == "CANCEL" else event.first("STATUS").value.lower(),
            "Organizer": _people(event.all("ORGANIZER")),
            "Attendees": _people(event.all("ATTENDEE")),
            "Link": event.first("URL").value,
            "Comment": event.first("COMMENT").value,
            "Description": event.first("DESCRIPTION").value,
        }
        lines = [f"{label}: {value}" for label, value in fields.items() if value]
        entries.append("\n".join([f"## {invite.title or '(no title)'}", *lines]))
    return clean("\n\n".join(entries))


def reply(data: bytes, attendee: Address, answer: str, now: datetime | None = None) -> File:
    """The REPLY to an invitation. It answers for the series and for each changed occurrence sent with it."""
    from icalendar import vCalAddress
    from icalendar.parser import Contentline, Parameters

    if answer not in ANSWERS:
        raise Invalid("The answer must be accept, tentative or decline.")
    calendar = ical.parse(data)
    series = _series(calendar)
    _check_answerable(series, calendar)

    # The organiser's own spelling of the address, since some calendars compare it exactly.
    listed = (who.address for event in series for line in event.all("ATTENDEE") if (who := _person(line)))
    address = next((each for each in listed if each.lower() == attendee.address.lower()), attendee.address)
    params = Parameters(
        {"PARTSTAT": ANSWERS[answer]} | ({"CN": _short(attendee.name)} if attendee.name else {})
    )
    me = Contentline.from_parts("ATTENDEE", params, vCalAddress(f"mailto:{address}"))

    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//mailmcp//EN", "METHOD:REPLY", *_zones(calendar)]
    stamp = (now or datetime.now(UTC)).astimezone(UTC)
    for event in series:
        if event.first("STATUS").value.upper() == "CANCELLED":
            continue
        lines += ["BEGIN:VEVENT", f"DTSTAMP:{stamp:%Y%m%dT%H%M%SZ}", me]
        lines += [event.first(name).source for name in _ECHOED if name in event.lines]
        lines += [] if "SEQUENCE" in event.lines else ["SEQUENCE:0"]
        lines.append("END:VEVENT")
    lines.append("END:VCALENDAR")
    return File("invite.ics", "text/calendar; method=REPLY; charset=utf-8", ical.fold(lines))


def _check_answerable(series: list[Component], calendar: Component) -> None:
    if not series:
        raise Invalid("The calendar file holds no event, so there is nothing to answer.")
    invite = invite_of(series[0], calendar)
    if invite.method == "CANCEL":
        raise Invalid("The organizer has cancelled this event, so there is nothing to answer.")
    if invite.method not in ("REQUEST", "ADD") or not invite.organizer or not invite.uid:
        raise Invalid(
            "This event is not an invitation from an organizer, and takes no calendar answer.",
            agent="To write to its sender, call create_draft with mode reply.",
        )


def _sources(component: Component) -> list[str]:
    return [line.source for lines in component.lines.values() for line in lines]


def _series(calendar: Component) -> list[Component]:
    """The first event with its changed occurrences, the whole series first where it was sent."""
    events = calendar.named("VEVENT")
    same = [event for event in events if event.first("UID").value == events[0].first("UID").value]
    return sorted(same, key=lambda event: "RECURRENCE-ID" in event.lines)


def invite_of(event: Component, calendar: Component, part: str = "") -> Invite:
    start, zone = ical.time_of(event.first("DTSTART"), calendar)
    method = calendar.first("METHOD").value.upper() or "PUBLISH"
    sequence = event.first("SEQUENCE").value
    return Invite(
        part=part,
        method="CANCEL" if event.first("STATUS").value.upper() == "CANCELLED" else _short(method),
        title=_short(event.first("SUMMARY").value),
        start=_iso(start),
        end=_iso(_end(event, calendar, start)),
        zone=_short(zone),
        place=_short(event.first("LOCATION").value),
        organizer=_person(event.first("ORGANIZER")),
        repeats=_short(_repeats(event, start)),
        uid=_short(event.first("UID").value),
        sequence=int(sequence) if re.fullmatch(r"[0-9]{1,10}", sequence) else 0,
        occurrence=_iso(ical.time_of(event.first("RECURRENCE-ID"), calendar)[0]),
        answers=answers_in(event, MAX_ANSWERS) if method in ("REPLY", "COUNTER") else {},
        answered_by=list(answers_in(event, MAX_GUESTS)) if method == "REQUEST" else [],
        conference=_conference(event),
    )


def _conference(event: Component) -> str:
    """The address of the event's call, a web link before a telephone number."""
    given = [clean(line.value).strip() for name in _CONFERENCE for line in event.all(name)]
    usable = [each for each in given if _CALL_ADDRESS.fullmatch(each)]
    return min(usable, key=lambda each: not each.lower().startswith("http"), default="")


def answers_in(event: Component, most: int | None = None) -> dict[str, str]:
    """What the first attendees have answered, by address."""
    return {
        who.address: status.lower()
        for line in event.all("ATTENDEE")[:most]
        if (status := line.params.get("PARTSTAT", "").upper()) in _GIVEN and (who := _person(line))
    }


def _end(event: Component, calendar: Component, start: date | None) -> date | None:
    from icalendar import vDuration

    end = ical.time_of(event.first("DTEND"), calendar)[0]
    try:
        if end is None and start and "DURATION" in event.lines:
            end = start + vDuration.from_ical(event.first("DURATION").value)
        if start and type(start) is date and type(end) is date:
            # An all-day event's end is the day after it, which a reader would take for one more day.
            return max(start, end - timedelta(days=1))
    except (ValueError, OverflowError):
        return None
    return end


def _repeats(event: Component, start: date | None) -> str:
    words = [rule_in_words(event.first("RRULE").value, start)] if "RRULE" in event.lines else []
    for name, label in (("RDATE", "also on"), ("EXDATE", "except")):
        values = [value for line in event.all(name) for value in line.value.split(",")]
        if days := [day for value in values if (day := _day(value.partition("/")[0], start))]:
            words.append(
                f"{label} {', '.join(days[:10])}" + (f" and {len(days) - 10} more" if days[10:] else "")
            )
    return "; ".join(words)


def rule_in_words(source: str, start: date | None) -> str:
    """A recurrence rule in words. An unusual one stays as it was written."""
    rule = ical.rule_parts(source.strip(";"))
    rule.pop("WKST", "")
    try:
        unit, interval = _UNITS[rule.pop("FREQ")], int(rule.pop("INTERVAL", 1))
        words = f"every {unit}" if interval == 1 else f"every {interval} {unit}s"
        if "BYDAY" in rule:
            days = ", ".join(_weekday(day) for day in rule.pop("BYDAY").split(","))
            if "BYSETPOS" in rule:
                days = f"the {_NTH[rule.pop('BYSETPOS')]} {'of ' if ',' in days else ''}{days}"
            words += f" on {days}"
        elif "BYMONTHDAY" in rule:
            days = rule.pop("BYMONTHDAY")
            words += " on the last day" if days == "-1" else f" on day {days.replace(',', ', ')}"
        if "BYMONTH" in rule:
            words += " in " + ", ".join(_MONTHS[int(month)] for month in rule.pop("BYMONTH").split(","))
    except (KeyError, ValueError):
        return source
    if count := rule.pop("COUNT", ""):
        words += f", {count} times"
    if until := _day(rule.pop("UNTIL", ""), start):
        words += f", until {until}"
    return source if rule else words


def _weekday(day: str) -> str:
    nth, name = day[:-2].lstrip("+"), _DAYS[day[-2:]]
    return f"the {_NTH[nth]} {name}" if nth else name


def _day(value: str, start: date | None) -> str:
    """The date on which a time falls, where the event is."""
    time = ical.plain_time(value)
    if isinstance(time, datetime) and isinstance(start, datetime) and time.tzinfo and start.tzinfo:
        try:
            time = time.astimezone(start.tzinfo)
        except OverflowError:
            return ""
    return _iso(time)[:10]


def _iso(time: date | None) -> str:
    return time.isoformat() if time else ""


def _person(line: Line) -> Address | None:
    # iCloud puts a path of its own in the value, and the address in a parameter.
    scheme, _, rest = line.value.rpartition(":")
    for address in (unquote(rest) if scheme.lower() in ("mailto", "") else "", line.params.get("EMAIL", "")):
        if "@" in address:
            return Address(_short(line.params.get("CN", "")), _short(address))
    return None


def _people(lines: list[Line]) -> str:
    people = []
    for line in lines:
        if who := _person(line):
            status = line.params.get("PARTSTAT", "").lower().replace("needs-action", "not answered")
            people.append(f"{who} ({status})" if status else str(who))
    return ", ".join(people)


def _short(text: str) -> str:
    return clean_line(text[:MAX_FIELD])
