"""The wiring: one replica, with its background work and its HTTP application."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from mailmcp.admin import alerts
from mailmcp.agent import links
from mailmcp.agent.feed import Feed
from mailmcp.agent.gate import LARGEST_BODY, Gate
from mailmcp.agent.server import Context, Methods
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.errors import StorageUnavailable
from mailmcp.mail.caller import Caller
from mailmcp.mail.rules import forwarding, running
from mailmcp.outbox import delivery, drafts_folder, filing, notices, unless_replied
from mailmcp.settings import split_list
from mailmcp.store.accounts import people
from mailmcp.store.changes import changes, snoozes
from mailmcp.store.db import backup_files
from mailmcp.store.files import transfers
from mailmcp.store.history import events
from mailmcp.store.installation import Installation
from mailmcp.store.outbox import drafts
from mailmcp.store.rules.notices import prune as prune_notices
from mailmcp.store.worker import jobs, replicas
from mailmcp.web.host_header import KnownHosts
from mailmcp.web.pages import Pages
from mailmcp.web.routes import routes
from mailmcp.worker import main_loop
from mailmcp.worker.supervisor import DRAIN_SECONDS, Duty, Supervisor

log = logging.getLogger(__name__)

IMAP_JOBS = (
    main_loop.HANDLERS | drafts_folder.HANDLERS | filing.HANDLERS | unless_replied.HANDLERS | running.HANDLERS
)
DUTIES: list[Duty] = [partial(main_loop.run, handlers=IMAP_JOBS), delivery.run, notices.run, forwarding.run]
PRUNING = [
    events.prune,
    drafts.prune,
    changes.prune,
    snoozes.prune,
    prune_notices,
    jobs.prune,
    replicas.prune,
    transfers.prune,
]
FIRST_PRUNE_SECONDS, PRUNE_SECONDS = 60, 3600
SCRUB_SECONDS = 2
# Scrubbing copies the whole word index, so it rests this many times as long as it worked.
SCRUB_REST = 20
# Longer than the proxies keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_SECONDS = 130


class Replica:
    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.audit = Audit(installation)
        self.limits = Limits(installation.db, installation.settings.calls_per_minute)
        self.feed = Feed(installation)
        self.supervisor = Supervisor(installation, DUTIES)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Run the background loops inside this block. If one dies, so does the replica."""
        loops = (
            self.installation.db.backend.follow,
            self.supervisor.run,
            self.feed.run,
            self.audit.run,
            self.limits.run,
            self._prune,
            partial(alerts.run, self.installation),
            self._scrub,
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop()) for loop in loops]
            handing_over = group.create_task(self._hand_over())
            yield
            self.drain()
            await handing_over
            for task in tasks:
                task.cancel()

    def drain(self) -> None:
        """Fail health checks, and end listen streams and long waits."""
        self.installation.draining.set()
        self.installation.db.signals.fire(["changes"])

    def mcp_server(self) -> Server[Any]:
        return Methods(_admitted_caller, self.audit, self.feed).server()

    async def serve(self, listener: socket.socket, lame_duck: int = 0) -> None:
        """Serve HTTP until `drain`, and for `lame_duck` more seconds in which it is unhealthy."""
        sdk = StreamableHTTPSessionManager(
            self.mcp_server(),
            stateless=True,
            json_response=True,
            json_cancel_on_disconnect=True,
            max_request_body_size=LARGEST_BODY,
        )
        gate = Gate(self.installation, sdk.handle_request, self.audit, self.limits)
        serving = replicas.Serving(self.installation.settings.public_url)
        with contextlib.suppress(StorageUnavailable):  # The supervisor reports it again each second.
            await self.installation.db.write(self.supervisor.announce, serving)
        async with self.working(), sdk.run():
            await self._http(self.routes(gate), self.installation.draining, lame_duck).serve([listener])

    async def serve_pages(self, listener: socket.socket, stop: asyncio.Event) -> None:
        """Serve the owner's pages and the links to files, but no agent, until `stop`. It needs `working`."""
        await self._http(self._owners_routes(for_agents=False), stop).serve([listener])

    def _http(self, served: list[BaseRoute], stop: asyncio.Event, lame_duck: int = 0) -> uvicorn.Server:
        pages = Pages(self.installation, self.audit, self.limits)
        app = Starlette(
            routes=served,
            middleware=[Middleware(KnownHosts, self.installation.settings)],
            exception_handlers=dict.fromkeys((404, 405, 500), pages.error_page),
        )
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            forwarded_allow_ips=split_list(self.installation.settings.trusted_proxies),
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=lame_duck,
            timeout_graceful_shutdown=int(DRAIN_SECONDS),
        )
        return _Http(config, stop)

    def routes(self, gate: Gate) -> list[BaseRoute]:
        return [
            Route("/mcp", gate),
            Route("/mcp/", gate),
            Route("/healthz", self._health),
            *self._metrics(gate),
            *self._owners_routes(for_agents=True),
        ]

    def _owners_routes(self, *, for_agents: bool) -> list[BaseRoute]:
        return [
            Route(links.ROUTE, links.Links(self.installation, self.audit, self.limits)),
            *routes(self.installation, self.audit, self.limits, for_agents=for_agents),
        ]

    def _metrics(self, gate: Gate) -> list[Route]:
        if not self.installation.settings.metrics:
            return []
        from mailmcp.web.metrics import Metrics  # Most replicas need not load it.

        metrics = Metrics(self.installation.db)
        gate.observers.append(metrics.observe)
        return [Route("/metrics", metrics.show)]

    async def _health(self, request: Request) -> Response:
        if self.installation.draining.is_set():
            return JSONResponse({"status": "draining"}, 503)
        try:
            await self.installation.db.read(people.several)  # Any short read would do.
        except StorageUnavailable:
            return JSONResponse({"status": "the database is unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def _hand_over(self) -> None:
        await self.installation.draining.wait()
        await self.supervisor.hand_over()

    async def _prune(self) -> None:
        while True:
            await asyncio.sleep(FIRST_PRUNE_SECONDS)
            await asyncio.to_thread(backup_files.delete_old, self.installation.settings)
            with contextlib.suppress(StorageUnavailable):
                for prune in PRUNING:
                    await self.installation.db.write(prune)
            await asyncio.sleep(PRUNE_SECONDS)

    async def _scrub(self) -> None:
        while True:
            began = time.monotonic()
            with contextlib.suppress(StorageUnavailable):
                await self.installation.db.scrub()
            await asyncio.sleep(SCRUB_SECONDS + SCRUB_REST * (time.monotonic() - began))


class _Http(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self._stop = stop

    def capture_signals(self) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        # uvicorn would raise the signal again on its way out, before the workers have finished.
        return contextlib.nullcontext()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()


async def _admitted_caller(context: Context) -> Caller:
    assert context.request
    caller: Caller = context.request.scope["call"].caller
    return caller
