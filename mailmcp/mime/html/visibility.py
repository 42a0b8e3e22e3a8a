"""Whether a person could see an element's text, given its styles and those it inherits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from mailmcp.mime.html import doubts
from mailmcp.mime.html.declarations import (
    CLIPPING,
    WINDOW,
    Colour,
    Declaration,
    Values,
    cascade,
    colour_of,
    pixels,
)

SMALLEST_FONT = 3  # pixels
_FAINTEST = 0.1
_SOLID = 0.9  # an opacity through which no text can be read
SAME_COLOUR = 20  # of 255, in the channel that differs most
_OFF_SCREEN = -500  # pixels
_FAR = 5_000  # pixels to the right or down
_EFFECTS = ("zoom", "scale", "translate")
_EFFECT_LISTS = ("transform", "filter", "clip", "clip-path")

# These have their own ways to paint, place or cut off their text, or show it only at times.
_DRAWN = ("svg", "math", "details", "object", "textarea")
_SVG_STYLES = ("display", "visibility", "opacity", "font-size")
# The attributes that `_appearance` is given. Of the second kind, it counts only that they are there.
_READ = frozenset({"color", "size", "bgcolor", "background", "text", "link", *_SVG_STYLES})
_NOTED = frozenset({"href", "hidden", "popover", "open"})
COUNTED = _READ | _NOTED
STYLED_BY_NAME = frozenset({"pre", "xmp", "textarea", "plaintext", "dialog", "mark", *_DRAWN})
_LONGEST_KEY = 1_000  # characters
_MOST_KNOWN = 4_000
_MOST_COLOURS = 12  # behind one text
_CLEAR = (0, 0, 0, 0)
_NAME_AND_VALUE = attrgetter("name", "value")
_HOW_HIDDEN = attrgetter("appearance.removed", "appearance.hidden", "appearance.doubtful", "covers")
_VARIABLE = re.compile(r"var\((--[\w-]+)(?: ,((?:[^()]|\([^()]*\))*))?\)")
_FUNCTION = re.compile(r"([a-z]+)(?:3d)?\(([^()]*)\)")
_GRADIENT = re.compile(r"[\w-]*gradient\(((?:[^()]|\([^()]*\))*)\)")
_STOP = re.compile(r"[\w-]+\([^()]*\)|#\w+|\b[a-z]+")

Backgrounds = tuple[Colour, ...]  # one colour, those of a gradient, or none where we cannot tell
Counted = tuple[tuple[str, str | None], ...]
Variables = frozenset[tuple[str, str]]  # names with their values


class Appearance(NamedTuple):
    """What decides whether the text in an element can be seen. Its children inherit it."""

    removed: bool = False  # nothing inside can undo this, unlike the rest
    invisible: bool = False
    size: float = 16
    opacity: float = 1  # its own times that of the elements around it
    colour: Colour | None = (0, 0, 0, 1)  # None where we cannot tell
    background: Backgrounds = ((255, 255, 255, 1),)
    link_colour: Colour | None = (0, 0, 238, 1)
    variables: Variables = frozenset()
    preformatted: bool = False
    excuse: str = ""  # the ordinary reason for which it is hidden, if it is
    hidden: bool = False
    unjudged: bool = False  # it is in an element whose effect on text we cannot work out
    moved: bool = False  # it is in an element that is out of its place
    pictured: bool = False  # a picture is behind it
    doubtful: bool = False  # its text may be hidden, for another reason than that picture
    line: float = doubts.LINE  # the height of an empty line


class Styled(NamedTuple):
    """An element's appearance, and what its children do not inherit."""

    appearance: Appearance
    values: Values
    covers: bool = False  # it paints where other text may be
    space: float = 0  # above and below it


# The rows of a table, and a sender's mails, repeat the same elements.
_known: dict[object, Styled] = {}


def counted(attributes: Mapping[str, str | None]) -> Counted:
    """The attributes that bear on an element's appearance."""
    if COUNTED.isdisjoint(attributes):
        return ()
    return tuple(
        [(name, attributes[name] if name in _READ else "") for name in attributes if name in COUNTED]
    )


def appearance_of(
    tag: str, own: Counted, declared: Sequence[Declaration], parent: Appearance
) -> Styled | None:
    """An element's appearance, or None if it has no styles. `declared` is in the order of the cascade.

    Where mail programs would disagree, the one that hides the text counts. Elements share the values.
    """
    if not (own or declared or tag in STYLED_BY_NAME):
        return None
    key = (tag, own, tuple(declared), parent)
    if (found := _known.get(key)) is None:
        found = _appearance_of(tag, dict(own), declared, parent)
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        texts = chain([tag], *own, *parent.variables, *map(_NAME_AND_VALUE, declared))
        if sum(map(len, filter(None, texts))) <= _LONGEST_KEY:
            _known[key] = found
    return found


def _appearance_of(
    tag: str, attributes: Mapping[str, str | None], declared: Sequence[Declaration], parent: Appearance
) -> Styled:
    readings = [_appearance(tag, attributes, styles, parent) for styles in cascade(declared)]
    return max(readings, key=_HOW_HIDDEN) if len(readings) > 1 else readings[0]


def _appearance(tag: str, attributes: Mapping[str, str | None], values: Values, parent: Appearance) -> Styled:
    removed, invisible, size, opacity, colour, background, link, variables, preformatted = parent[:9]
    unjudged, moved, pictured, line = parent.unjudged, parent.moved, parent.pictured, parent.line
    styles, paints, covers, space = values, tag == "svg", False, 0.0
    if tag == "a" and "href" in attributes:
        colour = link
    elif tag == "font":
        colour = _old_colour(attributes.get("color")) or colour
        size = 13 if attributes.get("size") else size
    elif tag in ("body", "table", "tbody", "tr", "td", "th"):
        if fill := _old_colour(attributes.get("bgcolor")):
            background, pictured, paints = (fill,), False, True
        if attributes.get("background"):
            styles = {"background-image": "url()"} | styles
        if tag == "body":
            colour = _old_colour(attributes.get("text")) or colour
            link = _old_colour(attributes.get("link")) or link
    elif tag in ("pre", "xmp", "textarea", "plaintext"):
        preformatted = True
    elif tag == "mark":
        styles = {"background-color": "yellow", "color": "black"} | styles
    elif tag == "dialog":
        styles = {"background-color": "white", "position": "absolute"} | styles
    elif tag in ("svg", "g", "text", "tspan"):  # SVG takes styles as attributes too
        styles = {name: value for name in _SVG_STYLES if (value := attributes.get(name))} | styles
    if "hidden" in attributes or "popover" in attributes or (tag == "dialog" and "open" not in attributes):
        styles = {"display": "none"} | styles
    if styles:
        styles, variables = _resolved(styles, variables)
        if "opacity" in styles and (own := pixels(styles["opacity"], 1)) is not None:
            opacity *= min(own, 1)
        is_plain = doubts.is_plain(styles)
        removed = removed or opacity < _FAINTEST or styles.get("display") in ("none", "table-column")
        removed = removed or (not is_plain and _is_removed(tag, styles, size))
        if styles.get("visibility") in ("hidden", "collapse", "visible"):
            invisible = styles["visibility"] != "visible"
        size = _font_size(styles.get("font-size"), size)
        colour = _colour("black" if styles.get("color") == "initial" else styles.get("color"), colour)
        if "-webkit-text-fill-color" in styles:
            colour = _colour(styles["-webkit-text-fill-color"], colour)
        fill_value, image = styles.get("background-color"), styles.get("background-image", "")
        if fill_value or image:
            is_sized = "background-size" in styles
            background, pictured, is_solid = _painted(
                background, pictured, colour, fill_value, image, is_sized
            )
            paints = paints or is_solid
        if "text" in styles.get("background-clip", ""):
            colour = None  # painted with the background
        if "white-space" in styles:
            preformatted = styles["white-space"].startswith(("pre", "break"))
        space, line = doubts.space_of(styles, size), doubts.line_of(styles, size, line)
        if not is_plain:
            unjudged = unjudged or doubts.is_unjudged(tag, styles, size)
            shift, paints = doubts.shift_of(styles, size), paints or "border" in styles
            moved = moved or shift > doubts.NUDGE
            covers = doubts.spills(styles) or (paints and shift > doubts.NUDGE / 2)
        covers = covers or (paints and doubts.is_padded_over_lines(tag, styles))
    unjudged = unjudged or tag in _DRAWN
    lost = [_blends(colour, each, opacity) for each in background or [None]]
    hidden = removed or invisible or size < SMALLEST_FONT or all(lost)
    is_unknown = colour is None or not (background or pictured)
    doubtful = unjudged or moved or is_unknown or any(lost) or line > doubts.LONG_GAP
    covers = (covers or (moved and paints)) and opacity > _SOLID and not (removed or invisible)
    inherited = removed, invisible, size, opacity, colour, background, link, variables, preformatted
    appearance = Appearance(*inherited, parent.excuse, hidden, unjudged, moved, pictured, doubtful, line)
    return Styled(appearance, values, covers, 0 if removed else space)


def _resolved(styles: Values, inherited: Variables) -> tuple[Values, Variables]:
    """The values with var() filled in, and the variables that the children inherit."""
    if "--" in "".join(styles) and len(inherited) < 200:
        own = {name: value for name, value in styles.items() if name[:2] == "--"}
        inherited = frozenset((dict(inherited) | own).items())
    for _ in range(3):  # a variable may name another
        if "var(" not in "".join(styles.values()):
            break
        styles = _filled_in(styles, dict(inherited))
    return styles, inherited


def _filled_in(styles: Values, variables: Values) -> Values:
    return {
        name: _VARIABLE.sub(lambda found: variables.get(found[1], found[2] or "").strip(), value)[:300]
        for name, value in styles.items()
    }


def _is_removed(tag: str, styles: Values, size: float) -> bool:
    """Whether the styles hide the element with all that is in it."""

    def lengths(*names: str) -> list[float]:
        if styles.keys().isdisjoint(names):
            return []
        values = [styles[name] for name in names if name in styles]
        found = (pixels(value, WINDOW if "%" in value else size) for value in values)
        return [length for length in found if length is not None]

    if styles.get("content-visibility") == "hidden":
        return True
    offsets = ["text-indent", "margin-left", "margin-top"]
    if styles.get("position") in ("absolute", "fixed", "relative"):
        offsets += ["left", "top", "right", "bottom"]
    if any(not _OFF_SCREEN < length < _FAR for length in lengths(*offsets)):
        return True
    if any(length <= -size / 2 < 0 for length in lengths("letter-spacing")):
        return True
    if styles.get("overflow-x") in CLIPPING or styles.get("overflow-y") in CLIPPING:
        for side in ("width",) if tag in ("td", "th") else ("width", "height"):  # a cell grows to its text
            given = lengths(side, f"max-{side}")
            if given and max([min(given), *lengths(f"min-{side}")]) < SMALLEST_FONT:
                return True
        if any(length >= -_OFF_SCREEN for length in lengths("text-indent")):
            return True
    if styles.keys().isdisjoint(_EFFECTS + _EFFECT_LISTS):
        return False
    effects = [(name, styles[name]) for name in _EFFECTS if name in styles]
    for name in _EFFECT_LISTS:
        effects += _FUNCTION.findall(styles[name]) if name in styles else ()
    return any(_effect_hides(name, arguments.replace(",", " ").split()) for name, arguments in effects)


def _effect_hides(name: str, arguments: list[str]) -> bool:
    """Whether a transform, filter or clipping shape leaves nothing to see."""
    if not arguments:
        return False
    lengths = [pixels(each, 300 if name.startswith("translate") else 1) for each in arguments]
    known = [length for length in lengths if length is not None]
    match name:
        case "opacity":
            return any(length < _FAINTEST for length in known)
        case "alpha":  # Internet Explorer's, which old Outlook uses
            return arguments[-1] == "0"
        case "blur":
            return any(length >= 10 for length in known)
        case "zoom":
            return any(0 < length <= _FAINTEST for length in known)
        case "scale" | "scalex" | "scaley":
            return any(abs(length) <= _FAINTEST / 2 for length in known[:2])
        case "matrix":
            return len(known) == 6 and abs(known[0] * known[3] - known[1] * known[2]) < 0.003
        case "translate" | "translatex" | "translatey":
            return any(not _OFF_SCREEN < length < _FAR for length in known)
        case "rotatex" | "rotatey":
            return arguments[0].lstrip("-") in ("90deg", "270deg")
        case "circle" | "ellipse":
            return lengths[0] == 0
        case "polygon":
            return len(set(known[::2])) == 1 or len(set(known[1::2])) == 1
        case "rect" if len(lengths) == 4:
            top, right, bottom, left = lengths
            sides = ((top, bottom), (left, right))
            return any(end is not None and end - (start or 0) <= 1 for start, end in sides)
        case "inset":
            shares = [(pixels(each, WINDOW) or 0) / WINDOW for each in arguments[:4]]
            above, after, below, before = (shares * 4)[:4] if len(shares) != 3 else (*shares, shares[1])
            return max(above + below, before + after) >= 1
    return False


def _font_size(value: str | None, inherited: float) -> float:
    if value is None or value in ("inherit", "unset", "revert", "smaller", "larger"):
        return inherited
    size = pixels(value, inherited)
    if size is not None:
        return size if size >= 0 else inherited
    return 16 if re.search(r"small|medium|large|initial|\(", value) else inherited


@lru_cache(maxsize=1024)
def _painted(
    below: Backgrounds, pictured: bool, text: Colour | None, fill: str | None, image: str, is_sized: bool
) -> tuple[Backgrounds, bool, bool]:
    """The colours behind an element's text, whether a picture is there, and whether it paints solidly."""
    paints = False
    for layer in _layers(text, fill, image, is_sized):
        below = _painted_over(below, layer or ())
        is_solid = all(each[3] > _SOLID for each in layer or ())
        pictured, paints = layer is None or (pictured and not is_solid), paints or is_solid
    return below, pictured, paints


def _layers(
    text: Colour | None, fill: str | None, image: str, is_sized: bool
) -> Iterator[Backgrounds | None]:
    """What an element paints behind its text, lowest first. None is a picture."""
    if fill:
        colour = text if fill == "currentcolor" else _colour(fill, _CLEAR)
        yield (colour,) if colour else ()
    if gradient := _GRADIENT.fullmatch(image):
        words = _STOP.findall(gradient[1])
        stops = [text if word == "currentcolor" else colour_of(word) for word in words]
        is_known = all(stop or "(" not in word for stop, word in zip(stops, words, strict=True))
        stops += [_CLEAR] * is_sized  # It may not reach the text.
        yield tuple(filter(None, stops)) if is_known else ()
    elif "(" in image:
        yield None if "url(" in image else ()


def _painted_over(below: Backgrounds, layer: Backgrounds) -> Backgrounds:
    """The colours that result from a layer that may let those below it show through."""
    found: dict[Colour, None] = {}
    for over in layer:
        share = over[3]
        if share <= _SOLID and not below:
            return ()
        for under in below if share < 1 and below else [over]:
            red, green, blue = (round(over[at] * share + under[at] * (1 - share)) for at in range(3))
            found[red, green, blue, 1] = None
    return tuple(found) if len(found) <= _MOST_COLOURS else ()


def _colour(value: str | None, inherited: Colour | None) -> Colour | None:
    """The colour that a value gives, or None if we cannot work it out."""
    if not value:
        return inherited
    value = value[:60].strip("\"' ").lower()
    value = "#" + value if len(value) == 6 and re.fullmatch("[0-9a-f]{6}", value) else value
    return colour_of(value) or (None if "(" in value else inherited)


def _old_colour(value: str | None) -> Colour | None:
    """Parse a legacy colour attribute such as bgcolor, where any text is a colour (HTML 2.3.6)."""
    if not value or (value := value[:128].strip().lower()) in ("", "transparent"):
        return None
    if (colour := _colour(value, None)) and colour[3] == 1:
        return colour
    digits = re.sub("[^0-9a-f]", "0", value.removeprefix("#")) or "0"
    width = -(-len(digits) // 3)
    parts = [digits.ljust(3 * width, "0")[at * width :][:width][-8:] for at in range(3)]
    while len(parts[0]) > 2 and all(part[0] == "0" for part in parts):
        parts = [part[1:] for part in parts]
    red, green, blue = (int(part[:2], 16) for part in parts)
    return red, green, blue, 1


@lru_cache(maxsize=1024)
def _blends(text: Colour | None, background: Colour | None, opacity: float) -> bool:
    if text is None:
        return False
    if text[3] < _FAINTEST:
        return True
    if background is None:
        return False
    difference = max(abs(text[0] - background[0]), abs(text[1] - background[1]), abs(text[2] - background[2]))
    return difference * text[3] * opacity <= SAME_COLOUR
