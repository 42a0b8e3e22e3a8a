"""Statements that nearly every call runs. SQLAlchemy takes ten times as long over one as SQLite does."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import Select, Update
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.compiler import SQLCompiler

from mailmcp.store.db.sql import Tx, is_sqlite

_SQLITE = sqlite.dialect()


class Prepared:
    """A statement that returns rows. On SQLite it is compiled once, and goes straight to the driver.

    Its rows are named tuples with the same values as from `tx.execute`. Parameters are passed as they are,
    so each is a number, a string or bytes, or a list of those for an expanding one.
    """

    def __init__(self, statement: Select[*tuple[Any, ...]] | Update) -> None:
        self._statement = statement

    def all(self, tx: Tx, **values: Any) -> Sequence[Any]:
        if not is_sqlite(tx):
            return tx.execute(self._statement, values).all()
        driver: Any = tx.connection.driver_connection
        return self._for_sqlite.rows(driver.execute(*self._for_sqlite.bind(values)).fetchall())

    def first(self, tx: Tx, **values: Any) -> Any:
        """The row of a statement that has one at most, or None."""
        rows = self.all(tx, **values)
        return rows[0] if rows else None

    @cached_property
    def _for_sqlite(self) -> "_Compiled":
        return _Compiled(self._statement)


class _Compiled:
    def __init__(self, statement: Select[*tuple[Any, ...]] | Update) -> None:
        self._compiled: SQLCompiler = statement.compile(dialect=_SQLITE)
        binds = [(name, self._compiled.binds[name]) for name in self._compiled.positiontup or ()]
        written_out = self._compiled.literal_execute_params
        self._binds = [(name, bind) for name, bind in binds if bind not in written_out]
        self._sql = lru_cache(64)(self._expanded)
        columns = statement.exported_columns
        self._row = namedtuple("Row", map(str, columns.keys()), rename=True)._make  # type: ignore[attr-defined]
        readers = (each.type.dialect_impl(_SQLITE).result_processor(_SQLITE, None) for each in columns)
        self._readers = [(at, reader) for at, reader in enumerate(readers) if reader]

    def bind(self, values: Mapping[str, Any]) -> tuple[str, list[Any]]:
        """The SQL for these values, and the values in the order of its placeholders."""
        ordered, lengths = [], []
        for name, bind in self._binds:
            value = values[name] if bind.required else values.get(name, bind.value)
            if bind.expanding:
                ordered += value
                lengths.append((name, len(value)))
            else:
                ordered.append(value)
        return self._sql(*lengths), ordered

    def rows(self, fetched: list[Sequence[Any]]) -> list[Any]:
        return list(map(self._row, map(self._read, fetched) if self._readers else fetched))

    def _read(self, fetched: Sequence[Any]) -> list[Any]:
        """A row with its booleans and JSON decoded."""
        row = list(fetched)
        for at, reader in self._readers:
            row[at] = reader(row[at])
        return row

    def _expanded(self, *lengths: tuple[str, int]) -> str:
        """The SQL with a placeholder for each item of its lists."""
        blanks = {name: None for name, _ in self._binds} | {name: [0] * length for name, length in lengths}
        return self._compiled.construct_expanded_state(blanks).statement
