"""A large message without its attachments, rebuilt from BODYSTRUCTURE and a few sections. No I/O.

The result is a MIME message with the same parts under the same numbers, some of them empty.
"""

from dataclasses import dataclass, field
from typing import Any

MAX_PARTS = 200  # each costs two items in one command line
MAX_TEXT = 4 * 2**20  # bytes taken of one text part
MAX_KEPT = 16 * 2**20  # and of all parts together
SMALL_PART = 8 * 1024  # cheap, and may be an invitation or a delivery report

# These hold the text, or the list of files, inside them.
_WRAPPERS = {b"ms-tnef", b"vnd.ms-tnef", b"pkcs7-mime", b"x-pkcs7-mime"}


@dataclass
class Outline:
    pieces: list[str | bytes] = field(default_factory=list)  # a section to fetch, or a delimiter line
    omitted: dict[str, int] = field(default_factory=dict)  # section to encoded size
    shortened: set[str] = field(default_factory=set)  # text parts longer than MAX_TEXT
    sizes: dict[str, int] = field(default_factory=dict)  # of each body to fetch
    only: str = ""  # if set, the one section whose body is wanted
    kept: int = 0
    parts: int = 0

    def keep(self, section: str, size: int) -> None:
        self.kept += size
        self.sizes[section] = size
        if size:  # an empty section may come back as NIL
            self.pieces.append(section)


def whole(size: int) -> Outline:
    """The outline that leaves nothing out."""
    plan = Outline()
    plan.keep("", size)
    return plan


def outline(structure: Any, only: str = "") -> Outline:
    """Keeps the text and the small parts of a message, or `only` the part with that section.

    Raises one of `responses.UNREADABLE` for a structure that is malformed or has too many parts.
    """
    plan = Outline(only=only)
    _message(plan, structure, "")
    return plan


def _message(plan: Outline, body: Any, prefix: str) -> None:
    plan.pieces.append(f"{prefix}HEADER")
    if isinstance(body[0], tuple):
        _multipart(plan, body, prefix)
    else:
        _leaf(plan, body, f"{prefix}1")


def _multipart(plan: Outline, body: Any, prefix: str) -> None:
    count = next((at for at, each in enumerate(body) if not isinstance(each, tuple)), len(body))
    parameters = body[count + 1]
    names = [bytes.lower(name) for name in parameters[::2]]
    delimiter = b"\r\n--" + parameters[names.index(b"boundary") * 2 + 1]
    for number, child in enumerate(body[:count], 1):
        plan.parts += 1
        if plan.parts > MAX_PARTS:
            raise ValueError("too many parts")
        plan.pieces += [delimiter + b"\r\n", f"{prefix}{number}.MIME"]
        if isinstance(child[0], tuple):
            _multipart(plan, child, f"{prefix}{number}.")
        else:
            _leaf(plan, child, f"{prefix}{number}")
    plan.pieces.append(delimiter + b"--\r\n")


def _leaf(plan: Outline, body: Any, section: str) -> None:
    kind, subtype, size = bytes.lower(body[0]), bytes.lower(body[1]), int(body[6])
    attached = (kind, subtype) == (b"message", b"rfc822") and size > SMALL_PART and isinstance(body[8], tuple)
    if attached and section != plan.only:
        plan.omitted[section] = size
        _message(plan, body[8], f"{section}.")
        return
    if plan.only:
        if f"{plan.only}.".startswith(f"{section}."):
            plan.keep(section, size)
        return
    # After the fields of every part come a text's line count, its MD5 and its disposition (RFC 3501 7.4.2).
    disposition = body[9][0] if kind == b"text" and len(body) > 9 and isinstance(body[9], tuple) else b""
    text = kind == b"text" and (subtype == b"calendar" or bytes.lower(disposition) != b"attachment")
    taken = min(size, MAX_TEXT) if text else size
    if (text or size <= SMALL_PART or subtype in _WRAPPERS) and plan.kept + taken <= MAX_KEPT:
        plan.keep(section, taken)
        if taken < size:
            plan.shortened.add(section)
    else:
        plan.omitted[section] = size
