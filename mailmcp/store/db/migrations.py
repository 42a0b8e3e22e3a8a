"""Brings a database up to this release's schema. Any number of replicas may try at once."""

import asyncio
import time
from pathlib import Path

from sqlalchemy import inspect, text

from mailmcp.errors import StorageUnavailable
from mailmcp.store.db.database import BUSY_SECONDS, Database
from mailmcp.store.db.sql import Tx, is_sqlite

# Revisions are numbered, so an older replica can tell a newer schema, and go on using it.
HEAD = "0008"
POSTGRES_LOCK = 0x6D61696C

_package = Path(__file__).parents[2]
SCRIPTS = _package / "migrations" if (_package / "migrations").is_dir() else _package.parent / "alembic"


def revision(tx: Tx) -> str:
    if not inspect(tx).has_table("alembic_version"):
        return ""
    return tx.scalar(text("SELECT version_num FROM alembic_version")) or ""


async def migrate(db: Database) -> None:
    if await db.read(revision) >= HEAD:
        return
    if db.url.drivername != "sqlite":
        await db.write(_upgrade)
        return
    await _switch_to_wal(db)
    # With foreign keys on, rebuilding a table would delete the rows that point at it.
    await db.maintain(lambda tx: tx.exec_driver_sql("PRAGMA foreign_keys = OFF").close())
    try:
        await db.write_durably(_upgrade)
    finally:
        await db.maintain(lambda tx: tx.exec_driver_sql("PRAGMA foreign_keys = ON").close())


async def _switch_to_wal(db: Database) -> None:
    # This pragma does not wait its turn when several processes start together.
    give_up = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return await db.maintain(lambda tx: tx.exec_driver_sql("PRAGMA journal_mode = WAL").close())
        except StorageUnavailable as error:
            if "locked" not in str(error) or time.monotonic() > give_up:
                raise
            await asyncio.sleep(0.05)


def _upgrade(tx: Tx) -> None:
    from alembic import command
    from alembic.config import Config

    if not is_sqlite(tx):
        tx.execute(text("SET LOCAL idle_in_transaction_session_timeout = '5min'"))
        tx.execute(text(f"SELECT pg_advisory_xact_lock({POSTGRES_LOCK})"))
    if revision(tx) < HEAD:
        config = Config(attributes={"connection": tx})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, HEAD)
