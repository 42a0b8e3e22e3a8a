"""Reads messages and conversations, with quoted history folded. Nothing here marks mail as read."""

import asyncio
import contextlib
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from mailmcp.errors import Invalid, MailError, NotFound, Refused
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.files import beginnings
from mailmcp.mail.message_page import MessagePage, page_of, url_of
from mailmcp.mail.results import PAGE_BYTES, Outside, fitting, json_size
from mailmcp.mime.message import long_links
from mailmcp.mime.message.bulk import is_bulk
from mailmcp.mime.message.content import Content, Notice
from mailmcp.mime.message.folding import Original, shown_length
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror import codes, earlier
from mailmcp.store.mirror import messages as mirrored
from mailmcp.store.mirror.messages import Message
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs

# One long message must not crowd the rest of its thread off the page.
BYTES_IN_THREAD = 16_000
THREAD_PAGE = 100
MAX_MESSAGES = 50
# Rather than shorten a message below this, read_messages leaves it for the next page.
FEWEST_CHARS = 100
# The same with `files`, where a bill's total comes last.
FEWEST_FILE_CHARS = 4000
FILES_AT_ONCE = 4  # messages
FILE_SECONDS = 30  # after which the rest are left for the next page, since a host waits for a minute

_NO_MESSAGE = "There is no such message. Call search_messages, and pass a `message` from its results."

FARTHEST = 100  # how many messages back the one that was answered is looked for
NEAREST = 3  # so many are compared whatever the headers say
MAX_ORIGINALS = 6
MAX_COMPARED = 2_000_000  # characters of all originals
_QUICK = 30_000  # characters that take less time to compare than a change of threads
_BATCH = 16


class ReadMessage(MessagePage, Outside):
    pass


class Messages(Outside):
    messages: list[MessagePage]
    not_found: list[str] | None = None
    next_cursor: str | None = Field(None, description="For the messages that did not fit.")


class Thread(Outside):
    thread: str
    url: str | None = Field(description="Each message's page, with its handle for {message}.")
    messages: list[MessagePage]
    next_page: str | None = None
    next_cursor: str | None = None

    def as_text(self) -> str:
        return self._text_of_list("messages")


async def find_message(caller: Caller, handle: str, *, even_withheld: bool = False) -> Message:
    """Return a message by its handle. A withheld one is refused, unless `even_withheld` is set."""
    message = await caller.db.look_up(mirrored.get, caller.view, handle)
    if message is None and handle.strip().lower().startswith("thr_"):
        raise NotFound(
            "That is a thread, not a message.", agent="Call read_thread, and pass its last `message`."
        )
    if message is None:
        raise NotFound(_NO_MESSAGE)
    if message.withheld and not even_withheld:
        raise Refused(f"That message cannot be used. {codes.REASON}")
    if not even_withheld:
        caller.shown.add(message.handle, "used")
    return message


async def find_thread(caller: Caller, handle: str) -> tuple[str, int]:
    """The thread's handle after any merges, and its mailbox's id."""
    found = await caller.db.read(mirrored.current_thread, caller.view, handle)
    if found is None:
        raise NotFound(
            "There is no such thread.", agent="Call search_messages, and pass a `thread` from its results."
        )
    return found


@needs(READ)
async def read_message(
    caller: Caller, message: str, full: bool = False, cursor: str | None = None
) -> ReadMessage:
    found = await with_text(caller, await find_message(caller, message, even_withheld=True))
    start = caller.cursors("read_message", found.handle, full).read(cursor, [0, 0])
    found = found if full else _with_short_links(found)
    text = found.content.text if full else await Folding(caller).shown_text(found)
    return page_of(ReadMessage, caller, found, text, PAGE_BYTES, start, full)


@needs(READ)
async def read_messages(
    caller: Caller,
    messages: Sequence[str] | None,
    chars: int | None = None,
    files: bool = False,
    cursor: str | None = None,
) -> Messages:
    """The messages in the order asked, each cut to `chars`, or else to an even share of the page."""
    wanted = list(dict.fromkeys(handle.strip().lower()[:40] for handle in messages or ()))
    if not 0 < len(wanted) <= MAX_MESSAGES:
        raise Invalid(f"Pass 1 to {MAX_MESSAGES} handles in `messages`. Call again for any more.")
    cursors = caller.cursors("read_messages", wanted)
    left = wanted[cursors.read(cursor, 0) :]
    found = await caller.db.read(mirrored.by_handles, caller.view, left)
    if not found and not cursor:
        raise NotFound(_NO_MESSAGE)
    read = await asyncio.gather(*(with_text(caller, found[handle]) for handle in left if handle in found))
    read, folding = list(map(_with_short_links, read)), Folding(caller)
    texts = [await folding.shown_text(message) for message in read]
    missing = [handle for handle in left if handle not in found]
    room = PAGE_BYTES - json_size(missing)
    if files:
        pages = await _with_files(caller, read, texts, chars, room)
    else:
        pages = await asyncio.to_thread(_shortened, caller, read, texts, chars, room)
    result = Messages(messages=pages)
    if len(pages) < len(read):
        following = read[len(pages)].handle
        result.next_cursor, left = cursors.write(wanted.index(following)), left[: left.index(following)]
    result.not_found = [handle for handle in left if handle not in found] or None
    return result


async def _with_files(
    caller: Caller, read: Sequence[Message], texts: Sequence[str], chars: int | None, room: int
) -> list[MessagePage]:
    """As many of the messages as fit in `room` bytes, with their files' text. Few files are read in vain."""
    length = chars or max(FEWEST_FILE_CHARS, room // max(len(read), 1))
    pages: list[MessagePage] = []
    deadline = time.monotonic() + FILE_SECONDS
    for start in range(0, len(read), FILES_AT_ONCE):
        some = read[start : start + FILES_AT_ONCE]
        own = await asyncio.gather(*(beginnings.of(caller, message) for message in some))
        pages += [
            page_of(MessagePage, caller, message, text, room, chars=length, file_texts=file_texts)
            for message, text, file_texts in zip(some, texts[start:], own, strict=False)
        ]
        if json_size(pages) >= room or time.monotonic() > deadline:
            break
    shown = fitting(pages, room)
    for unseen in pages[len(shown) :]:
        caller.shown.pop(unseen.message, None)
    return shown


def _shortened(
    caller: Caller, read: Sequence[Message], texts: Sequence[str], chars: int | None, room: int
) -> list[MessagePage]:
    """As many of the messages as fit in `room` bytes. Without `chars`, the longest are cut until all do."""

    def pages_at(length: int, count: int) -> list[MessagePage]:
        pairs = zip(read[:count], texts, strict=False)
        return [page_of(MessagePage, caller, message, text, room, chars=length) for message, text in pairs]

    pages = fitting(pages_at(chars or FEWEST_CHARS, len(read)), room)
    if chars or len(pages) < len(read):
        return pages
    # Each text is longer by the same number of characters, or whole.
    spare = room - sum(json_size(page) + 1 for page in pages)

    def too_long(length: int) -> bool:
        return sum(json_size(text[FEWEST_CHARS:length]) - 2 for text in texts) > spare

    length = bisect_left(range(room), True, lo=FEWEST_CHARS, key=too_long) - 1
    return fitting(pages_at(max(length, FEWEST_CHARS), len(read)), room)


@needs(READ)
async def read_thread(caller: Caller, thread: str, cursor: str | None = None) -> Thread:
    current, _ = await find_thread(caller, thread)
    cursors = caller.cursors("read_thread", thread.strip().lower())
    below = cursors.read(cursor)
    ids = await caller.db.read(mirrored.thread_ids, caller.view, current)
    left = [number for number in ids if below is None or number < below]

    shown: list[Message] = []
    pages: list[MessagePage] = []
    room, folding = PAGE_BYTES, Folding(caller)
    for message in await caller.db.read(mirrored.by_ids, caller.view, left[:THREAD_PAGE]):
        if not any(_adds_nothing(message, other) for other in shown):
            whole = _with_short_links(await with_text(caller, message))
            page = page_of(MessagePage, caller, whole, await folding.shown_text(whole), BYTES_IN_THREAD)
            page.url = page.message_id = None  # They would add a third to a short message.
            room -= json_size(page) + 1
            if room < 0 and pages:
                break
            # The copy that a list sent back holds all of the one in Sent, and a footer.
            kept = [index for index, other in enumerate(shown) if not _adds_nothing(other, message)]
            shown, pages = [*(shown[i] for i in kept), message], [*(pages[i] for i in kept), page]
        below = message.id

    result = Thread(thread=current, url=url_of(caller, "{message}"), messages=pages[::-1])
    if pages and (earlier := sum(number < below for number in left)):
        result.next_page = f"{earlier} earlier, from before {pages[-1].date}"
        result.next_cursor = cursors.write(below)
    return result


def _adds_nothing(copy: Message, message: Message) -> bool:
    """Whether `copy` is the same mail with nothing more in it. Anyone can reuse a Message-ID alone."""
    one, other = copy.content, message.content
    return (
        bool(one.message_id)
        and (one.message_id, one.sender, one.date) == (other.message_id, other.sender, other.date)
        and other.text.startswith(one.text.rstrip())
        and {file.name for file in one.attachments} <= {file.name for file in other.attachments}
    )


def _with_short_links(message: Message) -> Message:
    """Bulk mail without its tracking links, which would fill the page. A reply to a list keeps its links."""
    content = message.content
    if not is_bulk(content) or content.references:
        return message
    text = long_links.shortened(content.text)
    return message if text == content.text else replace(message, content=replace(content, text=text))


async def with_text(caller: Caller, message: Message) -> Message:
    """The message, fetched first if the mirror lacks its text; with a warning if that fails."""
    if message.version:
        return message
    mailbox = caller.mailbox_by_id(message.mailbox_id)
    # With the provider down, each such message of a thread would wait out a job's deadline.
    if mailbox.state != "unreachable":
        with contextlib.suppress(MailError):
            message = await fetched_again(caller, message)
    if message.version:
        return message
    notice = Notice("no_text", "The mail server did not give this message's text. Try again later.")
    return replace(message, content=replace(message.content, warnings=[notice, *message.content.warnings]))


async def fetched_again(caller: Caller, message: Message) -> Message:
    """The message after the mail server was asked for its text, which it may still lack."""
    await jobs.ask(caller.db, caller.mailbox_by_id(message.mailbox_id), Refresh(message.id))
    return await find_message(caller, message.handle, even_withheld=True)


class Folding:
    """Folds the messages of one request, and loads each earlier message once."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._loaded: dict[int, Original] = {}

    async def shown_text(self, message: Message) -> str:
        content, text = message.content, message.content.text
        may_quote = "\n>" in text or ("\n" in text and bool(content.references or content.thread_index))
        originals = await self._originals(message) if may_quote else []
        if not originals:
            return text
        if len(text) + sum(len(each.content.text) for each in originals) <= _QUICK:
            return text[: shown_length(text, originals)]
        return text[: await asyncio.to_thread(shown_length, text, originals)]

    async def _originals(self, message: Message) -> list[Original]:
        """The messages that it may quote: its parent first, then those just before it."""
        db, references = self._caller.db, message.content.references
        ids = await db.look_up(earlier.ids, self._caller.view, message, FARTHEST)
        found: list[Original] = []
        for at, number in enumerate(ids):
            if at >= NEAREST and (not references or references[-1] in [o.content.message_id for o in found]):
                break
            if number not in self._loaded:
                batch = ids[at : at + _BATCH] if at >= NEAREST else ids[at:NEAREST]
                loaded = await (db.read if at >= NEAREST else db.look_up)(earlier.contents_of, batch)
                self._loaded = {id: Original(content) for id, content in loaded.items()} | self._loaded
            original = self._loaded.get(number)
            if not original or _is_copy(original.content, message):
                continue
            related = at < NEAREST or original.content.message_id in references
            if related and earlier.precedes(number, original.content, message):
                found.append(original)
        found.sort(key=lambda each: each.content.message_id not in references[-1:])
        while sum(len(each.content.text) for each in found) > MAX_COMPARED:
            found.pop()
        return found[:MAX_ORIGINALS]


def _is_copy(other: Content, message: Message) -> bool:
    """Whether it is the same mail, as Sent and a list each keep it."""
    return bool(other.message_id) and other.message_id == message.content.message_id
