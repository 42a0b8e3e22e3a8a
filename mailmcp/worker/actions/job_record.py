"""The plan of a job that flags or moves: how it found each message, and which of them failed.

It is stored before the server is written to. A later attempt starts from it, so the result is the same
however often the job was interrupted.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from mailmcp.errors import Refused
from mailmcp.remote.imap import Rejected
from mailmcp.store.mirror.placements import Placement, State
from mailmcp.store.worker.work import Json, OnMessages
from mailmcp.worker.actions.job_context import Placed, Renumbered

GONE = "It is no longer in a mirrored folder."
MEANWHILE = "Someone else moved or changed it meanwhile, so it was left alone."


@dataclass
class Record:
    before: dict[int, State]  # of the messages that the job works on
    uids: dict[int, list[list[int]]]  # each one's folders and UIDs at that time
    failed: dict[int, str]
    # Without MOVE, from before a COPY until its originals are marked deleted: their folder, UID and target.
    copying: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def first(cls, work: OnMessages, placed: Placed, is_done: Callable[[int, list[Placement]], bool]) -> Self:
        """Makes the record for a job's first attempt, from how it finds each message.

        One that is not as the job expected is skipped, and reported unless `is_done` says that it is already
        as the job would leave it.
        """
        record = cls({}, {}, {})
        for id, own in placed.items():
            state = State.of(own)
            if any(each.uid < 0 for each in own):
                record.failed[id] = Renumbered().problem.why
            elif not _matches(state, work.expected.get(id, {})):
                if not (own and is_done(id, own)):
                    record.failed[id] = MEANWHILE
            elif not own:
                record.failed[id] = GONE
            else:
                record.before[id] = state
                record.uids[id] = [[each.folder_id, each.uid] for each in own]
        return record

    @contextmanager
    def failing_only(self, group: Iterable[Placement]) -> Iterator[None]:
        """Turns a refusal into a failure of only the messages that it was about."""
        try:
            yield
        except (Rejected, Renumbered, Refused) as error:
            self.failed |= {each.message_id: error.problem.why for each in group}


def _matches(now: State, expected: Json) -> bool:
    """Whether a message is as expected. It may have a further folder, such as a copy by the owner."""
    return all(
        set(value) <= set(now.folders) if name == "folders" else value == getattr(now, name)
        for name, value in expected.items()
    )
