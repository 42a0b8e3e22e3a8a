"""Counts that are kept beside the mirror by store/mirror/tallies.py.

Each row counts the messages that are in exactly the same `folders`: their ids in order, with spaces between.
"""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Table, Text

from mailmcp.store.tables.core import Id, mailbox_column, metadata

message_tallies = Table(
    "message_tallies",
    metadata,
    mailbox_column(primary_key=True),
    Column("folders", Text, primary_key=True),
    Column("unread", Boolean, primary_key=True),
    Column("messages", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

contact_tallies = Table(
    "contact_tallies",
    metadata,
    Column("person_id", Id, ForeignKey("people.id", ondelete="CASCADE"), primary_key=True),
    Column("folders", Text, primary_key=True),
    Column("part", Text, primary_key=True),  # recipient, sender, or machine for the sender of automatic mail
    Column("messages", BigInteger, nullable=False),
    Column("dates", BigInteger, nullable=False),  # their sum
    sqlite_with_rowid=False,
)
