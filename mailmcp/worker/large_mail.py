"""Lets one large mail at a time into this replica's memory. Small mail never waits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

from mailmcp.errors import Unavailable
from mailmcp.worker.jobs import Later

LARGE_BYTES = 5_000_000
WAIT_SECONDS = 60.0
# A job keeps its turn no longer than this, so that one stalled server cannot hold up other mailboxes.
JOB_SECONDS = 30.0
RETRY_SECONDS = 0.5


@asynccontextmanager
async def turn(size: int) -> AsyncIterator[None]:
    """For a call: wait for the turn. Take it before the mail is fetched or read."""
    if size <= LARGE_BYTES:
        yield
        return
    lock = _lock(asyncio.get_running_loop())
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            await lock.acquire()
    except TimeoutError:
        raise Unavailable("Too many large mails are being handled now. Try again soon.") from None
    try:
        yield
    finally:
        lock.release()


@asynccontextmanager
async def job_turn(size: int) -> AsyncIterator[None]:
    """For a job: take the turn, or raise `Later`. The call that has it may be waiting for this worker."""
    if size <= LARGE_BYTES:
        yield
        return
    loop = asyncio.get_running_loop()
    lock = _lock(loop)
    try:
        async with asyncio.timeout(0):
            await lock.acquire()
    except TimeoutError:
        raise Later(RETRY_SECONDS) from None
    held = True

    def release() -> None:
        nonlocal held
        if held:
            held = False
            lock.release()

    timer = loop.call_later(JOB_SECONDS, release)
    try:
        yield
    finally:
        timer.cancel()
        release()


@lru_cache(maxsize=1)
def _lock(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """The replica's lock. A lock belongs to one event loop."""
    return asyncio.Lock()
