"""The browsers in which people are signed in."""

from sqlalchemy import delete, insert, select

from mailmcp.store.accounts import people
from mailmcp.store.accounts.people import Person
from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.tables.auth import owner_sessions as sessions
from mailmcp.store.tables.core import persons


def add(tx: Tx, person_id: int, session_hash: str, seconds: float) -> None:
    tx.execute(delete(sessions).where(sessions.c.expires < NOW))
    tx.execute(insert(sessions).values(person_id=person_id, hash=session_hash, expires=NOW + seconds))


def person(tx: Tx, session_hash: str) -> Person | None:
    """Return whose session it is, or None if it has ended."""
    query = select(*people.COLUMNS).select_from(sessions).join(persons)
    row = tx.execute(query.where(sessions.c.hash == session_hash, sessions.c.expires > NOW)).first()
    return None if row is None else Person(*row)


def outlasts(tx: Tx, session_hash: str, seconds: float) -> bool:
    """Whether the session has more than this long to go."""
    lasting = select(1).where(sessions.c.hash == session_hash, sessions.c.expires > NOW + seconds)
    return tx.scalar(lasting) is not None


def remove(tx: Tx, session_hash: str) -> None:
    tx.execute(delete(sessions).where(sessions.c.hash == session_hash))


def remove_all(tx: Tx, person_id: int, but: str = "") -> None:
    tx.execute(delete(sessions).where(sessions.c.person_id == person_id, sessions.c.hash != but))
