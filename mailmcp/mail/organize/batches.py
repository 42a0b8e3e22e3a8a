"""Runs a flag, move or undo as jobs in batches, and reports on all of them as one `change`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import BaseModel, Field

from mailmcp import handles
from mailmcp.errors import Conflict, MailError, Refused
from mailmcp.mail.caller import Caller, check_writable
from mailmcp.mail.results import PAGE_BYTES, Result, fitting
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import changes
from mailmcp.store.history.changes import Change
from mailmcp.store.worker.jobs import Json
from mailmcp.worker import jobs

BATCH = 500
# Providers empty these folders, so a move there can end in a loss.
EMPTIED = ("trash", "junk")


class Failure(BaseModel):
    message: str
    reason: str


class Changed(Result):
    change: str = Field(description="For undo_change.")
    changed: int
    failed: list[Failure]
    more_failed: int | None = Field(description="Failures that did not fit in the list.")


@dataclass(frozen=True)
class Batch:
    mailbox: Mailbox
    ids: list[int]
    kind: str
    args: Json
    trashed: int = 0


@dataclass
class Plan:
    batches: list[Batch] = field(default_factory=list)
    # By message id, or by the handle as it was typed where it names no message.
    failed: dict[int | str, str] = field(default_factory=dict)
    expect: int | None = None  # where a query chose the messages


def digest_of(*call: object) -> str:
    return hashlib.sha256(json.dumps(call).encode()).hexdigest()[:32]


async def carry_out(caller: Caller, digest: str, plan: Plan) -> Changed:
    for mailbox in map(caller.mailbox_by_id, {batch.mailbox.id for batch in plan.batches}):
        check_writable(mailbox)
        if trashed := sum(batch.trashed for batch in plan.batches if batch.mailbox.id == mailbox.id):
            await caller.db.read(_check_cap, mailbox, trashed)

    edit = await caller.db.read(_begin, caller.grant.id, digest, plan)
    changed: set[int] = set()
    failed = dict(plan.failed)
    for number, batch in enumerate(plan.batches):
        try:
            result = await jobs.ask(
                caller.db, batch.mailbox, batch.kind, batch.args, partial(_note, edit, batch)
            )
        except MailError as error:
            if not changed:
                raise
            failed |= {each: str(error) for later in plan.batches[number:] for each in later.ids}
            break
        changed |= {each["id"] for each in result["changed"]}
        failed |= {each["id"]: each["reason"] for each in result["failed"]}

    if edit.repeated:
        changed |= set(await caller.db.read(changes.steps, caller.grant.id, edit.handle) or ())
    elif not plan.batches:
        await caller.db.write(changes.note, edit, None)
    named = fitting(await _failures(caller, failed), PAGE_BYTES)
    return Changed(
        change=edit.handle, changed=len(changed), failed=named, more_failed=len(failed) - len(named) or None
    )


def _begin(tx: Tx, grant_id: str, digest: str, plan: Plan) -> Change:
    """What a call changed may no longer match its query, so a repeat counts that towards `expect` too."""
    edit = changes.begin(tx, grant_id, digest)
    if not edit.repeated or plan.expect is None:
        return edit
    matching = {each for batch in plan.batches for each in batch.ids}
    earlier = changes.steps(tx, grant_id, edit.handle) or {}
    if len(matching | earlier.keys()) <= plan.expect:
        return edit
    if len(matching) == plan.expect:  # counted afresh, and the same number by chance
        return replace(edit, handle=handles.mint("chg"), repeated=False)
    raise Conflict(
        f"This call was already made, as {edit.handle}, and changed {len(earlier)} messages. Other mail has "
        "come to match since, and was left alone. To change that too, call count_messages for its `expect`."
    )


def _note(edit: Change, batch: Batch, tx: Tx, job_id: int) -> None:
    if batch.trashed:
        # Under the mailbox's lock, so that calls on several replicas cannot pass the cap together.
        mailboxes.get(tx, batch.mailbox.id, lock=True)
        _check_cap(tx, batch.mailbox, batch.trashed)
    changes.note(tx, edit, job_id, batch.trashed)


def _check_cap(tx: Tx, mailbox: Mailbox, more: int) -> None:
    cap = mailbox.config.trash_per_day
    if more > (left := max(cap - changes.trashed_today(tx, mailbox.id), 0)):
        raise Refused(
            f"The owner allows {cap} moves to trash or junk a day in {mailbox.address}, and {left} are left; "
            f"this would be {more}. Move fewer, or move them to archive."
        )


async def _failures(caller: Caller, failed: dict[int | str, str]) -> Sequence[Failure]:
    ids = [key for key in failed if isinstance(key, int)]
    known = await caller.db.read(changes.handles_of, ids) if ids else {}
    return [
        Failure(message=key if isinstance(key, str) else known.get(key, ""), reason=reason)
        for key, reason in failed.items()
    ]
