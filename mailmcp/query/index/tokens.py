"""Turns a message into the terms that the search index stores.

The databases' own tokenisers disagree with each other and break most scripts, so both are given finished
terms with spaces between them. A term is a word, or starts with "_", which no word holds.

A document has, in order: the subject, the sender and the text; the other headers; the terms that are marked
with a field, as stems or as pieces of long words; its mailbox; and, once they have been read, the words of
the attachments.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, filterfalse, groupby
from typing import Literal, NamedTuple

from mailmcp.mime.documents.looks import other_spellings
from mailmcp.mime.message import long_links
from mailmcp.mime.message.content import Content
from mailmcp.mime.message.quoting import split_quoted
from mailmcp.query.index import languages, snippets, tokenizer
from mailmcp.query.index.tokenizer import MAX_TEXT, MAX_WORD, terms
from mailmcp.query.language import domains

# Raise this with any change to the document of a message, and the mirror is indexed again.
VERSION = 4

MAX_FIELD = 20_000  # characters of one kind of header
_SHORT = 200  # characters
MAX_PEOPLE = 1_000  # in one kind of header
MAX_BYTES = 900_000  # of all the terms; PostgreSQL refuses a tsvector of 1 MB
RANKED_WORDS = 1_500  # at the start of a document, whose counts and places ranking looks at
START_BYTES = 24_000  # room for those in any script

# Stands between headers, so that no phrase runs from one into the next.
GAP = "_"
# The field of the words inside attachments, which are many, and the term that stands before them.
IN_FILE = "c"
FILES = "_files"
# The term of a text with more than LONG_WORDS words. In the rough order, a word in it counts half.
LONG = "_long"
LONG_WORDS = 750
# The field of the subject with its brackets and such marks as words.
WITH_MARKS = "m"
# A long word may be a compound, and is indexed by each run of so many letters too.
PIECE = 4
LONG_WORD = 8
# English writes most compounds apart, and pieces of all its long words would swell the index.
LONG_ENGLISH_WORD = 14

Zone = Literal["subject", "sender", "own", "quoted"]


class Person(NamedTuple):
    field: str
    address: str  # in lower case
    name: str


class Outline(NamedTuple):
    """What ranking needs to know about a document besides its terms."""

    zones: Sequence[tuple[Zone, int]] = (("own", RANKED_WORDS),)  # from the start, with their terms' count
    own_words: int = 200
    quoted_words: int = 0
    languages: Sequence[str] = ()
    file_words: int = 0

    @classmethod
    def from_json(cls, stored: str) -> "Outline":
        return cls(*json.loads(stored))


@dataclass(frozen=True)
class Document:
    terms: str
    opening: str
    people: list[Person]
    outline: Outline = field(default_factory=Outline)


def document(content: Content) -> Document:
    """The terms of a message. Each word of a header gives two: one plain, and one marked with its field."""
    groups = {
        "from": [content.sender] if content.sender else [],
        "to": content.to[:MAX_PEOPLE],
        "cc": content.cc[:MAX_PEOPLE],
        "bcc": content.bcc[:MAX_PEOPLE],
    }
    values = {name: [spelled_out(one.name, one.address) for one in group] for name, group in groups.items()}
    values["subject"] = [content.subject]
    values["list"] = [content.list_id]
    values["filename"] = [attachment.name for attachment in content.attachments]
    read = {name: _field(name, own) for name, own in values.items()}
    fields = {name: own.words for name, own in read.items()}
    people = [
        Person(name, one.address.lower()[:320], one.name[:200])
        for name, group in groups.items()
        for one in group
        if "@" in one.address
    ]

    text = long_links.without_values(content.text[:MAX_TEXT])
    own_text = split_quoted(text)[0]
    runs = _runs(text, own_text)
    zones: list[tuple[Zone, list[str]]] = [("subject", fields["subject"]), ("sender", fields["from"]), *runs]
    worded = set(fields["subject"]).union(*(words for _, words in runs)) - {GAP}
    spoken = languages.detect(worded)

    headers = [GAP, *(word for name in fields if name not in ("subject", "from") for word in fields[name])]
    headers += chain.from_iterable(own.marked for own in read.values())
    headers += [whole_address(person.field, person.address) for person in people]
    headers += _delivery_terms(content.delivered_to[:MAX_PEOPLE])
    headers += _domain_terms((person.field, person.address) for person in people)
    headers += _field(WITH_MARKS, [tokenizer.marks_as_words(content.subject)]).marked
    headers += chain.from_iterable(own.respelled for own in read.values())
    headers += [message_id(content.message_id)] if content.message_id else []
    headers += [LONG] if sum(len(words) for _, words in runs) > LONG_WORDS else []
    after = _fitted(headers, MAX_BYTES // 2)
    start = _fitted(chain.from_iterable(words for _, words in zones), MAX_BYTES - len(after.encode()) - 1)
    stems = _stem_terms("subject", fields["subject"], spoken)
    stems += _stem_terms("", worded.union(fields["filename"]), spoken)
    respelled = _respelled(text, list(chain.from_iterable(words for _, words in runs)))
    titles = [word for name in ("subject", "filename") for word in fields[name] + read[name].respelled]
    pieces = _piece_terms(titles, LONG_WORD) | _piece_terms([*worded, *respelled], _long_word(spoken))
    stems += [GAP, *respelled, *sorted(pieces)]

    outline = Outline(
        _ranked_zones(zones),
        own_words=sum(len(words) for zone, words in runs if zone == "own"),
        quoted_words=sum(len(words) for zone, words in runs if zone == "quoted"),
        languages=spoken,
    )
    names = [f"{one.name} {one.address.partition('@')[0]}" for one in content.to[:10]]
    opening = snippets.opening(own_text or text, " ".join(names))
    return Document(_fitted([start, after, *stems], MAX_BYTES).strip(), opening, people, outline)


def file_terms(texts: list[str], room: int) -> tuple[str, int]:
    """The terms of a message's attachments in at most `room` bytes, and how many words they have.

    Where room is short, a file's later words are kept once each: they are found, but not as a phrase.
    """
    found, count = [], 0
    for left, text in zip(range(len(texts), 0, -1), sorted(texts, key=len), strict=True):
        words, share = terms(text[:MAX_TEXT]), room // left
        spoken, respelled = languages.detect(set(words)), _respelled(text[:MAX_TEXT], words)
        respelled += [word for each in other_spellings(text[:MAX_TEXT]) for word in (*terms(each), GAP)]
        stems = [*_stem_terms(IN_FILE, words, spoken), GAP, *_in_field(IN_FILE, respelled)]
        stems += sorted(_piece_terms([*words, *respelled], _long_word(spoken)))
        marked = [in_field(IN_FILE, word) for word in words]
        whole = " ".join([*marked, *stems])
        if len(whole.encode()) >= share:
            start = _fitted(marked, share // 3).split()
            rest = sorted(set(marked).difference(start))
            whole = _fitted([*start, GAP, *rest, *stems], share)
        found.append(whole)
        room -= len(whole.encode()) + len(f" {GAP} ")
        count += len(words)
    return f" {GAP} ".join(filter(None, found)), count


def in_field(field: str, term: str) -> str:
    """The index term for a word in a field. The field "" is that of plain words."""
    return f"_{field}_{term}" if field else term


def english_stem(field: str, stem: str) -> str:
    """The term for an English stem. The index has it only for words that differ from their stem."""
    return f"_en{field}_{stem}"


def other_stem(field: str, stem: str) -> str:
    """The term for a stem in any other language."""
    return f"_x{field}_{stem}"


def whole_address(field: str, address: str) -> str:
    """One term for all of an address, so that news@a.org is not found in tech-news@a.org."""
    return _hashed(f"{field}is", domains.ascii_address(address))


def domain(field: str, name: str) -> str:
    """The term of every address at a domain or below it. `name` is in ASCII."""
    return _hashed(f"{field}at", name)


def can_be_part(word: str) -> bool:
    """Whether the index can find a word inside longer ones."""
    return len(word) >= PIECE and word.isalpha()


def pieces(word: str) -> list[str]:
    """A term for each run of `PIECE` letters in a word. A word's pieces are among its compounds'."""
    return [f"_p{word[at : at + PIECE]}" for at in range(len(word) - PIECE + 1)]


def mailbox(id: int) -> str:
    """The term that every message of a mailbox has."""
    return f"_mailbox_{id}"


def message_id(written: str) -> str:
    """The term for a Message-ID, with or without its angle brackets."""
    return _hashed("msgid", written.strip("<> ").lower())


def spelled_out(name: str, address: str) -> str:
    """A person's name and each spelling of their address, as text to index."""
    return " ".join([name, *domains.spellings(address)])


class _Field(NamedTuple):
    """The terms of one kind of header. Messages share these lists, so nothing may change them."""

    words: list[str]
    respelled: list[str]
    marked: list[str]  # both of those, marked with the field


def _field(name: str, values: list[str]) -> _Field:
    return (_short_field if sum(map(len, values)) <= _SHORT else _any_field)(name, *values)


def _any_field(name: str, *values: str) -> _Field:
    words = _header_terms(values)
    respelled = _respelled("\n".join(values)[:MAX_FIELD], words)
    return _Field(words, respelled, _in_field(name, words + respelled))


# People, lists and subjects come again and again.
_short_field = lru_cache(512)(_any_field)


def _header_terms(values: Sequence[str]) -> list[str]:
    found, room = [], MAX_FIELD
    for value in values:
        if value and room > 0:
            found += [*terms(value[:room]), GAP]
            room -= len(value)
    return found


def _in_field(field: str, words: list[str]) -> list[str]:
    return [word if word == GAP else in_field(field, word) for word in words]


def _delivery_terms(addresses: list[str]) -> list[str]:
    """The terms of `deliveredto:`. They are no plain words, since no reader sees these headers."""
    return [term for address in addresses for term in _terms_of_delivery(address[:320])]


@lru_cache(256)
def _terms_of_delivery(address: str) -> tuple[str, ...]:
    words = _in_field("deliveredto", _header_terms([address.partition("@")[0]]))
    return *words, whole_address("deliveredto", address), *_domain_terms([("deliveredto", address)])


def _domain_terms(addresses: Iterable[tuple[str, str]]) -> list[str]:
    """The `domain` terms of these pairs of a field and an address."""
    found = (_terms_of_host(field, address.rpartition("@")[2]) for field, address in addresses)
    return list(dict.fromkeys(chain.from_iterable(found)))


@lru_cache(1024)
def _terms_of_host(field: str, host: str) -> tuple[str, ...]:
    return tuple(domain(field, name) for name in domains.enclosing(host))


def _respelled(text: str, words: list[str]) -> list[str]:
    """The other spellings of a text's words: with umlauts spelled out, and IBANs with or without spaces."""
    spellings = tokenizer.iban_spellings(words)
    if (spelled := tokenizer.spell_out_umlauts(text)) != text:
        spellings += [[word] for word in sorted(set(terms(spelled)).difference(words))]
    return [word for spelling in spellings for word in (*spelling, GAP)]


def _long_word(spoken: Sequence[str]) -> int:
    return LONG_WORD if spoken else LONG_ENGLISH_WORD


def _piece_terms(words: Iterable[str], shortest: int) -> set[str]:
    long = (word for word in words if shortest <= len(word) < MAX_WORD and word.isalpha())
    return set().union(*map(pieces, long))


def _runs(text: str, own_text: str) -> list[tuple[Zone, list[str]]]:
    """The words of a text in order, in runs of the sender's own lines and of quoted ones."""
    if len(own_text) == len(text):
        return [("own", terms(text))]
    own = [line.strip() for line in reversed(own_text.split("\n")) if line.strip()]
    marked: list[tuple[Zone, str]] = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        marked.append(("own", own.pop()) if own and line == own[-1] else ("quoted", line))
    runs = groupby(marked, key=lambda pair: pair[0])
    return [(zone, terms("\n".join(line for _, line in run))) for zone, run in runs]


def _ranked_zones(zones: list[tuple[Zone, list[str]]]) -> list[tuple[Zone, int]]:
    found: list[tuple[Zone, int]] = []
    room = RANKED_WORDS
    for zone, words in zones:
        if words and room > 0:
            found.append((zone, min(len(words), room)))
            room -= len(words)
    return found


def _stem_terms(field: str, words: Collection[str], spoken: Sequence[str]) -> list[str]:
    stemmed = [word for word in set(words) if len(word) > 2 and not word.isdecimal()]
    english = zip(stemmed, languages.english_stems(stemmed), strict=True)
    marker = english_stem(field, "")
    found = {marker + stem for word, stem in english if stem != word}
    foreign = stemmed if spoken else list(filterfalse(str.isascii, stemmed))
    return sorted(found | {other_stem(field, stem) for _, _, stem in languages.other_stems(foreign, spoken)})


def _fitted(found: Iterable[str], room: int) -> str:
    """The terms with spaces between them, as many as fit in `room` bytes."""
    joined = " ".join(found).encode()
    return (joined if len(joined) <= room else joined[: max(room, 0)].rpartition(b" ")[0]).decode()


def _hashed(kind: str, value: str) -> str:
    return f"_{kind}_{hashlib.blake2b(value.encode(errors='replace'), digest_size=8).hexdigest()}"
