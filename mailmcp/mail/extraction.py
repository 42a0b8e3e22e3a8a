"""Reads each attached file in a process of its own, so that no file can stall or exhaust a replica."""

import asyncio
import base64
import hashlib
import json
import math
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

from mailmcp.errors import Unavailable
from mailmcp.mime.documents.document import MAX_FILE_BYTES, TOO_LARGE, Document, Picture, unreadable
from mailmcp.mime.message.content import File, Notice

SECONDS = 30
MEMORY = 1 << 30
AT_ONCE = 2
WAIT_SECONDS = 60
REMEMBERED = 4
LARGE_MAIL = 5_000_000

_TOO_SLOW = unreadable("too_large", "Reading the file took too long, and was stopped.")
_CRASHED = unreadable("too_large", "The file is damaged, or reading it needs more memory than is allowed.")


class Extraction:
    def __init__(self, seconds: float = SECONDS, memory: int = MEMORY, at_once: int = AT_ONCE) -> None:
        self._seconds = seconds
        self._memory = memory
        self._slots = asyncio.Semaphore(at_once)
        self._large = asyncio.Semaphore(1)
        # Paging through a long file reads it once. The key is the content, so only a caller who holds
        # the bytes gets their text, and it cannot be stale.
        self._recent: dict[tuple[str, str, bytes, int], Document] = {}

    def room_for(self, size: int) -> AbstractAsyncContextManager[None]:
        """Held from before a message is fetched, so that only one large one is in memory at a time."""
        return _turn(self._large) if size > LARGE_MAIL else nullcontext()

    async def read(self, file: File, first_scan: int = 0) -> Document:
        """What `read_document` gives, or a warning about a cap. Cancelling ends the process."""
        if len(file.data) > MAX_FILE_BYTES:
            return TOO_LARGE
        digest = await asyncio.to_thread(hashlib.sha256, file.data)
        key = (file.name, file.type, digest.digest(), first_scan)
        if key in self._recent:
            return self._recent[key]
        async with _turn(self._slots):
            document = await self._run(file, first_scan)
        if document.text:
            self._recent = dict([*self._recent.items(), (key, document)][-REMEMBERED:])
        return document

    async def _run(self, file: File, first_scan: int) -> Document:
        request = {
            "name": file.name,
            "type": file.type,
            "first_scan": first_scan,
            "memory": self._memory,
            "seconds": math.ceil(self._seconds) + 1,
        }
        # Our environment holds the secret key and the database's password, so the process gets none of it.
        environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        command = (sys.executable, "-P", "-m", "mailmcp.mail.extractor")
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, start_new_session=True
        )
        try:
            assert process.stdin
            process.stdin.write(json.dumps(request).encode() + b"\n")
            async with asyncio.timeout(self._seconds):
                output, _ = await process.communicate(file.data)
        except TimeoutError:
            return _TOO_SLOW
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        return _CRASHED if process.returncode else _document(output)


@asynccontextmanager
async def _turn(slots: asyncio.Semaphore) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            await slots.acquire()
    except TimeoutError:
        raise Unavailable("Too many files are being read now. Try again soon.") from None
    try:
        yield
    finally:
        slots.release()


def _document(output: bytes) -> Document:
    # JSON and not pickle: what comes from that process is only ever data.
    fields = json.loads(output)
    return Document(
        fields["text"],
        [Picture(each["type"], base64.b64decode(each["data"]), each["page"]) for each in fields["pictures"]],
        fields["scans"],
        [Notice(**each) for each in fields["warnings"]],
    )
