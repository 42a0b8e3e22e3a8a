"""The people who share an installation. Each owns mailboxes, grants, sessions and audit entries."""

from dataclasses import dataclass

from sqlalchemy import bindparam, func, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.core import FIRST_PERSON, persons


@dataclass(frozen=True)
class Person:
    id: int
    name: str
    zone: str = ""  # an IANA name, or empty for the server's


COLUMNS = [persons.c[name] for name in Person.__dataclass_fields__]
_ALL = select(*COLUMNS).order_by(persons.c.id)
_ZONE = select(persons.c.zone).where(persons.c.id == bindparam("id"))


def folded(name: str) -> str:
    """The name as it is compared: without case, and with single spaces."""
    return " ".join(name.split()).casefold()


def every(tx: Tx) -> list[Person]:
    return [Person(*row) for row in tx.execute(_ALL)]


def count(tx: Tx) -> int:
    return tx.execute(select(func.count()).select_from(persons)).scalar_one()


def several(tx: Tx) -> bool:
    return tx.scalar(select(persons.c.id).where(persons.c.id > FIRST_PERSON).limit(1)) is not None


def get(tx: Tx, person_id: int) -> Person | None:
    row = tx.execute(_ALL.where(persons.c.id == person_id)).first()
    return None if row is None else Person(*row)


def named(tx: Tx, typed: str) -> Person | None:
    """Find a person by name. No name means the first person."""
    if not (name := folded(typed)):
        return get(tx, FIRST_PERSON)
    row = tx.execute(_ALL.where(persons.c.folded_name == name)).first() if name.isprintable() else None
    return None if row is None else Person(*row)


def zone(tx: Tx, person_id: int) -> str:
    return tx.scalar(_ZONE, {"id": person_id}) or ""


def key(person_id: int, name: str) -> str:
    """The name of one person's value in `key_values`. The first person's is the one older replicas use."""
    return name if person_id == FIRST_PERSON else f"{name}.person.{person_id}"
