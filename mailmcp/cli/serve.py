"""`mailmcp serve`: one replica, or several that share a port."""

import asyncio
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Annotated

import typer
import uvloop

from mailmcp.admin import first_password
from mailmcp.cli import running
from mailmcp.cli.terminal import warn
from mailmcp.errors import MailError
from mailmcp.settings import DEFAULT_PORT, Settings, load_settings
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.installation import Installation, open_installation
from mailmcp.worker.sync import parsing

# Time for a proxy's health check to see a 503, before the port closes.
LAME_DUCK_SECONDS = 2


def command(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many processes share the port.")] = 1,
) -> None:
    """Run the server. An empty data folder is set up first."""
    given = load_settings()
    listener = running.listen_on(host, port)
    settings = running.served_at(given, listener)
    # A server with a public URL stands behind a proxy.
    lame_duck = LAME_DUCK_SECONDS if given.public_url else 0
    if workers == 1:
        uvloop.run(_serve(settings, listener, lame_duck, alone=True))
    else:
        asyncio.run(set_up(settings))
        _keep_processes(workers, settings, listener, lame_duck)


async def set_up(settings: Settings) -> None:
    async with open_installation(settings) as installation:
        await _greet(installation)


async def _greet(installation: Installation) -> None:
    """Print the two addresses, and the next step of the set-up."""
    url = installation.settings.public_url
    warn(f"mailmcp is serving {url}/mcp for agents. The owner's pages are at {url}/")
    if link := await first_password.link(installation):
        offer = f"To set up in a browser, choose the owner's password here. The link works once:\n  {link}"
        # Whoever reads the link can become the owner, and Ubuntu's first user reads the journal without sudo.
        warn("No password is set yet. Run `mailmcp password`." if _prints_to_journal() else offer)
    if not await installation.db.read(mailboxes.every):
        warn("Next, add a mailbox on the pages, or in another terminal: mailmcp mailbox add you@example.com")
    if not await installation.db.read(grants.agents):
        warn(f"To connect an agent, open {url}/agents/connect or run: mailmcp connect claude-code")


def _prints_to_journal() -> bool:
    """Whether standard error is systemd's journal, by the test that systemd.exec(5) gives."""
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


async def _serve(settings: Settings, listener: socket.socket, lame_duck: int, alone: bool = False) -> None:
    running.tune_process()
    running.start_logging()
    async with open_installation(settings) as installation:
        connected = await installation.db.read(mailboxes.every)
        if alone and connected:
            parsing.start_parser()  # on another core, while this one imports
        replica = running.new_replica(installation)
        if alone:
            await _greet(installation)
        if parent := multiprocessing.parent_process():
            _drain_when_orphaned(replica.drain, parent.sentinel)
        await running.serve_until_signalled(replica, listener, lame_duck)


def _drain_when_orphaned(drain: Callable[[], None], parent_sentinel: int) -> None:
    """Stop when the parent process dies, or this one would keep the port from the next server."""
    loop = asyncio.get_running_loop()

    def orphaned() -> None:
        loop.remove_reader(parent_sentinel)
        drain()

    loop.add_reader(parent_sentinel, orphaned)


def _child(settings: Settings, listener: socket.socket, lame_duck: int) -> None:
    try:
        uvloop.run(_serve(settings, listener, lame_duck))
    except MailError as error:
        warn(error.problem.text("terminal"))


def _keep_processes(count: int, settings: Settings, listener: socket.socket, lame_duck: int) -> None:
    """Replace any process that dies, until a signal asks all to drain."""
    processes: list[BaseProcess] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while True:
            while len(processes) < count:
                spawning = multiprocessing.get_context("spawn")
                process = spawning.Process(target=_child, args=(settings, listener, lame_duck))
                process.start()
                processes.append(process)
            multiprocessing.connection.wait([process.sentinel for process in processes])
            time.sleep(1)
            processes = [process for process in processes if process.is_alive()]
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        listener.close()
        for running_process in processes:
            running_process.terminate()
        for running_process in processes:
            running_process.join()
