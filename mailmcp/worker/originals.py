"""Whole messages, fetched on demand for their attachments: the caller's end, and the worker's job."""

from mailmcp.errors import Invalid, NotFound, Unavailable
from mailmcp.remote.imap import Fetched
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.database import Database
from mailmcp.store.mirror import originals
from mailmcp.store.worker.jobs import Job
from mailmcp.worker import jobs
from mailmcp.worker.imap.job_context import JobContext, Renumbered

MAX_BYTES = 80 * 2**20  # as sent, so files of about 58 MB


async def fetch(db: Database, mailbox: Mailbox, message_id: int) -> bytes:
    """The exact bytes of a message that the caller is known to be allowed to read."""
    if (raw := await db.read(originals.get, message_id)) is None:
        await jobs.ask(db, mailbox, "fetch", {"message": message_id})
        raw = await db.read(originals.get, message_id)
    if raw is None:
        raise Unavailable("Too many large messages are being fetched at once. Try again.")
    return raw


async def download(context: JobContext, job: Job) -> None:
    message_id = job.args["message"]
    placed = (await context.locate([message_id]))[message_id]
    if not placed:
        raise NotFound("That message is no longer on the mail server. Call search_messages.")
    placement = max(placed, key=lambda each: each.uid)
    if (uid := placement.uid) < 0:
        raise Renumbered
    await context.open(context.session.folders[placement.folder_id])

    async def ask_for(items: str) -> Fetched:
        return (await context.imap.fetch([uid], items)).get(uid, Fetched(uid))

    if ((await ask_for("RFC822.SIZE")).size or 0) > MAX_BYTES:
        raise Invalid(
            f"That message is over {MAX_BYTES // 2**20} MB, too large to fetch. Use a mail program."
        )
    if not (raw := (await ask_for("BODY.PEEK[]")).sections.get("")):
        raise NotFound("The mail server did not give that message. Try again later.")
    await context.leased.write(originals.put, message_id, raw)
