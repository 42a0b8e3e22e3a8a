"""Both ends of a job: a request on any replica asks, and the mailbox's worker answers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mailmcp import errors
from mailmcp.errors import MailError, NotFound, SignInRefused, StorageUnavailable, Unavailable
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx
from mailmcp.store.worker import jobs
from mailmcp.store.worker.jobs import Job, Json, Lane
from mailmcp.worker.leased_mailbox import LeasedMailbox, LeaseLost

log = logging.getLogger(__name__)

# Longer than a takeover after a crash.
START_SECONDS = 20.0
FINISH_SECONDS = 240.0
POLL_SECONDS = 0.5
LONGEST_BACKOFF = 900
ERRORS = {cls.__name__: cls for cls in (errors.Invalid, NotFound, errors.Conflict, errors.Refused)}


class NotStarted(Unavailable):
    """The job was withdrawn before the provider heard of it."""


class Later(Exception):
    """Raised by a job that wants to run again after a pause."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def backoff(attempts: int) -> float:
    return float(min(2 ** min(attempts - 1, 20), LONGEST_BACKOFF))


async def ask(
    db: Database, mailbox: Mailbox, kind: str, args: Json, also: Callable[[Tx, int], None] | None = None
) -> Any:
    """Have the worker do something at the provider, and return its result or raise its error.

    `also` gets the job's id, in the transaction that stores it.
    """

    def store(tx: Tx) -> int:
        job_id = jobs.add(tx, mailbox.id, kind, args, start_within=START_SECONDS)
        if also:
            also(tx, job_id)
        return job_id

    if mailbox.state == "needs_sign_in":
        raise NotStarted(f"Nothing was changed. {mailbox.problem}")
    with db.signals.watch("results") as wakeup:
        job_id = await db.write(store)
        began = time.monotonic()
        while (waited := time.monotonic() - began) < FINISH_SECONDS:
            await wakeup.sleep(POLL_SECONDS)
            job = await db.look_up(jobs.get, job_id)
            if job is None:
                raise NotFound("The mailbox was removed. Call list_mailboxes.")
            if job.state == "done":
                return job.result
            if job.state == "failed":
                raise ERRORS.get(job.result["error"], Unavailable)(job.result["text"])
            if waited > START_SECONDS and (withdrawn := await db.write(jobs.cancel, job_id)):
                if withdrawn.attempts:
                    break
                raise NotStarted(
                    f"The mail server of {mailbox.address} did not answer in time, and nothing was changed. "
                    "Call list_mailboxes to see its state, then try again."
                )
    raise Unavailable(
        f"The mail server of {mailbox.address} stopped answering, and may have done part of the work. "
        "It is safe to repeat the call."
    )


async def run_due(leased: LeasedMailbox, lane: Lane, handle: Callable[[Job], Awaitable[Any]]) -> None:
    """Run the lane's due jobs, if it was woken for any.

    A job can be interrupted at any point and started again, so `handle` must be safe to repeat.
    When it raises Unavailable or SignInRefused, the job is put back and the error is passed on.
    """
    while leased.due[lane].is_set() and not leased.stopping:
        leased.due[lane].clear()
        async with leased.busy[lane]:
            while not leased.stopping and (job := await _claim(leased, lane)):
                await _run(leased, job, handle)


async def _claim(leased: LeasedMailbox, lane: Lane) -> Job | None:
    try:
        return await leased.write(jobs.claim, leased.mailbox.id, lane)
    except StorageUnavailable:
        # The claim may have been committed all the same.
        await record(leased, jobs.resume, leased.mailbox.id, [lane])
        raise


async def _run(leased: LeasedMailbox, job: Job, handle: Callable[[Job], Awaitable[Any]]) -> None:
    try:
        result = await handle(job)
    except LeaseLost:
        raise
    except Later as later:
        await record(leased, jobs.postpone, job.id, later.seconds)
    except (Unavailable, SignInRefused):
        await record(leased, jobs.postpone, job.id, backoff(job.attempts))
        raise
    except MailError as error:
        kind = next((name for name, cls in ERRORS.items() if isinstance(error, cls)), "")
        await record(leased, jobs.finish, job, "failed", {"error": kind, "text": str(error)})
    except Exception:
        log.exception("job %s failed", job.kind)
        if job.deadline is None:
            await record(leased, jobs.postpone, job.id, backoff(job.attempts))
        else:
            text = "The server met a fault of its own, which is in its log. Tell the owner."
            await record(leased, jobs.finish, job, "failed", {"error": "", "text": text})
    else:
        await record(leased, jobs.finish, job, "done", result)


async def record(leased: LeasedMailbox, function: Callable[..., None], *args: Any) -> None:
    """Outlast a database restart: a job left running would wait for the next shift."""
    while True:
        try:
            return await leased.write(function, *args)
        except StorageUnavailable:
            await asyncio.sleep(POLL_SECONDS)
