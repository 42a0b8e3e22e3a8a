"""The queue of work for each mailbox's worker.

A job with a deadline does not begin after it. One without is retried until it is done, and a job loses its
deadline once it has stored what it will change. A job's row outlasts it only if someone asks for its result.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple

from sqlalchemy import Double, and_, bindparam, delete, exists, func, insert, or_, select, update
from typing_extensions import TypeVar

from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import NOW, Tx, in_batches
from mailmcp.store.tables.changes import changes
from mailmcp.store.tables.core import jobs
from mailmcp.store.worker.work import KINDS, LANES, FileSent, Json, KeepCopy, Lane, OnDraft, Work, dump, load

State = Literal["waiting", "running", "done", "failed"]
KEPT_SECONDS = 3600
# As `run_at`: due at once, but after all other due jobs. For the later batches of a large change.
LAST_IN_LINE = 1.0

T = TypeVar("T")
W = TypeVar("W", bound=Work, default=Work, covariant=True)


@dataclass(frozen=True)
class Job(Generic[W]):
    work: W
    id: int
    mailbox_id: int
    state: State
    attempts: int  # how often it was claimed
    keeps_result: bool
    change_id: int | None
    started: float | None  # when it stored its plan. From then on it may have changed something.
    plan: Json | None
    result: Any

    def plan_as(self, cls: type[T]) -> T:
        """The plan that `start` stored."""
        return load(cls, self.plan or {})


class Progress(NamedTuple):
    """How far one job of a change is."""

    id: int
    change_id: int
    mailbox_id: int
    kind: str
    unfinished: bool
    broke_off: bool  # It failed after it had started.


_c = jobs.c
_WAITING = and_(_c.state == "waiting", or_(_c.deadline.is_(None), _c.deadline > NOW))
UNFINISHED = or_(_c.state == "running", _WAITING)

_COLUMNS = [_c.kind, _c.args, *(_c[name] for name in Job.__dataclass_fields__ if name != "work")]
_THIS = _c.id == bindparam("job")
_DUE = _WAITING, _c.run_at <= NOW
# These go last, since they retry until they get a turn at large mail, whose holder may wait for a later job.
_TRIED_COPY = and_(or_(_c.kind == KeepCopy.kind, _c.kind == FileSent.kind), _c.attempts > 0)
_NEXT = (
    select(_c.id)
    .where(*_DUE, _c.mailbox_id == bindparam("mailbox"), _c.lane == bindparam("in_lane"))
    .order_by(_c.run_at == LAST_IN_LINE, _TRIED_COPY, _c.id)
    .limit(1)
)
_CLAIM = Prepared(
    update(jobs)
    .where(_c.id == _NEXT.scalar_subquery(), _c.state == "waiting")
    .values(state="running", attempts=_c.attempts + 1)
    .returning(*_COLUMNS)
)
_ADD = insert(jobs).values(state="waiting", queued=NOW, deadline=NOW + bindparam("within")).returning(_c.id)
_LANES = Prepared(select(_c.mailbox_id, _c.lane).where(*_DUE).distinct())
_GET = Prepared(select(*_COLUMNS).where(_THIS))
_STATE = Prepared(select(_c.state, _c.attempts).where(_THIS))
_UNDER_WAY = Prepared(
    select(*_COLUMNS).where(
        _c.mailbox_id == bindparam("mailbox"),
        _c.state.in_(["waiting", "running"]),
        _c.kind.in_(bindparam("kinds", expanding=True)),
        _c.started.is_not(None),
    )
)
_UPDATE = update(jobs).where(_THIS)
_START = _UPDATE.values(started=func.coalesce(_c.started, bindparam("now", type_=Double)), deadline=None)
_FINISH = _UPDATE.where(_c.state == "running").values(run_at=NOW, plan=None)
# Whatever changes several jobs locks them in this order first, so that no two transactions deadlock.
_LOCKED = select(_c.id).order_by(_c.id).with_for_update()
_BATCHES = Prepared(
    _LOCKED.where(
        _c.change_id == bindparam("change"),
        _c.mailbox_id == bindparam("mailbox"),
        UNFINISHED,
        _c.deadline.is_not(None),
    )
)


def add(
    tx: Tx,
    mailbox_id: int,
    work: Work,
    *,
    run_at: float = 0,
    start_within: float | None = None,
    change_id: int | None = None,
    trashed: int = 0,
) -> int:
    """Queues a job, and returns its id. With `start_within`, in seconds, it has a deadline."""
    row = {"mailbox_id": mailbox_id, "kind": work.kind, "args": dump(work), "lane": work.lane}
    row |= {"run_at": run_at, "within": start_within, "change_id": change_id, "trashed": trashed}
    row["keeps_result"] = start_within is not None or change_id is not None
    signal(tx, "jobs")
    return int(tx.execute(_ADD, row).scalar_one())


def get(tx: Tx, job_id: int) -> Job | None:
    row = _GET.first(tx, job=job_id)
    return None if row is None else _job(*row)


def state(tx: Tx, job_id: int) -> tuple[str, int]:
    """A job's state and attempts, without its arguments and result, which can be large."""
    row = _STATE.first(tx, job=job_id)
    return ("withdrawn", 0) if row is None else (row.state, row.attempts)


def of_changes(tx: Tx, change_ids: Collection[int]) -> list[Progress]:
    """The jobs of these changes, oldest first."""
    broke_off = and_(_c.state == "failed", _c.started.is_not(None))
    query = select(_c.id, _c.change_id, _c.mailbox_id, _c.kind, UNFINISHED, broke_off)
    found = (tx.execute(query.where(_c.change_id.in_(some))) for some in in_batches(change_ids))
    return sorted(Progress(*row) for rows in found for row in rows)


def under_way(tx: Tx, mailbox_id: int, *kinds: type[Work]) -> list[Job]:
    """The jobs of these kinds that may have written to the server and have not ended, oldest first."""
    rows = _UNDER_WAY.all(tx, mailbox=mailbox_id, kinds=[each.kind for each in kinds])
    return sorted((_job(*row) for row in rows), key=lambda job: job.id)


def due_lanes(tx: Tx, mailbox_ids: Collection[int]) -> list[tuple[int, Lane]]:
    """The lanes of these mailboxes that have a job to run now."""
    return [(row.mailbox_id, row.lane) for row in _LANES.all(tx) if row.mailbox_id in mailbox_ids]


def claim(tx: Tx, mailbox_id: int, lane: Lane) -> Job | None:
    """Marks the lane's next due job as running, and returns it."""
    row = _CLAIM.first(tx, mailbox=mailbox_id, in_lane=lane)
    return None if row is None else _job(*row)


def waiting(tx: Tx, mailbox_id: int, lane: Lane) -> list[Job[Any]]:
    """The lane's waiting jobs that have no deadline, oldest first."""
    own = _c.mailbox_id == mailbox_id, _c.lane == lane, _c.state == "waiting", _c.deadline.is_(None)
    return [_job(*row) for row in tx.execute(select(*_COLUMNS).where(*own).order_by(_c.id))]


def claim_also(tx: Tx, job_ids: Collection[int]) -> None:
    """Marks waiting jobs as running, beside the one that the lane has claimed."""
    tx.execute(update(jobs).where(_c.id.in_(job_ids)).values(state="running", attempts=_c.attempts + 1))


def put_back(tx: Tx, job_ids: Collection[int]) -> None:
    """Lets jobs that were claimed wait again, in their old place."""
    tx.execute(update(jobs).where(_c.id.in_(job_ids), _c.state == "running").values(state="waiting"))


def newest_id(tx: Tx) -> int:
    return tx.scalar(select(func.max(_c.id))) or 0


def start(tx: Tx, job: Job, plan: object) -> None:
    """Stores what a job will change. It and the other jobs of its change are then finished however late."""
    batches = _BATCHES.all(tx, change=job.change_id, mailbox=job.mailbox_id) if job.change_id else ()
    if others := {row.id for row in batches} - {job.id}:
        keep(tx, others)
    tx.execute(_START, {"job": job.id, "plan": dump(plan), "now": time.time()})


def finish(tx: Tx, job: Job, state: Literal["done", "failed"], result: Any) -> bool:
    """Ends a job, with the time of its end as `run_at`. Returns False if it had ended already."""
    if not job.keeps_result:
        return bool(tx.execute(delete(jobs).where(_THIS), {"job": job.id}).rowcount)
    signal(tx, "results")
    return bool(tx.execute(_FINISH, {"job": job.id, "state": state, "result": result}).rowcount)


def keep(tx: Tx, job_ids: Collection[int]) -> None:
    """Takes away the deadline of jobs."""
    locked = tx.scalars(_LOCKED.where(_c.id.in_(job_ids))).all()
    tx.execute(update(jobs).where(_c.id.in_(locked)).values(deadline=None))
    signal(tx, "jobs")


def withdraw(tx: Tx, job_ids: Collection[int]) -> bool:
    """Deletes jobs that belong together and returns True, unless one of them has started or is running."""
    rows = tx.execute(_LOCKED.add_columns(_c.state, _c.deadline).where(_c.id.in_(job_ids))).all()
    if any(row.state != "waiting" or row.deadline is None for row in rows):
        return False
    tx.execute(delete(jobs).where(_c.id.in_(job_ids)))
    return True


def fail_untried(tx: Tx, job_ids: Collection[int], result: Json) -> None:
    """Ends those of the jobs that no worker has picked up yet."""
    untried = _LOCKED.where(_c.id.in_(job_ids), _c.state == "waiting", _c.attempts == 0)
    ended = update(jobs).where(_c.id.in_(tx.scalars(untried).all()))
    tx.execute(ended.values(state="failed", result=result, run_at=NOW, trashed=0))
    signal(tx, "results")


def postpone(tx: Tx, job_id: int, seconds: float) -> None:
    """Puts a running job back, to run again after `seconds`."""
    tx.execute(update(jobs).where(_c.id == job_id).values(state="waiting", run_at=NOW + seconds))


def cancel(tx: Tx, job_id: int) -> None:
    """Deletes a job, if it is waiting."""
    tx.execute(delete(jobs).where(_c.id == job_id, _c.state == "waiting"))


def cancel_delayed(tx: Tx, mailbox_id: int, work: OnDraft) -> bool:
    """Deletes a draft's job that was queued for later, and returns True, unless it has been picked up."""
    its = _c.mailbox_id == mailbox_id, _c.kind == work.kind, _c.args["draft"].as_string() == work.draft
    untried = _c.state == "waiting", _c.attempts == 0, _c.run_at > 0
    return bool(tx.execute(delete(jobs).where(*its, *untried)).rowcount)


def resume(tx: Tx, mailbox_id: int, lanes: Collection[Lane] = LANES) -> None:
    """Puts back the jobs that are marked as running, though nobody runs them."""
    query = update(jobs).where(_c.mailbox_id == mailbox_id, _c.state == "running")
    tx.execute(query.where(_c.lane.in_(lanes)).values(state="waiting"))
    signal(tx, "jobs")


def prune(tx: Tx) -> None:
    """Deletes the jobs that ended or expired an hour ago, but for those of a change that is still kept."""
    old = _c.run_at < NOW - KEPT_SECONDS, _c.queued < NOW - KEPT_SECONDS
    tx.execute(delete(jobs).where(~UNFINISHED, *old, ~exists().where(changes.c.id == _c.change_id)))


def _job(kind: str, args: Json, *columns: Any) -> Job:
    return Job(load(KINDS[kind], args), *columns)
