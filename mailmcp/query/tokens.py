"""A message as the index sees it.

The databases' own tokenisers disagree with each other and break most scripts, so both are given finished
terms with spaces between them. A term is a word, or starts with "_", which no word holds.
"""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from mailmcp.mime.message.content import Content
from mailmcp.query import snippets
from mailmcp.query.tokenizer import MAX_TEXT, terms

# Raise this with any change to the document of a message, and the mirror is indexed again.
VERSION = 1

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
    """Headers are indexed twice: as plain words, and marked with their field for `from:` and its kind."""
    groups = {
        "from": [content.sender] if content.sender else [],
        "to": content.to[:MAX_PEOPLE],
        "cc": content.cc[:MAX_PEOPLE],
        "bcc": content.bcc[:MAX_PEOPLE],
    }
    fields = {field: [f"{one.name} {one.address}" for one in group] for field, group in groups.items()}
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
    digest = hashlib.blake2b(address.lower().encode(errors="replace"), digest_size=8)
    return f"_{field}is_{digest.hexdigest()}"
