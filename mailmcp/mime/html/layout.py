"""The parts of an element's look that change what its text means."""

import re
from collections.abc import Mapping

from mailmcp.mime.html.declarations import pixels

PARAGRAPHS = frozenset({"p", "dl", "figure", "address", "section", "article", "header", "footer"})
BLOCKS = frozenset(
    {"div", "center", "dt", "dd", "caption", "figcaption", "main", "nav", "aside", "form", "fieldset"}
    | {"legend", "details", "summary", "button"}
)
STRUCK = frozenset({"s", "strike", "del"})
_INLINE = frozenset({"span", "font", "b", "strong", "i", "em", "small", "label"})
_SIGNED = re.compile(r"[-+−]?\d")


def drawn_as(tag: str, styles: Mapping[str, str]) -> str:
    """The tag, or "div" for an inline element that its style puts on a line of its own."""
    display = styles.get("display", "inline")
    is_block = display in ("block", "flex", "grid", "table", "table-row", "list-item", "flow-root")
    return "div" if is_block and tag in _INLINE else tag


def is_set_apart(styles: Mapping[str, str], parent: Mapping[str, str]) -> bool:
    """Whether it is a box beside the one before it, so that "1" and "20.00" are not 120.00."""
    return styles.get("display") == "table-cell" or parent.get("display", "").endswith(("flex", "grid"))


def is_struck(tag: str, styles: Mapping[str, str]) -> bool:
    """Whether its text is crossed out. A crossed-out price means the opposite of a plain one."""
    return tag in STRUCK or "line-through" in styles.get("text-decoration-line", "")


def struck(text: str) -> str:
    """Crossed-out text as plain text, with its outer spaces outside the marks."""
    return text.replace(text.strip(), f"~~{text.strip()}~~", 1) if text.strip() else text


def is_raised(styles: Mapping[str, str], before: str) -> bool:
    """Whether its style lifts its text above the line just after a digit, as the cents of a price."""
    if not before[-1:].isdigit():
        return False
    align = styles.get("vertical-align", "")
    lifts = [pixels(align)]
    if styles.get("position") in ("relative", "absolute"):
        lifts += [pixels(styles.get("bottom")), -(pixels(styles.get("top")) or 0)]
    return align in ("super", "top", "text-top") or any(lift and lift > 0 for lift in lifts)


def raised(text: str) -> str:
    """A superscript as plain text. Digits get a "^", or raised cents would make a price 100 times as much."""
    return f"^{text}" if _SIGNED.match(text) else text
