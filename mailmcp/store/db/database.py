"""Runs store functions, each `function(tx, ...)` as one transaction, on SQLite or PostgreSQL."""

import asyncio
import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, exc, make_url

from mailmcp.errors import Invalid, Refused, StorageUnavailable
from mailmcp.fairness import Turns
from mailmcp.settings import Settings
from mailmcp.store.db.backend import (
    OWN_READERS,
    QUICK_READERS,
    SLOW_READERS,
    SLOW_READERS_EACH,
    Backend,
    OutOfTime,
    Step,
)
from mailmcp.store.db.sql import Tx
from mailmcp.store.db.sqlite.backend import SQLite

P = ParamSpec("P")
T = TypeVar("T")

EAGER_SECONDS = 0.003
QUICK_SECONDS = 0.5
READ_SECONDS = 30.0


class Database:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.url = backend.url
        self.signals = backend.signals
        self._caller: str | None = None
        self._quick = Turns(QUICK_READERS)
        self._slow = Turns(SLOW_READERS, SLOW_READERS_EACH)
        self._own = Turns(OWN_READERS)
        self._slow_turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def for_caller(self, caller: str) -> "Database":
        """The same database, with the limits that an agent's reads have."""
        limited = copy.copy(self)
        limited._caller = caller
        return limited

    async def read(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a read. Each statement sees what is committed when it starts.

        Workers and the owner have readers of their own, with no time limit. A caller's read that is not
        done in QUICK_SECONDS starts again on a slow reader, of which a caller holds one at most, and a
        person all but one. So slow reads hold up only their own person's other slow reads.
        """

        def step(tx: Tx) -> T:
            return function(tx, *args, **kwargs)

        with self._explained():
            if self._caller is None:
                return await self._read(self._own, step, None)
            with contextlib.suppress(OutOfTime):
                return await self._read(self._quick, step, QUICK_SECONDS)
            return await self._read_slowly(self._caller, step)

    async def read_eagerly(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a read that is nearly always short, and spends its time in SQL.

        On SQLite it first gets EAGER_SECONDS on the event loop, since a change of threads would double its
        cost. If that is not enough, it starts again as a `read`.
        """
        with self._explained(), contextlib.suppress(OutOfTime):
            return self.backend.read_at_once(lambda tx: function(tx, *args, **kwargs), EAGER_SECONDS)
        return await self.read(function, *args, **kwargs)

    async def look_up(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Read a few rows by their keys, however much mail there is. It may run on the event loop."""
        with self._explained():
            return await self.backend.look_up(lambda tx: function(tx, *args, **kwargs))

    async def write(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run one transaction. After a deadlock the function runs again, so it has no effects but SQL."""
        with self._explained():
            return await self.backend.finish(self._commit(lambda tx: function(tx, *args, **kwargs), False))

    async def write_durably(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a transaction that survives a power cut."""
        with self._explained():
            return await self.backend.finish(self._commit(lambda tx: function(tx, *args, **kwargs), True))

    async def migrate(self, step: Step[None]) -> None:
        with self._explained():
            await self.backend.finish(self.backend.migrate(step))

    async def back_up(self, to: Path) -> None:
        with self._explained():
            await self.backend.back_up(to)

    async def load(self, copy: Path) -> None:
        with self._explained():
            await self.backend.load(copy)

    async def scrub(self) -> None:
        with self._explained():
            await self.backend.scrub()

    async def close(self) -> None:
        await self.backend.close()

    async def _read(self, readers: Turns, step: Step[T], seconds: float | None) -> T:
        holder = await readers.acquire()
        # The reader is taken until the read ends, even if its caller has gone.
        reading = asyncio.ensure_future(self.backend.read(step, seconds))
        reading.add_done_callback(lambda _: readers.release(holder))
        return await self.backend.finish(reading)

    async def _read_slowly(self, caller: str, step: Step[T]) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + READ_SECONDS
        turn = self._slow_turns.setdefault(caller, asyncio.Lock())

        async def in_turn() -> T:
            async with turn, self._slow.turn():
                if (left := deadline - loop.time()) <= 0:
                    raise OutOfTime
                return await self.backend.read(step, left)

        try:
            async with asyncio.timeout_at(deadline):
                return await self.backend.finish(in_turn())
        except (OutOfTime, TimeoutError) as error:
            if isinstance(error, TimeoutError) and loop.time() < deadline:
                raise
            raise Refused(
                f"This was stopped at the limit of {READ_SECONDS:g} seconds for a read. Narrow the query "
                "with a word, a folder or a date, and make one such call at a time."
            ) from None

    async def _commit(self, step: Step[T], durable: bool) -> T:
        topics: set[str] = set()
        result = await self.backend.write(step, topics, durable)
        self.signals.fire(topics)
        return result

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the error of a database that is down, busy or full into `StorageUnavailable`."""
        try:
            yield
        except Exception as error:
            if not self.backend.is_outage(error):
                raise
            cause = getattr(error, "orig", None) or error
            reason = str(cause).rpartition(">: ")[2].partition("\n")[0] or "it does not answer"
            raise StorageUnavailable(
                f"The database is unavailable ({reason}).",
                agent="Try again shortly. If it lasts, tell the owner.",
                owner="Try again shortly.",
                shell="Try again shortly; if it lasts, run `mailmcp doctor`.",
            ) from error


def open_database(settings: Settings) -> Database:
    return Database(_backend(settings))


def _backend(settings: Settings) -> Backend:
    if not settings.database_url:
        return SQLite(URL.create("sqlite", database=str(settings.home / "mailmcp.db")))
    scheme, _, rest = settings.database_url.partition("://")
    with contextlib.suppress(exc.ArgumentError, ValueError):
        if scheme.lower() == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
            url = make_url(f"sqlite://{rest}")
            # No private folder guards this file, and SQLite would let everybody read it.
            with contextlib.suppress(OSError):
                Path(str(url.database)).touch(0o600, exist_ok=False)
            return SQLite(url)
        if scheme.lower() in ("postgresql", "postgres"):
            from mailmcp.store.db.postgres.backend import PostgreSQL  # Its imports are slow.

            return PostgreSQL(make_url(f"postgresql://{rest}"))
    raise Invalid(
        "MAILMCP_DATABASE_URL must look like sqlite:///path/to/file or postgresql://user:password@host/name."
    )
