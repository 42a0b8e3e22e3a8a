"""Searching and counting, over every folder and mailbox that the caller may see."""

import asyncio
import json
import re

from pydantic import BaseModel, Field

from mailmcp.cursors import Cursors
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.results import PAGE_BYTES, Outside, fitting
from mailmcp.mime.message.content import Address
from mailmcp.query import parser, snippets, tree
from mailmcp.query.tree import Node
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror import contents
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import counts, newest_first
from mailmcp.store.search.newest_first import Found

MAX_GROUPS = 100
# Twenty lines and their frame stay under 7,000 bytes.
LINE_BYTES = 320
# Packed contents larger than this together are unpacked off the event loop.
QUICK_BYTES = 100_000


class Summary(BaseModel):
    message: str
    thread: str
    mailbox: str
    sender: Address = Field(serialization_alias="from")
    subject: str
    date: str
    snippet: str
    folders: list[str]
    unread: bool
    flagged: bool
    has_attachments: bool

    def as_line(self, with_mailbox: bool) -> str:
        """What came from mail is written as JSON strings, so it can forge neither a field nor a line."""
        marks = {"unread": self.unread, "flagged": self.flagged, "attachments": self.has_attachments}
        facts = [self.message, self.thread, *[self.mailbox] * with_mailbox, self.date]
        facts += [mark for mark, true in marks.items() if true]
        name, address = _clip(self.sender.name, 40), self.sender.address
        start = " ".join([*facts, _json(self.folders), _json(f"{name} <{address}>" if name else address)])
        room = max(LINE_BYTES - len(start.encode()) - len(' "" ""\n'), 60)
        subject = _json(_clip(self.subject, max(room // 2, room - len(self.snippet.encode()))))
        return f"{start} {subject} {_json(_clip(self.snippet, room + 2 - len(subject.encode())))}"


class Messages(Outside):
    messages: list[Summary]
    incomplete: str | None = Field(description="Why some mail may be missing.")
    next_cursor: str | None

    def as_text(self) -> str:
        mailboxes = {summary.mailbox for summary in self.messages}
        several = len(mailboxes) > 1
        lines = ["No messages match."]
        if self.messages:
            where = "" if several else f" in {mailboxes.pop()}"
            columns = f"message thread {'mailbox ' * several}date marks folders from subject snippet"
            lines = [self.notice, f"Newest first{where}: {columns}"]
            lines += [summary.as_line(several) for summary in self.messages]
        for name in ("incomplete", "next_cursor"):
            if value := getattr(self, name):
                lines.append(f"{name}: {value}")
        return "\n".join(lines)


class Group(BaseModel):
    key: str
    total: int
    unread: int


class Count(Outside):
    total: int
    unread: int
    groups: list[Group]
    more_groups: int | None = Field(description="How many smaller groups are left out.")
    incomplete: str | None = Field(description="Why some mail may be missing.")


@needs(READ)
async def search_messages(
    caller: Caller, query: str = "", mailbox: str | None = None, limit: int = 20, cursor: str | None = None
) -> Messages:
    view, node = caller.within(mailbox), _parse(caller, query)
    cursors = caller.cursors("search", query.strip(), view.mailbox_ids if mailbox else None)
    return await _page(caller, view, node, limit, cursors, cursors.read(cursor, newest_first.NEWEST))


@needs(READ)
async def newest_in(caller: Caller, folder: Folder) -> Messages:
    """What `in:"name"` gives in the folder's mailbox, and its cursor goes on there."""
    view = caller.view.only(caller.mailbox_by_id(folder.mailbox_id))
    cursors = caller.cursors("search", f'in:"{folder.name}"', view.mailbox_ids)
    return await _page(caller, view, tree.InFolder(folder.name), 20, cursors, newest_first.NEWEST)


async def _page(
    caller: Caller, view: View, node: Node, limit: int, cursors: Cursors, before: int
) -> Messages:
    patterns = snippets.sought(node)
    page = await caller.db.read(newest_first.page, view, node, limit + 1, before, texts=bool(patterns))

    shown = page.messages[:limit]
    if sum(len(found.packed or b"") for found in shown) > QUICK_BYTES:
        lines = await asyncio.to_thread(_snippets, shown, patterns)
    else:
        lines = _snippets(shown, patterns)
    if len(shown) > 50:  # so that a hundred fit in one result
        lines = [_clip(line, 60) for line in lines]
    summaries = fitting([_summary(caller, *pair) for pair in zip(shown, lines, strict=True)], PAGE_BYTES)
    more = len(summaries) < len(page.messages)
    return Messages(
        messages=summaries,
        incomplete=incomplete(caller, view, page.searched),
        next_cursor=cursors.write(shown[len(summaries) - 1].id) if more else None,
    )


@needs(READ)
async def count_messages(
    caller: Caller, query: str = "", mailbox: str | None = None, by: counts.By | None = None
) -> Count:
    view = caller.within(mailbox)
    found = await caller.db.read(
        counts.count, view, _parse(caller, query), by, caller.installation.settings.zone
    )
    largest = sorted(found.group_totals.items(), key=lambda group: (-group[1], group[0]))[:MAX_GROUPS]
    groups = fitting(
        [Group(key=_clip(key, 300), total=n, unread=found.group_unread[key]) for key, n in largest],
        PAGE_BYTES,
    )
    return Count(
        total=found.total,
        unread=found.unread,
        groups=groups,
        more_groups=len(found.group_totals) - len(groups) or None,
        incomplete=incomplete(caller, view, found.searched),
    )


async def matching(caller: Caller, mailbox: Mailbox, query: str, limit: int) -> list[int]:
    """The newest `limit` of the messages that `count_messages` counts for this query."""
    return await caller.db.read(newest_first.ids, caller.view.only(mailbox), _parse(caller, query), limit)


def incomplete(caller: Caller, view: View, searched: list[Folder]) -> str | None:
    """Why the mirror may lack mail that the provider has."""
    reasons = []
    for mailbox in view.mailboxes:
        own = [folder for folder in searched if folder.mailbox_id == mailbox.id]
        if mailbox.state in ("unreachable", "needs_sign_in"):
            trouble = "cannot be reached" if mailbox.state == "unreachable" else "needs the owner to sign in"
            reasons.append(f"{mailbox.address} {trouble}, so recent mail may be missing.")
        elif mailbox.behind and mailbox.synced and mailbox.checked_at:
            checked = caller.time(mailbox.checked_at)
            reasons.append(f"{mailbox.address} was last checked at {checked}, so recent mail may be missing.")
        elif not mailbox.synced:
            reasons.append(f"{mailbox.address} is still being mirrored, so older mail may be missing.")
        if mailbox.config.since:
            since = caller.time(mailbox.config.since)[:10]
            reasons.append(f"{mailbox.address} is mirrored only from {since}.")
        if left_out := [_clip(folder.name, 40) for folder in own if not folder.mirrored]:
            names = _json(left_out[:5]) + (f" and {len(left_out) - 5} more" if left_out[5:] else "")
            reasons.append(f"{mailbox.address} does not mirror {names}.")
    if reasons[5:]:
        reasons[5:] = ["Call list_mailboxes for the others."]
    return " ".join(reasons) or None


def _parse(caller: Caller, query: str) -> Node:
    return parser.parse(query, caller.installation.settings.zone)


def _snippets(shown: list[Found], patterns: list[re.Pattern[str]]) -> list[str]:
    return [
        (found.packed and snippets.snippet(contents.unpack(found.packed).text, patterns))
        or found.opening
        or ""
        for found in shown
    ]


def _summary(caller: Caller, found: Found, snippet: str) -> Summary:
    return Summary(
        message=found.handle,
        thread=found.thread,
        mailbox=caller.mailbox_by_id(found.mailbox_id).handle,
        sender=Address(_clip(found.sender_name, 300), _clip(found.sender_address, 320)),
        subject=_clip(found.subject, 1000),
        date=caller.time(found.date),
        snippet=snippet,
        folders=found.folders,
        unread=found.unread,
        flagged=found.flagged,
        has_attachments=found.has_attachments,
    )


def _clip(text: str, size: int) -> str:
    """At most `size` bytes."""
    data = text.encode()
    return text if len(data) <= size else data[: max(size - 3, 0)].decode(errors="ignore") + "…"


_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
