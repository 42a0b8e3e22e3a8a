"""Mailboxes, and what replicas share to work on them. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from mailmcp.errors import NO_PROBLEM
from mailmcp.store.db.sql import ProblemText

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)

# SQLite makes a key its 64-bit rowid only when the type is spelled INTEGER.
Id = BigInteger().with_variant(Integer, "sqlite")


def mailbox_column(*, primary_key: bool = False) -> Column[Any]:
    """A `mailbox_id` column, whose rows are deleted with their mailbox."""
    owner = ForeignKey("mailboxes.id", ondelete="CASCADE")
    return Column("mailbox_id", Id, owner, nullable=False, primary_key=primary_key)


# Every installation has this person, who cannot be removed.
FIRST_PERSON = 1


def person_column() -> Column[Any]:
    return Column("person_id", Id, ForeignKey("persons.id"), nullable=False, server_default=str(FIRST_PERSON))


# Those who share the installation. The table "people" holds those who write mail.
persons = Table(
    "persons",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("folded_name", Text, nullable=False, unique=True),
    Column("zone", Text, nullable=False, default=""),
    Column("created", Double, nullable=False),
    # Of the one link with which they can set a password.
    Column("invitation_hash", Text, unique=True),
    Column("invitation_expires", Double),
    # Set while their data is being erased.
    Column("leaving", Boolean, nullable=False, default=False),
    sqlite_autoincrement=True,
)

# Single named values of the installation, or of one person.
key_values = Table(
    "key_values",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

mailboxes = Table(
    "mailboxes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("handle", Text, nullable=False, unique=True),
    Column("address", Text, nullable=False),
    Column("config", Text, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("revision", Integer, nullable=False, default=1),
    Column("state", Text, nullable=False, default="syncing"),
    Column("problem", ProblemText, nullable=False, default=NO_PROBLEM),
    # Why SMTP refused the login. It stops deliveries, but not the mirror.
    Column("send_problem", ProblemText, nullable=False, default=NO_PROBLEM),
    Column("synced", Boolean, nullable=False, default=False),
    Column("last_change", BigInteger, nullable=False, default=0),
    # When the worker last found the mirror level with the server, and by when it will have looked again.
    Column("checked_at", Double),
    Column("current_until", Double),
    # Refusals in a row of a login that has worked before, and when it may be tried again.
    Column("refused_logins", Integer, nullable=False, server_default="0"),
    Column("next_login", Double),
    person_column(),
    UniqueConstraint("person_id", "address"),
    # Grants name mailboxes by id, so an id is never used twice.
    sqlite_autoincrement=True,
)

replicas = Table(
    "replicas",
    metadata,
    Column("name", Text, primary_key=True),
    Column("expires", Double, nullable=False),
    # Of the keys it holds, so that a rotation leaves no replica behind.
    Column("fingerprints", Text, nullable=False, default=""),
    Column("address", Text, nullable=False, server_default=""),  # at which it serves, if it does
    Column("pages_only", Boolean, nullable=False, server_default=false()),
)

# One row, which a backup leaves out. A database without it is new, or has been restored.
in_service = Table("in_service", metadata, Column("id", Id, primary_key=True, autoincrement=False))

leases = Table(
    "leases",
    metadata,
    mailbox_column(primary_key=True),
    Column("holder", Text, nullable=False, default=""),
    Column("epoch", BigInteger, nullable=False, default=0),
    Column("expires", Double, nullable=False, default=0),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Id, primary_key=True),
    mailbox_column(),
    Column("lane", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("args", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("run_at", Double, nullable=False),
    Column("deadline", Double),
    Column("attempts", Integer, nullable=False, default=0),
    Column("result", JSON),
    Column("queued", Double, nullable=False, server_default="0"),
    Column("keeps_result", Boolean, nullable=False, server_default=false()),
    Column("change_id", Id, index=True),
    # How many messages it takes to the trash or junk folder.
    Column("trashed", Integer, nullable=False, server_default="0"),
    Column("started", Double),
    Column("plan", JSON),
    Index(None, "state", "mailbox_id", "run_at"),
    sqlite_autoincrement=True,
)

events = Table(
    "events",
    metadata,
    mailbox_column(primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("message", Text),
    Column("thread", Text),
    Column("draft", Text),
    Column("folder_ids", JSON, nullable=False),
    Column("at", Double, nullable=False),
)
