"""What a reply, a forward or an adopted draft takes from the message that it starts from. No I/O."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from mailmcp.errors import Invalid
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.mime.message.content import Address, Content
from mailmcp.mime.safety.invisible_characters import clean
from mailmcp.store.accounts.config import Identity

# Parts of a `DraftContent`, by name.
Fields = dict[str, Any]

MAX_QUOTED = 100_000
_REPLY = re.compile(r"(?:re|aw|sv|antw|odp|відп|回复|回覆)(?:\[\d+\])? ?[:：]", re.IGNORECASE)
_FORWARD = re.compile(r"(?:fwd?|wg|tr) ?:", re.IGNORECASE)


def signed_by(identity: Identity) -> Fields:
    return {
        "sender": Address(identity.name, identity.address),
        "signature": clean(identity.signature).strip(),
    }


def identity_for(identities: Sequence[Identity], address: str) -> Identity | None:
    """The identity that receives mail for an address, which may have a "+tag"."""
    spellings = [address.lower(), re.sub(r"\+[^@]*@", "@", address.lower(), count=1)]
    return next((own for each in spellings for own in identities if own.address.lower() == each), None)


def written_to(identities: Sequence[Identity], content: Content) -> Identity:
    """The identity that a message was written by or to, else the mailbox's own."""
    people = [content.sender] if content.sender else []
    addresses = [person.address for person in (*people, *content.to, *content.cc)] + content.delivered_to
    return next(filter(None, (identity_for(identities, each) for each in addresses)), identities[0])


def reply(content: Content, when: str, identities: Sequence[Identity], *, to_all: bool) -> Fields:
    def others(people: Iterable[Address]) -> list[Address]:
        return [person for person in usable(people) if not identity_for(identities, person.address)]

    author = [content.sender] if content.sender else []
    # A reply to my own mail goes on to those I wrote to. A contact form may write as me, with Reply-To.
    if author and identity_for(identities, author[0].address):
        to = others(content.reply_to) or others(content.to) or usable(author)
    else:
        to = usable(content.reply_to) or usable(author)
    text = content.text[: content.history_at].strip()
    shown = text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}\n[…]"
    quote = [f"> {line}".rstrip() for line in shown.splitlines()]
    return {
        "to": to,
        "cc": without(others([*content.to, *content.cc]), to) if to_all else [],
        "subject": content.subject if _REPLY.match(content.subject) else f"Re: {content.subject}".strip(),
        "quoted": "\n".join([f"On {when}, {_names(author) or 'someone'} wrote:", *quote]) if quote else "",
        "in_reply_to": content.message_id,
        "references": content.references,
    }


def forward(content: Content, when: str) -> Fields:
    headers = {
        "From": _names([content.sender] if content.sender else []),
        "Date": when,
        "Subject": content.subject,
        "To": _names(content.to),
        "Cc": _names(content.cc),
    }
    lines = [f"{name}: {value}" for name, value in headers.items() if value]
    return {
        "subject": content.subject if _FORWARD.match(content.subject) else f"Fwd: {content.subject}".strip(),
        "quoted": "\n".join(["---------- Forwarded message ----------", *lines, "", content.text]),
        "references": [*content.references, content.message_id],
    }


def adopt(content: Content) -> Fields:
    """The owner's program has added any signature already."""
    return {
        "to": usable(content.to),
        "cc": usable(content.cc),
        "bcc": usable(content.bcc),
        "subject": content.subject,
        "body": content.text[: content.history_at].rstrip(),
        "quoted": "" if content.history_at is None else content.text[content.history_at :].strip(),
        "signature": "",
        "in_reply_to": content.references[-1] if content.references else "",
        "references": content.references,
        "adopted": True,
    }


def usable(people: Iterable[Address]) -> list[Address]:
    """Each address once, without those that mail cannot be sent to, such as "undisclosed-recipients"."""
    found: dict[str, Address] = {}
    for person in people:
        try:
            found.setdefault(wire_address(person.address).lower(), person)
        except Invalid:
            continue
    return list(found.values())


def without(people: Iterable[Address], named: Iterable[Address]) -> list[Address]:
    addresses = {person.address.lower() for person in named}
    return [person for person in people if person.address.lower() not in addresses]


def _names(people: Iterable[Address]) -> str:
    return ", ".join(f"{each.name} <{each.address}>" if each.name else each.address for each in people)
