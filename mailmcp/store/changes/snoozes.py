"""Snoozed mail: when it is due, and the jobs that bring it back."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, bindparam, delete, exists, func, insert, or_, select, true, update

from mailmcp.store.changes.changes import KEPT_SECONDS
from mailmcp.store.changes.steps import Woken
from mailmcp.store.db import key_values
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.history.audit import OWNER
from mailmcp.store.mirror.folders import Folder, server_spellings
from mailmcp.store.mirror.folders import of as folders_of
from mailmcp.store.mirror.views import View
from mailmcp.store.tables.changes import changes, snoozes, steps
from mailmcp.store.tables.core import events, mailboxes
from mailmcp.store.tables.mirror import folders, labels, messages, placements
from mailmcp.store.worker import work
from mailmcp.store.worker.jobs import Job

BATCH = 500  # messages in one job
# The second is for a mailbox in which the first is the provider's or the owner's own.
FOLDER_NAMES = ("Snoozed", "Snoozed mail")
_SPELLINGS = [server_spellings(name.casefold()) for name in FOLDER_NAMES]
_RESTORED = "snoozes.restored."  # and a mailbox's id: the ids of the folders that held mail in the backup


@dataclass(frozen=True)
class Snooze:
    message_id: int
    mailbox_id: int
    folder_id: int
    grant_id: str
    until: float


class Summary(NamedTuple):
    """A summary of a mailbox's snoozes that have not ended, by which the worker knows when to act."""

    next_due: float | None
    first_event: int
    version: tuple[int, int]  # changes when a row is added or begins again
    last_event: int


_c = snoozes.c
_COLUMNS = [_c[name] for name in Snooze.__dataclass_fields__]
_OPEN = _c.due.is_not(None)
_placed, _named = placements.alias(), folders.alias()
_PLACED = exists().where(_placed.c.message_id == _c.message_id)
_INBOX = select(folders.c.id).where(folders.c.role == "inbox")


def _is_back(message_id: ColumnElement[int], folder_id: ColumnElement[int]) -> ColumnElement[bool]:
    """Whether a message in our folder is in the inbox too, and needs no return.

    "Move to Inbox" at Gmail leaves the label on. A real folder holds a copy of its own, which has to leave.
    """
    its = labels.c.message_id == message_id, _named.c.id == folder_id, labels.c.label == _named.c.name
    in_inbox = _placed.c.message_id == message_id, _placed.c.folder_id.in_(_INBOX)
    return and_(exists().where(*its), exists().where(*in_inbox))


_IN_FOLDER = and_(_PLACED.where(_placed.c.folder_id == _c.folder_id), ~_is_back(_c.message_id, _c.folder_id))
_SNOOZED = select(*_COLUMNS).where(_OPEN, _IN_FOLDER)
_LAST_EVENT = select(mailboxes.c.last_change).where(mailboxes.c.id == bindparam("mailbox")).scalar_subquery()
_OWN = _c.mailbox_id == bindparam("mailbox")
_totals = func.min(_c.due), func.min(_c.after_event), func.count(), func.sum(_c.after_event)
_SUMMARY = Prepared(select(*_totals, _LAST_EVENT).where(_OWN, _OPEN))
_FOLDER_IDS = Prepared(select(_c.folder_id).where(_OWN).distinct())
_returned = (
    select(_c.message_id, func.max(steps.c.at).label("at"))
    .join(steps, steps.c.message_id == _c.message_id)
    .where(_c.mailbox_id.in_(bindparam("mailboxes", expanding=True)), ~_OPEN, steps.c.kind == Woken.kind)
)
_RETURNED = Prepared(_returned.where(_PLACED.where(_placed.c.folder_id.in_(_INBOX))).group_by(_c.message_id))

# A condition on `messages`, which holds for all snoozed mail and little else.
MAY_BE_SNOOZED = exists().where(_c.message_id == messages.c.id, _OPEN)


def is_snoozed(view: View) -> ColumnElement[bool]:
    """The condition that a row of `messages` is snoozed, in a folder that the view includes."""
    found = select(_c.message_id).where(_c.mailbox_id.in_(view.mailbox_ids), _OPEN, _IN_FOLDER)
    return messages.c.id.in_(
        found if view.folder_ids is None else found.where(_c.folder_id.in_(view.folder_ids))
    )


def of(tx: Tx, mailbox_ids: Collection[int]) -> list[Snooze]:
    """The snoozed mail of these mailboxes, the soonest to return first."""
    query = _SNOOZED.where(_c.mailbox_id.in_(mailbox_ids)).order_by(_c.until, _c.message_id.desc())
    return [Snooze(*row) for row in tx.execute(query)]


def of_messages(tx: Tx, message_ids: Iterable[int]) -> dict[int, Snooze]:
    """The snoozes of those of these messages that are snoozed."""
    found = (tx.execute(_SNOOZED.where(_c.message_id.in_(some))) for some in in_batches(message_ids))
    return {row.message_id: Snooze(*row) for rows in found for row in rows}


def past_their_time(tx: Tx, message_ids: Iterable[int]) -> set[int]:
    """Those of these messages whose last snooze was until a time that has passed."""
    query = select(_c.message_id).where(_c.until <= time.time())
    return {id for some in in_batches(message_ids) for id in tx.scalars(query.where(_c.message_id.in_(some)))}


def returned(tx: Tx, mailbox_ids: Collection[int]) -> dict[int, float]:
    """When each message came back from a snooze, of those that are still in the inbox."""
    return {row.message_id: row.at for row in _RETURNED.all(tx, mailboxes=list(mailbox_ids))}


def with_our_name(among: Collection[Folder]) -> list[Folder]:
    """The folders that are called as ours would be, in the order of `FOLDER_NAMES`."""
    return [each for spellings in _SPELLINGS for each in among if each.name.casefold() in spellings]


def folder_ids(tx: Tx, mailbox_id: int) -> list[int]:
    """The folders that mailmcp snoozes mail in. One that only has their name may be the owner's own."""
    found = {row.folder_id for row in _FOLDER_IDS.all(tx, mailbox=mailbox_id)}
    if known := key_values.get(tx, f"{_RESTORED}{mailbox_id}"):
        free = (each.id for each in with_our_name(folders_of(tx, [mailbox_id])) if not each.role)
        found.update(set(free).difference(json.loads(known)))
    return sorted(found)


def note_restore(tx: Tx) -> None:
    """Records that the database is a backup, which does not know of a first snooze that came after it."""
    filled = select(folders.c.id).where(or_(folders.c.messages > 0, folders.c.on_server > 0))
    for id in tx.scalars(select(mailboxes.c.id)).all():
        own = tx.scalars(filled.where(folders.c.mailbox_id == id)).all()
        key_values.put_first(tx, f"{_RESTORED}{id}", json.dumps(own))


def is_restored(tx: Tx, mailbox_id: int) -> bool:
    return key_values.get(tx, f"{_RESTORED}{mailbox_id}") is not None


def forget_restore(tx: Tx, mailbox_id: int) -> None:
    """Records that the mirror has caught up. A folder that takes our name from now on is the owner's."""
    key_values.remove(tx, f"{_RESTORED}{mailbox_id}")


def strays(tx: Tx, mailbox_id: int, *, as_labels: bool) -> dict[int, int]:
    """A batch of the mail that lies in our folders with no time to return, with the folder of each.

    Where folders are labels, mail keeps ours when the owner fetches it back, and may be archived with it.
    """
    if not (ours := folder_ids(tx, mailbox_id)):
        return {}
    own = placements.c
    has_row = exists().where(_c.message_id == own.message_id, true() if as_labels else _OPEN)
    is_back = _is_back(own.message_id, own.folder_id)
    found = select(own.message_id, own.folder_id).where(own.folder_id.in_(ours), ~has_row, ~is_back)
    return dict(tx.execute(found.limit(BATCH)).all())


def adopt(tx: Tx, mailbox_id: int, found: Mapping[int, int]) -> None:
    """Gives `strays` a snooze that is due now."""
    now = time.time()
    shared = {"mailbox_id": mailbox_id, "grant_id": OWNER, "until": now, "due": now, "after_event": 0}
    tx.execute(delete(snoozes).where(_c.message_id.in_(found)))
    tx.execute(insert(snoozes), [shared | {"message_id": id, "folder_id": found[id]} for id in found])


def begin(tx: Tx, job: Job[work.Snooze], until: float) -> None:
    """Stores the snoozes of a job, in place of any that its messages had."""
    ids, grant_id = (
        job.work.messages,
        tx.scalar(select(changes.c.grant_id).where(changes.c.id == job.change_id)),
    )
    shared = {"mailbox_id": job.mailbox_id, "folder_id": job.work.to, "grant_id": grant_id or ""}
    shared |= {"until": until, "due": until, "after_event": job.work.after_event}
    tx.execute(delete(snoozes).where(_c.message_id.in_(ids)))
    if stored := tx.scalars(select(messages.c.id).where(messages.c.id.in_(ids))).all():
        tx.execute(insert(snoozes), [shared | {"message_id": id} for id in stored])


def end(tx: Tx, message_ids: Collection[int]) -> None:
    tx.execute(update(snoozes).where(_c.message_id.in_(message_ids)).values(due=None))


def resume(tx: Tx, mailbox_id: int, places: Mapping[int, Collection[int]]) -> None:
    """Starts the snoozes again of messages that an undo is about to take back to their snooze folder."""
    rows = tx.execute(select(_c.message_id, _c.folder_id).where(_c.message_id.in_(places), ~_OPEN))
    if ids := [id for id, folder_id in rows if folder_id in places[id]]:
        again = update(snoozes).where(_c.message_id.in_(ids)).values(due=_c.until, after_event=_LAST_EVENT)
        tx.execute(again, {"mailbox": mailbox_id})


def summary(tx: Tx, mailbox_id: int) -> Summary:
    due, first, count, total, last = _SUMMARY.first(tx, mailbox=mailbox_id)
    return Summary(due, first or 0, (count, int(total or 0)), last or 0)


def later_event(tx: Tx, mailbox_id: int, after: int, count: int) -> int | None:
    """The number of the event that is `count` after another. Numbers leap where a backup was restored."""
    later = select(events.c.number).where(events.c.mailbox_id == mailbox_id, events.c.number > after)
    number: int | None = tx.scalar(later.order_by(events.c.number).offset(count).limit(1))
    return number


def arrivals_in_threads(tx: Tx, mailbox_id: int, after: int, last: int) -> list[tuple[int, int]]:
    """The event's number and the id of each message that arrived in the thread of snoozed mail."""
    old = messages.alias()
    waiting = exists().where(
        old.c.thread == messages.c.thread, _c.message_id == old.c.id, _OPEN, _c.after_event < events.c.number
    )
    query = select(events.c.number, messages.c.id).join_from(
        events, messages, messages.c.handle == events.c.message
    )
    own = events.c.mailbox_id == mailbox_id, events.c.number > after, events.c.number <= last
    return [(number, id) for number, id in tx.execute(query.where(*own, events.c.kind == "arrived", waiting))]


def make_due(tx: Tx, number: int, answer_id: int) -> None:
    """Makes the mail due that was snoozed in a message's thread before the event of its arrival."""
    answer = messages.alias()
    thread = select(answer.c.thread).where(answer.c.id == answer_id).scalar_subquery()
    members = select(messages.c.id).where(messages.c.thread == thread)
    waiting = update(snoozes).where(_c.message_id.in_(members), _OPEN, _c.after_event < number)
    tx.execute(waiting.values(due=time.time(), after_event=number))


def take_due(tx: Tx, mailbox_id: int, retry_seconds: float) -> list[Snooze]:
    """A batch of the mail to bring back now, which is due again later unless a job ends its snooze."""
    now = time.time()
    due = _c.mailbox_id == mailbox_id, _c.due <= now
    tx.execute(update(snoozes).where(*due, ~_IN_FOLDER).values(due=None))
    found = [Snooze(*row) for row in tx.execute(select(*_COLUMNS).where(*due).limit(BATCH))]
    taken = update(snoozes).where(_c.message_id.in_([each.message_id for each in found]))
    tx.execute(taken.values(due=now + retry_seconds))
    return found


def jobs_to_wake(tx: Tx, mailbox_id: int, found: Iterable[Snooze]) -> Iterator[work.OnMessages]:
    """The jobs that bring mail back. They skip what has left its folder."""
    inbox = tx.execute(_INBOX.where(folders.c.mailbox_id == mailbox_id)).scalar() or 0
    by_folder = defaultdict(list)
    for each in found:
        by_folder[each.folder_id].append(each.message_id)
    for folder_id, ids in by_folder.items():
        for some in in_batches(ids, BATCH):
            expected = {id: {"folders": [folder_id]} for id in some}
            # Unread first, so that a phone takes it for new mail.
            yield work.Flag(messages=some, expected=expected, read=False)
            yield work.Wake(messages=some, expected=expected, to=inbox, from_folder=folder_id)


def prune(tx: Tx) -> None:
    """Deletes the rows that ended too long ago for an undo to need them."""
    tx.execute(delete(snoozes).where(~_OPEN, _c.until < time.time() - 2 * KEPT_SECONDS))
