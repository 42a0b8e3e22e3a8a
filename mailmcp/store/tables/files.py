"""Files that come in or go out by a link. store/files/transfers.py says what each column means."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, Table, Text

from mailmcp.store.tables.core import Id, metadata

transfers = Table(
    "transfers",
    metadata,
    Column("id", Id, primary_key=True),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("handle", Text, nullable=False),
    Column("grant_id", Text, ForeignKey("grants.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("grant_revision", Integer, nullable=False),
    Column("mailbox_id", Id, ForeignKey("mailboxes.id", ondelete="CASCADE")),
    Column("name", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("expires", Double, nullable=False),
    # A request in progress names its row by id, so an id is never used twice.
    sqlite_autoincrement=True,
)

transfer_pieces = Table(
    "transfer_pieces",
    metadata,
    Column("transfer_id", Id, ForeignKey("transfers.id", ondelete="CASCADE"), primary_key=True),
    Column("start", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
