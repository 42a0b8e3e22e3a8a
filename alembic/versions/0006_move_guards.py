"""Which mail agents moved into Sent or Drafts, and what they trashed other than by a change."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    agent_moves = op.create_table(
        "agent_moves",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_agent_moves_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", "role", name="pk_agent_moves"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "trashed_drafts",
        sa.Column("id", ID, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_trashed_drafts_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_trashed_drafts"),
    )
    op.create_index("ix_edits_grant_id_at", "edits", ["grant_id", "at"])

    messages = sa.table("messages", sa.column("id", ID))
    for message, role in _earlier_moves():
        still_there = sa.select(messages.c.id, sa.literal(role)).where(messages.c.id == message)
        op.execute(agent_moves.insert().from_select(["message_id", "role"], still_there))


def _earlier_moves() -> set[tuple[int, str]]:
    """The moves into Sent and Drafts that are still on record for undoing."""
    tx = op.get_bind()
    folders = tx.execute(sa.text("SELECT id, role FROM folders WHERE role IN ('sent', 'drafts')"))
    roles = dict(folders.all())
    query = sa.text("SELECT result FROM jobs WHERE kind = 'move' AND state = 'done'").columns(result=sa.JSON)
    return {
        (each["id"], roles[folder])
        for result in tx.scalars(query)
        for each in result["changed"]
        for folder in each["after"]["folders"]
        if folder in roles and folder not in each["before"]["folders"]
    }
