"""What the look of a document's text means: unseen, crossed out, raised, or a tracked change."""

import re
from dataclasses import dataclass
from functools import cached_property

from mailmcp.mime.html import layout, visibility

Colour = tuple[int, int, int]

WHITE = (255, 255, 255)
SMALLEST_POINTS = visibility.SMALLEST_FONT * 3 / 4
TICKED, UNTICKED = "[x]", "[ ]"
INSERTED, DELETED = "{{+{}+}}", "[-{}-]"

_DELETION = re.compile(r"\[-(?:(?!\[-).){1,2000}?-\]")
_GROUPED = re.compile(r"(?<![\d.,'’])\d{1,3}([,.'’ \xa0\u202f])\d{3}(?:\1\d{3}){0,4}(?!\d)(?:[.,]\d+)?")
_SPLIT = re.compile(r"\b([^\W\d]{1,40})(?:-\n *|\^)(\w{1,40})")


@dataclass(frozen=True)
class Look:
    colour: Colour | None = None  # None if it is automatic or unknown
    background: Colour | None = WHITE  # None if it is unknown, as over a picture
    points: float = 11
    hidden: bool = False
    struck: bool = False
    raised: bool = False

    @cached_property
    def unseen(self) -> bool:
        return self.hidden or self.points < SMALLEST_POINTS or blends(self.colour, self.background)

    @cached_property
    def doubtful(self) -> bool:
        """Whether it is white, and what is behind it is not known."""
        return self.background is None and not self.unseen and blends(self.colour, WHITE)

    def marked(self, text: str) -> str:
        text = layout.raised(text) if self.raised else text
        return layout.struck(text) if self.struck else text


def blends(colour: Colour | None, background: Colour | None) -> bool:
    """Whether text of that colour is lost on that background."""
    if not (colour and background):
        return False
    return max(abs(a - b) for a, b in zip(colour, background, strict=True)) <= visibility.SAME_COLOUR


def rgb(value: str | None) -> Colour | None:
    """The colour of "#RRGGBB", "RRGGBB" or "AARRGGBB", or None for anything else."""
    if not (value and re.fullmatch("(#|[0-9a-fA-F]{2})?[0-9a-fA-F]{6}", value)):
        return None
    red, green, blue = bytes.fromhex(value[-6:])
    return red, green, blue


def joined(text: str) -> str:
    """The text with neighbouring runs merged where both are crossed out, inserted or deleted."""
    return text.replace("~~~~", "").replace("+}{+", "").replace("-][-", "")


def mark(kind: str, words: str = "") -> str:
    """The placeholder for a picture, a chart or a comment, such as "[chart: Sales]"."""
    return f"[{kind}: {' '.join(words.split())}]" if words.strip() else f"[{kind}]"


def other_spellings(text: str) -> list[str]:
    """What a person might type in a search for parts of a document's text.

    That is numbers without their grouping, words that a mark or line split, and lines with changes accepted.
    """
    numbers = (each[0].replace(each[1], "") for each in _GROUPED.finditer(text))
    whole = (each[1] + each[2] for each in _SPLIT.finditer(text))
    changed = (line for line in text.split("\n") if "[-" in line or "{+" in line)
    accepted = (_DELETION.sub("", line).replace("{+", "").replace("+}", "") for line in changed)
    return list(dict.fromkeys([*numbers, *whole, *accepted]))
