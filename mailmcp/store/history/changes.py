"""Edits: the flag and move calls behind `chg_` handles."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypedDict

from sqlalchemy import bindparam, delete, exists, func, insert, select

from mailmcp import handles
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror.views import View, visible
from mailmcp.store.tables.changes import changes
from mailmcp.store.tables.core import jobs
from mailmcp.store.tables.mirror import labels, messages, placements

KEPT_SECONDS = 30 * 86400
# The same call within this time is a repeat, and goes on under the same handle.
REPEAT_SECONDS = 3600
UNDO = "undo "


class State(TypedDict):
    unread: bool
    flagged: bool
    labels: list[str]
    folders: list[int]


@dataclass(frozen=True)
class Change:
    handle: str
    grant_id: str
    digest: str
    repeated: bool


@dataclass(frozen=True)
class Step:
    """What an edit did to one message."""

    mailbox_id: int
    moved: bool  # else flagged
    before: State
    after: State


_undoing = changes.alias()
_EARLIER = (
    select(changes.c.handle)
    .where(changes.c.digest == bindparam("digest"), changes.c.grant_id == bindparam("grant"))
    .where(changes.c.at > bindparam("since"), ~exists().where(_undoing.c.digest == UNDO + changes.c.handle))
    .order_by(changes.c.at.desc())
    .limit(1)
)
_PLACED = (
    select(messages.c.handle, messages.c.id, messages.c.mailbox_id, placements.c.folder_id)
    .join_from(messages, placements)
    .where(messages.c.handle.in_(bindparam("handles", expanding=True)))
)


def begin(tx: Tx, grant_id: str, digest: str) -> Change:
    earlier = tx.scalar(
        _EARLIER, {"digest": digest, "grant": grant_id, "since": time.time() - REPEAT_SECONDS}
    )
    return Change(earlier or handles.mint("chg"), grant_id, digest, repeated=bool(earlier))


def note(tx: Tx, edit: Change, job_id: int | None, trashed: int = 0) -> None:
    row = {"handle": edit.handle, "grant_id": edit.grant_id, "digest": edit.digest, "at": time.time()}
    tx.execute(insert(changes), {**row, "job_id": job_id, "trashed": trashed})


def steps(tx: Tx, grant_id: str, handle: str) -> dict[int, Step] | None:
    """By message id; None if this grant made no such edit."""
    query = select(jobs.c.mailbox_id, jobs.c.kind, jobs.c.state, jobs.c.result).select_from(
        changes.outerjoin(jobs)
    )
    mine = query.where(changes.c.handle == handles.tidy(handle), changes.c.grant_id == grant_id)
    rows = tx.execute(mine.order_by(changes.c.id)).all()
    if not rows:
        return None
    return {
        each["id"]: Step(row.mailbox_id, row.kind != "flag", each["before"], each["after"])
        for row in rows
        if row.state == "done"
        for each in row.result["changed"]
    }


def trashed_today(tx: Tx, mailbox_id: int) -> int:
    query = (
        select(func.sum(changes.c.trashed)).join_from(changes, jobs).where(jobs.c.mailbox_id == mailbox_id)
    )
    return tx.scalar(query.where(changes.c.at > time.time() - 86400)) or 0


def locate(tx: Tx, view: View, message_handles: Collection[str]) -> dict[str, tuple[int, int]]:
    """The id and the mailbox of each message that the view includes."""
    allowed = view.mailbox_ids
    rows = [
        row for row in tx.execute(_PLACED, {"handles": list(message_handles)}) if row.mailbox_id in allowed
    ]
    seen = view.seen_among((row.id, row.folder_id) for row in rows)
    return {row.handle: (row.id, row.mailbox_id) for row in rows if row.id in seen}


def handles_of(tx: Tx, ids: Collection[int]) -> dict[int, str]:
    query = select(messages.c.id, messages.c.handle)
    return {
        row.id: row.handle
        for some in in_batches(ids)
        for row in tx.execute(query.where(messages.c.id.in_(some)))
    }


def states(tx: Tx, view: View, ids: Collection[int]) -> dict[int, State]:
    """How the messages stand now, leaving out those that the view does not include."""
    found: dict[int, State] = {}
    for some in in_batches(ids):
        flags = select(messages.c.id, messages.c.unread, messages.c.flagged)
        for row in tx.execute(flags.where(messages.c.id.in_(some), visible(view))):
            found[row.id] = State(unread=row.unread, flagged=row.flagged, labels=[], folders=[])
        for row in tx.execute(select(placements).where(placements.c.message_id.in_(some))):
            if row.message_id in found:
                found[row.message_id]["folders"].append(row.folder_id)
        for row in tx.execute(select(labels).where(labels.c.message_id.in_(some))):
            if row.message_id in found:
                found[row.message_id]["labels"].append(row.label)
    return found


def prune(tx: Tx) -> None:
    tx.execute(delete(changes).where(changes.c.at < time.time() - KEPT_SECONDS))
