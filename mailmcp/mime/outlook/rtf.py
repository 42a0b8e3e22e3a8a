"""Rich Text Format as HTML, so that one reader judges the links and hidden text of both.

Outlook compresses it (MS-OXRTFCP), and may wrap a mail's own HTML in it (MS-OXRTFEX).
"""

import re
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import compressed_rtf

from mailmcp.mime.documents import looks
from mailmcp.mime.message import charsets

SIGNATURE = b"{\\rtf"
MAX_UNPACKED = 2 * 1024 * 1024
MAX_DEPTH = 200

_TOKEN = re.compile(
    rb"\\(?P<word>[a-zA-Z]{1,32})(?P<number>-?\d{1,10})? ?|\\'(?P<hex>[0-9a-fA-F]{2})|\\(?P<symbol>.)"
    rb"|(?P<brace>[{}])|(?P<text>[^\\{}\r\n]+)",
    re.DOTALL,
)
_FONT = re.compile(rb"\\f(\d{1,10})\\[^;{}]{0,80}?fcharset(\d{1,3})")
_LINK = re.compile(rb'\s*\{\\\*\\fldinst[^"]{0,300}?HYPERLINK\s+"([^"]{1,2000})"')
_PLAIN = looks.Look(background=None)  # It has no colour of its own behind it.
_CODE_PAGES = {128: 932, 129: 949, 134: 936, 136: 950, 161: 1253, 162: 1254, 163: 1258, 177: 1255}
_CODE_PAGES |= {0: 1252, 178: 1256, 186: 1257, 204: 1251, 222: 874, 238: 1250}
_NOT_TEXT = ("fonttbl", "colortbl", "stylesheet", "info", "pict", "nonshppict", "object")
_MARKS = {"pict": "picture", "shppict": "picture", "object": "embedded document"}
_NOTES = {"annotation": "comment", "footnote": "note"}
_SWITCHES = {"v": "hidden", "strike": "struck", "striked": "struck", "super": "raised"}
_CHANGES = {"revised": looks.INSERTED, "deleted": looks.DELETED}
_OF_ROWS = ("trowd", "cellx", "clcbpat", "cell", "row")
_COLOURS = re.compile(rb"\\colortbl([^}]*)")
_CHARACTERS = dict.fromkeys(("par", "line", "row", "page", "sect", "\n", "\r"), "\n")
_CHARACTERS |= {"tab": "\t", "cell": " | ", "~": " ", "_": "-", "bullet": "•", "endash": "–", "emdash": "—"}
_CHARACTERS |= {"lquote": "‘", "rquote": "’", "ldblquote": "“", "rdblquote": "”"}


def decompress(data: bytes) -> bytes:
    """The RTF inside Outlook's compression. Raises ValueError if it is damaged or too long."""
    # The library reads on past the declared size. Nothing unpacks to more than nine times its own.
    if max(len(data), int.from_bytes(data[4:8], "little")) > MAX_UNPACKED:
        raise ValueError
    try:
        rtf: bytes = compressed_rtf.decompress(data)
    except Exception as error:  # it has no class of its own
        raise ValueError from error
    if len(rtf) > MAX_UNPACKED:
        raise ValueError
    return rtf


def has_changes(rtf: bytes) -> bool:
    """Whether it has tracked changes."""
    return bool(re.search(rb"\\(?:revised|deleted)(?![a-z0])", rtf))


def to_html(rtf: bytes) -> str:
    """The document as HTML. Raises ValueError if it nests too deep."""
    return _Converter(rtf).html()


@dataclass(frozen=True)
class _Group:
    """The formatting that applies between two braces."""

    charset: str = ""
    stand_ins: int = 1  # characters after each \u, for programs without Unicode
    skipped: bool = False
    suppressed: bool = False  # RTF's own rendering of the HTML that it wraps
    markup: bool = False
    look: looks.Look = _PLAIN
    shading: int = 0  # the number of its paragraph's colour
    in_table: bool = False
    change: str = "{}"
    closing: str = ""  # what ends the link or note that it is in


def _colour(entry: bytes) -> looks.Colour | None:
    found = re.search(rb"\\red(\d{1,3})\s*\\green(\d{1,3})\s*\\blue(\d{1,3})", entry)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


class _Converter:
    def __init__(self, rtf: bytes) -> None:
        self._rtf = rtf + b"}"  # ends the last run of text in a file that was cut short
        self._wraps_html = b"\\fromhtml" in rtf[:200]
        self._fonts = {int(font): _CODE_PAGES.get(int(kind)) for font, kind in _FONT.findall(rtf)}
        self._charset = ""
        listed = table[1].split(b";") if (table := _COLOURS.search(rtf)) else []
        self._colours = dict(enumerate(map(_colour, listed)))
        self._group = _Group()
        self._outer: list[_Group] = []
        self._out: list[str] = []
        self._bytes = bytearray()  # a character may take two
        self._to_skip = 0
        self._cells = [0]  # the number of each cell's colour in this row, and of the one being defined
        self._column = 0

    def html(self) -> str:
        at = 0
        while token := _TOKEN.search(self._rtf, at):
            at = token.end()
            if token["text"] or token["hex"] or token["symbol"] in (b"\\", b"{", b"}"):
                data = token["text"] or token["symbol"] or bytes.fromhex(token["hex"].decode())
                self._bytes += data[self._to_skip :]
                self._to_skip = max(self._to_skip - len(data), 0)
                continue
            if self._bytes:
                codec = charsets.codec(self._group.charset or self._charset) or "cp1252"
                self._write(self._bytes.decode(codec, "replace"))
                self._bytes.clear()
            self._to_skip = 0
            word, number = (token["word"] or token["symbol"] or b"").decode("latin-1"), token["number"]
            if token["brace"]:
                self._brace(token["brace"])
            elif word == "bin":
                at += max(int(number or 0), 0)
            else:
                self._command(word, int(number or 1), at)
        # Characters past U+FFFF are written as two surrogates.
        html = "".join(self._out) if self._wraps_html else looks.joined("".join(self._out))
        return html.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _brace(self, brace: bytes) -> None:
        if brace == b"{":
            if len(self._outer) >= MAX_DEPTH:
                raise ValueError
            self._outer.append(self._group)
        elif self._outer:
            inner, self._group = self._group, self._outer.pop()
            self._out.append(inner.closing.removesuffix(self._group.closing))

    def _command(self, word: str, number: int, at: int) -> None:
        group = self._group
        if word in _OF_ROWS:
            self._follow_row(word, number)
        if word in _CHARACTERS:
            self._write(_CHARACTERS[word])
        elif word == "u":
            self._write(chr(number % 0x10000))
            self._to_skip = group.stand_ins
        elif word == "uc":
            self._group = replace(group, stand_ins=max(number, 0))
        elif word == "ansicpg":
            self._charset = f"cp{number}"
        elif word == "f":
            self._group = replace(group, charset=f"cp{page}" if (page := self._fonts.get(number)) else "")
        elif word == "*" or word in _NOT_TEXT or word in _MARKS:
            if word in _MARKS and not (self._wraps_html or (self._outer and self._outer[-1].skipped)):
                self._out.append(looks.mark(_MARKS[word]))
            self._group = replace(group, skipped=True)
        elif word == "htmltag" and self._wraps_html:
            self._group = replace(group, skipped=False, suppressed=False, markup=True, charset="")
        elif word == "htmlrtf" and self._wraps_html:
            self._group = replace(group, suppressed=bool(number))
        elif word in _NOTES and not (self._wraps_html or (self._outer and self._outer[-1].skipped)):
            self._out.append(f" [{_NOTES[word]}: ")
            self._group = replace(group, skipped=False, closing=f"]{group.closing}")
        elif word in _CHANGES:
            self._group = replace(group, change=_CHANGES[word] if number else "{}")
        elif word == "cbpat":
            self._group = replace(group, shading=number)
        elif word == "intbl":
            self._group = replace(group, in_table=True)
        elif word == "pard":
            self._group = replace(group, shading=0, in_table=False)
        elif word == "plain":
            self._group = replace(group, look=_PLAIN, change="{}")
        elif look := self._look(word, number):
            self._group = replace(group, look=look)
        elif word == "field" and not self._wraps_html and (link := _LINK.match(self._rtf, at)):
            self._out.append(f'<a href="{escape(charsets.decode(link[1]))}">')
            self._group = replace(group, closing=f"</a>{group.closing}")

    def _follow_row(self, word: str, number: int) -> None:
        if word == "trowd":
            self._cells = [0]
        elif word == "cellx":
            self._cells.append(0)
        elif word == "clcbpat":
            self._cells[-1] = number
        else:
            self._column = self._column + 1 if word == "cell" else 0

    def _behind(self) -> looks.Colour | None:
        """The colour of the paragraph or cell. None in a row that is defined only after its text."""
        shading = self._group.shading
        if self._group.in_table and not shading:
            if self._column >= len(self._cells) - 1:
                return None
            shading = self._cells[self._column]
        return self._colours.get(shading) or looks.WHITE

    def _look(self, word: str, number: int) -> looks.Look | None:
        """The look after a command, or None if the command is of another kind."""
        look = self._group.look
        if word in _SWITCHES:
            switch: dict[str, Any] = {_SWITCHES[word]: bool(number)}
            return replace(look, **switch)
        if word == "nosupersub":
            return replace(look, raised=False)
        if word == "fs":
            return replace(look, points=number / 2)
        if word == "cf":
            return replace(look, colour=self._colours.get(number))
        if word in ("cb", "chcbpat", "highlight"):
            return replace(look, background=self._colours.get(number))
        return None

    def _write(self, text: str) -> None:
        group = self._group
        if group.skipped or group.suppressed:
            return
        if not group.markup:
            text = escape(text, quote=False)
        if not self._wraps_html:
            look = replace(group.look, background=group.look.background or self._behind())
            text = group.change.format(look.marked(text)) if text.strip() else text
            text = text.replace("\n", "<br>")
            text = f"<span hidden>{text}</span>" if look.unseen else text
            text = f'<span style="color:unknown()">{text}</span>' if look.doubtful else text
        self._out.append(text)
