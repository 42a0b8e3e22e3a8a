"""Single values that belong to the whole installation."""

from sqlalchemy import delete, select

from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.tables.core import facts


def get(tx: Tx, name: str) -> str | None:
    value: str | None = tx.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def put(tx: Tx, name: str, value: str) -> None:
    insert = upsert(tx, facts).values(name=name, value=value)
    tx.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


def put_first(tx: Tx, name: str, value: str) -> str:
    """Store `value` unless another replica was quicker, and return the one that stands."""
    tx.execute(upsert(tx, facts).values(name=name, value=value).on_conflict_do_nothing())
    return get(tx, name) or value


def remove(tx: Tx, name: str) -> None:
    tx.execute(delete(facts).where(facts.c.name == name))
