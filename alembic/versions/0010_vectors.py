"""Vectors for search by meaning."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "vectors",
        sa.Column("message_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("message_id", name="pk_vectors"),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_vectors_message_id", ondelete="CASCADE"
        ),
    )
