"""Takes an attached file out of its mail, and reads it in a process of its own."""

import asyncio
import hashlib
import time

from mailmcp.mime.documents.document import MAX_FILE_BYTES, TOO_LARGE, Document, is_pdf, unreadable
from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import File
from mailmcp.mime.message.reader import extract
from mailmcp.parsers import runner

REMEMBERED = 4

_TOO_SLOW = unreadable("too_large", "Reading the file took too long, and was stopped.")
_CRASHED = unreadable("too_large", "The file is damaged, or reading it needs more memory than is allowed.")

# Paging through a long file reads each portion once. The key is the content, so only a caller who holds
# the bytes gets their text, and it cannot be stale.
_recent: dict[tuple[str, str, bytes, int, int], Document] = {}


async def take_out(raw: bytes, part: str) -> File:
    """The file that an Attachment's `part` names. Raises Stopped if unpacking it goes past a limit."""
    if "/" in part:  # It is inside a container, such as winmail.dat.
        return await runner.messages.run(extract, raw, part)
    # Cutting out a part takes one bounded pass, and a process would hold several more copies of a large mail.
    return await asyncio.to_thread(extract, raw, part)


async def read(file: File, first_scan: int = 0, portion: int = 0) -> Document:
    """One portion of the file's text and pictures, or a warning about a limit."""
    if len(file.data) > MAX_FILE_BYTES:
        return TOO_LARGE
    digest = await asyncio.to_thread(hashlib.sha256, file.data)
    key = (file.name, file.type, digest.digest(), first_scan, portion)
    if key in _recent:
        return _recent[key]
    document = await _run(file, first_scan, portion, background=False)
    if document.text:
        _recent[key] = document
        if len(_recent) > REMEMBERED:
            del _recent[next(iter(_recent))]
    return document


async def start_of_text(file: File, length: int) -> str:
    """The file's first characters, read in the background. No portion starts after the time for one file."""
    deadline = time.monotonic() + runner.SECONDS
    text, portion, continues = "", 0, len(file.data) <= MAX_FILE_BYTES
    while continues and len(text) < length and time.monotonic() < deadline:
        document = await _run(file, None, portion, background=True)
        text, portion, continues = text + document.text, portion + 1, document.continues
    return text[:length]


async def _run(file: File, first_scan: int | None, portion: int, *, background: bool) -> Document:
    try:
        return await runner.files.run(
            read_document, file, first_scan, portion, background=background, pdf=is_pdf(file)
        )
    except runner.TooSlow:
        return _TOO_SLOW
    except runner.Crashed:
        return _CRASHED
