"""`list_events`: the agenda that invitations and attached calendar files make."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime, time, timedelta

from pydantic import BaseModel, Field

from mailmcp.errors import Invalid
from mailmcp.mail.caller import Caller, incomplete, needs
from mailmcp.mail.results import PAGE_BYTES, Outside, fitting
from mailmcp.mime.calendar import agenda
from mailmcp.mime.message.content import Invite
from mailmcp.parsers import runner
from mailmcp.store.accounts.own_addresses import addresses_of, is_own
from mailmcp.store.auth.grants import READ
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import later_news, messages
from mailmcp.store.mirror.views import View
from mailmcp.when import dates

PAGE = 50
MOST_MAILS = 5000  # the newest that have a calendar
LONGEST_DAYS = 3660
KNOWN = (
    "Only events that came or went by mail. What was added, moved or answered in a calendar may be missing."
)

_UID = re.compile(r"^UID[:;].*", re.MULTILINE | re.IGNORECASE)


class Event(BaseModel):
    title: str
    start: str
    end: str = Field(description="Of an all-day event, its last day")
    place: str | None
    conference: str | None
    repeats: str | None
    answer: str = Field(
        description="The owner's: accepted, tentative, declined, delegated, none or organizer"
    )
    message: str = Field(description="The latest mail about it")


class Events(Outside):
    after: str
    before: str
    known: str = KNOWN
    events: list[Event]
    next_cursor: str | None


@needs(READ)
async def list_events(
    caller: Caller,
    mailbox: str | None = None,
    after: str | None = None,
    before: str | None = None,
    cursor: str | None = None,
) -> Events:
    view = caller.within(mailbox)
    cursors = caller.cursors("list_events", view.mailbox_ids if mailbox else None, after, before)
    start, end, past = cursors.read(cursor) or (*_period(caller, after, before), None)
    since, until = (datetime.fromtimestamp(each, caller.zone) for each in (start, end))
    own = addresses_of(view.mailboxes)
    mails = await caller.db.read(_calendar_mail, view, own)
    found = await runner.messages.run(
        agenda.agenda, _bearing_on(mails, since, until), own, since, until, past and tuple(past), PAGE + 1
    )
    shown = fitting([_shown(each) for each in found.entries[:PAGE]], PAGE_BYTES)
    following = len(shown) < len(found.entries) and [start, end, found.entries[len(shown) - 1].position]
    gaps = [f"Only the newest {MOST_MAILS:,} calendar mails were read."] * (len(mails) >= MOST_MAILS)
    if unread := found.unreadable + [each.message for each in mails if not each.invite.calendars]:
        named = ", ".join(unread[:10]) + (f" and {len(unread) - 10} more" if unread[10:] else "")
        gaps.append(f"Events of {named} could not be worked out; read_message shows them.")
    return Events(
        after=caller.time(start),
        before=caller.time(end),
        events=shown,
        next_cursor=cursors.write(following) if following else None,
        incomplete=incomplete(caller, view, more=gaps),
    )


def _period(caller: Caller, after: str | None, before: str | None) -> tuple[float, float]:
    def read(typed: str) -> float:
        ahead = not re.fullmatch(r"\s*(this|last)\s+(week|month|year)\s*", typed, re.IGNORECASE)
        return dates.moment(typed, caller.zone, future=ahead, hour=0).timestamp()

    def weekday(typed: str, since: datetime | None = None) -> float:
        return datetime.combine(dates.day(typed, caller.zone, since), time(), caller.zone).timestamp()

    from_weekday = dates.is_weekday(after or "")
    start = (weekday if from_weekday else read)(after or "today")
    end = read(before) if before else start + 365 * 86400
    # On a Saturday, "monday" to "sunday" does not end tomorrow.
    if before and dates.is_weekday(before) and (from_weekday or 0 <= start - end < 7 * 86400):
        end = weekday(before, datetime.fromtimestamp(start, caller.zone))
    if not 0 < end - start <= LONGEST_DAYS * 86400:
        raise Invalid(
            f"`before` ({caller.time(end)}) must be later than `after` ({caller.time(start)}), by ten years "
            "at most. A day means its start, so for one day give the next as `before`."
        )
    return start, end


def _calendar_mail(tx: Tx, view: View, own: Collection[str]) -> list[agenda.Mail]:
    """The view's mail that has a calendar, oldest first. Trash counts: Outlook puts answered ones there."""
    is_junk = later_news.with_calendar(tx, view, MOST_MAILS)
    found = []
    for ids in in_batches(list(is_junk)):
        for message in messages.by_ids(tx, view, ids):
            content, news = message.content, message.news
            if invite := content.invite:
                sender = content.sender.address.lower() if content.sender else ""
                is_changed = news.invite_state not in (None, "current")
                mail = agenda.Mail(
                    message=message.handle,
                    sender=sender,
                    thread=message.thread,
                    invite=invite,
                    is_own=is_own(sender, own),
                    is_junk=is_junk[message.id],
                    is_forged=any(each.code == "dmarc_failed" for each in content.warnings),
                    is_outdated=is_changed and not news.changed_by,
                )
                found.append((message.id, mail))
    return [mail for _, mail in sorted(found, key=lambda each: each[0])]


def _bearing_on(mails: Sequence[agenda.Mail], since: datetime, until: datetime) -> list[agenda.Mail]:
    """Leave out the mail about events that no mail puts near the period, which is nearly all of it."""
    first, last = (since - timedelta(days=2)).isoformat(), (until + timedelta(days=2)).isoformat()

    def may_be_near(invite: Invite) -> bool:
        several = invite.repeats or invite.occurrence or invite.other_events
        return (
            bool(several)
            or not invite.start
            or (invite.start < last and max(invite.start, invite.end) > first)
        )

    def uids(invite: Invite) -> set[str]:
        return {uid.rpartition(":")[2] for text in invite.calendars for uid in _UID.findall(text)}

    near = {uid for each in mails if may_be_near(each.invite) for uid in uids(each.invite)}
    return [each for each in mails if may_be_near(each.invite) or near & uids(each.invite)]


def _shown(entry: agenda.Entry) -> Event:
    return Event.model_validate(
        vars(entry) | {name: getattr(entry, name) or None for name in ("place", "conference", "repeats")}
    )
