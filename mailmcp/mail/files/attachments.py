"""Attached files: their exact bytes, and their text and pictures a page at a time."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from pydantic import Field, PrivateAttr

from mailmcp.errors import NotFound
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.results import PAGE_BYTES, Outside, cut, fitting, json_size
from mailmcp.mime.documents.document import MAX_FILE_BYTES, MAX_TEXT, TOO_LARGE, Picture
from mailmcp.mime.message.content import Attachment, File, Notice
from mailmcp.parsers import files
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror import messages
from mailmcp.store.mirror.messages import Message
from mailmcp.worker import large_mail, originals
from mailmcp.worker.actions.original import section_of

WARNING_BYTES = 2000
# A cursor holds a portion and an offset in it as one number. No portion is this long.
_STRIDE = 5 * MAX_TEXT


class AttachmentPage(Outside):
    name: str
    type: str
    size: int
    uri: str = Field(description="The resource that holds the exact bytes.")
    warnings: list[Notice]
    scanned_pages: list[int] | None = Field(description="The pages that this result's images show.")
    text: str = ""
    next_cursor: str | None = None
    _pictures: Sequence[Picture] = PrivateAttr(())

    def pictures(self) -> Sequence[Picture]:
        return self._pictures


@needs(READ)
async def read_attachment(caller: Caller, attachment: str, cursor: str | None = None) -> AttachmentPage:
    message, listed = await find_attachment(caller, attachment)
    handle = message.attachments[listed.part]
    cursors = caller.cursors("read_attachment", handle)
    # Text and scanned pages advance side by side, until the portion has no more of either.
    position, first_scan = cursors.read(cursor, [0, 0])
    portion, start = divmod(position, _STRIDE)

    document, size = TOO_LARGE, listed.size
    if size <= MAX_FILE_BYTES:
        async with _room_for(message, listed):
            file = await file_of(caller, message, listed.part)
            document, size = await files.read(file, first_scan, portion), len(file.data)

    page = AttachmentPage(
        name=listed.name,
        type=listed.type,
        size=size,
        uri=f"mail://attachment/{handle}",
        warnings=fitting(document.warnings, WARNING_BYTES),
        scanned_pages=[picture.page for picture in document.pictures if picture.page] or None,
    )
    page._pictures = document.pictures
    page.text, more_text = cut(document.text, start, PAGE_BYTES - json_size(page))
    next_scan = first_scan + len(page.scanned_pages or ())
    if more_text is not None or next_scan < document.scans:
        page.next_cursor = cursors.write([position + len(page.text), next_scan])
    elif document.continues:
        page.next_cursor = cursors.write([(portion + 1) * _STRIDE, 0])
    return page


@needs(READ)
async def attached_file(caller: Caller, handle: str, held: AsyncExitStack) -> tuple[Message, File]:
    """An attachment's message, and its exact bytes. Other large files wait until `held` is closed."""
    message, listed = await find_attachment(caller, handle)
    await held.enter_async_context(_room_for(message, listed))
    return message, await file_of(caller, message, listed.part)


async def file_of(caller: Caller, message: Message, part: str) -> File:
    """One part of a message that was read through the caller's view."""
    raw = await originals.fetch(caller.db, caller.mailbox_by_id(message.mailbox_id), message.id, part)
    return await files.take_out(raw, part)


async def find_attachment(caller: Caller, handle: str) -> tuple[Message, Attachment]:
    caller.require(READ)
    if found := await caller.db.read(messages.with_attachment, caller.view, handle):
        message, part = found
        for listed in message.content.attachments:
            if listed.part == part:
                caller.shown.add(message.handle, "file")
                return message, listed
    raise NotFound(
        "There is no such attachment.", agent="Call read_message, and pass an `attachment` from it."
    )


def _room_for(message: Message, listed: Attachment) -> AbstractAsyncContextManager[None]:
    return large_mail.turn(fetched_size(message, listed))


def fetched_size(message: Message, listed: Attachment) -> int:
    """The size of what `file_of` reads for this file: it, and any that are packed with it."""
    section = section_of(listed.part)
    return sum(each.size for each in message.content.attachments if section_of(each.part) == section)
