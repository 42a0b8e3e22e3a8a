"""Runs several rules' jobs as one where they do the same to different mail, to save round trips.

Each job still stores its own plan and its own steps. So after an interruption each goes on alone, and each
rule's change is undone alone.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from mailmcp.store.changes import changes
from mailmcp.store.changes.changes import Done
from mailmcp.store.changes.steps import MessageStep
from mailmcp.store.db.sql import Tx
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import OnMessages
from mailmcp.worker import jobs
from mailmcp.worker.actions.job_context import MAX_MESSAGES, JobContext
from mailmcp.worker.actions.job_record import Record

W = TypeVar("W", bound=OnMessages)
Handler = Callable[[JobContext, Job[W]], Awaitable[Done]]


def joined(handler: Handler[W]) -> Handler[W]:
    """Wraps a handler so that it runs a rule's job together with the waiting jobs that are like it."""

    async def handle(context: JobContext, job: Job[W]) -> Done:
        leased, joins = context.leased, job.work.by_rule and not job.started
        others = await jobs.claiming(leased, job.work.lane, _claim_alike, job) if joins else []
        if not others:
            return await handler(context, job)
        every = [job, *others]
        messages = [id for each in every for id in each.work.messages]
        expected = {id: state for each in every for id, state in each.work.expected.items()}
        context.store_plan = lambda tx, _, record: _start_each(tx, every, record)
        try:
            done = await handler(
                context, replace(job, work=replace(job.work, messages=messages, expected=expected))
            )
        except Exception:
            await jobs.record(leased, queue.put_back, [each.id for each in others])
            raise
        for each in others:
            await jobs.record(leased, changes.finish_job, each, _share(done, each))
        return _share(done, job)

    return handle


def _claim_alike(tx: Tx, job: Job[W]) -> list[Job[W]]:
    """Claims and returns the waiting jobs that differ from this one only in their messages."""
    taken, found = set(job.work.messages), []
    for other in queue.waiting(tx, job.mailbox_id, job.work.lane):
        if type(other.work) is not type(job.work):
            break  # A rule's flags go before its move.
        own = set(other.work.messages)
        alike = replace(other.work, messages=job.work.messages, expected=job.work.expected) == job.work
        if alike and not other.attempts and taken.isdisjoint(own) and len(taken) + len(own) <= MAX_MESSAGES:
            taken |= own
            found.append(other)
    queue.claim_also(tx, [each.id for each in found])
    return found


def _start_each(tx: Tx, every: list[Job[W]], record: Record) -> None:
    for job in every:
        own = set(job.work.messages)
        parts = {name: {id: part[id] for id in own & part.keys()} for name, part in vars(record).items()}
        queue.start(tx, job, Record(**parts))


def _share(done: Done, job: Job[W]) -> Done:
    own = set(job.work.messages)
    return Done(
        [step for step in done.steps if isinstance(step, MessageStep) and step.message_id in own],
        {id: reason for id, reason in done.failed.items() if id in own},
    )
