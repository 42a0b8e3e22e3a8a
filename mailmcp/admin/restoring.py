"""Replaces the database with a backup. What the owner has since revoked, excluded or changed stays so."""

from dataclasses import dataclass
from pathlib import Path

from mailmcp.admin import nightly_backup, shell
from mailmcp.admin.owner import Owner
from mailmcp.auth import owner as passwords
from mailmcp.errors import Invalid, Problem
from mailmcp.settings import Settings
from mailmcp.store.accounts import mailboxes, people
from mailmcp.store.accounts.config import Credentials
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth import decisions, grants
from mailmcp.store.auth.decisions import Decisions
from mailmcp.store.db import backup_files, backups, key_values, migrations, upgrading
from mailmcp.store.db.database import open_database
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation, open_installation
from mailmcp.store.worker import replicas

REMOVED = Problem("It had been removed, so a restore brought it back without its login.")


@dataclass(frozen=True)
class Restored:
    paused: int
    without_login: list[Mailbox]
    previous: Path | None  # a backup of what was replaced, unless that was empty


async def prove(owner: Owner, act: str) -> bool:
    """Ask for the first person's proof, and return True, unless the installation has nothing in it yet."""
    used = await passwords.has_password(owner.db) or bool(await owner.db.read(mailboxes.every))
    if used:
        await owner.prove(act)
    return used


async def restore(owner: Owner, plain: Path) -> Restored:
    """Put the unpacked backup in the place of the owner's installation, whose database is then closed."""
    installation, db = owner.installation, owner.db
    settings = installation.settings
    backup_files.check_kind(db, plain)
    used = await prove(owner, "restore a backup")
    await replicas.wait_until_gone(db, "Nothing was restored, since mailmcp is running")
    decided = await db.read(decisions.read)
    previous = settings.home / backup_files.BEFORE_RESTORE if used else None
    with backup_files.private_scratch(settings) as replaced:
        await db.back_up(replaced)
        if previous:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            await backup_files.encrypt(settings, replaced, previous)
        await db.close()
        try:
            await _load(settings, plain)
            async with open_installation(settings) as new:
                own = decided if new.id == installation.id else None
                return Restored(*await new.db.write_durably(_settle, new, own, decided.values), previous)
        except BaseException:
            await _load(settings, replaced, as_it_was=True)
            raise


async def _load(settings: Settings, plain: Path, as_it_was: bool = False) -> None:
    db = open_database(settings)
    try:
        await db.load(plain)
        if not await db.read(migrations.known_revision):
            raise Invalid("That file holds no database of mailmcp's. Nothing was restored.")
        await upgrading.upgrade(settings, db, backup=False)
        if as_it_was:
            await db.write_durably(backups.mark_in_service)
    finally:
        await db.close()


def _settle(
    tx: Tx, new: Installation, decided: Decisions | None, values: dict[str, str]
) -> tuple[int, list[Mailbox]]:
    removed = decisions.impose(tx, decided) if decided else []
    for mailbox in removed:
        mailboxes.edit(tx, mailbox.id, mailbox.config, new.vault.seal(Credentials().model_dump_json()))
        mailboxes.set_state(tx, mailbox.id, "needs_sign_in", REMOVED)
    # These are true of the machine, whatever the backup says.
    for name in (shell.TRUSTED, nightly_backup.LAST_RUN):
        key_values.remove(tx, name)
        if name in values:
            key_values.put(tx, name, values[name])
    everyone = people.every(tx)
    for person in everyone:
        audit.write(tx, audit.SERVER, "restore_backup", person_id=person.id)
    return sum(len(grants.agents(tx, person.id)) for person in everyone), removed
