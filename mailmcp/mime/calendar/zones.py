"""Writes a time zone as a VTIMEZONE that Outlook reads.

icalendar's own lists the changes as RDATEs, which Outlook ignores: a series is then an hour off for half the
year. Outlook needs two yearly rules, so these are worked out from the zone's changes.
"""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from mailmcp.mime.calendar import ical

if TYPE_CHECKING:
    from icalendar import Timezone

FIRST_YEAR = 1970
_STEP = timedelta(minutes=15)


class Change(NamedTuple):
    at: datetime  # on the clock before the change
    before: timedelta
    after: timedelta


def vtimezone(zone: ZoneInfo, years: range) -> "Timezone":
    """A definition of the zone that is right in these years."""
    from icalendar import Timezone, TimezoneDaylight, TimezoneStandard

    changes = _changes(zone, years)
    rules = [_rule(first, changes[n::2]) for n, first in enumerate(changes[:2])]
    if len(changes) == 2 * len(years) and all(rules) and changes[0].before == changes[1].after:
        observances = [
            (_in_year(first, rule, FIRST_YEAR), rule) for first, rule in zip(changes, rules, strict=False)
        ]
    else:
        offset = _offset(zone, datetime(years[0], 1, 1, tzinfo=UTC))
        observances = [(each, {}) for each in (Change(datetime(FIRST_YEAR, 1, 1), offset, offset), *changes)]

    definition = Timezone()
    definition.add("TZID", zone.key)
    for change, rule in observances:
        observance = TimezoneDaylight() if change.after > change.before else TimezoneStandard()
        observance.add("DTSTART", change.at)
        observance.add("TZOFFSETFROM", change.before)
        observance.add("TZOFFSETTO", change.after)
        if rule:
            observance.add("RRULE", rule)
        definition.add_component(observance)
    return definition


def _changes(zone: ZoneInfo, years: range) -> list[Change]:
    found = []
    time, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (years.start, years.stop))
    while time < end:
        before = _offset(zone, time)
        if _offset(zone, time + timedelta(days=1)) == before:
            time += timedelta(days=1)
            continue
        while (after := _offset(zone, time)) == before:
            time += _STEP
        found.append(Change((time + before).replace(tzinfo=None), before, after))
    return found


def _offset(zone: ZoneInfo, time: datetime) -> timedelta:
    return time.astimezone(zone).utcoffset() or timedelta()


def _rule(first: Change, yearly: list[Change]) -> dict[str, str]:
    """The rule, such as "the last Sunday of March", that gives all these changes. Empty if there is none."""
    day = first.at
    is_last = day.day + 7 > monthrange(day.year, day.month)[1]
    for nth in (-1 if is_last else 0, (day.day + 6) // 7):
        rule = {"FREQ": "YEARLY", "BYMONTH": str(day.month), "BYDAY": f"{nth}{ical.WEEKDAYS[day.weekday()]}"}
        if nth not in (0, 5) and all(_in_year(first, rule, each.at.year) == each for each in yearly):
            return rule
    return {}


def _in_year(change: Change, rule: dict[str, str], year: int) -> Change:
    day = ical.day_by_rule(rule, year, change.at.month, change.at.day)
    return change._replace(at=datetime.combine(day, change.at.time()))
