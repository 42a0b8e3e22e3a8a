"""Keeps a mailbox's two IMAP connections. One works, jobs first, and one waits in IDLE on the inbox."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from mailmcp.errors import OWN_FAULT, MailError, SignInRefused, StorageUnavailable, Unavailable
from mailmcp.remote.imap import Rejected, Throttled
from mailmcp.remote.imap.download import Downloader
from mailmcp.store.accounts import mailboxes
from mailmcp.store.worker import work
from mailmcp.store.worker.jobs import Job
from mailmcp.worker import credentials, jobs, originals
from mailmcp.worker.actions import flag, folder_jobs, move, snooze
from mailmcp.worker.actions.job_context import JobContext
from mailmcp.worker.actions.joining import joined
from mailmcp.worker.leased_mailbox import LeasedMailbox, LeaseLost
from mailmcp.worker.session import Session
from mailmcp.worker.sync import parsing
from mailmcp.worker.sync.fetch import Downloaders
from mailmcp.worker.sync.follow import InboxRefused
from mailmcp.worker.sync.order import Sync

log = logging.getLogger(__name__)

Handlers = dict[type[work.Work], Callable[[JobContext, Job[Any]], Awaitable[Any]]]

IDLE_SECONDS = 170.0  # AOL drops an IDLE after five minutes
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0
IMPATIENT_PAUSE = 4.0  # while a job waits
REFUSED_PAUSE = 30.0  # after a second connection on which the server logs us in and then refuses
CLOCK_SECONDS = 2.0  # how soon an idle worker notices that its machine has slept
STEADY_SECONDS = 30.0  # a connection that still worked after this long was a good one


async def _refresh(context: JobContext, job: Job[work.Refresh]) -> None:
    if (message := job.work.message) is None:
        await context.catch_up(all_flags=True)
    else:
        await context.download_again([message])


HANDLERS: Handlers = {
    work.CreateFolder: folder_jobs.create,
    work.DeleteFolder: folder_jobs.delete,
    work.FetchTogether: originals.fetch_together,
    work.Flag: joined(flag.flag),
    work.Move: joined(move.move),
    work.Refresh: _refresh,
    work.RenameFolder: folder_jobs.rename,
    work.Restore: move.restore,
    work.RestoreFolder: folder_jobs.restore,
    work.Snooze: snooze.snooze,
    work.Wake: snooze.wake,
}


async def run(leased: LeasedMailbox, handlers: Handlers = HANDLERS) -> None:
    """Connects and works, again after each failure. Returns when the owner has to sign in again."""
    parsing.start_parser()
    mailbox = await leased.db.read(mailboxes.get, leased.mailbox.id)
    if mailbox is None or mailbox.state == "needs_sign_in":
        return
    downloaders: Downloaders = defaultdict(Downloader)
    strikes: Counter[int] = Counter()  # connections lost while indexing each message's attachments
    failures = 0
    while True:
        steady = asyncio.Event()
        try:
            await _connect_and_work(leased, handlers, downloaders, strikes, steady)
        except LeaseLost:
            raise
        except SignInRefused as error:
            if not await leased.write(credentials.record_refusal, leased.mailbox, error):
                log.warning("%s needs its owner to sign in again", mailbox.handle)
                return
        except Exception as error:
            # Whatever went wrong, the provider must not see a login every second.
            failures = 1 if steady.is_set() else failures + 1
            await _note_failure(leased, error, failures)
            await _pause(leased, error, failures)


async def _note_failure(leased: LeasedMailbox, error: Exception, failures: int) -> None:
    problem = error.problem if isinstance(error, MailError) else OWN_FAULT
    if not isinstance(error, MailError):
        log.exception("the sync of %s failed, and starts again", leased.mailbox.handle)
    if isinstance(error, StorageUnavailable):
        return
    with suppress(StorageUnavailable):
        await leased.write(mailboxes.set_behind, leased.mailbox.id)
        if failures == 1 and not isinstance(error, Throttled):
            return  # One lost connection is routine.
        if failures <= 2:
            log.warning("%s is unreachable; `mailmcp mailbox list` says why", leased.mailbox.handle)
        await leased.write(mailboxes.set_state, leased.mailbox.id, "unreachable", problem)


def _backoff(failures: int, longest: float) -> float:
    return float(min(FIRST_PAUSE * 2 ** min(failures - 1, 20), longest))


async def _pause(leased: LeasedMailbox, error: Exception, failures: int) -> None:
    """Waits before the next connection. A job cuts a long wait short, unless the server is the reason."""
    at_least = error.seconds if isinstance(error, Throttled) else 0
    if isinstance(error, Rejected | InboxRefused) and failures > 1:
        at_least = REFUSED_PAUSE
    seconds = _backoff(failures, LONGEST_PAUSE)
    await asyncio.sleep(max(at_least, min(seconds, IMPATIENT_PAUSE)))
    leased.due["imap"].clear()
    await leased.due["imap"].sleep(max(0, seconds - max(at_least, IMPATIENT_PAUSE)))


async def _connect_and_work(
    leased: LeasedMailbox,
    handlers: Handlers,
    downloaders: Downloaders,
    strikes: Counter[int],
    steady: asyncio.Event,
) -> None:
    was_refused = await credentials.wait_for_retry(leased)
    session = Session(leased, await credentials.connect_imap(leased))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(session.close)
        if was_refused:
            await leased.write(credentials.forget_refusals, leased.mailbox.id)
        sync = Sync(session, downloaders, strikes)
        stack.callback(sync.close)
        await sync.start()
        watcher = asyncio.create_task(_watch(sync))
        stack.push_async_callback(_end, watcher)
        downloads = originals.Downloads(leased)
        stack.push_async_callback(downloads.close)
        await _work(sync, downloads, {work.Fetch: downloads.start, **handlers}, watcher, steady)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def _work(
    sync: Sync,
    downloads: originals.Downloads,
    handlers: Handlers,
    watcher: asyncio.Task[None],
    steady: asyncio.Event,
) -> None:
    """Takes turns: the jobs that are due, one piece of a download, and one step of the sync."""
    session, leased, due = sync.session, sync.session.leased, sync.session.leased.due["imap"]
    steady_at = time.monotonic() + STEADY_SECONDS

    async def handle(job: Job) -> Any:
        result = await handlers[type(job.work)](JobContext(sync), job)
        await sync.reporter.report_reachable()
        return result

    due.set()
    first_turn = True
    while True:
        # Not judged by when the failure comes: a server that hangs takes its time too.
        if time.monotonic() > steady_at:
            steady.set()
        if watcher.done():
            watcher.result()
        if due.is_set():
            # After sleep or a change of network, the job then starts again on a new connection.
            if not first_turn:  # A new connection is not doubted.
                session.imap.doubt()
            first_turn = False
            await sync.reporter.report_if_slow()
            await session.drain()
            await jobs.run_due(leased, "imap", handle)
        if leased.stopping:
            await asyncio.Future()  # until the supervisor cancels this duty
        # These only read, so little is lost by giving up a silent connection when a job waits.
        with session.imap.short_timeout(due.is_set):
            worked = await downloads.step()
            if not (worked and due.is_set()):
                worked |= await sync.step(background=not worked)
        if not worked:
            await _rest(sync, [sync.wakeup, due])


async def _rest(sync: Sync, events: list[asyncio.Event]) -> None:
    """Waits until one of the events is set, or the sync has something to do."""
    if any(event.is_set() for event in events):
        return
    loop = asyncio.get_running_loop()
    over = loop.create_future()
    timer: asyncio.Handle

    def look() -> None:
        nonlocal timer
        if seconds := sync.seconds_idle():
            timer = loop.call_later(min(seconds, CLOCK_SECONDS), look)
        else:
            over.set_result(None)

    timer = loop.call_soon(look)
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait([over, *waits], return_when=asyncio.FIRST_COMPLETED)
    finally:
        timer.cancel()
        for wait in waits:
            wait.cancel()


async def _watch(sync: Sync) -> None:
    """Waits for news in IDLE on a second connection. Its failures do not change the mailbox's state."""
    session = sync.session
    if "IDLE" not in session.imap.capabilities or "INBOX" in session.config.exclude_folders:
        return
    failures = 0
    try:
        while True:
            began, pause = time.monotonic(), 0.0
            try:
                await _idle(sync)
            except Throttled as error:
                pause = error.seconds
            except SignInRefused:
                if not failures:
                    return  # The login has just worked, so this server allows one connection.
                raise
            except (Unavailable, Rejected):
                sync.poll_now()  # The working connection may be dead too.
            failures = 1 if time.monotonic() - began > STEADY_SECONDS else failures + 1
            await asyncio.sleep(max(pause, _backoff(failures + 2, 10 * LONGEST_PAUSE)))
    finally:
        sync.wakeup.set()


async def _idle(sync: Sync) -> None:
    connection = await credentials.connect_imap(sync.session.leased)
    try:
        await connection.select("INBOX")
        heard = True  # Something may have come while nobody listened.
        while True:
            if heard:
                sync.inbox_changed()
            heard = await connection.wait_for_news(IDLE_SECONDS)
    finally:
        connection.close()
