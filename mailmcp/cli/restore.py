"""`mailmcp restore`: replaces the database with a backup."""

import asyncio
import contextlib
import shutil
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from mailmcp import disk
from mailmcp.admin import restoring
from mailmcp.admin.owner import Owner
from mailmcp.cli.proof import at_shell
from mailmcp.cli.terminal import can_ask, confirm, say
from mailmcp.errors import Invalid, Refused, StorageUnavailable
from mailmcp.settings import Settings, load_settings
from mailmcp.store.db import backup_files
from mailmcp.store.installation import open_installation

DAMAGED = (
    "If it is damaged, put an empty one in its place and run this again: "
    "move mailmcp.db* out of the data folder, or on PostgreSQL create the database anew."
)
UNPACK = "Restore nothing. Write the SQLite file or the archive of pg_dump that it holds, unencrypted."


def command(
    file: Annotated[Path, typer.Argument(help="A file that `mailmcp backup` wrote.", readable=False)],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    unpack_to: Annotated[Path | None, typer.Option(help=UNPACK, metavar="NEW_FILE")] = None,
) -> None:
    """Replace the database with a backup. Its agents are paused, and its unsent mail waits for you."""
    settings = load_settings()
    try:
        # Before the database is opened, since a migration may replace this very file.
        with backup_files.private_scratch(settings) as plain:
            backup_files.unpack(settings, file.expanduser(), plain)
            if unpack_to:
                asyncio.run(_hand_out(settings, plain, unpack_to.expanduser()))
            else:
                asyncio.run(_restore(settings, plain, yes))
    except OSError as error:
        raise Invalid(f"Cannot use {error.filename or settings.home}: {error.strerror}.") from None


async def _restore(settings: Settings, plain: Path, yes: bool) -> None:
    if not yes:
        if not can_ask():
            raise Refused("This replaces the whole database. To go ahead without a terminal, add --yes.")
        confirm("Replace the whole database with this backup?")
    async with contextlib.AsyncExitStack() as stack:
        try:
            installation = await stack.enter_async_context(open_installation(settings))
        except StorageUnavailable as error:
            raise Invalid(error.problem.why, DAMAGED) from None
        done = await restoring.restore(at_shell(await Owner.named(installation)), plain)
    say("The backup is restored, and every browser is signed out.")
    if done.previous:
        say(f"What it replaced stays in {done.previous} for {backup_files.UNASKED_DAYS} days.")
    if done.paused:
        say("Its agents are paused. Check each with `mailmcp token list`, then `mailmcp token resume NAME`.")
    for mailbox in done.without_login:
        say(f"A removed mailbox is back. Sign in: mailmcp mailbox set {quote(mailbox.address)} --sign-in")
    say("Unsent mail waits in `mailmcp outbox list`, since it may have gone by now.")


async def _hand_out(settings: Settings, plain: Path, target: Path) -> None:
    if target.exists():
        raise Invalid(f"{target} already exists. Choose another name.")
    async with open_installation(settings) as installation:
        await restoring.prove(at_shell(await Owner.named(installation)), "unpack a backup")
    with backup_files.scratch(target.parent) as partial:
        shutil.copyfile(plain, partial)
        disk.replace(partial, target)
    say(f"Wrote {target}. It holds the text of your mail, unencrypted.")
