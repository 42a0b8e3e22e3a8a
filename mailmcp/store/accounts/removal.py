"""Erases a mailbox in short transactions, so that a large one holds up no replica."""

import asyncio

from sqlalchemy import delete, update

from mailmcp.store.accounts import mailboxes
from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx
from mailmcp.store.db.sqlite.backend import PAUSE_SECONDS
from mailmcp.store.mirror import maintenance
from mailmcp.store.tables.mirror import folders, messages
from mailmcp.store.worker import leases

BATCH = 2000


async def erase(db: Database, mailbox_id: int) -> None:
    """Delete a mailbox with all its mail. If this is interrupted, the mailbox syncs afresh."""
    await db.write(_hide_everything, mailbox_id)
    while await db.write(_purge_some, mailbox_id) == BATCH:
        await asyncio.sleep(PAUSE_SECONDS)
    await db.write_durably(mailboxes.remove, mailbox_id)
    await db.scrub()


def _hide_everything(tx: Tx, mailbox_id: int) -> None:
    leases.suspend(tx, mailbox_id)
    mailboxes.set_state(tx, mailbox_id, "syncing", synced=False)
    tx.execute(delete(folders).where(folders.c.mailbox_id == mailbox_id))
    tx.execute(update(messages).where(messages.c.mailbox_id == mailbox_id).values(hidden_since=0))


def _purge_some(tx: Tx, mailbox_id: int) -> int:
    leases.suspend(tx, mailbox_id)
    return maintenance.purge(tx, mailbox_id, 0, BATCH)
