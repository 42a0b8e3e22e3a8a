"""What a caller flagged or moved, kept so that it can be undone."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, Table, Text

from mailmcp.store.tables.core import Id, metadata

# A row for each job of a change. The job's result holds every message's state before and after, so the
# record is complete even if the caller went away. The stored name is "edits", which older replicas use.
changes = Table(
    "edits",
    metadata,
    Column("id", Id, primary_key=True),
    Column("handle", Text, nullable=False, index=True),
    Column("grant_id", Text, nullable=False),
    # A hash of the call, which tells a repeated one.
    Column("digest", Text, nullable=False),
    Column("job_id", Id, ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    # How many messages the job takes to the trash or junk folder.
    Column("trashed", Integer, nullable=False),
    Column("at", Double, nullable=False, index=True),
    Index(None, "digest", "at"),
)
