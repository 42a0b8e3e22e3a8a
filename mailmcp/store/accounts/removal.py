"""Erases a mailbox or a person in short transactions, so that much mail holds up no replica."""

import asyncio

from sqlalchemy import delete, select, update

from mailmcp.store.accounts import mailboxes, people
from mailmcp.store.auth import sessions
from mailmcp.store.changes.changes import delete_empty
from mailmcp.store.db.database import Database
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import Tx, is_sqlite, upsert
from mailmcp.store.db.sqlite import scrubbing
from mailmcp.store.db.sqlite.backend import PAUSE_SECONDS
from mailmcp.store.history import audit
from mailmcp.store.mirror import maintenance, tallies
from mailmcp.store.tables import auth
from mailmcp.store.tables.changes import changes
from mailmcp.store.tables.core import key_values, persons
from mailmcp.store.tables.mirror import folders, messages
from mailmcp.store.worker import leases

BATCH = 2000


async def erase(db: Database, mailbox_id: int) -> None:
    """Delete a mailbox with all its mail. If this is interrupted, the mailbox syncs afresh."""
    await _erase_mailbox(db, mailbox_id)
    await db.scrub()


async def erase_person(db: Database, person_id: int) -> None:
    """Shut a person out, then delete all that is theirs. If this is interrupted, they stay shut out."""
    await db.write_durably(_shut_out, person_id)
    # A request that was under way may still add a mailbox.
    while not await db.write_durably(_delete_person, person_id):
        for mailbox in await db.read(mailboxes.of, person_id):
            await _erase_mailbox(db, mailbox.id)
        while await db.write(audit.erase_some, person_id):
            await asyncio.sleep(PAUSE_SECONDS)
    await db.scrub()


def _shut_out(tx: Tx, person_id: int) -> None:
    closed = {"leaving": True, "invitation_hash": None, "invitation_expires": None}
    tx.execute(update(persons).where(persons.c.id == person_id).values(closed))
    tx.execute(update(auth.grants).where(auth.grants.c.person_id == person_id).values(revoked=True))
    sessions.remove_all(tx, person_id)
    _delete_values(tx, person_id)
    for mailbox in mailboxes.of(tx, person_id):
        leases.suspend(tx, mailbox.id)
    signal(tx, "changes")


def _delete_person(tx: Tx, person_id: int) -> bool:
    """Delete the person and their last rows. Returns False while a mailbox or audit entries are left."""
    people.lock(tx, person_id)
    if mailboxes.of(tx, person_id) or audit.erase_some(tx, person_id):
        return False
    own = select(auth.grants.c.id).where(auth.grants.c.person_id == person_id)
    for table in (auth.oauth_codes, auth.oauth_refresh, changes):
        tx.execute(delete(table).where(table.c.grant_id.in_(own)))
    delete_empty(tx, audit.OWNER)
    for table in (auth.grants, auth.owner_sessions):
        tx.execute(delete(table).where(table.c.person_id == person_id))
    _delete_values(tx, person_id)
    tx.execute(delete(auth.last_forms))  # They name no person, and are needed only for seconds.
    tx.execute(delete(persons).where(persons.c.id == person_id))
    if is_sqlite(tx):
        tx.execute(upsert(tx, key_values).values(name=scrubbing.DUE, value="").on_conflict_do_nothing())
    return True


def _delete_values(tx: Tx, person_id: int) -> None:
    """Delete their password, their webhook, and all else that `people.key` names."""
    tx.execute(delete(key_values).where(key_values.c.name.endswith(people.key(person_id, ""))))


async def _erase_mailbox(db: Database, mailbox_id: int) -> None:
    await db.write(_hide_everything, mailbox_id)
    while await db.write(_purge_some, mailbox_id) == BATCH:
        await asyncio.sleep(PAUSE_SECONDS)
    await db.write_durably(mailboxes.remove, mailbox_id)


def _hide_everything(tx: Tx, mailbox_id: int) -> None:
    leases.suspend(tx, mailbox_id)
    mailboxes.set_state(tx, mailbox_id, "syncing", synced=False)
    tx.execute(delete(folders).where(folders.c.mailbox_id == mailbox_id))
    tx.execute(update(messages).where(messages.c.mailbox_id == mailbox_id).values(hidden_since=0))
    tallies.forget(tx, mailbox_id)


def _purge_some(tx: Tx, mailbox_id: int) -> int:
    leases.suspend(tx, mailbox_id)
    return maintenance.purge(tx, mailbox_id, 0, BATCH)
