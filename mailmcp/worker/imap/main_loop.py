"""A mailbox's IMAP duty. One connection works, jobs first, and one waits in IDLE on the inbox."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mailmcp.errors import MailError, SignInRefused, StorageUnavailable, Unavailable
from mailmcp.remote.imap import Rejected, Throttled
from mailmcp.remote.imap.download import Downloader
from mailmcp.store.accounts import mailboxes
from mailmcp.store.db.sql import Tx
from mailmcp.store.worker.jobs import Job
from mailmcp.worker import credentials, jobs, originals
from mailmcp.worker.imap import flag, move
from mailmcp.worker.imap.fetch import Downloaders
from mailmcp.worker.imap.job_context import JobContext
from mailmcp.worker.imap.session import Session
from mailmcp.worker.imap.sync import Sync
from mailmcp.worker.leased_mailbox import LeasedMailbox, LeaseLost

log = logging.getLogger(__name__)

Handlers = dict[str, Callable[[JobContext, Job], Awaitable[Any]]]  # by the kind of job

IDLE_SECONDS = 170.0  # AOL drops an IDLE after five minutes
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0
IMPATIENT_PAUSE = 4.0  # while a job waits
STEADY_SECONDS = 30.0  # a connection that still worked after this long was a good one


async def _create_folder(context: JobContext, job: Job) -> str:
    return await context.create(job.args["name"])


async def _refresh(context: JobContext, job: Job) -> None:
    """Asks again for the text of `message`; without one, catches up with the whole server."""
    if (message := job.args.get("message")) is None:
        await context.catch_up(all_flags=True)
    else:
        await context.download_again([message])


HANDLERS: Handlers = {
    "create_folder": _create_folder,
    "fetch": originals.download,
    "flag": flag.flag,
    "move": move.move,
    "refresh": _refresh,
    "restore": move.restore,
}


async def run(leased: LeasedMailbox, handlers: Handlers = HANDLERS) -> None:
    """Returns only once the provider has refused the sign-in; the owner's next edit starts a new shift."""
    mailbox = await leased.db.read(mailboxes.get, leased.mailbox.id)
    if mailbox is None or mailbox.state == "needs_sign_in":
        return None
    downloaders: Downloaders = defaultdict(Downloader)
    failures = 0
    while True:
        steady = asyncio.Event()
        try:
            await _connect_and_work(leased, handlers, downloaders, steady)
        except LeaseLost:
            raise
        except SignInRefused as error:
            log.warning("%s needs its owner to sign in again", mailbox.handle)
            return await leased.write(_needs_sign_in, leased.mailbox, str(error))
        except Exception as error:
            # Whatever went wrong, the provider must not see a login every second.
            failures = 1 if steady.is_set() else failures + 1
            await _note_failure(leased, error, failures)
            await _pause(leased, error.seconds if isinstance(error, Throttled) else 0, failures)


async def _note_failure(leased: LeasedMailbox, error: Exception, failures: int) -> None:
    problem = str(error)
    if not isinstance(error, MailError):
        log.exception("the sync of %s failed, and starts again", leased.mailbox.handle)
        problem = "mailmcp met a fault of its own, which is in its log."
    # One lost connection is routine.
    if isinstance(error, StorageUnavailable) or (failures == 1 and not isinstance(error, Throttled)):
        return
    if failures <= 2:
        log.warning("%s is unreachable; `mailmcp mailbox list` says why", leased.mailbox.handle)
    with suppress(StorageUnavailable):
        await leased.write(mailboxes.set_state, leased.mailbox.id, "unreachable", problem)


def _needs_sign_in(tx: Tx, mailbox: mailboxes.Mailbox, problem: str) -> None:
    # The owner may have given a new password while the old one was being refused.
    if (now := mailboxes.get(tx, mailbox.id, lock=True)) and now.revision == mailbox.revision:
        mailboxes.set_state(tx, mailbox.id, "needs_sign_in", problem)


def _backoff(failures: int, longest: float) -> float:
    return float(min(FIRST_PAUSE * 2 ** min(failures - 1, 20), longest))


async def _pause(leased: LeasedMailbox, at_least: float, failures: int) -> None:
    seconds = _backoff(failures, LONGEST_PAUSE)
    await asyncio.sleep(max(at_least, min(seconds, IMPATIENT_PAUSE)))
    leased.due["imap"].clear()
    await leased.due["imap"].sleep(max(0, seconds - IMPATIENT_PAUSE))


async def _connect_and_work(
    leased: LeasedMailbox, handlers: Handlers, downloaders: Downloaders, steady: asyncio.Event
) -> None:
    session = Session(leased, await credentials.connect_imap(leased))
    sync = Sync(session, downloaders)
    alarm = asyncio.Event()
    watcher = asyncio.create_task(_watch(sync, alarm))
    try:
        await sync.start()
        await _work(sync, handlers, alarm, watcher, steady)
    finally:
        watcher.cancel()
        await session.close()
        await asyncio.gather(watcher, return_exceptions=True)


async def _work(
    sync: Sync, handlers: Handlers, alarm: asyncio.Event, watcher: asyncio.Task[None], steady: asyncio.Event
) -> None:
    leased = sync.session.leased
    steady_at = time.monotonic() + STEADY_SECONDS

    async def handle(job: Job) -> Any:
        if job.kind not in handlers:
            raise jobs.Later(10)  # A newer replica asked, and will hold the lease in time.
        return await handlers[job.kind](JobContext(sync), job)

    leased.due["imap"].set()
    while True:
        # Not judged by when the failure comes: a server that hangs takes its time too.
        if time.monotonic() > steady_at:
            steady.set()
        if watcher.done():
            watcher.result()
        if leased.due["imap"].is_set():
            await sync.session.drain()
            await jobs.run_due(leased, "imap", handle)
        if leased.stopping:
            await asyncio.Future()  # until the supervisor cancels this duty
        alarm.clear()
        if not await sync.step():
            await _any_of([alarm, leased.due["imap"]], sync.poll_at - time.monotonic())


async def _any_of(events: list[asyncio.Event], seconds: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


async def _watch(sync: Sync, alarm: asyncio.Event) -> None:
    """Only shortens the wait for the next poll, so its own troubles are not the mailbox's."""
    session = sync.session
    if "IDLE" not in session.imap.capabilities or "INBOX" in session.config.exclude_folders:
        return
    failures = 0
    try:
        while True:
            began, pause = time.monotonic(), 0.0
            try:
                await _idle(sync, alarm)
            except Throttled as error:
                pause = error.seconds
            except SignInRefused:
                if not failures:
                    return  # The login has just worked, so this server allows one connection.
                raise
            except (Unavailable, Rejected):
                sync.poll_at = 0  # The working connection may be dead too.
                alarm.set()
            failures = 1 if time.monotonic() - began > STEADY_SECONDS else failures + 1
            await asyncio.sleep(max(pause, _backoff(failures + 2, 10 * LONGEST_PAUSE)))
    finally:
        alarm.set()


async def _idle(sync: Sync, alarm: asyncio.Event) -> None:
    connection = await credentials.connect_imap(sync.session.leased)
    try:
        await connection.select("INBOX")
        heard = True  # Something may have come while nobody listened.
        while True:
            if heard:
                sync.heard_news()
                alarm.set()
            heard = await connection.wait_for_news(IDLE_SECONDS)
    finally:
        connection.close()
