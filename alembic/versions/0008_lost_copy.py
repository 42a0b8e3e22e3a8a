"""A detached draft remembers its copy in Drafts, in case that comes back."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("drafts", sa.Column("lost_copy", sa.Text))
