import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailmcp.mail.changes.reversal import Move, Scope, net_mark, net_move
from mailmcp.store.changes.steps import Flagged, Moved
from mailmcp.store.mirror.placements import State

INBOX, WORK, TRASH, ALL_MAIL = 1, 2, 3, 4
START = State(unread=True, flagged=False, answered=False, labels=[], folders=[INBOX])
EDITS = st.one_of(
    st.fixed_dictionaries({"folders": st.lists(st.integers(1, 4), min_size=1, max_size=1)}),
    st.fixed_dictionaries({"unread": st.booleans(), "labels": st.sampled_from([[], ["a"], ["a", "read"]])}),
    st.fixed_dictionaries({"flagged": st.booleans()}),
)


def played(edits):
    """The steps of the edits that are not the owner's, and the state in the end."""
    steps, now = [], START
    for edit in edits:
        before, now = now, replace(now, **{name: value for name, value in edit.items() if name != "owner"})
        if now != before and "owner" not in edit:
            moved = "folders" in edit
            steps.append(
                Moved(1, before.folders, now.folders) if moved else Flagged(1, now.marks_since(before))
            )
    return steps, now


def net_marks(steps):
    flagged = [step for step in steps if isinstance(step, Flagged)]
    marks = {mark for step in flagged for mark in step.marks}
    earlier = {mark: net_mark([step for step in flagged if mark in step.marks], mark) for mark in marks}
    return {mark: on for mark, on in earlier.items() if on is not None}


@given(st.lists(EDITS))
def test_undoing_any_series_of_steps_gives_the_first_state(edits):
    steps, now = played(edits)
    move = net_move([step for step in steps if isinstance(step, Moved)])
    assert (move.back_from(Counter(now.folders)) if move else Counter(now.folders)) == Counter(START.folders)
    changed = {"read": not now.unread, "flagged": now.flagged} | {
        f"label {name}": True for name in now.labels
    }
    assert net_marks(steps) == {mark: False for mark, on in changed.items() if on}


class Moves:
    """One message that an agent moves and undoes. An undo is planned at once, and its job may run later."""

    def __init__(self):
        self.folders, self.steps, self.undoes, self.changes = [INBOX], [], {}, 0

    def move(self, to, change):
        if to != self.folders:
            step = Moved(1, self.folders, to, id=len(self.steps) + 1, change_id=change)
            self.folders, self.steps = to, [*self.steps, step]

    def new_change(self):
        self.changes += 1
        return self.changes

    def plan_undo(self, changes):
        own = {step.id for step in self.steps if step.change_id in changes}
        scope = Scope(own, changes, self.undoes, set().union(*self.undoes.values()))
        move = net_move(scope.split(self.steps).taken)
        back = move and move.back_from(Counter(self.folders))
        change, expected = self.new_change(), self.folders
        self.undoes[change] = changes
        return lambda: back and self.folders == expected and self.move(sorted(back.elements()), change)


def test_undoing_everything_gives_the_first_folder_although_earlier_undos_ran_late():
    for seed in range(3000):
        dice, moves, jobs = random.Random(seed), Moves(), []
        for _ in range(dice.randint(1, 14)):
            if moves.changes and dice.random() < 0.5:
                jobs.append(moves.plan_undo({dice.randint(max(1, moves.changes - 4), moves.changes)}))
            else:
                moves.move([dice.randint(1, 4)], moves.new_change())
            while jobs and dice.random() < 0.5:
                jobs.pop(0)()
        moves.plan_undo(set(range(1, moves.changes + 1)))()
        assert moves.folders == [INBOX], (moves.steps, moves.undoes)


def test_undoing_stops_at_what_the_owner_did_in_between():
    moves = [{"folders": [TRASH]}, {"folders": [WORK], "owner": True}, {"folders": [TRASH]}]
    assert net_move(played(moves)[0]) == Move(Counter([WORK]), Counter([TRASH]))
    flags = [{"flagged": True}, {"flagged": False}, {"flagged": True, "owner": True}, {"flagged": False}]
    assert net_marks(played(flags)[0]) == {"flagged": True}


@pytest.mark.parametrize(
    ("before", "after", "now", "back"),
    [
        ([INBOX], [TRASH], [WORK], None),
        ([INBOX], [TRASH], [INBOX], None),
        ([INBOX], [TRASH], [INBOX, TRASH], None),
        ([INBOX], [], [WORK], None),
        ([INBOX], [TRASH], [WORK, TRASH], [INBOX, WORK]),
        ([INBOX, TRASH], [TRASH, TRASH], [TRASH, TRASH], [INBOX, TRASH]),
        ([INBOX, ALL_MAIL], [ALL_MAIL], [WORK, ALL_MAIL], [INBOX, WORK, ALL_MAIL]),
        ([INBOX, ALL_MAIL], [ALL_MAIL], [TRASH], None),
    ],
)
def test_where_a_move_is_undone_to(before, after, now, back):
    assert Move(Counter(before), Counter(after)).back_from(Counter(now)) == (back and Counter(back))
