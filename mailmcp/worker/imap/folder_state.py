"""What the worker knows and still has to do about one folder. No I/O.

Only the `Position` is stored. The rest is found again by the comparison that each new connection begins with.
"""

import math
from dataclasses import dataclass, field

from mailmcp.remote.imap import Status
from mailmcp.store.mirror.checkpoints import Position

DOUBTED = -1  # a UIDVALIDITY that no server has, so that the folder is matched again
LONGEST_REST = 6 * 3600.0
# Without CONDSTORE, only a comparison finds changed flags. These seconds per message keep its cost a small,
# fixed share of the time, for a folder that shows signs of change and for one that shows none.
BUSY_REST = 0.002
QUIET_REST = 0.1

_ORDER = {"inbox": 0, "sent": 1, "all": 3, "drafts": 4, "trash": 5, "junk": 6}


@dataclass
class Sweep:
    """A comparison with the server, from the newest UID down, a window at a time."""

    below: int
    missing: float  # it stops once it has found this many UIDs gone


@dataclass
class FolderState(Position):
    newborn: bool = False  # made since the mailbox was first listed, so that what it holds is news
    renumberings: int = 0  # how often its UIDs have lost their meaning on this connection
    counters: Status | None = None  # from the last STATUS
    count: int | None = None  # of messages, when it was last looked at
    dirty: bool = True  # to be looked at
    refusal: str = ""  # why the server will not open it
    arrivals: set[int] = field(default_factory=set)  # UIDs to take in as news
    reached: int = 0  # the lowest UID downloaded; the floor follows as batches are stored
    backlog: list[int] = field(default_factory=list)  # the next UIDs to download, ascending
    gone: set[int] = field(default_factory=set)  # UIDs to drop once the other folders have been looked at
    sweep: Sweep | None = None
    swept_at: float = -math.inf
    sweep_due: float = -math.inf

    @property
    def rank(self) -> tuple[int, int]:
        return _ORDER.get(self.role or "", 2), self.id

    @property
    def complete(self) -> bool:
        return self.floor == 1

    def plan_sweep(self, status: Status, arrived: int, now: float) -> None:
        """Decides from a fresh SELECT how much of the folder to compare."""
        missing = 0 if self.count is None else self.count + arrived - status.messages
        self.count = status.messages
        if not status.modseq:
            self.sweep_due = min(self.sweep_due, self.swept_at + status.messages * BUSY_REST)
        if now >= self.sweep_due or missing < 0:
            rest = LONGEST_REST if status.modseq or not status.messages else status.messages * QUIET_REST
            self.swept_at, self.sweep_due = now, now + min(rest, LONGEST_REST)
            self.sweep = Sweep(self.next_uid, math.inf)
        elif missing:
            self.sweep = Sweep(self.next_uid, missing + (self.sweep.missing if self.sweep else 0))
        elif not status.modseq and not self.sweep:
            self.sweep = Sweep(self.next_uid, 0)

    def forget(self) -> None:
        """Drops all that was planned under the old UIDs."""
        self.arrivals, self.backlog, self.gone = set(), [], set()
        self.reached, self.count, self.sweep = 0, None, None
