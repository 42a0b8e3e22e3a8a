"""Serves the owner's pages from `mailmcp stdio` if no other replica does, so that its links work.

The port is a free one, and so never the one that a later `mailmcp serve` wants. It is stored: whichever
`stdio` serves next takes it again, and the links of an earlier conversation still open.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mailmcp.app import Replica
from mailmcp.errors import StorageUnavailable
from mailmcp.store.db import key_values
from mailmcp.store.db.sql import Tx
from mailmcp.store.worker import replicas
from mailmcp.store.worker.replicas import Serving

log = logging.getLogger(__name__)

PORT = "stdio_port"
POLL_SECONDS = 1


class StdioPages:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._installation = replica, replica.installation
        self._serving: asyncio.Task[None] | None = None
        self._stop, self._turn = asyncio.Event(), asyncio.Lock()

    async def address(self) -> str:
        """Return where the pages are now. If the replica that served them has just ended, take over."""
        if not (address := await self._installation.address()):
            await self._take_over()
        return address or await self._installation.address()

    @asynccontextmanager
    async def standing_by(self) -> AsyncIterator[None]:
        """Serve inside this block, from the first moment at which nobody else does."""
        await self._take_over()
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            self._stop.set()
            await watching
            if self._serving:
                await self._serving

    async def _watch(self) -> None:
        while not (self._serving or self._stop.is_set()):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), POLL_SECONDS)
            await self._take_over()

    async def _take_over(self) -> None:
        async with self._turn:
            with suppress(StorageUnavailable):
                if self._serving or self._stop.is_set() or await self._installation.address(for_agents=True):
                    return
                if listener := await self._installation.db.write(self._claim):
                    self._serving = asyncio.create_task(self._replica.serve_pages(listener, self._stop))

    def _claim(self, tx: Tx) -> socket.socket | None:
        """Open the port and record it in one transaction, so that only one of two starting hosts serves."""
        # The port is tried even if another has reported it: a host may have killed that one.
        listener = _listen(int(key_values.get(tx, PORT) or 0))
        if not (listener or replicas.address(tx)):
            listener = _listen(0)  # Another program has the port.
        if listener:
            host, port = listener.getsockname()
            key_values.put(tx, PORT, str(port))
            self._replica.supervisor.announce(tx, Serving(f"http://{host}:{port}", pages_only=True))
            log.info("the owner's pages are at http://%s:%s/", host, port)
        return listener


def _listen(port: int) -> socket.socket | None:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None
