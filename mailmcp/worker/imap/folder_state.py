"""A folder as the worker knows it: its stored checkpoint, and what this connection has seen happen to it."""

from dataclasses import dataclass

from mailmcp.store.mirror.checkpoints import Position

DOUBTED = -1  # a UIDVALIDITY that no server has, so that the folder is matched again

_ORDER = {"inbox": 0, "sent": 1, "all": 3, "drafts": 4, "trash": 5, "junk": 6}


@dataclass
class FolderState(Position):
    created: bool = False  # since the mailbox was first listed, so that what it holds is new mail
    # How often its UIDs have lost their meaning. Whoever keeps UIDs between steps keeps this count with them.
    renumberings: int = 0

    @property
    def rank(self) -> tuple[int, int]:
        """Sorts folders into the order in which they are worked on."""
        return _ORDER.get(self.role or "", 2), self.id

    @property
    def complete(self) -> bool:
        """Whether all its old mail is mirrored."""
        return self.floor == 1
