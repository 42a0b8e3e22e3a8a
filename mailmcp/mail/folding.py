"""Folds a message's quoted history, against the earlier messages of its thread that the caller can see."""

import asyncio

from mailmcp.mail.caller import Caller
from mailmcp.mime.message.content import Content
from mailmcp.mime.message.folding import Original, shown_length
from mailmcp.store.mirror import earlier
from mailmcp.store.mirror.messages import Message

FARTHEST = 100  # how many messages back the one that was answered is looked for
NEAREST = 3  # so many are compared whatever the headers say
MAX_ORIGINALS = 6
MAX_COMPARED = 2_000_000  # characters of all originals
_QUICK = 30_000  # characters that take less time to compare than a change of threads
_BATCH = 16


class Folding:
    """Folds the messages of one request, and loads each earlier message once."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._loaded: dict[int, Original] = {}

    async def shown_text(self, message: Message) -> str:
        content, text = message.content, message.content.text
        may_quote = "\n>" in text or ("\n" in text and bool(content.references or content.thread_index))
        originals = await self._originals(message) if may_quote else []
        if not originals:
            return text
        if len(text) + sum(len(each.content.text) for each in originals) <= _QUICK:
            return text[: shown_length(text, originals)]
        return text[: await asyncio.to_thread(shown_length, text, originals)]

    async def _originals(self, message: Message) -> list[Original]:
        """The messages that it may quote: its parent first, then those just before it."""
        db, references = self._caller.db, message.content.references
        ids = await db.look_up(earlier.ids, self._caller.view, message, FARTHEST)
        found: list[Original] = []
        for at, number in enumerate(ids):
            if at >= NEAREST and (not references or references[-1] in [o.content.message_id for o in found]):
                break
            if number not in self._loaded:
                batch = ids[at : at + _BATCH] if at >= NEAREST else ids[at:NEAREST]
                loaded = await (db.read if at >= NEAREST else db.look_up)(earlier.contents_of, batch)
                self._loaded = {id: Original(content) for id, content in loaded.items()} | self._loaded
            original = self._loaded.get(number)
            if not original or _is_copy(original.content, message):
                continue
            related = at < NEAREST or original.content.message_id in references
            if related and earlier.precedes(number, original.content, message):
                found.append(original)
        found.sort(key=lambda each: each.content.message_id not in references[-1:])
        while sum(len(each.content.text) for each in found) > MAX_COMPARED:
            found.pop()
        return found[:MAX_ORIGINALS]


def _is_copy(other: Content, message: Message) -> bool:
    """Whether it is the same mail, as Sent and a list each keep it."""
    return bool(other.message_id) and other.message_id == message.content.message_id
