"""Each mailbox's log of events. Their numbers come from the mailbox's row, so they are in commit order."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import bindparam, delete, insert, select, update

from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.tables.core import events, mailboxes

# "mailbox" is news about no single message: its state, its folders, or a batch of old mail mirrored.
Kind = Literal["arrived", "flagged", "moved", "removed", "draft", "bounced", "mailbox"]
KEPT_SECONDS = 30 * 86400

_LATEST = select(mailboxes.c.id, mailboxes.c.last_change)
_OF_PEOPLE = _LATEST.add_columns(mailboxes.c.person_id).where(
    mailboxes.c.person_id.in_(bindparam("people", expanding=True))
)
_ADVANCE = Prepared(
    update(mailboxes)
    .where(mailboxes.c.id == bindparam("mailbox"))
    .values(last_change=mailboxes.c.last_change + bindparam("count"))
    .returning(mailboxes.c.last_change)
)


@dataclass(frozen=True)
class Event:
    kind: Kind
    message: str | None = None
    thread: str | None = None
    draft: str | None = None
    # Where the message was or is. A grant that is limited to folders hears only of those.
    folder_ids: Sequence[int] = field(default_factory=list)
    number: int = 0


def log(tx: Tx, mailbox_id: int, entries: Sequence[Event]) -> None:
    """Numbers and stores events, and wakes those who wait for them."""
    if not entries:
        return
    [(last,)] = _ADVANCE.all(tx, mailbox=mailbox_id, count=len(entries))
    shared = {"mailbox_id": mailbox_id, "at": time.time()}
    rows = [
        {**vars(entry), **shared, "number": number, "folder_ids": list(entry.folder_ids)}
        for number, entry in enumerate(entries, last - len(entries) + 1)
    ]
    tx.execute(insert(events), rows)
    signal(tx, "changes", mailbox_id)


def after(tx: Tx, mailbox_id: int, number: int, limit: int) -> list[Event]:
    c = events.c
    query = select(c.kind, c.message, c.thread, c.draft, c.folder_ids, c.number)
    query = query.where(c.mailbox_id == mailbox_id, c.number > number).order_by(c.number).limit(limit)
    return [Event(*row) for row in tx.execute(query)]


def latest(tx: Tx, mailbox_ids: Collection[int]) -> dict[int, int]:
    """The last number of each of these mailboxes."""
    return {row.id: row.last_change for row in tx.execute(_LATEST.where(mailboxes.c.id.in_(mailbox_ids)))}


def latest_by_person(tx: Tx, person_ids: Collection[int]) -> dict[int, dict[int, int]]:
    """For each of these people, the last number of each of their mailboxes."""
    found: dict[int, dict[int, int]] = {id: {} for id in person_ids}
    for some in in_batches(person_ids):
        for mailbox_id, last, person_id in tx.execute(_OF_PEOPLE, {"people": some}):
            found[person_id][mailbox_id] = last
    return found


def prune(tx: Tx) -> None:
    tx.execute(delete(events).where(events.c.at < time.time() - KEPT_SECONDS))
