"""The job that runs a mailbox's rules on mail that has arrived.

It writes nothing to the server. One transaction ends the job and stores a change for each rule that caught
something, so no message is offered twice, and the rest is done as for any other change.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mailmcp.mail.changes import batches
from mailmcp.mail.changes.actions import move_batch
from mailmcp.mail.changes.batches import Batch, Plan
from mailmcp.mail.rules import forwarding
from mailmcp.mail.rules.checking import Ready, RuleChecker
from mailmcp.outbox import notifications
from mailmcp.settings import Settings
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.changes import changes
from mailmcp.store.changes.changes import Change
from mailmcp.store.changes.guards import TRUSTED_ROLES
from mailmcp.store.changes.steps import LABEL
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.mirror import placements, states
from mailmcp.store.mirror.folders import ALL_MAIL
from mailmcp.store.mirror.placements import State
from mailmcp.store.rules import arrivals, notices, rules
from mailmcp.store.rules.rules import Rule
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import Announce, Flag, Forward, OnMessages, RunRules, dump
from mailmcp.worker.actions.job_context import JobContext
from mailmcp.worker.jobs import Later
from mailmcp.worker.main_loop import Handlers

ACTION = "run_rule"  # in the audit log

Caught = dict[str, list[int]]  # the messages of each rule, by its handle


@dataclass
class _Run:
    ready: Ready
    flags: list[Batch]
    moves: list[Batch]


async def run_rules(context: JobContext, job: Job[RunRules]) -> None:
    leased, known = context.leased, context.session.folders
    mailbox, settings = leased.mailbox, leased.installation.settings
    first = known.get(job.work.folder)
    if first and context.is_arriving(first):
        raise Later(0.5)  # The rest joins this job, and each rule then moves its mail at once.
    if first and first.role not in TRUSTED_ROLES and context.session.with_role(ALL_MAIL):
        # Gmail and Proton show one arrival in several folders, and the mirror may have only the first.
        for id in await leased.db.read(_deciding_folders, mailbox, settings, first.role == "inbox"):
            if id != first.id and id in known:
                await context.sync(known[id])
    if caught := await leased.db.read(_match, mailbox, settings, job):
        await leased.write(_store, mailbox, settings, job, caught)


def _ready(checker: RuleChecker, among: list[Rule]) -> list[Ready]:
    return [ready for rule in among if rule.active and (ready := checker.ready(rule))]


def _deciding_folders(tx: Tx, mailbox: Mailbox, settings: Settings, in_inbox: bool) -> set[int]:
    """The folders whose contents decide whether a rule catches a message."""
    checker = RuleChecker(tx, mailbox, settings)
    found = {each.id for each in checker.folders if each.role in ("inbox", "sent") and not in_inbox}
    for ready in _ready(checker, rules.of(tx, [mailbox.id])):
        if len(ready.filter.mentioned) < len(ready.filter.folders):  # `in:anywhere` depends on none
            found.update(each.id for each in ready.filter.mentioned)
    return found


def _match(tx: Tx, mailbox: Mailbox, settings: Settings, job: Job[RunRules]) -> Caught:
    """What each rule catches. All see the mail as it arrived, so that none can set off another."""
    checker, arrived = RuleChecker(tx, mailbox, settings), job.work.arrived
    own_writing = [each for each in checker.folders if each.role in TRUSTED_ROLES]
    own_ids = {each.id for each in own_writing}
    untouched = [
        id
        for id, placed in placements.of_messages(tx, arrived).items()
        if any(each.folder_id == job.work.folder for each in placed)
        and not any(each.folder_id in own_ids or "\\Draft" in each.marks.flags for each in placed)
    ]
    caught = {
        ready.rule.handle: ready.filter.catches(
            [id for id in untouched if arrived[id] >= int(ready.rule.active_since or 0)]
        )
        for ready in _ready(checker, rules.of(tx, [mailbox.id]) if untouched else [])
    }
    every = {id for ids in caught.values() for id in ids}
    new = {id for id in every if not arrivals.seen_before(tx, id, list(arrived), own_writing)}
    return {handle: fresh for handle, ids in caught.items() if (fresh := [id for id in ids if id in new])}


def _store(tx: Tx, mailbox: Mailbox, settings: Settings, job: Job[RunRules], caught: Caught) -> None:
    """Ends the job, and stores the changes, notices and forwards of the rules that can still run."""
    current = [rule for rule in rules.lock(tx, mailbox.id) if rule.handle in caught]
    checker = RuleChecker(tx, mailbox, settings)
    ready = _ready(checker, current)
    caught = caught | {each.rule.handle: _first(tx, each, caught, job) for each in ready if each.rule.once}
    ready = [each for each in ready if caught[each.rule.handle]]
    forwarded: dict[int, set[str]] = defaultdict(set)  # to whom, by message
    for rule in (each.rule for each in ready):
        ids = caught[rule.handle]
        if rule.once:
            rules.remove(tx, rule, Change(rule.grant_id or audit.OWNER, "rule", rule=rule.handle))
        if rule.notify:
            notices.add(tx, rule.handle, ids)
            if notifications.has_webhook(tx, mailbox.person_id):
                queue.add(tx, mailbox.id, Announce(rule.handle, len(ids)))
        for id in ids:
            if to := [each for each in rule.forward_to if each.lower() not in forwarded[id]]:
                queue.add(tx, mailbox.id, Forward(dump(rule), id, to))
                forwarded[id].update(each.lower() for each in to)
    runs = [run for run in _plan(checker, ready, caught) if run.flags or run.moves]
    made = []
    for run in runs:
        rule = run.ready.rule
        change = changes.save(tx, Change(rule.grant_id or audit.OWNER, "run", rule=rule.handle))
        made.append(change)
        audit.write(
            tx,
            run.ready.maker.name,
            ACTION,
            person_id=mailbox.person_id,
            mailbox=mailbox.address,
            target=change.handle,
            grant_id=rule.grant_id or "",
        )
    # Flags go first, while the mail is where it arrived. No caller waits, so no job has a deadline.
    for step in ([run.flags for run in runs], [run.moves for run in runs]):
        for change, own in zip(made, step, strict=True):
            for batch in own:
                assert isinstance(batch.work, OnMessages)
                batch.work = replace(batch.work, by_rule=True)
                queue.keep(tx, batches.store(tx, change, Plan([batch]))[1][mailbox.id])
    queue.finish(tx, job, "done", None)


def _first(tx: Tx, ready: Ready, caught: Caught, job: Job[RunRules]) -> list[int]:
    """What a rule that runs once takes. Mail that it would not forward does not use it up."""
    ids = caught[ready.rule.handle]
    if ready.rule.forward_to:
        reasons = forwarding.reasons(tx, ready.filter.view, ids, ready.rule.forward_to)
        ids = [id for id, reason in reasons.items() if not reason]
    return sorted(ids, key=lambda id: (job.work.arrived[id], id))[:1]


def _plan(checker: RuleChecker, ordered: list[Ready], caught: Caught) -> Iterator[_Run]:
    """Each rule's jobs. Where two rules disagree on a folder or a flag, the earlier one decides."""
    tx, mailbox = checker.tx, checker.mailbox
    decided: dict[int, set[str]] = defaultdict(set)
    for ready in ordered:
        rule, target, view = ready.rule, ready.target, ready.filter.view
        marks = {name: on for name, on in (("read", rule.read), ("flagged", rule.flagged)) if on is not None}
        marks |= {LABEL + label: True for label in rule.add_labels}
        alike: dict[tuple[str, ...], dict[int, State]] = defaultdict(dict)
        moving = {}
        for id, state in states.of(tx, view, caught[rule.handle]).items():
            own = {mark: on for mark, on in marks.items() if mark not in decided[id]}
            if any((mark in state.marks) != on for mark, on in own.items()):
                alike[tuple(own)][id] = state
            if target and "folder" not in decided[id] and state.folders != [target.id]:
                moving[id] = state
            decided[id].update(marks, ["folder"] if target else [])
        flags = [_flag_batch(mailbox, now, {mark: marks[mark] for mark in own}) for own, now in alike.items()]
        moves = [move_batch(view, mailbox, checker.folders, moving, ["folders"], target)] if target else []
        yield _Run(ready, flags, moves if moving else [])


def _flag_batch(mailbox: Mailbox, now: dict[int, State], marks: dict[str, bool]) -> Batch:
    ids = list(now)
    return Batch(mailbox, replace(Flag.setting(ids, marks), expected=batches.expected(ids, now, ["folders"])))


HANDLERS: Handlers = {RunRules: run_rules}
