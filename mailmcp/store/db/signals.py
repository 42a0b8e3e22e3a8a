"""Wake-ups between tasks and replicas. One only shortens a wait: every loop is right without it."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from mailmcp.store.db.sql import Tx

Topic = Literal["jobs", "results", "changes", "mailboxes"]
TOPICS: tuple[Topic, ...] = get_args(Topic)


def signal(tx: Tx, topic: Topic) -> None:
    """Wake those who watch `topic`, once this transaction commits."""
    tx.info["topics"].add(topic)


class Wakeup(asyncio.Event):
    async def sleep(self, at_most: float) -> None:
        """Sleep until set, or for `at_most` seconds. A signal between two sleeps is not lost."""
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
