"""The tree of MIME parts, numbered as IMAP numbers them (RFC 3501 6.4.5).

One pass finds where each part starts and ends, and copies no body. The standard library's parser holds
several copies of a message, stops at the first malformed header and has no limits.
"""

import binascii
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mailmcp.mime.message.headers import Headers, decode_base64, parameters, without_comments

MAX_DEPTH = 50
MAX_PARTS = 1_000
MAX_HEADER = 256 * 1024  # of one part
MAX_HEADERS = 2 * 1024 * 1024  # of all parts together
MESSAGE_TYPES = ("message/rfc822", "message/global")

_CHUNK = 1 << 20
_TYPE = re.compile(r"[\s\"]*([\w.+!#$&^-]{1,60})\s*/\s*([\w.+!#$&^*-]{1,100})", re.ASCII)
_FIELD_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:[!-9;-~]{1,200}[ \t]{0,20}:|>?From )")
_KNOWN_FIELD = re.compile(rb"^(?:content-type|from|subject|received) ?:", re.IGNORECASE | re.MULTILINE)
_WORDS = re.compile(rb"\s*+(?:[^\s=]{1,30}+ ){2}\S")  # a gateway decoded the body and left the label
_BLANK_OR_DASHES = re.compile(rb"\n(?:\r?\n|--)")


@dataclass
class Part:
    raw: bytes = field(repr=False)  # the whole message, shared by every part
    section: str  # a multipart that is a message's whole body shares the section of that message
    headers: Headers
    type: str
    parameters: dict[str, str]
    start: int
    end: int = 0
    children: list["Part"] = field(default_factory=list)

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def encoding(self) -> str:
        return without_comments(self.headers.get("content-transfer-encoding")).strip("\"'; ").lower()

    @property
    def is_encoded(self) -> bool:
        return self.encoding.replace(" ", "-") in ("base64", "quoted-printable") or "uue" in self.encoding

    def decoded(self, at_most: int | None = None) -> tuple[bytes, bool]:
        """The body, or its first `at_most` encoded bytes, and whether it decoded without loss."""
        end = self.end if at_most is None else min(self.end, self.start + at_most)
        encoding = self.encoding
        mislabelled = self.type.startswith("text/") and _WORDS.match(self.raw, self.start, end)
        if encoding == "base64" and not mislabelled:
            return _base64(self.raw, self.start, end)
        if encoding.replace(" ", "-") == "quoted-printable":
            # Relays pad lines, which would hide a soft line break (RFC 2045 6.7, rule 3).
            return binascii.a2b_qp(re.sub(rb"=[ \t]++(?=\r?\n)", b"=", self.raw[self.start : end])), True
        if "uue" in encoding:
            return uudecode(self.raw[self.start : end])
        return self.raw[self.start : end], True


@dataclass(frozen=True)
class Tree:
    root: Part
    exceeded: set[str]  # the limits that the message went past, in words
    damaged: bool = False


def parse(raw: bytes, into_messages: bool = True) -> Tree:
    """The tree of a raw message. Without `into_messages`, an attached message is one part."""
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")  # saved by an old Mac
    scanner = _Scanner(raw, into_messages)
    root = scanner.part(0, "", "text/plain", depth=0, is_message=True)
    return Tree(root, scanner.exceeded)


@dataclass(frozen=True)
class _Delimiter:
    level: int  # which of the open multiparts it belongs to; -1 at the end of the message
    start: int  # of the line break before it, which is not part of the body
    end: int
    closes: bool


class _Scanner:
    def __init__(self, raw: bytes, into_messages: bool) -> None:
        self.raw = raw
        self._into_messages = into_messages
        self.exceeded: set[str] = set()
        self._boundaries: tuple[bytes, ...] = ()
        self._parts = 0
        self._header_budget = MAX_HEADERS
        self._finish = self._next = _Delimiter(-1, len(raw), len(raw), True)

    def part(self, at: int, section: str, default: str, depth: int, is_message: bool = False) -> Part:
        """Reads the part that starts at `at`, and leaves `_next` on the delimiter that ends it."""
        self._parts += 1
        headers, start = self._headers(at)
        declared = headers.get("content-type")
        found = _TYPE.match(without_comments(declared))
        kind = f"{found[1]}/{found[2]}".lower() if found else default
        part = Part(self.raw, section, headers, kind, parameters(declared), start)
        headers.charset = part.parameters.get("charset", "")
        multipart = kind.startswith("multipart/")
        if is_message and not multipart:
            part.section = _below(section, 1)
        boundary = part.parameters.get("boundary", "").encode("utf-8", "replace") if multipart else b""
        nested = self._into_messages and kind in MESSAGE_TYPES and not part.is_encoded
        if (boundary or nested) and depth >= MAX_DEPTH:
            self.exceeded.add(f"parts nested more than {MAX_DEPTH} deep")
            self._advance(start)
        elif boundary:
            self._children(part, boundary, depth)
        elif nested:
            part.children.append(self.part(start, part.section, "text/plain", depth + 1, is_message=True))
        else:
            self._advance(start)
        if multipart and not part.children and depth < MAX_DEPTH and self._parts < MAX_PARTS:
            # No delimiter ever came, so the body is all there is.
            part.type, part.section = "text/plain", _below(section, 1) if is_message else section
        part.end = max(start, self._next.start)
        return part

    def _children(self, part: Part, boundary: bytes, depth: int) -> None:
        outer = self._boundaries
        self._boundaries = (*outer, boundary)
        default = "message/rfc822" if part.type == "multipart/digest" else "text/plain"
        self._advance(part.start)
        while self._next.level == len(outer) and not self._next.closes:
            if self._parts >= MAX_PARTS:
                self.exceeded.add(f"more than {MAX_PARTS:,} parts")
                self._next = self._finish
                break
            section = _below(part.section, len(part.children) + 1)
            part.children.append(self.part(self._next.end, section, default, depth + 1))
        self._boundaries = outer
        if self._next.level == len(outer):
            self._advance(self._next.end)

    def _headers(self, at: int) -> tuple[Headers, int]:
        """The header block at `at`, and where the body starts."""
        raw = self.raw
        if raw.startswith((b"\n", b"\r\n"), at):
            return Headers(), raw.index(b"\n", at) + 1
        end = body = len(raw)
        for found in _BLANK_OR_DASHES.finditer(raw, max(at - 1, 0)):
            if found[0] != b"\n--":
                end, body = found.span()
                break
            if self._delimiter(found.start()):
                end = body = found.start() + 1
                break
        allowed = min(MAX_HEADER, self._header_budget)
        block = raw[at : min(end, at + allowed)]
        if not _FIELD_START.match(raw, at) and not _KNOWN_FIELD.search(block):
            return Headers(), at  # text with no header at all
        if end - at > allowed:
            self.exceeded.add("oversized headers")
            block = block[: block.rfind(b"\n") + 1]
        self._header_budget -= len(block)
        return Headers(block.removeprefix(b"\xef\xbb\xbf")), body

    def _advance(self, at: int) -> None:
        self._next = self._finish
        at = max(at - 1, 0)
        while self._boundaries and (at := self.raw.find(b"\n--", at)) >= 0:
            if delimiter := self._delimiter(at):
                self._next = delimiter
                return
            at += 3

    def _delimiter(self, at: int) -> _Delimiter | None:
        """The delimiter after the line break at `at`, if there is one.

        A line need only start with the boundary (RFC 2046 5.1.1). As in Dovecot, the longest one wins.
        """
        raw, name = self.raw, at + 3
        if not raw.startswith(self._boundaries, name):
            return None
        end = raw.find(b"\n", name) + 1 or len(raw)
        line = raw[name:end].rstrip()
        matches = [
            (line in (boundary, boundary + b"--"), len(boundary), level)
            for level, boundary in enumerate(self._boundaries)
            if raw.startswith(boundary, name)
        ]
        _, length, level = max(matches)
        start = at - 1 if raw[at - 1 : at] == b"\r" else at
        return _Delimiter(level, start, end, raw.startswith(b"--", name + length))


def _below(section: str, number: int) -> str:
    return f"{section}.{number}" if section else str(number)


def _base64(raw: bytes, start: int, end: int) -> tuple[bytes, bool]:
    """Decodes in chunks, so that a large file is in memory once. Also says whether all of it decoded."""
    out, rest = io.BytesIO(), b""
    for at in range(start, end, _CHUNK):
        encoded = rest + raw[at : min(end, at + _CHUNK)].translate(None, b" \t\r\n")
        cut = len(encoded) if at + _CHUNK >= end else len(encoded) // 4 * 4
        try:
            out.write(binascii.a2b_base64(encoded[:cut], strict_mode=True))
        except binascii.Error:
            data, whole = _damaged_base64(rest + raw[at:end])
            out.write(data)
            return out.getvalue(), whole
        rest = encoded[cut:]
    return out.getvalue(), True


def _damaged_base64(data: bytes) -> tuple[bytes, bool]:
    # Lists append a footer in plain text to an encoded body.
    footer = re.search(rb"\n\r?\n(?:--|__)|\n(?:-- ?\r?\n|-{5}|_{5})", data)
    return decode_base64(data[: footer.start()] if footer else data)


def uudecode(data: bytes) -> tuple[bytes, bool]:
    begin = re.search(rb"^begin [0-7]{3,4} .*\n", data, re.MULTILINE)
    out = io.BytesIO()
    for line in io.BytesIO(data[begin.end() :] if begin else data):
        if not (line := line.rstrip(b"\r\n")):
            continue
        if line.rstrip() == b"end":
            break
        try:
            # Some encoders pad a line past the length that its first character gives.
            out.write(binascii.a2b_uu(line[: (((line[0] - 32) & 63) * 4 + 5) // 3]))
        except binascii.Error:
            return out.getvalue(), False
    return out.getvalue(), True
