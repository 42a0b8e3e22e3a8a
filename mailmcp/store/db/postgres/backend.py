"""Runs store functions on PostgreSQL."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

from sqlalchemy import URL, exc, func, select, text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from mailmcp.fairness import Turns
from mailmcp.store.db.backend import READERS, Backend, OutOfTime, Step, T
from mailmcp.store.db.postgres import backup
from mailmcp.store.db.postgres.connections import CONNECT_SECONDS, LOST, Connector
from mailmcp.store.db.postgres.watchdog import Watchdog
from mailmcp.store.db.signals import TOPICS, Wakeup
from mailmcp.store.db.sql import Tx

WRITERS = 4
LOOK_UPS = 3
CHANNEL = "mailmcp"
MIGRATION_LOCK = 0x6D61696C
DEADLOCK = "40P01"
# SQLSTATE classes: connection, out of resources, shut down, I/O; then read-only, and two timeouts.
OUTAGES = ("08", "53", "57", "58", "25006", "25P03", "55P03")


class PostgreSQL(Backend):
    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._connector = Connector(url)
        # A read needs no BEGIN and COMMIT, which would triple its round trips.
        self._reader = self._engine(READERS + LOOK_UPS, isolation_level="AUTOCOMMIT")
        self._writer = self._engine(WRITERS)
        self._look_ups = Turns(LOOK_UPS)

    def _engine(self, size: int, **options: Any) -> AsyncEngine:
        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connector.connect,
            hide_parameters=True,
            pool_size=size,
            max_overflow=0,
            pool_use_lifo=True,  # The latest used has the most statements prepared.
            **options,
        )

    async def read(self, step: Step[T], seconds: float | None) -> T:
        try:
            return await self._run(self._reader, step, seconds)
        except exc.DBAPIError as error:
            # After a restart the pool holds dead connections, and the first use clears them.
            if not error.connection_invalidated:
                raise
        return await self._run(self._reader, step, seconds)

    async def look_up(self, step: Step[T]) -> T:
        async with self._look_ups.turn():
            return await self.finish(self.read(step, None))

    async def write(self, step: Step[T], topics: set[str], durable: bool) -> T:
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
                return await self._run(self._writer, run, None)
            except exc.DBAPIError as error:
                # Before COMMIT was sent, nothing was written.
                harmless = _sqlstate(error) == DEADLOCK or (error.connection_invalidated and not committing)
                tries -= 1
                if not harmless or not tries:
                    raise

    async def migrate(self, step: Step[None]) -> None:
        def locked(tx: Tx) -> None:
            tx.execute(text("SET LOCAL idle_in_transaction_session_timeout = '5min'"))
            tx.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            tx.info["topics"] = set()
            step(tx)
            tx.commit()

        # Unwatched: a backfill's long stretches of Python would look like a server that has gone silent.
        async with self._writer.connect() as connection:
            await connection.run_sync(locked)

    async def back_up(self, to: Path) -> None:
        await backup.dump(self.url, to)

    async def load(self, copy: Path) -> None:
        await backup.check(self.url, copy)
        await backup.load(self.url, copy, await self.write(backup.empty, set(), durable=True))

    async def scrub(self) -> None:
        """Do nothing: no dump holds deleted rows, and only the server can overwrite its files."""

    async def follow(self) -> None:
        while True:
            with contextlib.suppress(*LOST):
                await self._listen()
            await asyncio.sleep(0.5)

    async def sleep_between_writes(self, wakeup: Wakeup, seconds: float) -> None:
        await wakeup.sleep(seconds)

    def describe(self) -> str:
        return f"PostgreSQL, {self.url.database}"

    def is_outage(self, error: Exception) -> bool:
        return (
            isinstance(getattr(error, "orig", None) or error, OSError | exc.TimeoutError)
            or getattr(error, "connection_invalidated", False)
            or _sqlstate(error).startswith(OUTAGES)
        )

    async def close(self) -> None:
        await super().close()
        await self._reader.dispose()
        await self._writer.dispose()

    async def _run(self, engine: AsyncEngine, step: Step[T], seconds: float | None) -> T:
        async with engine.connect() as connection:
            assert connection.sync_connection
            driver: Any = connection.sync_connection.connection.driver_connection
            watchdog = Watchdog(self._connector, driver, seconds)
            try:
                return await connection.run_sync(step)
            except Exception as error:
                if watchdog.gave_up:
                    await connection.invalidate()
                    raise TimeoutError from None
                if watchdog.out_of_time and isinstance(error, exc.DBAPIError):
                    raise OutOfTime from None
                raise
            finally:
                await watchdog.stop()

    async def _listen(self) -> None:
        connection = await self._connector.connect_bare("mailmcp listener")
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await connection.add_listener(CHANNEL, lambda *notice: self.signals.fire(notice[-1].split()))
            self.signals.fire(TOPICS)  # Notices sent while we were away are lost.
            while True:
                await asyncio.sleep(2)
                await connection.execute("SELECT 1", timeout=CONNECT_SECONDS)
        finally:
            connection.terminate()


def _sqlstate(error: BaseException) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""
