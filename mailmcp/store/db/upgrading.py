"""Upgrades the database: checks that no replica runs, makes a backup, and then migrates the schema."""

import contextlib
import logging
from pathlib import Path

from mailmcp import disk
from mailmcp.errors import MailError, Refused
from mailmcp.settings import Settings
from mailmcp.store.db import backup_files, key_values, migrations
from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx
from mailmcp.store.worker import replicas
from mailmcp.vault import Vault

log = logging.getLogger(__name__)

OLDER_RUNS = "The database must be migrated for this release, and an older mailmcp is still using it"


async def upgrade(settings: Settings, db: Database, *, backup: bool = True) -> None:
    """Bring the database to this release's schema. Any number of processes may try at once."""
    found = await db.read(migrations.known_revision)
    if found == migrations.HEAD:
        return None
    if not found:
        return await db.migrate(migrations.apply)
    try:
        await _upgrade_from(found, settings, db, backup)
    except MailError:
        # Another process may have been quicker, and have started its replica since.
        if await db.read(migrations.known_revision) != migrations.HEAD:
            raise


async def _upgrade_from(found: str, settings: Settings, db: Database, backup: bool) -> None:
    stopped = await replicas.wait_until_gone(db, OLDER_RUNS)
    target = settings.home / backup_files.BEFORE_UPGRADE
    with contextlib.ExitStack() as files:
        made = await _back_up(settings, db, files) if backup else None

        def step(tx: Tx) -> None:
            if migrations.revision(tx) != found:
                return
            replicas.refuse_beside(replicas.alive(tx), stopped, OLDER_RUNS)
            migrations.apply(tx)
            replicas.forget_all(tx)
            # With the wrong key, the backup would be one that the owner's key does not open.
            if sealed := key_values.get(tx, key_values.SEALED_ID):
                Vault(settings.keys).unseal(sealed)
            if made:
                disk.replace(made, target)
                days = backup_files.UNASKED_DAYS
                log.warning(
                    "Migrating the database. A backup from before stays in %s for %d days.", target, days
                )

        await db.migrate(step)


async def _back_up(settings: Settings, db: Database, files: contextlib.ExitStack) -> Path:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        made = files.enter_context(backup_files.scratch(settings.home))
        await backup_files.write(settings, db, made)
    except (OSError, MailError) as error:
        why = f"Cannot write to {settings.home}: {error.strerror}." if isinstance(error, OSError) else error
        raise Refused(
            f"The database was not migrated, since no backup could be made first. {why} "
            "Or back it up in your own way, and run `mailmcp migrate --no-backup`."
        ) from None
    return made
