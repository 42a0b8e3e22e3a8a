"""When snoozed mail comes back."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "snoozes",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("folder_id", ID, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
        sa.Column("due", sa.Double),
        sa.Column("after_event", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_snoozes_message_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_snoozes_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", name="pk_snoozes"),
    )
    op.create_index("ix_snoozes_mailbox_id_due", "snoozes", ["mailbox_id", "due"])
