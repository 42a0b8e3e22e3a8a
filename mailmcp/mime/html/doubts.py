"""Styling that may hide text in ways that only a browser could work out. The text stays, with a warning."""

import re
from functools import lru_cache

from mailmcp.mime.html.declarations import CLIPPING, UNJUDGED, WINDOW, Values, pixels

LINE = 20  # pixels
LINE_LENGTH = 200  # spaces
LONG_GAP = 1_000  # pixels of empty space, after which a person takes the mail to have ended
NUDGE = 16  # pixels: text that is moved by no more stays on its own background

_SHIFTS = ("top", "right", "bottom", "left")
_MARGINS = tuple(f"margin-{side}" for side in _SHIFTS)
_SPACES = ("margin-top", "margin-bottom", "padding-top", "padding-bottom", "border")
_INDENTS = ("margin-left", "padding-left", "text-indent")
_MOVES = ("transform", "translate", "scale")
_EFFECTS = (*_MOVES, "clip", "clip-path", "filter")
_INLINE = ("span", "font", "b", "i")
_PLAIN = frozenset(
    {"color", "background-color", "background-image", "font-size", "line-height", "display", "vertical-align"}
    | {"width", "max-width", "padding-top", "padding-bottom", "padding-left", *_MARGINS, "white-space"}
    | {"text-decoration-line", "list-style-type"}
)
_MODEST = re.compile(r"0|auto|[0-9]{1,2}(?:\.[0-9]+)?(?:px|pt)|[0-9]?(?:\.[0-9]+)?rem")
_MEASURED = frozenset({"padding-left", *_MARGINS})
_EMPTY_LINES = re.compile(rf"\n(?:[^\S\n]*+\n){{{LONG_GAP // LINE}}}[^\S\n]*+\S")
_PAINTS = re.compile("--|.*color|background|box-shadow|outline|text-decoration")
_NO_EFFECT = re.compile("none|auto|progid|glow|dropshadow|shadow|alpha")  # but in Internet Explorer


def is_plain(styles: Values) -> bool:
    """Whether it has only colours, sizes and modest spacing, as most elements do. A quick first look."""
    return all(map(_is_plain, styles.items()))


@lru_cache(maxsize=1024)
def _is_plain(declaration: tuple[str, str]) -> bool:
    name, value = declaration
    if name in _MEASURED:
        return bool(_MODEST.fullmatch(value))
    return name in _PLAIN and ("color" in name or not re.search("[( ]", value))


def is_unjudged(tag: str, styles: Values, size: float) -> bool:
    """Whether its text may be masked, distorted, pushed aside or cut off, or we cannot compute a value."""
    for name, value in styles.items():
        if name in _EFFECTS:
            if not _NO_EFFECT.match(value):
                return True
        elif name == UNJUDGED or ("(" in value and not _PAINTS.match(name) and pixels(value) is None):
            return True
    if not -5 * LINE < sum(_lengths(styles, size, _INDENTS)) < LONG_GAP:
        return True
    if "text-decoration-line" in styles and _widest(styles["text-decoration-line"]) > size / 3:
        return True
    heights = [] if tag in ("td", "th", "tr", "table") else _lengths(styles, size, ("height", "max-height"))
    if styles.get("overflow-x") not in CLIPPING and styles.get("overflow-y") not in CLIPPING:
        return any(height < size / 2 for height in heights)  # What follows lies on its text.
    if heights or "aspect-ratio" in styles or styles.get("white-space") in ("nowrap", "pre"):
        return True
    widths = _lengths(styles, size, ("width", "max-width"))
    return any(width < 3 * size for width in widths) or pixels(styles.get("line-height")) == 0


def shift_of(styles: Values, size: float) -> float:
    """By how many pixels it is out of its place, where it may lie over or under something else."""
    position = styles.get("position")
    if position in ("absolute", "fixed", "sticky") or "grid-area" in styles:
        return LONG_GAP
    if any(styles[name] != "none" for name in _MOVES if name in styles):
        return LONG_GAP
    shifts = _lengths(styles, size, _SHIFTS) if position == "relative" else []
    return sum(map(abs, shifts)) - min([0, *_lengths(styles, size, _MARGINS)])


def spills(styles: Values) -> bool:
    """Whether a shadow or an outline paints far outside its box."""
    reach = _widest(styles["outline"]) if "outline" in styles else 0
    for shadow in (
        re.sub(r"\([^()]*\)", "", styles["box-shadow"]).split(",") if "box-shadow" in styles else ()
    ):
        lengths = [each for word in shadow.split() if (each := pixels(word)) is not None]
        reach = max(reach, sum(map(abs, lengths[:2])) + sum(lengths[3:]) - sum(lengths[2:3]))
    return reach > NUDGE


def is_padded_over_lines(tag: str, styles: Values) -> bool:
    """Whether it is inline, so that its padding takes no room and reaches over the line above."""
    is_inline = tag in _INLINE and styles.get("display", "inline") == "inline"
    return is_inline and (pixels(styles.get("padding-top")) or 0) > NUDGE


def line_of(styles: Values, size: float, inherited: float) -> float:
    """The height of one of its lines."""
    if (height := pixels(value := styles.get("line-height", ""), size)) is None:
        return inherited
    return height * size if value[-1].isdigit() else height


def space_of(styles: Values, size: float) -> float:
    """The pixels of margin, border and padding above and below it."""
    return sum([_space(styles[name], size) for name in _SPACES if name in styles])


@lru_cache(maxsize=1024)
def _space(value: str, size: float) -> float:
    return max(pixels(value, WINDOW if "%" in value else size) or 0, 0)


def has_long_gap(text: str, compact: str = "") -> bool:
    """Whether empty lines push some of a plain text far down. `compact` serves only a quick first test."""
    dropped = len(text) - len(compact) >= 40 and text.count("\n") - compact.count("\n") >= 40
    return dropped and _EMPTY_LINES.search(text) is not None


def _widest(value: str) -> float:
    return max(pixels(word) or 0 for word in re.sub(r"\([^()]*\)", "", value).split(" "))


def _lengths(styles: Values, size: float, names: tuple[str, ...]) -> list[float]:
    """The values of those properties in pixels. A percentage counts only where it is one of the width."""
    found = []
    for name in names:
        if (value := styles.get(name)) and not ("%" in value and "height" in name and value != "0%"):
            found.append(pixels(value, WINDOW if "%" in value else size))
    return [length for length in found if length is not None]
