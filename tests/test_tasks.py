"""`tasks.result_of`, when its caller is cancelled while the task runs."""

import asyncio
import gc

import pytest

from mailmcp import tasks


async def test_the_work_goes_on_and_its_error_stays_out_of_the_log(caplog):
    go_on, reached = asyncio.Event(), []

    async def work():
        await go_on.wait()
        reached.append("the end")
        raise ValueError("words of a mail")

    task = asyncio.create_task(work())
    caller = asyncio.create_task(tasks.result_of(task))
    await asyncio.sleep(0)
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    go_on.set()
    await asyncio.wait([task])
    del task, caller
    gc.collect()
    assert reached == ["the end"] and "words of a mail" not in caplog.text
