"""Runs store functions, each `function(tx, ...)` as one transaction, on SQLite or PostgreSQL."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import aiosqlite
from sqlalchemy import URL, Engine, create_engine, event, exc, func, make_url, select

from mailmcp.errors import Invalid, StorageUnavailable
from mailmcp.settings import Settings
from mailmcp.store.db.signals import CHANNEL, Signals
from mailmcp.store.db.sql import Tx

P = ParamSpec("P")
T = TypeVar("T")

BUSY_SECONDS = 20
READERS = 4
DEADLOCK = "40P01"
# SQLSTATE classes: connection, out of resources, shut down, I/O; then read-only, and two timeouts.
POSTGRES_TROUBLE = ("08", "53", "57", "58", "25006", "25P03", "55P03")
SQLITE_TROUBLE = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "READONLY", "NOTADB", "CORRUPT")


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.signals = Signals()
        self._running: set[asyncio.Future[Any]] = set()

    async def read(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Each statement sees what is committed when it starts."""
        with _explained():
            return await self._read(lambda tx: function(tx, *args, **kwargs))

    async def look_up(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A read of a few rows by their keys, however much mail there is. It may run on the event loop."""
        with _explained():
            return await self._look_up(lambda tx: function(tx, *args, **kwargs))

    async def write(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """All or nothing. After a deadlock the function runs again, so it has no effects but SQL."""
        with _explained():
            return await self._to_the_end(self._commit(lambda tx: function(tx, *args, **kwargs), False))

    async def write_durably(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A write that survives a power cut."""
        with _explained():
            return await self._to_the_end(self._commit(lambda tx: function(tx, *args, **kwargs), True))

    async def maintain(self, function: Callable[[Tx], T]) -> T:
        """Run on the writing connection outside a transaction, for statements that need that."""
        raise NotImplementedError

    async def follow(self) -> None:
        """Pass on the signals of other processes, until cancelled."""
        raise NotImplementedError

    async def close(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _read(self, step: Callable[[Tx], T]) -> T:
        raise NotImplementedError

    async def _look_up(self, step: Callable[[Tx], T]) -> T:
        return await self._read(step)

    async def _write(self, step: Callable[[Tx], T], topics: set[str], durable: bool) -> T:
        raise NotImplementedError

    async def _commit(self, step: Callable[[Tx], T], durable: bool) -> T:
        topics: set[str] = set()
        result = await self._write(step, topics, durable)
        self.signals.fire(topics)
        return result

    async def _to_the_end(self, work: Awaitable[T]) -> T:
        """A caller that is cancelled leaves no transaction or connection half done."""
        task = asyncio.ensure_future(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()


class SQLite(Database):
    """A store function runs whole in one thread, since changing threads costs more than a statement does.

    Writes queue for the thread of one aiosqlite connection, and reads share a pool.
    """

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        options: dict[str, Any] = {
            "isolation_level": "AUTOCOMMIT",
            "connect_args": {"timeout": BUSY_SECONDS},
            "hide_parameters": True,
            "max_overflow": 0,
        }
        self._writer = create_engine(url, pool_size=1, **options)
        event.listen(self._writer, "connect", _configure_writer)
        self._queue: aiosqlite.Connection | None = None
        self._opening = asyncio.Lock()
        # One for each thread, and one for the event loop.
        self._reader = create_engine(url, pool_size=READERS + 1, pool_reset_on_return=None, **options)
        self._threads = ThreadPoolExecutor(READERS, "sqlite")
        self._on_loop: Tx | None = None

    async def maintain(self, function: Callable[[Tx], T]) -> T:
        with _explained():
            return await self._on_writer(function)

    async def follow(self) -> None:
        await self.signals.follow_sqlite(str(self.url.database))

    async def close(self) -> None:
        await super().close()
        await asyncio.to_thread(self._threads.shutdown)
        if self._on_loop:
            self._on_loop.close()
            self._on_loop = None
        self._reader.dispose()
        if self._queue:
            await self._queue.close()
            self._queue = None
        self._writer.dispose()

    async def _read(self, step: Callable[[Tx], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, _run, self._reader, step)

    async def _look_up(self, step: Callable[[Tx], T]) -> T:
        self._on_loop = self._on_loop or self._reader.connect()
        return step(self._on_loop)  # In WAL mode a read waits for no writer.

    async def _write(self, step: Callable[[Tx], T], topics: set[str], durable: bool) -> T:
        def run(tx: Tx) -> T:
            tx.info["topics"] = topics
            if tx.info.get("durable") != durable:
                tx.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                tx.info["durable"] = durable
            # A plain BEGIN fails at its first write when another process wrote in between.
            tx.exec_driver_sql("BEGIN IMMEDIATE")
            result = step(tx)
            tx.commit()
            return result

        return await self._on_writer(run)

    async def _on_writer(self, step: Callable[[Tx], T]) -> T:
        async with self._opening:
            if self._queue is None:
                self._queue = await aiosqlite.Connection(partial(_run, self._writer, _driver), 1)
        # Its public methods each take one statement. pyproject.toml pins the versions that have this one.
        result: T = await self._queue._execute(_run, self._writer, step)  # type: ignore[no-untyped-call]
        return result


def _run(engine: Engine, step: Callable[[Tx], T]) -> T:
    with engine.connect() as tx:
        return step(tx)


def _driver(tx: Tx) -> Any:
    return tx.connection.driver_connection


def _configure_writer(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "journal_size_limit = 16777216"):
        connection.execute(f"PRAGMA {pragma}").close()


class PostgreSQL(Database):
    def __init__(self, url: URL) -> None:
        import asyncpg
        from sqlalchemy.ext.asyncio import create_async_engine

        super().__init__(url)
        self._dsn = url.render_as_string(hide_password=False)
        # A replica frozen inside a transaction must not keep its locks for longer than its lease.
        session = {"idle_in_transaction_session_timeout": "8s", "application_name": "mailmcp", "jit": "off"}

        async def connect() -> Any:
            try:
                return await asyncpg.connect(self._dsn, timeout=5, server_settings=session)
            except asyncpg.PostgresError as error:
                # Whatever its reason, a refusal to connect is no fault in our SQL.
                raise ConnectionError(str(error)) from None

        options: dict[str, Any] = {"async_creator": connect, "hide_parameters": True, "max_overflow": 0}
        # A read needs no BEGIN and COMMIT, which would triple its round trips.
        self._reader = create_async_engine(
            "postgresql+asyncpg://", isolation_level="AUTOCOMMIT", pool_size=READERS + 2, **options
        )
        self._writer = create_async_engine("postgresql+asyncpg://", pool_size=4, **options)

    async def maintain(self, function: Callable[[Tx], T]) -> T:
        with _explained():
            return await self._read(function)

    async def follow(self) -> None:
        await self.signals.follow_postgres(self._dsn)

    async def close(self) -> None:
        await super().close()
        await self._reader.dispose()
        await self._writer.dispose()

    async def _read(self, step: Callable[[Tx], T]) -> T:
        async def run() -> T:
            async with self._reader.connect() as connection:
                return await connection.run_sync(step)

        try:
            return await self._to_the_end(run())
        except exc.DBAPIError as error:
            # After a restart the pool holds dead connections, and the first use clears them.
            if not error.connection_invalidated:
                raise
        return await self._to_the_end(run())

    async def _write(self, step: Callable[[Tx], T], topics: set[str], durable: bool) -> T:
        committing = False

        def run(tx: Tx) -> T:
            nonlocal committing
            tx.info["topics"] = topics
            result = step(tx)
            if topics:
                tx.execute(select(func.pg_notify(CHANNEL, " ".join(topics))))
            committing = True
            tx.commit()
            return result

        tries = 3
        while True:
            try:
                async with self._writer.connect() as connection:
                    return await connection.run_sync(run)
            except exc.DBAPIError as error:
                # Before COMMIT was sent, nothing was written.
                harmless = _sqlstate(error) == DEADLOCK or (error.connection_invalidated and not committing)
                tries -= 1
                if not harmless or not tries:
                    raise


def open_database(settings: Settings) -> Database:
    scheme, _, rest = (settings.database_url or "sqlite://").partition("://")
    with contextlib.suppress(exc.ArgumentError, ValueError):
        if not settings.database_url:
            return SQLite(URL.create("sqlite", database=str(settings.home / "mailmcp.db")))
        if scheme.lower() == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
            return SQLite(make_url(f"sqlite://{rest}"))
        if scheme.lower() in ("postgresql", "postgres"):
            return PostgreSQL(make_url(f"postgresql://{rest}"))
    raise Invalid(
        "MAILMCP_DATABASE_URL must look like sqlite:///path/to/file or postgresql://user:password@host/name."
    )


def _sqlstate(error: BaseException) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Tell a database that is down, busy or full from a fault in our SQL."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "orig", None) or error
        if isinstance(cause, sqlite3.Error):
            name = getattr(cause, "sqlite_errorname", "").removeprefix("SQLITE_")
            trouble = name.startswith(SQLITE_TROUBLE)
        else:
            trouble = (
                isinstance(cause, OSError | exc.TimeoutError)
                or getattr(error, "connection_invalidated", False)
                or _sqlstate(error).startswith(POSTGRES_TROUBLE)
            )
        if not trouble:
            raise
        reason = str(cause).rpartition(">: ")[2].partition("\n")[0] or "it does not answer"
        raise StorageUnavailable(
            f"The database is unavailable ({reason}). Try again shortly; if it lasts, run `mailmcp doctor`."
        ) from error
