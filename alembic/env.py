"""Run by mailmcp/store/db/migrations.py, inside its transaction and its lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
