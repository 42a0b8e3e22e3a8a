"""Work for a mailbox's worker. A job with a deadline has a caller waiting; one without lasts until done."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import bindparam, delete, exists, insert, or_, select, update

from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.tables.changes import changes
from mailmcp.store.tables.core import jobs

# Each lane runs one job at a time, so that a slow delivery holds up no IMAP work.
Lane = Literal["imap", "smtp"]
Json = dict[str, Any]
KEPT_SECONDS = 3600


@dataclass(frozen=True)
class Job:
    id: int
    kind: str
    args: Json
    state: Literal["waiting", "running", "done", "failed"]
    deadline: float | None
    attempts: int  # how often it was started
    result: Any


_COLUMNS = [jobs.c[name] for name in Job.__dataclass_fields__]
_THIS = jobs.c.id == bindparam("job")
_DUE = (
    jobs.c.state == "waiting",
    jobs.c.run_at <= NOW,
    or_(jobs.c.deadline.is_(None), jobs.c.deadline > NOW),
)
_NEXT = (
    select(jobs.c.id)
    .where(*_DUE, jobs.c.mailbox_id == bindparam("mailbox"), jobs.c.lane == bindparam("in_lane"))
    .order_by(jobs.c.id)
    .limit(1)
)
_CLAIM = (
    update(jobs)
    .where(jobs.c.id == _NEXT.scalar_subquery(), jobs.c.state == "waiting")
    .values(state="running", attempts=jobs.c.attempts + 1)
    .returning(*_COLUMNS)
)
_ADD = insert(jobs).values(state="waiting", deadline=NOW + bindparam("within")).returning(jobs.c.id)
_LANES = select(jobs.c.mailbox_id, jobs.c.lane).where(*_DUE).distinct()
_GET = select(*_COLUMNS).where(_THIS)
_UPDATE = update(jobs).where(_THIS)


def add(
    tx: Tx,
    mailbox_id: int,
    kind: str,
    args: Json,
    *,
    lane: Lane = "imap",
    run_at: float = 0,
    start_within: float | None = None,
) -> int:
    values = {"mailbox_id": mailbox_id, "kind": kind, "args": args, "lane": lane, "run_at": run_at}
    signal(tx, "jobs")
    return int(tx.execute(_ADD, {**values, "within": start_within}).scalar_one())


def get(tx: Tx, job_id: int) -> Job | None:
    row = tx.execute(_GET, {"job": job_id}).first()
    return None if row is None else Job(*row)


def due_lanes(tx: Tx, mailbox_ids: Collection[int]) -> list[tuple[int, Lane]]:
    return [(row.mailbox_id, row.lane) for row in tx.execute(_LANES) if row.mailbox_id in mailbox_ids]


def claim(tx: Tx, mailbox_id: int, lane: Lane) -> Job | None:
    row = tx.execute(_CLAIM, {"mailbox": mailbox_id, "in_lane": lane}).first()
    return None if row is None else Job(*row)


def finish(tx: Tx, job: Job, state: Literal["done", "failed"], result: Any) -> None:
    if job.deadline is None:
        tx.execute(delete(jobs).where(_THIS), {"job": job.id})
    else:
        tx.execute(_UPDATE, {"job": job.id, "state": state, "result": result})
        signal(tx, "results")


def amend(tx: Tx, job_id: int, args: Json) -> None:
    """Leave a note for the job's next attempt."""
    tx.execute(_UPDATE, {"job": job_id, "args": args})


def postpone(tx: Tx, job_id: int, seconds: float) -> None:
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(state="waiting", run_at=NOW + seconds))


def cancel(tx: Tx, job_id: int) -> Job | None:
    """Withdraw a job and return it, unless it has started."""
    query = delete(jobs).where(jobs.c.id == job_id, jobs.c.state == "waiting").returning(*_COLUMNS)
    row = tx.execute(query).first()
    return None if row is None else Job(*row)


def resume(tx: Tx, mailbox_id: int, lanes: Collection[Lane] = ("imap", "smtp")) -> None:
    """Put back the jobs that are marked running, though nobody runs them."""
    query = update(jobs).where(jobs.c.mailbox_id == mailbox_id, jobs.c.state == "running")
    tx.execute(query.where(jobs.c.lane.in_(lanes)).values(state="waiting"))
    signal(tx, "jobs")


def prune(tx: Tx) -> None:
    undoable = exists().where(changes.c.job_id == jobs.c.id)
    tx.execute(delete(jobs).where(jobs.c.deadline < NOW - KEPT_SECONDS, jobs.c.state != "running", ~undoable))
