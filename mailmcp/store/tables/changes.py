"""What agents, rules and the owner changed, kept so that it can be seen and undone."""

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Index, Integer, Table, Text

from mailmcp.store.tables.core import Id, mailbox_column, metadata
from mailmcp.store.tables.mirror import message_column

changes = Table(
    "changes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("handle", Text, nullable=False, unique=True),
    Column("grant_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("call", Text),
    Column("rule", Text, index=True),
    Column("at", Double, nullable=False),
    Column("called", Double, nullable=False, index=True),  # last, since a call can be repeated
    Index(None, "call", "called"),
    Index(None, "grant_id", "called"),
    sqlite_autoincrement=True,
)

# A job's steps are stored when it ends, so the record is whole even if the caller went away.
steps = Table(
    "steps",
    metadata,
    Column("id", Id, primary_key=True),
    Column("change_id", Id, ForeignKey("changes.id", ondelete="CASCADE"), index=True),
    mailbox_column(),
    Column("kind", Text, nullable=False),
    # No foreign key: a change still counts a message that has been erased.
    Column("message_id", Id, index=True),
    Column("detail", JSON, nullable=False),  # the other fields of its type in store/changes/steps.py
    Column("at", Double, nullable=False),
    Index(None, "mailbox_id", "kind"),
)

# What each undo takes back. That is many changes, for all that an agent did.
undos = Table(
    "undos",
    metadata,
    Column("undo_id", Id, ForeignKey("changes.id", ondelete="CASCADE"), primary_key=True),
    Column("change_id", Id, ForeignKey("changes.id", ondelete="CASCADE"), primary_key=True, index=True),
    Column("taken", Integer, nullable=False),
    Column("stayed", Integer, nullable=False),
)

# A move to trash or junk that was too large to go unasked, with a row for each of its mailboxes.
held_moves = Table(
    "held_moves",
    metadata,
    Column("change_id", Id, ForeignKey("changes.id", ondelete="CASCADE"), primary_key=True),
    Column("mailbox_id", Id, ForeignKey("mailboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("moves", JSON, nullable=False),  # the jobs that an approval queues
    Column("state", Text, nullable=False),
    Column("expires", Double, nullable=False),
)

# Messages that an agent moved into Sent or Drafts, which therefore do not count as the owner's writing.
agent_moves = Table(
    "agent_moves",
    metadata,
    message_column(primary_key=True),
    Column("role", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# A row for each of the owner's drafts that an agent sent to the trash in the last day, for the daily cap.
trashed_drafts = Table(
    "trashed_drafts",
    metadata,
    Column("id", Id, primary_key=True),
    mailbox_column(),
    Column("at", Double, nullable=False),
)

# A message is snoozed while its row has a `due` and it is in the row's folder (if that is a label, and not in
# the inbox). So a move by anyone calls a snooze off. An ended row stays, since an undo may resume it.
snoozes = Table(
    "snoozes",
    metadata,
    message_column(primary_key=True),
    mailbox_column(),
    Column("folder_id", Id, nullable=False),
    Column("grant_id", Text, nullable=False),
    Column("until", Double, nullable=False),
    # When the worker next acts on it: `until`, sooner after an answer, later after a failure.
    Column("due", Double),
    # Mail that arrives after the event of this number can wake it.
    Column("after_event", BigInteger, nullable=False),
    Index(None, "mailbox_id", "due"),
)
