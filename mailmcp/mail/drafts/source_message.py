"""Fetches what a draft takes from the message that it starts from. replies.py decides what that is."""

import asyncio
from datetime import datetime

from mailmcp.errors import Invalid
from mailmcp.mail.caller import Caller
from mailmcp.mail.drafts import replies
from mailmcp.mail.drafts.attaching import FileCollector
from mailmcp.mail.drafts.replies import Fields
from mailmcp.mail.reading import THREAD_PAGE
from mailmcp.mime.message.reader import read_message
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.mirror import folders, messages
from mailmcp.store.mirror.messages import Message
from mailmcp.store.outbox.draft_content import digest
from mailmcp.store.outbox.drafts import Copy


async def fields_from(
    caller: Caller, own: Mailbox, parent: Message, mode: str, collector: FileCollector
) -> Fields:
    content = parent.content
    # The mirror may lack the text, or hold only the start of a long one.
    if not parent.version or any(warning.code == "over_limit" for warning in content.warnings):
        content = await asyncio.to_thread(read_message, await collector.original(parent))
    fields = replies.signed_by(replies.written_to(own.config.identities, content))
    fields["source"] = parent.mailbox_id
    when = (
        f"{datetime.fromtimestamp(parent.date, caller.installation.settings.zone):%a, %d %b %Y at %H:%M %z}"
    )
    if mode == "forward":
        return fields | replies.forward(content, when) | {"files": await collector.all_of(parent, content)}
    if mode == "adopt":
        fields |= replies.adopt(content) | {"files": await collector.all_of(parent, content)}
        return fields | {"answers": await _answered(caller, parent, fields["in_reply_to"])}
    mine = [*own.config.identities, *caller.mailbox_by_id(parent.mailbox_id).config.identities]
    return fields | replies.reply(content, when, mine, to_all=mode == "reply_all") | {"answers": parent.id}


async def owners_copy(caller: Caller, own: Mailbox, message: Message, collector: FileCollector) -> Copy:
    """The owner's message as the copy of the draft that adopts it."""
    every = await caller.db.read(folders.of, [own.id])
    names = {folder.name for folder in every if folder.role == "drafts"}
    if message.mailbox_id != own.id or names.isdisjoint(message.folders):
        raise Invalid(
            f"Only a message in the Drafts folder of {own.address} can be adopted. "
            "Call search_messages with the query in:drafts."
        )
    key = await asyncio.to_thread(digest, await collector.original(message))
    return Copy(step="placed", revision=1, message_id=message.content.message_id, digest=key, owners=True)


async def _answered(caller: Caller, message: Message, message_id: str) -> int | None:
    """The message that the owner's draft replies to, if it is among the latest of its thread."""
    ids = await caller.db.read(messages.thread_ids, caller.view, message.thread) if message_id else []
    latest = await caller.db.read(messages.by_ids, caller.view, ids[:THREAD_PAGE])
    return next((each.id for each in latest if each.content.message_id == message_id), None)
