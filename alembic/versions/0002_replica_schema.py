"""Each replica says which schema it was built for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("schema", sa.Text, nullable=False, server_default="0001"))
