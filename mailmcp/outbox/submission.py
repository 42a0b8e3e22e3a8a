"""Submits a draft: freezes its bytes and envelope, and asks the policy what becomes of it.

The draft's handle is the idempotency key, so submitting it again changes nothing.
"""

import asyncio
import json
import math
import time
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from weakref import WeakValueDictionary

from mailmcp.errors import Invalid, Refused
from mailmcp.mime.compose.serialize import without_bcc
from mailmcp.outbox import composing, policy
from mailmcp.outbox.policy import Policy
from mailmcp.outbox.states import locked, missing, stale
from mailmcp.query import dates
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.installation import Installation
from mailmcp.store.outbox import draft_bytes, drafts
from mailmcp.store.outbox.draft_content import digest
from mailmcp.store.outbox.drafts import Draft
from mailmcp.worker import large_mail

# Clocks differ, and "9:00" is often asked for at 9:00.
LATE_SECONDS = 120
FURTHEST_SECONDS = 366 * 86400
CODE_CHARS = 12

# Only saves memory, by composing a large mail once for many calls. The transaction decides.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Frozen:
    raw: bytes
    message_id: str
    size: int  # as it is sent, without Bcc
    code: str  # the hash that an approval names


async def submit(
    installation: Installation, grant: Grant, draft: Draft, revision: int, typed_time: str = ""
) -> Draft:
    """Freeze the draft and put it under the policy, unless that is done already."""
    async with _turns.setdefault(draft.handle, asyncio.Lock()):
        draft = await _reread(installation, draft)
        if draft.content.edited_by_owner and draft.cleared and revision == draft.revision - 1:
            return draft  # The call is a repeat from before the owner's edit.
        if draft.state in drafts.OPEN and draft.revision != revision:
            raise stale(draft)
        if _is_new_request(draft, typed_time):
            return await _hold_or_release(installation, grant, draft, typed_time)
        return draft


def _is_new_request(draft: Draft, typed_time: str) -> bool:
    # The words are compared, because a repeated "in 2 hours" means a later time.
    moved = draft.state in ("awaiting_approval", "scheduled") and typed_time not in ("", draft.send_at_typed)
    return draft.state == "draft" or moved


async def _hold_or_release(installation: Installation, grant: Grant, draft: Draft, typed_time: str) -> Draft:
    """Freeze the mail, store its bytes, and hold it for the owner or release it."""
    content = draft.content
    if not content.recipients:
        raise Invalid("The draft has no recipient. Call update_draft with `to`, then send it.")
    send_at = _moment(installation.settings.zone_or_own(grant.zone), typed_time) if typed_time else None
    if draft.state != "draft" and send_at == draft.send_at:
        return draft
    # Before the files are read: a refusal should be quick.
    policy.check_grant(grant, draft)
    (await installation.db.read(Policy.of, draft)).check(replace(draft, size=0))

    def commit(tx: Tx, frozen: Frozen) -> Draft | None:
        now = locked(tx, draft)
        if now.revision != draft.revision or not _is_new_request(now, typed_time):
            return None
        values = {"message_id": frozen.message_id, "size": frozen.size, "code": frozen.code, "cleared": ""}
        now = drafts.save(
            tx, now, send_at=send_at, send_at_typed=typed_time, submitted=drafts.now(tx), **values
        )
        rules = Policy.of(tx, now)
        rules.check(now)
        if wait := rules.seconds_until_room(tx, now, "submitted"):
            raise Refused(f"{rules.at_limit} Call send_draft again in {math.ceil(wait / 60)} min.")
        draft_bytes.freeze(tx, now.id, frozen.raw)
        reason = rules.reason_to_ask(tx, now)
        return policy.hold(tx, now, reason) if reason else rules.release(tx, now)

    async with large_mail.turn(content.size):
        frozen = await freeze(installation, draft, send_at)
        stored = await installation.db.write_durably(commit, frozen) if frozen else None
    return stored or await _overtaken(installation, draft)


async def freeze(installation: Installation, draft: Draft, send_at: float | None) -> Frozen | None:
    """Compose the bytes that will go. None if the draft's files have changed since it was read."""
    content = draft.content
    message_id = content.new_message_id(draft.mailbox_id)
    zone = await installation.zone_of(await installation.db.look_up(mailboxes.person_id, draft.mailbox_id))
    date = datetime.fromtimestamp(max(send_at or 0, time.time()), zone)
    data = await installation.db.read(draft_bytes.files, draft.id)

    def compose() -> Frozen:
        raw = b"" if content.one_click else composing.compose(content, data, message_id, date)
        data.clear()
        shown = [draft.handle, digest(raw), content.recipients, content.one_click, send_at]
        return Frozen(raw, message_id, len(without_bcc(raw)), digest(json.dumps(shown).encode())[:CODE_CHARS])

    return await asyncio.to_thread(compose) if composing.has_files(content, data) else None


async def _overtaken(installation: Installation, draft: Draft) -> Draft:
    """The draft, after another call sent or discarded it while this one was composing. Raises if edited."""
    now = await _reread(installation, draft)
    if now.revision != draft.revision:
        raise stale(now)
    return now


def _moment(zone: tzinfo, typed: str) -> float | None:
    """The time that `send_at` names, or None for at once."""
    at = dates.moment(typed, zone, future=True).timestamp()
    now = time.time()
    if not now - LATE_SECONDS < at < now + FURTHEST_SECONDS:
        shown = [datetime.fromtimestamp(int(each), zone).isoformat() for each in (at, now)]
        raise Invalid(
            f"`send_at` reads as {shown[0]}, and now it is {shown[1]}. "
            "Give a time within the next year, or none to send at once."
        )
    return at if at > now else None


async def _reread(installation: Installation, draft: Draft) -> Draft:
    if (now := await installation.db.read(drafts.get, draft.handle)) is None:
        raise missing()
    return now
