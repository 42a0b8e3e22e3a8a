"""`mailmcp migrate`: migrates the database, which other commands do when they open it."""

import asyncio
from typing import Annotated

import typer

from mailmcp.cli.terminal import say
from mailmcp.settings import Settings, load_settings
from mailmcp.store.db import migrations, upgrading
from mailmcp.store.db.database import open_database
from mailmcp.store.db.migrations import HEAD
from mailmcp.store.installation import open_installation

DUE = 3  # deploy/rolling-restart knows this status


def command(
    check: Annotated[
        bool, typer.Option("--check", help=f"Change nothing, and exit with {DUE} if a migration is due.")
    ] = False,
    no_backup: Annotated[bool, typer.Option("--no-backup", help="Make no backup first.")] = False,
) -> None:
    """Bring the database up to this release, after a backup. No older replica may be running."""
    found = asyncio.run(_migrate(load_settings(), check, not no_backup))
    if found == HEAD:
        say(f"The database is up to date, at revision {HEAD}.")
    elif check:
        say(f"The database is at revision {found or 'none'}, and this release needs {HEAD}.")
        raise typer.Exit(DUE)
    elif found:
        say(f"Migrated the database from revision {found} to {HEAD}.")
    else:
        say(f"Set up the database, at revision {HEAD}.")


async def _migrate(settings: Settings, only_check: bool, backup: bool) -> str:
    settings.prepare_home()
    db = open_database(settings)
    try:
        found = await db.read(migrations.known_revision)
        if only_check:
            return found
        await upgrading.upgrade(settings, db, backup=backup)
    finally:
        await db.close()
    async with open_installation(settings):
        return found
