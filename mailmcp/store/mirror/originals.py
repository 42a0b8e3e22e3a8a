"""The cache of whole messages. The oldest fetched go first."""

import time

from sqlalchemy import delete, insert, select

from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.tables.mirror import originals

CACHE_BYTES = 256 * 2**20
CACHE_MESSAGES = 2000


def get(tx: Tx, message_id: int) -> bytes | None:
    raw: bytes | None = tx.scalar(select(originals.c.raw).where(originals.c.message_id == message_id))
    return raw


def put(tx: Tx, message_id: int, raw: bytes) -> None:
    c = originals.c
    evicted, total = [message_id], len(raw)
    for count, row in enumerate(tx.execute(select(c.message_id, c.size).order_by(c.fetched.desc())).all(), 2):
        total += row.size
        if total > CACHE_BYTES or count > CACHE_MESSAGES:
            evicted.append(row.message_id)
    for batch in in_batches(evicted):
        tx.execute(delete(originals).where(c.message_id.in_(batch)))
    tx.execute(
        insert(originals), {"message_id": message_id, "size": len(raw), "fetched": time.time(), "raw": raw}
    )
