"""The files of a draft: taken from mail by handle, or made by the agent. Never from a path or a URL."""

import asyncio
import binascii
import mimetypes
import re
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from mailmcp import handles
from mailmcp.errors import Invalid
from mailmcp.mail.attachments import find_attachment
from mailmcp.mail.caller import Caller
from mailmcp.mime.message.content import Content, File
from mailmcp.mime.message.parts import MESSAGE_TYPES
from mailmcp.mime.message.reader import extract
from mailmcp.mime.safety.invisible_characters import clean_line
from mailmcp.store.mirror.messages import Message
from mailmcp.store.outbox.draft_content import DraftFile, digest, sources_named
from mailmcp.worker import originals

MAX_FILES = 200
MAX_BYTES = 50_000_000  # of all files together


class FileArgument(BaseModel):
    model_config = ConfigDict(extra="forbid")

    attachment: str | None = None
    name: str | None = None
    text: str | None = None
    base64: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = [each for each in (self.attachment, self.text, self.base64) if each is not None]
        if not sources or sum(map(bool, sources)) > 1 or not (self.attachment or (self.name or "").strip()):
            raise ValueError("give {attachment}, {name, text} or {name, base64}")
        return self


class FileCollector:
    """Collects the bytes of one call's files, within the limits."""

    def __init__(self, caller: Caller) -> None:
        self.data: dict[str, bytes] = {}  # by digest
        self.inherited: set[int] = set()
        self._caller = caller
        self._original: tuple[int, bytes] | None = None

    async def given(self, listed: Sequence[FileArgument], kept: Sequence[DraftFile] = ()) -> list[DraftFile]:
        """`kept` are the files that the draft has now, which their handles name too."""
        _check(len(listed), 0)
        own = {file.handle: file for file in kept}
        found: list[DraftFile] = []
        for each in listed:
            if not each.attachment:
                file = await self.add(await asyncio.to_thread(_made, each))
            else:
                file = own.get(handles.tidy(each.attachment)) or await self._from_mail(each.attachment)
                file = file.model_copy(update={"name": _file_name(each.name or "") or file.name})
            # A file that the draft already has keeps its handle, so a repeated update changes nothing.
            same = (old for old in kept if (old.name, old.digest) == (file.name, file.digest))
            found.append(next(same, file))
            check(found)
        return found

    async def all_of(self, message: Message, content: Content) -> list[DraftFile]:
        # An attached mail's own files are listed beside it, and travel inside it.
        mails = [file.part for file in content.attachments if file.type in MESSAGE_TYPES]
        inside = tuple(part + mark for part in mails for mark in "./")
        listed = [file for file in content.attachments if not file.part.startswith(inside)]
        _check(len(listed), sum(file.size for file in listed) * 3 // 4)  # a size may be that of the base64
        return [await self._part(message, file.part) for file in listed]

    async def original(self, message: Message) -> bytes:
        if self._original is None or self._original[0] != message.id:
            mailbox = self._caller.mailbox_by_id(message.mailbox_id)
            self._original = message.id, await originals.fetch(self._caller.db, mailbox, message.id)
        return self._original[1]

    async def add(self, file: File, handle: str = "", source: int | None = None) -> DraftFile:
        key = await asyncio.to_thread(digest, file.data)
        self.data[key] = file.data
        _check(len(self.data), sum(map(len, self.data.values())))
        return DraftFile(
            handle=handle or handles.mint("att"),
            name=_file_name(file.name) or "attachment",
            type=file.type,
            size=len(file.data),
            digest=key,
            source=source,
        )

    def draw_on(self, message: Message) -> None:
        self.inherited |= sources_named(message.content.message_id) & set(self._caller.view.mailbox_ids)

    def release(self) -> None:
        """Call once the bytes are stored: the worker is about to hold its own copies."""
        self.data.clear()
        self._original = None

    async def _from_mail(self, handle: str) -> DraftFile:
        message, listed = await find_attachment(self._caller, handle)
        self.draw_on(message)
        return await self._part(message, listed.part)

    async def _part(self, message: Message, part: str) -> DraftFile:
        file = await asyncio.to_thread(extract, await self.original(message), part)
        return await self.add(file, message.attachments.get(part, ""), message.mailbox_id)


def check(files: Sequence[DraftFile]) -> None:
    _check(len(files), sum(file.size for file in files))


def _check(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_BYTES:
        raise Invalid(
            f"A draft holds at most {MAX_FILES} files, of {MAX_BYTES // 1_000_000} MB together. "
            "Give fewer or smaller `attachments`."
        )


def _made(given: FileArgument) -> File:
    name = _file_name(given.name or "")
    # Python's own table, which is the same on every machine. "a.tar.gz" is gzip, and not tar.
    kind, packing = mimetypes.MimeTypes().guess_type(f"file.{name.rpartition('.')[2]}")
    kind = None if packing else kind
    if not given.base64:
        return File(name, kind or "text/plain", (given.text or "").encode(errors="replace"))
    # Text that needs none of these repairs is not copied.
    text = "".join(given.base64.split()).replace("-", "+").replace("_", "/")
    text = re.sub(r"\Adata:[^,]{0,200};base64,", "", text)
    try:
        data = binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        raise Invalid(f"The `base64` of {name!r} is not base64. For plain text, use `text`.") from None
    return File(name, kind or "application/octet-stream", data)


def _file_name(typed: str) -> str:
    name = re.sub(r"[/\\]", "_", clean_line(typed))
    return name if len(name) <= 255 else name[:240] + name[-15:]
