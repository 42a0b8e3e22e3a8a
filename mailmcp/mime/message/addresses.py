"""Address lists: forgiving for the headers of mail, strict for what a caller types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from mailmcp.errors import Invalid
from mailmcp.mime.message.content import Address
from mailmcp.mime.message.headers import decode_words
from mailmcp.mime.safety.invisible_characters import clean, clean_line

MAX_ADDRESSES = 1_000  # in one field
MAX_ADDRESS = 254  # RFC 5321 4.5.3.1.3
MAX_NAME = 300
MAX_TYPED = 100_000

_TOKEN = re.compile(
    r"""(?P<quoted>"(?:[^"\\]|\\.)*+")
    |(?P<comment>\((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*+\))*+\))
    |(?P<angle><[^<>]*+>)
    |(?P<mark>[,;:])
    |(?P<word>=\?[^?\s]++\?[bqBQ]\?[^?]*+\?=|\[[^][\s]*+\]|\\.|[^"(<,;:\s\[\\]++|\s++|.)""",
    re.VERBOSE | re.DOTALL,
)
_SIMPLE = re.compile(r'(?:([\w .-]*+)|"([\w .,-]*+)" *+)<([\w.+=-]++@[\w.-]++)>', re.ASCII)
_BARE = re.compile(r"[\w.+=-]{1,64}+@[\w.-]{1,180}+", re.ASCII)
_ATOM = r"[^\s\x00-\x1f\x7f()<>\[\]:;@\\,.\"]++"
_LABEL = r"(?!-)[^\s\x00-,./:-@\[-`{-\x7f]{1,63}+(?<!-)"
_VALID = re.compile(rf'(?:{_ATOM}(?:\.{_ATOM})*+|"[ !#-;=?A-\[\]-~]++")@{_LABEL}(?:\.{_LABEL})*+')


@dataclass
class _Entry:
    """One entry of an address list: what stands between two commas."""

    words: list[str] = field(default_factory=list)
    angles: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    trailing: bool = False  # words after the angle brackets

    @property
    def phrase(self) -> str:
        return "".join(
            _unquoted(word) if word[0] == '"' and word[1:] else word for word in self.words
        ).strip()

    @property
    def bare(self) -> str:
        return "".join(self.words).strip()

    @property
    def has_address(self) -> bool:
        return bool(self.angles) or any("@" in word and word[0] != '"' for word in self.words)


def read_addresses(value: str) -> list[Address]:
    """The addresses in a header, with groups flattened. Never raises."""
    return list((_read_short if len(value) <= MAX_NAME else _read)(value))


def _read(value: str) -> list[Address]:
    if not value:
        return []
    if _BARE.fullmatch(value):
        return [Address("", value)]
    if simple := _SIMPLE.fullmatch(value):
        return [_address(simple[1] or simple[2] or "", simple[3])]
    if "@" not in value and "@" in (decoded := decode_words(value)):
        value = decoded  # the whole field was encoded, address and all
    found: list[Address] = []
    names: list[str] = []  # "Doe, Jane <jane@example.com>" is sent without its quotes
    for entry in _entries(value):
        if entry.angles:
            name = ", ".join([*names, entry.phrase]) or " ".join(entry.comments)
            # A route, "<@relay:ann@example.com>", is obsolete and ignored (RFC 5322 4.4).
            address = re.sub(r"\([^()]*\)|^@[^:]*:|^mailto:", "", entry.angles[-1].strip())
            found.append(_address(name, address if '"' in address else "".join(address.split())))
        elif entry.has_address:
            found += _bare_addresses(entry)
        else:
            names.append(entry.phrase or " ".join(entry.comments))
            continue
        names = []
        if len(found) >= MAX_ADDRESSES:
            break
    if not found and names:  # "From: root" or "From: Mail Delivery System"
        name = ", ".join(names)
        found = [_address("", name) if re.fullmatch(r"[\w.-]+", name) else _address(name, "")]
    return [one for one in found[:MAX_ADDRESSES] if one.name or one.address]


# The same people write, and are written to, again and again.
_read_short = lru_cache(512)(_read)


def parse_addresses(typed: str) -> list[Address]:
    """Parses `a@b`, `Name <a@b>` or `Name (a@b)`, between commas, semicolons or line breaks.

    Anything doubtful is refused.
    """
    if len(typed) > MAX_TYPED:
        raise Invalid(f"The address list is longer than {MAX_TYPED:,} characters. Give fewer addresses.")
    lines = re.split(r"[\r\n]+", typed.strip())
    # A colon would start a group, and so "Bcc: b@x.org" would put that address into this field.
    if any(re.match(r"(?!mailto:)[\w -]+:", line.strip()) for line in lines[1:]):
        raise Invalid("After a line break comes another field's name. Give each field's addresses by itself.")
    found = [address for line in lines for address in _parse_line(line.strip())]
    if len(found) > MAX_ADDRESSES:
        raise Invalid(f"The list has more than {MAX_ADDRESSES:,} addresses. Give fewer.")
    return found


def _parse_line(typed: str) -> list[Address]:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]", typed):
        raise Invalid("An address holds a control character. Separate addresses with commas.")
    found: list[Address] = []
    surname = ""
    for entry in _entries(clean(typed)):
        if not entry.has_address and entry.comments and "@" in entry.comments[-1]:
            entry.angles.append(entry.comments.pop())
        if not entry.has_address and not surname and entry.phrase:
            surname = entry.phrase
            continue
        if surname and not (entry.angles and entry.phrase):
            raise _not_an_address(surname)
        if surname and (" " in surname or surname.islower()):
            raise Invalid(f"{surname[:80]!r} has no address. Add one, or quote the name that it is part of.")
        if len(entry.angles) > 1 or entry.trailing or (not entry.angles and len(_bare_addresses(entry)) > 1):
            raise Invalid(
                "Two addresses, or an address and more text, run together. Put a comma between them."
            )
        address = entry.angles[0].strip().removeprefix("mailto:") if entry.angles else entry.bare
        if len(address) > MAX_ADDRESS or "=?" in address or not _VALID.fullmatch(address):
            raise _not_an_address(address)
        name = entry.phrase if entry.angles else " ".join(entry.comments)
        if entry.angles and "@" in name and '"' not in entry.bare and name.lower() != address.lower():
            raise Invalid(f"{name[:80]!r} could be a name or a recipient. Quote it, or put a comma after it.")
        if entry.angles and entry.comments:
            name += "".join(f" ({comment})" for comment in entry.comments)
        local, _, domain = address.rpartition("@")
        if not re.search("[.。]", domain) and domain.lower() != "localhost":
            raise Invalid(f"{address[:80]!r} lacks the end of its domain, such as .com. Add it.")
        found.append(_address(f"{surname}, {name}" if surname else name, f"{local}@{domain.lower()}"))
        surname = ""
    if surname or (typed and not found):
        raise _not_an_address(surname or typed)
    return found


def _not_an_address(text: str) -> Invalid:
    return Invalid(
        f"{text[:80]!r} is not an address. Write ann@example.com or Ann Lee <ann@example.com>.",
        agent="" if "@" in text else "Call find_contacts for the address of a name.",
    )


def _entries(value: str) -> Iterator[_Entry]:
    entry = _Entry()
    for token in _TOKEN.finditer(value + ","):
        kind, text = token.lastgroup, token[0]
        if kind == "angle":
            entry.angles.append(text[1:-1])
        elif kind == "comment":
            entry.comments.append(_unquoted(text))
        elif kind != "mark":
            if entry.angles:
                entry.trailing |= not text.isspace()
            else:
                entry.words.append(text)
        elif text == ":" and not entry.has_address:
            entry = _Entry()  # the name of a group, or "mailto:"
        else:
            if entry.angles or entry.bare or entry.comments:
                yield entry
            entry = _Entry()


def _bare_addresses(entry: _Entry) -> list[Address]:
    """Reads an entry without angle brackets: `a@b (Name)`, `Name a@b`, or addresses between spaces."""
    text = re.sub(r" ?([@.]) ?", r"\1", " ".join(entry.bare.split()))
    words = [word.strip("<>'") for word in re.findall(r'(?:"[^"]*+"|\S)++', text)]
    name = " ".join(word.strip('"') for word in words if "@" not in word) or " ".join(entry.comments)
    name = name[: 10 * MAX_NAME]
    return [_address(name, word) for word in words[:MAX_ADDRESSES] if "@" in word]


def _address(name: str, address: str) -> Address:
    name = clean_line(decode_words(name))
    if len(name) > 1 and name[0] == name[-1] and name[0] in "'\"":
        name = name[1:-1]
    # Cutting an overlong address short would make it another one, perhaps a trusted one.
    address = clean_line(address) if len(address) <= MAX_ADDRESS else ""
    return Address(name[:MAX_NAME].strip(), address)


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1])


def untagged(address: str) -> str:
    """me@example.com for me+shop@example.com."""
    local, at, domain = address.rpartition("@")
    return local.partition("+")[0] + at + domain
