"""An event that a mailbox organises, as plain values."""

from dataclasses import dataclass
from datetime import date, datetime
from zoneinfo import ZoneInfo

from mailmcp.mime.calendar import ical


@dataclass(frozen=True)
class Event:
    """An event's details. It is stored as JSON, so a new field needs a default."""

    uid: str
    title: str
    start: str  # ISO 8601: a time with its offset, or a day
    end: str  # of an all-day event, its last day
    zone: str  # an IANA name
    place: str = ""
    rule: str = ""  # an RRULE whose UNTIL is the last day; see when/recurrence.py
    sequence: int = 0  # how many mails about it went before
    cancelled: bool = False  # for the mail's recipients
    # Those whom earlier mails invited, in lower case. If a cancellation leaves some out, they still meet.
    invited: tuple[str, ...] = ()

    @property
    def times(self) -> tuple[date, date]:
        """The start and the end: days, or times in the event's zone."""

        def read(text: str) -> date:
            time = ical.plain_time(text)
            assert time is not None
            return time.astimezone(ZoneInfo(self.zone)) if isinstance(time, datetime) else time

        return read(self.start), read(self.end)
