"""Ends a query that runs past its time limit, or whose server has gone silent."""

import asyncio

from mailmcp.store.db.postgres.connections import CONNECT_SECONDS, LOST, Connection, Connector

# How often a running query is looked up in pg_stat_activity.
CHECK_SECONDS = 3.0
# A session that has been idle for longer than this never got our query, or its answer was lost.
_AT_WORK = (
    "SELECT state NOT LIKE 'idle%' OR state_change > now() - interval '8 seconds' "
    "FROM pg_stat_activity WHERE pid = $1"
)


class Watchdog:
    """Watches one use of a connection. A slow server is waited for, however long its query takes."""

    def __init__(self, connector: Connector, connection: Connection, seconds: float | None) -> None:
        self.out_of_time = False
        self.gave_up = False
        self._connector = connector
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + (seconds or float("inf"))
        self._checking: asyncio.Task[None] | None = None
        self._stopped = False
        self._timer = self._loop.call_later(min(CHECK_SECONDS, seconds or CHECK_SECONDS), self._start_check)

    async def stop(self) -> None:
        """Stop watching, after any check under way, so that its cancel cannot hit the next query."""
        self._stopped = True
        self._timer.cancel()
        if self._checking:
            await self._checking

    def _start_check(self) -> None:
        self._checking = asyncio.create_task(self._check())

    async def _check(self) -> None:
        # Timers may fire a moment early.
        self.out_of_time = self._loop.time() + 0.01 >= self._deadline
        if not await self._is_at_work() and not self._stopped:
            self.gave_up = True
            self._connection.terminate()
        elif not self._stopped:
            wait = min(CHECK_SECONDS, max(self._deadline - self._loop.time(), 0.1))
            self._timer = self._loop.call_later(wait, self._start_check)

    async def _is_at_work(self) -> bool:
        """Whether the server still runs the query, asked on another connection. Cancels it if out of time."""
        pid = self._connection.backend_pid
        try:
            other = await self._connector.connect_bare()
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    if self.out_of_time and not self._stopped:
                        await other.execute("SELECT pg_cancel_backend($1)", pid)
                    return bool(await other.fetchval(_AT_WORK, pid))
            finally:
                other.terminate()
        except TimeoutError:
            return False
        except LOST:
            # A server that refuses, as when it has no connection to spare, is not silent.
            return not self.out_of_time
