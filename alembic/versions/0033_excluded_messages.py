"""The mail that excluded folders hold. Each mailbox's worker fills it before it mirrors anything else."""

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "excluded_messages",
        sa.Column("folder_id", Id, nullable=False),
        sa.Column("uid", sa.BigInteger, nullable=False),
        sa.Column("key", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("folder_id", "uid", name="pk_excluded_messages"),
        sa.ForeignKeyConstraint(
            ["folder_id"], ["excluded_folders.id"], name="fk_excluded_messages_folder_id", ondelete="CASCADE"
        ),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_excluded_messages_key", "excluded_messages", ["key"])
