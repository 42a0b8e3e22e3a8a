"""Mail on its way out. store/outbox/drafts.py says what each column of a draft means."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from mailmcp.errors import NO_PROBLEM
from mailmcp.store.db.sql import ProblemText
from mailmcp.store.tables.core import Id, mailbox_column, metadata

drafts = Table(
    "drafts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("handle", Text, nullable=False, unique=True),
    mailbox_column(),
    Column("grant_id", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("revision", Integer, nullable=False, default=1),
    Column("updated", Double, nullable=False),
    Column("problem", ProblemText, nullable=False, default=NO_PROBLEM),
    Column("doubt", Text, nullable=False, default=""),
    Column("copy", Text),
    Column("copy_due", Boolean, nullable=False, default=False),
    Column("message_id", Text, nullable=False, default="", index=True),
    Column("fingerprint", Text, nullable=False, index=True),
    Column("code", Text, nullable=False, default=""),
    Column("size", BigInteger, nullable=False, default=0),
    Column("send_at", Double),
    Column("send_at_typed", Text, nullable=False, default=""),
    Column("submitted", Double),
    Column("cleared", Text, nullable=False, default=""),
    Column("due", Double),
    Column("job", BigInteger),
    Column("started", Double),
    Column("unfiled", Boolean, nullable=False, default=False),
    Column("bounces", JSON, nullable=False, default=[]),
    # Late, because SQLite reads a row from its start and this column can be long.
    Column("wording", Text, nullable=False),
    Column("lost_copy", Text),
    Column("created", Double, nullable=False),
    Column("unless_replied_since", BigInteger),
    Column("cancelled_by", Text),
    Column("sent_copy", JSON(none_as_null=True)),
    Index(None, "state", "mailbox_id"),
    Index(None, "grant_id", "id"),
    Index(None, "mailbox_id", "submitted"),
    Index(None, "mailbox_id", "started"),
    sqlite_autoincrement=True,
)

# The events that a mailbox has sent invitations to. They outlive the drafts, as a series may run for years.
meetings = Table(
    "meetings",
    metadata,
    mailbox_column(primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("details", Text, nullable=False),  # a `Meeting` as JSON
)

# A draft's files, and the whole mail from `send_draft` until it is filed in Sent.
draft_pieces = Table(
    "draft_pieces",
    metadata,
    Column("draft_id", Id, ForeignKey("drafts.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("start", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
