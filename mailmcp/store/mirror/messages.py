"""Reads single messages and threads from the mirror. Their contents are read only through a view."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import BindParameter, bindparam, select

from mailmcp import dated_ids, handles
from mailmcp.mime.message.content import Content
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import codes, later_news, tallies, views
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.mirror.later_news import LaterNews
from mailmcp.store.mirror.views import View, hidden_labels
from mailmcp.store.tables.mirror import attachments, contents, folders, merged_threads, messages, placements


@dataclass(frozen=True)
class Message:
    id: int
    handle: str
    mailbox_id: int
    thread: str
    date: int
    unread: bool
    flagged: bool
    version: int
    content: Content
    folders: list[str]  # the names of those that the view includes
    attachments: dict[str, str]  # part to handle
    labels: list[str]
    withheld: bool = False  # Its `content` then has only the sender.
    news: LaterNews = later_news.NONE


_m = messages.c
_MESSAGES = select(
    *(_m.id, _m.handle, _m.mailbox_id, _m.thread, _m.date, _m.unread, _m.flagged, _m.version),
    contents.c.packed,
    codes.LIVE.label("has_code"),
    later_news.MAY_HAVE_ANY.label("has_news"),
).join_from(messages, contents)
_BY_HANDLE = Prepared(_MESSAGES.where(_m.handle == bindparam("handle")))
_BY_HANDLES = Prepared(_MESSAGES.where(_m.handle.in_(bindparam("handles", expanding=True))))
_BY_ATTACHMENT = Prepared(_MESSAGES.join(attachments).where(attachments.c.handle == bindparam("handle")))
_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_BY_IDS = Prepared(_MESSAGES.where(_m.id.in_(_IDS)).order_by(_m.id.desc()))
_MERGED_INTO = select(merged_threads.c.thread).where(merged_threads.c.old == bindparam("old"))
_MEMBERS = Prepared(
    select(_m.id, _m.mailbox_id, placements.c.folder_id, folders.c.role)
    .select_from(messages.join(placements).join(folders))
    .where(_m.thread == bindparam("thread"))
    .order_by(_m.id.desc())
)
_PLACES = Prepared(
    select(placements.c.message_id, folders.c.id, folders.c.name, placements.c.labels)
    .join_from(placements, folders)
    .where(placements.c.message_id.in_(_IDS))
    .order_by(folders.c.id)
)
_PARTS = Prepared(select(attachments).where(attachments.c.message_id.in_(_IDS)))


def get(tx: Tx, view: View, handle: str) -> Message | None:
    found = _load(tx, view, _BY_HANDLE.all(tx, handle=handles.tidy(handle)))
    return found[0] if found else None


def by_handles(tx: Tx, view: View, wanted: Sequence[str]) -> dict[str, Message]:
    found = _load(tx, view, _BY_HANDLES.all(tx, handles=[handles.tidy(each) for each in wanted]))
    return {message.handle: message for message in found}


def with_attachment(tx: Tx, view: View, handle: str) -> tuple[Message, str] | None:
    """The message that holds an attachment, and the attachment's part."""
    handle = handles.tidy(handle)
    found = _load(tx, view, _BY_ATTACHMENT.all(tx, handle=handle))
    parts = [
        (message, part) for message in found for part, own in message.attachments.items() if own == handle
    ]
    return parts[0] if parts else None


def current_thread(tx: Tx, view: View, handle: str) -> tuple[str, int] | None:
    """The handle that a thread has after any merges, and its mailbox, if the view includes any of it."""
    handle = handles.tidy(handle)
    handle = tx.scalar(_MERGED_INTO, {"old": handle}) or handle
    members = _members(tx, view, handle)
    return (handle, members[0].mailbox_id) if members else None


def former_threads(tx: Tx, threads: Sequence[str]) -> dict[str, list[str]]:
    """The handles that were merged into each of these threads."""
    former = defaultdict(list)
    for row in tx.execute(select(merged_threads).where(merged_threads.c.thread.in_(threads))):
        former[row.thread].append(row.old)
    return former


def thread_ids(tx: Tx, view: View, thread: str) -> list[int]:
    """The ids of a thread's messages, newest first. Drafts are left out, unless they are all there is."""
    members = _members(tx, view, thread)
    ids = list(dict.fromkeys(member.id for member in members))
    drafts = {member.id for member in members if member.role == "drafts"}
    return [number for number in ids if number not in drafts] or ids


def ids_until(tx: Tx, mailbox_id: int, date: int, limit: int) -> list[int]:
    """The ids of a mailbox's last messages up to a date, newest first."""
    query = select(_m.id).where(_m.mailbox_id == mailbox_id, _m.id <= dated_ids.last_id(date))
    return list(tx.scalars(query.order_by(_m.id.desc()).limit(limit)))


def by_ids(tx: Tx, view: View, ids: Sequence[int]) -> list[Message]:
    return _load(tx, view, _BY_IDS.all(tx, ids=ids))


def mailboxes_of(tx: Tx, view: View, wanted: Sequence[str]) -> list[int]:
    """The mailbox of each message with one of these handles that the view shows in full."""
    seen = views.visible(view), views.readable(view)
    return list(tx.scalars(select(_m.mailbox_id).where(_m.handle.in_(wanted), *seen)))


def sizes(tx: Tx, ids: Sequence[int]) -> dict[int, int]:
    """The bytes of each message as it was sent. The caller has checked that its view includes them."""
    query = select(_m.id, _m.size)
    return {id: size for some in in_batches(ids) for id, size in tx.execute(query.where(_m.id.in_(some)))}


def counts(tx: Tx, view: View) -> dict[int, int]:
    """How many messages the view includes in each mailbox."""
    found: Counter[int] = Counter()
    for tally in tallies.of_mailboxes(tx, view.mailbox_ids):
        if view.sees_message(tallies.folder_ids(tally.folders)):
            found[tally.mailbox_id] += tally.messages
    return found


def _members(tx: Tx, view: View, thread: str) -> list[Any]:
    allowed = view.mailbox_ids
    rows = [row for row in _MEMBERS.all(tx, thread=thread) if row.mailbox_id in allowed]
    seen = view.seen_among((row.id, row.folder_id) for row in rows)
    return [row for row in rows if row.id in seen and view.sees_folder(row.folder_id)]


def _as_seen(view: View, row: Any) -> Message:
    content, withheld = unpack(row.packed), view.withholds and bool(row.has_code)
    return Message(*row[:-3], Content(sender=content.sender) if withheld else content, [], {}, [], withheld)  # type: ignore[call-arg]


def _load(tx: Tx, view: View, found: Sequence[Any]) -> list[Message]:
    allowed = view.mailbox_ids
    rows = [row for row in found if row.mailbox_id in allowed]
    loaded = {row.id: _as_seen(view, row) for row in rows}
    if not loaded:
        return []
    places = _PLACES.all(tx, ids=list(loaded))
    hidden = hidden_labels(tx, view) if any(row.labels for row in places) else set()
    for message_id, folder_id, name, labels in places:
        message = loaded[message_id]
        if view.sees_folder(folder_id) and name not in message.folders:
            message.folders.append(name)
        for label in labels.splitlines():
            if label not in message.labels and label not in hidden:
                message.labels.append(label)
    if with_files := [message.id for message in loaded.values() if message.content.attachments]:
        for row in _PARTS.all(tx, ids=with_files):
            loaded[row.message_id].attachments[row.part] = row.handle
    seen = view.seen_among((message_id, folder_id) for message_id, folder_id, _, _ in places)
    with_news = [row.id for row in rows if row.has_news and row.id in seen and not loaded[row.id].withheld]
    loaded |= {id: replace(loaded[id], news=news) for id, news in later_news.of(tx, view, with_news).items()}
    return [message for message in loaded.values() if message.id in seen]
