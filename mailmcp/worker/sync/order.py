"""The order in which the worker keeps the mirror up to date.

Each step does a little and returns whether there was anything to do, so that a job never waits long.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from mailmcp.remote.imap.download import Interrupted
from mailmcp.worker.actions.snooze_timer import SnoozeTimer
from mailmcp.worker.session import Session
from mailmcp.worker.sync import not_mail
from mailmcp.worker.sync.attachment_index import AttachmentIndex
from mailmcp.worker.sync.budget import Budget
from mailmcp.worker.sync.excluded_scan import ExcludedScan
from mailmcp.worker.sync.fetch import Downloaders, Fetcher
from mailmcp.worker.sync.folder_list import relist
from mailmcp.worker.sync.folder_state import FolderState
from mailmcp.worker.sync.follow import Follower
from mailmcp.worker.sync.maintenance import Maintenance
from mailmcp.worker.sync.poll import Poller
from mailmcp.worker.sync.report import Reporter
from mailmcp.worker.sync.vectors import Vectors

POLL_SECONDS = 10.0  # while mail comes and goes; see poll.py
REFILL_SECONDS = 10.0  # how long a job waits for renumbered folders; the backfill does the rest

Step = Callable[[], Awaitable[bool]]


class Sync:
    def __init__(self, session: Session, downloaders: Downloaders, strikes: Counter[int]) -> None:
        self.session = session
        self.wakeup = asyncio.Event()  # set when there may be a step to do before `seconds_idle` are over
        self._inbox_changed = False
        self._just_polled = True  # A new connection inspects every folder.
        self._fetcher = fetcher = Fetcher(session, downloaders, self._should_give_way)
        self._poller = Poller(session, self.list_folders, POLL_SECONDS)
        self.follower = follower = Follower(session, fetcher, self._poller)
        self._excluded = ExcludedScan(session, follower, self.list_folders)
        self._budget = budget = Budget(session)
        self.reporter = Reporter(session)
        self._attachments = AttachmentIndex(session, budget, self.wakeup, strikes)
        self._vectors = Vectors(session.leased, self.wakeup)
        self._snoozes = SnoozeTimer(session, self.refill)

        # The first step that has something to do is the one that runs. Then the list starts over.
        self._steps: list[Step] = [
            self._leave_out_not_mail,
            self._excluded.step,
            follower.inspect_changed,
            follower.read_counters,
            self._confirm_current,
            follower.sweep,
            follower.settle_moves,
            self._snoozes.step,
            self._poll_if_due,
            self._report,
        ]
        # After those, work that can wait. Each asks `budget.allows()` before it downloads anything.
        self._background: list[Step] = [
            self._backfill,
            Maintenance(session, fetcher, budget).step,
            self._attachments.step,
            self._vectors.step,
        ]

    async def start(self) -> None:
        """Lists the folders and, before anything else, mirrors the newest mail."""
        await self.reporter.report_if_slow()
        await self.list_folders()
        await self.reporter.report_if_slow()
        if (inbox := self.session.with_role("inbox")) and inbox.mirrored:
            await self.follower.inspect(inbox)
            if not inbox.complete:
                await _run_first([self._excluded.step, self._backfill])

    async def step(self, *, background: bool = True) -> bool:
        """Does the most urgent piece of work. False if there is none."""
        self.wakeup.clear()
        await self.reporter.report_if_slow()
        if self._inbox_changed and (inbox := self.session.with_role("inbox")):
            self.follower.note_change(inbox)
        self._inbox_changed = False
        if await _run_first(self._steps):
            return True
        if worked := background and await _run_first(self._background):
            self._budget.step_done()
        return worked

    def close(self) -> None:
        self._attachments.close()
        self._vectors.close()

    def seconds_idle(self) -> float:
        """How long there is nothing to do, once `step` has found nothing."""
        poll = self._poller.schedule.seconds_left(time.time())
        return min(poll, self._budget.seconds_paused(), self._snoozes.seconds_left())

    # For the connection that waits in IDLE.

    def inbox_changed(self) -> None:
        self._inbox_changed = True
        self.wakeup.set()

    def poll_now(self) -> None:
        self._poller.schedule.poll_now()
        self.wakeup.set()

    # For jobs, through job_context.py.

    async def list_folders(self) -> None:
        await relist(self.session, self._fetcher)
        self._excluded.due = True

    async def catch_up(self, *, all_flags: bool = False) -> None:
        """Brings the mirror level with the server now, but for old mail that is still to be backfilled.

        Without CONDSTORE, finding `all_flags` means comparing every message.
        """
        follower = self.follower
        await self._poller.begin_everywhere()
        for folder in self.session.mirrored:
            if all_flags and not folder.modseq:
                follower.sweep_all(folder)
        steps = follower.read_counters, follower.inspect_changed, follower.sweep, follower.settle_moves
        while await _run_first([self._excluded.step, *steps]):
            pass

    async def refill(self, folders: list[FolderState]) -> None:
        deadline = time.monotonic() + REFILL_SECONDS
        for folder in folders:
            with self.follower.refusable(folder):
                await self.session.open(folder)
                while not folder.complete and time.monotonic() < deadline:
                    await self._fetcher.backfill(folder)
        await self.session.drain()

    async def drop_renumbered(self, folder: FolderState) -> None:
        await self._fetcher.clear(folder, below=0)

    async def download_again(self, message_ids: Collection[int]) -> None:
        self._fetcher.forget_failures()
        await self._fetcher.reread(message_ids)

    async def _leave_out_not_mail(self) -> bool:
        if found := not_mail.is_still_mirrored(self.session):
            await self.session.drain()
            await self.list_folders()
        return found

    async def _confirm_current(self) -> bool:
        if self._just_polled:
            self._just_polled = False
            await self.reporter.confirm_current(self._poller.schedule.pause)
        return False

    async def _poll_if_due(self) -> bool:
        schedule, now = self._poller.schedule, time.time()
        filling = max((each.on_server for each in self._unfilled()), default=0)
        schedule.rest(now, filling=filling, throttled=self.session.imap.throttled)
        if schedule.seconds_left(now):
            return False
        await self._poller.begin()
        self._just_polled = True
        return True

    async def _report(self) -> bool:
        refusals = {each.name: why for each in self.session.mirrored if (why := self.follower.refusal(each))}
        spent = await self._budget.is_spent()
        await self.reporter.report(refusals, filling=bool(self._unfilled()), out_of_quota=spent)
        return False

    async def _backfill(self) -> bool:
        if not (unfilled := self._unfilled()) or not await self._budget.allows():
            return False
        with self.follower.refusable(unfilled[0]):
            await self._fetcher.backfill(unfilled[0])
        return True

    def _unfilled(self) -> list[FolderState]:
        return [each for each in self.session.mirrored if not (each.complete or self.follower.refusal(each))]

    def _should_give_way(self) -> bool:
        """Whether a long download should stop for more urgent work. A job's own download never does."""
        leased = self.session.leased
        return not leased.busy["imap"].locked() and (leased.due["imap"].is_set() or self._inbox_changed)


async def _run_first(steps: Sequence[Step]) -> bool:
    """Runs the first step that has something to do. False if none has."""
    with suppress(Interrupted):
        for step in steps:
            if await step():
                break
        else:
            return False
    return True
