"""Single named values of the installation, or of one person under a name from `people.key`."""

from sqlalchemy import bindparam, delete, select, update

from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.tables.core import key_values

# Values whose names start with "sealed." are encrypted. This one proves that the key fits.
SEALED_ID = "sealed.id"

_VALUE = Prepared(select(key_values.c.value).where(key_values.c.name == bindparam("name")))


def get(tx: Tx, name: str) -> str | None:
    row = _VALUE.first(tx, name=name)
    return None if row is None else str(row.value)


def names(tx: Tx, prefix: str) -> list[str]:
    return list(
        tx.scalars(select(key_values.c.name).where(key_values.c.name.startswith(prefix, autoescape=True)))
    )


def starting(tx: Tx, prefix: str) -> dict[str, str]:
    """Return the values whose names start with `prefix`."""
    query = select(key_values).where(key_values.c.name.startswith(prefix, autoescape=True))
    return {row.name: row.value for row in tx.execute(query)}


def put(tx: Tx, name: str, value: str) -> None:
    insert = upsert(tx, key_values).values(name=name, value=value)
    tx.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


def put_first(tx: Tx, name: str, value: str) -> str:
    """Store `value` unless the name has one already, and return the stored value."""
    tx.execute(upsert(tx, key_values).values(name=name, value=value).on_conflict_do_nothing())
    return get(tx, name) or value


def swap(tx: Tx, name: str, old: str, new: str) -> bool:
    """Store `new` if the value is `old` or absent, and tell whether it was."""
    put_first(tx, name, old)
    swapping = update(key_values).where(key_values.c.name == name, key_values.c.value == old)
    return bool(tx.execute(swapping.values(value=new)).rowcount)


def remove(tx: Tx, name: str) -> None:
    tx.execute(delete(key_values).where(key_values.c.name == name))
