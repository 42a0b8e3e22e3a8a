"""Works out an agenda from calendar mail: each event as its latest mail has it, and the owner's answer."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo

from mailmcp.mime.calendar import ical, invitations
from mailmcp.mime.calendar.occurrences import Series, day_of, instant
from mailmcp.mime.message.content import Invite

_NO_TIME = timedelta()
_DAY = timedelta(days=1)
_TELLING = ("REQUEST", "PUBLISH", "CANCEL")  # the methods that say when an event is


@dataclass(frozen=True)
class Mail:
    message: str  # its handle
    sender: str  # in lower case
    thread: str
    invite: Invite
    is_own: bool
    is_junk: bool  # It can change an event, and adds none.
    is_forged: bool  # It changes no event.
    is_outdated: bool  # A mail that the reader may not see has replaced or cancelled its first event.


@dataclass(frozen=True)
class Entry:
    position: tuple[int, int]  # its start in seconds, and a number that orders those of one start
    title: str
    start: str
    end: str
    place: str
    conference: str
    repeats: str
    answer: str
    message: str


@dataclass(frozen=True)
class Agenda:
    entries: list[Entry]
    unreadable: list[str]  # the mails with an event whose times could not be worked out


@dataclass(frozen=True)
class _Version:
    """An event, or one occurrence of it, as one mail has it."""

    number: int  # of the mail; a later one has a higher
    mail: Mail
    invite: Invite
    series: Series
    occurrence: float | None

    @property
    def rank(self) -> tuple[int, int]:
        return self.invite.sequence, self.number

    @property
    def is_off(self) -> bool:
        first = self.mail.invite
        is_first = self.invite.uid == first.uid and first.occurrence in ("", self.invite.occurrence)
        return self.invite.method == "CANCEL" or (self.mail.is_outdated and is_first)


def agenda(
    mails: Sequence[Mail],
    own: Collection[str],
    after: datetime,
    before: datetime,
    past: tuple[int, int] | None,
    limit: int,
) -> Agenda:
    """The first entries after the position `past` that overlap a period, in the zone of `after`.

    `mails` are oldest first, and `own` has the owner's addresses. Call it in a parser process.
    """
    zone = after.tzinfo or UTC
    events: dict[tuple[str, str], list[_Version]] = defaultdict(list)
    for number, mail in enumerate(mails):
        for version in _versions(number, mail, zone):
            invite = version.invite
            organizer = invite.organizer.address.lower() if invite.organizer else ""
            events[invite.uid or f"{invite.title} {invite.start}", organizer].append(version)
    unreadable: dict[str, None] = {}

    def entries() -> Iterator[Entry]:
        for (_, organizer), versions in events.items():
            event = _Event(versions, organizer, own, zone)
            for version in event.standing:
                if version.mail.message not in unreadable or not version.invite.repeats:
                    try:
                        yield from event.entries(version, after, before)
                    except (ValueError, OverflowError, TimeoutError):
                        unreadable[version.mail.message] = None

    left = (each for each in entries() if past is None or each.position > past)
    return Agenda(heapq.nsmallest(limit, left, key=lambda each: each.position), list(unreadable))


def _versions(number: int, mail: Mail, zone: tzinfo) -> Iterator[_Version]:
    for text in mail.invite.calendars:
        calendar = ical.parse(text.encode())
        for event in calendar.named("VEVENT"):
            invite = invitations.invite_of(event, calendar)
            occurrence = ical.time_of(event.first("RECURRENCE-ID"), calendar)[0]
            # An organiser who takes a guest off the list still meets the others (RFC 5546 3.2.5).
            if not (mail.is_own and invite.method == "CANCEL" and "STATUS" not in event.lines):
                series = Series(event, calendar, zone)
                at = instant(occurrence, zone).timestamp() if occurrence else None
                yield _Version(number, mail, invite, series, at)


class _Event:
    """All that mail has said about one event or series."""

    def __init__(self, versions: list[_Version], organizer: str, own: Collection[str], zone: tzinfo) -> None:
        self._own, self._zone, self._is_own = own, zone, organizer in own
        if any(
            not each.invite.occurrence and len(each.invite.start) == len("2030-01-31") for each in versions
        ):
            versions = [_by_day(each, zone) for each in versions]
        self._replies = [each for each in versions if each.invite.method == "REPLY" and each.mail.is_own]
        told = _believed([each for each in versions if each.invite.method in _TELLING], organizer)
        latest = {each.occurrence: each for each in sorted(told, key=lambda each: each.rank)}
        self._whole = whole = latest.pop(None, None)
        self._changed = {at: each for at, each in latest.items() if at is not None}
        self._ends_at = min(
            (at for at, each in self._changed.items() if each.is_off and _is_also_for_later(each)),
            default=float("inf"),
        )
        # The changes that hold for an occurrence and all later ones (RFC 5545 3.8.4.4).
        self._onsets = sorted(
            at
            for at, each in self._changed.items()
            if _is_also_for_later(each) and not self._is_void(each, at)
        )
        # A ticket may give all its journeys one UID.
        wholes = [each for each in told if each.occurrence is None and whole and each.rank == whole.rank]
        by_start = {each.invite.start: each for each in wholes}
        self.standing = [each for each in (*by_start.values(), *self._changed.values()) if not each.is_off]

    def entries(self, version: _Version, after: datetime, before: datetime) -> Iterator[Entry]:
        if version.occurrence is not None and self._is_void(version, version.occurrence):
            return
        invite, zone = version.invite, self._zone
        first = ical.plain_time(invite.start)
        last = ical.plain_time(invite.end)
        if first is None:
            raise ValueError("no start")
        all_day = not isinstance(first, datetime)
        length = max(instant(last or first, zone) - instant(first, zone), _NO_TIME)
        taken = length + timedelta(days=all_day)
        repeats = self._whole.invite.repeats if self._whole else ""
        for start, at in self._starts(version, first, after - taken, before):
            begins = instant(start, zone)
            is_over = bool(taken) and begins + taken <= after
            if is_over or begins >= before or at >= self._ends_at:
                continue
            times = [start, start + length]
            if not all_day:
                times = [(begins.astimezone(UTC) + step).astimezone(zone) for step in (_NO_TIME, length)]
            if invite.zone and isinstance(first, datetime) and not first.tzinfo:  # Its zone is unknown.
                times = [begins.replace(tzinfo=None) + step for step in (_NO_TIME, length)]
            serial = zlib.crc32(f"{invite.uid} {invite.organizer} {invite.title} {at}".encode())
            yield Entry(
                position=(int(begins.timestamp()), serial),
                title=invite.title,
                start=times[0].isoformat(),
                end=times[1].isoformat(),
                place=invite.place,
                conference=invite.conference,
                repeats=repeats.partition(";")[0],
                answer=self._answer(version, at),
                message=version.mail.message,
            )

    def _starts(
        self, version: _Version, first: date, since: datetime, until: datetime
    ) -> Iterator[tuple[date, float]]:
        """Yield each start that a version decides, with the time that the series first gave it."""
        zone, onset = self._zone, version.occurrence
        for start in version.series.starts(since, until):
            at = instant(start, zone).timestamp() if onset is None else onset
            if onset is not None or self._follows(at, None):
                yield start, at
        if onset is None or onset not in self._onsets or not self._whole or version.invite.repeats:
            return
        was, now = datetime.fromtimestamp(onset, UTC), instant(first, zone)
        for start in self._whole.series.starts(since - (now - was) - _DAY, until - (now - was) + _DAY):
            planned = instant(start, zone)
            if self._follows(planned.timestamp(), onset):
                # Times of one zone subtract by the clock, so the new time holds over summer time.
                moved = planned + (now.astimezone(planned.tzinfo) - was.astimezone(planned.tzinfo))
                if moved >= since:
                    yield moved if isinstance(first, datetime) else moved.date(), planned.timestamp()

    def _follows(self, at: float, onset: float | None) -> bool:
        """Whether the change at `onset` governs the occurrence at `at`. None stands for the series."""
        latest = max((each for each in self._onsets if each <= at), default=None)
        return at not in self._changed and latest == onset

    def _is_void(self, changed: _Version, at: float) -> bool:
        """Whether a later mail has ended the series, or left it without the occurrence that was changed."""
        whole = self._whole
        if whole is None or (whole.number <= changed.number and whole.rank <= changed.rank):
            return whole is not None and whole.is_off and whole.number == changed.number
        moment = datetime.fromtimestamp(at, UTC)
        return whole.is_off or (whole.number > changed.number and not whole.series.starts(moment, moment))

    def _answer(self, version: _Version, at: float) -> str:
        if self._is_own:
            return "organizer"
        # An answer to an earlier version does not count, since its time or place was another.
        given = [
            each
            for each in self._replies
            if each.invite.sequence >= version.invite.sequence
            and each.occurrence in (at, version.occurrence)
            and not each.mail.is_forged
        ]
        # For an answer that was given in a calendar, only the organiser's next mail knows.
        for each in [*reversed(given), version]:
            for address, answer in invitations.answers_in(each.series.event).items():
                if address.lower() in self._own:
                    return answer
        return "none"


def _by_day(version: _Version, zone: tzinfo) -> _Version:
    when = ical.plain_time(version.invite.occurrence)
    return replace(version, occurrence=instant(day_of(when), zone).timestamp()) if when else version


def _believed(versions: list[_Version], organizer: str) -> list[_Version]:
    """The versions from the event's first sender, its thread or its organiser. Every guest knows its UID."""
    first = next((each.mail for each in versions if not each.mail.is_junk), None)
    if first is None:
        return []
    return [
        each
        for each in versions
        if (mail := each.mail) is first
        or (not mail.is_forged and (mail.sender in (first.sender, organizer) or mail.thread == first.thread))
    ]


def _is_also_for_later(version: _Version) -> bool:
    return version.series.event.first("RECURRENCE-ID").params.get("RANGE", "").upper() == "THISANDFUTURE"
