"""Makes a restored backup safe to serve: its unsent mail waits, and its leases and cursors are void."""

from sqlalchemy import delete, select, update

from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.outbox import drafts
from mailmcp.store.tables.core import events, in_service, leases, mailboxes, replicas

# More events than a mailbox can have had since any backup.
EVENTS_SKIPPED = 2**32


async def enter_service(db: Database) -> None:
    """Do that once. A backup lacks the row in `in_service`, so whatever first opens it can tell."""
    if not await db.read(lambda tx: tx.scalar(select(in_service.c.id))):
        await db.write_durably(_enter_service)


def _enter_service(tx: Tx) -> None:
    if tx.scalar(upsert(tx, in_service).values(id=1).on_conflict_do_nothing().returning(in_service.c.id)):
        drafts.hold_unsent(tx)
        tx.execute(delete(replicas))
        tx.execute(update(leases).values(holder="", epoch=leases.c.epoch + 1, expires=0))
        # Agents hold cursors from after the backup. Were those numbers used again, they would miss events.
        tx.execute(delete(events))
        tx.execute(update(mailboxes).values(last_change=mailboxes.c.last_change + EVENTS_SKIPPED))
