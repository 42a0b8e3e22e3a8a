"""Reads DOC through anydoc, which sees no colours, sizes or tracked changes, so the bytes are edited first.

The sections named are those of [MS-DOC].
"""

import io
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import anydoc
from olefile import OleFileIO

from mailmcp.mime.documents import looks
from mailmcp.mime.documents.document import DOUBTFUL, ENCRYPTED, HIDDEN, Document
from mailmcp.mime.message.content import Notice

_ENCRYPTED, _SECOND_TABLE = 0x100, 0x200  # 2.5.2
_CHARACTER_PAGES, _PARAGRAPH_PAGES, _PIECES = 12, 13, 33  # 2.5.6
_PAGE = 512
# Properties of characters and paragraphs (2.6.1, 2.6.2).
_DELETED, _INSERTED, _STRUCK, _HIDDEN, _SIZE, _COLOUR = 0x0800, 0x0801, 0x0837, 0x083C, 0x4A43, 0x6870
_RAISED = 0x2A48
_PAINTED = {0x2A0C, 0x4866, 0xCA71, 0x2416, 0x442D, 0xC64D}  # a highlight, shading, or a table
_ON = (b"\x01", b"\x81")
_STORIES = ("", "", "Headers and footers", "", "Comments", "", "Text boxes", "Text boxes")  # 2.5.4
_TRACKED = Notice(
    "tracked_changes",
    "The file has changes that are not accepted. Deleted text is ~~crossed out~~; new text is not marked.",
)
_UNRAISED = Notice(
    "approximate",
    "The file has superscripts, which are not marked: 10 squared reads as 102. Ask for a DOCX file.",
)

Properties = dict[int, tuple[int, bytes]]  # where each is in the stream, and its value


@dataclass(frozen=True)
class _Piece:
    """A stretch of the text, and where its bytes are."""

    start: int
    end: int
    width: int  # of a character


def read_doc(data: bytes) -> Document:
    file = io.BytesIO(data)
    with OleFileIO(file, write_mode=True) as container:
        word = bytearray(container.openstream("WordDocument").read())
        flags = struct.unpack_from("<H", word, 10)[0]
        if flags & _ENCRYPTED:
            return ENCRYPTED
        table = container.openstream("1Table" if flags & _SECOND_TABLE else "0Table").read()
        pieces = _pieces(_listed(word, table, _PIECES))
        warnings = _settle_looks(word, table, pieces)
        container.write_stream("WordDocument", bytes(word))
        body = anydoc.to_markdown_bytes(file.getvalue(), "doc")
    text = "".join(
        word[p.start : p.end].decode("cp1252" if p.width == 1 else "utf-16-le", "replace") for p in pieces
    )
    out, at = [re.sub(r"\\([^\w\s|]|_)", r"\1", body).strip()], 0
    for title, length in zip(_STORIES, struct.unpack_from("<8I", word, 76), strict=True):
        story = re.sub("\x13[^\x13-\x15]*", "", text[at : at + length])  # less the instructions of fields
        at += length
        if title and (lines := re.findall(r"[^\0-\x08\n-\x20][^\0-\x08\n-\x13]*", story)):
            out.append("\n".join([f"[{title}]", *dict.fromkeys(lines)]))
    if re.search("[\x01\x08]", re.sub("\x13[^\x13-\x15]*", "", text)):
        out.append(looks.mark("pictures or drawings", "somewhere in this file"))
    return Document("\n\n".join(out), warnings=warnings)


def _listed(word: bytearray, table: bytes, index: int) -> bytes:
    start, length = struct.unpack_from("<II", word, 154 + 8 * index)
    return table[start : start + length]


def _pieces(data: bytes) -> list[_Piece]:
    """The table of pieces (2.9.38)."""
    at = 0
    while data[at] == 1:
        at += 3 + int.from_bytes(data[at + 1 : at + 3], "little")
    count = (len(data) - at - 9) // 12
    edges = struct.unpack_from(f"<{count + 1}I", data, at + 5)
    pieces = []
    for index, (place,) in enumerate(struct.iter_unpack("<2xI2x", data[len(data) - 8 * count :])):
        start, width = ((place & 0x3FFFFFFF) // 2, 1) if place & 0x40000000 else (place, 2)
        pieces.append(_Piece(start, start + width * (edges[index + 1] - edges[index]), width))
    return pieces


def _settle_looks(word: bytearray, table: bytes, pieces: list[_Piece]) -> list[Notice]:
    """Overwrites unseen text with spaces, and makes deleted text crossed out."""
    paragraphs = sorted(_runs(word, table, _PARAGRAPH_PAGES), key=lambda run: run[0])
    starts, ordered = [run[0] for run in paragraphs], sorted(pieces, key=lambda piece: piece.start)
    warnings: dict[Notice, None] = {}
    for start, end, own in list(_runs(word, table, _CHARACTER_PAGES)):
        values = {name: value for name, (_, value) in own.items()}
        if values.get(_DELETED) in _ON or values.get(_INSERTED) in _ON:
            warnings[_TRACKED] = None
        if values.get(_DELETED) in _ON:
            struct.pack_into("<H", word, own[_DELETED][0], _STRUCK)
        around = paragraphs[bisect_right(starts, start) - 1][2] if paragraphs else {}
        is_painted = 0 in around or any(
            any(value) for name, (_, value) in (around | own).items() if name in _PAINTED
        )
        colour = values.get(_COLOUR, b"\xff" * 4)
        look = looks.Look(
            None if colour[3] else looks.rgb(colour[:3].hex()),
            None if is_painted else looks.WHITE,
            int.from_bytes(values.get(_SIZE, b"\x16"), "little") / 2,
            values.get(_HIDDEN) in _ON,
        )
        if look.doubtful:
            warnings[DOUBTFUL] = None
        if values.get(_RAISED) == b"\x01":
            warnings[_UNRAISED] = None
        if look.unseen:
            first = max(bisect_right(ordered, start, key=lambda piece: piece.start) - 1, 0)
            for piece in ordered[first : bisect_right(ordered, end, key=lambda piece: piece.start)]:
                for at in range(max(start, piece.start), min(end, piece.end, len(word)), piece.width):
                    if int.from_bytes(word[at : at + piece.width], "little") > 32:  # Controls are structure.
                        word[at : at + piece.width] = (32).to_bytes(piece.width, "little")
                        warnings[HIDDEN] = None
    return list(warnings)


def _runs(word: bytearray, table: bytes, kind: int) -> Iterator[tuple[int, int, Properties]]:
    """Each run of characters or each paragraph, with its own properties (2.9.33, 2.9.174).

    A paragraph's style is property 0, unless it is Normal.
    """
    listed = _listed(word, table, kind)
    for (number,) in dict.fromkeys(struct.iter_unpack("<I", listed[len(listed) // 2 + 2 :])):
        page = (number & 0x3FFFFF) * _PAGE
        count = word[page + _PAGE - 1]
        edges = struct.unpack_from(f"<{count + 1}I", word, page)
        for index in range(count):
            offset = word[page + 4 * (count + 1) + index * (1 if kind == _CHARACTER_PAGES else 13)]
            at, found = page + 2 * offset, {}
            if offset and kind == _CHARACTER_PAGES:
                found = _properties(word, at + 1, word[at])
            elif offset:
                at, length = (at + 1, 2 * word[at] - 1) if word[at] else (at + 2, 2 * word[at + 1])
                found = _properties(word, at + 2, length - 2) | (
                    {0: (at, b"")} if any(word[at : at + 2]) else {}
                )
            yield edges[index], edges[index + 1], found


def _properties(word: bytearray, at: int, length: int) -> Properties:
    """A list of properties. The top bits of each one's name give the size of its value (2.2.5.1)."""
    found, end = {}, at + length
    while at + 2 < end:
        name = word[at] | word[at + 1] << 8
        size = (1, 1, 2, 4, 2, 2, word[at + 2] + 1, 3)[name >> 13]
        found[name] = at, bytes(word[at + 2 : at + 2 + size])
        at += 2 + size
    return found
