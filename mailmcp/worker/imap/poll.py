"""Asks the server for folders' counters, to learn which of them have changed."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mailmcp.remote.imap import Status
from mailmcp.store.mirror import placements
from mailmcp.worker.imap.folder_state import FolderState
from mailmcp.worker.imap.poll_schedule import OTHERS_PER_POLL, PollSchedule
from mailmcp.worker.imap.session import Session

STATUS_PER_STEP = 10  # without LIST-STATUS, where each folder costs a round trip


class Polled(NamedTuple):
    folder: FolderState
    changed: bool  # or not known to be the same
    counters: Status | None


class Poller:
    def __init__(
        self, session: Session, list_folders: Callable[[], Awaitable[None]], shortest_pause: float
    ) -> None:
        self.schedule = PollSchedule(shortest_pause, time.time())
        self._session = session
        self._list_folders = list_folders
        self._queue: list[FolderState] = []
        self._counters: dict[int, Status | None] = {}  # as last heard, by folder
        self._slowest = float("inf")  # seconds that a poll has needed on this connection

    async def begin(self) -> None:
        """Queues the folders whose turn it is."""
        session = self._session
        if self.schedule.round_is_over:
            await self._list()
            many = len(session.mirrored) > OTHERS_PER_POLL
            dates = await session.leased.db.read(placements.newest_dates, session.mailbox_id) if many else {}
            self.schedule.begin_round(session.mirrored, dates)
        self._queue = self.schedule.begin_poll(session.mirrored, time.time())

    async def begin_everywhere(self) -> None:
        """Queues every folder."""
        await self._list()
        self._queue = self._session.mirrored

    async def ask(self) -> list[Polled]:
        """Asks about some of the queued folders. Returns nothing once there are none."""
        session = self._session
        queue = [each for each in self._queue if each.mirrored and each.id in session.folders]
        count = len(queue) if "LIST-STATUS" in session.imap.capabilities else STATUS_PER_STEP
        asked, self._queue = queue[:count], queue[count:]
        if not asked:
            return []
        await session.drain()
        with self._timed():
            statuses = await session.imap.statuses([each.name for each in asked])
        return [self._compare(each, statuses.get(each.name)) for each in asked]

    def _compare(self, folder: FolderState, status: Status | None) -> Polled:
        counters = status and self._session.provider.counters(folder, status)
        before, self._counters[folder.id] = self._counters.get(folder.id), counters
        if before and counters and counters != before:
            self.schedule.note_change(folder, time.time())
        return Polled(folder, not counters or counters != before, counters)

    async def _list(self) -> None:
        await self._session.drain()
        with self._session.imap.short_timeout(extra=3 * self._slowest):
            await self._list_folders()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Gives up the connection when a poll takes far longer than those before it."""
        began, first = time.monotonic(), self._slowest == float("inf")
        with self._session.imap.short_timeout(extra=3 * self._slowest):
            yield
        self._slowest = max(time.monotonic() - began, 0 if first else self._slowest * 0.9)
