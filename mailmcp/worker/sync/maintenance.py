"""Work that can wait: purging, and reading again what has no text or was read by an earlier parser."""

import time

from mailmcp.store.mirror import ingest, maintenance, parsed_message
from mailmcp.worker.session import Session
from mailmcp.worker.sync import parsing
from mailmcp.worker.sync.budget import Budget
from mailmcp.worker.sync.fetch import BATCH, Fetcher
from mailmcp.worker.sync.sources import Source

ROUND_SECONDS = 3600.0
NEWEST = 2**63 - 1


class Maintenance:
    def __init__(self, session: Session, fetcher: Fetcher, budget: Budget) -> None:
        self.session = session
        self.fetcher = fetcher
        self.budget = budget
        self._round_at = time.monotonic() + ROUND_SECONDS
        self._purging = True
        self._version = parsed_message.VERSION  # messages read before this are read again
        self._below: int | None = NEWEST  # how far that has come; None when it is done
        self._found_outdated = False  # in this round

    async def step(self) -> bool:
        """Does one batch. False if there is nothing to do."""
        session = self.session
        if time.monotonic() >= self._round_at and self._below is None:
            self._round_at = time.monotonic() + ROUND_SECONDS
            # Outdated mail may have been hidden, or in a folder that would not open. If the last round found
            # none, this one looks only for mail without text (version 1), which is quick.
            self._version = parsed_message.VERSION if self._found_outdated else 1
            self._purging, self._below, self._found_outdated = True, NEWEST, False
            self.fetcher.forget_failures()
        if self._purging:
            await session.drain()
            purged = await session.leased.write(
                maintenance.purge, session.mailbox_id, session.config.since, BATCH
            )
            self._purging = purged == BATCH
        elif self._below is not None and await self.budget.allows():
            await self._read_again(self._below)
        else:
            return False
        return True

    async def _read_again(self, below: int) -> None:
        """Parses one batch of outdated mail again, newest first. It is downloaded only for a new reader."""
        leased = self.session.leased
        found = await leased.db.read(
            maintenance.outdated, self.session.mailbox_id, self._version, below, BATCH
        )
        self._found_outdated |= any(found.values())
        if same_text := [id for id, version in found.items() if version >= parsed_message.READER_VERSION]:
            stored = await leased.db.read(maintenance.packed, same_text)
            parsed = await parsing.parse([Source(data, {}, packed=True) for data in stored.values()])
            await leased.write(ingest.reindex, list(zip(stored, parsed, strict=True)))
        await self.fetcher.reread(found.keys() - same_text)
        self._below = min(found) if len(found) == BATCH else None
