"""Follows what other mail programs do on the server.

It alone keeps each folder's pending work. order.py decides the order of its steps, each of which does a
little and returns whether there was anything to do.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from mailmcp.errors import Unavailable
from mailmcp.remote.imap import Fetched, Rejected
from mailmcp.store.mirror import ingest, placements
from mailmcp.store.mirror.placements import Marks, Placement
from mailmcp.store.outbox import drafts
from mailmcp.worker.session import Session
from mailmcp.worker.sync import compare
from mailmcp.worker.sync.fetch import Fetcher
from mailmcp.worker.sync.folder_state import FolderState
from mailmcp.worker.sync.pending import Findings, Pending
from mailmcp.worker.sync.poll import Poller


class InboxRefused(Unavailable):
    """The server accepts the login, and will not show the inbox."""


class Follower:
    def __init__(self, session: Session, fetcher: Fetcher, poller: Poller) -> None:
        self._session = session
        self._fetcher = fetcher
        self._poller = poller
        self._folders: dict[int, Pending] = {}
        self._searching = False  # whether all folders are being polled for mail that has left one

    async def inspect_changed(self) -> bool:
        """Downloads a batch of new mail, or inspects a folder that may have changed. The inbox is first."""
        for folder, pending in self._each():
            if pending.arrivals or pending.older or pending.inspect:
                await self._session.drain()
                await (self._download if pending.arrivals or pending.older else self.inspect)(folder)
                return True
        return False

    async def read_counters(self) -> bool:
        """Goes on with the poll that is under way."""
        polled = await self._poller.ask()
        for folder, changed, counters in polled:
            slowdown = self._poller.schedule.sweep_slowdown(folder, len(self._session.mirrored), time.time())
            # With CONDSTORE every change shows in a counter.
            unwatched = None if folder.modseq else counters
            self._pending(folder).polled(changed, unwatched, slowdown, time.monotonic())
        return bool(polled)

    async def sweep(self) -> bool:
        """Compares one window of UIDs, in the first folder that needs it."""
        folder = next((folder for folder, pending in self._each() if pending.sweep), None)
        if folder:
            await self._session.drain()
            await self._sweep(folder)
        return bool(folder)

    async def settle_moves(self) -> bool:
        """Drops the placements of mail that left a folder, after all others are checked for where it went."""
        if not (self._fetcher.has_gained or any(pending.gone for _, pending in self._each())):
            self._searching = False
            return False
        if self._searching:
            await self._drop_gone(self._session.mirrored)
            await self._fetcher.log_gained()
        else:
            await self._poller.begin_everywhere()
        self._searching = not self._searching
        return True

    def note_change(self, folder: FolderState) -> None:
        """Marks a folder as changed, so that it is inspected soon."""
        self._pending(folder).inspect = True

    def sweep_all(self, folder: FolderState) -> None:
        """Schedules a comparison of every message of a folder with the server."""
        self._pending(folder).sweep_all()

    def is_arriving(self, folder: FolderState) -> bool:
        return bool(self._pending(folder).arrivals) and not self.refusal(folder)

    def refusal(self, folder: FolderState) -> str:
        """Why the server will not open a folder, or ""."""
        return self._pending(folder).refusal

    async def inspect(self, folder: FolderState) -> None:
        with self.refusable(folder):
            status, arrived, findings = await compare.inspect(self._session, folder)
            self._pending(folder).inspected(status, findings, folder.next_uid, arrived, time.monotonic())

    async def take_in(self, folder: FolderState) -> None:
        """Mirrors all that is new in a folder."""
        self._poller.schedule.note_change(folder, time.time())
        await self.inspect(folder)
        while self._pending(folder).arrivals:
            await self._download(folder)

    async def catch_up_on(self, folders: list[FolderState]) -> None:
        """Mirrors all that has changed in these folders, and asks about no others."""
        for folder in folders:
            await self.take_in(folder)
            while (pending := self._pending(folder)).sweep or pending.arrivals:
                await (self._download if pending.arrivals else self._sweep)(folder)
        await self._drop_gone(folders)

    async def check(
        self, folder: FolderState, mirrored: Mapping[int, Marks], found: Mapping[int, Fetched]
    ) -> dict[int, Marks]:
        """Compares placements with what the open folder reported, and returns the marks of those left."""
        self._poller.schedule.note_change(folder, time.time())
        current, findings = await compare.check(self._session, folder, mirrored, found)
        self._pending(folder).checked(findings)
        return current

    async def take_moved(
        self, source: FolderState, target: FolderState, moved: Mapping[int, Placement]
    ) -> bool:
        """Mirrors a move that the server has reported in full, if `compare.take_moved` can."""
        self._poller.schedule.note_change(target, time.time())
        with suppress(Rejected):
            if await compare.take_moved(self._session, target, moved):
                self._pending(target).received(len(moved))
                await self.drop_expunged(source, [each.uid for each in moved.values()])
                return True
        return False

    async def drop_expunged(self, folder: FolderState, uids: Collection[int]) -> None:
        """Drops placements that the server has reported gone in answer to a job."""
        self._pending(folder).checked(Findings(expunged=set(uids)))
        await self.drop(folder, uids)

    async def drop(self, folder: FolderState, uids: Collection[int]) -> None:
        """Takes placements that are gone out of the mirror."""
        session, ordered = self._session, sorted(uids)
        if ordered and (archive := session.provider.unfilled_archive()):
            await self._find_in(archive, await session.leased.db.read(ingest.identities, folder.id, ordered))
        dropped: set[int] = set()
        for at in range(0, len(ordered), compare.WINDOW):
            some = ordered[at : at + compare.WINDOW]
            dropped |= await session.leased.write(placements.drop, session.mailbox_id, folder.id, some)
        if dropped and folder.role == "drafts":
            await session.leased.write(drafts.recheck_copies, session.mailbox_id)
        self._pending(folder).gone.difference_update(ordered)
        self._fetcher.forget_gained(dropped)

    @contextmanager
    def refusable(self, folder: FolderState) -> Iterator[None]:
        """Catches the server's refusal of a folder, and skips that folder until its next poll."""
        try:
            yield
        except Rejected as error:
            if folder.role == "inbox":
                raise InboxRefused(
                    "The inbox cannot be read.", error.problem, shell="Run `mailmcp doctor`."
                ) from None
            self._folders[folder.id] = Pending(folder.numbering, inspect=False, refusal=error.problem.why)

    async def _download(self, folder: FolderState) -> None:
        pending = self._pending(folder)
        uids, news = (pending.arrivals, True) if pending.arrivals else (pending.older, False)
        with self.refusable(folder):
            uids.difference_update(await self._fetcher.take(folder, uids, news=news))

    async def _sweep(self, folder: FolderState) -> None:
        pending = self._pending(folder)
        with self.refusable(folder):
            if pending.sweep:
                pending.swept(*await compare.sweep(self._session, folder, pending.sweep.below))

    async def _drop_gone(self, folders: list[FolderState]) -> None:
        await self._session.drain()
        for folder in folders:
            await self.drop(folder, self._pending(folder).gone)

    async def _find_in(self, archive: FolderState, identities: Mapping[int, str]) -> None:
        with self.refusable(archive):
            await self._session.open(archive)
            self._pending(archive).arrivals.update(await self._session.imap.find_by_id(identities.values()))
        await self.take_in(archive)

    def _each(self) -> Iterator[tuple[FolderState, Pending]]:
        return ((folder, self._pending(folder)) for folder in self._session.mirrored)

    def _pending(self, folder: FolderState) -> Pending:
        """A folder's pending work, which starts afresh when its UIDs lose their meaning."""
        pending = self._folders.get(folder.id)
        if pending is None or pending.numbering != folder.numbering:
            pending = self._folders[folder.id] = Pending(folder.numbering)
        return pending
