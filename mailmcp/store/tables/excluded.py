"""What is kept of excluded folders: see store/mirror/excluded.py."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table, Text

from mailmcp.store.tables.core import Id, mailbox_column, metadata

# By name, so that a row outlives its folder for as long as the name is excluded.
excluded_folders = Table(
    "excluded_folders",
    metadata,
    Column("id", Id, primary_key=True),
    mailbox_column(),
    Column("name", Text, nullable=False),
    Column("validity", BigInteger, nullable=False),
    Column("next_uid", BigInteger, nullable=False),
    Index(None, "mailbox_id", "name", unique=True),
)

# A hash of each Message-ID and identity that was ever seen there.
excluded_ids = Table(
    "excluded_ids",
    metadata,
    Column("key", BigInteger, primary_key=True),
    Column("folder_id", Id, ForeignKey("excluded_folders.id", ondelete="CASCADE"), primary_key=True),
    sqlite_with_rowid=False,
)

# The mail that is there now, each by a hash of its identity without its size.
excluded_messages = Table(
    "excluded_messages",
    metadata,
    Column("folder_id", Id, ForeignKey("excluded_folders.id", ondelete="CASCADE"), primary_key=True),
    Column("uid", BigInteger, primary_key=True),
    Column("key", BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)
