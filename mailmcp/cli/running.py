"""What the commands that run a replica share: the log, the socket, and stopping on a signal."""

import asyncio
import ctypes
import gc
import logging
import platform
import resource
import signal
import socket
import traceback
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic
from pydantic import BaseModel, TypeAdapter

from mailmcp.cli.terminal import printable
from mailmcp.errors import Invalid
from mailmcp.settings import Settings
from mailmcp.store.installation import Installation

if TYPE_CHECKING:
    from mailmcp.app import Replica

T = TypeVar("T")

M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record)).replace("\n", " ")

    def formatException(self, ei: Any) -> str:
        """Return where it failed, without the exception's text, which may quote mail or a secret."""
        error = ei[1]
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return "".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__


class _DeferredAdapter(TypeAdapter[T]):  # type: ignore[misc]
    """Builds its validator on first use. Should pydantic rename the attribute, only the start gets slower."""

    _defer_build = True


def new_replica(installation: Installation) -> "Replica":
    """Import the MCP SDK and the rest of the server, which is half of the start, and make a replica."""
    gc.disable()  # as in `main`
    # The SDK defines hundreds of models, for clients and for each protocol version. A server builds few.
    BaseModel.model_config["defer_build"] = True
    vars(pydantic)["TypeAdapter"] = _DeferredAdapter
    import_module("mcp")
    vars(pydantic)["TypeAdapter"] = TypeAdapter
    del BaseModel.model_config["defer_build"]
    from mailmcp.app import Replica

    gc.freeze()
    gc.enable()
    return Replica(installation)


def start_logging() -> None:
    # Each call writes a line, which names no source file, thread or process. See "Optimization" in the HOWTO.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("mailmcp").setLevel(logging.INFO)


def listen_on(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise Invalid(
            f"Cannot listen on {host} port {port}: {reason}. Choose another --host or --port."
        ) from None


def served_at(settings: Settings, listener: socket.socket) -> Settings:
    """Return the settings with the listener's address as the public URL, unless one is set."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return settings.model_copy(update={"public_url": settings.public_url or f"http://{host}:{port}"})


async def serve_until_signalled(replica: "Replica", listener: socket.socket, lame_duck: int = 0) -> None:
    loop = asyncio.get_running_loop()

    def interrupt() -> None:
        replica.drain()
        # A second Ctrl-C stops at once.
        loop.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    loop.add_signal_handler(signal.SIGINT, interrupt)
    loop.add_signal_handler(signal.SIGTERM, replica.drain)
    await replica.serve(listener, lame_duck)


def tune_process() -> None:
    """Raise the limit on open files, and tune memory. Call it before the first thread starts."""
    gc.set_threshold(10_000)  # A batch of mail is many objects and no garbage.
    # Each listen stream is an open file, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    if platform.libc_ver()[0] == "glibc":
        # glibc would keep a heap for each thread, and learn to keep freed buffers of up to 32 MB.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**20)
