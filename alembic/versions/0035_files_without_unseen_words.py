"""Has attachments read again, since more unseen words are now left out of HTML, RTF and slides."""

from alembic import op

revision = "0035"
down_revision = "0034"


def upgrade() -> None:
    op.execute("UPDATE messages SET files_indexed = NULL WHERE id IN (SELECT message_id FROM file_texts)")
    op.execute("DELETE FROM file_texts")
