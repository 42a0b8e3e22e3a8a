"""How current each mirror is, refused logins, removed folders, body hashes and cached parts."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for name in ("checked_at", "current_until", "next_login"):
        op.add_column("mailboxes", sa.Column(name, sa.Double))
    op.add_column("mailboxes", sa.Column("refused_logins", sa.Integer, nullable=False, server_default="0"))
    op.add_column("messages", sa.Column("body_hash", sa.Text))
    op.create_table(
        "removed_folders",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folder_id", ID, nullable=False),
        sa.PrimaryKeyConstraint("mailbox_id", "name", name="pk_removed_folders"),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_removed_folders_mailbox_id", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "original_parts",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("section", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("fetched", sa.Double, nullable=False),
        sa.Column("raw", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("message_id", "section", name="pk_original_parts"),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_original_parts_message_id", ondelete="CASCADE"
        ),
    )
