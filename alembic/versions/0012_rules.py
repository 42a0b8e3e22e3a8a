"""Rules for arriving mail."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "rules",
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("grant_id", sa.Text),
        sa.Column("query", sa.Text, nullable=False),
        sa.Column("move_to", ID),
        sa.Column("read", sa.Boolean),
        sa.Column("flagged", sa.Boolean),
        sa.Column("add_labels", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("active_since", sa.Double),
        sa.Column("position", sa.Integer),
        sa.Column("offered_to", sa.BigInteger),
        sa.Column("capped_at", sa.Double),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_rules_mailbox_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["grant_id"], ["grants.id"], name="fk_rules_grant_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("handle", name="pk_rules"),
    )
    op.create_index("ix_rules_mailbox_id_active_since", "rules", ["mailbox_id", "active_since"])
