"""Finds the sent mail that came back."""

from collections.abc import Collection

from sqlalchemy import Text, cast, select

from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.drafts import Draft
from mailmcp.store.tables.outbox import drafts as table

MOST = 200


def sent_within(tx: Tx, mailbox_ids: Collection[int], seconds: float) -> list[Draft]:
    """The latest mails that were sent within this time and have bounced."""
    recent = select(table.c.handle).where(table.c.state == "sent", table.c.updated > NOW - seconds)
    recent = recent.where(table.c.mailbox_id.in_(mailbox_ids))
    query = recent.where(cast(table.c.bounces, Text) != "[]").order_by(table.c.id.desc()).limit(MOST)
    return [draft for handle in tx.scalars(query).all() if (draft := drafts.get(tx, handle))]
