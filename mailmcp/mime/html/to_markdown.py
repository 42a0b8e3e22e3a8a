"""HTML as the text that a person would see: compact Markdown for agents, or plain text for people."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import unquote

from mailmcp.mime.html import doubts, layout, tree
from mailmcp.mime.html.declarations import pixels
from mailmcp.mime.html.list_markers import Numbering
from mailmcp.mime.html.markdown_writer import MAX_COLUMNS, MAX_INDENT, Position, Writer
from mailmcp.mime.html.styled import VARIANT, Element, OnLeave, StyledDocument
from mailmcp.mime.html.visibility import Appearance
from mailmcp.mime.safety.invisible_characters import clean, clean_line, smuggles

MAX_URL = 2_000
MAX_ALT = 150
MAX_PREVIEW = 300
# Among so few, a linked picture with no description may be a button. Among more, it is decoration.
FEW_PICTURES = 5

_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_SCHEME = re.compile(r"https?://|mailto:|tel:|ftp://", re.I)
# Parameters that only tell the sender which mail a click came from.
_CAMPAIGN = re.compile(r"[?&](?:(?<=[?&])(?:utm_[a-z_]+|mc_[ce]id|_hsenc|_hsmi)=[^&#]*&?)+")
# Redirects that the recipient's own provider wraps around a link.
_WRAPPED = re.compile(
    r"https://(?:[\w.]{1,20}\.safelinks\.protection\.outlook\.com/|www\.google\.com/url)"
    r"\?(?:url|q)=(https?(?::|%3[Aa])[^&]+)"
)
_LETTER = re.compile(r"[^\W_]")
_ENDS_A_LINK = re.compile(r"[\s()<>]")
_FILLER_ALT = re.compile(
    r"\W*(?:spacer|pixel|image|img|blank|bullet|cid:\S+|\S+\.(?:gif|png|jpe?g))?\W*", re.I
)


@dataclass(frozen=True)
class Link:
    text: str
    target: str


@dataclass
class Page:
    """The text of an HTML part, and what was left out of it."""

    text: str = ""
    links: list[Link] = field(default_factory=list)
    hidden: str = ""  # dropped, with no ordinary reason for being hidden
    variant: str = ""  # dropped too: meant for another size of screen, or for dark mode
    excused: str = ""  # dropped too: marked as a preview, or as for screen readers
    preview: str = ""  # dropped too: a short text before all else, which an inbox shows beside the subject
    doubtful: str = ""  # kept, although a person may not see it
    remote: str = ""  # kept: how it looks depends on a picture or style sheet, which we do not load
    worded: bool = False  # it has text besides the descriptions of its images
    designed: bool = False  # it has tables, images or links
    laid_out: bool = False  # it has a template's nested tables; looked for only if there is `remote` text
    smuggled: bool = False  # invisible characters spelled something
    cut: bool = False
    styles_unread: bool = False


def read_html(html: str, *, plain: bool = False) -> Page:
    """The HTML as Markdown. `plain` text has no markup, and gives each link whole, as `words <address>`."""
    return _Reader(StyledDocument(html), plain).read()


class _Reader:
    def __init__(self, document: StyledDocument, plain: bool) -> None:
        self._document = document
        self._plain = plain
        self._page = Page(styles_unread=document.styles_unread)
        self._out = Writer(plain)
        self._lists: list[Numbering | None] = []  # of each open list; None for bullets
        self._linked: set[str] = set()
        self._few_pictures = plain or len(document.tree.css("img")) <= FEW_PICTURES
        self._in_link = False
        self._struck = 0  # how many of the open elements cross their text out
        self._preview: list[str] = []
        self._hidden: list[str] = []
        self._excused: list[str] = []
        self._variant: list[str] = []
        self._doubtful: list[str] = []
        self._remote: list[str] = []
        self._gap = 0.0  # roughly, the pixels since the last text or picture
        self._above_row = 0.0  # `_gap` where this row began, since its cells stand side by side

    def read(self) -> Page:
        self._document.walk(self._enter, self._text)
        self._page.cut = self._document.cut
        preview = " ".join("".join(self._preview).split())
        if self._page.worded and len(preview) <= MAX_PREVIEW:
            self._page.preview = preview
        else:
            self._hidden.append(preview)
        self._page.designed = self._document.tree.css_first(f"table, img, a, {tree.RENAMED}a") is not None
        self._page.text = self._out.text()
        self._page.hidden = "".join(self._hidden).strip()
        self._page.excused = "".join(self._excused).strip()
        self._page.variant = "".join(self._variant).strip()
        self._page.doubtful = self._page.text if self._document.covered else " ".join(self._doubtful)
        self._page.remote = self._page.text if self._document.remote_sheet else " ".join(self._remote)
        self._page.laid_out = bool(self._page.remote and self._document.tree.css_first("table table table"))
        return self._page

    def _text(self, text: str, appearance: Appearance) -> None:
        if text.isspace():
            if appearance.preformatted and not appearance.hidden:
                self._out.verbatim(clean(text))
                self._gap += appearance.line * text.count("\n")
            elif not appearance.removed:
                if self._out.pieces:
                    self._out.pieces.append(" ")
                if not text.isascii() and appearance.size:
                    self._gap += appearance.line * (1 + len(text) // doubts.LINE_LENGTH)
            return
        if not text.isascii():
            self._page.smuggled |= smuggles(text)
        text = text if self._plain else clean(text)  # a preview spells invisible characters out
        if appearance.hidden:
            dropped = self._hidden if self._page.worded else self._preview
            if appearance.excuse:
                dropped = self._variant if appearance.excuse == VARIANT else self._excused
            dropped.append(f"{text} ")
            self._gap += 0 if appearance.removed else min(appearance.line, appearance.size)
            return
        if not (text[:1].isalnum() or _LETTER.search(text)):
            self._page.worded = self._page.worded or bool(text.strip())
            self._gap += appearance.line
        else:
            is_far = self._gap > doubts.LONG_GAP and self._page.worded
            if is_far or appearance.doubtful or (appearance.preformatted and doubts.has_long_gap(text)):
                self._doubtful.append(text)
            elif appearance.pictured:
                self._remote.append(text)
            self._page.worded = True
            self._gap = self._gap if is_far else 0
        if self._struck:
            text = layout.struck(text)
        if appearance.preformatted:
            self._out.verbatim(text)
            self._gap += appearance.line * text.count("\n", len(text.rstrip()))
        else:
            self._out.pieces.append(text)

    def _enter(self, element: Element) -> Callable[[], object] | None:
        """Writes what starts the element, and returns what ends it."""
        if element.appearance.removed:
            return None
        if element.is_set_apart:
            self._out.pieces.append(" ")
        leave, styles = self._enter_tag(element), element.styles
        if len(element.attributes.get("height") or "") > 1 or "height" in styles or "min-height" in styles:
            leave = self._enter_tall(element, leave)
        if not (styles or element.tag in layout.STRUCK):
            return leave
        self._gap += element.space
        if not layout.is_struck(element.tag, styles):
            return leave
        self._struck += 1
        return partial(self._leave_struck, leave)

    def _enter_tall(self, element: Element, leave: OnLeave) -> OnLeave:
        """Counts the part of an element's height that its content leaves empty."""
        given = element.styles.get("height") or element.attributes.get("height")
        height = max(pixels(given) or 0, pixels(element.styles.get("min-height")) or 0)
        if height < doubts.LINE / 2 or (element.tag == "img" and not element.is_tiny()):
            return leave
        above = min(self._gap, self._above_row) if element.tag in ("td", "th", "img") else self._gap
        if not 10 * doubts.LINE < height < 2 * doubts.LONG_GAP:  # Its text may stand at the bottom.
            self._gap = max(self._gap, above + height)
        if height <= 10 * doubts.LINE:
            return leave
        return partial(self._leave_tall, leave, height, above, len(self._out.lines))

    def _leave_tall(self, leave: OnLeave, height: float, above: float, first_line: int) -> None:
        if leave:
            leave()
        lines = len(self._out.lines) - first_line
        self._gap = max(self._gap, height - 5 * doubts.LINE * lines + (0 if lines else above))

    def _enter_tag(self, element: Element) -> Callable[[], object] | None:
        out, tag, attributes = self._out, element.tag, element.attributes
        if tag in ("td", "th"):
            span, height = attributes.get("colspan"), attributes.get("rowspan")
            columns = min(_number(span) or 1, MAX_COLUMNS // 4) if span else 1
            out.start_cell(tag == "th", columns, _number(height) if height else 0)
            return out.end_cell
        if tag == "tr":
            out.start_row()
            self._above_row = self._gap
            return out.end_row
        if tag == "table":
            if attributes.get("cellpadding", "0") != "0":
                self._gap += _number(attributes["cellpadding"])
            out.start_table(layout=attributes.get("role") in ("presentation", "none"))
            return out.end_table
        if tag == "tbody" and not element.styles:  # The parser puts one in every table.
            return None
        if tag == "a":
            return self._link(attributes.get("href") or "")
        tag = layout.drawn_as(tag, element.styles)
        if tag in layout.BLOCKS or tag in layout.PARAGRAPHS:
            # Outlook makes each line a paragraph with no margin.
            gap = tag in layout.PARAGRAPHS and "MsoNormal" not in (attributes.get("class") or "")
            out.end_line(gap)
            return partial(out.end_line, gap)
        if tag == "br":
            out.line_break()
            self._gap += element.appearance.line
        elif tag == "img":
            self._image(element)
        elif tag == "hr":
            self._gap += doubts.LINE / 2
            out.end_line(gap=True)
        elif tag == "sup" or (out.pieces and layout.is_raised(element.styles, out.pieces[-1])):
            return partial(self._superscript, out.position())
        else:
            return self._enter_block(element)
        return None

    def _enter_block(self, element: Element) -> Callable[[], object] | None:
        out, tag, attributes = self._out, element.tag, element.attributes
        if tag in _HEADINGS:
            out.end_line(gap=True)
            if self._plain:
                return partial(out.end_line, gap=True)
            out.marker = _HEADINGS[tag]
            return self._leave_marked
        if tag == "li":
            self._gap += doubts.LINE
            out.end_line()
            numbering = self._lists[-1] if self._lists else None
            indent = "  " * min(len(self._lists) - 1, MAX_INDENT)
            out.marker = indent + (f"{numbering.next(element)}. " if numbering else "- ")
            return self._leave_marked
        if tag in ("ul", "ol"):
            out.end_line()
            self._lists.append(Numbering.of(element))
            return self._leave_list
        if tag == "blockquote":
            out.end_line()
            # Gmail's "indent" button makes a blockquote without the bar: that is the author's own text.
            if re.search(r"border: ?none", attributes.get("style") or "") and "type" not in attributes:
                return out.end_line
            out.quotes += 1
            return self._leave_quote
        if tag == "pre":
            out.end_line(gap=True)
            return out.end_verbatim
        return None

    def _leave_marked(self) -> None:
        self._out.end_line()
        self._out.marker = ""

    def _leave_list(self) -> None:
        self._lists.pop()
        self._out.end_line(gap=not self._lists)

    def _leave_quote(self) -> None:
        self._out.end_line(gap=True)
        self._out.quotes -= 1

    def _leave_struck(self, leave: Callable[[], object] | None) -> None:
        self._struck -= 1
        if leave:
            leave()

    def _superscript(self, start: Position) -> None:
        if len(self._out.pieces) - start.piece < 20 and (text := self._out.take_since(start)):
            self._out.pieces.append(layout.raised(text))

    def _image(self, image: Element) -> None:
        if image.appearance.moved and not image.appearance.invisible and not image.is_tiny():
            self._document.covered = True
        if doubts.LONG_GAP / 4 < self._gap <= doubts.LONG_GAP and not image.is_tiny():
            self._gap = 0
        alt = clean_line((image.attributes.get("alt") or "")[: 4 * MAX_ALT])[:MAX_ALT]
        if not alt or _FILLER_ALT.fullmatch(alt):
            alt = "image" if self._in_link and self._few_pictures else ""
        if not alt or image.appearance.invisible:
            self._out.pieces.append(" " * self._plain)  # as in a preview, where a remark stands for it
            return
        if image.is_tiny():
            self._hidden.append(f"{alt} " if len(alt) > 50 else "")
        else:
            is_bare = self._plain or self._in_link or len(alt) < 3
            self._out.pieces.append(f" {alt} " if is_bare else f" [image: {alt}] ")

    def _link(self, href: str) -> Callable[[], object] | None:
        target = clean(href).replace("\t", "").replace("\n", "").strip()
        if self._in_link or not _SCHEME.match(target):
            return None
        self._in_link = True
        return partial(self._leave_link, target, self._out.position())

    def _leave_link(self, target: str, start: Position) -> None:
        out = self._out
        self._in_link = False
        written = out.take_since(start)
        if written is None:
            label = " ".join([*(line.text for line in out.lines[start.line :]), "".join(out.pieces)]).strip()
        else:
            label = " ".join(written.split())
        if label:
            self._page.links.append(Link(label, target))
        url = target if self._plain else _compact(target)
        # A target that was given once is not repeated, unless the text could be taken for the target.
        repeated = not self._plain and url in self._linked and not re.search(r"\w[.@]\w", label)
        if not label or repeated or _bare(label) in (_bare(url), _bare(target)):
            out.pieces.append(written or "")
            return
        self._linked.add(url)
        if written is not None and self._plain:
            out.pieces.append(_padded(written, f"<{url}>" if label == "image" else f"{label} <{url}>"))
        elif written is not None:
            label = label.replace("[", "(").replace("]", ")")
            out.pieces.append(_padded(written, f"[{label}]({url})"))
        elif "".join(out.pieces).strip():
            out.pieces.append(f" <{url}>")
        else:
            out.lines[-1].text += f" <{url}>"


def _compact(url: str) -> str:
    if wrapped := _WRAPPED.match(url):
        url = clean(unquote(wrapped[1]))
    if len(url) > MAX_URL:
        url = url[:100] + "…"
    if (shorter := _CAMPAIGN.sub(lambda found: found[0][0], url)) != url:
        url = re.sub("[?&](?=#|$)", "", shorter)
    return _ENDS_A_LINK.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), url)


def _bare(url: str) -> str:
    return url.removeprefix("mailto:").removeprefix("https://").removeprefix("http://").rstrip("/")


def _padded(original: str, replacement: str) -> str:
    return " " * original[0].isspace() + replacement + " " * original[-1].isspace()


def _number(value: str | None) -> int:
    return int(value) if value and value.isdecimal() and len(value) < 7 else 0
