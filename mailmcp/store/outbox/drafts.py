"""The `drafts` table. outbox/states.py decides a draft's state and its jobs.

A function here that writes a `Draft` needs one that `lock` returned in the same transaction.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Row,
    Text,
    bindparam,
    cast,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)

from mailmcp import handles
from mailmcp.errors import Problem
from mailmcp.mime.message.content import Bounce, Content
from mailmcp.store.accounts.config import Stored
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import NOW, Tx, in_batches, is_sqlite
from mailmcp.store.history import events
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.tables import core
from mailmcp.store.tables.outbox import drafts
from mailmcp.store.worker import jobs
from mailmcp.store.worker.work import CheckAnswers, CheckCopies, FileSent, KeepCopy

State = Literal[
    "draft",
    "detached",
    "awaiting_approval",
    "scheduled",
    "queued",
    "sending",
    "sent",
    "failed",
    "unknown",
    "cancelled",
]

# In the owner's Drafts folder, and not asked to go.
RESTING: tuple[State, ...] = ("draft", "failed")
# Asked to go, and can still be stopped.
WAITING: tuple[State, ...] = ("awaiting_approval", "scheduled", "queued")
OPEN = RESTING + WAITING
ENDED: tuple[State, ...] = ("sent", "cancelled", "detached")

KEPT_SECONDS = 90 * 86400
MAX_BOUNCES = 20
RESTORED = "It was unsent when this backup was made, and may have been sent or cancelled since."
INTERRUPTED = Problem(
    "The server stopped while it was handing the mail over, so it may have been delivered.",
    agent="The owner should check before it is sent again.",
    owner="Check before you send it again.",
)

_COLUMNS = {"content": "wording"}  # fields that are stored under another name
_NOW = select(NOW)
_GET = select(drafts).where(drafts.c.handle == bindparam("named"))
_UPDATE = update(drafts).where(drafts.c.id == bindparam("draft"))
_LOCK = (
    select(core.mailboxes.c.id)
    .join(drafts)
    .where(drafts.c.handle == bindparam("named"))
    .with_for_update(of=core.mailboxes, key_share=True)
)
_GONE = drafts.c.state.in_(("sending", "sent", "unknown"))
_other = core.mailboxes.alias()
_FOLLOW_UPS = (
    select(drafts.c.handle)
    .join(core.mailboxes)
    .join(_other, _other.c.person_id == core.mailboxes.c.person_id)
    .where(_other.c.id == bindparam("mailbox"), drafts.c.state.in_(WAITING))
    .where(drafts.c.unless_replied_since.is_not(None))
)

MOST_BOUNCED = 200


class Copy(Stored):
    """The message in the Drafts folder that stands for a draft."""

    # "placing" and "leaving" are stored before the IMAP command, so that its effect is never
    # mistaken for the owner's doing.
    step: Literal["placing", "placed", "leaving"]
    revision: int
    message_id: str
    digest: str
    validity: int = 0
    uid: int = 0  # 0 until it is known
    since: float = 0  # when it began leaving
    owners: bool = False  # the owner wrote these bytes, so they are never erased
    may_trash: bool = False  # the move to the trash was allowed, counted and recorded


@dataclass(frozen=True)
class Draft:
    id: int
    handle: str
    mailbox_id: int
    grant_id: str
    agent: str  # the grant's name
    state: State
    revision: int
    created: float
    updated: float
    content: DraftContent
    fingerprint: str
    problem: Problem  # why it is in this state, where that needs saying
    doubt: str  # if set, it may have gone already, and goes only with the owner's approval
    copy: Copy | None
    lost_copy: Copy | None  # of a detached draft; if it turns up again, so does the draft
    copy_due: bool  # the Drafts folder is not yet in line with it; delivery waits for that
    # Set by `send_draft`.
    message_id: str
    code: str  # the hash that an approval names
    size: int
    send_at: float | None
    send_at_typed: str
    submitted: float | None
    unless_replied_since: int | None  # if set, an answer that has come since then cancels it
    # Set on the way out.
    cleared: Literal["", "approved", "retried"]  # by the owner
    due: float | None  # when it goes or, while it awaits approval, when that expires
    job: int | None  # the only job that may deliver or expire it
    started: float | None  # when it last became `sending`
    unfiled: bool  # sent, and not yet in the Sent folder
    sent_copy: list[int] | None  # the folder, UIDVALIDITY and UID at which we filed it
    bounces: list[dict[str, str]]
    cancelled_by: str | None  # the handle of the answer that has cancelled it, or will when it is due

    @property
    def wants_copy(self) -> bool:
        return self.state in RESTING and not self.content.one_click


def _draft(row: Row[*tuple[Any, ...]]) -> Draft:
    values = row._asdict()
    for name in ("copy", "lost_copy"):
        values[name] = values[name] and Copy.model_validate_json(values[name])
    content = DraftContent.model_validate_json(values.pop(_COLUMNS["content"]))
    return Draft(**values, content=content)


def _where(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Draft]:
    query = select(drafts).where(*conditions).order_by(drafts.c.id.desc()).limit(limit)
    return [_draft(row) for row in tx.execute(query)]


def now(tx: Tx) -> float:
    return float(tx.execute(_NOW).scalar_one())


def get(tx: Tx, handle: str) -> Draft | None:
    row = tx.execute(_GET, {"named": handles.tidy(handle)}).first()
    return None if row is None else _draft(row)


def lock(tx: Tx, handle: str) -> Draft | None:
    """Lock the draft's mailbox and read the draft. A count over its drafts then holds until the commit."""
    if not is_sqlite(tx):  # where all writers take turns anyway
        tx.execute(_LOCK, {"named": handles.tidy(handle)})
    return get(tx, handle)


def page(
    tx: Tx, grant_id: str, mailbox_ids: Collection[int], state: State | None, before: int | None, limit: int
) -> list[Draft]:
    """One grant's drafts, newest first, without the discarded ones."""
    kept = or_(drafts.c.state != "cancelled", drafts.c.cancelled_by.is_not(None))
    own = (drafts.c.grant_id == grant_id, drafts.c.mailbox_id.in_(mailbox_ids), kept)
    wanted = [drafts.c.state == state] if state else []
    return _where(tx, *own, *wanted, *([drafts.c.id < before] if before else []), limit=limit)


def in_states(tx: Tx, states: Collection[State], mailbox_ids: Collection[int] | None = None) -> list[Draft]:
    within = [] if mailbox_ids is None else [drafts.c.mailbox_id.in_(mailbox_ids)]
    return _where(tx, drafts.c.state.in_(states), *within)


def unless_replied(tx: Tx, mailbox_id: int) -> list[Draft]:
    """The waiting drafts that an answer in this mailbox would cancel: all its owner's."""
    return _where(tx, drafts.c.handle.in_(tx.scalars(_FOLLOW_UPS, {"mailbox": mailbox_id}).all()))


def made_by(tx: Tx, grant_id: str, among: Collection[str]) -> set[str]:
    query = select(drafts.c.handle).where(drafts.c.grant_id == grant_id)
    return {each for some in in_batches(among) for each in tx.scalars(query.where(drafts.c.handle.in_(some)))}


def with_fingerprint(tx: Tx, fingerprint: str, states: Collection[State]) -> list[Draft]:
    return _where(tx, drafts.c.fingerprint == fingerprint, drafts.c.state.in_(states))


def count(tx: Tx, mailbox_id: int, states: Collection[State]) -> int:
    query = select(drafts.c.id).where(drafts.c.mailbox_id == mailbox_id, drafts.c.state.in_(states))
    return len(tx.execute(query).all())


def started_times(tx: Tx, draft: Draft, since: float) -> list[float]:
    """When the mailbox's other drafts were handed to the server, oldest first."""
    started = drafts.c.started
    others = (drafts.c.mailbox_id == draft.mailbox_id, drafts.c.id != draft.id)
    return list(tx.scalars(select(started).where(*others, started > since).order_by(started)))


def count_held(tx: Tx, grant_id: str, mailbox_ids: Collection[int]) -> int:
    """How many of an agent's mails await approval."""
    own = (drafts.c.grant_id == grant_id, drafts.c.mailbox_id.in_(mailbox_ids))
    return tx.scalar(select(func.count()).where(*own, drafts.c.state == "awaiting_approval")) or 0


def copies(tx: Tx, mailbox_id: int) -> dict[str, Copy]:
    """The copy of each open draft that has one, by the draft's handle."""
    query = select(drafts.c.handle, drafts.c["copy"]).where(drafts.c["copy"].is_not(None))
    rows = tx.execute(query.where(drafts.c.mailbox_id == mailbox_id, drafts.c.state.in_(OPEN)))
    return {handle: Copy.model_validate_json(copy) for handle, copy in rows}


def holding(tx: Tx, mailbox_id: int, digest: str) -> list[Draft]:
    """The open drafts whose copy is the message with this hash."""
    named = [handle for handle, copy in copies(tx, mailbox_id).items() if copy.digest == digest]
    return _where(tx, drafts.c.handle.in_(named))


def add(tx: Tx, mailbox_id: int, grant: Grant, content: DraftContent, copy: Copy | None) -> Draft:
    values = {"handle": handles.mint("dft"), "mailbox_id": mailbox_id, "state": "draft", "updated": NOW}
    values |= {"grant_id": grant.id, "agent": grant.name, "fingerprint": content.fingerprint, "created": NOW}
    query = insert(drafts).values(values | _stored({"content": content, "copy": copy}))
    return _draft(tx.execute(query.returning(drafts)).one())


def save(tx: Tx, draft: Draft, **values: Any) -> Draft:
    """Write these fields, and wake the calls that wait on a draft. Only outbox/states.py passes `state`."""
    tx.execute(_UPDATE, {"draft": draft.id, **_stored(values)})
    signal(tx, "results")
    return replace(draft, **values)


def recheck_copies(tx: Tx, mailbox_id: int) -> None:
    """Queue a check of the copies. Sync calls this when messages have left the Drafts folder."""
    if copies(tx, mailbox_id):
        jobs.add(tx, mailbox_id, CheckCopies())


def recheck_answers(tx: Tx, mailbox_id: int, arrived: Sequence[Content]) -> None:
    """Queue a look for answers among new mail, if a draft waits on one."""
    if tx.scalars(_FOLLOW_UPS, {"mailbox": mailbox_id}).first():
        senders = [each.sender.address.lower() for each in arrived if each.sender]
        jobs.add(tx, mailbox_id, CheckAnswers(None if any(each.references for each in arrived) else senders))


def gone_as(tx: Tx, mailbox_id: int, message_id: str) -> Draft | None:
    """Lock and return the draft that has gone under this Message-ID, or may have."""
    ours = drafts.c.mailbox_id == mailbox_id, _GONE, drafts.c.message_id == message_id
    handle = tx.scalar(select(drafts.c.handle).where(*ours)) if message_id else None
    return lock(tx, handle) if handle else None


def gone_between(tx: Tx, mailbox_id: int, start: float, end: float) -> list[Draft]:
    """The drafts that were handed over between two times, oldest first."""
    return _where(tx, drafts.c.mailbox_id == mailbox_id, _GONE, drafts.c.started.between(start, end))[::-1]


def note_bounces(tx: Tx, mailbox_id: int, bounces: Sequence[Bounce]) -> None:
    """Add each bounce to the draft it is about. Anyone can write one, but only a recipient knows the id."""
    for bounce in bounces:
        if (draft := gone_as(tx, mailbox_id, bounce.message_id)) is None:
            continue
        known = {each["recipient"].lower() for each in draft.bounces}
        if bounce.recipient.lower() not in known and len(known) < MAX_BOUNCES:
            entry = {"recipient": bounce.recipient[:254], "reason": bounce.reason[:200]}
            save(tx, draft, bounces=[*draft.bounces, entry])
            events.log(tx, mailbox_id, [events.Event("bounced", draft=draft.handle)])


def hold_unsent(tx: Tx) -> int:
    """Stop every unsent draft of a restored backup, since it may have gone by now. Returns how many.

    This repairs the rows before any worker reads them, so it is no transition of outbox/states.py.
    """
    d, count = drafts.c, 0
    stopped = {"job": None, "updated": NOW}
    held = {
        "state": "awaiting_approval",
        "problem": Problem(RESTORED),
        "doubt": RESTORED,
        "cleared": "",
        "due": None,
    }
    repairs: list[tuple[Sequence[State], dict[str, Any]]] = [
        (("sending",), {"state": "unknown", "problem": INTERRUPTED, **stopped}),
        (WAITING, {**held, **stopped}),
        (RESTING, {"doubt": RESTORED}),
    ]
    for id, problem in tx.execute(select(d.id, d.problem).where(d.state.in_(RESTING))).all():
        tx.execute(_UPDATE, {"draft": id, "problem": Problem.of(RESTORED, problem)})
    for states, values in repairs:
        count += tx.execute(update(drafts).where(d.state.in_(states)).values(values)).rowcount
    return count


def prune(tx: Tx) -> None:
    tx.execute(delete(drafts).where(drafts.c.state.in_(ENDED), drafts.c.updated < NOW - KEPT_SECONDS))


def stranded() -> ColumnElement[bool]:
    """The drafts that wait for a job which does not exist. In a sound store there are none."""
    d, queue = drafts.c, core.jobs.c
    its = queue.args["draft"].as_string() == d.handle
    going = d.state.in_(("scheduled", "queued", "sending")) & ~d.copy_due
    return or_(
        going & ~exists().where(queue.id == d.job),
        d.copy_due & ~exists().where(its, queue.kind == KeepCopy.kind),
        d.unfiled & ~exists().where(its, queue.kind == FileSent.kind),
    )


def _stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of a `Draft` as column values."""
    return {
        _COLUMNS.get(key, key): each.model_dump_json() if isinstance(each, Stored) else each
        for key, each in values.items()
    }


def by_state(tx: Tx) -> dict[str, int]:
    rows = tx.execute(select(drafts.c.state, func.count()).group_by(drafts.c.state))
    return {row[0]: row[1] for row in rows}


def bounced_within(tx: Tx, mailbox_ids: Collection[int], seconds: float) -> list[Draft]:
    """The latest mails that were sent within this time and have bounced."""
    recent = select(drafts.c.handle).where(drafts.c.state == "sent", drafts.c.updated > NOW - seconds)
    recent = recent.where(drafts.c.mailbox_id.in_(mailbox_ids))
    query = (
        recent.where(cast(drafts.c.bounces, Text) != "[]").order_by(drafts.c.id.desc()).limit(MOST_BOUNCED)
    )
    return [draft for handle in tx.scalars(query).all() if (draft := get(tx, handle))]
