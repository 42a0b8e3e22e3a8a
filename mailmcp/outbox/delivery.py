"""The SMTP lane: delivers mail, and lets approvals expire.

Only the job that a draft names may act on it, and each step checks that under the mailbox's lock. An edit
or a cancellation therefore wins until `sending` is committed, and loses from then on.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from urllib.parse import urlsplit

from mailmcp.errors import Invalid, Problem, Refused, SignInRefused, Unavailable
from mailmcp.mime.compose.serialize import wire_address, with_date, without_bcc
from mailmcp.outbox import policy, states, unless_replied
from mailmcp.outbox.policy import Policy
from mailmcp.remote import graph, public, smtp
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.outbox import draft_bytes, drafts, sent_copies
from mailmcp.store.outbox.drafts import Draft
from mailmcp.store.worker import jobs
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import Deliver, Expire, FileSent, Flag, OnDraft, Work
from mailmcp.worker import large_mail
from mailmcp.worker.credentials import connect_graph, connect_smtp
from mailmcp.worker.jobs import Later, backoff, record, run_due
from mailmcp.worker.leased_mailbox import LeasedMailbox

GIVE_UP_SECONDS = 86400
# What was right to send at its time may be wrong by now.
STALE_SECONDS = 86400
STALE = Problem("It could not go at its time, and is over a day late, so it needs approval now.")
# After a long outage of our own, a mail still gets this many tries.
LEAST_TRIES = 10
# How often mail that waits for the owner's settings looks at them again.
RECHECK_SECONDS = 15.0
ROOM_SECONDS = 60.0  # likewise for the limit of mails per hour, behind which hundreds may wait


async def run(leased: LeasedMailbox) -> None:
    handlers: dict[type[Work], Callable[..., Awaitable[None]]] = {
        Deliver: _deliver,
        Expire: _expire,
    }
    while True:
        await leased.due["smtp"].wait()
        if leased.stopping:
            return
        await run_due(leased, "smtp", lambda job: handlers[type(job.work)](leased, job))


async def _deliver(leased: LeasedMailbox, job: Job[OnDraft]) -> None:
    async def conclude(step: Callable[..., object], *args: object) -> None:
        await record(leased, _if_current, job, step, *args)

    if not (cleared := await leased.write(_prepare, job)):
        return
    draft, wait = cleared
    if wait:
        raise Later(wait)
    try:
        if draft.unless_replied_since is not None:
            await unless_replied.catch_up(leased, draft, job.attempts)
            if not await leased.write(_prepare, job):
                return
        async with large_mail.job_turn(draft.size):
            await (_request if draft.content.one_click else _send)(leased, job, draft)
    except smtp.OutcomeUnknown as error:
        await conclude(_end, "no_reply", error.problem)
    except (Refused, Invalid) as error:
        await conclude(_end, "refuse", error.problem)
    except SignInRefused as error:
        await record(leased, _note_refused_login, leased.mailbox.revision, leased.mailbox.id, error.problem)
        await conclude(_defer, job, error.problem)
        raise Later(RECHECK_SECONDS) from None
    except Unavailable as error:
        await conclude(_defer, job, error.problem)
        asked = error.seconds if isinstance(error, graph.Throttled) else 0
        raise Later(max(asked, backoff(job.attempts))) from None


async def _send(leased: LeasedMailbox, job: Job[OnDraft], draft: Draft) -> None:
    raw = await leased.db.read(draft_bytes.frozen, draft.id)
    if raw is None:
        return
    redated = b""
    # A mail that may have arrived already is repeated with the same bytes.
    if (draft.started or 0) < (draft.submitted or 0):
        zone = await leased.installation.zone_of(leased.mailbox.person_id)
        raw, end = await asyncio.to_thread(with_date, raw, datetime.now(zone))
        redated = draft_bytes.start_of(raw, end)
    connection: AbstractAsyncContextManager[smtp.Session | graph.Session]
    if leased.mailbox.config.graph:
        connection = connect_graph(leased)  # it has no envelope, so the Bcc header stays
    else:
        raw = await asyncio.to_thread(without_bcc, raw)
        connection = connect_smtp(leased, step_seconds=smtp.STEP_SECONDS, data_seconds=smtp.DATA_SECONDS)
    await leased.check()
    async with connection as session:
        await session.envelope(wire_address(draft.content.sender.address), draft.content.recipients, raw)
        if await leased.write_durably(_start, job, redated):
            await leased.check()
            receipt = await session.data(raw)
            await record(leased, _if_current, job, _accept, smtp.new_message_id(receipt))


async def _request(leased: LeasedMailbox, job: Job[OnDraft], draft: Draft) -> None:
    """Make the one-click unsubscribe request of RFC 8058. Making it twice does no harm."""
    if not await leased.write(_start, job):
        return
    await leased.check()
    url = draft.content.one_click
    response = await public.fetch(
        url,
        method="POST",
        headers={"Content-Type": "application/x-www-form-urlencoded"},
        body=b"List-Unsubscribe=One-Click",
        max_bytes=0,
        network=public.INTERNET,
    )
    answered = f"{urlsplit(url).hostname} answered the request with HTTP {response.status}."
    if response.status == 429 or response.status >= 500:
        raise Unavailable(f"{answered} It may accept it later.")
    if not 200 <= response.status < 300:
        raise Refused(
            answered,
            agent="The owner can use the link in the mail instead.",
            owner="Use the link in the mail instead.",
        )
    await record(leased, _if_current, job, _accept)


def _current(tx: Tx, job: Job[OnDraft]) -> Draft | None:
    """Lock and return the job's draft, unless an edit or a cancellation has replaced the job."""
    draft = drafts.lock(tx, job.work.draft)
    return draft if draft and draft.job == job.id else None


def _if_current(tx: Tx, job: Job[OnDraft], step: Callable[..., object], *args: object) -> None:
    if draft := _current(tx, job):
        step(tx, draft, *args)


def _prepare(tx: Tx, job: Job[OnDraft]) -> tuple[Draft, float] | None:
    """The draft, if it is still to go, and how many seconds it must wait first."""
    draft = _current(tx, job)
    if draft is None:
        return None
    if draft.state == "sending":
        _end(tx, draft, "no_reply", drafts.INTERRUPTED)
        return None
    if (draft.state == "scheduled" or draft.send_at) and drafts.now(tx) > (draft.due or 0) + STALE_SECONDS:
        if not unless_replied.cancel_if_answered(tx, draft, due=True):
            policy.hold(tx, drafts.save(tx, draft, cleared=""), STALE)
        return None
    if draft.state == "scheduled":
        draft = states.move(tx, draft, "come_due")
        if draft.copy_due:
            return None  # Another job delivers it, once its copy has left Drafts.
    if (rules := _permit(tx, draft)) is None:
        return None
    if rules.own.send_problem and not draft.content.one_click:
        _defer(tx, draft, job, rules.own.send_problem)
        return draft, RECHECK_SECONDS
    if wait := rules.seconds_until_room(tx, draft):
        states.move(tx, draft, "defer", rules.at_limit)
    return draft, min(wait, ROOM_SECONDS)


def _permit(tx: Tx, draft: Draft) -> Policy | None:
    """Check the condition, the grant and the policy as they are now. A mail that fails leaves the queue."""
    if unless_replied.cancel_if_answered(tx, draft, due=True):
        return None
    try:
        rules = Policy.of(tx, draft)
        rules.check(draft)
        if draft.cleared != "retried":
            policy.check_grant(grants.live(tx, draft.grant_id), draft)
    except Refused as error:
        _end(tx, draft, "refuse", error.problem)
        return None
    if reason := rules.reason_to_ask(tx, draft):
        policy.hold(tx, draft, reason)
        return None
    return rules


def _start(tx: Tx, job: Job[OnDraft], redated: bytes = b"") -> bool:
    """Recheck the policy and the grant, then commit `sending`. Logging in can have taken minutes."""
    draft = _current(tx, job)
    if draft is None or _permit(tx, draft) is None:
        return False
    if redated:
        draft_bytes.replace_start(tx, draft.id, redated)
    states.move(tx, draft, "start", started=drafts.now(tx))
    return True


def _defer(tx: Tx, draft: Draft, job: Job[OnDraft], problem: Problem) -> None:
    if job.attempts >= LEAST_TRIES and drafts.now(tx) > (draft.due or 0) + GIVE_UP_SECONDS:
        _end(tx, draft, "refuse", Problem.of("It could not be sent for a day. The last try:", problem))
    else:
        states.move(tx, draft, "defer", problem, started=None)


def _accept(tx: Tx, draft: Draft, new_id: str = "") -> None:
    sent = mark_sent(tx, draft, "accept")
    _record_outcome(tx, sent_copies.replace_id(tx, sent, new_id) if new_id else sent)


def mark_sent(tx: Tx, draft: Draft, transition: states.Transition) -> Draft:
    """Record the mail as sent, and queue the jobs that file it and flag what it answers."""
    every = {each.id: each.config for each in mailboxes.of(tx, mailboxes.person_id(tx, draft.mailbox_id))}
    content = draft.content
    if content.answers and content.source in every and not every[content.source].read_only:
        jobs.add(tx, content.source, Flag(messages=[content.answers], answered=True))
    unfiled = not (content.one_click or every[draft.mailbox_id].files_sent)
    if unfiled:
        jobs.add(tx, draft.mailbox_id, FileSent(draft.handle))
    else:
        draft_bytes.drop_frozen(tx, draft.id)
    return states.move(tx, draft, transition, unfiled=unfiled)


def _end(tx: Tx, draft: Draft, transition: states.Transition, problem: Problem) -> None:
    _record_outcome(tx, policy.notify_owner(tx, states.move(tx, draft, transition, problem)))


def _record_outcome(tx: Tx, draft: Draft) -> None:
    action = "deliver_unsubscribe" if draft.content.one_click else "deliver"
    policy.record(tx, draft.agent, action, draft, "ok" if draft.state == "sent" else draft.state)


def _note_refused_login(tx: Tx, revision: int, mailbox_id: int, problem: Problem) -> None:
    # If the owner has edited the mailbox meanwhile, it was the old password that was refused.
    if (mailbox := mailboxes.get(tx, mailbox_id, lock=True)) and mailbox.revision == revision:
        mailboxes.set_send_problem(tx, mailbox_id, problem)


async def _expire(leased: LeasedMailbox, job: Job[OnDraft]) -> None:
    def expire(tx: Tx, draft: Draft) -> None:
        policy.send_back(
            tx, draft, Problem("The owner did not approve it in time.", you="You did not approve it in time.")
        )
        policy.record(tx, audit.SERVER, "expire", draft)

    await leased.write(_if_current, job, expire)
