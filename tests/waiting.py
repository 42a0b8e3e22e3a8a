import asyncio
import inspect
import time


async def eventually(condition, seconds=60):
    """Return the first true value of `condition()`, which may be a coroutine function."""
    give_up = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < give_up, f"still {value!r} after {seconds} s"
        await asyncio.sleep(0.03)
