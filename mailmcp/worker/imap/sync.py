"""Decides what the worker does next. Each step is short, so that a job never waits long for its turn."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from mailmcp.errors import Unavailable
from mailmcp.remote.imap import Rejected
from mailmcp.store.accounts import mailboxes
from mailmcp.store.mirror import ingest, maintenance, placements
from mailmcp.store.mirror.placements import Marks
from mailmcp.worker.imap import compare
from mailmcp.worker.imap.fetch import Downloaders, Intake
from mailmcp.worker.imap.folder_list import relist
from mailmcp.worker.imap.folder_state import FolderState
from mailmcp.worker.imap.maintenance import Maintenance
from mailmcp.worker.imap.session import Session

POLL_SECONDS = 10.0
# Without LIST-STATUS each folder costs a command, so a poll asks about the inbox and this many others.
POLLED_AT_ONCE = 10
HUGE_FOLDER = 100_000  # messages
YAHOO_VIEW = 10_000  # the messages of a folder that Yahoo shows


class Sync:
    def __init__(self, session: Session, downloaders: Downloaders) -> None:
        self.session = session
        self.intake = Intake(session, downloaders)
        self.maintenance = Maintenance(session, self.intake)
        self.poll_at = 0.0
        self._unpolled: list[FolderState] = []
        self._rechecked = False
        self._reported: object = None
        self.worked = True  # since the mailbox's state was last worked out

    async def start(self) -> None:
        """Lists the folders and, before anything else, shows the newest mail."""
        await relist(self.session, self.intake)
        if (inbox := self.session.with_role("inbox")) and inbox.mirrored:
            await self._on(inbox, compare.look)
            if not inbox.complete and await self.maintenance.may_download():
                await self._on(inbox, self._backfill)

    def heard_news(self) -> None:
        if inbox := self.session.with_role("inbox"):
            inbox.dirty = True

    async def step(self) -> bool:
        """Does the most urgent piece of work. False if there is none."""
        if await self._follow():
            self.worked = True
            return True
        unfilled = [each for each in self.session.mirrored if not each.complete and not each.refusal]
        may_download = bool(unfilled) and await self.maintenance.may_download()
        if self.worked or unfilled:
            await self._report(bool(unfilled), may_download)
        if may_download:
            await self._on(unfilled[0], self._backfill)
        self.worked = may_download or await self.maintenance.step()
        return self.worked

    async def catch_up(self, *, all_flags: bool = False) -> None:
        """Brings the mirror level with the server now, but for old mail that is still to be backfilled.

        Without CONDSTORE, finding `all_flags` means comparing every message.
        """
        await self._poll(everything=True)
        for folder in self.session.mirrored:
            if all_flags and not folder.modseq:
                folder.dirty, folder.sweep_due = True, 0
        while await self._follow(polling=False):
            pass

    async def catch_up_on(self, folders: list[FolderState]) -> None:
        for folder in folders:
            await self.take_in(folder)
            while folder.sweep or folder.arrivals:
                await self._on(folder, self._arrivals if folder.arrivals else compare.sweep)
        for folder in folders:
            await self.drop(folder, folder.gone)

    async def check(self, folder: FolderState, mirrored: dict[int, Marks]) -> dict[int, Marks]:
        return await compare.check(self.session, folder, mirrored)

    async def list_folders(self) -> None:
        await relist(self.session, self.intake)

    async def download_again(self, message_ids: Collection[int]) -> None:
        self.intake.downloaders.clear()
        await self.intake.reread(message_ids)
        self.worked = True

    async def take_in(self, folder: FolderState) -> None:
        """Mirrors what we have just put in a folder."""
        if folder.mirrored:
            await self._on(folder, compare.look)
            while folder.arrivals:
                await self._on(folder, self._arrivals)

    async def drop(self, folder: FolderState, uids: set[int]) -> None:
        session = self.session
        if uids and (everything := session.provider.unfilled_archive()):
            names = await session.leased.db.read(ingest.identities, folder.id, uids)
            await self._on(everything, partial(self._seek, names))
            await self.take_in(everything)
        self.intake.gained -= await compare.drop(session, folder, uids)

    async def _follow(self, *, polling: bool = True) -> bool:
        """One step of following what others did on the server."""
        for folder in self.session.mirrored:
            if folder.arrivals or folder.dirty:
                await self.session.drain()
                await self._on(folder, self._arrivals if folder.arrivals else compare.look)
                return True
        if sweeping := [each for each in self.session.mirrored if each.sweep]:
            await self.session.drain()
            await self._on(sweeping[0], compare.sweep)
        elif self.intake.gained or any(each.gone for each in self.session.mirrored):
            await self._settle_moves()
        elif polling and time.monotonic() >= self.poll_at:
            await self._poll()
            return any(each.dirty for each in self.session.mirrored) or await self._follow()
        else:
            # Counted from the end of what a poll led to, or a slow server would leave no time to backfill.
            self.poll_at = min(self.poll_at, time.monotonic() + self._poll_seconds())
            return False
        return True

    def _poll_seconds(self) -> float:
        """A poll closes the folder that is being filled, and a huge Maildir takes seconds to open again."""
        filling = (each.on_server for each in self.session.mirrored if not (each.complete or each.refusal))
        return POLL_SECONDS * max(1, max(filling, default=0) / HUGE_FOLDER)

    async def _settle_moves(self) -> None:
        """Mail that left one folder is looked for in the others first, so that a move never hides it."""
        session = self.session
        self._rechecked = not self._rechecked
        if self._rechecked:
            await self._poll(everything=True)
            return
        await session.drain()
        for folder in session.mirrored:
            await self.drop(folder, folder.gone)
        if self.intake.gained:
            await session.leased.write(placements.log_moved, session.mailbox_id, self.intake.gained)
            self.intake.gained = set()

    async def _poll(self, *, everything: bool = False) -> None:
        session = self.session
        await session.drain()
        if everything or not self._unpolled:
            before = session.mirrored
            await relist(session, self.intake)
            self.worked |= before is not session.mirrored
            self._unpolled = session.mirrored
        count = (
            len(self._unpolled)
            if everything or "LIST-STATUS" in session.imap.capabilities
            else POLLED_AT_ONCE
        )
        polled = {each.name: each for each in (*session.mirrored[:1], *self._unpolled[:count])}
        self._unpolled = self._unpolled[count:]
        statuses = await session.imap.statuses(polled)
        now = time.monotonic()
        for name, folder in polled.items():
            counters = statuses.get(name)
            counters = counters and session.provider.counters(folder, counters)
            folder.dirty |= (
                not counters or counters != folder.counters or now >= folder.sweep_due or bool(folder.refusal)
            )
            folder.counters = counters
        self.poll_at = math.inf

    async def _seek(self, identities: list[str], session: Session, folder: FolderState) -> None:
        await session.open(folder)
        folder.arrivals.update(await session.imap.find_on_gmail(identities))

    async def _arrivals(self, _: Session, folder: FolderState) -> None:
        await self.intake.arrivals(folder)

    async def _backfill(self, _: Session, folder: FolderState) -> None:
        await self.intake.backfill(folder)

    async def _on(self, folder: FolderState, work: Callable[[Session, FolderState], Awaitable[None]]) -> None:
        """A folder that the server refuses waits for the next poll, and holds up no other."""
        try:
            await work(self.session, folder)
        except Rejected as error:
            if folder.role == "inbox":
                raise Unavailable(f"The inbox cannot be read. {error} Run `mailmcp doctor`.") from None
            await self.session.drain()
            folder.forget()
            folder.dirty, folder.sweep_due, folder.refusal = False, 0, str(error)

    async def _report(self, unfilled: bool, may_download: bool) -> None:
        session = self.session
        refused = [each for each in session.mirrored if each.refusal]
        limited = any(name.startswith("MESSAGELIMIT") for name in session.imap.capabilities)
        cut_off = limited and any(each.on_server >= YAHOO_VIEW for each in session.mirrored)
        problems = [f"The folder {each.name} is not mirrored. {each.refusal}" for each in refused[:3]]
        if unfilled and not may_download:
            problems.append("Gmail's daily download quota is nearly used. Older mail follows within a day.")
        if cut_off:
            problems.append(
                f"The provider shows only the newest {YAHOO_VIEW:,} messages of a folder. "
                "At Yahoo, the host export.imap.mail.yahoo.com shows more."
            )
        if not unfilled and (count := await session.leased.db.read(maintenance.textless, session.mailbox_id)):
            problems.append(
                f"The server did not give the text of {count:,} message(s). mailmcp asks again hourly."
            )
        state: mailboxes.State = "syncing" if unfilled else "ready"
        report = (state, " ".join(problems), not (unfilled or cut_off))
        if report != self._reported:
            await session.leased.write(mailboxes.set_state, session.mailbox_id, *report)
            self._reported = report
