"""The events that a mailbox has sent invitations to, and their attendees' answers.

Only the mailbox's worker writes here: when a mail has gone, and when an answer arrives.
"""

from collections.abc import Mapping

from pydantic import Field
from sqlalchemy import select

from mailmcp.mime.calendar.event import Event
from mailmcp.mime.message.content import Address, Content
from mailmcp.query.language.domains import ascii_address
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Stored
from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.tables.outbox import meetings


class Answer(Stored):
    status: str  # accepted, tentative, declined or delegated
    message: int  # the id of the mail that said so; of two, the higher is the later


class Meeting(Stored):
    event: Event  # as the latest invitation had it
    organizer: Address
    # All who have it in their calendars. Those in `bcc` are no attendees.
    to: list[Address]
    cc: list[Address]
    bcc: list[Address]
    sequence: int  # of the latest mail, which may be a cancellation
    draft: str  # that mail's handle
    message_ids: list[str]  # of the first mail and the latest
    cancelled: bool = False
    answers: dict[str, Answer] = Field(default_factory=dict)  # to `event`, by address

    @property
    def attendees(self) -> list[str]:
        return list(dict.fromkeys(ascii_address(each.address) for each in (*self.to, *self.cc)))


def get(tx: Tx, mailbox_id: int, uid: str) -> Meeting | None:
    details = tx.scalar(
        select(meetings.c.details).where(meetings.c.mailbox_id == mailbox_id, meetings.c.uid == uid)
    )
    return None if details is None else Meeting.model_validate_json(details)


def note_sent(tx: Tx, mailbox_id: int, draft: str, message_id: str, content: DraftContent) -> None:
    """Record that a mail about an event has gone, or may have."""
    if (event := content.event) is None:
        return
    old = get(tx, mailbox_id, event.uid)
    if old and old.message_ids[-1] == message_id:
        return  # The owner has sent the same bytes again.
    written_to = {ascii_address(each) for each in content.recipients}
    earlier = {"to": old.to, "cc": old.cc, "bcc": old.bcc} if old and not old.cancelled else {}
    people = {
        kind: [each for each in earlier.get(kind, []) if ascii_address(each.address) not in written_to]
        for kind in ("to", "cc", "bcc")
    }
    latest = {
        "sequence": event.sequence,
        "draft": draft,
        "message_ids": [*(old.message_ids[:1] if old else []), message_id],
    }
    if old and event.cancelled:
        # Once it is off for every attendee, they are kept, in case they are invited again.
        new = old.model_copy(
            update=latest | (people if people["to"] or people["cc"] else {"cancelled": True})
        )
    else:
        people = {kind: [*getattr(content, kind), *others] for kind, others in people.items()}
        new = Meeting.model_validate({"event": event, "organizer": content.sender, **latest, **people})
    _save(tx, mailbox_id, new)


def note_new_id(tx: Tx, mailbox_id: int, content: DraftContent, old_id: str, new_id: str) -> None:
    """Record that a mail about an event went under another Message-ID."""
    if content.event and (old := get(tx, mailbox_id, content.event.uid)):
        ids = [new_id if each == old_id else each for each in old.message_ids]
        _save(tx, mailbox_id, old.model_copy(update={"message_ids": ids}))


def note_answers(tx: Tx, mailbox_id: int, arrived: Mapping[int, Content]) -> None:
    """Record each answer that an attendee gave for themselves, to the whole event as it is now."""
    for message, content in arrived.items():
        invite = content.invite
        if not (invite and invite.answers and content.sender) or invite.occurrence:
            continue
        if any(warning.code == "dmarc_failed" for warning in content.warnings):
            continue
        mailboxes.get(tx, mailbox_id, lock=True)  # as a delivery does
        meeting, sender = get(tx, mailbox_id, invite.uid), ascii_address(content.sender.address)
        if not meeting or invite.sequence != meeting.event.sequence or sender not in meeting.attendees:
            continue
        status = {ascii_address(address): said for address, said in invite.answers.items()}.get(sender)
        earlier = meeting.answers.get(sender)
        if status and not (earlier and earlier.message > message):
            answers = meeting.answers | {sender: Answer(status=status, message=message)}
            _save(tx, mailbox_id, meeting.model_copy(update={"answers": answers}))


def _save(tx: Tx, mailbox_id: int, meeting: Meeting) -> None:
    details = {"details": meeting.model_dump_json()}
    row = upsert(tx, meetings).values(mailbox_id=mailbox_id, uid=meeting.event.uid, **details)
    tx.execute(row.on_conflict_do_update(index_elements=["mailbox_id", "uid"], set_=details))
