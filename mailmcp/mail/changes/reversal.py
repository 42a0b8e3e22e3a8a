"""Works out which steps an undo takes back, and to what state. No I/O.

An undo takes back its own steps only as far as the last step by anyone else on the same thing. A step that
was undone counts for nothing, and neither does the undoing of it.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from mailmcp.store.changes.steps import Flagged, FolderStep, Moved, S, Snoozed, Step


@dataclass(frozen=True)
class Split(Generic[S]):
    """The steps still in effect on one thing, each list oldest first."""

    taken: list[S]  # those that the undo takes back
    overtaken: list[S]  # its other steps, which someone else's came after
    every: list[S]


@dataclass(frozen=True)
class Scope:
    """What one undo is about."""

    step_ids: Collection[int]
    change_ids: set[int]
    undone_by: Mapping[int, set[int]]  # for each undo among the steps' changes, what it took back
    undone: set[int]  # those of the steps' changes that any undo was about

    def split(self, history: Sequence[S]) -> Split[S]:
        """Sorts all the steps on one thing, which are given oldest first."""
        every = self._without_round_trips(self._in_effect(history))
        taken: list[S] = []
        overtaken: list[S] = []
        others: set[Any] = set()
        for step in every:
            if step.id not in self.step_ids:
                others |= step.touches
            elif overtaken or (others and others & step.touches):
                overtaken.append(step)
            else:
                taken.append(step)
        return Split(taken[::-1], overtaken[::-1], every[::-1])

    def _in_effect(self, history: Sequence[S], plain: Collection[int] = ()) -> list[S]:
        """The steps, newest first, without those that cancel out. Those in `plain` do not count as undos."""
        found = []
        unmatched: set[int] = set()
        undoing: list[tuple[set[int], S]] = []  # the later undos that can reach this far back
        for step in reversed(history):
            undoes = None if step.id in plain else self.undone_by.get(step.change_id or 0)
            if undoes and step.id in self.step_ids and _went_elsewhere(step, undoes, history):
                undoes = None
            if reached := [at for at, (ids, _) in enumerate(undoing) if step.change_id in ids]:
                unmatched -= {undoing[at][1].id for at in reached}
                del undoing[reached[-1] + 1 :]
            # An undo cancels what it undid, unless it is taken back alone: that redoes the change.
            elif undoes and (step.id not in self.step_ids or undoes <= self.change_ids):
                undoing.append((undoes, step))
                unmatched.add(step.id)
            else:
                undoing = [each for each in undoing if each[1].touches.isdisjoint(step.touches)]
                found.append(step)
        # An undo whose job waited may have run after other changes. Then it cancels nothing.
        return self._in_effect(history, {*plain, *unmatched}) if unmatched else found

    def _without_round_trips(self, newest_first: list[S]) -> list[S]:
        """Drops the runs of steps that were undone without a step, since they end where they began."""
        kept: list[S] = []
        for step in newest_first:
            kept.append(step)
            for at in reversed(range(len(kept))):
                if kept[at].change_id not in self.undone:
                    break
                if _returns(step, kept[at]):
                    del kept[at:]
                    break
        return kept


def _went_elsewhere(undo: Step, undoes: Collection[int], history: Sequence[Step]) -> bool:
    """Whether an undo put mail where it had not come from, as it does when that folder is gone."""
    if not isinstance(undo, Moved):
        return False
    left = {
        id for step in history if isinstance(step, Moved) and step.change_id in undoes for id in step.before
    }
    return bool(left) and left.isdisjoint(undo.after)


def _returns(first: Step, last: Step) -> bool:
    """Whether `last` leaves a thing as `first` found it."""
    match first, last:
        case Moved(), Snoozed():
            return isinstance(first, Snoozed) and (first.before, first.earlier_until) == (
                last.after,
                last.until,
            )
        case Moved(), Moved():
            return first.before == last.after
        case FolderStep(), FolderStep():
            return first.before == last.after
        case Flagged(), Flagged():
            return first.marks != last.marks
    return False


@dataclass(frozen=True)
class Move:
    """The folders that held a message before one or more moves, and after them."""

    before: Counter[int]
    after: Counter[int]

    def back_from(self, now: Counter[int]) -> Counter[int] | None:
        """Where undoing takes a message that is in `now`. None if it has been moved again since."""
        entered, left = self.after - self.before, self.before - self.after
        if not (entered <= now and self.after & now) or (left and self.before <= now):
            return None
        return (now - entered) | (self.before & (now + left))


def net_move(steps: Sequence[Moved]) -> Move | None:
    """One message's moves as one, as far back as each begins where the last ended. None if they cancel."""
    moves = [Move(Counter(each.before), Counter(each.after)) for each in steps]
    if not moves:
        return None
    before = moves[-1].before
    for earlier in reversed(moves[:-1]):
        if (further := earlier.back_from(before)) is None:
            break
        before = further
    return None if before == moves[-1].after else Move(before, moves[-1].after)


def net_mark(steps: Sequence[Flagged], mark: str) -> bool | None:
    """The value that a mark had before these steps, each of which changed it. None if they cancel."""
    if not steps:
        return None
    value = last = steps[-1].marks[mark]
    for step in reversed(steps):
        if step.marks[mark] != value:  # Someone else came between.
            break
        value = not value
    return None if value == last else value
