"""Counts the drafts of all agents, for monitoring."""

from sqlalchemy import func, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.outbox import drafts


def by_state(tx: Tx) -> dict[str, int]:
    rows = tx.execute(select(drafts.c.state, func.count()).group_by(drafts.c.state))
    return {row[0]: row[1] for row in rows}
