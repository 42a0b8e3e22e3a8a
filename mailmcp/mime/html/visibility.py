"""Whether a person could see an element's text, given its styles and those it inherits."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from PIL import ImageColor

from mailmcp.mime.html.css import Declarations

Colour = tuple[int, int, int, float]

_SMALLEST_FONT = 3  # pixels
_FAINTEST = 0.1
_SAME_COLOUR = 20  # of 255, in the channel that differs most
_OFF_SCREEN = -500  # pixels

_LENGTH = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e\d{1,2})?)([a-z%]*)")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 38, "mm": 3.8, "rem": 16, "vw": 9, "vh": 9}
_COLOUR_WORD = re.compile(r"(?:rgb|hsl)a?\([^)]*\)|#?\w+")
_FONT_SIZE = re.compile(r"(?<![^ ])([\d.]+[a-z%]+|0)(?=[/ ])")
_VARIABLE = re.compile(r"var\(\s*(--[\w-]+)\s*(?:,([^()]*))?\)")
_SHRUNK = re.compile(r"(?:scale[xy]?|opacity)\(\s*0?\.?0\d*%?\s*[,)]")
_CLIPPED = re.compile(
    r"rect\((?:\s*[01](?:px)?[\s,]*){4}\)|inset\(\s*(?:[5-9]\d|100)%|circle\(\s*0(?:px|%)?[ )]"
)


class Look(NamedTuple):
    removed: bool = False  # nothing inside can undo this, unlike the rest
    invisible: bool = False
    size: float = 16
    colour: Colour | None = (0, 0, 0, 1)  # None where we cannot tell
    background: Colour | None = (255, 255, 255, 1)
    link_colour: Colour | None = (0, 0, 238, 1)
    variables: Mapping[str, str] = {}
    preformatted: bool = False
    excused: bool = False  # hidden for an ordinary reason, if it is hidden
    hidden: bool = False


def look_of(tag: str, attributes: Mapping[str, str | None], styles: Declarations, parent: Look) -> Look:
    """`styles` are the declarations of the style sheets, updated with those of the element itself."""
    removed, invisible, size, colour, background, link_colour, variables, preformatted, excused, _ = parent
    if tag == "a" and "href" in attributes:
        colour = link_colour
    elif tag == "font":
        colour = _colour(attributes.get("color"), colour)
        size = 13 if attributes.get("size") else size
    elif tag in ("body", "table", "tbody", "tr", "td", "th"):
        background = _colour(attributes.get("bgcolor"), background)
        background = None if attributes.get("background") else background
        if tag == "body":
            colour = _colour(attributes.get("text"), colour)
            link_colour = _colour(attributes.get("link"), link_colour)
    elif tag in ("pre", "xmp", "textarea", "plaintext"):
        preformatted = True
    if "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
        styles = {"display": "none"} | styles
    if styles:
        styles, variables = _resolved(styles, variables)
        removed = removed or _is_removed(styles, size)
        if styles.get("visibility") in ("hidden", "collapse", "visible"):
            invisible = styles["visibility"] != "visible"
        size = _font_size(styles, size)
        colour = _colour(styles.get("-webkit-text-fill-color") or styles.get("color"), colour)
        background = _background(styles, background, colour)
        if "text" in styles.get("background-clip", styles.get("-webkit-background-clip", "")):
            colour = None  # painted with the background
        if "white-space" in styles:
            preformatted = styles["white-space"].startswith(("pre", "break"))
    hidden = removed or invisible or size < _SMALLEST_FONT or _blends(colour, background)
    return Look(
        removed, invisible, size, colour, background, link_colour, variables, preformatted, excused, hidden
    )


def pixels(value: str | None, relative_to: float = 16) -> float | None:
    found = _LENGTH.fullmatch(value.strip()[:30]) if value else None
    if not found:
        return None
    scale = {"%": relative_to / 100, "em": relative_to, "ex": relative_to / 2}.get(found[2])
    return float(found[1]) * (_PIXELS.get(found[2], 16) if scale is None else scale)


def _resolved(styles: Declarations, variables: Mapping[str, str]) -> tuple[Declarations, Mapping[str, str]]:
    """With important declarations on top, and var() filled in."""
    names = "".join(styles)
    if "!" in names:
        styles = styles | {name[1:]: value for name, value in styles.items() if name[0] == "!"}
    if "--" in names and len(variables) < 200:
        variables = {**variables, **{name: value for name, value in styles.items() if name[:2] == "--"}}
    if "var(" in "".join(styles.values()):
        styles = {
            name: _VARIABLE.sub(lambda found: variables.get(found[1], found[2] or "").strip(), value)[:200]
            for name, value in styles.items()
        }
    return styles, variables


def _is_removed(styles: Declarations, size: float) -> bool:
    def at_most(limit: float, *names: str, whole: float = 900) -> bool:
        values = ((styles[name], whole if "%" in styles[name] else size) for name in names if name in styles)
        return any((length := pixels(*value)) is not None and length <= limit for value in values)

    if styles.get("display") == "none" or styles.get("content-visibility") == "hidden":
        return True
    if at_most(_FAINTEST / 2, "opacity", "scale", whole=1):
        return True
    if at_most(_OFF_SCREEN, "text-indent", "margin-left", "margin-top"):
        return True
    if "-" in styles.get("margin", ""):
        sides = [pixels(side) or 0 for side in styles["margin"].split()]
        if min(sides) <= _OFF_SCREEN:
            return True
    if styles.get("position") in ("absolute", "fixed", "relative"):
        far = (pixels(styles.get(side)) or 0 for side in ("left", "top", "right"))
        if at_most(_OFF_SCREEN, "left", "top", "right") or max(far) >= 5_000:
            return True
    overflow = styles.get("overflow") or styles.get("overflow-y") or styles.get("overflow-x") or "visible"
    if overflow != "visible" and at_most(1, "height", "max-height", "width", "max-width"):
        return True
    if effects := styles.get("transform", "") + styles.get("filter", ""):
        return bool(_SHRUNK.search(effects) or re.search(r"translate[xy]?\([^)]*-\d{4}", effects))
    clip = styles.get("clip", "") + styles.get("clip-path", "")
    return bool(clip and _CLIPPED.search(clip))


def _font_size(styles: Declarations, inherited: float) -> float:
    value = styles.get("font-size")
    if value is None and "font" in styles:
        found = _FONT_SIZE.search(styles["font"])
        value = found[1] if found else "medium"
    if value is None or value in ("inherit", "unset", "smaller", "larger"):
        return inherited
    size = pixels(value, inherited)
    return 16 if size is None or size < 0 else size


def _background(styles: Declarations, inherited: Colour | None, text: Colour | None) -> Colour | None:
    shorthand = styles.get("background", "")
    if re.search(r"url\(|gradient\(", shorthand + styles.get("background-image", "")):
        return None
    value = styles.get("background-color") or shorthand
    if "currentcolor" in value:
        return text
    for word in _COLOUR_WORD.findall(value):
        if colour := _parsed_colour(word):
            return colour if colour[3] > 0.9 else inherited if colour[3] < _FAINTEST else None
    return None if "(" in value else inherited


def _colour(value: str | None, inherited: Colour | None) -> Colour | None:
    if not value:
        return inherited
    value = value[:60].strip("\"' ").lower()
    return _parsed_colour(value) or (None if "(" in value else inherited)


@lru_cache(maxsize=1024)
def _parsed_colour(value: str) -> Colour | None:
    if value == "transparent":
        return (0, 0, 0, 0)
    try:
        if value.startswith(("rgb", "hsl")):
            numbers = re.findall(r"[\d.]+%?", value)
            alpha = pixels(numbers[3], 1) if len(numbers) > 3 else 1
            if value.startswith("hsl"):
                red, green, blue = ImageColor.getrgb(f"hsl({','.join(numbers[:3])})")[:3]
            else:
                red, green, blue = (min(255, round(pixels(number, 255) or 0)) for number in numbers[:3])
            return (red, green, blue, min(1, alpha or 0))
        channels = ImageColor.getrgb("#" + value if re.fullmatch("[0-9a-f]{6}", value) else value)
    except ValueError:
        return None
    return (channels[0], channels[1], channels[2], channels[3] / 255 if len(channels) == 4 else 1)


def _blends(text: Colour | None, background: Colour | None) -> bool:
    if text is None:
        return False
    if text[3] < _FAINTEST:
        return True
    if background is None:
        return False
    difference = max(abs(text[0] - background[0]), abs(text[1] - background[1]), abs(text[2] - background[2]))
    return difference * text[3] <= _SAME_COLOUR
