"""An index of the documents that an older release made, which lack the term of their mailbox."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    where = sa.text("outline IS NULL")
    op.create_index(
        "ix_documents_older", "documents", ["message_id"], sqlite_where=where, postgresql_where=where
    )
