"""Mail that goes only if nobody has answered, and the events that a mailbox organises."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("drafts", sa.Column("created", sa.Double))
    op.add_column("drafts", sa.Column("unless_replied_since", sa.BigInteger))
    op.add_column("drafts", sa.Column("cancelled_by", sa.Text))
    op.create_table(
        "meetings",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_meetings_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mailbox_id", "uid", name="pk_meetings"),
    )
