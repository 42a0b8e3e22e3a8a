"""The files and text in Outlook's winmail.dat (MS-OXTNEF).

The tnefparse package trusts the counts in the file, so a few bytes keep it looping for hours.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from mailmcp.mime.message import charsets

SIGNATURE = b"\x78\x9f\x3e\x22"
MAX_FILES = 500

_CODE_PAGE, _BODY, _MESSAGE_PROPERTIES = 0x9007, 0x800C, 0x9003
_NEW_FILE, _TITLE, _DATA, _FILE_PROPERTIES = 0x9002, 0x8010, 0x800F, 0x9005
_PLAIN, _RTF, _HTML, _HTML_CODE_PAGE, _OBJECT, _LONG_NAME = 0x1000, 0x1009, 0x1013, 0x3FDE, 0x3701, 0x3707
_TEXT_8, _TEXT_16, _EMBEDDED, _BINARY = 0x1E, 0x1F, 0x0D, 0x102
_WIDTHS = dict.fromkeys((2, 3, 4, 10, 11), 4) | dict.fromkeys((5, 6, 7, 20, 64), 8) | {72: 16}
_MAX_VALUES = 100_000


@dataclass
class WinmailFile:
    name: str = ""
    data: bytes = b""


@dataclass
class Winmail:
    plain: str = ""
    html: str = ""
    rtf: bytes = b""  # compressed
    files: list[WinmailFile] = field(default_factory=list)
    whole: bool = True


def read_winmail(data: bytes) -> Winmail:
    """The text and files of a winmail.dat, as far as its first fault."""
    winmail, reader = Winmail(), _Reader(data)
    try:
        reader.read(winmail)
    except (struct.error, ValueError):
        winmail.whole = False
    return winmail


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._charset = ""
        self._values = 0

    def read(self, winmail: Winmail) -> None:
        at = len(SIGNATURE) + 2
        while at + 11 <= len(self._data):
            _, name, _, length = struct.unpack_from("<BHHI", self._data, at)
            value = self._data[at + 9 : at + 9 + length]
            at += length + 11
            self._count()
            if len(value) < length or len(winmail.files) > MAX_FILES:
                raise ValueError
            if name == _CODE_PAGE:
                self._charset = f"cp{struct.unpack_from('<I', value)[0]}"
            elif name == _BODY:
                winmail.plain = self._text(_TEXT_8, value)
            elif name == _MESSAGE_PROPERTIES:
                self._read_bodies(winmail, value)
            elif name == _NEW_FILE:
                winmail.files.append(WinmailFile())
            elif winmail.files:
                self._read_file(winmail.files[-1], name, value)

    def _read_bodies(self, winmail: Winmail, block: bytes) -> None:
        found = {tag: (kind, value) for tag, kind, value in self._properties(block)}
        if _PLAIN in found:
            winmail.plain = self._text(*found[_PLAIN])
        if _RTF in found:
            winmail.rtf = found[_RTF][1]
        if _HTML in found:
            page = found.get(_HTML_CODE_PAGE)
            winmail.html = self._text(
                *found[_HTML], f"cp{int.from_bytes(page[1][:4], 'little')}" if page else ""
            )

    def _read_file(self, file: WinmailFile, name: int, value: bytes) -> None:
        if name == _TITLE:
            file.name = file.name or self._text(_TEXT_8, value)
        elif name == _DATA:
            file.data = value
        elif name == _FILE_PROPERTIES:
            for tag, kind, content in self._properties(value):
                if tag == _LONG_NAME:
                    file.name = self._text(kind, content)
                elif tag == _OBJECT:
                    file.data = content[16:] if kind == _EMBEDDED else content  # after its interface id

    def _properties(self, block: bytes) -> Iterator[tuple[int, int, bytes]]:
        at = 4
        for _ in range(struct.unpack_from("<I", block)[0]):
            self._count()
            kind, tag = struct.unpack_from("<HH", block, at)
            at += 4
            if tag >= 0x8000:  # a named property: a GUID, then a number or a name
                by_name, length = struct.unpack_from("<II", block, at + 16)
                at += 24 + (_aligned(length) if by_name else 0)
            several, kind = kind & 0x1000, kind & 0xFFF
            sized = kind in (_TEXT_8, _TEXT_16, _EMBEDDED, _BINARY)
            if not sized and kind not in _WIDTHS:
                raise ValueError
            count = 1
            if several or sized:
                count, at = struct.unpack_from("<I", block, at)[0], at + 4
            for _ in range(count):
                self._count()
                length = _WIDTHS.get(kind, 0)
                if sized:
                    length, at = struct.unpack_from("<I", block, at)[0], at + 4
                yield tag, kind, block[at : at + length]
                at += _aligned(length)

    def _count(self) -> None:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise ValueError

    def _text(self, kind: int, value: bytes, charset: str = "") -> str:
        return charsets.decode(value, "utf-16le" if kind == _TEXT_16 else charset or self._charset).rstrip(
            "\0"
        )


def _aligned(length: int) -> int:
    return length + -length % 4
