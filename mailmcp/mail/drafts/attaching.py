"""The files of a draft: taken from mail by handle, made by the agent, uploaded or local. Never from a URL."""

import asyncio
import binascii
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from mailmcp import handles
from mailmcp.errors import Invalid
from mailmcp.mail.caller import Caller
from mailmcp.mail.files.attachments import fetched_size, file_of, find_attachment
from mailmcp.mail.files.moving import local_file, uploaded_file
from mailmcp.mail.reading import find_message
from mailmcp.mime.compose.serialize import without_bcc
from mailmcp.mime.message.content import Content, File
from mailmcp.mime.message.file_names import given_name, type_by_name
from mailmcp.mime.message.parts import MESSAGE_TYPES
from mailmcp.parsers.files import take_out
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror.messages import Message
from mailmcp.store.outbox.draft_content import DraftFile, digest, sources_named
from mailmcp.worker import large_mail, originals

MAX_FILES = 200
MAX_BYTES = 50_000_000  # of all files together


class FileArgument(BaseModel):
    model_config = ConfigDict(extra="forbid")

    attachment: str | None = None
    message: str | None = None
    upload: str | None = None
    path: str | None = None
    name: str | None = None
    text: str | None = None
    base64: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        named = (self.attachment, self.message, self.upload, self.path)
        sources = [each for each in (*named, self.text, self.base64) if each is not None]
        if not sources or sum(map(bool, sources)) > 1 or not (any(named) or (self.name or "").strip()):
            raise ValueError("give {attachment}, {message}, {upload}, {path}, {name, text} or {name, base64}")
        return self

    @property
    def is_mail(self) -> bool:
        """Whether it is taken from mail."""
        return bool(self.attachment or self.message)


class FileCollector:
    """Collects the bytes of one call's files, within the limits, and frees them at the end of its block."""

    def __init__(self, caller: Caller) -> None:
        self.data: dict[str, bytes] = {}  # by digest
        self.inherited: set[int] = set()
        self._caller = caller
        self._turn = AsyncExitStack()
        self._bytes_read = 0
        self._sizes: dict[str, int] = {}
        self._original: tuple[int, bytes] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        # The worker is about to hold its own copies.
        self.data.clear()
        self._original = None
        await self._turn.aclose()

    async def given(self, listed: Sequence[FileArgument], kept: Sequence[DraftFile] = ()) -> list[DraftFile]:
        """Collect the files that a call lists. `kept` are the draft's own, which their handles name too."""
        _check(len(listed), 0)
        own = {file.handle: file for file in kept}
        found: list[DraftFile] = []
        for each in listed:
            if each.message:
                file = await self._whole_message(each.message)
            elif each.attachment:
                file = own.get(handles.tidy(each.attachment)) or await self._from_mail(each.attachment)
            elif each.upload:
                file = await self.add(
                    await uploaded_file(self._caller, each.upload, self._make_room_for_file)
                )
            elif each.path:
                file = await self.add(await local_file(self._caller, each.path, self._make_room_for_file))
            else:
                file = await self.add(await asyncio.to_thread(_made, each))
            file = file.model_copy(update={"name": given_name(each.name or "") or file.name})
            # A file that the draft already has keeps its handle, so a repeated update changes nothing.
            same = (old for old in kept if (old.name, old.digest) == (file.name, file.digest))
            found.append(next(same, file))
            check(found)
        return found

    async def all_of(self, message: Message, content: Content) -> list[DraftFile]:
        """Collect every file of a message."""
        # An attached mail's own files are listed beside it, and travel inside it.
        mails = [file.part for file in content.attachments if file.type in MESSAGE_TYPES]
        inside = tuple(part + mark for part in mails for mark in "./")
        listed = [file for file in content.attachments if not file.part.startswith(inside)]
        _check(len(listed), sum(file.size for file in listed) * 3 // 4)  # a size may be that of the base64
        return [await self.part(message, file.part) for file in listed]

    async def part(self, message: Message, part: str) -> DraftFile:
        file = await take_out(await self.original(message), part)
        return await self._add_part(message, part, file)

    async def original(self, message: Message) -> bytes:
        """The whole message's bytes. The last one is kept, since its parts are read one by one."""
        if self._original is None or self._original[0] != message.id:
            self._original = None
            await self._make_room(sum(file.size for file in message.content.attachments))
            mailbox = self._caller.mailbox_by_id(message.mailbox_id)
            self._original = message.id, await originals.fetch(self._caller.db, mailbox, message.id)
        return self._original[1]

    async def add(
        self, file: File, handle: str = "", source: int | None = None, counted: bool = True
    ) -> DraftFile:
        """Keep a file's bytes. Only attachments are `counted` against the limits."""
        key = await asyncio.to_thread(digest, file.data)
        self.data[key] = file.data
        self._sizes[key] = len(file.data) if counted else 0
        _check(sum(map(bool, self._sizes.values())), sum(self._sizes.values()))
        return DraftFile(
            handle=handle or handles.mint("att"),
            name=given_name(file.name) or "attachment",
            type=file.type,
            size=len(file.data),
            digest=key,
            source=source,
        )

    def inherit_sources(self, message: Message) -> None:
        """Note the mailboxes whose mail is in this message, if we wrote it."""
        named = sources_named(message.content.message_id) | sources_named(message.content.replaced_id)
        self.inherited |= named & set(self._caller.view.mailbox_ids)

    async def _make_room(self, more: int) -> None:
        """Count `more` bytes as read. Once they add up to a large mail, wait until no other is in memory."""
        if self._bytes_read <= large_mail.LARGE_BYTES:
            await self._turn.enter_async_context(large_mail.turn(self._bytes_read + more))
        self._bytes_read += more

    async def _make_room_for_file(self, size: int) -> None:
        _check(1, size)
        await self._make_room(size)

    async def _from_mail(self, handle: str) -> DraftFile:
        message, listed = await find_attachment(self._caller, handle)
        self._caller.shown.add(message.handle, "forwarded")
        self.inherit_sources(message)
        await self._make_room(fetched_size(message, listed))
        return await self._add_part(message, listed.part, await file_of(self._caller, message, listed.part))

    async def _add_part(self, message: Message, part: str, file: File) -> DraftFile:
        added = await self.add(file, message.attachments.get(part, ""), message.mailbox_id)
        return added.model_copy(update={"part": part})

    async def _whole_message(self, handle: str) -> DraftFile:
        self._caller.require(READ)
        message = await find_message(self._caller, handle)
        self._caller.shown.add(message.handle, "forwarded")
        self.inherit_sources(message)
        # The copy in Sent names the Bcc recipients, whom the others were not to know.
        data = await asyncio.to_thread(without_bcc, await self.original(message))
        name = f"{message.content.subject[:100] or 'message'}.eml"
        return await self.add(File(name, "message/rfc822", data), source=message.mailbox_id)


def check(files: Sequence[DraftFile]) -> None:
    _check(len(files), sum(file.size for file in files))


def _check(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_BYTES:
        raise Invalid(
            f"A draft holds at most {MAX_FILES} files, of {MAX_BYTES // 1_000_000} MB together. "
            "Give fewer or smaller `attachments`."
        )


def _made(given: FileArgument) -> File:
    name = given_name(given.name or "")
    kind = type_by_name(name)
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
