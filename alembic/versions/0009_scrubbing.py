"""On SQLite, deleting a message asks for the word indexes to be scrubbed."""

from alembic import op

revision = "0009"
down_revision = "0008"

ASK = (
    "INSERT INTO facts (name, value) SELECT 'scrub_due', '' "
    "WHERE NOT EXISTS (SELECT 1 FROM facts WHERE name = 'scrub_due')"
)


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"CREATE TRIGGER message_deleted AFTER DELETE ON messages BEGIN {ASK}; END")
        # For what was erased before now.
        op.execute(f"{ASK} AND EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'mailboxes' AND seq > 0)")
