"""What ranked search, the index of attachments and the better threads store."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("messages", sa.Column("reply_address", sa.Text))
    op.add_column("messages", sa.Column("arrived", sa.BigInteger))
    op.add_column("messages", sa.Column("files_indexed", sa.Boolean))
    for name, columns, condition in [
        ("ix_messages_arrived", ["arrived"], "arrived IS NOT NULL"),
        ("ix_messages_files_to_index", ["mailbox_id", "id"], "has_attachments AND files_indexed IS NULL"),
    ]:
        where = sa.text(condition)
        op.create_index(name, "messages", columns, sqlite_where=where, postgresql_where=where)
    op.add_column("thread_keys", sa.Column("claimed_by", sa.Text))
    op.add_column("documents", sa.Column("outline", sa.Text))
    op.create_table(
        "file_texts",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
        sa.Column("text", sa.LargeBinary),
        sa.PrimaryKeyConstraint("message_id", "part", name="pk_file_texts"),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_file_texts_message_id", ondelete="CASCADE"
        ),
    )
