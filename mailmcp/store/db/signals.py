"""Wake-ups between tasks and replicas. One only shortens a wait: every loop is right without it."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from mailmcp.store.db.sql import Tx

Topic = Literal["jobs", "results", "changes", "mailboxes"]
TOPICS: tuple[Topic, ...] = get_args(Topic)
CHANNEL = "mailmcp"
SQLITE_POLL_SECONDS = 0.03


def signal(tx: Tx, topic: Topic) -> None:
    """Wake those who watch `topic`, once this transaction commits."""
    tx.info["topics"].add(topic)


class Wakeup(asyncio.Event):
    async def sleep(self, at_most: float) -> None:
        """Return early if set since the last sleep, so a signal between two sleeps is not lost."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self.wait()
        self.clear()


class Signals:
    def __init__(self) -> None:
        self._watchers: dict[str, set[Wakeup]] = {topic: set() for topic in TOPICS}

    @contextlib.contextmanager
    def watch(self, topic: Topic) -> Iterator[Wakeup]:
        wakeup = Wakeup()
        self._watchers[topic].add(wakeup)
        try:
            yield wakeup
        finally:
            self._watchers[topic].discard(wakeup)

    def fire(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for wakeup in self._watchers.get(topic, ()):
                wakeup.set()

    async def follow_sqlite(self, path: str) -> None:
        """SQLite cannot notify, but says in microseconds whether anyone has committed."""
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as connection:
            seen = None
            while True:
                with contextlib.suppress(sqlite3.OperationalError):
                    version = connection.execute("PRAGMA data_version").fetchone()
                    if version != seen:
                        seen = version
                        self.fire(TOPICS)
                await asyncio.sleep(SQLITE_POLL_SECONDS)

    async def follow_postgres(self, dsn: str) -> None:
        import asyncpg

        lost = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError
        while True:
            with contextlib.suppress(*lost):
                connection = await asyncpg.connect(dsn, timeout=5, command_timeout=5)
                try:
                    await connection.add_listener(CHANNEL, lambda *notice: self.fire(notice[-1].split()))
                    self.fire(TOPICS)  # Notices sent while we were away are lost.
                    while True:
                        await asyncio.sleep(2)
                        await connection.execute("SELECT 1")
                finally:
                    connection.terminate()
            await asyncio.sleep(0.5)
