"""The owner's decisions on outgoing mail: approve, reject, retry, and say that a mail arrived.

Nothing here takes a `Caller`, and no tool leads here: an agent cannot approve.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from mailmcp.errors import SAID, Conflict, Invalid, Problem
from mailmcp.mime.safety.invisible_characters import clean_line
from mailmcp.outbox import delivery, policy, states
from mailmcp.outbox.policy import Policy
from mailmcp.remote import smtp
from mailmcp.store.auth import grants
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.drafts import Draft, State

LONGEST_REASON = 1000

_STATES: dict[State, str] = {
    "draft": "is a draft, and is not waiting to go",
    "detached": "was edited, sent or deleted in the Drafts folder",
    "awaiting_approval": "is waiting for approval",
    "scheduled": "is scheduled",
    "queued": "is on its way",
    "sending": "is being handed to the mail server",
    "sent": "has been sent",
    "failed": "could not be sent",
    "unknown": "may have been sent",
    "cancelled": "was cancelled",
}


class WrongCode(Conflict):
    """The code names another revision than the one that waits."""


class NotWaiting(Conflict):
    """The mail that the owner saw was stopped or taken back before their decision."""


def fits(draft: Draft, code: str) -> bool:
    """Whether the code, as typed, names the draft's present revision."""
    return bool(draft.code) and re.sub(r"[\s-]", "", code.lower()) == draft.code


async def approve(installation: Installation, handle: str, code: str) -> State:
    """Release the revision that `code` names. Approving the same one twice does no harm."""
    return await _decide(installation, handle, lambda tx, draft: approve_locked(tx, draft, code))


def approve_locked(tx: Tx, draft: Draft, code: str) -> Draft:
    """Do the work of `approve` on a draft that is already locked in this transaction."""
    if fits(draft, code) and draft.cleared and draft.state in ("scheduled", "queued", "sending", "sent"):
        return draft
    if fits(draft, code) and draft.state == "cancelled" and draft.cancelled_by:
        return draft  # The condition that the owner approves has taken effect.
    if draft.state != "awaiting_approval":
        raise _not_now(draft, "approve")
    _check_code(draft, code)
    if draft.due is not None and draft.due < drafts.now(tx):
        raise Conflict("The time to approve this mail has passed. Ask the agent to send it again.")
    rules = Policy.of(tx, draft)
    rules.check(draft)
    policy.check_grant(grants.live(tx, draft.grant_id), draft)
    policy.record(tx, audit.OWNER, "approve", draft)
    return rules.release(tx, draft, cleared="approved", doubt="")


async def reject(
    installation: Installation,
    handle: str,
    reason: str = "",
    code: str | None = None,
    *,
    unknown: bool = False,
) -> State:
    """Stop a mail that has not gone, or close one whose outcome is unknown without sending it again.

    The agent is told the reason. Without `code`, rejecting a mail that is stopped already changes nothing.
    With it, the mail must be as the owner saw it: that revision, and of unknown outcome only if `unknown`.
    """
    if len(reason := clean_line(reason)) > LONGEST_REASON:
        raise Invalid(f"A reason has {LONGEST_REASON:,} characters at most. Give a shorter one.")

    def decision(verb: str) -> Problem:
        ending = f"{verb} it, saying: {SAID}" if reason else f"{verb} it."
        return Problem(f"The owner {ending}", you=f"You {ending}", said=reason)

    def step(tx: Tx, draft: Draft) -> Draft:
        if draft.state in ("draft", "cancelled"):
            if code is None:
                return draft
            raise NotWaiting("It was no longer waiting, so there was nothing to reject.")
        if draft.state not in (*drafts.WAITING, "failed", "unknown"):
            raise _not_now(draft, "reject")
        if code is not None:
            _check_code(draft, code)
            if draft.state == "unknown" and not unknown:
                raise _not_now(draft, "reject")
        policy.record(tx, audit.OWNER, "reject", draft)
        if draft.state == "unknown":
            return states.move(
                tx, draft, "give_up", Problem.of("It may have been delivered.", decision("closed"))
            )
        advice = "" if reason else "Ask them before sending it again."
        return policy.send_back(tx, draft, replace(decision("rejected"), agent=advice))

    return await _decide(installation, handle, step)


async def retry(installation: Installation, handle: str) -> State:
    """Send the same bytes again, on the owner's authority."""

    def step(tx: Tx, draft: Draft) -> Draft:
        if draft.state not in ("failed", "unknown"):
            raise _not_now(draft, "retry")
        now = drafts.now(tx)
        # Until then, the server may still be taking the first one.
        if draft.state == "unknown" and (left := (draft.started or 0) + smtp.DATA_SECONDS - now) > 0:
            raise Conflict(
                f"The first try may still arrive. "
                f"Check that it has not, and retry in {math.ceil(left / 60)} min."
            )
        Policy.of(tx, draft).check(draft)
        policy.record(tx, audit.OWNER, "retry", draft)
        return states.move(tx, draft, "retry", cleared="retried", doubt="", due=now)

    return await _decide(installation, handle, step)


async def arrived(installation: Installation, handle: str, code: str | None = None) -> State:
    """Record, on the owner's word, that a mail of unknown outcome was delivered. It is filed in Sent."""

    def step(tx: Tx, draft: Draft) -> Draft:
        if code is not None:
            _check_code(draft, code)
        if draft.state == "sent":
            return draft
        if draft.state != "unknown":
            raise _not_now(draft, "confirm")
        policy.record(tx, audit.OWNER, "confirm_arrival", draft)
        return delivery.mark_sent(tx, draft, "arrive")

    return await _decide(installation, handle, step)


async def _decide(installation: Installation, handle: str, step: Callable[[Tx, Draft], Draft]) -> State:
    """Run `step` on the locked draft in one durable transaction, and return the draft's new state."""

    def decide(tx: Tx) -> State:
        if (draft := drafts.lock(tx, handle)) is None:
            raise states.missing()
        return step(tx, draft).state

    return await installation.db.write_durably(decide)


def _check_code(draft: Draft, code: str) -> None:
    if not fits(draft, code):
        raise WrongCode("That is not the code of this mail now: it may have been edited. Look at it again.")


def _not_now(draft: Draft, verb: str) -> Conflict:
    return Conflict(f"There is nothing to {verb}: this mail {_STATES[draft.state]}.")
