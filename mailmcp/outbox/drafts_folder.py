"""Keeps a copy of each draft in the Drafts folder, and takes it out before the mail goes.

Each job can be cut off after any command and run again.
"""

import asyncio
import time
from datetime import datetime

from mailmcp.errors import NO_PROBLEM, Conflict, Invalid, Problem, Refused
from mailmcp.outbox import composing, states
from mailmcp.remote.imap import Rejected
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.changes import changes, guards, steps
from mailmcp.store.changes.changes import Change
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import placements
from mailmcp.store.mirror.placements import State
from mailmcp.store.outbox import draft_bytes, drafts
from mailmcp.store.outbox.draft_content import digest
from mailmcp.store.outbox.drafts import Copy, Draft
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import CheckCopies, KeepCopy
from mailmcp.worker import large_mail
from mailmcp.worker.actions import move
from mailmcp.worker.actions.job_context import JobContext, Placed
from mailmcp.worker.jobs import Later, backoff
from mailmcp.worker.main_loop import Handlers
from mailmcp.worker.sync.folder_state import FolderState

# All that a job can raise besides a lost connection. Left uncaught, they would end it for good.
SETBACKS = (Rejected, Conflict, Invalid, Refused)
DETACHED = Problem(
    "The owner edited, sent or deleted its copy in the Drafts folder.",
    you="You edited, sent or deleted its copy in the Drafts folder.",
    agent=(
        "To go on from their version, call search_messages with in:drafts, then create_draft with mode adopt."
    ),
)
# A copy that we were removing when the connection broke, and that is gone this soon after, was removed
# by us. Later than that, the owner has had time to send it.
OURS_SECONDS = 120
_LEFT = "Its copy left the Drafts folder while the mail server was out of reach"
UNCLEAR = Problem(
    f"{_LEFT}, so the owner may have sent it.",
    you=f"{_LEFT}, so you may have sent it.",
    agent="Ask them, then call create_draft.",
)
NO_COPY = "It is saved and can be sent, but has no copy in the Drafts folder."
# A server's folder can look empty for a moment. For this long, a copy that is gone is looked for unasked.
LOOK_AGAIN_SECONDS = 3600
_STAYS = (
    "own version stays in the Drafts folder: moving it to the trash needs mail:organize, and room under "
    "the daily cap."
)
ORIGINAL_STAYS = Problem(f"The owner's {_STAYS}", you=f"Your {_STAYS}")


async def keep_copy(context: JobContext, job: Job[KeepCopy]) -> None:
    """Bring the Drafts folder in line with a draft, which may change again meanwhile."""

    def finish(tx: Tx, seen: Draft) -> bool:
        now = drafts.lock(tx, seen.handle)
        if now and (now.revision, now.state) != (seen.revision, seen.state):
            return False
        if now and now.copy_due:
            states.copy_done(tx, now)
        return True

    while draft := await context.leased.db.read(drafts.get, job.work.draft):
        try:
            await _align(context, draft)
        except SETBACKS:
            raise Later(backoff(job.attempts)) from None
        if await context.leased.write(finish, draft):
            recently_lost = (
                draft.lost_copy
                and draft.state == "detached"
                and time.time() < draft.updated + LOOK_AGAIN_SECONDS
            )
            if recently_lost and not job.work.once:
                raise Later(backoff(job.attempts))
            return


async def check_copies(context: JobContext, job: Job) -> None:
    """Find the drafts whose copy has left its place, and queue `keep_copy` for each."""
    copies = await context.leased.db.read(drafts.copies, context.leased.mailbox.id)
    folder = await context.folder("drafts")
    validity, present = 0, set()
    if folder:
        validity = (await context.open(folder)).validity
        present = await _present(context, [copy.uid for copy in copies.values() if copy.uid])
    for handle, copy in copies.items():
        if copy.validity != validity or copy.uid not in present:
            await context.leased.write(states.recheck_copy, handle)


async def _align(context: JobContext, draft: Draft) -> None:
    """Update the copy in Drafts to the draft's revision. Detach the draft if the owner changed the copy."""
    folder = await context.folder("drafts")
    if folder and draft.lost_copy and draft.state == "detached":
        found = await _locate(context, folder, draft.lost_copy)
        if found or await _was_edited(context, folder, draft.lost_copy):
            await context.leased.write(_reattach, draft.handle, found)
    if copy := draft.copy:
        found = await _locate(context, folder, copy) if folder else None
        if folder and found:
            if draft.wants_copy and copy.revision == draft.revision:
                await _store_copy(context, draft, found)
                return
            if not await _take_out(context, draft, folder, found):
                return
        elif copy.step == "placed":
            lost = None if folder and await _was_edited(context, folder, copy) else copy
            await context.leased.write(_detach, draft.handle, DETACHED, lost)
            return
        elif copy.step == "leaving" and time.time() > copy.since + OURS_SECONDS:
            await context.leased.write(_detach, draft.handle, UNCLEAR, None)
            return
        elif folder and not copy.owners and copy.validity == (await context.open(folder)).validity:
            await _erase(context, folder, copy)  # An earlier try may have got only halfway.
        await _store_copy(context, draft, None)
    if draft.wants_copy:
        async with large_mail.job_turn(draft.content.size):
            await _place(context, draft)


async def _locate(context: JobContext, folder: FolderState, copy: Copy) -> Copy | None:
    """The copy with the UID that it has now, unless it is gone or the owner has saved a later version."""
    validity = (await context.open(folder)).validity
    namesakes = await context.imap.find(copy.message_id) if copy.message_id else []
    uid = 0
    if copy.uid and copy.validity == validity:
        uid = copy.uid if copy.uid in namesakes or await _present(context, [copy.uid]) else 0
    if not uid:
        # A mail program may keep the Message-ID through an edit, or write none, so the bytes decide.
        candidates = await _present(context, namesakes if copy.message_id else await context.imap.uids())
        for candidate in sorted(candidates, reverse=True):
            fetched = (await context.imap.fetch([candidate], "BODY.PEEK[]")).get(candidate)
            if fetched and await asyncio.to_thread(digest, fetched.sections.get("", b"")) == copy.digest:
                uid = candidate
                break
    if not uid or uid < max(namesakes, default=0):
        return None
    return copy.model_copy(update={"step": "placed", "validity": validity, "uid": uid})


async def _was_edited(context: JobContext, folder: FolderState, copy: Copy) -> bool:
    """Whether the open folder has another version of a copy that `_locate` did not find."""
    namesakes = await context.imap.find(copy.message_id) if copy.message_id else []
    # The copy itself may have come back since.
    return bool(await _present(context, namesakes)) and not await _locate(context, folder, copy)


async def _present(context: JobContext, uids: list[int]) -> set[int]:
    """Those of the UIDs that the open folder has, and that are not marked deleted."""
    found = await context.imap.fetch(uids, "FLAGS")
    return {uid for uid, each in found.items() if "\\Deleted" not in (each.flags or ())}


async def _take_out(context: JobContext, draft: Draft, folder: FolderState, copy: Copy) -> bool:
    """Remove the copy from Drafts. Returns False if it is the owner's own, and has to stay."""
    if context.session.config.read_only:
        return True  # It became so after the draft was made. The copy stays, and the policy stops the mail.
    if copy.owners and not copy.may_trash:
        if not await context.leased.write(_may_trash, draft):
            await _store_copy(context, draft, None if draft.state == "cancelled" else copy, ORIGINAL_STAYS)
            return False
        await _record_change(context, draft, folder, copy.uid)
        copy = copy.model_copy(update={"may_trash": True})
    await _store_copy(context, draft, copy.model_copy(update={"step": "leaving", "since": time.time()}))
    try:
        if copy.owners:
            await _to_trash(context, folder, copy.uid)
        else:
            await _erase(context, folder, copy)
    except Rejected:
        await context.open(folder)
        if await _present(context, [copy.uid]):
            await _store_copy(context, draft, copy)
        raise
    return True


def _may_trash(tx: Tx, draft: Draft) -> bool:
    """Whether the owner's own message may go to the trash now. If the daily cap applies, it is counted."""
    # A mail that goes must leave Drafts.
    if draft.state == "queued":
        return True
    grant, mailbox = grants.live(tx, draft.grant_id), mailboxes.get(tx, draft.mailbox_id)
    if grant is None or mailbox is None or grants.ORGANIZE not in grant.scopes:
        return False
    try:
        guards.spend_trash(tx, mailbox)
    except Refused:
        return False
    return True


async def _record_change(context: JobContext, draft: Draft, folder: FolderState, uid: int) -> None:
    """Record the coming move to the trash as a change of the draft's agent, for the owner to see and undo."""
    trash = await required_folder(context, "trash")
    for message_id, placed in (await _placements(context, folder, uid)).items():
        step = move.step(context, message_id, State.of(placed).folders, [trash.id] if trash.mirrored else [])
        await context.leased.write(changes.record, Change(draft.grant_id, "move"), draft.mailbox_id, step)


async def _placements(context: JobContext, folder: FolderState, uid: int) -> Placed:
    """Every placement of the message that has this UID. On Gmail it is in All Mail too."""
    found = await context.leased.db.read(placements.of_uids, folder.id, [uid])
    return await context.placed([each.message_id for each in found.values()])


async def _erase(context: JobContext, folder: FolderState, copy: Copy) -> None:
    """Remove a copy that we wrote from the server for good."""
    trash = await context.folder("trash") if context.provider.erases_only_from_trash else None
    if not trash:
        await context.remove(folder, [copy.uid])
        return
    await _to_trash(context, folder, copy.uid)
    await context.remove(trash, await context.find(trash, copy.message_id))


async def _to_trash(context: JobContext, folder: FolderState, uid: int) -> None:
    trash = await required_folder(context, "trash")
    placed = await _placements(context, folder, uid)
    await context.open(folder)
    await context.session.before_writing()
    began = time.time()
    await context.imap.move([uid], trash.name)
    await context.sync(trash)
    await context.leased.write(steps.forget_seen, placed, began)
    for source, group in context.by_folder(each for own in placed.values() for each in own):
        await context.settle(source, group)


async def _place(context: JobContext, draft: Draft) -> None:
    """Append the draft's copy. If the server will not take it, the draft goes on without one."""
    content = draft.content
    data = await context.leased.db.read(draft_bytes.to_compose, draft)
    if not composing.has_files(content, data):
        return  # It has changed again.
    # Not the id of the mail that will go: Gmail would take the two for one message.
    message_id = content.new_message_id(draft.mailbox_id)
    date = datetime.fromtimestamp(draft.updated, await context.leased.zone())
    raw = await asyncio.to_thread(composing.compose, content, data, message_id, date)
    del data
    key = await asyncio.to_thread(digest, raw)
    copy = Copy(step="placing", revision=draft.revision, message_id=message_id, digest=key)
    await _store_copy(context, draft, copy)
    try:
        folder = await required_folder(context, "drafts")
        uid = await context.append(folder, raw, ["\\Draft", "\\Seen"])
    except (Rejected, Refused) as error:
        await _store_copy(context, draft, None, Problem.of(NO_COPY, error.problem))
        return
    validity = (await context.open(folder)).validity
    uid = uid or max(await context.imap.find(message_id), default=0)
    await _store_copy(
        context, draft, copy.model_copy(update={"step": "placed", "validity": validity, "uid": uid})
    )


async def required_folder(context: JobContext, role: str) -> FolderState:
    """The folder with this role, created if the server has none."""
    if folder := await context.folder(role, create=True):
        return folder
    raise Rejected(f"The server has no {role} folder, and did not make one.")


async def _store_copy(
    context: JobContext, draft: Draft, copy: Copy | None, remark: Problem = NO_PROBLEM
) -> None:
    """Record where the copy is. `remark` is added to the problem of a draft that is not on its way."""

    def store(tx: Tx) -> None:
        if now := drafts.lock(tx, draft.handle):
            fits = now.revision == draft.revision and now.state in (*drafts.RESTING, "cancelled")
            is_new = fits and remark.why not in now.problem.why
            problem = Problem.of(now.problem, remark) if is_new else now.problem
            drafts.save(tx, now, copy=copy, problem=problem)

    await context.leased.write(store)


def _detach(tx: Tx, handle: str, problem: Problem, lost: Copy | None) -> None:
    if (draft := drafts.lock(tx, handle)) and draft.state in drafts.OPEN:
        states.move(tx, draft, "detach", problem, copy=None, lost_copy=lost)
    elif draft:
        drafts.save(tx, draft, copy=None)


def _reattach(tx: Tx, handle: str, copy: Copy | None) -> None:
    """Make a detached draft a draft again. With no copy, or one that was adopted since, stop looking."""
    if (draft := drafts.lock(tx, handle)) and draft.state == "detached":
        if copy and not drafts.holding(tx, draft.mailbox_id, copy.digest):
            states.move(tx, draft, "reattach", copy=copy, lost_copy=None, **states.UNSUBMITTED)
        else:
            drafts.save(tx, draft, lost_copy=None)


HANDLERS: Handlers = {CheckCopies: check_copies, KeepCopy: keep_copy}
