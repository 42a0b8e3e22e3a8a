"""Uploads and downloads, with their links."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "transfers",
        sa.Column("id", Id, nullable=False),
        sa.Column("secret_hash", sa.Text, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("grant_revision", sa.Integer, nullable=False),
        sa.Column("mailbox_id", Id),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_transfers"),
        sa.UniqueConstraint("secret_hash", name="uq_transfers_secret_hash"),
        sa.ForeignKeyConstraint(
            ["grant_id"], ["grants.id"], name="fk_transfers_grant_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_transfers_mailbox_id", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_transfers_grant_id", "transfers", ["grant_id"])
    op.create_table(
        "transfer_pieces",
        sa.Column("transfer_id", Id, nullable=False),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("transfer_id", "start", name="pk_transfer_pieces"),
        sa.ForeignKeyConstraint(
            ["transfer_id"], ["transfers.id"], name="fk_transfer_pieces_transfer_id", ondelete="CASCADE"
        ),
    )
