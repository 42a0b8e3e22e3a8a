"""Runs a flag, move or undo as one change: stores all its jobs at once, waits for them, and reports.

Every flag and move passes the guards in `store`, whichever call asked for it.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from mailmcp.errors import Conflict, MailError, StorageUnavailable, Unavailable
from mailmcp.mail.caller import Caller, check_writable
from mailmcp.mail.changes import holding
from mailmcp.mail.results import PAGE_BYTES, Result, fitting
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.changes import changes, guards, held_moves, steps
from mailmcp.store.changes.changes import Change, Kind, Report
from mailmcp.store.changes.steps import FolderStep, MessageStep
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.mirror import states
from mailmcp.store.mirror.placements import State
from mailmcp.store.mirror.states import Heading
from mailmcp.store.mirror.views import View
from mailmcp.store.rules import rules
from mailmcp.store.rules.rules import Rule
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker.jobs import Progress
from mailmcp.store.worker.work import Json, OnFolder, OnMessages, Work
from mailmcp.worker import jobs

BATCH = 500  # messages in one job
MOST_NAMED = 1000  # failures; more than fit in a result

# A message's id, or a folder's name, or a rule's handle, or a handle as it was typed that names no message.
Key = int | str


class Failure(BaseModel):
    message: str
    reason: str


class Changed(Result):
    change: str = Field(description="For undo_change.")
    changed: int
    failed: list[Failure]
    more_failed: int | None = Field(description="Failures that did not fit in the list.")
    folders: int | None = Field(None, description="How many an undo renamed, made again or deleted.")
    rules: int | None = Field(None, description="How many an undo deleted or brought back.")


@dataclass
class Batch:
    """One job of a change."""

    mailbox: Mailbox
    work: Work
    trashed: int = 0  # how many of its messages go to trash or junk
    into_trusted: dict[str, list[int]] = field(default_factory=dict)  # those new to Sent or Drafts, by role

    @property
    def ids(self) -> list[int]:
        return self.work.messages if isinstance(self.work, OnMessages) else []


@dataclass
class Plan:
    batches: list[Batch] = field(default_factory=list)
    failed: dict[Key, str] = field(default_factory=dict)
    expect: int | None = None  # where a query chose the messages
    # The rest is for an undo.
    undoes: dict[int, set[Key]] = field(default_factory=dict)  # what each change had changed
    stayed: set[tuple[int, Key]] = field(default_factory=set)  # those that stay, by change and key
    ending_rules: list[Rule] = field(default_factory=list)
    returning_rules: list[Rule] = field(default_factory=list)

    @property
    def ids(self) -> set[int]:
        return {id for batch in self.batches for id in batch.ids}

    @property
    def folders(self) -> set[int]:
        return {batch.work.folder for batch in self.batches if isinstance(batch.work, OnFolder)}

    @property
    def rules(self) -> int:
        return len(self.ending_rules) + len(self.returning_rules)


@dataclass
class Outcome:
    change: Change
    changed: set[int]
    failed: dict[Key, str]
    headings: dict[int, Heading] = field(default_factory=dict)  # of the first messages that failed
    folders: set[int] = field(default_factory=set)  # those that were changed
    rules: int = 0
    name: str = ""  # of the folder that it was to make
    held: bool = False  # It waits for the owner's approval.

    def as_result(self) -> Changed:
        named = [
            Failure(message=self.headings[key].handle if key in self.headings else _typed(key), reason=reason)
            for key, reason in list(self.failed.items())[:MOST_NAMED]
        ]
        shown = fitting(named, PAGE_BYTES)
        more = len(self.failed) - len(shown)
        return Changed(
            change=self.change.handle,
            changed=len(self.changed),
            failed=shown,
            more_failed=more or None,
            folders=len(self.folders) or None,
            rules=self.rules or None,
        )


def digest_of(*call: object) -> str:
    """The hash by which a repeated call is recognised."""
    return hashlib.sha256(json.dumps(call).encode()).hexdigest()[:32]


def expected(ids: Collection[int], now: Mapping[int, State], fields: Collection[str]) -> dict[int, Json]:
    """What makes a job skip each message that differs in these fields when its turn comes."""
    return {id: {name: getattr(now[id], name) for name in fields} for id in ids} if fields else {}


async def carry_out(
    caller: Caller, kind: Kind, digest: str, make_plan: Callable[[], Awaitable[Plan]]
) -> Outcome:
    """Makes the change, or waits for the earlier one if the call repeats one that is still going on."""
    change = await caller.db.look_up(changes.begin, caller.grant.id, kind, digest)
    if change.id and (pending := await caller.db.read(unfinished, caller.view, [change.id])):
        outcome = await wait_for(caller, change, by_mailbox(pending))
    else:
        plan = await make_plan()
        for mailbox in map(caller.mailbox_by_id, {batch.mailbox.id for batch in plan.batches}):
            check_writable(mailbox)
            jobs.check_signed_in(mailbox)
        if change.id and not await caller.db.read(_is_repeat, caller.view, change, plan):
            change = Change(change.grant_id, kind, digest)
        write = caller.db.write_durably if plan.ending_rules else caller.db.write
        try:
            stored = await write(store, change, plan)
        except guards.NeedsApproval:
            if kind != "move":
                raise
            moves = [(batch.mailbox.id, batch.work) for batch in plan.batches]
            asking = Change(change.grant_id, kind, digest)
            held = await caller.db.write(holding.hold, caller.view, asking, moves)
            return Outcome(held, set(), plan.failed, held=True)
        outcome = await wait_for(caller, *stored, plan)
        if plan.undoes and outcome.failed:
            await caller.db.write(_note_undo, outcome.change, plan, outcome.failed)
        outcome.failed, outcome.rules = plan.failed | outcome.failed, plan.rules
    if change.id:
        outcome.changed |= {
            step.message_id for step in await caller.db.read(_on_messages, caller.view, change)
        }
    if named := [key for key in outcome.failed if isinstance(key, int)][:MOST_NAMED]:
        outcome.headings = await caller.db.read(states.headings, named)
    return outcome


def unfinished(tx: Tx, view: View, change_ids: Collection[int]) -> list[Progress]:
    """The jobs of these changes that are still to be done in the view's mailboxes."""
    every = queue.of_changes(tx, change_ids)
    return [each for each in every if each.unfinished and each.mailbox_id in view.mailbox_ids]


def by_mailbox(pending: Iterable[Progress]) -> dict[int, list[int]]:
    """The ids of jobs, as `wait_for` takes them."""
    found: dict[int, list[int]] = {}
    for each in pending:
        found.setdefault(each.mailbox_id, []).append(each.id)
    return found


async def wait_for(
    caller: Caller, change: Change, pending: dict[int, list[int]], plan: Plan | None = None
) -> Outcome:
    """Waits for a change's jobs, given by mailbox. Raises a job's error if nothing at all was changed."""
    outcome = Outcome(change, set(), {})
    errors: list[MailError] = []
    for mailbox_id, job_ids in pending.items():
        mailbox = caller.mailbox_by_id(mailbox_id)
        for job_id in job_ids:
            try:
                report = Report(**await jobs.result_of(caller.db, mailbox, job_id, job_ids))
            except jobs.Unfinished:
                raise Unavailable(
                    f"The mail server of {mailbox.address} is slow or stopped answering. The work has begun, "
                    f"as {change.handle}, and will be finished when it answers. It can be undone then."
                ) from None
            except StorageUnavailable:
                raise
            except jobs.NotStarted as error:
                errors.append(error)
                own = [batch for batch in (plan or Plan()).batches if batch.mailbox.id == mailbox_id]
                outcome.failed |= {id: error.problem.why for batch in own for id in batch.ids}
                break
            except MailError as error:
                errors.append(error)
                job = await caller.db.read(queue.get, job_id)
                if job and isinstance(job.work, OnMessages):
                    outcome.failed |= dict.fromkeys(job.work.messages, error.problem.why)
                elif job and isinstance(job.work, OnFolder):
                    outcome.failed[job.work.name] = error.problem.why
            else:
                outcome.changed.update(report.messages)
                outcome.folders.update(report.folders)
                outcome.failed.update(report.failed)
                outcome.name = report.name
            if job_id == job_ids[0] and job_ids[1:]:
                # The first batch does this too, unless it had nothing to change.
                await caller.db.write(queue.keep, job_ids[1:])
    if errors and not (outcome.changed or outcome.folders or (plan and plan.rules)):
        raise errors[0]
    return outcome


def store(tx: Tx, change: Change, plan: Plan) -> tuple[Change, dict[int, list[int]]]:
    """Checks the guards, saves the change and queues every job. Also returns the jobs' ids by mailbox."""
    change = changes.save(tx, change)
    queued: dict[int, list[int]] = {}
    capped = change.grant_id != audit.OWNER and change.kind != "run"  # The owner has approved a rule.
    on_rules = {rule.mailbox_id for rule in plan.ending_rules + plan.returning_rules}
    # In one order, since the check and the rules lock the mailbox's row.
    for mailbox_id in sorted({batch.mailbox.id for batch in plan.batches} | on_rules):
        for rule in (each for each in plan.ending_rules if each.mailbox_id == mailbox_id):
            rules.remove(tx, rule, change)
        for rule in (each for each in plan.returning_rules if each.mailbox_id == mailbox_id):
            rules.bring_back(tx, rule, change)
        own = [batch for batch in plan.batches if batch.mailbox.id == mailbox_id]
        if capped and (trashed := sum(batch.trashed for batch in own)):
            guards.check_trash_cap(tx, own[0].mailbox, trashed)
        for number, batch in enumerate(own):
            job_id = queue.add(
                tx,
                mailbox_id,
                batch.work,
                run_at=queue.LAST_IN_LINE if number or change.kind == "run" else 0,
                start_within=jobs.START_SECONDS,
                change_id=change.id,
                trashed=batch.trashed if capped else 0,
            )
            queued.setdefault(mailbox_id, []).append(job_id)
            for role, ids in batch.into_trusted.items():
                guards.note_agent_move(tx, ids, role)
    if plan.undoes:
        _note_undo(tx, change, plan, ())
    return change, queued


def _note_undo(tx: Tx, change: Change, plan: Plan, failed: Collection[Key]) -> None:
    """Stores how much of each change an undo takes back. `failed` is what its jobs could not."""
    counts = {}
    for id, keys in plan.undoes.items():
        stayed = sum(key in failed or (id, key) in plan.stayed for key in keys)
        counts[id] = len(keys) - stayed, stayed
    changes.note_undo(tx, change.id, counts)


def _is_repeat(tx: Tx, view: View, change: Change, plan: Plan) -> bool:
    """Whether the same call as an earlier one goes on under its handle, rather than being a new change."""
    if (held := held_moves.get(tx, change.id, view.mailbox_ids)) and held.state != "approved":
        return False
    earlier = steps.of_changes(tx, [change.id], view.mailbox_ids)
    if plan.folders and any(isinstance(step, FolderStep) for step in earlier):
        return False  # The folder has been changed back since.
    ids, changed = plan.ids, {step.message_id: step for step in earlier if isinstance(step, MessageStep)}
    # Each change is undone to the state before it, so one that came between must stay between.
    for id, history in steps.of_messages(tx, ids & changed.keys()).items():
        own = changed[id]
        if any(step.id > own.id and step.change_id and step.touches & own.touches for step in history):
            return False
    if plan.expect is None:
        return True
    # What the earlier call chose may no longer match its query, and counts towards `expect` too.
    asked = (queue.get(tx, each.id) for each in queue.of_changes(tx, [change.id]))
    chosen = {id for job in asked if job and isinstance(job.work, OnMessages) for id in job.work.messages}
    if len(ids | chosen) <= plan.expect:
        return True
    if len(ids) == plan.expect:  # counted afresh, and the same number by chance
        return False
    raise Conflict(
        f"This call was already made, as {change.handle}, and changed {len(changed)} "
        "messages. Other mail has come to match since, and was left alone. To change that too, call "
        "count_messages for its `expect`."
    )


def _on_messages(tx: Tx, view: View, change: Change) -> list[MessageStep]:
    taken = steps.of_changes(tx, [change.id], view.mailbox_ids)
    return [step for step in taken if isinstance(step, MessageStep)]


def _typed(key: Key) -> str:
    return key if isinstance(key, str) else ""
