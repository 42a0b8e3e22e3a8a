"""Waits for a task without cancelling it when the waiter is cancelled."""

import asyncio
from typing import Any, TypeVar

T = TypeVar("T")


async def result_of(task: asyncio.Future[T]) -> T:
    """Like `asyncio.shield`, which from Python 3.14 logs the error of a task whose waiter has gone.

    Such an error is expected here, and its text may hold mail.
    """
    task.add_done_callback(_retrieve)
    await asyncio.wait([task])
    return task.result()


def _retrieve(task: asyncio.Future[Any]) -> None:
    if not task.cancelled():
        task.exception()
