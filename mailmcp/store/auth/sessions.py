"""The browsers in which the owner is signed in."""

from sqlalchemy import delete, insert, select

from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.tables.auth import owner_sessions as sessions


def add(tx: Tx, session_hash: str, seconds: float) -> None:
    tx.execute(delete(sessions).where(sessions.c.expires < NOW))
    tx.execute(insert(sessions).values(hash=session_hash, expires=NOW + seconds))


def is_live(tx: Tx, session_hash: str) -> bool:
    query = select(sessions.c.hash).where(sessions.c.hash == session_hash, sessions.c.expires > NOW)
    return tx.scalar(query) is not None


def remove(tx: Tx, session_hash: str) -> None:
    tx.execute(delete(sessions).where(sessions.c.hash == session_hash))


def remove_all(tx: Tx) -> None:
    tx.execute(delete(sessions))
