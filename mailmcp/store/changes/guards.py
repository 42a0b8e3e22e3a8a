"""Enforces the daily cap on trash and junk, and records the mail that agents move into Sent or Drafts."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, func, insert, literal, select

from mailmcp.errors import Refused
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx, in_batches, upsert
from mailmcp.store.tables.changes import agent_moves, trashed_drafts
from mailmcp.store.tables.core import jobs
from mailmcp.store.tables.mirror import messages

DAY = 86_400
# Mail in these folders is taken for the owner's own writing.
TRUSTED_ROLES = ("sent", "drafts")


class NeedsApproval(Refused):
    """More would go to trash or junk than an agent may move there unasked."""


def check_trash_cap(tx: Tx, mailbox: Mailbox, more: int) -> None:
    """Raises NeedsApproval unless `more` messages may go unasked. Count them in the same transaction."""
    # Under the mailbox's lock, so that calls on several replicas cannot pass the cap together.
    mailboxes.get(tx, mailbox.id, lock=True)
    cap = mailbox.config.trash_per_day
    if more > (left := max(cap - _trashed_today(tx, mailbox.id), 0)):
        raise NeedsApproval(
            f"In {mailbox.address}, {cap} messages a day go to trash or junk unasked, and {left} are left; "
            f"this would be {more}.",
            agent="Call move_messages for them, which asks the owner.",
        )


def spend_trash(tx: Tx, mailbox: Mailbox) -> None:
    """Counts one message that goes to the trash other than by a change, or raises `Refused`."""
    check_trash_cap(tx, mailbox, 1)
    now = time.time()
    own = trashed_drafts.c.mailbox_id == mailbox.id
    tx.execute(delete(trashed_drafts).where(own, trashed_drafts.c.at <= now - DAY))
    tx.execute(insert(trashed_drafts), {"mailbox_id": mailbox.id, "at": now})


def note_agent_move(tx: Tx, message_ids: Collection[int], role: str) -> None:
    """Remembers that an agent, not the owner, takes these messages into Sent or Drafts."""
    for some in in_batches(message_ids):
        rows = select(messages.c.id, literal(role)).where(messages.c.id.in_(some))
        tx.execute(upsert(tx, agent_moves).from_select(["message_id", "role"], rows).on_conflict_do_nothing())


def moved_by_agent(tx: Tx, message_id: int, role: str) -> bool:
    """Whether an agent ever moved this message into the folder with this role: "sent" or "drafts"."""
    return bool(tx.scalar(select(agent_moved(message_id, role))))


def agent_moved(message_id: Any, role: str) -> ColumnElement[bool]:
    """`moved_by_agent` as a condition."""
    return exists().where(agent_moves.c.message_id == message_id, agent_moves.c.role == role)


def _trashed_today(tx: Tx, mailbox_id: int) -> int:
    since = time.time() - DAY
    moves = select(func.sum(jobs.c.trashed)).where(jobs.c.mailbox_id == mailbox_id, jobs.c.queued > since)
    drafts = select(func.count()).where(
        trashed_drafts.c.mailbox_id == mailbox_id, trashed_drafts.c.at > since
    )
    return int(tx.scalar(moves) or 0) + tx.execute(drafts).scalar_one()
