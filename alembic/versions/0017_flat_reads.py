"""Tallies of messages and contacts. Each mailbox's worker fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("leases", sa.Column("tallied_epoch", sa.BigInteger))
    op.add_column("leases", sa.Column("tallied_from", sa.BigInteger))
    op.create_table(
        "message_tallies",
        sa.Column("mailbox_id", Id, nullable=False),
        sa.Column("folders", sa.Text, nullable=False),
        sa.Column("unread", sa.Boolean, nullable=False),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("mailbox_id", "folders", "unread", name="pk_message_tallies"),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_message_tallies_mailbox_id", ondelete="CASCADE"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "contact_tallies",
        sa.Column("person_id", Id, nullable=False),
        sa.Column("folders", sa.Text, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sa.Column("dates", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("person_id", "folders", "part", name="pk_contact_tallies"),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name="fk_contact_tallies_person_id", ondelete="CASCADE"
        ),
        sqlite_with_rowid=False,
    )
    # The wider index serves every query that the narrow one did.
    op.create_index("ix_appearances_person_id_message_id", "appearances", ["person_id", "message_id"])
    op.drop_index("ix_appearances_person_id", "appearances")
