"""An audit entry names its grant, which outlasts a new name, and the messages that the call showed."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("audit", sa.Column("grant_id", sa.Text, nullable=False, server_default=""))
    op.add_column("audit", sa.Column("messages", sa.Text, nullable=False, server_default=""))
