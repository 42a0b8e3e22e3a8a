"""Stores the changes behind `chg_` handles: who made each, what its jobs did, and what undid it."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, insert, or_, select, update

from mailmcp import handles
from mailmcp.store.changes import steps
from mailmcp.store.changes.steps import FolderStep, MessageStep, Step
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches, upsert
from mailmcp.store.tables import changes as tables
from mailmcp.store.tables.changes import changes, held_moves, undos
from mailmcp.store.tables.core import jobs
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker.jobs import Job

KEPT_SECONDS = 30 * 86400
# The same call within this time is a repeat, and goes on under the same handle.
REPEAT_SECONDS = 3600

Kind = Literal["flag", "move", "snooze", "wake", "folder", "rule", "run", "undo"]


@dataclass(frozen=True)
class Change:
    grant_id: str  # of its maker, or "owner"
    kind: Kind  # "rule" makes or deletes one, and "run" is what one did to mail
    call: str | None = None  # a hash, by which a repeat of the call is known
    rule: str | None = None  # the handle of the rule that ran
    handle: str = field(default_factory=lambda: handles.mint("chg"))
    id: int = 0  # until it is saved
    at: float = 0


@dataclass(frozen=True)
class Done:
    """What a job did to messages or folders."""

    steps: list[Step] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)  # the reason, by message
    name: str = ""  # of the folder that it was to make


class Report(NamedTuple):
    """`Done` as its job keeps it for the caller."""

    messages: list[int]
    folders: list[int]
    failed: list[tuple[int, str]]
    name: str


class Undo(NamedTuple):
    """How far one undo took one change back."""

    undo_id: int
    change_id: int
    taken: int  # messages, folders and rules
    stayed: int


_c, _step = changes.c, tables.steps.c
_ALL = select(*(_c[name] for name in Change.__dataclass_fields__))
_EARLIER = Prepared(
    _ALL.where(_c.call == bindparam("digest"), _c.grant_id == bindparam("grant"))
    .where(_c.called > bindparam("since"), ~exists().where(undos.c.change_id == _c.id))
    .order_by(_c.called.desc())
    .limit(1)
)
_ADD = insert(changes).returning(_c.id)


def begin(tx: Tx, grant_id: str, kind: Kind, call: str) -> Change:
    """The change for a call: the earlier one if the call is a repeat, else a new one. Stores nothing."""
    earlier = _EARLIER.first(tx, digest=call, grant=grant_id, since=time.time() - REPEAT_SECONDS)
    return Change(*earlier) if earlier else Change(grant_id, kind, call)


def save(tx: Tx, change: Change) -> Change:
    """Stores a new change, or notes that its call came again. Returns it with its id."""
    now = time.time()
    if change.id:
        tx.execute(update(changes).where(_c.id == change.id).values(called=now))
        return change
    row = {name: value for name, value in vars(change).items() if name != "id"} | {"at": now, "called": now}
    return replace(change, id=tx.execute(_ADD, row).scalar_one(), at=now)


def record(tx: Tx, change: Change, mailbox_id: int, *taken: Step) -> Change:
    """Stores a change whose steps need no job."""
    change = save(tx, change)
    steps.add(tx, mailbox_id, change.id, taken)
    return change


def finish_job(tx: Tx, job: Job, done: Done) -> None:
    """Ends a job, and stores its steps with its change."""
    messages = [step.message_id for step in done.steps if isinstance(step, MessageStep)]
    folders = [step.folder_id for step in done.steps if isinstance(step, FolderStep)]
    started = job.started or (queue.get(tx, job.id) or job).started
    report = Report(messages, folders, list(done.failed.items()), done.name)
    if queue.finish(tx, job, "done", report._asdict()) and job.change_id:
        if started:
            steps.forget_seen(tx, messages, started)
        steps.add(tx, job.mailbox_id, job.change_id, done.steps)


def get(tx: Tx, handle: str) -> Change | None:
    row = tx.execute(_ALL.where(_c.handle == handles.tidy(handle))).first()
    return None if row is None else Change(*row)


def by_ids(tx: Tx, ids: Collection[int]) -> dict[int, Change]:
    return {
        row.id: Change(*row) for some in in_batches(ids) for row in tx.execute(_ALL.where(_c.id.in_(some)))
    }


def since(tx: Tx, grant_ids: Collection[str], start: float, until: int | None = None) -> list[Change]:
    """These grants' changes from a time on, oldest first. `until` is the id of the last."""
    query = _ALL.where(_c.grant_id.in_(grant_ids), _c.called >= start).order_by(_c.id)
    return [Change(*row) for row in tx.execute(query if until is None else query.where(_c.id <= until))]


def newest(
    tx: Tx,
    mailbox_ids: Collection[int],
    grant_ids: Collection[str] | None,
    since: float | None,
    before: int | None,
    limit: int,
) -> list[Change]:
    """The changes that have a step or a job in these mailboxes, newest first, below the id `before`."""
    query = _ALL.where(_in_mailboxes(mailbox_ids)).order_by(_c.id.desc()).limit(limit)
    if grant_ids is not None:
        query = query.where(_c.grant_id.in_(grant_ids))
    if since is not None:
        query = query.where(_c.called >= since)
    if before is not None:
        query = query.where(_c.id < before)
    return [Change(*row) for row in tx.execute(query)]


def is_in(tx: Tx, change_id: int, mailbox_ids: Collection[int]) -> bool:
    """Whether a change has a step or a job in these mailboxes."""
    return tx.scalar(select(_c.id).where(_c.id == change_id, _in_mailboxes(mailbox_ids))) is not None


def _in_mailboxes(mailbox_ids: Collection[int]) -> ColumnElement[bool]:
    # "+ 0" keeps SQLite from searching by mailbox, which would read all its rows for each change.
    return or_(
        exists().where(_step.change_id == _c.id, (_step.mailbox_id + 0).in_(mailbox_ids)),
        exists().where(jobs.c.change_id == _c.id, jobs.c.mailbox_id.in_(mailbox_ids)),
        exists().where(held_moves.c.change_id == _c.id, held_moves.c.mailbox_id.in_(mailbox_ids)),
    )


def note_undo(tx: Tx, undo_id: int, counts: Mapping[int, tuple[int, int]]) -> None:
    """Stores which changes an undo takes back, each with its `Undo.taken` and `Undo.stayed`."""
    row = upsert(tx, undos)
    again = {"taken": row.excluded.taken, "stayed": row.excluded.stayed}
    if rows := [Undo(undo_id, id, *own)._asdict() for id, own in counts.items()]:
        tx.execute(row.on_conflict_do_update(index_elements=["undo_id", "change_id"], set_=again), rows)


def undone_by(tx: Tx, undo_ids: Collection[int]) -> dict[int, set[int]]:
    """For those of these changes that are undos, the changes that each was to take back."""
    found: dict[int, set[int]] = {}
    for some in in_batches(undo_ids):
        for row in tx.execute(select(undos).where(undos.c.undo_id.in_(some))):
            found.setdefault(row.undo_id, set()).add(row.change_id)
    return found


def ever_undone(tx: Tx, change_ids: Collection[int]) -> set[int]:
    """Those of these changes that an undo was about."""
    query = select(undos.c.change_id)
    return {
        id for some in in_batches(change_ids) for id in tx.scalars(query.where(undos.c.change_id.in_(some)))
    }


def last_undo(tx: Tx, change_id: int) -> Undo | None:
    """The latest undo that took back any of a change, and was not itself undone."""
    query = select(undos).where(undos.c.taken > 0, exists().where(_step.change_id == undos.c.undo_id))
    of: dict[int, list[Undo]] = {}
    pending = [change_id]
    while pending:  # An undo can be undone in turn, any number of times.
        id = pending.pop()
        of[id] = sorted(Undo(*row) for row in tx.execute(query.where(undos.c.change_id == id)))
        pending += [each.undo_id for each in of[id] if each.undo_id not in of]
    last: dict[int, Undo | None] = {}
    for id in sorted(of, reverse=True):
        last[id] = next((each for each in reversed(of[id]) if not last.get(each.undo_id)), None)
    return last[change_id]


def delete_empty(tx: Tx, grant_id: str) -> None:
    """Deletes a maker's changes of which no mailbox has anything left."""
    undoes = exists().where(undos.c.undo_id == _c.id, _step.change_id == undos.c.change_id)
    own = exists().where(_step.change_id == _c.id), exists().where(jobs.c.change_id == _c.id)
    tx.execute(delete(changes).where(_c.grant_id == grant_id, ~or_(undoes, *own)))


def prune(tx: Tx) -> None:
    """Deletes the changes and steps that are too old to undo."""
    oldest = time.time() - KEPT_SECONDS
    unfinished = exists().where(jobs.c.change_id == _c.id, queue.UNFINISHED)
    tx.execute(delete(tables.steps).where(_step.at < oldest))
    tx.execute(delete(changes).where(_c.called < oldest, ~unfinished))
