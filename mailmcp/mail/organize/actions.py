"""Flagging and moving mail, and making folders. Nothing here deletes mail for good."""

from collections.abc import Sequence
from dataclasses import dataclass

from mailmcp import handles
from mailmcp.errors import Conflict, Invalid, NotFound, Refused
from mailmcp.mail import search
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.organize.batches import BATCH, EMPTIED, Batch, Changed, Plan, carry_out, digest_of
from mailmcp.mail.results import Result
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.db.sql import in_batches
from mailmcp.store.history import changes
from mailmcp.store.mirror.folders import ROLE_WORDS, Folder
from mailmcp.worker import jobs

MOST_HANDLES = 5000
MOST_MATCHES = 100_000
NO_SUCH_MESSAGE = "There is no such message. Call search_messages, and pass a `message` from its results."


class Created(Result):
    name: str


@dataclass(frozen=True)
class Selection:
    """`messages`, or `query` with `expect`."""

    messages: Sequence[str] | None
    mailbox: str | None
    query: str | None
    expect: int | None

    async def resolve(self, caller: Caller, plan: Plan) -> list[tuple[Mailbox, list[int]]]:
        if bool(self.messages) == bool(self.query):
            raise Invalid("Pass either `messages`, or `query` with `expect`: the total from count_messages.")
        plan.expect = self.expect if self.query else None
        return await (self._by_handle(caller, plan) if self.messages else self._by_query(caller))

    async def _by_handle(self, caller: Caller, plan: Plan) -> list[tuple[Mailbox, list[int]]]:
        view = caller.within(self.mailbox)
        typed = {handle: handles.tidy(handle) for handle in self.messages or ()}
        found = await caller.db.read(changes.locate, view, list(typed.values()))
        if not found:
            raise NotFound(NO_SUCH_MESSAGE)
        plan.failed |= {handle[:40]: NO_SUCH_MESSAGE for handle, tidy in typed.items() if tidy not in found}
        groups = [
            (box, [each for each, owner in found.values() if owner == box.id]) for box in view.mailboxes
        ]
        return [(mailbox, ids) for mailbox, ids in groups if ids]

    async def _by_query(self, caller: Caller) -> list[tuple[Mailbox, list[int]]]:
        if self.expect is None:
            raise Invalid("With `query`, pass `expect`: the total that count_messages gives for it.")
        mailbox = caller.mailbox(self.mailbox)
        ids = await search.matching(caller, mailbox, self.query or "", self.expect + 1)
        if len(ids) > self.expect:
            raise Conflict(
                f"More than {self.expect} messages match, so nothing was changed. "
                "Call count_messages with this query, and pass its total as `expect`."
            )
        return [(mailbox, ids)]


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
    selection, plan = Selection(messages, mailbox, query, expect), Plan()
    for own, ids in await selection.resolve(caller, plan):
        plan.batches += [
            Batch(own, some, "flag", {"messages": some, **args}) for some in in_batches(ids, BATCH)
        ]
    return await carry_out(caller, digest_of("flag", vars(selection), args), plan)


@needs(ORGANIZE)
async def move_messages(
    caller: Caller,
    to: str,
    messages: Sequence[str] | None = None,
    mailbox: str | None = None,
    query: str | None = None,
    expect: int | None = None,
    from_folder: str | None = None,
) -> Changed:
    selection, plan = Selection(messages, mailbox, query, expect), Plan()
    for own, ids in await selection.resolve(caller, plan):
        target = await _target(caller, own, to)
        args: dict[str, object] = {"to": target.id}
        if from_folder:
            args["from_folder"] = (await caller.folder(own, from_folder)).id
        if caller.view.folder_ids is not None:
            args["within"] = sorted(caller.view.folder_ids)
        now = await caller.db.read(changes.states, caller.view, ids) if target.role in EMPTIED else {}
        for some in in_batches(ids, BATCH):
            trashed = sum(each in now and set(now[each]["folders"]) != {target.id} for each in some)
            plan.batches.append(Batch(own, some, "move", {"messages": some, **args}, trashed))
    return await carry_out(caller, digest_of("move", vars(selection), to, from_folder), plan)


async def _target(caller: Caller, own: Mailbox, typed: str) -> Folder:
    """Many servers start without these folders, and mail programs make them on first use."""
    try:
        return await caller.folder(own, typed)
    except NotFound:
        role = ROLE_WORDS.get(typed.strip().casefold())
        # Until the first sync is through, the server may have one that is not listed yet.
        if role not in ("archive", *EMPTIED) or not own.synced or caller.view.folder_ids is not None:
            raise
    return await caller.folder(own, (await create_folder(caller, role.title(), own.handle)).name)


@needs(ORGANIZE)
async def create_folder(caller: Caller, name: str, mailbox: str | None = None) -> Created:
    own = caller.mailbox(mailbox)
    check_writable(own)
    if caller.view.folder_ids is not None:
        raise Refused("This token is limited to certain folders, so it cannot make one. Ask the owner.")
    if not name.strip() or any(character < " " or character == "\x7f" for character in name):
        raise Invalid("A folder's name is one line of text, such as Receipts or Work/2026.")
    return Created(name=await jobs.ask(caller.db, own, "create_folder", {"name": name.strip()}))
