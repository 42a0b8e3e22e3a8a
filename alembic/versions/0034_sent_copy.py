"""Adds where a mail was filed in Sent. That is not known of earlier mail, whose copies therefore all stay."""

import sqlalchemy as sa
from alembic import op

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    op.add_column("drafts", sa.Column("sent_copy", sa.JSON))
