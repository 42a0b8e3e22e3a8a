"""What agents changed, as the owner sees it, and taking it back."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

from mailmcp.admin.owner import Owner
from mailmcp.errors import NotFound
from mailmcp.mail.changes import batches, history
from mailmcp.mail.changes import undo as undoing
from mailmcp.mail.changes.history import Described, Names
from mailmcp.mime.message.content import Address
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes import changes, steps
from mailmcp.store.changes.changes import Change
from mailmcp.store.changes.steps import MessageStep
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.mirror import states
from mailmcp.store.mirror.states import Heading
from mailmcp.store.mirror.views import View

MOST_LISTED = 200  # changes in a preview, and messages that were left alone
FOLDER = "The folder "
NO_SUCH_CHANGE = "There is no such change. Changes are kept for 30 days."


@dataclass(frozen=True)
class Summary:
    change: str
    time: float
    agent: str  # its name, or "owner"
    agent_id: str
    summary: str  # "moved 30 messages from Inbox to Trash"
    messages: int
    undone: bool
    finished: bool
    rule: str  # the handle of the rule that made it, or ""
    stayed: int  # how many of its messages and folders an undo left as they were
    held: str  # the state of a move that needs approval and lacks it, or ""

    @property
    def state(self) -> str:
        if self.held:
            return self.held.replace("_", " ")
        if not self.finished:
            return "not finished"
        return "undone in part" if self.stayed else "undone" if self.undone else ""


@dataclass(frozen=True)
class Page:
    changes: list[Summary]
    next: int | None  # the `before` of the next page


@dataclass(frozen=True)
class Mail:
    """`message` is empty for one that has since been erased from the mirror, and for a folder."""

    message: str
    sender: str
    subject: str
    date: int
    note: str  # what was done to it, or why it was left alone

    @property
    def is_folder(self) -> bool:
        return not self.message and self.subject.startswith(FOLDER)


@dataclass(frozen=True)
class Undone:
    change: str  # the undo's own handle
    changed: int
    left: list[Mail]
    more_left: int
    folders: int  # how many were changed
    rules: int

    @property
    def what(self) -> str:
        """What was undone in words, such as "1 folder and 3 messages", or "" if nothing was."""
        return counted(self.changed, self.folders, self.rules)


@dataclass(frozen=True)
class Preview:
    changes: list[Summary]  # newest first
    more_changes: bool
    messages: int  # how many would change
    left: list[Mail]
    more_left: int
    until: int  # for `undo_since`, so that it takes back only what was shown
    folders: int  # how many would change
    rules: int

    @property
    def what(self) -> str:
        return counted(self.messages, self.folders, self.rules)


def counted(messages: int, folders: int, rules: int = 0) -> str:
    """Write a count in words, such as "1 folder and 3 messages". Empty if all are 0."""
    counts = {"rule": rules, "folder": folders, "message": messages}
    return history.joined(
        [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
    )


async def agents_named(owner: Owner, name: str) -> list[str]:
    """The ids of the grants that have or had this name, revoked ones too. "claude #2" is only that one."""
    names = await owner.db.read(owner.agent_names)
    wanted = re.compile(re.escape(name.strip().casefold()) + r"( #\d+)?")
    if found := [id for id, own in names.items() if wanted.fullmatch(own.casefold())]:
        return found
    raise NotFound(
        f"No agent is or was called {name!r}.",
        owner="Choose one from the list.",
        shell="Run `mailmcp changes list` to see who changed what.",
    )


async def newest(
    owner: Owner,
    agents: Collection[str] | None = None,
    since: float | None = None,
    before: int | None = None,
    limit: int = 50,
) -> Page:
    """A page of the changes that changed something, newest first."""

    def read(tx: Tx) -> Page:
        found, position = history.page(tx, owner.view(tx), agents, since, before, limit)
        return Page(_summaries(tx, owner, found), position)

    return await owner.db.read(read)


async def summaries(owner: Owner, handles: Collection[str]) -> dict[str, Summary]:
    """Those of these changes that are still on record, by handle."""

    def read(tx: Tx) -> list[Summary]:
        names = Names(tx, owner.view(tx))
        found = (_find(tx, owner, handle) for handle in set(handles))
        return _summaries(tx, owner, [history.describe(tx, names, each) for each in found if each])

    return {each.change: each for each in await owner.db.read(read)}


async def get(owner: Owner, handle: str) -> Summary:
    for found in (await summaries(owner, [handle])).values():
        return found
    raise NotFound(NO_SUCH_CHANGE)


async def mail(owner: Owner, handle: str, start: int = 0, limit: int = 100) -> list[Mail]:
    """A page of the messages that a change changed, newest first."""

    def read(tx: Tx) -> list[Mail]:
        names, histories = Names(tx, owner.view(tx)), defaultdict(list)
        found = _find(tx, owner, handle)
        for step in steps.of_changes(tx, [found.id] if found else [], names.view.mailbox_ids):
            if isinstance(step, MessageStep):
                histories[step.message_id].append(step)
        ids = sorted(histories, reverse=True)[start : start + limit]
        headings = states.headings(tx, ids)
        return [as_mail(headings.get(id), history.describe_steps(names, histories[id])) for id in ids]

    return await owner.db.read(read)


async def undo(owner: Owner, handle: str) -> Undone:
    """Takes back one change, whoever made it. The daily cap on trash is for agents, and does not apply."""
    if (found := await owner.db.read(_find, owner, handle)) is None:
        raise NotFound(NO_SUCH_CHANGE)
    return await _undo(owner, [found], 0)


async def preview(owner: Owner, agents: Collection[str], since: float) -> Preview:
    """What `undo_since` would do, as far as the mirror can tell. Changes nothing."""

    def read(tx: Tx) -> Preview:
        view, found = owner.view(tx), _since(tx, owner, agents, since)
        listed, position = history.page(tx, view, agents, since, None, MOST_LISTED)
        shown = _summaries(tx, owner, [each for each in listed if not each.undone])
        return _preview(tx, view, found, since, shown, position is not None)

    return await owner.db.read(read)


async def preview_one(owner: Owner, handle: str) -> Preview:
    """What `undo` would do, as far as the mirror can tell. Changes nothing."""
    shown = await get(owner, handle)

    def read(tx: Tx) -> Preview:
        found = _find(tx, owner, handle)
        return _preview(tx, owner.view(tx), [found] if found else [], 0, [shown], more=False)

    return await owner.db.read(read)


def _preview(
    tx: Tx, view: View, found: list[Change], since: float, shown: list[Summary], more: bool
) -> Preview:
    plan, until = undoing.plan_undo(tx, view, found, since), found[-1].id if found else 0
    return Preview(shown, more, len(plan.ids), *_left(tx, plan.failed), until, len(plan.folders), plan.rules)


async def undo_since(owner: Owner, agents: Collection[str], since: float, until: int | None = None) -> Undone:
    """Takes back all that these agents changed from a time on, as one change."""
    return await _undo(owner, await owner.db.read(_since, owner, agents, since, until), since)


async def _undo(owner: Owner, found: list[Change], since: float) -> Undone:
    approve = partial(owner.prove, "start a deleted rule again", by_session=True)
    outcome = await undoing.undo(await owner.caller(ORGANIZE), found, since, approve)
    await owner.db.write(owner.record, "undo", target=outcome.change.handle)
    return await as_undone(owner, outcome)


def _find(tx: Tx, owner: Owner, handle: str) -> Change | None:
    """A change, unless it is another person's."""
    found = changes.get(tx, handle)
    return found if found and _is_theirs(tx, owner, found) else None


def _since(
    tx: Tx, owner: Owner, agents: Collection[str], since: float, until: int | None = None
) -> list[Change]:
    theirs = owner.agent_names(tx)
    found = changes.since(tx, agents, since, until)
    return [each for each in found if each.grant_id in theirs or _is_theirs(tx, owner, each)]


def _is_theirs(tx: Tx, owner: Owner, change: Change) -> bool:
    """Whether a change is this person's. All owners share one grant id, so for it the mailboxes decide."""
    if change.grant_id != audit.OWNER:
        return change.grant_id in owner.agent_names(tx)
    return changes.is_in(tx, change.id, owner.view(tx).mailbox_ids)


def _summaries(tx: Tx, owner: Owner, found: Iterable[Described]) -> list[Summary]:
    names = owner.agent_names(tx) | {audit.OWNER: audit.OWNER}
    return [
        Summary(
            each.handle,
            each.time,
            names.get(each.grant_id, "an agent"),
            each.grant_id,
            each.summary,
            each.messages,
            each.undone,
            each.finished,
            each.rule,
            each.stayed,
            each.held,
        )
        for each in found
    ]


async def as_undone(owner: Owner, outcome: batches.Outcome) -> Undone:
    left = await owner.db.read(_left, outcome.failed)
    return Undone(outcome.change.handle, len(outcome.changed), *left, len(outcome.folders), outcome.rules)


def _left(tx: Tx, failed: dict[int | str, str]) -> tuple[list[Mail], int]:
    """The first of the folders and messages that stay as they are, and how many more there are."""
    names = [key for key in failed if isinstance(key, str)]
    ids = list(itertools.islice((key for key in failed if isinstance(key, int)), MOST_LISTED))
    headings = states.headings(tx, ids)
    left = [Mail("", "", FOLDER + name, 0, failed[name]) for name in names]
    left += [as_mail(headings.get(id), failed[id]) for id in ids]
    return left, len(failed) - len(left)


def as_mail(heading: Heading | None, note: str) -> Mail:
    if heading is None:
        return Mail("", "", "(no longer in the mirror)", 0, note)
    sender = Address(heading.sender_name, heading.sender_address)
    return Mail(heading.handle, str(sender), heading.subject, heading.date, note)
