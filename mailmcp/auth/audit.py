"""Logs calls. An entry goes to a file at once and to the database later, so no call waits for a commit."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping

from mailmcp.errors import StorageUnavailable
from mailmcp.store.history import audit
from mailmcp.store.history.audit import LONGEST_FIELD, SERVER, Entry, How
from mailmcp.store.history.call_files import CallFiles
from mailmcp.store.installation import Installation

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
PRUNE_SECONDS = 60
MOST_WAITING = 20_000

OVERFLOW = Entry(0, SERVER, "audit", outcome="entries lost", person_id=audit.NOBODY)


class Audit:
    def __init__(self, installation: Installation) -> None:
        self._db = installation.db
        self._files = CallFiles(installation.settings.home, installation.id)
        self._flushing = asyncio.Lock()
        self._warned = False
        # What no file could take. Repeats of one call share an entry: its first time, and a count.
        self._waiting: dict[Entry, tuple[float, int]] = {}

    def record(
        self,
        who: str,
        action: str,
        *,
        person_id: int,
        mailbox: str = "",
        target: str = "",
        outcome: str = "ok",
        grant_id: str = "",
        shown: Mapping[str, How] = {},
    ) -> None:
        action, mailbox, target, outcome = (
            text[:LONGEST_FIELD] for text in (action, mailbox, target, outcome)
        )
        at, messages = time.time(), audit.written(shown)
        entry = Entry(at, who, action, mailbox, target, outcome, 1, grant_id, messages, person_id)
        try:
            self._files.append(entry)
        except OSError as error:
            if not self._warned:
                log.warning("Calls wait in memory to be logged, as the data folder takes no file: %s", error)
            self._warned = True
            self._keep(entry._replace(at=0), at, 1)

    def _keep(self, entry: Entry, at: float, times: int) -> None:
        if len(self._waiting) >= MOST_WAITING and entry not in self._waiting:
            entry = OVERFLOW
        first, earlier = self._waiting.get(entry, (at, 0))
        self._waiting[entry] = (min(first, at), earlier + times)

    async def flush(self) -> None:
        """Write the waiting entries. While the database is down, they wait for the next try."""
        async with self._flushing:
            with contextlib.suppress(StorageUnavailable):
                await self._files.take_in(self._db)
            await self._flush_memory()

    async def _flush_memory(self) -> None:
        batch, self._waiting = self._waiting, {}
        if not batch:
            return
        try:
            await self._db.write(
                audit.add_calls, [entry._replace(at=at, times=times) for entry, (at, times) in batch.items()]
            )
        except StorageUnavailable:
            for entry, (at, times) in batch.items():
                self._keep(entry, at, times)

    async def run(self) -> None:
        """Write and prune until cancelled, and write once more then."""
        prune_at = time.monotonic()
        try:
            while True:
                await asyncio.sleep(FLUSH_SECONDS)
                await self.flush()
                if time.monotonic() >= prune_at:
                    with contextlib.suppress(StorageUnavailable):
                        if not await self._db.write(audit.prune):
                            prune_at = time.monotonic() + PRUNE_SECONDS
        finally:
            await self.flush()
