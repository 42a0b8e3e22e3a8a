"""A draft's state machine, and the jobs that each state needs.

`NEXT` is the whole machine, and only `move` assigns a state. A function here that takes a `Draft` needs one
that was locked in the same transaction.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from mailmcp.errors import NO_PROBLEM, Conflict, NotFound, Problem
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import events
from mailmcp.store.outbox import draft_bytes, drafts, meetings
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.drafts import ENDED, OPEN, WAITING, Copy, Draft, State
from mailmcp.store.worker import jobs
from mailmcp.store.worker.work import Deliver, Expire, KeepCopy

Transition = Literal[
    "reopen",
    "hold",
    "schedule",
    "queue",
    "come_due",
    "start",
    "defer",
    "accept",
    "refuse",
    "no_reply",
    "retry",
    "give_up",
    "arrive",
    "detach",
    "reattach",
    "cancel",
]

# Each transition, the states that it can happen in, and the state that it leads to.
NEXT: dict[Transition, tuple[tuple[State, ...], State]] = {
    "reopen": (OPEN, "draft"),  # an edit, a rejection, or an approval that expired
    "hold": (OPEN, "awaiting_approval"),
    "schedule": (("draft", *WAITING), "scheduled"),
    "queue": (("draft", *WAITING), "queued"),
    "come_due": (("scheduled",), "queued"),
    "start": (("queued",), "sending"),  # committed durably, just before DATA
    "defer": (("queued", "sending"), "queued"),  # only when it is certain that nothing went
    "accept": (("sending",), "sent"),
    "refuse": (("queued", "sending"), "failed"),
    "no_reply": (("sending",), "unknown"),
    "retry": (("failed", "unknown"), "queued"),  # only the owner
    "give_up": (("unknown",), "cancelled"),  # only the owner
    "arrive": (("unknown",), "sent"),  # only the owner
    "detach": (OPEN, "detached"),
    "reattach": (("detached",), "draft"),  # its copy is back in Drafts
    "cancel": ((*OPEN, "detached"), "cancelled"),
}
# Transitions of a delivery that goes on, in the same job.
UNDER_WAY: tuple[Transition, ...] = ("come_due", "start", "defer")

# A new draft waits this long for its copy in Drafts, so that one which is sent at once never gets any.
FIRST_COPY_SECONDS = 1.0

UNSUBMITTED: dict[str, Any] = {
    "message_id": "",
    "code": "",
    "cleared": "",
    "send_at": None,
    "send_at_typed": "",
    "unless_replied_since": None,
}


def create(
    tx: Tx, mailbox_id: int, grant: Grant, content: DraftContent, data: Mapping[str, bytes], copy: Copy | None
) -> Draft:
    """Store a new draft. `data` holds its files by digest, and `copy` is the message that it adopts."""
    draft = drafts.add(tx, mailbox_id, grant, content, copy)
    draft_bytes.keep_files(tx, draft.id, content.all_files, data)
    _log_event(tx, draft)
    if copy or not draft.wants_copy:
        return _schedule_jobs(tx, draft)
    jobs.add(tx, mailbox_id, KeepCopy(draft.handle), run_at=drafts.now(tx) + FIRST_COPY_SECONDS)
    return drafts.save(tx, draft, copy_due=True)


def edit(tx: Tx, draft: Draft, content: DraftContent, data: Mapping[str, bytes]) -> Draft:
    """Replace a draft's content, which reopens it. `data` holds any new files by digest."""
    draft_bytes.keep_files(tx, draft.id, content.all_files, data)
    return reopen(tx, draft, content=content, fingerprint=content.fingerprint)


def reopen(tx: Tx, draft: Draft, **values: Any) -> Draft:
    """Void a send and its approval. The new revision keeps a repeated `send_draft` from asking again."""
    draft_bytes.drop_frozen(tx, draft.id)
    return move(tx, draft, "reopen", revision=draft.revision + 1, **values, **UNSUBMITTED)


def move(tx: Tx, draft: Draft, transition: Transition, problem: Problem = NO_PROBLEM, **values: Any) -> Draft:
    """Put a draft in its next state, store `values` with it, and queue the jobs that the state needs."""
    sources, state = NEXT[transition]
    if draft.state not in sources:
        raise Conflict(f"The mail is {draft.state} now, so that cannot be done. Look at it again.")
    if state not in WAITING:
        values.setdefault("cancelled_by", None)  # An answer that was only noted must not show.
    moved = drafts.save(tx, draft, state=state, problem=problem, updated=drafts.now(tx), **values)
    if (state, problem, moved.revision) != (draft.state, draft.problem, draft.revision):
        _log_event(tx, moved)
    if state in ENDED and not (state == "detached" and moved.lost_copy):
        draft_bytes.keep_files(tx, draft.id, [], {})
    if state in ("sent", "unknown"):
        meetings.note_sent(tx, draft.mailbox_id, draft.handle, draft.message_id, draft.content)
    if state in ("cancelled", "detached"):
        draft_bytes.drop_frozen(tx, draft.id)
    # The owner's own message can still be in Drafts when a scheduled mail comes due.
    return moved if transition in UNDER_WAY and not moved.copy else _schedule_jobs(tx, moved)


def copy_now(tx: Tx, draft: Draft) -> Draft:
    """Spare a new draft the wait for its first copy."""
    now = locked(tx, draft)
    return _schedule_jobs(tx, now) if now.state == "draft" and now.copy_due else now


def copy_done(tx: Tx, draft: Draft) -> Draft:
    """Record that the Drafts folder is in line with the draft, which lets its delivery be queued."""
    return _schedule_timer(tx, replace(draft, copy_due=False))


def recheck_copy(tx: Tx, handle: str) -> None:
    """Queue the job that looks for a draft's copy, which is not where it was."""
    if (draft := drafts.lock(tx, handle)) and draft.copy and not draft.copy_due:
        drafts.save(tx, draft, copy_due=True)
        jobs.add(tx, draft.mailbox_id, KeepCopy(handle))


def look_for_lost_copy(tx: Tx, draft: Draft) -> Draft:
    """Queue one more look for the copy of a detached draft."""
    jobs.add(tx, draft.mailbox_id, KeepCopy(draft.handle, once=True))
    return drafts.save(tx, draft, copy_due=True)


def locked(tx: Tx, draft: Draft) -> Draft:
    """Lock a draft that was read earlier, and return it as it is now."""
    if (now := drafts.lock(tx, draft.handle)) is None:
        raise missing()
    return now


def stale(draft: Draft) -> Conflict:
    """The error for a call that names an earlier revision."""
    problem = NO_PROBLEM if draft.content.unsubscribes else draft.problem  # The caller may lack mail:read.
    step = f"{problem.agent} Call get_draft.".lstrip()
    return Conflict(f"The draft is now at revision {draft.revision}.", problem, agent=step)


def closed(draft: Draft, verb: str) -> Conflict:
    """The error for a call on a draft that is no longer open."""
    cause = f"The draft's state is {draft.state}, so it cannot be {verb}."
    if draft.state == "detached":
        return Conflict(cause, draft.problem)
    if draft.state == "unknown":
        return Conflict(cause, "It may have been delivered.", agent="Only the owner can settle that.")
    if draft.state == "sending":
        return Conflict(cause, agent="Call get_draft for the outcome.")
    if draft.state == "sent" and draft.content.event:
        step = "To move or cancel its event, call create_draft with this draft as `event.replaces`."
        return Conflict(cause, agent=step)
    return Conflict(cause, agent="Call create_draft to write another mail.")


def missing() -> NotFound:
    return NotFound(
        "There is no such draft.",
        agent="Call list_drafts, and pass a `draft` from its results.",
        owner="Approvals lists the mail that is waiting.",
        shell="`mailmcp outbox list` shows the mail that is waiting.",
    )


def _schedule_jobs(tx: Tx, draft: Draft) -> Draft:
    """Queue the jobs that the state needs, in the same transaction, so that none is lost."""
    if draft.copy_due and jobs.cancel_delayed(tx, draft.mailbox_id, KeepCopy(draft.handle)):
        draft = replace(draft, copy_due=False)
    if draft.copy is None:
        in_line = not draft.wants_copy
    else:
        in_line = draft.wants_copy and draft.copy.revision == draft.revision and bool(draft.copy.uid)
    if not in_line and not draft.copy_due:
        jobs.add(tx, draft.mailbox_id, KeepCopy(draft.handle))
    return _schedule_timer(tx, replace(draft, copy_due=draft.copy_due or not in_line))


def _schedule_timer(tx: Tx, draft: Draft) -> Draft:
    """Replace the job that delivers the draft, or lets its approval expire, when it is due."""
    if draft.job is not None:
        jobs.cancel(tx, draft.job)
    job = None
    expires = draft.state == "awaiting_approval"
    if draft.state in WAITING and draft.due is not None and (expires or not draft.copy_due):
        work = Expire(draft.handle) if expires else Deliver(draft.handle)
        job = jobs.add(tx, draft.mailbox_id, work, run_at=draft.due)
    return drafts.save(tx, draft, job=job, copy_due=draft.copy_due)


def _log_event(tx: Tx, draft: Draft) -> None:
    events.log(tx, draft.mailbox_id, [events.Event("draft", draft=draft.handle)])
