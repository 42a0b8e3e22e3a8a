"""Asking for a draft to go. The draft's handle is the idempotency key: asking again reports its state."""

import asyncio
import json
import math
import time
from dataclasses import replace
from datetime import datetime
from weakref import WeakValueDictionary

from mailmcp.errors import Invalid, Refused
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.drafts.editing import closed, find_draft, locked, stale, wait_until
from mailmcp.mail.drafts.results import Status, status
from mailmcp.mime.compose.serialize import without_bcc
from mailmcp.outbox import policy
from mailmcp.outbox.policy import Policy
from mailmcp.query import dates
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import SEND
from mailmcp.store.db.sql import Tx
from mailmcp.store.outbox import draft_bytes, drafts
from mailmcp.store.outbox.draft_content import digest
from mailmcp.store.outbox.drafts import Draft

OUTCOME_SECONDS = 10.0
# Clocks differ, and "9:00" is often asked for at 9:00.
LATE_SECONDS = 120
FURTHEST_SECONDS = 366 * 86400
CODE_CHARS = 12

# Only saves memory, by composing a large mail once for many calls. The transaction decides.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@needs(SEND)
async def send_draft(caller: Caller, draft: str, revision: int, send_at: str | None = None) -> Status:
    found = await submit(caller, draft, revision, (send_at or "").strip())
    if found.state in ("detached", "cancelled"):
        raise closed(found, "sent")
    result = status(caller, found)
    if found.send_at and found.state in drafts.WAITING:
        grant = await caller.db.read(grants.live, found.grant_id)
        if grant and grant.expires and grant.expires < found.send_at:
            result.problem = (
                f"{result.problem or ''} Your access ends at {caller.time(grant.expires)} unless it is "
                "renewed, and the mail would then fail. Tell the owner, or give an earlier `send_at`."
            ).strip()
    return result


async def submit(caller: Caller, handle: str, revision: int, typed_time: str = "") -> Draft:
    """Freeze the draft and put it under the policy, unless that is done. Then wait for the outcome."""
    async with _turns.setdefault(handle, asyncio.Lock()):
        draft = await find_draft(caller, handle)
        if draft.state in drafts.OPEN and draft.revision != revision:
            raise stale(draft)
        if _is_new_request(draft, typed_time):
            draft = await _freeze(caller, draft, typed_time)
    return await wait_until(caller, draft, _has_outcome, OUTCOME_SECONDS)


def _is_new_request(draft: Draft, typed_time: str) -> bool:
    # The words are compared, because a repeated "in 2 hours" means a later time.
    moved = draft.state in ("awaiting_approval", "scheduled") and typed_time not in ("", draft.send_at_typed)
    return draft.state == "draft" or moved


def _has_outcome(draft: Draft) -> bool:
    if draft.state == "sent":
        return not draft.unfiled or bool(draft.problem)
    return draft.state not in ("queued", "sending") and not draft.copy_due


async def _freeze(caller: Caller, draft: Draft, typed_time: str) -> Draft:
    wording = draft.wording
    if not wording.recipients:
        raise Invalid("The draft has no recipient. Call update_draft with `to`, then send it.")
    send_at = _moment(caller, typed_time) if typed_time else None
    if draft.state != "draft" and send_at == draft.send_at:
        return draft
    # Before the files are read: a refusal should be quick.
    policy.check_grant(caller.grant, draft)
    (await caller.db.read(Policy.of, draft)).check(replace(draft, size=0))

    message_id = wording.new_message_id(draft.mailbox_id)
    date = datetime.fromtimestamp(send_at or time.time(), caller.installation.settings.zone)
    data = await caller.db.read(draft_bytes.files, draft.id)
    if any(file.digest not in data for file in wording.enclosures):
        return await _overtaken(caller, draft)

    def compose() -> tuple[bytes, int, str]:
        raw = b"" if wording.one_click else wording.composed(data, message_id, date)
        data.clear()
        shown = [draft.handle, digest(raw), wording.recipients, wording.one_click, send_at]
        return raw, len(without_bcc(raw)), digest(json.dumps(shown).encode())[:CODE_CHARS]

    raw, size, code = await asyncio.to_thread(compose)

    def commit(tx: Tx) -> Draft | None:
        now = locked(tx, draft)
        if now.revision != draft.revision or not _is_new_request(now, typed_time):
            return None
        frozen = {"message_id": message_id, "size": size, "code": code, "cleared": ""}
        now = drafts.note(
            tx, now, send_at=send_at, send_at_typed=typed_time, submitted=drafts.now(tx), **frozen
        )
        rules = Policy.of(tx, now)
        rules.check(now)
        if wait := rules.seconds_until_room(tx, now, "submitted"):
            raise Refused(f"{rules.at_limit} Call send_draft again in {math.ceil(wait / 60)} min.")
        draft_bytes.freeze(tx, now.id, raw)
        reason = rules.reason_to_ask(tx, now)
        return policy.hold(tx, now, reason) if reason else rules.release(tx, now)

    return await caller.db.write_durably(commit) or await _overtaken(caller, draft)


async def _overtaken(caller: Caller, draft: Draft) -> Draft:
    """Another call sent, edited or discarded the draft while this one was composing it."""
    now = await find_draft(caller, draft.handle)
    if now.revision != draft.revision:
        raise stale(now)
    return now


def _moment(caller: Caller, typed: str) -> float | None:
    """None for at once."""
    at = dates.moment(typed, caller.installation.settings.zone, future=True).timestamp()
    now = time.time()
    if not now - LATE_SECONDS < at < now + FURTHEST_SECONDS:
        raise Invalid(
            f"`send_at` reads as {caller.time(at)}, and now it is {caller.time(now)}. "
            "Give a time within the next year, or none to send at once."
        )
    return at if at > now else None
