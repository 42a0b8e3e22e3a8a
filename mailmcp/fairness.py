"""Shares what is scarce in a replica between people, however many tokens, calls or mailboxes each has."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

# The id of the person for whom this task works: set by each call, page and mailbox's worker. 0 is the server.
# It decides only who waits, never who may see what.
person: ContextVar[int] = ContextVar("person", default=0)


class Turns:
    """A semaphore whose next free slot goes to the person who holds the fewest, and among those in rotation.

    One person holds at most `each` of the slots. With a slot more than that, a second person need not wait.
    """

    def __init__(self, slots: int, each: int | None = None) -> None:
        self._free = slots
        self._each = each or slots
        self._held: dict[int, int] = {}
        self._waiting: dict[int, deque[asyncio.Future[None]]] = {}  # by person, in the order of rotation

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        holder = await self.acquire()
        try:
            yield
        finally:
            self.release(holder)

    async def acquire(self) -> int:
        """Wait for a slot, and return the person to pass to `release`."""
        who = person.get()
        if self._free and self._held.get(who, 0) < self._each:
            self._take(who)
            return who
        given = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(who, deque()).append(given)
        try:
            await given
        except asyncio.CancelledError:
            if not given.cancelled():
                self.release(who)
            raise
        return who

    def release(self, who: int) -> None:
        self._free += 1
        if held := self._held.pop(who) - 1:
            self._held[who] = held
        if who in self._waiting:
            self._waiting[who] = self._waiting.pop(who)
        while self._free and self._waiting:
            next_up = min(self._waiting, key=lambda each: self._held.get(each, 0))
            if self._held.get(next_up, 0) >= self._each:
                return
            queue = self._waiting.pop(next_up)
            if not (given := queue.popleft()).cancelled():
                self._take(next_up)
                given.set_result(None)
            if queue:
                self._waiting[next_up] = queue

    def _take(self, who: int) -> None:
        self._free -= 1
        self._held[who] = self._held.get(who, 0) + 1
