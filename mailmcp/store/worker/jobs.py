"""The queue of work for each mailbox's worker.

A job without a deadline is retried until it is done, and then deleted. One with a deadline has a caller who
waits for its result, and does not begin after that time. Once such a job has stored what it will change, its
deadline moves out of reach: older replicas too will then finish it, and keep its result.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import and_, bindparam, delete, exists, insert, or_, select, update

from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.tables.changes import changes
from mailmcp.store.tables.core import jobs

# Each lane runs one job at a time, so that a slow delivery holds up no IMAP work.
Lane = Literal["imap", "smtp"]
Json = dict[str, Any]
KEPT_SECONDS = 3600
OUT_OF_REACH = 1e11  # a deadline in the year 5138
# As `run_at`: due at once, but after all other due jobs. For the later batches of a large change.
LAST_IN_LINE = 1.0


@dataclass(frozen=True)
class Job:
    id: int
    kind: str
    args: Json
    state: Literal["waiting", "running", "done", "failed"]
    deadline: float | None
    attempts: int  # how often it was started
    result: Any

    @property
    def started(self) -> bool:
        """Whether an attempt has stored what it will change, and so may have changed some of it."""
        return "before" in self.args

    @property
    def message_ids(self) -> list[int]:
        """The messages of a job that flags, moves or restores."""
        return [id for id, _ in self.args["places"]] if "places" in self.args else list(self.args["messages"])


UNFINISHED = or_(jobs.c.state == "running", and_(jobs.c.state == "waiting", jobs.c.deadline > NOW))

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
    .order_by(jobs.c.run_at == LAST_IN_LINE, jobs.c.id)
    .limit(1)
)
_CLAIM = Prepared(
    update(jobs)
    .where(jobs.c.id == _NEXT.scalar_subquery(), jobs.c.state == "waiting")
    .values(state="running", attempts=jobs.c.attempts + 1)
    .returning(*_COLUMNS)
)
_ADD = insert(jobs).values(state="waiting", deadline=NOW + bindparam("within")).returning(jobs.c.id)
_LANES = Prepared(select(jobs.c.mailbox_id, jobs.c.lane).where(*_DUE).distinct())
_GET = Prepared(select(*_COLUMNS).where(_THIS))
_PROGRESS = Prepared(select(jobs.c.state, jobs.c.attempts).where(_THIS))
_UPDATE = update(jobs).where(_THIS)
_FINISH = _UPDATE.values(run_at=NOW)
_other = changes.alias()
_OF_SAME_CHANGE = (
    select(_other.c.job_id)
    .join_from(changes, _other, _other.c.handle == changes.c.handle)
    .where(changes.c.job_id == bindparam("job"))
)
_own = jobs.alias()
_OWN_MAILBOX = select(_own.c.mailbox_id).where(_own.c.id == bindparam("job")).scalar_subquery()
# Whatever changes several jobs locks them in this order first, so that no two transactions deadlock.
_LOCKED = select(jobs.c.id).order_by(jobs.c.id).with_for_update()
_BATCHES = Prepared(
    _LOCKED.where(
        jobs.c.id.in_(_OF_SAME_CHANGE),
        jobs.c.mailbox_id == _OWN_MAILBOX,
        UNFINISHED,
        jobs.c.deadline < OUT_OF_REACH,
    )
)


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
    """Queues a job, and returns its id. With `start_within`, in seconds, it has a deadline."""
    values = {"mailbox_id": mailbox_id, "kind": kind, "args": args, "lane": lane, "run_at": run_at}
    signal(tx, "jobs")
    return int(tx.execute(_ADD, {**values, "within": start_within}).scalar_one())


def get(tx: Tx, job_id: int) -> Job | None:
    row = _GET.first(tx, job=job_id)
    return None if row is None else Job(*row)


def progress(tx: Tx, job_id: int) -> tuple[str, int]:
    """A job's state and attempts, without its arguments and result, which can be large."""
    row = _PROGRESS.first(tx, job=job_id)
    return ("withdrawn", 0) if row is None else (row.state, row.attempts)


def due_lanes(tx: Tx, mailbox_ids: Collection[int]) -> list[tuple[int, Lane]]:
    """The lanes of these mailboxes that have a job to run now."""
    return [(row.mailbox_id, row.lane) for row in _LANES.all(tx) if row.mailbox_id in mailbox_ids]


def claim(tx: Tx, mailbox_id: int, lane: Lane) -> Job | None:
    """Marks the lane's next due job as running, and returns it."""
    row = _CLAIM.first(tx, mailbox=mailbox_id, in_lane=lane)
    return None if row is None else Job(*row)


def finish(tx: Tx, job: Job, state: Literal["done", "failed"], result: Any) -> None:
    """Ends a job. One whose result is kept gets the time of its end as `run_at`."""
    if job.deadline is None:
        tx.execute(delete(jobs).where(_THIS), {"job": job.id})
    else:
        tx.execute(_FINISH, {"job": job.id, "state": state, "result": result})
        signal(tx, "results")


def start(tx: Tx, job: Job, args: Json) -> None:
    """Stores what a job will change. It and the other jobs of its change are then finished however late."""
    if others := {row.id for row in _BATCHES.all(tx, job=job.id)} - {job.id}:
        keep(tx, others)
    deadline = None if job.deadline is None else OUT_OF_REACH
    tx.execute(_UPDATE, {"job": job.id, "args": args, "deadline": deadline})


def keep(tx: Tx, job_ids: Collection[int]) -> None:
    """Moves the deadline of jobs out of reach."""
    locked = tx.scalars(_LOCKED.where(jobs.c.id.in_(job_ids))).all()
    tx.execute(update(jobs).where(jobs.c.id.in_(locked)).values(deadline=OUT_OF_REACH))
    signal(tx, "jobs")


def withdraw(tx: Tx, job_ids: Collection[int]) -> bool:
    """Deletes jobs that belong together and returns True, unless one of them has started or is running."""
    query = _LOCKED.add_columns(jobs.c.state, jobs.c.attempts, jobs.c.deadline)
    rows = tx.execute(query.where(jobs.c.id.in_(job_ids))).all()
    if any(row.state == "running" or row.deadline == OUT_OF_REACH for row in rows):
        return False
    # An older replica starts and finishes jobs without moving any deadline.
    if any(row.state != "waiting" or (row.attempts and _has_started(tx, row.id)) for row in rows):
        keep(tx, job_ids)
        return False
    tx.execute(delete(jobs).where(jobs.c.id.in_(job_ids)))
    return True


def fail_untried(tx: Tx, job_ids: Collection[int], result: Json) -> None:
    """Ends those of the jobs that no worker has picked up yet."""
    untried = _LOCKED.where(jobs.c.id.in_(job_ids), jobs.c.state == "waiting", jobs.c.attempts == 0)
    ended = tx.scalars(untried).all()
    tx.execute(update(jobs).where(jobs.c.id.in_(ended)).values(state="failed", result=result))
    tx.execute(update(changes).where(changes.c.job_id.in_(ended)).values(trashed=0))
    signal(tx, "results")


def postpone(tx: Tx, job_id: int, seconds: float) -> None:
    """Puts a running job back, to run again after `seconds`."""
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(state="waiting", run_at=NOW + seconds))


def cancel(tx: Tx, job_id: int) -> Job | None:
    """Deletes a job and returns it, if it is waiting."""
    query = delete(jobs).where(jobs.c.id == job_id, jobs.c.state == "waiting").returning(*_COLUMNS)
    row = tx.execute(query).first()
    return None if row is None else Job(*row)


def resume(tx: Tx, mailbox_id: int, lanes: Collection[Lane] = ("imap", "smtp")) -> None:
    """Puts back the jobs that are marked as running, though nobody runs them."""
    # An older replica left the deadline of a started job as it was, and soon gave up on it.
    recent = and_(jobs.c.state == "waiting", jobs.c.attempts > 0, jobs.c.deadline > NOW - KEPT_SECONDS)
    cut_short = select(jobs.c.id).where(
        jobs.c.mailbox_id == mailbox_id,
        jobs.c.deadline < OUT_OF_REACH,
        or_(jobs.c.state == "running", recent),
    )
    if started := [id for id in tx.scalars(cut_short).all() if _has_started(tx, id)]:
        keep(tx, started)
    query = update(jobs).where(jobs.c.mailbox_id == mailbox_id, jobs.c.state == "running")
    tx.execute(query.where(jobs.c.lane.in_(lanes)).values(state="waiting"))
    signal(tx, "jobs")


def prune(tx: Tx) -> None:
    """Deletes the jobs that ended or expired an hour ago, but for those that a change needs for undoing."""
    undoable = exists().where(changes.c.job_id == jobs.c.id)
    expired = and_(jobs.c.deadline < NOW - KEPT_SECONDS, jobs.c.state != "running")
    ended = and_(jobs.c.deadline == OUT_OF_REACH, ~UNFINISHED, jobs.c.run_at < NOW - KEPT_SECONDS)
    tx.execute(delete(jobs).where(or_(expired, ended), ~undoable))


def _has_started(tx: Tx, job_id: int) -> bool:
    job = get(tx, job_id)
    return job is not None and job.started
