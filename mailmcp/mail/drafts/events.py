"""The `event` of a draft: a new invitation, or the change or cancellation of one that has gone."""

import time
import uuid
from dataclasses import dataclass, replace
from datetime import date, datetime
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict

from mailmcp import handles
from mailmcp.errors import Invalid
from mailmcp.mail.caller import Caller
from mailmcp.mail.drafts import replies
from mailmcp.mail.reading import find_message
from mailmcp.mime.calendar.event import Event
from mailmcp.mime.calendar.invitations import MAX_FIELD
from mailmcp.mime.message.content import Notice
from mailmcp.mime.safety.invisible_characters import clean_line
from mailmcp.outbox import policy, states
from mailmcp.outbox.edits import Fields, without
from mailmcp.query.language.domains import ascii_address
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror.messages import Message
from mailmcp.store.outbox import drafts, meetings
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.meetings import Meeting
from mailmcp.when import event_times, recurrence


class EventFields(BaseModel):
    # The schema is kept short, since it takes up the model's context.
    model_config = ConfigDict(
        extra="forbid", json_schema_extra=lambda schema: schema.pop("additionalProperties")
    )

    title: str | None = None
    start: str | None = None
    end: str | None = None
    zone: str | None = None
    place: str | None = None
    repeats: str | None = None


class EventArgument(EventFields):
    replaces: str | None = None
    cancel: bool | None = None


@dataclass(frozen=True)
class Replaced:
    """The event that a new mail changes or cancels."""

    mailbox_id: int
    meeting: Meeting
    cancel: bool

    def follow_on(self, own: Mailbox, asked: Fields, *, is_answer: bool) -> Fields:
        """Return the fields that an update or cancellation inherits from the event's earlier mail."""
        meeting, organizer = self.meeting, self.meeting.organizer.address
        identity = replies.identity_for(own.config.identities, organizer)
        if identity is None or own.id != self.mailbox_id:
            raise Invalid(
                f"Only its organizer, {organizer}, can change the event, from the mailbox that sent it."
            )
        event = replace(
            meeting.event,
            sequence=meeting.sequence + 1,
            cancelled=self.cancel,
            invited=tuple(meeting.attendees),
        )
        found = replies.signed_by(identity) | {"event": event}
        if is_answer:
            return found
        found |= {"in_reply_to": meeting.message_ids[-1], "references": meeting.message_ids}
        if self.cancel and asked.get("to"):
            return found  # It is off only for those who are named.
        return found | {"to": meeting.to, "cc": without(meeting.cc, asked.get("to", [])), "bcc": meeting.bcc}


async def replaced(caller: Caller, given: EventArgument | None) -> Replaced | None:
    """The event that `replaces` names, by the draft or the message of an invitation to it."""
    if not (given and given.replaces and (handle := handles.tidy(given.replaces))):
        return None
    if handle.startswith("msg_"):
        caller.require(READ)
        message = await find_message(caller, handle)
        invite = message.content.invite
        # An answer does not show the event's guests, so it must not lead to them.
        uid = invite.uid if invite and invite.method in ("REQUEST", "CANCEL") else ""
        mailbox_id = message.mailbox_id
    else:
        draft = await caller.db.read(drafts.get, handle)
        if not draft or draft.grant_id != caller.grant.id or draft.mailbox_id not in caller.view.mailbox_ids:
            raise states.missing()
        if draft.content.event and draft.state in drafts.OPEN:
            raise Invalid(
                "That mail has not gone.", agent="Call update_draft to change it, or discard_draft."
            )
        uid, mailbox_id = draft.content.event.uid if draft.content.event else "", draft.mailbox_id
    if (meeting := await caller.db.read(meetings.get, mailbox_id, uid)) is None:
        raise Invalid(
            "`replaces` must be an invitation that this mailbox sent with `event`: see list_drafts, or "
            "search in:sent. Any other event is changed in its organizer's calendar."
        )
    return Replaced(mailbox_id, meeting, bool(given.cancel))


def fields(caller: Caller, given: EventFields | None, old: Event | None) -> Fields:
    """The draft's event with the given fields replaced. Nothing, if a host has only filled in blanks."""
    if given is None or (old is None and not any(dict(given).values())):
        return {}
    if old is None and isinstance(given, EventArgument) and given.cancel:
        raise Invalid("To cancel an event, give the sent invitation's dft_ or msg_ handle as `replaces`.")
    return {"event": old if old and old.cancelled else _read(given, old, caller.zone)}


def warnings(content: DraftContent, parent: Message | None = None) -> list[Notice]:
    """Return warnings about details of the event that the agent may not have meant."""
    if (event := content.event) is None:
        return []
    found = []
    start = event.times[0]
    today = datetime.now(ZoneInfo(event.zone)).date()
    is_past = start.timestamp() < time.time() if isinstance(start, datetime) else start < today
    if is_past and not event.sequence:
        found.append(Notice("event_in_the_past", "The event starts in the past. Check its date."))
    if event.rule and recurrence.skips_short_months(event.rule, start):
        text = (
            f"Months with no day {start.day} are skipped. For those too, repeat it monthly on the last day."
        )
        found.append(Notice("skips_short_months", text))
    written_to = {ascii_address(each.address) for each in (*content.to, *content.cc)}
    if left_out := [each for each in event.invited if each not in written_to]:
        text = f"{policy.some(left_out)} will not be told, and will keep the event as it was."
        found.append(Notice("attendees_left_out", text))
    if parent and parent.content.invite and not event.sequence:
        text = "This is a second event. To move one of yours, call create_draft with `event.replaces`."
        found.append(Notice("second_event", text))
    return found


def _read(given: EventFields, old: Event | None, usual: ZoneInfo) -> Event:
    title, start, end, named = (
        (each or "").strip() for each in (given.title, given.start, given.end, given.zone)
    )
    if old is None and not (title and start and end):
        raise Invalid(
            "A new `event` needs `title`, `start` and `end`. `end` may be a length, such as 30 min."
        )
    zone = event_times.zone(named) if named else ZoneInfo(old.zone) if old else usual
    first = event_times.start(start, zone) if start or not old else _same_clock(old.times[0], zone)
    if end or not old:
        last = event_times.end(end, first, zone)
    elif isinstance(first, datetime) == isinstance(old.times[0], datetime):
        last = event_times.after(first, event_times.length(*old.times))
    else:
        raise Invalid("Give `start` a time of day only if the event had one, or else give `end` too.")
    if given.repeats is not None or not old:
        rule = recurrence.rule(given.repeats or "", first, zone)
    else:
        recurrence.check(rule := old.rule, first)
    title = _line(title, "title") or (old.title if old else "")
    if not title:
        raise Invalid("An event needs a `title` that can be seen.")
    times = first.isoformat(), last.isoformat()
    new = old or Event(str(uuid.uuid4()), title, *times, zone.key)
    place = new.place if given.place is None else _line(given.place, "place")
    return replace(new, title=title, start=times[0], end=times[1], zone=zone.key, place=place, rule=rule)


def _same_clock(start: date, zone: ZoneInfo) -> date:
    """The start with its time of day kept in another zone, as in "I meant ten in London"."""
    return start.replace(tzinfo=zone) if isinstance(start, datetime) else start


def _line(typed: str, name: str) -> str:
    if len(typed) > MAX_FIELD:
        raise Invalid(f"An event's `{name}` has at most {MAX_FIELD} characters. Put the rest in `body`.")
    return clean_line(typed)
