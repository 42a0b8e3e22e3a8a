"""What new mail in the Sent folder tells: a draft's new Message-ID, a second copy, or the owner's reply."""

from collections.abc import Collection

from sqlalchemy import bindparam, select

from mailmcp.dated_ids import first_id
from mailmcp.mime.message.content import Bounce, Content
from mailmcp.query.language.domains import ascii_address
from mailmcp.store.accounts import mailboxes
from mailmcp.store.changes import guards, steps
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import maintenance, placements
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.mirror.placements import Placement
from mailmcp.store.mirror.thread_links import key_of
from mailmcp.store.outbox import drafts, meetings
from mailmcp.store.outbox.draft_content import is_our_message_id
from mailmcp.store.outbox.drafts import Draft
from mailmcp.store.tables import mirror
from mailmcp.store.worker import jobs
from mailmcp.store.worker.work import DropCopy

NEAR_SECONDS = 600  # between the hand-over of a mail and the date of its copies

_m, _p, _b = mirror.messages.c, mirror.placements.c, mirror.bounces.c
_f = mirror.folders.c
_IS_SENT = Prepared(select(_f.id).where(_f.id == bindparam("folder"), _f.role == "sent"))


def note(tx: Tx, mailbox_id: int, folder_id: int, placed: Collection[Placement]) -> None:
    """Act on mail that has just come into a folder, if that is Sent."""
    if not _IS_SENT.first(tx, folder=folder_id):
        return
    for id, content in _contents(tx, placed).items():
        if draft := drafts.gone_as(tx, mailbox_id, content.message_id):
            check(tx, draft)
        elif content.delivered_to or guards.moved_by_agent(tx, id, "sent"):
            continue  # A stranger may have written it.
        elif draft := _renamed(tx, mailbox_id, folder_id, content):
            replace_id(tx, draft, content.message_id)
        elif content.references:
            _note_read(tx, id, content.references[-1])


def replace_id(tx: Tx, draft: Draft, message_id: str) -> Draft:
    """Record that a locked draft went under another Message-ID, which its bounces and answers name."""
    meetings.note_new_id(tx, draft.mailbox_id, draft.content, draft.message_id, message_id)
    draft = drafts.save(tx, draft, message_id=message_id)
    early = select(_b.recipient, _b.reason).where(
        _b.mailbox_id == draft.mailbox_id, _b.returned == key_of(message_id)
    )
    drafts.note_bounces(tx, draft.mailbox_id, [Bounce(message_id, *row) for row in tx.execute(early)])
    return draft


def check(tx: Tx, draft: Draft) -> None:
    """If Sent has another copy besides the one that we filed, queue the removal of ours."""
    copies = _copies(tx, draft, draft.sent_copy[0]).values() if draft.sent_copy else []
    if len(copies) > 1:
        jobs.add(tx, draft.mailbox_id, DropCopy(draft.handle))
    # A replica's copy has our bytes, so one that differs is the provider's. The next mail waits for it.
    if len({each.message_id for each in copies}) > 1 and (mailbox := mailboxes.get(tx, draft.mailbox_id)):
        mailboxes.note_filing(tx, mailbox.id, mailbox.config.smtp, True)


def doubled(tx: Tx, draft: Draft) -> tuple[Placement, Placement] | None:
    """The copy that we filed and another in its folder that says the same, if the mirror has both."""
    if not draft.sent_copy:
        return None
    folder_id, validity, uid = draft.sent_copy
    copies = _copies(tx, draft, folder_id)
    now = select(_f.validity).where(_f.id == folder_id)
    if uid not in copies or tx.scalar(now) != validity:
        return None
    said = {id: _said(content) for id, content in _contents(tx, copies.values()).items()}
    ours = copies.pop(uid)
    return next(
        ((ours, each) for each in copies.values() if said[each.message_id] == said[ours.message_id]), None
    )


def _said(mail: Content) -> tuple[object, ...]:
    """What two copies of a mail share. A recipient can forge one, and some servers deliver to "me+Sent@"."""
    files = [(each.name, each.size) for each in mail.attachments]
    return mail.sender, mail.to, mail.cc, mail.subject, mail.text, files, mail.delivered_to


def _copies(tx: Tx, draft: Draft, folder_id: int) -> dict[int, Placement]:
    """The folder's placements that have the draft's Message-ID, by UID, but for what an agent put there."""
    recent = (
        _p.folder_id == folder_id,
        _p.uid > 0,
        _p.message_id >= first_id(int(draft.created) - NEAR_SECONDS),
    )
    its = _m.message_key == key_of(draft.message_id), ~guards.agent_moved(_m.id, "sent")
    return placements.of_uids(
        tx, folder_id, tx.scalars(select(_p.uid).join(mirror.messages).where(*recent, *its)).all()
    )


def _renamed(tx: Tx, mailbox_id: int, folder_id: int, content: Content) -> Draft | None:
    """Lock and return the draft that a provider has filed as this mail, under a Message-ID of its own.

    Outlook.com names the first id in a header. Graph may not, so there the time, subject and To decide.
    """
    if not content.message_id:
        return None
    if content.replaced_id:
        return drafts.gone_as(tx, mailbox_id, content.replaced_id)
    if not (content.date and (mailbox := mailboxes.get(tx, mailbox_id)) and mailbox.config.graph):
        return None
    for draft in drafts.gone_between(
        tx, mailbox_id, content.date - NEAR_SECONDS, content.date + NEAR_SECONDS
    ):
        ours, theirs = (
            (each.subject.split(), {ascii_address(one.address) for one in each.to})
            for each in (draft.content, content)
        )
        if ours == theirs and is_our_message_id(draft.message_id) and not _copies(tx, draft, folder_id):
            return drafts.lock(tx, draft.handle)
    return None


def _note_read(tx: Tx, reply_id: int, parent: str) -> None:
    """Record that the owner has read the mail that they answered or forwarded, for an undo to spare."""
    thread = select(_m.thread).where(_m.id == reply_id).correlate(None).scalar_subquery()
    read = select(_m.id).where(_m.thread == thread, _m.message_key == key_of(parent), ~_m.unread)
    steps.add_seen(tx, [steps.Flagged(id, {"read": True}) for id in tx.scalars(read)])


def _contents(tx: Tx, placed: Collection[Placement]) -> dict[int, Content]:
    """The contents of these placements' messages by id, oldest first."""
    packed = maintenance.packed(tx, [each.message_id for each in placed])
    return {id: unpack(packed[id]) for id in sorted(packed)}
