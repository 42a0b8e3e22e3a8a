"""Rewrites a mail's HTML so that it can stand inside one of the owner's pages, and as text for a terminal.

The structure stays and every style goes, so nothing in the mail can be hidden, or restyle or cover the
page. A link cannot be followed: its target is written after it. No picture is fetched from outside.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import idna
import nh3

from mailmcp.mime.safety.invisible_characters import clean

# Deeper quotes and lists are not indented in the text, since each level copies every line within it.
MAX_INDENTED = 30

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_PARAGRAPHS = {"p", "pre", "blockquote", "table", *_HEADINGS}
_BLOCKS = {"div", "center", "ul", "ol", "li", "dl", "dt", "dd", "tr", "caption", "hr", *_PARAGRAPHS}
_INLINE = {"b", "strong", "i", "em", "u", "s", "del", "ins", "strike", "sub", "sup", "code", "span", "font"}
_TAGS = _BLOCKS | _INLINE | {"a", "br", "img", "thead", "tbody", "tfoot", "td", "th"}
# The page's own style sheet has rules for headings and definition lists.
_RENAMED = dict.fromkeys([*_HEADINGS, "center", "dl", "dt", "dd"], "div") | {"a": "u", "font": "span"}
_NUMBER = re.compile(r"-?[0-9]{1,9}")
_KEPT = {
    "colspan": re.compile("[0-9]{1,2}"),
    "rowspan": re.compile("[0-9]{1,2}"),
    "start": _NUMBER,
    "value": _NUMBER,
    "type": re.compile("[1aAiI]"),
    "dir": re.compile("ltr|rtl|auto"),
}
_READ = {"href", "title", "src", "alt", "border", *_KEPT}
_SCHEMES = {*nh3.ALLOWED_URL_SCHEMES, "cid", "data", "file"}
_EMBEDDED = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[\w+/=\s]*", re.IGNORECASE)
_BACKGROUND = re.compile(r"""(?:url\(|background=)\s*(?:["']|&quot;)?((?:https?:)?//[^\s"'<>)]+)""", re.I)


@dataclass(frozen=True)
class Rendered:
    html: str
    text: str
    remote_pictures: list[str]  # the addresses that the recipient's mail program will fetch
    shown_pictures: set[str]  # the Content-IDs of those that `html` shows


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    text: list[str] = field(default_factory=list)
    number: int = 1  # of a list's next item


def render(html: str, pictures: Mapping[str, str]) -> Rendered:
    """`pictures` gives the address of each of the mail's own pictures, by its Content-ID."""
    writer = _Writer(pictures)
    writer.feed(nh3.clean(html, tags=_TAGS, attributes={"*": _READ}, url_schemes=_SCHEMES, link_rel=None))
    writer.close()
    backgrounds = [url.removesuffix("&quot;") for url in _BACKGROUND.findall(html)]
    return Rendered(
        "".join(writer.html),
        re.sub(r"\n{3,}", "\n\n", "".join(writer.open[0].text)).strip("\n "),
        list(dict.fromkeys(writer.remote + backgrounds)),
        writer.shown,
    )


def visible(text: str, mark: str = "<mark>U+{:04X}</mark>") -> str:
    """The text with each invisible character spelled out, since it could carry data past the owner."""

    def spelled(run: re.Match[str]) -> str:
        if clean(run[0]) == run[0]:
            return run[0]
        return "".join(c if clean(c) else mark.format(ord(c)) for c in run[0])

    # Whole runs, since a joiner is needed in some words and is suspect in others.
    return re.sub(r"[^\t\n -~]+", spelled, text)


def readable_target(url: str) -> str:
    """The address, followed by its host in ASCII if other letters could make that look like another."""
    with suppress(ValueError):
        if not (host := unquote(urlsplit(url).hostname or "")).isascii():
            return f"{url} (at {idna.encode(host, uts46=True).decode()})"
    return url


class _Writer(HTMLParser):
    """Reads the well-nested output of nh3, and writes only tags and attributes of its own choosing."""

    def __init__(self, pictures: Mapping[str, str]) -> None:
        super().__init__()
        self._pictures = pictures
        self.html: list[str] = []
        self.open = [_Element("", {})]
        self.remote: list[str] = []
        self.shown: set[str] = set()
        self._preformatted = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "img":
            self._picture(attributes)
        elif tag in ("br", "hr"):
            self.html.append(f"<{tag}>")
            self.open[-1].text.append("\n" if tag == "br" else "\n----\n")
        else:
            kept = {
                name: attributes[name] for name in _KEPT if _KEPT[name].fullmatch(attributes.get(name, ""))
            }
            if tag in _HEADINGS:
                kept["class"] = "heading"
            elif tag == "table" and attributes.get("border", "0") != "0":
                kept["class"] = "ruled"
            written = "".join(f' {name}="{value}"' for name, value in kept.items())
            self.html.append(f"<{_RENAMED.get(tag, tag)}{written}>")
            self.open.append(_Element(tag, attributes | kept, number=int(kept.get("start", 1))))
            self._preformatted += tag == "pre"

    def handle_data(self, data: str) -> None:
        self.html.append(visible(escape(data)))
        text = self.open[-1].text
        if not self._preformatted:
            data = re.sub(r"[ \t\r\n]+", " ", data)
            starts_line = text[-1].endswith("\n") if text else self.open[-1].tag not in {"a", *_INLINE}
            data = data.lstrip(" ") if starts_line else data
        if data:
            text.append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag != self.open[-1].tag:
            return
        element = self.open.pop()
        self._preformatted -= tag == "pre"
        self.html.append(f"</{_RENAMED.get(tag, tag)}>")
        self._add_text(element)
        target = readable_target(element.attributes.get("href", "")) if tag == "a" else ""
        if target.removeprefix("mailto:") != "".join(element.text).strip():
            self._remark(target, "<{}>")
        if tag not in ("table", "thead", "tbody", "tfoot", "tr"):
            self._remark(element.attributes.get("title", ""), '"{}"')

    def _add_text(self, element: _Element) -> None:
        """Add the text of an element that has ended to that of its parent."""
        parent, tag, text = self.open[-1], element.tag, "".join(element.text)
        if tag in ("td", "th"):
            text = (" | " if parent.text else "") + text.strip()
            text = text if text.strip(" |") or "ruled" in self._classes() else ""
        elif tag in _BLOCKS:
            text = text.strip("\n").rstrip()
            indents = len(self.open) < MAX_INDENTED
            if tag == "blockquote" and indents:
                text = "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
            elif tag == "li":
                text = f"{_marker(parent, element)} " + (text.replace("\n", "\n   ") if indents else text)
            if parent.text and not parent.text[-1].endswith("\n"):
                parent.text.append("\n")
            text = text and text + ("\n\n" if tag in _PARAGRAPHS else "\n")
        elif tag in ("s", "del", "strike"):
            text = f"~~{text}~~"
        if text:
            parent.text.append(text)

    def _classes(self) -> list[str]:
        return [element.attributes.get("class", "") for element in self.open[-3:]]

    def _picture(self, attributes: dict[str, str]) -> None:
        source = attributes.get("src", "").strip()
        words = " ".join(filter(None, (attributes.get("alt"), attributes.get("title"))))
        content_id = unquote(source[4:]) if source.lower().startswith("cid:") else ""
        if content_id in self._pictures:
            self.shown.add(content_id)
            self.html.append(f'<img src="{escape(self._pictures[content_id])}" alt="" loading="lazy">')
        elif _EMBEDDED.fullmatch(source):
            self.html.append(f'<img src="{escape(source)}" alt="">')
        elif source and not source.lower().startswith(("cid:", "data:")):
            self.remote.append(source)
        self._remark(f"picture: {words}" if words else "picture", "[{}]")

    def _remark(self, words: str, form: str) -> None:
        """Write what a mail program shows only on demand. No mail can set this class, so none can fake it."""
        if words:
            self.html.append(f' <bdi class="remark">{visible(escape(words))}</bdi>')
            self.open[-1].text.append(" " + form.format(words))


def _marker(parent: _Element, item: _Element) -> str:
    """The bullet or number of a list's next item."""
    if parent.tag != "ol":
        return "-"
    given = item.attributes.get("value", "")
    number = int(given) if _NUMBER.fullmatch(given) else parent.number
    parent.number = number + 1
    kind = parent.attributes.get("type")
    return f"{chr(ord(kind) + number - 1)}." if kind in ("a", "A") and 0 < number <= 26 else f"{number}."
