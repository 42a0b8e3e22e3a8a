"""The cache of whole messages, and of single sections of large ones. The oldest fetched go first."""

import time

from sqlalchemy import ColumnElement, Table, delete, desc, insert, literal, select, union_all

from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.mirror import original_parts, originals

CACHE_BYTES = 256 * 2**20
CACHE_MESSAGES = 2000

_W, _P = originals.c, original_parts.c
_NEWEST_FIRST = union_all(
    select(_W.message_id, literal("").label("section"), _W.size, _W.fetched),
    select(_P.message_id, _P.section, _P.size, _P.fetched),
).order_by(desc("fetched"))


def get(tx: Tx, message_id: int, section: str = "", largest: int | None = None) -> bytes | None:
    """The message with that section's body, else the whole message if it has no more than `largest` bytes."""
    raw: bytes | None = None
    if section:
        raw = tx.scalar(select(_P.raw).where(*_key(message_id, section)))
    whole = select(_W.raw).where(*_key(message_id, ""))
    return raw or tx.scalar(whole if largest is None else whole.where(_W.size <= largest))


def has(tx: Tx, message_id: int, section: str = "") -> bool:
    return tx.scalar(select(_table(section).c.size).where(*_key(message_id, section))) is not None


def put(tx: Tx, message_id: int, raw: bytes, section: str = "") -> None:
    evicted, total = [(message_id, section)], len(raw)
    for count, row in enumerate(tx.execute(_NEWEST_FIRST).all(), 2):
        total += row.size
        if total > CACHE_BYTES or count > CACHE_MESSAGES:
            evicted.append((row.message_id, row.section))
    for old_id, old_section in evicted:
        tx.execute(delete(_table(old_section)).where(*_key(old_id, old_section)))
    values = {"message_id": message_id, "size": len(raw), "fetched": time.time(), "raw": raw}
    tx.execute(insert(_table(section)), values | ({"section": section} if section else {}))


def _table(section: str) -> Table:
    return original_parts if section else originals


def _key(message_id: int, section: str) -> list[ColumnElement[bool]]:
    return [_P.message_id == message_id, _P.section == section] if section else [_W.message_id == message_id]
