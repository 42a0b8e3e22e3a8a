"""Files a sent mail in the Sent folder. The job can be cut off after any command and run again.

A provider may file the mail itself, a moment after it took it. The first mail waits for that, and shows
whether later ones must. If the provider's copy does not come, we file one. If a second comes after all,
from the provider or from a replica that froze while filing, the one that we filed is removed.
"""

from mailmcp.errors import NO_PROBLEM, Problem
from mailmcp.mime.compose.serialize import with_message_id
from mailmcp.outbox.drafts_folder import SETBACKS, required_folder
from mailmcp.store.accounts import mailboxes
from mailmcp.store.db.sql import Tx
from mailmcp.store.outbox import draft_bytes, drafts, sent_copies
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import DropCopy, FileSent
from mailmcp.worker import large_mail
from mailmcp.worker.actions.job_context import JobContext
from mailmcp.worker.jobs import Later, backoff
from mailmcp.worker.main_loop import Handlers

# How long to wait for the provider's copy, by whether it has been seen to make one.
WAIT_SECONDS = {None: 10.0, True: 120.0, False: 0.0}


async def file_sent(context: JobContext, job: Job[FileSent]) -> None:
    filed = None

    def conclude(tx: Tx, problem: Problem) -> None:
        if now := drafts.lock(tx, job.work.draft):
            now = drafts.save(
                tx, now, problem=problem, unfiled=bool(problem), sent_copy=filed or now.sent_copy
            )
            sent_copies.check(tx, now)
            if not problem:
                draft_bytes.drop_frozen(tx, now.id)

    draft = await context.leased.db.read(drafts.get, job.work.draft)
    mailbox = await context.leased.db.read(mailboxes.get, job.mailbox_id)
    if draft is None or mailbox is None:
        return
    smtp = mailbox.config.smtp
    files = mailbox.config.seen_filing.get(smtp)
    try:
        folder = await required_folder(context, "sent")
        # Also where the provider files nothing: an earlier try may have lost only its reply.
        if await context.find(folder, draft.message_id):
            if files is None:
                await context.leased.write(mailboxes.note_filing, mailbox.id, smtp, True)
            await context.sync(folder)
        else:
            if files is not False:
                left = draft.updated + WAIT_SECONDS[files] - await context.leased.db.read(drafts.now)
                if left > 0:
                    raise Later(min(left, backoff(job.attempts)))
                await context.leased.write(mailboxes.note_filing, mailbox.id, smtp, False)
            async with large_mail.job_turn(draft.size):
                if raw := await context.leased.db.read(draft_bytes.frozen, draft.id):
                    uid = await context.append(folder, with_message_id(raw, draft.message_id), ["\\Seen"])
                    # Without UIDPLUS, a copy is known to be ours only while it is the only one.
                    uids = [uid] if uid else await context.find(folder, draft.message_id)
                    filed = [folder.id, folder.validity, *uids] if len(uids) == 1 else None
    except SETBACKS as error:
        await context.leased.write(
            conclude, Problem.of("It was sent, and is not in the Sent folder yet.", error.problem)
        )
        raise Later(backoff(job.attempts)) from None
    await context.leased.write(conclude, NO_PROBLEM)


async def drop_copy(context: JobContext, job: Job[DropCopy]) -> None:
    """Remove the copy that we filed, if the server still has the other, which takes over its flags."""
    draft = await context.leased.db.read(drafts.get, job.work.draft)
    both = await context.leased.db.read(sent_copies.doubled, draft) if draft else None
    if not both or not (folder := context.session.folders.get(both[0].folder_id)):
        return
    ours, other = both
    await context.open(folder)
    if len(marks := await context.check(folder, both)) == len(both):
        await context.session.before_writing()
        flags, labels = marks[ours.uid].flags.split(), marks[ours.uid].labels.splitlines()
        if flags or labels:
            await context.provider.store({other.uid: other}, flags, labels, add=True)
            await context.check(folder, [other])
        await context.remove(folder, [ours.uid])


HANDLERS: Handlers = {DropCopy: drop_copy, FileSent: file_sent}
