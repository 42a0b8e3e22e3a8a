"""The numbers and letters of an ordered list, as its reader sees them: people answer "yes to b"."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from mailmcp.mime.html.styled import Element

TYPES = {"1": "decimal", "a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_ROMAN_DIGITS = ("", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac")  # a is one, b five, c ten


@dataclass
class Numbering:
    number: int
    step: int
    style: str

    @classmethod
    def of(cls, list_: Element) -> "Numbering | None":
        """The numbering of a list, or None for one of bullets."""
        style = _style(list_) or ("decimal" if list_.tag == "ol" else "disc")
        if style in ("disc", "circle", "square", "none") or (
            list_.tag == "ul" and style not in TYPES.values()
        ):
            return None
        if "reversed" in list_.attributes:
            items = sum(child.tag == "li" for child in list_.node.iter())
            return cls(_integer(list_.attributes.get("start"), items), -1, style)
        return cls(_integer(list_.attributes.get("start"), 1), 1, style)

    def next(self, item: Element) -> str:
        """The marker of the next item, without its full stop."""
        number = _integer(item.attributes.get("value"), self.number)
        self.number = number + self.step
        return marker(number, _style(item) or self.style)


def marker(number: int, style: str) -> str:
    """The number as a `list-style-type` such as "upper-roman" writes it."""
    case, _, kind = style.partition("-")
    if kind == "alpha" and number > 0:
        written = _letters(number)
    elif kind == "roman" and 0 < number < 4_000:
        written = _roman(number)
    else:
        written = str(number)
    return written.upper() if case == "upper" else written


def style_of(styles: Mapping[str, str], type_: str | None) -> str:
    """The `list-style-type` that an element's styles or else its `type` attribute give, or nothing."""
    return (styles.get("list-style-type") or TYPES.get(type_ or "", "")).replace("latin", "alpha")


def _style(element: Element) -> str:
    return style_of(element.styles, element.attributes.get("type"))


def _integer(value: str | None, otherwise: int) -> int:
    found = re.match(r"\s*(-?[0-9]{1,9})", value or "")
    return int(found[1]) if found else otherwise


def _letters(number: int) -> str:
    """The number in letters: a to z, then aa."""
    rest, letter = divmod(number - 1, 26)
    return (_letters(rest) if rest else "") + chr(ord("a") + letter)


def _roman(number: int) -> str:
    places = zip(f"{number:04}", ("m??", "cdm", "xlc", "ivx"), strict=True)
    return "".join(
        _ROMAN_DIGITS[int(digit)].translate(str.maketrans("abc", signs)) for digit, signs in places
    )
