"""What the tests of drafts and sending do again and again."""

import email
import email.policy
from contextlib import suppress
from email.message import EmailMessage

from sqlalchemy import select, update

from mailmcp.admin import outbox
from mailmcp.outbox import approval
from mailmcp.store.accounts import mailboxes
from mailmcp.store.tables.core import jobs
from mailmcp.store.tables.outbox import drafts
from tests.waiting import eventually


async def write(agent, **fields):
    return await agent.create_draft(**{"to": ["ann@example.org"], "subject": "Hello", "body": "Hi."} | fields)


async def send(agent, draft, **arguments):
    return await agent.send_draft(draft=draft["draft"], revision=draft["revision"], **arguments)


async def edit(agent, draft, **fields):
    return await agent.update_draft(draft=draft["draft"], revision=draft["revision"], **fields)


async def approve(world, draft):
    shown = await outbox.show(world.owner, draft["draft"])
    return await approval.approve(world.installation, draft["draft"], shown.code)


async def configure(world, mailbox, **changes):
    await world.db.write(mailboxes.edit, mailbox.id, mailbox.config.model_copy(update=changes))


class NotNow(Exception):
    """Raised to roll back the transaction of `pass_time`, which then tries again."""


async def pass_time(world, seconds):
    """Moves every stored time of the outbox back."""

    def move_back(tx):
        times = ("due", "send_at", "submitted", "started", "updated")
        tx.execute(update(drafts).values({name: drafts.c[name] - seconds for name in times}))
        tx.execute(update(jobs).values(run_at=jobs.c.run_at - seconds))
        # A delivery that has decided to wait, and has not yet stored until when, would miss the jump.
        deciding = drafts.c.job == jobs.c.id, jobs.c.state == "running", drafts.c.state != "sending"
        if tx.scalar(select(jobs.c.id).where(*deciding)):
            raise NotNow

    async def moved():
        with suppress(NotNow):
            await world.db.write(move_back)
            return True

    await eventually(moved)


def mails(account, folder):
    return [
        email.message_from_bytes(raw, policy=email.policy.default)
        for raw in account.messages(folder).values()
    ]


def text(message):
    return message.get_body(["plain"]).get_content().replace("\r\n", "\n")


def files(message):
    return {part.get_filename(): part.get_payload(decode=True) for part in message.iter_attachments()}


def with_files(subject, attached, body="See the files.", **headers):
    message = EmailMessage(policy=email.policy.SMTP)
    usual = {
        "from": "Ann <ann@example.org>",
        "to": "me@example.com",
        "message_id": f"<{len(subject)}@example.org>",
    }
    for name, value in (usual | headers | {"subject": subject}).items():
        if value:
            message[name.replace("_", "-")] = value
    message.set_content(body)
    for name, data in attached.items():
        message.add_attachment(data, "application", "pdf", filename=name)
    return message.as_bytes()
