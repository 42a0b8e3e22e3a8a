"""Reading messages and conversations. Nothing here marks mail as read."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel, Field

from mailmcp.errors import MailError, NotFound
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.folding import Folding
from mailmcp.mail.results import PAGE_BYTES, Outside, Result, cut, fitting, json_size
from mailmcp.mime.message.content import Address, Invite, Notice
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror import messages
from mailmcp.store.mirror.messages import Message
from mailmcp.worker import jobs

P = TypeVar("P", bound="MessagePage")

ADDRESS_BYTES = 4000
ATTACHMENT_BYTES = 8000
WARNING_BYTES = 2000
# One long message must not crowd the rest of its thread off the page.
BYTES_IN_THREAD = 16_000
THREAD_PAGE = 100


class AttachmentInfo(BaseModel):
    attachment: str
    name: str
    type: str
    size: int


class Invitation(BaseModel):
    method: str
    title: str
    start: str
    end: str | None
    zone: str | None
    place: str | None
    organizer: Address | None
    repeats: str | None
    occurrence: str | None


class MessagePage(Result):
    message: str
    thread: str
    mailbox: str
    sender: Address = Field(serialization_alias="from")
    to: list[Address]
    cc: list[Address]
    reply_to: list[Address]
    subject: str
    date: str
    folders: list[str]
    unread: bool
    flagged: bool
    warnings: list[Notice]
    invite: Invitation | None
    can_unsubscribe: bool | None
    attachments: list[AttachmentInfo]
    text: str
    history_folded: bool | None = Field(
        description="Quoted history follows; read_message with full shows it."
    )
    next_cursor: str | None = Field(description="For read_message.")


class ReadMessage(MessagePage, Outside):
    pass


class Thread(Outside):
    thread: str
    messages: list[MessagePage]
    next_page: str | None = None
    next_cursor: str | None = None


async def find_message(caller: Caller, handle: str) -> Message:
    message = await caller.db.look_up(messages.get, caller.view, handle)
    if message is None:
        raise NotFound(
            "There is no such message. Call search_messages, and pass a `message` from its results."
        )
    return message


async def find_thread(caller: Caller, handle: str) -> tuple[str, int]:
    """Its handle after any merges, and its mailbox's id."""
    found = await caller.db.read(messages.current_thread, caller.view, handle)
    if found is None:
        raise NotFound("There is no such thread. Call search_messages, and pass a `thread` from its results.")
    return found


@needs(READ)
async def read_message(
    caller: Caller, message: str, full: bool = False, cursor: str | None = None
) -> ReadMessage:
    found = await _with_text(caller, await find_message(caller, message))
    start = caller.cursors("read_message", found.handle, full).read(cursor, [0, 0])
    text = found.content.text if full else await Folding(caller).shown_text(found)
    return _page(ReadMessage, caller, found, text, PAGE_BYTES, start, full)


@needs(READ)
async def read_thread(caller: Caller, thread: str, cursor: str | None = None) -> Thread:
    current, _ = await find_thread(caller, thread)
    cursors = caller.cursors("read_thread", thread.strip().lower())
    below = cursors.read(cursor)
    ids = await caller.db.read(messages.thread_ids, caller.view, current)
    left = [number for number in ids if below is None or number < below]

    shown: list[Message] = []
    pages: list[MessagePage] = []
    room, folding = PAGE_BYTES, Folding(caller)
    for message in await caller.db.read(messages.by_ids, caller.view, left[:THREAD_PAGE]):
        if not any(_adds_nothing(message, other) for other in shown):
            whole = await _with_text(caller, message)
            page = _page(MessagePage, caller, whole, await folding.shown_text(whole), BYTES_IN_THREAD)
            room -= json_size(page) + 1
            if room < 0 and pages:
                break
            # The copy that a list sent back holds all of the one in Sent, and a footer.
            kept = [index for index, other in enumerate(shown) if not _adds_nothing(other, message)]
            shown, pages = [*(shown[i] for i in kept), message], [*(pages[i] for i in kept), page]
        below = message.id

    result = Thread(thread=current, messages=pages[::-1])
    if pages and (earlier := sum(number < below for number in left)):
        result.next_page = f"{earlier} earlier, from before {pages[-1].date}"
        result.next_cursor = cursors.write(below)
    return result


def _adds_nothing(copy: Message, message: Message) -> bool:
    """Anyone can reuse a Message-ID, so the id alone must not hide a message."""
    one, other = copy.content, message.content
    return (
        bool(one.message_id)
        and (one.message_id, one.sender, one.date) == (other.message_id, other.sender, other.date)
        and other.text.startswith(one.text.rstrip())
        and {file.name for file in one.attachments} <= {file.name for file in other.attachments}
    )


async def _with_text(caller: Caller, message: Message) -> Message:
    if message.version:
        return message
    mailbox = caller.mailbox_by_id(message.mailbox_id)
    # With the provider down, each such message of a thread would wait out a job's deadline.
    if mailbox.state != "unreachable":
        with contextlib.suppress(MailError):
            await jobs.ask(caller.db, mailbox, "refresh", {"message": message.id})
            message = await find_message(caller, message.handle)
    if message.version:
        return message
    notice = Notice("no_text", "The mail server did not give this message's text. Try again later.")
    return replace(message, content=replace(message.content, warnings=[notice, *message.content.warnings]))


def _page(
    shape: type[P],
    caller: Caller,
    message: Message,
    text: str,
    room: int,
    start: Sequence[int] = (0, 0),
    full: bool = False,
) -> P:
    """What fits in `room` bytes. `start` is where it begins in `text`, and in the list of attachments."""
    content = message.content
    warnings = fitting(content.warnings, WARNING_BYTES)
    to, cc, reply_to = (fitting(some, ADDRESS_BYTES) for some in (content.to, content.cc, content.reply_to))
    if unlisted := len(content.to + content.cc + content.reply_to) - len(to + cc + reply_to):
        warnings.append(Notice("many_recipients", f"{unlisted} more addresses are not listed."))
    every_file = [
        AttachmentInfo(
            attachment=message.attachments[file.part], name=file.name, type=file.type, size=file.size
        )
        for file in content.attachments
        if file.part in message.attachments
    ]
    files = fitting(every_file[start[1] :], ATTACHMENT_BYTES)
    page = shape(
        message=message.handle,
        thread=message.thread,
        mailbox=caller.mailbox_by_id(message.mailbox_id).handle,
        sender=content.sender or Address("", ""),
        to=to,
        cc=cc,
        reply_to=reply_to,
        subject=content.subject,
        date=caller.time(message.date),
        folders=fitting(message.folders, WARNING_BYTES),
        unread=message.unread,
        flagged=message.flagged,
        warnings=warnings,
        invite=_invitation(content.invite) if content.invite else None,
        can_unsubscribe=bool(content.unsubscribe) or None,
        attachments=files,
        text="",
        history_folded=len(text) < len(content.text) or None,
        next_cursor=None,
    )
    page.text, more_text = cut(text, start[0], max(room - json_size(page), 1000))
    files_done = start[1] + len(files)
    if more_text is not None or files_done < len(every_file):
        position = [start[0] + len(page.text), files_done]
        page.next_cursor = caller.cursors("read_message", message.handle, full).write(position)
    return page


def _invitation(invite: Invite) -> Invitation:
    return Invitation(
        method=invite.method,
        title=invite.title,
        start=invite.start,
        end=invite.end or None,
        zone=invite.zone or None,
        place=invite.place or None,
        organizer=invite.organizer,
        repeats=invite.repeats or None,
        occurrence=invite.occurrence or None,
    )
