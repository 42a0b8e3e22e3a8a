"""A folder as the worker knows it: its stored checkpoint, and what this connection has seen happen to it."""

import itertools
from dataclasses import dataclass, field

from mailmcp.store.mirror.checkpoints import Position
from mailmcp.store.mirror.folders import ALL_MAIL

DOUBTED = -1  # a UIDVALIDITY that no server has, so that the folder is matched again

_ORDER = {"inbox": 0, "sent": 1, ALL_MAIL: 3, "drafts": 4, "trash": 5, "junk": 6}
_numberings = itertools.count()


@dataclass
class FolderState(Position):
    created: bool = False  # since the mailbox was first listed, so that what it holds is new mail
    inspected: bool = False  # on this connection
    withheld: set[int] = field(default_factory=set)  # UIDs of mail that an excluded folder has too
    # Changes whenever its UIDs lose their meaning. Whoever keeps UIDs between steps keeps this with them.
    numbering: int = field(default_factory=_numberings.__next__)

    def renumber(self) -> None:
        self.numbering, self.withheld = next(_numberings), set()

    @property
    def rank(self) -> tuple[int, int]:
        """Sorts folders into the order in which they are worked on."""
        return _ORDER.get(self.role or "", 2), self.id

    @property
    def complete(self) -> bool:
        """Whether all its old mail is mirrored."""
        return self.floor == 1
