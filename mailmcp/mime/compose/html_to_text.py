"""Writes quoted HTML as a text part for people to read: no Markdown, and links as `words <address>`."""

import re
from functools import partial

from mailmcp.mime.html.list_markers import Numbering
from mailmcp.mime.html.styled import Element, OnLeave, StyledDocument
from mailmcp.mime.html.visibility import Appearance

# How many line breaks set a block off.
_BREAKS = dict.fromkeys(("p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "hr"), 2)
_BREAKS |= dict.fromkeys(("div", "center", "table", "caption", "tr", "ul", "ol", "li", "dl", "dt", "dd"), 1)
_BREAKS |= dict.fromkeys(("section", "article", "header", "footer", "address", "figure", "nav", "aside"), 1)
_MAX_QUOTE_LEVELS = 10


def to_text(html: str) -> str:
    writer = _Writer()
    StyledDocument(html).walk(writer.enter, writer.text)
    return "".join(writer.pieces)


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        # What is owed before the next word: line breaks or else a gap, and a list's marker.
        self._breaks, self._gap, self._marker = 0, "", ""
        self._quotes = 0
        self._keeps_lines = False
        self._list: Numbering | None = None

    def enter(self, element: Element) -> OnLeave:
        tag = element.tag
        leave = partial(self._leave, element, len(self.pieces), self._quotes, self._keeps_lines, self._list)
        self._breaks = max(self._breaks, _BREAKS.get(tag, 0)) + (tag == "br")
        self._quotes += tag == "blockquote"
        self._keeps_lines |= tag == "pre" or element.styles.get("white-space", "").startswith("pre")
        if tag in ("td", "th"):
            self._gap = "\t"
        elif tag in ("ol", "ul"):
            self._list = Numbering.of(element)
        elif tag == "li":
            self._marker = f"{self._list.next(element)}. " if self._list else "- "
        elif tag == "img":
            self.text(f" {element.attributes.get('alt') or ''} ", element.appearance)
        return leave

    def text(self, text: str, appearance: Appearance) -> None:
        for piece in re.findall(r"\n|[^\n]+" if self._keeps_lines else r"\s+|\S+", text):
            if self._keeps_lines and piece == "\n":
                self._breaks += 1
            elif piece.isspace():
                self._gap = self._gap or " "
            else:
                self._write(piece)

    def _leave(self, element: Element, start: int, quotes: int, lines: bool, outer: Numbering | None) -> None:
        if element.tag == "a" and (address := element.attributes.get("href")):
            words = "".join(self.pieces[start:]).strip(">/ \t\n")
            if words and words not in (address.rstrip("/"), address.partition(":")[2].strip("/")):
                self.pieces.append(f" <{address}>")
        self._breaks = max(self._breaks, _BREAKS.get(element.tag, 0))
        self._quotes, self._keeps_lines, self._list = quotes, lines, outer

    def _write(self, text: str) -> None:
        if self._breaks or not self.pieces:
            breaks = min(self._breaks, 2) if self.pieces else 0
            self._gap = "\n" * breaks + "> " * min(self._quotes, _MAX_QUOTE_LEVELS)
        self.pieces.append(self._gap + self._marker + text)
        self._breaks, self._gap, self._marker = 0, "", ""
