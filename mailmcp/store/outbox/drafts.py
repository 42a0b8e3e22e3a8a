"""Drafts and their states. `NEXT` is the whole state machine, and only `move` assigns a state.

A function here that takes a `Draft` needs one that `lock` returned in the same transaction.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import ColumnElement, Row, bindparam, delete, exists, insert, or_, select, update

from mailmcp import handles
from mailmcp.errors import Conflict
from mailmcp.mime.message.content import Bounce
from mailmcp.store.accounts.config import Stored
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.signals import signal
from mailmcp.store.db.sql import NOW, Tx, in_batches, is_sqlite
from mailmcp.store.history import events
from mailmcp.store.outbox import draft_bytes
from mailmcp.store.outbox.draft_content import Wording
from mailmcp.store.tables import core
from mailmcp.store.tables.outbox import drafts
from mailmcp.store.worker import jobs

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
Event = Literal[
    "reopen",
    "hold",
    "schedule",
    "queue",
    "ripen",
    "start",
    "put_off",
    "accept",
    "refuse",
    "silence",
    "retry",
    "give_up",
    "detach",
    "cancel",
]

# In the owner's Drafts folder, and not asked to go.
RESTING: tuple[State, ...] = ("draft", "failed")
# Asked to go, and can still be stopped.
WAITING: tuple[State, ...] = ("awaiting_approval", "scheduled", "queued")
OPEN = RESTING + WAITING
ENDED: tuple[State, ...] = ("sent", "cancelled", "detached")

# Each event, the states that it can happen in, and the state that it leads to.
NEXT: dict[Event, tuple[tuple[State, ...], State]] = {
    "reopen": (OPEN, "draft"),  # an edit, a rejection, or an approval that expired
    "hold": (("draft", *WAITING), "awaiting_approval"),
    "schedule": (("draft", *WAITING), "scheduled"),
    "queue": (("draft", *WAITING), "queued"),
    "ripen": (("scheduled",), "queued"),
    "start": (("queued",), "sending"),  # committed durably, just before DATA
    "put_off": (("queued", "sending"), "queued"),  # only when it is certain that nothing went
    "accept": (("sending",), "sent"),
    "refuse": (("queued", "sending"), "failed"),
    "silence": (("sending",), "unknown"),
    "retry": (("failed", "unknown"), "queued"),  # only the owner
    "give_up": (("unknown",), "cancelled"),  # only the owner
    "detach": (OPEN, "detached"),
    "cancel": ((*OPEN, "detached"), "cancelled"),
}
# Events of a delivery that goes on, in the same job.
UNDER_WAY: tuple[Event, ...] = ("ripen", "start", "put_off")

KEPT_SECONDS = 90 * 86400
MAX_BOUNCES = 20
RESTORED = "It was unsent when this backup was made, and may have been sent or cancelled since."
INTERRUPTED = (
    "The server stopped while it was handing the mail over, so it may have been delivered. "
    "The owner should check before it is sent again."
)

_NOW = select(NOW)
_GET = select(drafts).where(drafts.c.handle == bindparam("named"))
_UPDATE = update(drafts).where(drafts.c.id == bindparam("draft"))
_LOCK = (
    select(core.mailboxes.c.id)
    .join(drafts)
    .where(drafts.c.handle == bindparam("named"))
    .with_for_update(of=core.mailboxes, key_share=True)
)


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


@dataclass(frozen=True)
class Draft:
    id: int
    handle: str
    mailbox_id: int
    grant_id: str
    agent: str  # the grant's name
    state: State
    revision: int
    updated: float
    wording: Wording
    fingerprint: str
    problem: str  # why it is in this state, where that needs saying
    doubt: str  # if set, it may have gone already, and goes only with the owner's approval
    copy: Copy | None
    copy_due: bool  # the Drafts folder is not yet in line with it; delivery waits for that
    # Set by `send_draft`.
    message_id: str
    code: str  # the hash that an approval names
    size: int
    send_at: float | None
    send_at_typed: str
    submitted: float | None
    # Set on the way out.
    cleared: Literal["", "approved", "retried"]  # by the owner
    due: float | None  # when it goes or, while it awaits approval, when that expires
    job: int | None  # the only job that may deliver or expire it
    started: float | None  # when it last became `sending`
    unfiled: bool  # sent, and not yet in the Sent folder
    bounces: list[dict[str, str]]

    @property
    def wants_copy(self) -> bool:
        return self.state in RESTING and not self.wording.one_click


def _draft(row: Row[*tuple[Any, ...]]) -> Draft:
    copy = None if row.copy is None else Copy.model_validate_json(row.copy)
    return Draft(**{**row._asdict(), "wording": Wording.model_validate_json(row.wording), "copy": copy})


def _where(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Draft]:
    query = select(drafts).where(*conditions).order_by(drafts.c.id.desc()).limit(limit)
    return [_draft(row) for row in tx.execute(query)]


def now(tx: Tx) -> float:
    return float(tx.execute(_NOW).scalar_one())


def get(tx: Tx, handle: str) -> Draft | None:
    row = tx.execute(_GET, {"named": handles.tidy(handle)}).first()
    return None if row is None else _draft(row)


def lock(tx: Tx, handle: str) -> Draft | None:
    """Writers of one mailbox's drafts take turns, so a count over them holds until the commit."""
    if not is_sqlite(tx):  # where all writers take turns anyway
        tx.execute(_LOCK, {"named": handles.tidy(handle)})
    return get(tx, handle)


def page(tx: Tx, grant_id: str, mailbox_ids: Collection[int], before: int | None, limit: int) -> list[Draft]:
    """One grant's drafts, newest first, without the cancelled ones."""
    own = (drafts.c.grant_id == grant_id, drafts.c.mailbox_id.in_(mailbox_ids), drafts.c.state != "cancelled")
    return _where(tx, *own, *([drafts.c.id < before] if before else []), limit=limit)


def in_states(tx: Tx, states: Collection[State]) -> list[Draft]:
    return _where(tx, drafts.c.state.in_(states))


def made_by(tx: Tx, grant_id: str, among: Collection[str]) -> set[str]:
    query = select(drafts.c.handle).where(drafts.c.grant_id == grant_id)
    return {each for some in in_batches(among) for each in tx.scalars(query.where(drafts.c.handle.in_(some)))}


def alike(tx: Tx, fingerprint: str, states: Collection[State]) -> list[Draft]:
    return _where(tx, drafts.c.fingerprint == fingerprint, drafts.c.state.in_(states))


def count(tx: Tx, mailbox_id: int, states: Collection[State]) -> int:
    query = select(drafts.c.id).where(drafts.c.mailbox_id == mailbox_id, drafts.c.state.in_(states))
    return len(tx.execute(query).all())


def times(tx: Tx, draft: Draft, of: Literal["submitted", "started"], since: float) -> list[float]:
    """When the mailbox's other drafts took this step, oldest first."""
    others = (drafts.c.mailbox_id == draft.mailbox_id, drafts.c.id != draft.id)
    return list(tx.scalars(select(drafts.c[of]).where(*others, drafts.c[of] > since).order_by(drafts.c[of])))


def copies(tx: Tx, mailbox_id: int) -> dict[str, Copy]:
    """The copy of each open draft that has one, by the draft's handle."""
    query = select(drafts.c.handle, drafts.c["copy"]).where(drafts.c["copy"].is_not(None))
    rows = tx.execute(query.where(drafts.c.mailbox_id == mailbox_id, drafts.c.state.in_(OPEN)))
    return {handle: Copy.model_validate_json(copy) for handle, copy in rows}


def add(
    tx: Tx, mailbox_id: int, grant: Grant, wording: Wording, data: Mapping[str, bytes], copy: Copy | None
) -> Draft:
    """`data` holds the files by digest. `copy` is the owner's own message, for a draft that is adopted."""
    values = {"handle": handles.mint("dft"), "mailbox_id": mailbox_id, "state": "draft", "updated": NOW}
    values |= {"grant_id": grant.id, "agent": grant.name, "fingerprint": wording.fingerprint}
    query = insert(drafts).values(values | _stored({"wording": wording, "copy": copy}))
    draft = _draft(tx.execute(query.returning(drafts)).one())
    draft_bytes.keep_files(tx, draft.id, wording.enclosures, data)
    _announce(tx, draft)
    return _plan(tx, draft)


def edit(tx: Tx, draft: Draft, wording: Wording, data: Mapping[str, bytes]) -> Draft:
    draft_bytes.keep_files(tx, draft.id, wording.enclosures, data)
    return reopen(tx, draft, wording=wording, fingerprint=wording.fingerprint)


def reopen(tx: Tx, draft: Draft, **values: Any) -> Draft:
    """Void a send and its approval. The new revision keeps a repeated `send_draft` from asking again."""
    draft_bytes.thaw(tx, draft.id)
    values |= {"message_id": "", "code": "", "cleared": "", "send_at": None, "send_at_typed": ""}
    return move(tx, draft, "reopen", revision=draft.revision + 1, **values)


def move(tx: Tx, draft: Draft, event: Event, problem: str = "", **values: Any) -> Draft:
    sources, state = NEXT[event]
    if draft.state not in sources:
        raise Conflict(f"{draft.handle} is {draft.state} now, so that cannot be done. Look at it again.")
    moved = note(tx, draft, state=state, problem=problem, updated=now(tx), **values)
    if (state, problem, moved.revision) != (draft.state, draft.problem, draft.revision):
        _announce(tx, moved)
    if state in ENDED:
        draft_bytes.keep_files(tx, draft.id, [], {})
    if state in ("cancelled", "detached"):
        draft_bytes.thaw(tx, draft.id)
    return moved if event in UNDER_WAY else _plan(tx, moved)


def note(tx: Tx, draft: Draft, **values: Any) -> Draft:
    """Store what is no change of state."""
    tx.execute(_UPDATE, {"draft": draft.id, **_stored(values)})
    signal(tx, "results")
    return replace(draft, **values)


def copy_done(tx: Tx, draft: Draft) -> Draft:
    return _set_timer(tx, replace(draft, copy_due=False))


def recheck_copies(tx: Tx, mailbox_id: int) -> None:
    """Call when messages have left the Drafts folder: the owner may have edited, sent or deleted one."""
    if copies(tx, mailbox_id):
        jobs.add(tx, mailbox_id, "check_copies", {})


def recheck_copy(tx: Tx, handle: str) -> None:
    if (draft := lock(tx, handle)) and draft.copy and not draft.copy_due:
        note(tx, draft, copy_due=True)
        jobs.add(tx, draft.mailbox_id, "keep_copy", {"draft": handle})


def note_bounces(tx: Tx, mailbox_id: int, bounces: Sequence[Bounce]) -> None:
    """Tie reports to the mail that we sent. Anyone can write one, but only a recipient knows the id."""
    for bounce in bounces:
        ours = (drafts.c.mailbox_id == mailbox_id, drafts.c.state.in_(("sending", "sent", "unknown")))
        handle = tx.scalar(select(drafts.c.handle).where(*ours, drafts.c.message_id == bounce.message_id))
        if not bounce.message_id or handle is None or (draft := lock(tx, handle)) is None:
            continue
        known = {each["recipient"].lower() for each in draft.bounces}
        if bounce.recipient.lower() not in known and len(known) < MAX_BOUNCES:
            entry = {"recipient": bounce.recipient[:254], "reason": bounce.reason[:200]}
            note(tx, draft, bounces=[*draft.bounces, entry])
            events.log(tx, mailbox_id, [events.Event("bounced", draft=handle)])


def hold_unsent(tx: Tx) -> int:
    """Make a backup safe to restore: whatever is unsent in it may have gone by then. Returns how many."""
    unsent = in_states(tx, (*OPEN, "sending"))
    for draft in unsent:
        if draft.state == "sending":
            move(tx, draft, "silence", INTERRUPTED)
        elif draft.state in WAITING:
            move(tx, draft, "hold", RESTORED, doubt=RESTORED, cleared="", due=None)
        else:
            note(tx, draft, doubt=RESTORED, problem=f"{RESTORED} {draft.problem}".strip())
    return len(unsent)


def prune(tx: Tx) -> None:
    tx.execute(delete(drafts).where(drafts.c.state.in_(ENDED), drafts.c.updated < NOW - KEPT_SECONDS))


def stranded() -> ColumnElement[bool]:
    """The drafts that wait for a job which does not exist. In a sound store there are none."""
    d, queue = drafts.c, core.jobs.c
    its = queue.args["draft"].as_string() == d.handle
    going = d.state.in_(("scheduled", "queued", "sending")) & ~d.copy_due
    return or_(
        going & ~exists().where(queue.id == d.job),
        d.copy_due & ~exists().where(its, queue.kind == "keep_copy"),
        d.unfiled & ~exists().where(its, queue.kind == "file_sent"),
    )


def _plan(tx: Tx, draft: Draft) -> Draft:
    """Give the worker what the new state calls for, in the same transaction, so that none of it is lost."""
    if draft.copy is None:
        in_line = not draft.wants_copy
    else:
        in_line = draft.wants_copy and draft.copy.revision == draft.revision and bool(draft.copy.uid)
    if not in_line and not draft.copy_due:
        jobs.add(tx, draft.mailbox_id, "keep_copy", {"draft": draft.handle})
    return _set_timer(tx, replace(draft, copy_due=draft.copy_due or not in_line))


def _set_timer(tx: Tx, draft: Draft) -> Draft:
    if draft.job is not None:
        jobs.cancel(tx, draft.job)
    job = None
    expires = draft.state == "awaiting_approval"
    if draft.state in WAITING and draft.due is not None and (expires or not draft.copy_due):
        kind = "expire" if expires else "deliver"
        job = jobs.add(tx, draft.mailbox_id, kind, {"draft": draft.handle}, lane="smtp", run_at=draft.due)
    return note(tx, draft, job=job, copy_due=draft.copy_due)


def _announce(tx: Tx, draft: Draft) -> None:
    events.log(tx, draft.mailbox_id, [events.Event("draft", draft=draft.handle)])


def _stored(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each.model_dump_json() if isinstance(each, Stored) else each for key, each in values.items()}
