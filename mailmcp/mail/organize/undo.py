"""Takes back a flag or a move: each message returns to its own earlier state, unless it changed since."""

import json
from collections import defaultdict

from mailmcp import handles
from mailmcp.errors import NotFound
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.organize.batches import BATCH, EMPTIED, Batch, Changed, Plan, carry_out
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.db.sql import in_batches
from mailmcp.store.history import changes
from mailmcp.store.history.changes import State, Step
from mailmcp.store.mirror import folders
from mailmcp.store.worker.jobs import Json
from mailmcp.worker import jobs


@needs(ORGANIZE)
async def undo_change(caller: Caller, change: str) -> Changed:
    steps = await caller.db.read(changes.steps, caller.grant.id, change)
    if steps is None:
        raise NotFound(
            "There is no such change. Pass the `change` that flag_messages or move_messages returned "
            "in the last 30 days."
        )
    plan = Plan()
    for mailbox in caller.view.mailboxes:
        if own := {key: step for key, step in steps.items() if step.mailbox_id == mailbox.id}:
            # The owner may have changed some a moment ago, in a folder that is only polled.
            await jobs.ask(caller.db, mailbox, "refresh", {})
            await _plan(caller, mailbox, own, plan)
    return await carry_out(caller, changes.UNDO + handles.tidy(change), plan)


async def _plan(caller: Caller, mailbox: Mailbox, steps: dict[int, Step], plan: Plan) -> None:
    states = await caller.db.read(changes.states, caller.view, list(steps))
    moves: list[int] = []
    flags: dict[str, list[int]] = defaultdict(list)
    for key, step in steps.items():
        now = states.get(key)
        if now is None and not step.after["folders"]:
            plan.failed[key] = "It went to a folder that is not mirrored. Only the owner can move it back."
        elif now is None:
            plan.failed[key] = "It is no longer in the mailbox."
        elif not step.moved:
            if args := flags_to_restore(step, now):
                flags[json.dumps(args)].append(key)
        elif set(now["folders"]) == set(step.after["folders"]):
            moves.append(key)
        elif set(now["folders"]) != set(step.before["folders"]):
            plan.failed[key] = "It was moved again since, and stays where it is."

    for same, ids in flags.items():
        for some in in_batches(ids, BATCH):
            plan.batches.append(Batch(mailbox, some, "flag", {"messages": some, **json.loads(same)}))
    emptied = {
        folder.id for folder in await caller.db.read(folders.of, [mailbox.id]) if folder.role in EMPTIED
    }
    for some in in_batches(moves, BATCH):
        places = {key: steps[key].before["folders"] for key in some}
        trashed = sum(emptied.issuperset(before) for before in places.values())
        plan.batches.append(Batch(mailbox, some, "restore", {"places": list(places.items())}, trashed))


def flags_to_restore(step: Step, now: State) -> Json:
    """Only what the step changed, and only where it still stands as the step left it."""
    before, after = step.before, step.after
    args: Json = {}
    if before["unread"] != after["unread"] == now["unread"]:
        args["read"] = not before["unread"]
    if before["flagged"] != after["flagged"] == now["flagged"]:
        args["flagged"] = before["flagged"]
    if removed := set(before["labels"]) - set(after["labels"]) - set(now["labels"]):
        args["add_labels"] = sorted(removed)
    if added := (set(after["labels"]) - set(before["labels"])) & set(now["labels"]):
        args["remove_labels"] = sorted(added)
    return args
