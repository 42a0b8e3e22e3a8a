"""A message as the index sees it.

The databases' own tokenisers disagree with each other and break most scripts, so both are given finished
terms with spaces between them. A term is a word, or starts with "_", which no word holds.
"""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from mailmcp.mime.message.content import Content
from mailmcp.query import domains, snippets
from mailmcp.query.tokenizer import MAX_TEXT, terms

# Raise this with any change to the document of a message, and the mirror is indexed again.
VERSION = 2

MAX_FIELD = 20_000  # characters of one kind of header
MAX_PEOPLE = 1_000  # in one kind of header
MAX_BYTES = 900_000  # of all the terms; PostgreSQL refuses a tsvector of 1 MB

# Stands between headers, so that no phrase runs from one into the next.
GAP = "_"


class Person(NamedTuple):
    field: str
    address: str  # in lower case
    name: str


@dataclass(frozen=True)
class Document:
    terms: str
    opening: str
    people: list[Person]


def document(content: Content) -> Document:
    """The terms of a message. Headers give two each: a plain word, and one marked with its field."""
    groups = {
        "from": [content.sender] if content.sender else [],
        "to": content.to[:MAX_PEOPLE],
        "cc": content.cc[:MAX_PEOPLE],
        "bcc": content.bcc[:MAX_PEOPLE],
    }
    fields = {field: [spelled_out(one.name, one.address) for one in group] for field, group in groups.items()}
    fields["subject"] = [content.subject]
    fields["list"] = [content.list_id]
    fields["filename"] = [attachment.name for attachment in content.attachments]
    people = [
        Person(field, one.address.lower()[:320], one.name[:200])
        for field, group in groups.items()
        for one in group
        if "@" in one.address
    ]

    found = [whole_address(person.field, person.address) for person in people]
    found += [message_id(content.message_id)] if content.message_id else []
    for field, values in fields.items():
        room = MAX_FIELD
        for value in values:
            if value and room > 0:
                plain = terms(value[:room])
                found += [*plain, GAP, *(in_field(field, term) for term in plain), GAP]
                room -= len(value)
    found += terms(content.text[:MAX_TEXT])

    joined = " ".join(found).encode()
    if len(joined) > MAX_BYTES:
        joined = joined[: joined.rindex(b" ", 0, MAX_BYTES)]
    return Document(joined.decode(), snippets.opening(content.text[: content.history_at or None]), people)


def in_field(field: str, term: str) -> str:
    return f"_{field}_{term}"


def whole_address(field: str, address: str) -> str:
    """One term for all of an address, so that news@a.org is not found in tech-news@a.org."""
    return _hashed(f"{field}is", domains.ascii_address(address))


def message_id(written: str) -> str:
    """The term for a Message-ID, with or without its angle brackets."""
    return _hashed("msgid", written.strip("<> ").lower())


def spelled_out(name: str, address: str) -> str:
    """A person's name and each spelling of their address, as text to index."""
    return " ".join([name, *domains.spellings(address)])


def _hashed(kind: str, value: str) -> str:
    return f"_{kind}_{hashlib.blake2b(value.encode(errors='replace'), digest_size=8).hexdigest()}"
