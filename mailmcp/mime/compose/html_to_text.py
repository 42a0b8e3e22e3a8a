"""Writes quoted HTML as a text part for people to read: no Markdown, and links as `words <address>`."""

import re
from functools import partial
from typing import NamedTuple

from mailmcp.mime.html import layout
from mailmcp.mime.html.list_markers import Numbering
from mailmcp.mime.html.styled import Element, OnLeave, StyledDocument
from mailmcp.mime.html.visibility import Appearance

# How many line breaks set a block off.
_BREAKS = dict.fromkeys((*layout.BLOCKS, *layout.PARAGRAPHS, "table", "tr", "ul", "ol", "li"), 1)
_BREAKS |= dict.fromkeys(("p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "hr"), 2)
_MAX_LEVELS = 10  # of quotes, and of lists


def to_text(html: str) -> str:
    writer = _Writer()
    StyledDocument(html).walk(writer.enter, writer.text)
    return "".join(writer.pieces)


class _Context(NamedTuple):
    """What the open elements do to the text inside them."""

    quotes: int = 0
    lists: int = 0
    numbering: Numbering | None = None  # of the innermost list
    keeps_lines: bool = False
    struck: bool = False


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        # What is owed before the next word: line breaks or else a gap, and a list's marker.
        self._breaks, self._gap, self._marker = 0, "", ""
        self._cells = 0  # so far in this row
        self._inside = _Context()

    def enter(self, element: Element) -> OnLeave:
        tag, outer = layout.drawn_as(element.tag, element.styles), self._inside
        leave = partial(self._leave, tag, element, len(self.pieces), outer)
        self._breaks = max(self._breaks, _BREAKS.get(tag, 0)) + (tag == "br")
        is_list, is_pre = tag in ("ol", "ul"), element.styles.get("white-space", "").startswith("pre")
        self._inside = _Context(
            quotes=outer.quotes + (tag == "blockquote"),
            lists=outer.lists + is_list,
            numbering=Numbering.of(element) if is_list else outer.numbering,
            keeps_lines=outer.keeps_lines or tag == "pre" or is_pre,
            struck=outer.struck or layout.is_struck(tag, element.styles),
        )
        if tag == "tr":
            self._gap, self._cells = "", 0
        elif tag in ("td", "th"):
            # An empty cell keeps its tab, so that the next one stays under its heading.
            self._gap, self._cells = self._gap.strip(" ") + "\t" * bool(self._cells), self._cells + 1
        elif tag == "li":
            marker = f"{outer.numbering.next(element)}. " if outer.numbering else "- "
            self._marker = "  " * min(outer.lists - 1, _MAX_LEVELS) + marker
        elif tag == "img":
            self.text(f" {element.attributes.get('alt') or ''} ", element.appearance)
        return leave

    def text(self, text: str, appearance: Appearance) -> None:
        keeps_lines = self._inside.keeps_lines
        text = layout.struck(text) if self._inside.struck else text
        for piece in re.findall(r"\n|[^\n]+" if keeps_lines else r"\s+|\S+", text):
            if keeps_lines and piece == "\n":
                self._breaks += 1
            elif piece.isspace():
                self._gap = self._gap or " "
            else:
                self._write(piece)

    def _leave(self, tag: str, element: Element, start: int, outer: _Context) -> None:
        if tag == "a" and (address := element.attributes.get("href")):
            words = "".join(self.pieces[start:]).strip(">/ \t\n")
            if words and words not in (address.rstrip("/"), address.partition(":")[2].strip("/")):
                self.pieces.append(f" <{address}>")
            elif not words and element.node.css_first("img"):  # a button that is a picture
                self.text(f" <{address}> ", element.appearance)
        elif tag == "sup" and self.pieces[start:]:
            self.pieces[start] = layout.raised(self.pieces[start])
        self._breaks = max(self._breaks, _BREAKS.get(tag, 0))
        self._inside = outer

    def _write(self, text: str) -> None:
        if self._breaks or not self.pieces:
            breaks = min(self._breaks, 2) if self.pieces else 0
            quotes = "> " * min(self._inside.quotes, _MAX_LEVELS)
            self._gap = "\n" * breaks + quotes + self._gap.strip(" ")
        self.pieces.append(self._gap + self._marker + text)
        self._breaks, self._gap, self._marker = 0, "", ""
