"""Finds mail to read again, purges hidden mail, and counts the bytes downloaded from a provider."""

import contextlib
import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, delete, func, literal_column, select, update

from mailmcp.mime.message.content import Content
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, is_sqlite, upsert
from mailmcp.store.db.sqlite import scrubbing
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.search import index
from mailmcp.store.tables.mirror import contents, folders, messages, placements, traffic

HIDDEN_SECONDS = 30 * 86400

# Not a parameter, or the partial index on this condition could not be used.
_TEXTLESS = messages.c.version == literal_column("0")
_COUNT_TEXTLESS = Prepared(
    select(func.count()).where(
        messages.c.mailbox_id == bindparam("mailbox"), _TEXTLESS, messages.c.hidden_since.is_(None)
    )
)


def outdated(tx: Tx, mailbox_id: int, version: int, below: int, limit: int) -> dict[int, int]:
    """The newest messages under the id `below` that were read before `version`, with their own version."""
    c = messages.c
    older = _TEXTLESS if version == 1 else c.version < version
    query = select(c.id, c.version).where(c.mailbox_id == mailbox_id, c.id < below, older)
    return {row.id: row.version for row in tx.execute(query.order_by(c.id.desc()).limit(limit))}


def packed(tx: Tx, message_ids: Collection[int]) -> dict[int, bytes]:
    rows = tx.execute(select(contents).where(contents.c.message_id.in_(message_ids)))
    return {row.message_id: row.packed for row in rows}


def newest_in_inbox(tx: Tx, mailbox_id: int, version: int, limit: int) -> list[Content]:
    """The contents of the inbox's latest messages, but for very long ones and those read before `version`."""
    p, f = placements.c, folders.c
    folder_id = tx.scalars(select(f.id).where(f.mailbox_id == mailbox_id, f.role == "inbox")).first()
    ids = tx.scalars(select(p.message_id).where(p.folder_id == folder_id).order_by(p.uid.desc()).limit(limit))
    query = select(contents.c.packed).join(messages).where(messages.c.id.in_(ids.all()))
    query = query.where(messages.c.version >= version, func.length(contents.c.packed) < 50_000)
    return [unpack(each) for each in tx.scalars(query)]


def textless(tx: Tx, mailbox_id: int) -> int:
    """How many visible messages the server has not given the text of."""
    return int(_COUNT_TEXTLESS.first(tx, mailbox=mailbox_id)[0])


def expire(tx: Tx, message_ids: Collection[int]) -> None:
    """Lets the next purge take those of these messages that are hidden."""
    hidden = update(messages).where(messages.c.id.in_(message_ids), messages.c.hidden_since.is_not(None))
    tx.execute(hidden.values(hidden_since=0))


def purge(tx: Tx, mailbox_id: int, since: int, limit: int) -> int:
    """Erases some hidden messages, and says how many: those hidden for long, or older than `since`."""
    c, long_ago = messages.c, time.time() - HIDDEN_SECONDS
    done_with = (c.hidden_since < long_ago) | (c.date < since)
    old = select(c.id, c.hidden_since).where(
        c.mailbox_id == mailbox_id, c.hidden_since.is_not(None), done_with
    )
    if hidden := dict(tx.execute(old.limit(limit)).all()):
        driver: Any = tx.connection.driver_connection
        # What the owner has left out goes from the file at once. It is marked with 0, or older than `since`.
        may_wait = is_sqlite(tx) and all(0 < each < long_ago for each in hidden.values())
        with scrubbing.put_off(driver, len(hidden)) if may_wait else contextlib.nullcontext():
            index.remove(tx, hidden)
            tx.execute(delete(messages).where(c.id.in_(hidden)))
    return len(hidden)


def count_traffic(tx: Tx, mailbox_id: int, more: int) -> int:
    """Adds to this hour's bytes, and returns those of the last day."""
    hour, mine = int(time.time() // 3600), traffic.c.mailbox_id == mailbox_id
    tx.execute(delete(traffic).where(mine, traffic.c.hour < hour - 24))
    row = upsert(tx, traffic).values(mailbox_id=mailbox_id, hour=hour, bytes=more)
    tx.execute(
        row.on_conflict_do_update(
            index_elements=["mailbox_id", "hour"], set_={"bytes": traffic.c.bytes + more}
        )
    )
    return int(tx.execute(select(func.sum(traffic.c.bytes)).where(mine)).scalar_one())
