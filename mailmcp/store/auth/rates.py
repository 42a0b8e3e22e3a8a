"""Counters that all replicas share. Each belongs to a window, named by the time at which it ends."""

from collections.abc import Mapping

from sqlalchemy import delete

from mailmcp.store.db.sql import NOW, Tx, in_batches, upsert
from mailmcp.store.tables.auth import rates


def add(tx: Tx, until: int, amounts: Mapping[str, int]) -> dict[str, int]:
    """Add to each counter, and return their totals."""
    tx.execute(delete(rates).where(rates.c.until < NOW - 60))
    totals: dict[str, int] = {}
    # In one order, so that two replicas cannot deadlock.
    for keys in in_batches(sorted(amounts), 1000):
        insert = upsert(tx, rates).values([{"key": k, "until": until, "used": amounts[k]} for k in keys])
        adding = insert.on_conflict_do_update(
            index_elements=["key", "until"], set_={"used": rates.c.used + insert.excluded.used}
        )
        totals |= {row.key: row.used for row in tx.execute(adding.returning(rates.c.key, rates.c.used))}
    return totals


def forget(tx: Tx, prefix: str) -> None:
    tx.execute(delete(rates).where(rates.c.key.startswith(prefix, autoescape=True)))
