"""Lists changes, each as a sentence such as "moved 30 messages from Inbox to Trash"."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field

from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.results import Read
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes import changes, held_moves, steps
from mailmcp.store.changes.changes import Change
from mailmcp.store.changes.held_moves import HeldMove
from mailmcp.store.changes.steps import (
    LABEL,
    Flagged,
    FolderStep,
    MessageStep,
    Moved,
    RuleStep,
    Snoozed,
    Step,
    Woken,
)
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.views import View
from mailmcp.store.rules import rules
from mailmcp.store.worker import jobs

PAGE = 30
# A page ends early once it has read this many steps, so that a few huge changes cannot make it slow.
MOST_STEPS = 150_000
MOST_NAMES = 3
LONGEST_NAME = 40  # characters
LONGEST_QUERY = 60
MOST_PHRASES = 4


class ChangeInfo(BaseModel):
    change: str
    time: str
    summary: str
    undone: bool
    not_undone: int | None = Field(description="How many of its messages and folders the undo left.")
    unfinished: bool | None = Field(description="Still being carried out.")
    state: str | None = Field(description="Of a move that was not approved: awaiting_approval, rejected, …")


class ChangeList(Read):
    changes: list[ChangeInfo]
    next_cursor: str | None


@dataclass(frozen=True)
class Described:
    handle: str
    grant_id: str
    time: float
    summary: str
    messages: int
    undone: bool
    finished: bool
    stayed: int  # how many of its messages and folders an undo left as they were
    rule: str  # the handle of the rule that made it, or ""
    steps: int
    held: str  # the state of a move that needs the owner's approval and lacks it, or ""


@needs(ORGANIZE)
async def list_changes(caller: Caller, mailbox: str | None = None, cursor: str | None = None) -> ChangeList:
    view = caller.within(mailbox)
    cursors = caller.cursors("list_changes", view.mailbox_ids if mailbox else None)
    found, position = await caller.db.read(page, view, [caller.grant.id], None, cursors.read(cursor), PAGE)
    return ChangeList(
        changes=[
            ChangeInfo(
                change=each.handle,
                time=caller.time(each.time),
                summary=each.summary,
                undone=each.undone,
                not_undone=each.stayed or None,
                unfinished=not each.finished or None,
                state=each.held or None,
            )
            for each in found
        ],
        next_cursor=None if position is None else cursors.write(position),
    )


def page(
    tx: Tx, view: View, grant_ids: Collection[str] | None, since: float | None, before: int | None, limit: int
) -> tuple[list[Described], int | None]:
    """The newest changes that changed something in the view's mailboxes, and the next page's `before`."""
    found: list[Described] = []
    names, read = Names(tx, view), 0
    while candidates := changes.newest(tx, view.mailbox_ids, grant_ids, since, before, limit + 1):
        for change in candidates:
            if len(found) == limit or read > MOST_STEPS:
                return found, before
            described = describe(tx, names, change)
            # Asking about a change costs as much as reading many steps.
            before, read = change.id, read + max(described.steps, 500)
            if described.steps or described.held or not described.finished:
                found.append(described)
    return found, None


class Names:
    """What the folders and rules of a view's mailboxes are called in a sentence."""

    def __init__(self, tx: Tx, view: View) -> None:
        self.view, self._tx = view, tx
        self._folders = {folder.id: folder for folder in folders.of(tx, view.mailbox_ids)}

    def of_move(self, step: Moved) -> tuple[set[str], set[str]]:
        """The folders that a message left, and those that it entered."""
        before, after = Counter(step.before), Counter(step.after)
        # Archived mail at Gmail is in All Mail, and so is nearly all other mail.
        all_mail = {id for id in before | after if id in self._folders and self._folders[id].is_all_mail}
        left, entered = set(before - after) - all_mail, set(after - before) - all_mail
        names = {self._name(id, step) for id in entered or after.keys() & all_mail}
        return {self._name(id, step) for id in left or before.keys() & all_mail}, names or {
            "a folder that is not mirrored"
        }

    def of_held(self, held: HeldMove) -> str:
        """Describe a held move, such as "600 messages to Trash"."""
        seen = [id for id in held.targets if id in self._folders and self.view.sees_folder(id)]
        count, to = len(held.messages), _listed({_clip(self._folders[id].title) for id in seen})
        return f"{count:,} message{'s' * (count != 1)} to {to or 'another folder'}"

    def of_folder_step(self, step: FolderStep, back: bool) -> str:
        if not self.view.sees_folder(step.folder_id):
            return "changed another folder"
        if step.before and step.after:
            return f"renamed the folder {_clip(step.before)} to {_clip(step.after)}"
        if step.before:
            return f"deleted the folder {_clip(step.before)}"
        return f"made the folder {_clip(step.name)}{' again' * back}"

    def of_rule(self, handle: str) -> str:
        found = rules.get(self._tx, self.view.mailbox_ids, handle)
        step = None if found else rules.deleted(self._tx, self.view.mailbox_ids).get(handle)
        found = rules.from_step(step) if step else found
        return _rule_name(found.query) if found else "a rule"

    def _name(self, folder_id: int, step: Moved) -> str:
        """What a folder was called at the time of a step."""
        folder, then = self._folders.get(folder_id), step.names.get(str(folder_id))
        if not self.view.sees_folder(folder_id):
            return "another folder"
        if folder and (folder.role == "inbox" or folder.is_all_mail or not then):
            return "Inbox" if folder.role == "inbox" else _clip(folder.title)
        return _clip(then or "a deleted folder")


def describe(tx: Tx, names: Names, change: Change) -> Described:
    """One change, as far as it is about the view's mailboxes."""
    mailbox_ids, back = names.view.mailbox_ids, change.kind == "undo"
    # Before the steps: otherwise a job that ends between the two reads would seem to have changed nothing.
    finished = not any(
        job.unfinished for job in jobs.of_changes(tx, [change.id]) if job.mailbox_id in mailbox_ids
    )
    taken, tally = steps.of_changes(tx, [change.id], mailbox_ids), _Tally(names, back)
    for step in taken:
        tally.add(step)
    begun = "began to change " + ("a folder" if change.kind == "folder" else "messages")
    sentence = joined(tally.phrases()) or ("changed nothing" if finished else begun)
    held = held_moves.get(tx, change.id, mailbox_ids) if change.kind == "move" and not taken else None
    if held := held if held and held.state != "approved" else None:
        sentence = f"asked to move {names.of_held(held)}"
    if change.kind == "rule" and change.rule:
        sentence = f"ended {names.of_rule(change.rule)}, which was to run once"
    elif change.rule:
        sentence += f", by {names.of_rule(change.rule)}"
    undo = changes.last_undo(tx, change.id)
    return Described(
        change.handle,
        change.grant_id,
        change.at,
        sentence,
        len(tally.messages),
        undo is not None,
        finished,
        undo.stayed if undo else 0,
        change.rule or "",
        len(taken),
        held.state if held else "",
    )


def describe_steps(names: Names, taken: Collection[MessageStep]) -> str:
    """What happened to one message, such as "moved it from Inbox to Trash"."""
    tally = _Tally(names, back=False)
    for step in taken:
        tally.add(step)
    return joined(tally.phrases(counted=False))


class _Tally:
    """Sums up steps as phrases. `back` says that they are an undo's."""

    def __init__(self, names: Names, back: bool) -> None:
        self.messages: set[int] = set()
        self._names = names
        self._moved: set[int] = set()
        self._ways: set[object] = set()
        self._left: set[str] = set()
        self._entered: set[str] = set()
        self._back = back
        self._on_folders: list[FolderStep] = []
        self._on_rules: list[RuleStep] = []
        self._snoozed: dict[int, str] = {}  # until when
        self._woken: set[int] = set()
        self._marked: dict[tuple[str, bool], set[int]] = defaultdict(set)

    def add(self, step: Step) -> None:
        if isinstance(step, MessageStep):
            self.messages.add(step.message_id)
        match step:
            case Snoozed():
                self._snoozed[step.message_id] = step.until
            case Woken():
                self._woken.add(step.message_id)
            case Moved():
                self._moved.add(step.message_id)
                if (way := (*step.before, None, *step.after)) not in self._ways:
                    self._ways.add(way)
                    left, entered = self._names.of_move(step)
                    self._left |= left
                    self._entered |= entered
            case Flagged():
                for mark, on in step.marks.items():
                    self._marked[mark, on].add(step.message_id)
            case FolderStep():
                self._on_folders.append(step)
            case RuleStep():
                self._on_rules.append(step)

    def phrases(self, *, counted: bool = True) -> list[str]:
        def some(ids: Collection[int]) -> str:
            return f"{len(ids):,} message{'s' * (len(ids) != 1)}" if counted else "it"

        phrases = []
        if self._snoozed:
            first, *others = sorted(set(self._snoozed.values()))
            until = "" if others else f" until {datetime.fromisoformat(first):%Y-%m-%d %H:%M}"
            phrases.append(f"snoozed {some(self._snoozed)}{until}")
        if self._woken:
            phrases.append(f"brought {some(self._woken)} back from snooze")
        if self._moved:
            source = f" from {_listed(self._left)}" if self._left else ""
            phrases.append(
                f"moved {some(self._moved)}{' back' * self._back}{source} to {_listed(self._entered)}"
            )
        marked = sorted(self._marked.items(), key=lambda each: (each[0][0].startswith(LABEL), each[0]))
        phrases += [
            _marking(mark, on, some(ids))
            for (mark, on), ids in marked
            if not (mark == "read" and ids <= self._woken)
        ]
        if len(phrases) > MOST_PHRASES:
            phrases[MOST_PHRASES - 1 :] = [f"changed {len(phrases) - MOST_PHRASES + 1} more flags and labels"]
        return self._folders_and_rules() + phrases

    def _folders_and_rules(self) -> list[str]:
        phrases = [self._names.of_folder_step(step, self._back) for step in self._on_folders]
        if len(phrases) > MOST_NAMES:
            count = len({step.folder_id for step in self._on_folders})
            phrases = [f"changed {count} folder{'s' * (count != 1)}"]
        if len(self._on_rules) > MOST_NAMES:
            return [f"changed {len(self._on_rules)} rules", *phrases]
        verbs = {True: "brought back" if self._back else "made", False: "deleted"}
        return [
            f"{verbs[step.made]} {_rule_name(rules.from_step(step).query)}" for step in self._on_rules
        ] + phrases


def _rule_name(query: str) -> str:
    return f"the rule “{_clip(query, LONGEST_QUERY)}”"


def _marking(mark: str, on: bool, messages: str) -> str:
    if mark == "read":
        return f"marked {messages} as {'read' if on else 'unread'}"
    if mark == "flagged":
        return f"{'flagged' if on else 'unflagged'} {messages}"
    label = _clip(mark.removeprefix(LABEL))
    return f"added the label {label} to {messages}" if on else f"removed the label {label} from {messages}"


def _listed(names: set[str]) -> str:
    return f"{len(names)} folders" if len(names) > MOST_NAMES else joined(sorted(names))


def joined(parts: list[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if parts[1:] else parts)


def _clip(name: str, longest: int = LONGEST_NAME) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"
