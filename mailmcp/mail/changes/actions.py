"""Flagging and moving mail, and making, renaming and deleting folders. Nothing here deletes mail for good."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from mailmcp import handles
from mailmcp.errors import Conflict, Invalid, NotFound, Refused
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.changes.batches import BATCH, Batch, Changed, Plan, carry_out, digest_of, expected
from mailmcp.mail.changes.selection import Selection, to_flag, to_move
from mailmcp.mail.results import Result
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes import changes, snoozes, steps
from mailmcp.store.changes.guards import TRUSTED_ROLES
from mailmcp.store.changes.steps import FolderStep
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import folders, states
from mailmcp.store.mirror.folders import EMPTIED, ROLE_WORDS, Folder
from mailmcp.store.mirror.placements import State
from mailmcp.store.mirror.views import View
from mailmcp.store.worker import work
from mailmcp.worker import jobs


class MoveResult(Changed):
    state: Literal["awaiting_approval"] | None = Field(
        None, description="Too much to go to trash or junk unasked. list_changes shows the owner's decision."
    )
    approval_url: str | None = Field(None, description="Give this to the owner")
    note: str | None = None


class FolderChanged(Result):
    name: str
    change: str = Field(description="For undo_change.")


@needs(ORGANIZE)
async def flag_messages(
    caller: Caller,
    messages: Sequence[str] | None = None,
    mailbox: str | None = None,
    query: str | None = None,
    expect: int | None = None,
    read: bool | None = None,
    flagged: bool | None = None,
    add_labels: Sequence[str] | None = None,
    remove_labels: Sequence[str] | None = None,
) -> Changed:
    given = {"read": read, "flagged": flagged, "add_labels": add_labels, "remove_labels": remove_labels}
    args = {name: value for name, value in given.items() if value not in (None, [])}
    if not args:
        raise Invalid("Say what to change: `read`, `flagged`, `add_labels` or `remove_labels`.")
    selection = Selection(messages, mailbox, query, expect)
    flag = work.load(work.Flag, {"messages": [], **args})

    async def make_plan() -> Plan:
        selected = await selection.resolve(caller, to_flag)
        batches = [
            Batch(own, replace(flag, messages=some, expected=expected(some, now, selected.depends_on)))
            for own, now in selected.by_mailbox
            for some in in_batches(now, BATCH)
        ]
        return Plan(batches, selected.unknown, expect if query else None)

    return (await carry_out(caller, "flag", digest_of("flag", vars(selection), args), make_plan)).as_result()


@needs(ORGANIZE)
async def move_messages(
    caller: Caller,
    to: str,
    messages: Sequence[str] | None = None,
    mailbox: str | None = None,
    query: str | None = None,
    expect: int | None = None,
    from_folder: str | None = None,
) -> MoveResult:
    selection = Selection(messages, mailbox, query, expect)

    async def make_plan() -> Plan:
        await _check_same_account(caller, selection)
        selected = await selection.resolve(caller, to_move(to, from_folder))
        plan = Plan([], selected.unknown, expect if query else None)
        for own, now in selected.by_mailbox:
            target = await target_folder(caller, own, to)
            source = await caller.folder(own, from_folder) if from_folder else None
            every = await caller.db.look_up(folders.of, [own.id])
            for number, some in enumerate(in_batches(now, BATCH)):
                # Mail that is named and moved at once is followed to wherever it is. Other mail stays
                # where the owner files it while the call is on its way.
                fields = {*selected.depends_on, "folders"} if query or number else ()
                moving = {id: now[id] for id in some}
                plan.batches.append(move_batch(caller.view, own, every, moving, fields, target, source))
        return plan

    digest = digest_of("move", vars(selection), to, from_folder)
    outcome = await carry_out(caller, "move", digest, make_plan)
    result = MoveResult(**vars(outcome.as_result()))
    if outcome.held:
        pages = caller.installation.settings.public_url
        result.state = "awaiting_approval"
        result.approval_url = f"{pages}/changes/{result.change}" if pages else None
        result.note = None if pages else f"The owner must run `mailmcp changes approve {result.change}`."
    return result


async def _check_same_account(caller: Caller, selection: Selection) -> None:
    """Refuse a move whose `mailbox` names the destination, and not the account that holds the mail."""
    if len(caller.view.mailboxes) < 2 or not (selection.mailbox and selection.messages):
        return
    goal, given = caller.mailbox(selection.mailbox), [handles.tidy(each) for each in selection.messages]

    def holds_any(tx: Tx, view: View) -> bool:
        ids = [id for id, _ in states.locate(tx, view, given).values()]
        return bool(states.of(tx, view, ids) or states.of_threads(tx, view, given))

    is_there = await caller.db.read_eagerly(holds_any, caller.view.only(goal))
    if not is_there and await caller.db.read(holds_any, caller.view):
        raise _not_offered(f"That mail is not in {goal.address}.")


def _not_offered(cause: str) -> Invalid:
    return Invalid(
        f"{cause} Moving mail to another account is not offered, and nothing was changed.",
        agent="To move it within its own account, name a folder of that one and leave out `mailbox`. "
        "Otherwise forward it with create_draft, or ask the owner to move it in a mail program.",
    )


def move_batch(
    view: View,
    own: Mailbox,
    every: Collection[Folder],
    now: Mapping[int, State],
    fields: Collection[str],
    target: Folder,
    source: Folder | None = None,
) -> Batch:
    """The job that moves these messages, with what the guards need to know of it."""
    ids = list(now)
    move = work.Move(
        messages=ids,
        expected=expected(ids, now, fields),
        to=target.id,
        from_folder=source.id if source else None,
        within=None if view.folder_ids is None else sorted(view.folder_ids),
    )
    batch = Batch(own, move)
    if target.id in folders.emptied(every):
        batch.trashed = sum(set(state.folders) != {target.id} for state in now.values())
    if target.role in TRUSTED_ROLES:
        batch.into_trusted = {target.role: [id for id in ids if target.id not in now[id].folders]}
    return batch


async def target_folder(caller: Caller, own: Mailbox, typed: str) -> Folder:
    """The folder to move to. Archive, Junk and Trash are made on first use, as mail programs do."""
    try:
        found = await caller.folder(own, typed)
    except NotFound as missing:
        role = ROLE_WORDS.get(typed.strip().casefold())
        account = re.split("[/:]", typed)[0].strip()
        for other in caller.view.mailboxes:
            if other.id != own.id and account and not role and other.is_named(account):
                raise _not_offered(f"{other.address} is another account than {own.address}.") from None
        if role == "archive" and own.problem and not own.synced:
            raise NotFound(f"{own.address} shows no archive.", own.problem) from None
        # Until the first sync is through, the server may have one that is not listed yet.
        if not own.synced or caller.view.folder_ids is not None:
            raise
        if role not in ("archive", *EMPTIED):
            remedy = "Call list_folders for the names, or create_folder to make it."
            raise NotFound(missing.problem, agent=remedy) from None
        found = await own_folder(caller, own, role.title())
    if not found.mirrored:
        raise folders.left_out(found.name)
    if found.id in await caller.db.look_up(snoozes.folder_ids, own.id):
        raise Invalid(
            f"Mail in {found.name} needs a time to return, or it returns at once.",
            agent="Call snooze_messages.",
        )
    return found


async def own_folder(caller: Caller, own: Mailbox, name: str) -> Folder:
    """Makes a folder that mailmcp needs, such as the archive. That is no change of the caller's."""
    _check_may_change_folders(caller, own)
    return await caller.folder(own, (await jobs.ask(caller.db, own, work.CreateFolder(name=name)))["name"])


@needs(ORGANIZE)
async def create_folder(caller: Caller, name: str, mailbox: str | None = None) -> FolderChanged:
    own = caller.mailbox(mailbox)
    _check_may_change_folders(caller, own)
    plan = Plan([Batch(own, work.CreateFolder(name=_checked_name(name)))])

    async def make_plan() -> Plan:
        return plan

    outcome = await carry_out(caller, "folder", digest_of("create_folder", own.id, name), make_plan)
    return FolderChanged(name=outcome.name, change=outcome.change.handle)


@needs(ORGANIZE)
async def rename_folder(caller: Caller, name: str, to: str, mailbox: str | None = None) -> FolderChanged:
    return await _change_folder(caller, caller.mailbox(mailbox), name, _checked_name(to))


@needs(ORGANIZE)
async def delete_folder(caller: Caller, name: str, mailbox: str | None = None) -> FolderChanged:
    return await _change_folder(caller, caller.mailbox(mailbox), name, None)


async def _change_folder(caller: Caller, own: Mailbox, name: str, to: str | None) -> FolderChanged:
    """Renames a folder, or without `to` deletes it. The worker checks that against the server's own list."""
    _check_may_change_folders(caller, own)
    digest = digest_of("change_folder", own.id, name, to)
    every = [
        each for each in await caller.db.look_up(folders.of, [own.id]) if caller.view.sees_folder(each.id)
    ]

    def is_done(tx: Tx) -> bool:
        """Whether the call repeats one whose effect still stands."""
        step = _folder_step(tx, changes.begin(tx, caller.grant.id, "folder", digest).id, own)
        every = folders.of(tx, [own.id])
        if step is None or any(each.id != step.folder_id for each in folders.named(every, name)):
            return False
        return next((each.name for each in every if each.id == step.folder_id), None) == step.after

    repeats = await caller.db.read(is_done)
    if to and not (repeats or folders.named(every, name)) and (inside := folders.topmost_under(every, name)):
        return await _rename_parent(caller, own, inside, to, digest)

    async def make_plan() -> Plan:
        if repeats:
            return Plan()
        folder = await caller.folder(own, name)
        if to:
            return Plan([Batch(own, work.RenameFolder(folder=folder.id, name=folder.name, to=to))])
        return Plan([Batch(own, work.DeleteFolder(folder=folder.id, name=folder.name))])

    change = (await carry_out(caller, "folder", digest, make_plan)).change
    step = await caller.db.read(_folder_step, change.id, own)
    if to and repeats and not folders.named(every, to):
        return FolderChanged(name=to, change=change.handle)  # of a parent that holds only folders
    return FolderChanged(name=step.name if step else name, change=change.handle)


async def _rename_parent(
    caller: Caller, own: Mailbox, inside: list[tuple[Folder, str]], to: str, digest: str
) -> FolderChanged:
    """Renames a parent that holds only folders, and so is no folder itself, by renaming those inside it."""

    async def make_plan() -> Plan:
        renames = (work.RenameFolder(folder=f.id, name=f.name, to=to, parent=parent) for f, parent in inside)
        return Plan([Batch(own, each) for each in renames])

    outcome = await carry_out(caller, "folder", digest, make_plan)
    if outcome.failed:
        left = " ".join(f"{name}: {reason}" for name, reason in list(outcome.failed.items())[:5])
        raise Conflict(f"Only some of its folders were renamed, as {outcome.change.handle}. {left}")
    if not outcome.folders:
        raise NotFound(f"There is no folder {inside[0][1]!r}.", agent="Call list_folders.")
    return FolderChanged(name=to, change=outcome.change.handle)


def _folder_step(tx: Tx, change_id: int, own: Mailbox) -> FolderStep | None:
    taken = steps.of_changes(tx, [change_id], [own.id])
    return next((step for step in taken if isinstance(step, FolderStep)), None)


def _check_may_change_folders(caller: Caller, own: Mailbox) -> None:
    check_writable(own)
    if caller.view.folder_ids is not None:
        raise Refused(
            "This agent is limited to certain folders, so it cannot make, rename or delete one.",
            agent="Ask the owner.",
        )


def _checked_name(name: str) -> str:
    """A folder's new name, without space around it."""
    if not name.strip() or any(character < " " or character == "\x7f" for character in name):
        raise Invalid("A folder's name is one line of text, such as Receipts or Work/2026.")
    return name.strip()
