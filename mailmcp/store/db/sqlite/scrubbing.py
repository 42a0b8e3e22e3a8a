"""Builds the word indexes afresh, so that the words of erased mail leave the file.

FTS5 keeps a deleted row's words until all its segments are merged. Its own commands for that do not always
drop them, and on SQLite 3.40 they corrupt an index after about 1,000 runs. So each index is copied from
its source table in short transactions, and then takes the old one's place. All state is in the database, so
any process can take the next step.

That costs as much for one mail as for all. So mail that merely grew old waits for more of its kind.
"""

import contextlib
import sqlite3
import time
import zlib
from collections.abc import Iterator

# Each FTS5 table, with the table that holds its terms compressed, and the key that they share.
INDEXES = {"words": ("documents", "message_id")}
BATCH = 1000
# A trigger sets this key whenever a message is deleted, so that no way of deleting one can forget to.
DUE = "scrub_due"
# When the first message that waits was erased, and how many wait.
PUT_OFF = "scrub_put_off"
# Their words stay until they number 1/ONE_IN of the other messages, or for LONGEST_WAIT_SECONDS.
ONE_IN = 20
LONGEST_WAIT_SECONDS = 7 * 86400


@contextlib.contextmanager
def put_off(db: sqlite3.Connection, count: int) -> Iterator[None]:
    """Postpone the scrub for the `count` messages that this block deletes. Use it inside a transaction."""
    was_due = _value(db, DUE) is not None
    yield
    since, waiting = _waiting(db)
    waiting += count
    if not was_due and waiting * ONE_IN < db.execute("SELECT count(*) FROM messages").fetchone()[0]:
        db.execute("DELETE FROM key_values WHERE name = ?", [DUE])
        db.execute("REPLACE INTO key_values (name, value) VALUES (?, ?)", [PUT_OFF, f"{since} {waiting}"])


def is_due(db: sqlite3.Connection, wait: float = LONGEST_WAIT_SECONDS) -> bool:
    """Whether there is a step to take, if erased words may wait for `wait` seconds."""
    since, waiting = _waiting(db)
    overdue = waiting and abs(time.time() - since) >= wait  # The clock may have been put back.
    return bool(overdue or _under_way(db) or _value(db, DUE) is not None)


def step(db: sqlite3.Connection) -> None:
    """Do the next piece of the work. Call it inside a transaction."""
    if indexes := _under_way(db):
        if not _copy_batch(db, indexes[0]):
            _replace(db, indexes[0])
    elif db.execute("DELETE FROM key_values WHERE name IN (?, ?)", [DUE, PUT_OFF]).rowcount:
        for index in INDEXES:
            _begin(db, index)


def _value(db: sqlite3.Connection, name: str) -> str | None:
    rows = db.execute("SELECT value FROM key_values WHERE name = ?", [name]).fetchall()
    return str(rows[0][0]) if rows else None


def _waiting(db: sqlite3.Connection) -> tuple[int, int]:
    since, count = (_value(db, PUT_OFF) or f"{int(time.time())} 0").split()
    return int(since), int(count)


def _under_way(db: sqlite3.Connection) -> list[str]:
    return [index for index in INDEXES if _definition(db, f"{index}_next")]


def _definition(db: sqlite3.Connection, table: str) -> str:
    return "".join(sql for (sql,) in db.execute("SELECT sql FROM sqlite_master WHERE name = ?", [table]))


def _begin(db: sqlite3.Connection, index: str) -> None:
    source, key = INDEXES[index]
    db.execute(f"CREATE VIRTUAL TABLE {index}_next USING {_definition(db, index).partition(' USING ')[2]}")
    db.execute(f"CREATE TABLE {index}_copied AS SELECT {-(2**63) + 1} AS last")
    # Rows that change after they were copied, with the terms that the copy has for them.
    db.execute(f"CREATE TABLE {index}_changed (id INTEGER PRIMARY KEY, terms BLOB)")
    for event, row, terms in (
        ("insert", "new", "NULL"),
        ("update", "old", "old.terms"),
        ("delete", "old", "old.terms"),
    ):
        db.execute(
            f"CREATE TRIGGER {index}_{event} AFTER {event} ON {source} "
            f"WHEN {row}.{key} <= (SELECT last FROM {index}_copied) "
            f"AND NOT EXISTS (SELECT 1 FROM {index}_changed WHERE id = {row}.{key}) "
            f"BEGIN INSERT INTO {index}_changed VALUES ({row}.{key}, {terms}); END"
        )


def _copy_batch(db: sqlite3.Connection, index: str) -> bool:
    """Copy the next rows, and say whether there may be more."""
    source, key = INDEXES[index]
    rows = db.execute(
        f"SELECT {key}, terms FROM {source} WHERE {key} > (SELECT last FROM {index}_copied) "
        f"ORDER BY {key} LIMIT {BATCH}"
    ).fetchall()
    _add(db, index, rows)
    if rows:
        db.execute(f"UPDATE {index}_copied SET last = ?", [rows[-1][0]])
    return len(rows) == BATCH


def _replace(db: sqlite3.Connection, index: str) -> None:
    source, key = INDEXES[index]
    stale = db.execute(f"SELECT id, terms FROM {index}_changed WHERE terms IS NOT NULL").fetchall()
    db.executemany(
        f"INSERT INTO {index}_next ({index}_next, rowid, terms) VALUES ('delete', ?, ?)", _unpacked(stale)
    )
    fresh = db.execute(f"SELECT c.id, s.terms FROM {index}_changed c JOIN {source} s ON s.{key} = c.id")
    _add(db, index, fresh.fetchall())
    for event in ("insert", "update", "delete"):
        db.execute(f"DROP TRIGGER {index}_{event}")
    for table in (f"{index}_copied", f"{index}_changed", index):
        db.execute(f"DROP TABLE {table}")
    db.execute(f"ALTER TABLE {index}_next RENAME TO {index}")


def _add(db: sqlite3.Connection, index: str, rows: list[tuple[int, bytes]]) -> None:
    db.executemany(f"INSERT INTO {index}_next (rowid, terms) VALUES (?, ?)", _unpacked(rows))


def _unpacked(rows: list[tuple[int, bytes]]) -> list[tuple[int, str]]:
    return [(id, zlib.decompress(terms).decode()) for id, terms in rows]
