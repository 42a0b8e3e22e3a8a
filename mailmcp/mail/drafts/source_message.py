"""Fetches what a draft takes from the message that it starts from. replies.py decides what that is."""

import asyncio
import time
from datetime import datetime

from mailmcp.errors import MailError
from mailmcp.mail.caller import Caller
from mailmcp.mail.drafts import replies
from mailmcp.mail.drafts.attaching import FileCollector
from mailmcp.mime.compose import quoted_html, thread_index
from mailmcp.mime.compose.quoted_html import Quote
from mailmcp.mime.message.content import Content, File, Notice
from mailmcp.mime.message.reader import read_message
from mailmcp.outbox.edits import Fields
from mailmcp.parsers import runner
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.mirror.messages import Message

# How long a draft waits for the original's HTML before it quotes the mirrored text.
HTML_SECONDS = 10.0
DOWN_SECONDS = 1.0  # while the provider is known to be down, when only a cached original can come

TEXT_ONLY = Notice(
    "quoted_as_text",
    "The original's HTML is not available just now, so its text is quoted without layout or pictures.",
)
CUT = Notice(
    "over_limit", "The original is too large to quote whole. To pass all of it on, attach {message}."
)


async def whole_content(message: Message, collector: FileCollector) -> Content:
    """The message's content. The mirror may lack the text, or hold only the start of a long one."""
    if message.version and not _is_cut(message.content):
        return message.content
    return await runner.messages.run(read_message, await collector.original(message))


async def reply_or_forward(
    caller: Caller, own: Mailbox, parent: Message, mode: str, collector: FileCollector
) -> tuple[Fields, list[Notice]]:
    """The fields that the mode fills in, and what the agent should know about them."""
    content = await whole_content(parent, collector)
    forward = mode == "forward"
    caller.shown.add(parent.handle, "forwarded" if forward else "quoted")
    files = await collector.all_of(parent, content) if forward else []
    warnings = [CUT] if forward and _is_cut(content) else []
    try:
        quote = await _quote(caller, parent, content, collector, forward)
    except (MailError, TimeoutError):
        quote = None
        warnings.append(TEXT_ONLY)

    zone = caller.zone
    when = f"{datetime.fromtimestamp(parent.date, zone):%a, %d %b %Y at %H:%M %z}"
    fields = replies.signed_by(replies.written_to(own.config.identities, content))
    fields["source"] = parent.mailbox_id
    fields["thread_index"] = thread_index.extended(content.thread_index, time.time())
    if forward:
        fields |= replies.forward(content)
        fields["quoted"], html = replies.forwarded_body(content, when, quote)
    else:
        mine = [*own.config.identities, *caller.mailbox_by_id(parent.mailbox_id).config.identities]
        fields |= replies.reply(content, mine, to_all=mode == "reply_all") | {"answers": parent.id}
        fields["quoted"], html = replies.quoted_body(content, when, quote)
    if quote and html:
        fields["quoted_html"] = await collector.add(
            File("quoted.html", "text/html", html.encode()), counted=False
        )
        # A forward lists its pictures among its files, so that the agent can leave one out.
        ids = {picture.part: picture.content_id for picture in quote.pictures}
        unlisted = ids.keys() - {file.part for file in files}
        pictures = [await collector.part(parent, part) for part in ids if part in unlisted]
        files, fields["pictures"] = (
            [file.model_copy(update={"content_id": ids.get(file.part, "")}) for file in each]
            for each in (files, pictures)
        )
    return fields | {"files": files}, warnings


async def _quote(
    caller: Caller, parent: Message, content: Content, collector: FileCollector, forward: bool
) -> Quote | None:
    """The original's cleaned HTML, or None if it has none. Raises if that cannot be had in time."""
    if content.plain_only:
        return None
    down = caller.mailbox_by_id(parent.mailbox_id).state in ("unreachable", "needs_sign_in")
    async with asyncio.timeout(DOWN_SECONDS if down else HTML_SECONDS):
        raw = await collector.original(parent)
    # The parser would hold a second copy of the large files.
    raw = await asyncio.to_thread(quoted_html.without_large_files, raw)
    return await runner.messages.run(quoted_html.quote, raw, forward)


def _is_cut(content: Content) -> bool:
    return any(warning.code == "over_limit" for warning in content.warnings)
