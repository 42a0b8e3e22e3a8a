"""The CSS declarations and lengths that bear on whether text is seen, crossed out, raised or numbered.

A browser ignores a value that it does not know, so `display:none; display:x` hides. A value that only some
mail programs accept, or that we cannot check, is marked as doubtful, and the text is judged both ways.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter, mul
from typing import Any, NamedTuple

import tinycss2
from tinycss2 import color4

from mailmcp.mime.html import plain_css

Colour = tuple[int, int, int, float]
Values = dict[str, str]

WINDOW = 900  # pixels across the desktop window in which a mail is judged
CLIPPING = ("hidden", "clip", "scroll", "auto", "overlay")
# Stands for any declaration that could hide text, and whose effect we do not work out.
UNJUDGED = "unjudged"

_THICK = 20  # pixels
_MAX_VALUE = 300
_MAX_DEPTH = 4  # of functions inside functions

_NUMBER = r"-?[\d.]+(?:e[+-]\d+)?"
_SIZE = r"(?:0|[\d.]+(?:e[+-]\d+)?(?:%|px|pt|pc|in|cm|mm|q|r?em|ex|ch|v[wh]|vmin|vmax))"
_LENGTH = rf"-?{_SIZE}"
_FONT_SIZE = rf"{_SIZE}|(?:xx?x?-)?(?:small|large)|medium|smaller|larger"
_EXTENT = rf"{_SIZE}|(?:min|max|fit)-content"
_OVERFLOW = "visible|hidden|clip|scroll|auto|overlay"
_TRANSFORM = rf"scale[xy]?\({_NUMBER}\)|translate[xy]?\({_LENGTH}\)|rotate\({_NUMBER}deg\)"
_GRAMMAR = {
    name: re.compile(values)
    for names, values in {
        "display": "none|contents|list-item|flow-root|block|inline|inline-block|-webkit-box"
        "|(?:inline-)?(?:flex|grid|table)|table-(?:row|cell|column|caption|(?:row|column|header|footer)-group)",
        "visibility": "visible|hidden|collapse",
        "content-visibility": "visible|hidden|auto",
        "opacity": f"{_NUMBER}%?",
        "zoom": f"normal|{_NUMBER}%?",
        "letter-spacing": f"normal|{_LENGTH}",
        "text-decoration-line": ".+",
        "scale": f"none|{_NUMBER}%?(?: {_NUMBER}%?)?",
        "translate": f"none|{_LENGTH}(?: {_LENGTH})?",
        "font-size": _FONT_SIZE,
        "width height min-width min-height": f"auto|{_EXTENT}",
        "max-width max-height": f"none|{_EXTENT}",
        "left top right bottom margin-left margin-top margin-right margin-bottom": f"auto|{_LENGTH}",
        "text-indent padding-top padding-bottom padding-left": _LENGTH,
        "line-height": f"normal|{_NUMBER}|{_SIZE}",
        "grid-area box-shadow outline border aspect-ratio background-size": ".+",
        "vertical-align": f"[a-z-]+|{_LENGTH}",
        "position": "static|relative|absolute|fixed|sticky",
        "overflow-x overflow-y": _OVERFLOW,
        "white-space": "normal|nowrap|pre|pre-wrap|pre-line|break-spaces",
        "background-clip": "text|(?:border|padding|content)-box",
        "background-image": r"none|url\(\)",
        "transform": f"none|{_TRANSFORM}",
        "filter clip-path content": "none",
        "clip": "auto",
        "list-style-type": "[a-z-]+",
    }.items()
    for name in names.split()
}
_COLOURS = ("color", "background-color", "-webkit-text-fill-color")
_SHORTHANDS = {
    "font": ("font-size",),
    "background": ("background-color", "background-image"),
    "margin": ("margin-top", "margin-right", "margin-bottom", "margin-left"),
    "padding": ("padding-top", "", "padding-bottom", "padding-left"),
    "inset": ("top", "right", "bottom", "left"),
    "overflow": ("overflow-x", "overflow-y"),
    "list-style": ("list-style-type",),
}
# Other spellings of the same properties. The logical ones are read as in left-to-right text.
_ALIASES = {
    **{
        f"-webkit-{name}": name for name in ("transform", "clip-path", "filter", "opacity", "background-clip")
    },
    **{f"{limit}inline-size": f"{limit}width" for limit in ("", "max-")},
    **{f"{limit}block-size": f"{limit}height" for limit in ("", "max-")},
    "margin-inline-start": "margin-left",
    "margin-block-start": "margin-top",
    "inset-inline-start": "left",
    "inset-block-start": "top",
    "text-decoration": "text-decoration-line",
    "outline-width": "outline",
    **{
        f"border{side}{part}": "border"
        for side in ("", "-top", "-bottom", "-left")
        for part in ("", "-width")
    },
    **dict.fromkeys(("grid-row", "grid-row-start"), "grid-area"),
    **dict.fromkeys(("margin-block", "margin-block-end"), "margin-bottom"),
    **dict.fromkeys(("padding-block", "padding-block-start", "padding-block-end"), "padding-top"),
}
# Every other property with which a browser can make text unreadable.
_UNJUDGED = {
    prefix + name
    for prefix in ("", "-webkit-")
    for name in (
        *(
            "mask",
            "mask-image",
            "mask-box-image",
            "mask-box-image-source",
            "mix-blend-mode",
            "backdrop-filter",
        ),
        *("rotate", "offset", "offset-path", "animation", "animation-name", "contain", "line-clamp"),
        *(
            "text-security",
            "text-stroke",
            "text-stroke-width",
            "font-size-adjust",
            "text-decoration-thickness",
        ),
        *("border-image", "border-image-source"),
    )
}
_HARMLESS = re.compile("none|normal|auto|from-font|inherit|initial|unset|revert|0|[012]px")
_NAMES = {*_GRAMMAR, *_COLOURS, *_SHORTHANDS, *_UNJUDGED}
_NAMED = re.compile(r"[ \t\n\r\f]*+(?:([a-z][a-z-]*+):|\Z)")
_SIMPLE_WORD = r"(?:0|[1-9][0-9]{0,3}(?:px|%)|#[0-9a-f]++|[a-z][a-z-]*+)(?![^ ])"
_SIMPLE = re.compile(rf"[ \t\n\r\f]*+([a-z][a-z-]*+):((?: *+{_SIMPLE_WORD})+) *")
_IMPORTANCE, _IS_DOUBTFUL = attrgetter("important"), attrgetter("doubtful")
# Small values of these are everywhere and change nothing. One that undoes a large value leaves only a doubt.
_ONLY_IF_LARGE = ("padding-top", "padding-bottom", "padding-left", "margin-right", "margin-bottom")
_SMALL = re.compile("0|auto|[0-9]px")
_KEYWORDS = ("inherit", "initial", "unset", "revert")
_NEW_LENGTH = rf"{_NUMBER}(?:[dsl]v\w+|v[ib]|cq\w+|r?(?:lh|cap|ic)|rex|rch)"
# Functions that we do not work out, new units, and what only quirks mode accepts: no unit, or no "#".
_DOUBTFUL = re.compile(rf".*\(.*|{_NEW_LENGTH}|{_NUMBER}|[0-9a-f]{{6}}")
_FONT = re.compile(
    r"(?:(?:normal|italic|oblique|small-caps|bold|bolder|lighter|[1-9]00) ){0,4}"
    rf"({_FONT_SIZE}|\w+\(.*\))(?: / (?:normal|[\d.]+|{_SIZE}))? [^\d/].*"
)
_BACKGROUND_LAYOUT = re.compile(
    rf"none|(?:no-)?repeat(?:-[xy])?|space|round|scroll|fixed|local|left|right|top|bottom|center|cover|contain"
    rf"|auto|\w+-box|[,/]|{_LENGTH}"
)
_SYSTEM_COLOURS = {
    **{
        f"{name}text": "black"
        for name in ("window", "canvas", "button", "field", "menu", "info", "caption", "mark")
    },
    **{f"{name}text": "white" for name in ("highlight", "selecteditem", "accentcolor")},
    **dict.fromkeys(
        ("window", "canvas", "field", "menu", "scrollbar", "background", "infobackground"), "white"
    ),
    **dict.fromkeys(("appworkspace", "activecaption", "inactivecaption"), "white"),
    **dict.fromkeys(("buttonface", "buttonhighlight", "buttonshadow", "threedface"), "#efefef"),
}
# tinycss2 converts these spaces only as far as XYZ. The rows lead on to linear sRGB (CSS Color 4, 19).
_D50 = "xyz-d50", ((3.1341, -1.6174, -0.4907), (-0.9788, 1.9163, 0.0334), (0.0720, -0.2290, 1.4054))
_D65 = "xyz-d65", ((3.2410, -1.5374, -0.4986), (-0.9692, 1.8760, 0.0416), (0.0556, -0.2040, 1.0570))
_BY_XYZ = {"lab": _D50, "lch": _D50, "oklab": _D65, "oklch": _D65}
_HEXADECIMAL = re.compile("#[0-9a-f]{6}")
_LONG_NUMBER = re.compile(r"(\d{300})\d+")

_NUMBER_AND_UNIT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([a-z%]*)")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 38, "mm": 3.8, "q": 1, "vw": 9, "vh": 9}
_INNERMOST = re.compile(r"(calc|min|max|clamp)\(([^()]*)\)")


class Declaration(NamedTuple):
    name: str
    value: str  # in lower case, without escapes, and with one space between its parts
    important: bool = False
    doubtful: bool = False


def tokens_of(css: str) -> list[Any]:
    # Python refuses to convert a number of thousands of digits.
    found: list[Any] = tinycss2.parse_component_value_list(_LONG_NUMBER.sub(r"\1", css), skip_comments=True)
    return found


def read_style(style: str) -> tuple[Declaration, ...]:
    """The declarations of a `style` attribute, or of a rule."""
    return (_read_short_style if len(style) < 500 else _read_style)(style)


def _read_style(style: str) -> tuple[Declaration, ...]:
    if (pieces := plain_css.split_declarations(style)) is None:
        return _parse(style)
    found: list[Declaration] = []
    for piece in pieces:
        named = _NAMED.match(piece)
        if not named or _ALIASES.get(named[1], named[1]) in _NAMES:
            found += (_parse_short if len(piece) < 100 else _parse)(piece)
    return tuple(found)


def _parse(css: str) -> tuple[Declaration, ...]:
    return tuple(declarations(tinycss2.parse_blocks_contents(tokens_of(css))))


def _parse_one(piece: str) -> tuple[Declaration, ...]:
    """One declaration. The commonest are already in their normal form, and need no tokeniser."""
    simple = _SIMPLE.fullmatch(piece)
    return tuple(_spelled_out(simple[1], simple[2].split(), False)) if simple else _parse(piece)


# A sender's mails repeat the same styles, and all mail the same declarations.
_read_short_style = lru_cache(maxsize=4096)(_read_style)
_parse_short = lru_cache(maxsize=2048)(_parse_one)


def declarations(nodes: Iterable[Any]) -> Iterator[Declaration]:
    """The valid declarations among tinycss2's nodes, with each shorthand spelled out."""
    for node in nodes:
        if node.type != "declaration":
            continue
        if node.name.startswith("--"):
            yield Declaration(node.name, " ".join(_words(node.value))[:_MAX_VALUE], node.important)
        elif _ALIASES.get(node.lower_name, node.lower_name) in _NAMES:
            yield from _spelled_out(node.lower_name, _words(node.value), node.important)


def _spelled_out(written: str, words: list[str], important: bool) -> Iterator[Declaration]:
    name = _ALIASES.get(written, written)
    if name in _UNJUDGED:
        if not all(map(_HARMLESS.fullmatch, words)) or (name == "font-size-adjust" and "0" in words):
            yield Declaration(UNJUDGED, name)
    elif words and name in _NAMES:
        for longhand, value in _longhands(name, words).items():
            if longhand in _ONLY_IF_LARGE and _SMALL.fullmatch(value):
                continue
            sure = len(value) <= _MAX_VALUE and _is_valid(longhand, value)
            if sure or _DOUBTFUL.fullmatch(value[:_MAX_VALUE]):
                sure = sure and name == written  # not every mail program knows an alias
                yield Declaration(longhand, value[:_MAX_VALUE], important, not sure)


def cascade(declared: Sequence[Declaration]) -> list[Values]:
    """The values that win the cascade: two sets if mail programs disagree on which declarations count."""
    ordered = sorted(declared, key=_IMPORTANCE)
    lenient = {each.name: each.value for each in ordered}
    if not any(map(_IS_DOUBTFUL, declared)):
        return [lenient]
    strict = lenient | {each.name: each.value for each in ordered if not each.doubtful}
    return [strict] if strict == lenient else [strict, lenient]


@lru_cache(maxsize=1024)
def colour_of(value: str) -> Colour | None:
    """Red, green and blue from 0 to 255, and the opacity. None if we cannot work the colour out."""
    if _HEXADECIMAL.fullmatch(value):
        red, green, blue = bytes.fromhex(value[1:])
        return red, green, blue, 1
    try:
        colour = color4.parse_color(_SYSTEM_COLOURS.get(value, value))
        if colour is None or isinstance(colour, str):
            return None
        space, rows = _BY_XYZ.get(colour.space, ("srgb", ()))
        channels = colour.to(space).coordinates
        if rows:
            linear = [sum(map(mul, row, channels)) for row in rows]
            channels = [
                1.055 * each ** (1 / 2.4) - 0.055 if each > 0.0031 else 12.92 * each for each in linear
            ]
        red, green, blue = (round(255 * max(0, min(1, each))) for each in channels)
    except (NotImplementedError, ValueError, ArithmeticError):
        return None
    return red, green, blue, colour.alpha


def _is_valid(name: str, value: str) -> bool:
    if value in _KEYWORDS or re.fullmatch(r"var\(--[\w-]+(?: , [^()]*)?\)", value):
        return True
    if name in _COLOURS:
        return value == "currentcolor" or colour_of(value) is not None
    return bool(_GRAMMAR[name].fullmatch(value))


def _longhands(name: str, words: list[str]) -> Values:
    value = " ".join(words)
    if name == "border":  # Only a thick one counts.
        width = max(pixels(word) or 0 for word in words)
        return {name: f"{width:g}px"} if width > _THICK else {}
    if name not in _SHORTHANDS:
        return {name: value}
    if value in _KEYWORDS:
        return dict.fromkeys(_SHORTHANDS[name], value)
    if name == "font":
        size = _FONT.fullmatch(value[:_MAX_VALUE])
        return {"font-size": size[1]} if size else {}
    if name == "list-style":
        kinds = [word for word in words if word not in ("inside", "outside", "url()")]
        return {"list-style-type": kinds[0]} if kinds else {}
    if name == "background":
        return _background(words)
    part = _OVERFLOW if name == "overflow" else rf"auto|{_LENGTH}|{_NEW_LENGTH}|{_NUMBER}|\w+\(.*"
    if len(words) > (2 if name == "overflow" else 4) or not all(re.fullmatch(part, each) for each in words):
        return {}
    sides = words * 4 if len(words) != 3 else [*words, words[1]]
    return {longhand: side for longhand, side in zip(_SHORTHANDS[name], sides, strict=False) if longhand}


def _background(words: list[str]) -> Values:
    images = [word for word in words if re.match(r"url\(|[\w-]*gradient\(|[\w-]*image-set\(", word)]
    colours = [word for word in words if word not in images[:9] and not _BACKGROUND_LAYOUT.fullmatch(word)]
    colour = colours[0][:_MAX_VALUE] if colours else "transparent"
    if len(colours) > 1 or not (_is_valid("color", colour) or _DOUBTFUL.fullmatch(colour)):
        return {}
    sized = {"background-size": "?"} if "/" in words else {}
    return {"background-color": colour, "background-image": " , ".join(images) or "none"} | sized


def _words(tokens: Iterable[Any], depth: int = 0) -> list[str]:
    """A value's tokens as normalised words. Strings and addresses lose their content."""
    words = []
    for token in tokens:
        match token.type:
            case "whitespace":
                continue
            case "ident":
                plain = re.fullmatch(r"-{0,2}[^\W\d][\w-]*|--[\w-]+", token.lower_value)
                word = token.lower_value if plain else "?"  # an escape can make a name of "16px"
                word = token.value if word[:2] == "--" else word  # Case counts in a variable's name.
            case "number":
                # "000000" and "00cc00" may be colours with no "#".
                hexadecimal = re.fullmatch("[0-9a-f]{6}", token.representation)
                word = token.representation if hexadecimal else f"{token.value + 0.0:g}"
            case "percentage":
                word = f"{token.value + 0.0:g}%"
            case "dimension":
                hexadecimal = re.fullmatch("[0-9a-f]{6}", written := token.representation + token.lower_unit)
                word = written if hexadecimal else f"{token.value + 0.0:g}{token.lower_unit}"
            case "hash":
                word = f"#{token.value.lower()}"
            case "literal":
                word = token.value
            case "url":
                word = "url()"
            case "function":
                opaque = token.lower_name == "url" or depth >= _MAX_DEPTH
                word = f"{token.lower_name}({'' if opaque else ' '.join(_words(token.arguments, depth + 1))})"
            case "() block" if 0 < depth < _MAX_DEPTH:
                word = f"calc({' '.join(_words(token.content, depth + 1))})"
            case _:
                word = "?"
        words.append(word)
    return words


def pixels(value: str | None, relative_to: float = 16) -> float | None:
    """A length in pixels, or None if the value is no length."""
    return _pixels(value.strip()[:_MAX_VALUE], relative_to) if value else None


@lru_cache(maxsize=1024)
def _pixels(value: str, relative_to: float) -> float | None:
    try:
        while "(" in value and (call := _INNERMOST.search(value)):
            terms = [_sum(each.split(), relative_to) for each in call[2].split(",")]
            result = max(terms[0], min(terms[1:])) if call[1] == "clamp" else min(terms)
            value = value.replace(call[0], f"{max(terms) if call[1] == 'max' else result:g}")
        return _length(value, relative_to)
    except (ValueError, IndexError, ZeroDivisionError):
        return None


def _sum(words: list[str], relative_to: float) -> float:
    """The value of lengths with an operator between each two."""
    terms = [_length(words[0], relative_to)]
    for operator, word in zip(words[1::2], words[2::2], strict=True):
        length = _length(word, relative_to)
        if operator in ("*", "/"):
            terms[-1] *= length if operator == "*" else 1 / length
        else:
            terms.append(-length if operator == "-" else length)
    return sum(terms)


def _length(word: str, relative_to: float) -> float:
    if not (found := _NUMBER_AND_UNIT.fullmatch(word[:30])):
        raise ValueError(word)
    scale = {"%": relative_to / 100, "em": relative_to, "ex": relative_to / 2}.get(found[2])
    return float(found[1]) * (_PIXELS.get(found[2], 16) if scale is None else scale)
