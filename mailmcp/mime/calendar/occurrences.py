"""When a calendar's event takes place, with its repeats expanded by dateutil."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import takewhile

from dateutil.rrule import rrulestr

from mailmcp.mime.calendar import ical
from mailmcp.mime.calendar.ical import Component, Line

# dateutil searches until the year 9999 for a rule that never comes true, such as every 30 February.
RULE_CPU_SECONDS = 0.5
_DAY = timedelta(days=1)


def instant(when: date, zone: tzinfo) -> datetime:
    """A day's start, or a time. One without a zone is taken to be in `zone`."""
    moment = when if isinstance(when, datetime) else datetime.combine(when, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def day_of(when: date) -> date:
    """The date alone. Outlook names an all-day occurrence by midnight in the organiser's zone."""
    return when.date() if isinstance(when, datetime) else when


@dataclass(frozen=True)
class Series:
    event: Component
    calendar: Component
    zone: tzinfo  # the reader's

    def starts(self, since: datetime, until: datetime) -> list[date]:
        """The starts from `since` to `until`, in order. Raises ValueError for a rule that cannot be read."""
        line = self.event.first("DTSTART")
        if (first := ical.time_of(line, self.calendar)[0]) is None:
            raise ValueError("no start")
        found = [first, *self._listed("RDATE")]
        for rule in self.event.all("RRULE"):
            with _limited():
                found += self._by_rule(rule.value, line, instant(first, self.zone), since, until)
        # Some programs take an occurrence out by its day alone.
        all_day = not isinstance(first, datetime)
        skipped = {self._key(day_of(each) if all_day else each) for each in self._listed("EXDATE")}
        by_time = {
            moment: each
            for each in found
            if since <= (moment := instant(each, self.zone)) <= until
            and skipped.isdisjoint([moment.timestamp(), moment.date()])
        }
        return [by_time[moment] for moment in sorted(by_time)]

    def _key(self, when: date) -> date | float:
        return instant(when, self.zone).timestamp() if isinstance(when, datetime) else when

    def _listed(self, name: str) -> list[date]:
        return [
            when
            for line in self.event.all(name)
            for value in line.value.split(",")
            if (when := ical.time_of(Line(value.partition("/")[0], line.params), self.calendar)[0])
        ]

    def _by_rule(
        self, rule: str, line: Line, first: datetime, since: datetime, until: datetime
    ) -> list[date]:
        """Expand an RRULE in local time. Offsets are added afterwards, since summer time changes them."""
        parts = ical.rule_parts(rule.strip("; "))
        if last := ical.plain_time(parts.pop("UNTIL", "")):
            last = last if isinstance(last, datetime) else datetime.combine(last, time.max)
            until = min(until, instant(last, first.tzinfo or self.zone))
        low, high = since.replace(tzinfo=None) - 2 * _DAY, until.replace(tzinfo=None) + 2 * _DAY
        text = ";".join(f"{name}={value}" for name, value in parts.items())
        try:
            repeats = rrulestr(text, dtstart=first.replace(tzinfo=None))
            clocks = [each for each in takewhile(lambda each: each <= high, repeats) if each >= low]
        except (TypeError, IndexError) as error:
            raise ValueError(rule) from error
        form = "%Y%m%d" if len(line.value) <= 10 else "%Y%m%dT%H%M%S" + "Z" * line.value.upper().endswith("Z")
        starts = (ical.time_of(Line(each.strftime(form), line.params), self.calendar)[0] for each in clocks)
        return [each for each in starts if each and instant(each, self.zone) <= until]


@contextmanager
def _limited() -> Iterator[None]:
    """Raise TimeoutError in a block that takes too long. It needs a main thread, as a parser process has."""

    def stop(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, RULE_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
