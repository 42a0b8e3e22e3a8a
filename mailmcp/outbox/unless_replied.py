"""Cancels a follow-up whose answer has come. answers.py decides what is an answer.

The mirror is asked at `send_draft`, when mail arrives, and in the transaction that commits `sending`. Just
before that, it is brought level with the server, and the new mail of excluded folders is looked at.

An answer counts in any mailbox of the owner's. One that the agent cannot read cancels the mail only when it
would go. Otherwise the agent could ask, with drafts that never go, who has written to the owner about what.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mailmcp.errors import MailError, Problem, Unavailable
from mailmcp.outbox import policy, states
from mailmcp.outbox.answers import FollowUp, awaited, spellings
from mailmcp.remote.imap import Rejected
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.accounts.own_addresses import addresses_of
from mailmcp.store.auth import grants
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.mirror import answers, messages, views
from mailmcp.store.mirror.answers import Mail
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.drafts import Draft
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import CatchUp, CheckAnswers
from mailmcp.worker import jobs
from mailmcp.worker.actions.job_context import JobContext, Renumbered
from mailmcp.worker.leased_mailbox import LeasedMailbox
from mailmcp.worker.main_loop import Handlers
from mailmcp.worker.sync import excluded_scan

CANCELLED = "An answer has come, so this mail was cancelled."
WAITS = "It waits until it is known whether an answer has come."
# These name no folder, since the grant may not know it.
UNREACHABLE = "The IMAP server cannot be reached."
UNREADABLE = "The server refuses to open a folder."
UNFILLED = "The mail of that time is still being downloaded."
LOOKS = 3  # at most, or a busy mailbox could never send one
# For how many tries, about 17 minutes, it waits on a mailbox that has no part in the conversation.
PATIENT_TRIES = 10


def since(tx: Tx, draft: Draft) -> int:
    """The time from which mail counts as an answer to this draft.

    The agent is told it, so only mail that the agent can read has a say.
    """
    follow_up = _follow_up(tx, draft)
    return replace(follow_up, thread=_readable(tx, draft, follow_up.thread)).last_word(draft.created)


def cancel_if_answered(
    tx: Tx, draft: Draft, unmirrored: Sequence[Mail] = (), *, due: bool = False
) -> Draft | None:
    """Cancel and return a locked draft, if it has the condition and an answer has come.

    Until the mail is `due`, an answer that the agent cannot read is only noted.
    """
    if (start := draft.unless_replied_since) is None:
        return None
    follow_up, ids = _follow_up(tx, draft), [each.id for each in _mailboxes(tx, draft)]
    theirs = answers.from_senders(tx, ids, follow_up.awaited, start)
    # A thread ends with its mailbox, so a deputy's reply in another is found by its subject.
    others = [id for id in ids if id != draft.content.source]
    replies = answers.about(tx, others, follow_up.topic, start) if others and follow_up.parent else []
    found = follow_up.answers_among(follow_up.placed([*theirs, *replies, *unmirrored]), start)
    readable = _readable(tx, draft, found)
    handle = next((each.handle for each in readable or found), draft.cancelled_by) or None
    if not (readable or (due and (found or handle))):
        if handle != draft.cancelled_by:  # The owner may have erased the answer by then.
            drafts.save(tx, draft, cancelled_by=handle)
        return None
    policy.record(tx, audit.SERVER, "cancel_answered", draft)
    reason = Problem(CANCELLED, agent=f"Call read_message with {handle}." if readable else "")
    return states.move(tx, draft, "cancel", reason, cancelled_by=handle)


async def catch_up(leased: LeasedMailbox, draft: Draft, tries: int) -> None:
    """Mirror all mail that may answer the draft. Raises Unavailable if it is to wait for some."""
    work = CatchUp(draft.unless_replied_since or 0, draft.handle)

    async def obstacle_in(mailbox: Mailbox) -> str:
        # Waiting on a server that is known to be down would hold up the mailbox's other mail.
        if mailbox.state != "unreachable":
            with suppress(MailError):
                return str(await jobs.ask(leased.db, mailbox, work))
        return UNREACHABLE

    every = await leased.db.read(_mailboxes, draft)
    others = await asyncio.gather(*(obstacle_in(each) for each in every if not _has_a_part(each, draft)))
    if any(others) and tries <= PATIENT_TRIES:
        raise Unavailable(WAITS)  # The grant may not know that mailbox.
    # These come last, since an answer is likeliest there.
    for mailbox in every:
        if _has_a_part(mailbox, draft) and (obstacle := await obstacle_in(mailbox)):
            raise Unavailable(WAITS, obstacle)


async def _catch_up(context: JobContext, job: Job[CatchUp]) -> str:
    """Look for the answer in every folder. Returns why it may have been missed, or "".

    Folders are read one by one, so mail that is moved meanwhile can be missed in both of its folders. So the
    look is repeated if any folder has gained mail from its start to its end.
    """
    session = context.session
    # One look serves all who asked before it began, but excluded folders are read for each draft.
    if job.id <= session.caught_up_for and not session.config.exclude_folders:
        return await _look(context, job)
    newest = await context.leased.db.look_up(queue.newest_id)
    before = await _counters(context)
    for _ in range(LOOKS):
        await context.catch_up()
        if obstacle := await _look(context, job):
            return obstacle
        if (after := await _counters(context)) == before:
            break
        before = after
    session.caught_up_for = newest
    return ""


async def _counters(context: JobContext) -> dict[str, int]:
    """For each folder, a number that changes when it gains mail."""
    await context.list_folders()
    found = await context.imap.statuses([each.name for each in context.session.folders.values()])
    return {name: status.next_uid or status.messages for name, status in found.items()}


async def _look(context: JobContext, job: Job[CatchUp]) -> str:
    """Check that the mirror is whole, and read the excluded folders. Returns what is missing, or ""."""
    start = max(job.work.since, context.session.config.since)
    for folder in context.session.mirrored:
        if context.refusal(folder):
            return UNREADABLE
        if not folder.complete:
            try:
                await context.open(folder)
                if not folder.floor or await context.imap.uids(
                    1, folder.floor - 1, since=start, deleted=False
                ):
                    return UNFILLED
            except (Rejected, Renumbered):
                return UNFILLED
    try:
        filed = await excluded_scan.arrived_since(context.session, job.work.since)
    except Rejected:
        return UNREADABLE
    if filed:
        await context.leased.write(_check, job.work.draft, filed)
    return ""


def _check(tx: Tx, handle: str, unmirrored: Sequence[Mail] = ()) -> None:
    if (draft := drafts.lock(tx, handle)) and draft.state in drafts.WAITING:
        cancel_if_answered(tx, draft, unmirrored, due=bool(unmirrored))


async def _check_arrivals(context: JobContext, job: Job[CheckAnswers]) -> None:
    """Cancel answered mail at once: the owner need not approve it, and may delete the answer."""
    mailbox, senders = context.leased.mailbox, job.work.senders
    for draft in await context.leased.db.read(drafts.unless_replied, mailbox.id):
        # In another mailbox, only a reply or a recipient's mail can answer it.
        if senders is None or _has_a_part(mailbox, draft) or spellings(awaited(draft.content)) & {*senders}:
            await context.leased.write(_check, draft.handle)


def _follow_up(tx: Tx, draft: Draft) -> FollowUp:
    parent = answers.get(tx, draft.content.answers)
    theirs = mailboxes.of(tx, mailboxes.person_id(tx, draft.mailbox_id))
    own = addresses_of(theirs)
    return FollowUp(draft.content, parent, answers.thread(tx, parent.thread) if parent else [], own)


def _mailboxes(tx: Tx, draft: Draft) -> list[Mailbox]:
    """Where an answer may arrive: the owner's mailboxes, but for a recipient's own."""
    recipients = {each.address.lower() for each in awaited(draft.content)}
    every = mailboxes.of(tx, mailboxes.person_id(tx, draft.mailbox_id))
    return [each for each in every if _has_a_part(each, draft) or recipients.isdisjoint(addresses_of([each]))]


def _has_a_part(mailbox: Mailbox, draft: Draft) -> bool:
    """Whether the mailbox sends the draft, or holds its conversation."""
    return mailbox.id in (draft.mailbox_id, draft.content.source)


def _readable(tx: Tx, draft: Draft, found: Sequence[Mail]) -> list[Mail]:
    """Those of the messages that the draft's agent can read."""
    grant = grants.live(tx, draft.grant_id) if found else None
    if not (grant and grants.READ in grant.scopes):
        return []
    ids = {each.id for each in messages.by_ids(tx, views.of(tx, grant), [each.id for each in found])}
    return [each for each in found if each.id in ids]


HANDLERS: Handlers = {CatchUp: _catch_up, CheckAnswers: _check_arrivals}
