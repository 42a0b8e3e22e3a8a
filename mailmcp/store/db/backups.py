"""Copies of the database, and what a copy must do when it is put into service."""

import asyncio
import contextlib
import os
import sqlite3
from pathlib import Path

from sqlalchemy import URL, delete, select, update

from mailmcp.errors import Invalid, StorageUnavailable
from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.outbox import drafts
from mailmcp.store.tables.core import events, in_service, leases, mailboxes, replicas

# More changes than a mailbox can have had since any backup.
CHANGES_SKIPPED = 2**32


async def copy(db: Database, to: Path) -> None:
    """Fill the empty file `to` with one consistent state, while replicas go on working."""
    if db.url.drivername == "sqlite":
        await asyncio.to_thread(_copy_sqlite, str(db.url.database), to)
    else:
        await _dump_postgres(db.url, to)


async def enter_service(db: Database) -> None:
    """A backup lacks the row in `in_service`, so whatever first opens a restored one does this, once."""
    if not await db.read(lambda tx: tx.scalar(select(in_service.c.id))):
        await db.write_durably(_enter_service)


def _enter_service(tx: Tx) -> None:
    if tx.scalar(upsert(tx, in_service).values(id=1).on_conflict_do_nothing().returning(in_service.c.id)):
        drafts.hold_unsent(tx)
        tx.execute(delete(replicas))
        tx.execute(update(leases).values(holder="", epoch=leases.c.epoch + 1, expires=0))
        # Agents hold cursors from after the backup. Were those numbers used again, they would miss changes.
        tx.execute(delete(events))
        tx.execute(update(mailboxes).values(last_change=mailboxes.c.last_change + CHANGES_SKIPPED))


def _copy_sqlite(source: str, to: Path) -> None:
    try:
        with contextlib.closing(sqlite3.connect(source)) as database:
            database.execute("VACUUM INTO ?", [str(to)])
        with contextlib.closing(sqlite3.connect(to, isolation_level=None)) as backup:
            backup.execute(f"DELETE FROM {in_service.name}")
            # The copy would otherwise lack the mode that lets several processes share it.
            backup.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise StorageUnavailable(f"No backup was made: {error}. Check the disk, then try again.") from error


async def _dump_postgres(url: URL, to: Path) -> None:
    # Any user of the machine can read a command line, but not another's environment.
    password = url.password or url.normalized_query.get("password", [""])[0]
    address = url._replace(password=None).difference_update_query(["password"])
    try:
        dump = await asyncio.create_subprocess_exec(
            "pg_dump",
            "--format=custom",
            "--no-password",
            f"--exclude-table-data={in_service.name}",
            f"--file={to}",
            f"--dbname={address.render_as_string()}",
            env=os.environ | ({"PGPASSWORD": password} if password else {}),
            stderr=asyncio.subprocess.PIPE,
        )
    except FileNotFoundError:
        raise Invalid(
            "A backup of PostgreSQL needs pg_dump. Install it: `apt install postgresql-client`."
        ) from None
    _, complaint = await dump.communicate()
    if dump.returncode:
        reason = " ".join(complaint.decode(errors="replace").split()) or "pg_dump was stopped"
        raise StorageUnavailable(f"No backup was made ({reason}). Put that right, then try again.")
