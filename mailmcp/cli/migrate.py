"""`mailmcp migrate`: only migrates, as every command does first, so that an upgrade can fail early."""

import asyncio

from mailmcp.cli.terminal import say
from mailmcp.settings import Settings, load_settings
from mailmcp.store.db import migrations
from mailmcp.store.db.database import open_database
from mailmcp.store.db.migrations import HEAD
from mailmcp.store.installation import open_installation


def command() -> None:
    """Bring the database up to this release. It is safe while replicas run, and safe to repeat."""
    found = asyncio.run(_migrate(load_settings()))
    if not found:
        say(f"Set up the database, at revision {HEAD}.")
    elif found < HEAD:
        say(f"Migrated the database from revision {found} to {HEAD}.")
    elif found == HEAD:
        say(f"The database is up to date, at revision {HEAD}.")
    else:
        say(f"The database is at revision {found}, newer than this release's {HEAD}. It was left as it is.")


async def _migrate(settings: Settings) -> str:
    settings.prepare_home()
    db = open_database(settings)
    try:
        found = await db.read(migrations.revision)
    finally:
        await db.close()
    async with open_installation(settings):
        return found
