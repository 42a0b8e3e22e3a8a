"""Reads a database's revision, and runs the migrations in alembic/. See upgrading.py for when."""

from pathlib import Path

from sqlalchemy import Text, column, inspect, select, table

from mailmcp.errors import Refused
from mailmcp.store.db.sql import Tx

HEAD = "0035"

_package = Path(__file__).parents[2]
SCRIPTS = _package / "migrations" if (_package / "migrations").is_dir() else _package.parent / "alembic"


def revision(tx: Tx, *, lock: bool = False) -> str:
    """The database's revision. With `lock`, it waits for a migration under way, and holds off the next."""
    if not inspect(tx).has_table("alembic_version"):
        return ""
    query = select(column("version_num", Text)).select_from(table("alembic_version"))
    return tx.scalar(query.with_for_update(read=True) if lock else query) or ""


class TooOld(Refused):
    """A later release has migrated the database."""


def known_revision(tx: Tx, *, lock: bool = False) -> str:
    """The revision, unless it is one that this release does not know."""
    if (found := revision(tx, lock=lock)) > HEAD:
        raise TooOld(
            f"A later release of mailmcp has migrated this database to revision {found}, and this one knows "
            f"only {HEAD}. Run that release, or go back to the backup that it made before it migrated."
        )
    return found


def apply(tx: Tx) -> None:
    from alembic import command
    from alembic.config import Config

    if known_revision(tx) < HEAD:
        config = Config(attributes={"connection": tx})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, HEAD)
