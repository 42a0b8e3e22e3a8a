"""What counts as an answer, for `is:awaiting`, for a follow-up and for snoozed mail alike.

An answer is mail that a person wrote, who is not the owner. A follow-up reads mail here without a view: for
it, an answer counts in whichever folder it is, and also once the owner has deleted it.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from mailmcp.dated_ids import first_id
from mailmcp.mime.message.content import Content
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.tables.mirror import contents, folders, messages, placements

MOST = 500  # of a thread, or from the people who are waited for

_m = messages.c


def by_a_person(content: Content) -> bool:
    """Whether a person wrote it, or answered an invitation by it. `messages.by_person` holds this."""
    if content.invite and content.invite.is_answer:
        return True
    return not content.bounces and (not content.automatic or content.list_reply)


@dataclass(frozen=True)
class Mail:
    id: int
    handle: str
    thread: str
    time: int  # when it arrived, as far as that is known
    in_sent: bool
    in_drafts: bool
    content: Content

    @property
    def sender(self) -> str:
        return self.content.sender.address.lower() if self.content.sender else ""


def get(tx: Tx, message_id: int | None) -> Mail | None:
    return next(iter(_load(tx, _m.id == message_id)), None) if message_id else None


def thread(tx: Tx, handle: str) -> list[Mail]:
    """The latest messages of a thread, newest first."""
    return _load(tx, _m.thread == handle)


def from_senders(tx: Tx, mailbox_ids: Collection[int], senders: Collection[str], since: int) -> list[Mail]:
    """The latest mail that has arrived from these addresses since a time."""
    return _since(tx, _m.mailbox_id.in_(mailbox_ids) & _m.sender_address.in_(senders), since)


def about(tx: Tx, mailbox_ids: Collection[int], topic: str, since: int) -> list[Mail]:
    """The latest mail that has arrived since a time with this in its subject."""
    return _since(tx, _m.mailbox_id.in_(mailbox_ids) & _m.subject.icontains(topic, autoescape=True), since)


def _since(tx: Tx, which: ColumnElement[bool], since: int) -> list[Mail]:
    """The latest matching mail that has arrived since a time, whatever its Date says."""
    # As two queries, so that each uses its index.
    dated = select(_m.id).where(which, _m.id >= first_id(since))
    late = select(_m.id).where(which, _m.arrived >= since)
    return _load(tx, _m.id.in_(dated.union(late)))


def _load(tx: Tx, which: ColumnElement[bool]) -> list[Mail]:
    def placed(role: str) -> ColumnElement[bool]:
        found = select(placements.c.uid).join(folders).where(placements.c.message_id == _m.id)
        return found.where(folders.c.role == role).exists()

    arrived = func.coalesce(_m.arrived, _m.date)
    columns = _m.id, _m.handle, _m.thread, arrived, placed("sent"), placed("drafts"), contents.c.packed
    query = select(*columns).join_from(messages, contents).where(which).order_by(_m.id.desc()).limit(MOST)
    return [
        Mail(id, handle, thread, time, sent, draft, unpack(packed))
        for id, handle, thread, time, sent, draft, packed in tx.execute(query)
    ]
