"""The ids by which a message joins a thread: its own and its parents'. No SQL."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass

from mailmcp.mime.message.content import Content
from mailmcp.mime.message.headers import decode_base64
from mailmcp.store.accounts.own_addresses import is_own

MAX_PARENTS = 20  # the nearest; the root counts as well

# A Thread-Index is this many bytes for the conversation, and five more for each reply (MS-OXOMSG 2.2.1.3).
_CONVERSATION = 22
# What programs write where they have no id: a bare word or a tiny number, or their language's nothing.
_PLACEHOLDER = re.compile(r"<(?:[^\d@]{0,15}|-?\d{1,2}|(?:null|nil|none|undefined|unknown)?@.*)>", re.I)


@dataclass(frozen=True)
class Links:
    own: frozenset[int]
    parents: frozenset[int] = frozenset()
    author: str = ""  # whose ids `own` are; empty for list mail, whose From the list may have rewritten
    sender: str = ""
    recipients: frozenset[str] = frozenset()

    def keys(self, shared: Collection[int], me: Collection[str]) -> set[int]:
        """The keys that put it in a thread. An id in `shared` joins only mail to and from one person."""
        others = [each for each in self.recipients if is_own(self.sender, me) and not is_own(each, me)]
        people = others or [self.author or self.sender]
        named = self.own | self.parents
        return {key for key in named if key not in shared} | {
            key_of(f"{key} {person}") for key in named if key in shared for person in people
        }


def links(content: Content, provider_thread: str = "") -> Links:
    """The provider's thread id where there is one, else the ids in the headers."""
    if provider_thread:
        return Links(frozenset([key_of(provider_thread)]))
    own = {content.message_id} - {""}
    parents = {*content.references[:1], *content.references[-MAX_PARENTS:]}
    placeholders = set(filter(_PLACEHOLDER.fullmatch, own | parents))
    index = decode_base64(content.thread_index.encode())[0]
    if len(index) >= _CONVERSATION:
        (own if len(index) == _CONVERSATION else parents).add(index[:_CONVERSATION].hex())
    sender = content.sender.address.lower() if content.sender else ""
    # A contact form has one From for all who write through it.
    author = content.reply_to[0].address.lower() if content.reply_to and not content.automatic else sender
    return Links(
        own=frozenset(map(key_of, own - placeholders)),
        parents=frozenset(map(key_of, parents - placeholders)),
        author="" if content.list_id else author,
        sender=sender,
        recipients=frozenset(one.address.lower() for one in [*content.to, *content.cc][:MAX_PARENTS]),
    )


def key_of(name: str) -> int:
    """A hash of an id from a mail, which fits in a BIGINT."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
