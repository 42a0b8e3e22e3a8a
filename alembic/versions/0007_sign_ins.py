"""An agent can be paused and changed, and has several sign-ins."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("grants", sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("grants", sa.Column("search_fetch", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("grants", sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
    op.add_column("grants", sa.Column("sign_in_ended", sa.Double))
    for name in ("client_id", "scopes", "form_hash", "family_hash"):
        op.add_column("oauth_codes", sa.Column(name, sa.Text))
    op.add_column("oauth_codes", sa.Column("expires", sa.Double))
    for name in ("client_id", "scopes", "added_scopes"):
        op.add_column("oauth_refresh", sa.Column(name, sa.Text))
    for name in ("created", "reused"):
        op.add_column("oauth_refresh", sa.Column(name, sa.Double))
