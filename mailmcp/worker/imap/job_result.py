"""The result of a job that flags or moves: each message's state before and after, and each failure."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Self

from mailmcp.remote.imap import Rejected
from mailmcp.store.mirror.placements import Placement, State
from mailmcp.store.worker import jobs
from mailmcp.store.worker.jobs import Job, Json
from mailmcp.worker.imap.job_context import JobContext, Placed, Renumbered

GONE = "It is no longer in a mirrored folder. Call search_messages to find it."


class Outcome:
    def __init__(self, context: JobContext, job: Job, placed: Placed) -> None:
        self._desk, self._job = context, job
        # An attempt that was cut short may have done the work, so its view of the earlier state stands.
        noted = job.args.get("before") or [[id, asdict(State.of(own))] for id, own in placed.items()]
        self.before = {id: State(**state) for id, state in noted}
        self._noted = noted
        self.resumed = "before" in job.args
        self.failed = {id: GONE for id, own in placed.items() if not own}
        self.failed |= {id: str(Renumbered()) for id, own in placed.items() if any(p.uid < 0 for p in own)}
        self.placed = {id: own for id, own in placed.items() if id not in self.failed}

    @contextmanager
    def blaming(self, group: Iterable[Placement]) -> Iterator[None]:
        """A refusal fails only the messages that it was about."""
        try:
            yield
        except (Rejected, Renumbered) as error:
            self.failed |= {each.message_id: str(error) for each in group}

    @classmethod
    async def of(cls, context: JobContext, job: Job, message_ids: Collection[int]) -> Self:
        if "before" in job.args:
            await context.catch_up()  # to see how far the last attempt got
        return cls(context, job, await context.locate(message_ids))

    async def keep_for_next_attempt(self) -> None:
        await self._desk.leased.write(jobs.amend, self._job.id, self._job.args | {"before": self._noted})

    def result(self, placed: Placed) -> Json:
        after = {id: State.of(own) for id, own in placed.items() if id in self.placed}
        return {
            "changed": [
                {"id": id, "before": asdict(self.before[id]), "after": asdict(state)}
                for id, state in after.items()
                if state != self.before[id]
            ],
            "failed": [{"id": id, "reason": reason} for id, reason in self.failed.items()],
        }
