"""Takes back changes: each message, folder and rule returns to its earlier state, unless it changed since.

The plan comes from the record and the mirror alone. The jobs then ask the server about these messages only.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from mailmcp.errors import Conflict, Invalid, NotFound, Refused
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.changes import batches
from mailmcp.mail.changes.batches import BATCH, Batch, Changed, Key, Outcome, Plan
from mailmcp.mail.changes.folder_undo import CHANGED_SINCE, FolderUndo
from mailmcp.mail.changes.reversal import Scope, Split, net_mark, net_move
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes import changes, held_moves, snoozes, steps
from mailmcp.store.changes.changes import Change
from mailmcp.store.changes.steps import (
    LABEL,
    Flagged,
    FolderStep,
    MessageStep,
    Moved,
    RuleStep,
    S,
    Snoozed,
    Step,
    Woken,
)
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import folders, states
from mailmcp.store.mirror.placements import State
from mailmcp.store.mirror.views import View
from mailmcp.store.rules import folder_names, rules
from mailmcp.store.worker import jobs as queue
from mailmcp.store.worker import work
from mailmcp.worker import jobs

GONE = "It is no longer in the mailbox."
NOT_MIRRORED = "It went to a folder that is not mirrored. Only a mail program can move it back."
MOVED_SINCE = "It was moved again since, and stays where it is."
SNOOZED_SINCE = "It was snoozed again since, and stays snoozed."
MARKED_SINCE = "It was answered, forwarded or marked again since, and stays as it is."
BROKE_OFF = "The change broke off with an error, so it is not known what became of this message."
TIME_HAS_COME = "The time that it was snoozed until has come, so it stays in the inbox."
LIMITED = "This agent is limited to certain folders, so it cannot change one. Ask the owner."
CALLED_OFF = jobs.as_result(Conflict("The change was undone before this message's turn."))


@needs(ORGANIZE)
async def undo_change(caller: Caller, change: str) -> Changed:
    found = await caller.db.look_up(changes.get, change)
    if not found or found.grant_id != caller.grant.id:
        raise NotFound(
            "There is no such change.",
            agent="Pass a `change` of the last 30 days; call list_changes to find one.",
        )
    return (await undo(caller, [found])).as_result()


async def undo(
    caller: Caller,
    found: Sequence[Change],
    since: float = 0,
    approve: Callable[[], Awaitable[object]] | None = None,
) -> Outcome:
    """Takes back these changes' steps from a time on, whoever made them, as one change.

    A deleted rule that had been approved is active again only once `approve` has returned.
    """

    async def make_plan() -> Plan:
        await _stop(caller, found)
        plan = await caller.db.read(plan_undo, caller.view, found, since)
        if not approve:
            plan.returning_rules = [replace(rule, active_since=None) for rule in plan.returning_rules]
        elif any(rule.active for rule in plan.returning_rules):
            await approve()
        return plan

    digest = batches.digest_of("undo", [each.handle for each in found])
    return await batches.carry_out(caller, "undo", digest, make_plan)


async def _stop(caller: Caller, found: Sequence[Change]) -> None:
    """Calls off the changes' jobs that have not begun, and waits for the others, so the record is whole."""
    if any(each.kind == "move" for each in found):
        await caller.db.write(held_moves.decide, [each.id for each in found], "withdrawn")
    pending = await caller.db.read(batches.unfinished, caller.view, [each.id for each in found])
    if pending:
        await caller.db.write(queue.fail_untried, [each.id for each in pending], CALLED_OFF)
    for change in found:
        if own := [each for each in pending if each.change_id == change.id]:
            with suppress(Conflict, Invalid, NotFound, Refused, jobs.NotStarted):  # the change's own failure
                await batches.wait_for(caller, change, batches.by_mailbox(own))


def plan_undo(tx: Tx, view: View, found: Sequence[Change], since: float = 0) -> Plan:
    """What takes back these changes' steps from a time on, and what will stay."""
    ids = {each.id for each in found}
    plan, by_mailbox = Plan(undoes={id: set() for id in ids}), defaultdict(list)
    for step in steps.of_changes(tx, ids, view.mailbox_ids):
        if step.at >= since:
            by_mailbox[step.mailbox_id].append(step)
            plan.undoes[step.change_id or 0].add(_key(step))
    reached: set[int | None] = set()
    for mailbox in view.mailboxes:
        if mailbox.id in by_mailbox:
            reached |= _Planner(tx, view, mailbox, by_mailbox[mailbox.id], ids, plan).add_all()
    known = {key for keys in plan.undoes.values() for key in keys}
    for each in queue.of_changes(tx, ids):
        job = queue.get(tx, each.id) if each.broke_off and each.mailbox_id in view.mailbox_ids else None
        if job and isinstance(job.work, work.OnMessages):
            plan.failed |= {id: BROKE_OFF for id in job.work.messages if id not in known}
    for id in (id for id in ids if id not in reached):
        if (last := changes.last_undo(tx, id)) and not last.stayed and last.undo_id not in ids:
            del plan.undoes[id]  # Another undo has taken it back.
    return plan


def _key(step: Step) -> Key:
    if isinstance(step, MessageStep):
        return step.message_id
    return step.name if isinstance(step, FolderStep) else step.handle if isinstance(step, RuleStep) else ""


def _only(kind: type[S], among: Iterable[Step]) -> list[S]:
    return [step for step in among if isinstance(step, kind)]


class _Planner:
    """Adds to a plan what takes back some steps in one mailbox."""

    def __init__(
        self, tx: Tx, view: View, mailbox: Mailbox, own: list[Step], change_ids: set[int], plan: Plan
    ) -> None:
        self._tx, self._view, self._mailbox, self._own, self._plan = tx, view, mailbox, own, plan
        self._folders = folders.of(tx, [mailbox.id])
        self._histories = steps.of_messages(tx, {step.message_id for step in _only(MessageStep, own)})
        self._on_folders = steps.of_kind(tx, [mailbox.id], FolderStep)
        self._on_rules = steps.of_kind(tx, [mailbox.id], RuleStep)
        every: list[Sequence[Step]] = [*self._histories.values(), self._on_folders, self._on_rules]
        involved = {step.change_id or 0 for some in every for step in some}
        undos = changes.undone_by(tx, involved), changes.ever_undone(tx, involved)
        self._scope = Scope({step.id for step in own}, change_ids, *undos)
        self._now = states.of(tx, view, self._histories)
        self._reached: set[int | None] = set()

    def add_all(self) -> set[int | None]:
        """Returns the changes that had a step left to take back."""
        self._add_rules()
        moves = {id: self._split(_only(Moved, own)) for id, own in self._histories.items()}
        places, marks = self._places(moves), self._marks()
        on_folders = self._folder_undo(places, marks)
        # Moves before flags: on Gmail, taking a label off changes a message's folders too.
        self._plan.batches += [
            *on_folders.first,
            *self._move_batches(places),
            *self._snooze_batches(moves, places),
            *self._flag_batches(marks, on_folders.labels),
            *on_folders.last,
        ]
        return self._reached

    def _split(self, history: Sequence[S]) -> Split[S]:
        split = self._scope.split(history)
        self._reached.update(step.change_id for step in split.taken)
        return split

    def _leave(self, staying: Iterable[Step], reason: str) -> None:
        for step in staying:
            self._plan.failed.setdefault(_key(step), reason)
            self._plan.stayed.add((step.change_id or 0, _key(step)))

    def _add_rules(self) -> None:
        present = {rule.handle: rule for rule in rules.of(self._tx, [self._mailbox.id])}
        for handle in dict.fromkeys(step.handle for step in _only(RuleStep, self._own)):
            taken = self._split([step for step in self._on_rules if step.handle == handle]).taken
            if taken and taken[0].made and handle in present:
                self._plan.ending_rules.append(present[handle])
            elif taken and not taken[0].made and handle not in present:
                self._plan.returning_rules.append(rules.from_step(taken[0]))

    def _places(self, moves: Mapping[int, Split[Moved]]) -> dict[int, list[int]]:
        """The folders that each message goes back to."""
        # Put back among the snoozed mail, these would return at once.
        woken = [id for id, own in moves.items() if {type(step) for step in own.taken} == {Woken}]
        due = snoozes.past_their_time(self._tx, woken)
        self._histories = {id: own for id, own in self._histories.items() if id not in due}
        # A large change takes nearly all its messages the same way, so each way is worked out once.
        ways: dict[object, list[int] | str | None] = {}
        places = {}
        for id, split in moves.items():
            state, own = self._now.get(id), split.taken or split.overtaken
            way = (state and tuple(state.folders), *((*step.before, None, *step.after) for step in own))
            if way not in ways:
                ways[way] = _way_back(own, state)
            if isinstance(back := TIME_HAS_COME if id in due else ways[way], str):
                self._leave(own, back)
            elif back and split.taken:
                places[id] = back
            elif back or (not split.taken and self._is_still_snoozed(own, state)):
                self._leave(own, SNOOZED_SINCE if isinstance(split.every[-1], Snoozed) else MOVED_SINCE)
        return places

    @staticmethod
    def _is_still_snoozed(own: list[Moved], now: State | None) -> bool:
        return bool(own and now and isinstance(own[-1], Snoozed) and now.folders == own[-1].after)

    def _move_batches(self, places: Mapping[int, list[int]]) -> Iterable[Batch]:
        emptied, now = folders.emptied(self._folders), self._now
        for some in in_batches(places, BATCH):
            expected = batches.expected(some, now, ["folders"])
            restore = work.Restore(messages=some, expected=expected, places={id: places[id] for id in some})
            trashed = sum(not emptied.isdisjoint(set(places[id]) - set(now[id].folders)) for id in some)
            yield Batch(self._mailbox, restore, trashed)

    def _snooze_batches(
        self, moves: Mapping[int, Split[Moved]], places: Mapping[int, list[int]]
    ) -> Iterable[Batch]:
        """The jobs that give mail which stays snoozed, or will be again, its earlier time."""
        alike: dict[tuple[int, str, str], list[int]] = defaultdict(list)
        timed = {id: own for id, split in moves.items() if (own := _only(Snoozed, split.taken))}
        waiting_in = set(snoozes.folder_ids(self._tx, self._mailbox.id)) if timed else set()
        for id, own in timed.items():
            before = [step.until for step in _only(Snoozed, moves[id].every) if step.id < own[0].id]
            earlier = own[0].earlier_until or (before[-1] if before else "")
            if earlier and id in self._now and id not in self._plan.failed:
                for folder_id in waiting_in.intersection(places.get(id, self._now[id].folders)):
                    alike[folder_id, earlier, own[-1].until].append(id)
        for (folder_id, earlier, latest), ids in alike.items():
            same = datetime.fromisoformat(earlier) == datetime.fromisoformat(latest)
            for some in in_batches([] if same else ids, BATCH):
                snooze = work.Snooze(
                    messages=some,
                    to=folder_id,
                    from_folder=folder_id,
                    until=earlier,
                    earlier=dict.fromkeys(some, latest),
                    after_event=self._mailbox.last_change,
                )
                yield Batch(self._mailbox, snooze)

    def _marks(self) -> dict[int, dict[str, bool]]:
        """The marks that each message gets back, with labels under the names that they have now."""
        renames = [(step.id, dict(step.labels)) for step in self._on_folders if step.labels]
        found: dict[int, dict[str, bool]] = defaultdict(dict)
        for id, history in self._histories.items():
            flagged = _only(Flagged, history)
            for at, names in renames:
                flagged = [
                    replace(step, marks=_renamed(step.marks, names)) if step.id < at else step
                    for step in flagged
                ]
            for mark in {mark for step in flagged for mark in step.marks}:
                split = self._split([_about(step, mark) for step in flagged if mark in step.marks])
                own = split.taken or split.overtaken
                if (earlier := net_mark(own, mark)) is None:
                    continue
                if id not in self._now:
                    self._leave(own, GONE)
                elif (mark in self._now[id].marks) == earlier:
                    continue
                elif split.taken:
                    found[id][mark] = earlier
                else:
                    self._leave(own, MARKED_SINCE)
        return found

    def _flag_batches(
        self, marks: Mapping[int, dict[str, bool]], labels: Mapping[str, str]
    ) -> Iterable[Batch]:
        """`labels` has the names that labels will have when these jobs run."""
        alike = defaultdict(list)
        for id, own in marks.items():
            alike[frozenset(own.items())].append(id)
        for same, ids in alike.items():
            for some in in_batches(ids, BATCH):
                yield Batch(self._mailbox, work.Flag.setting(some, _renamed(dict(same), labels)))

    def _folder_undo(
        self, places: Mapping[int, list[int]], marks: Mapping[int, dict[str, bool]]
    ) -> FolderUndo:
        own, taken = _only(FolderStep, self._own), []
        names = {each.id: each.name for each in self._folders}
        if self._view.folder_ids is not None:
            self._leave([replace(step, before="a folder", after=None) for step in own], LIMITED)
            own = []
        for id in {step.folder_id for step in own}:
            split = self._split([step for step in self._on_folders if step.folder_id == id])
            taken += split.taken
            if not split.taken and split.overtaken and names.get(id) != split.overtaken[0].before:
                self._leave(split.overtaken, CHANGED_SINCE)
        gains = Counter(each for own in places.values() for each in own)
        gains.subtract(each for id in places for each in self._now[id].folders)
        # Where labels are folders, a message leaves one with its label.
        for id, earlier in marks.items():
            after = places.get(id, self._now[id].folders)
            gains.subtract(each for each in after if earlier.get(LABEL + names.get(each, "")) is False)
        ending = [rule.handle for rule in self._plan.ending_rules]
        made = {step.folder_id for step in taken if step.before is None}
        ruled = {id for id in made if folder_names.in_use(self._tx, self._mailbox.id, id, but=ending)}
        undo = FolderUndo(self._mailbox, self._folders, sorted(taken, key=lambda step: step.id), gains, ruled)
        for step, reason in undo.stays:
            self._leave([step], reason)
        return undo


def _way_back(own: list[Moved], now: State | None) -> list[int] | str | None:
    """The folders to put a message back in, or why it cannot be. None if there is nothing to do."""
    if (move := net_move(own)) is None:
        return None
    if now is None:
        return GONE if move.after else NOT_MIRRORED
    if back := move.back_from(Counter(now.folders)):
        return sorted(back.elements())
    return None if move.before.keys() <= set(now.folders) else MOVED_SINCE


def _about(step: Flagged, mark: str) -> Flagged:
    """The part of a step that changed one mark."""
    return step if len(step.marks) == 1 else replace(step, marks={mark: step.marks[mark]})


def _renamed(marks: Mapping[str, bool], labels: Mapping[str, str]) -> dict[str, bool]:
    names = {LABEL + old: LABEL + new for old, new in labels.items()}
    return {names.get(mark, mark): on for mark, on in marks.items()}
