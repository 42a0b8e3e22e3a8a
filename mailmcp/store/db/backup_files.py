"""Writes and reads backups: a first line, then the database's own copy encrypted with Cobblestone-256."""

import asyncio
import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from mailmcp import disk
from mailmcp.errors import Invalid
from mailmcp.settings import Settings
from mailmcp.store.db.database import Database
from mailmcp.vault import derived, fingerprint

FIRST_WORDS = b"mailmcp backup, under key "
# How a SQLite file and an archive of pg_dump start. Unencrypted backups of these kinds are restored too.
PLAIN = {"sqlite": b"SQLite format 3\0", "postgresql": b"PGDMP"}
PIECE = 2**20
SCRATCH = ".mailmcp-backup-"
# The backups that mailmcp makes unasked, in the data folder.
BEFORE_UPGRADE, BEFORE_RESTORE = "before-upgrade.backup", "before-restore.backup"
UNASKED_DAYS = 30


@contextlib.contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty file in this folder that only we can read, and that is gone afterwards."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder) as own:
        file = Path(own, "partial")
        file.touch(0o600)
        yield file


def private_scratch(settings: Settings) -> contextlib.AbstractContextManager[Path]:
    """A `scratch` file for unencrypted mail, which must not pass through the place where backups are kept."""
    return scratch(settings.home if settings.home.is_dir() else Path(tempfile.gettempdir()))


async def write(settings: Settings, db: Database, target: Path) -> None:
    """Write a backup, which appears only when it is whole. Raises OSError if there is no room for it."""
    with private_scratch(settings) as plain:
        await db.back_up(plain)
        await encrypt(settings, plain, target)


async def encrypt(settings: Settings, plain: Path, target: Path) -> None:
    with scratch(target.parent) as partial:
        await asyncio.to_thread(_encrypt, settings.keys()[0], plain, partial)
        disk.replace(partial, target)


def unpack(settings: Settings, file: Path, plain: Path) -> None:
    """Put the database's copy that a backup holds into `plain`, checking every byte."""
    keys = {_first_line(key): key for key in settings.keys()}  # noqa: SIM118
    with file.open("rb") as source, plain.open("wb") as to:
        line = source.readline(100)
        if line.startswith(tuple(PLAIN.values())):
            to.write(line)
            shutil.copyfileobj(source, to)
        elif line in keys:
            try:
                _convert(Cobblestone256Decryptor(derived(keys[line], "backups"), line), source, to)
            except InvalidTag:
                raise Invalid(f"{file} is damaged or cut short. Use another copy.") from None
        elif line.startswith(FIRST_WORDS):
            raise Invalid(
                f"{file} was made under another secret key. Put your copy of that key back in "
                f"{settings.key_file}, or give it in MAILMCP_OLD_SECRET_KEYS."
            )
        else:
            raise Invalid(f"{file} is not a backup. Give a file that `mailmcp backup` wrote.")


def delete_old(settings: Settings) -> None:
    """Delete the backups that were made unasked, once they are old. They hold mail that was erased since."""
    for file in (settings.home / BEFORE_UPGRADE, settings.home / BEFORE_RESTORE):
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - UNASKED_DAYS * 86400:
                file.unlink()


def check_kind(db: Database, plain: Path) -> None:
    with plain.open("rb") as file:
        if not file.read(100).startswith(PLAIN[db.url.drivername]):
            raise Invalid(
                "That backup is of the other kind of database: none moves between SQLite and PostgreSQL. "
                "Set MAILMCP_DATABASE_URL as it was when the backup was made."
            )


def _encrypt(key: str, plain: Path, file: Path) -> None:
    with plain.open("rb") as source, file.open("wb") as to:
        to.write(_first_line(key))
        _convert(Cobblestone256Encryptor(derived(key, "backups"), _first_line(key)), source, to)


def _convert(
    cipher: Cobblestone256Encryptor | Cobblestone256Decryptor, source: BinaryIO, to: BinaryIO
) -> None:
    while piece := source.read(PIECE):
        to.write(cipher.update(piece))
    to.write(cipher.finalize())


def _first_line(key: str) -> bytes:
    return FIRST_WORDS + fingerprint(key).encode() + b"\n"
