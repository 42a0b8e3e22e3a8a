"""`snooze_messages`: moves mail to a folder, from which the worker brings it back."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from mailmcp.errors import Invalid, NotFound, Refused
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.changes import actions
from mailmcp.mail.changes.batches import BATCH, Batch, Changed, Plan, carry_out, digest_of
from mailmcp.mail.changes.selection import Members, Selection, filed_in, received
from mailmcp.outbox.submission import FURTHEST_SECONDS
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes import snoozes
from mailmcp.store.changes.guards import TRUSTED_ROLES
from mailmcp.store.changes.snoozes import FOLDER_NAMES
from mailmcp.store.db.sql import in_batches
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.placements import State
from mailmcp.store.worker.work import Snooze
from mailmcp.when import dates

MORNING = 8  # the hour at which mail returns, if only a day is given
OWN_MAIL = "Drafts and the mail in Sent are not snoozed."


class Snoozed(Changed):
    until: str


@needs(ORGANIZE)
async def snooze_messages(
    caller: Caller,
    until: str,
    messages: Sequence[str] | None = None,
    mailbox: str | None = None,
    query: str | None = None,
    expect: int | None = None,
) -> Snoozed:
    selection, when = Selection(messages, mailbox, query, expect), _moment(caller, until)

    async def make_plan() -> Plan:
        selected = await selection.resolve(caller, _of_thread)
        plan = Plan([], selected.unknown, expect if query else None)
        for own, now in selected.by_mailbox:
            every = await caller.db.look_up(folders.of, [own.id])
            written = {each.id for each in every if each.role in TRUSTED_ROLES}
            plan.failed |= {id: OWN_MAIL for id in now if filed_in(now[id], every) <= written}
            if meant := {id: state for id, state in now.items() if id not in plan.failed}:
                plan.batches += await _batches(
                    caller, own, meant, selected.depends_on if query else None, when
                )
        return plan

    outcome = await carry_out(caller, "snooze", digest_of("snooze", vars(selection), until), make_plan)
    return Snoozed(**dict(outcome.as_result()), until=when)


def _moment(caller: Caller, typed: str) -> str:
    at, now = dates.moment(typed, caller.zone, future=True, hour=MORNING).timestamp(), time.time()
    if not now < at < now + FURTHEST_SECONDS:
        raise Invalid(
            f"`until` reads as {typed.strip()!r}, which is not within the next year. Now it is "
            f"{caller.time(now)}. Give another time."
        )
    return caller.time(at)


def _of_thread(members: Members, every: Collection[Folder]) -> list[int]:
    """Choose a thread's messages to snooze: those in the inbox or already snoozed, if there are any."""
    waiting = [each for each in every if each.role == "inbox"] + snoozes.with_our_name(every)
    return received(members, every, {each.id for each in waiting})


async def _batches(
    caller: Caller, own: Mailbox, now: dict[int, State], depends_on: Collection[str] | None, until: str
) -> list[Batch]:
    """The jobs for one mailbox. `depends_on` is None unless a query chose the messages."""
    target = await _folder(caller, own)
    every = await caller.db.look_up(folders.of, [own.id])
    inbox = next(each for each in every if each.role == "inbox")
    earlier = await caller.db.read(snoozes.of_messages, now)
    # A copy elsewhere stays where it is, or it would come back as a second one in the inbox.
    groups: dict[Folder | None, list[int]] = {inbox: [], target: [], None: []}
    for id, state in now.items():
        groups[next((each for each in (inbox, target) if each.id in state.folders), None)].append(id)
    found: list[Batch] = []
    for source, ids in groups.items():
        for some in in_batches(ids, BATCH):
            fields = {*(depends_on or ()), "folders"} if depends_on is not None or found else ()
            batch = actions.move_batch(
                caller.view, own, every, {id: now[id] for id in some}, fields, target, source
            )
            times = {id: caller.time(earlier[id].until) for id in some if id in earlier}
            batch.work = Snooze(**vars(batch.work), until=until, earlier=times, after_event=own.last_change)
            found.append(batch)
    return found


async def _folder(caller: Caller, own: Mailbox) -> Folder:
    """The folder that snoozed mail waits in, which is made on first use."""
    check_writable(own)
    every = await caller.db.look_up(folders.of, [own.id])
    ours, named = await caller.db.look_up(snoozes.folder_ids, own.id), snoozes.with_our_name(every)
    # Only an empty folder will do: mail already in it would be taken for snoozed mail with no time.
    empty = [each for each in named if not (each.role or each.messages or each.on_server)]
    found = ([each for each in named if each.id in ours] or empty)[-1:]
    if caller.view.folder_ids is not None:
        needed = found + [each for each in every if each.role == "inbox"]
        if not (found and all(caller.view.sees_folder(each.id) for each in needed)):
            raise Refused(
                "This agent is limited to certain folders. To snooze, it needs the inbox and a folder "
                f"named {FOLDER_NAMES[0]}.",
                agent="Ask the owner.",
            )
    folder = found[0] if found else await _create(caller, own, every)
    if not folder.mirrored:
        raise Refused(
            f"{folder.name} is left out of the mirror, so no mail could return from it.",
            agent="Tell the owner.",
        )
    return folder


async def _create(caller: Caller, own: Mailbox, every: list[Folder]) -> Folder:
    free = [name for name in FOLDER_NAMES if not folders.named(every, name)]
    if not free:
        raise Refused(
            f"Snoozing needs a folder of its own, and both {' and '.join(FOLDER_NAMES)} hold other mail.",
            agent="Ask the owner to rename one.",
        )
    for name in free[:-1]:
        with suppress(Refused, NotFound):
            return await actions.own_folder(caller, own, name)
    return await actions.own_folder(caller, own, free[-1])
