"""The numbers and letters of an ordered list, as its reader sees them: people answer "yes to b"."""

import re
from dataclasses import dataclass

from mailmcp.mime.html.styled import Element

_TYPES = {"1": "decimal", "a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_ROMAN_DIGITS = ("", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac")  # a is one, b five, c ten


@dataclass
class Numbering:
    number: int
    step: int
    style: str

    @classmethod
    def of(cls, list_: Element) -> "Numbering | None":
        """None for a list of bullets."""
        style = _style(list_) or ("decimal" if list_.tag == "ol" else "disc")
        if style in ("disc", "circle", "square") or (list_.tag == "ul" and style not in _TYPES.values()):
            return None
        if "reversed" in list_.attributes:
            items = sum(child.tag == "li" for child in list_.node.iter())
            return cls(_integer(list_.attributes.get("start"), items), -1, style)
        return cls(_integer(list_.attributes.get("start"), 1), 1, style)

    def next(self, item: Element) -> str:
        """The marker of the next item, without its full stop."""
        number = _integer(item.attributes.get("value"), self.number)
        self.number = number + self.step
        case, _, kind = (_style(item) or self.style).partition("-")
        if kind == "alpha" and number > 0:
            marker = _letters(number)
        elif kind == "roman" and 0 < number < 4_000:
            marker = _roman(number)
        else:
            marker = str(number)
        return marker.upper() if case == "upper" else marker


def _style(element: Element) -> str:
    style = element.styles.get("list-style-type") or _TYPES.get(element.attributes.get("type") or "", "")
    return style.replace("latin", "alpha")


def _integer(value: str | None, otherwise: int) -> int:
    found = re.match(r"\s*(-?[0-9]{1,9})", value or "")
    return int(found[1]) if found else otherwise


def _letters(number: int) -> str:
    """a to z, then aa."""
    rest, letter = divmod(number - 1, 26)
    return (_letters(rest) if rest else "") + chr(ord("a") + letter)


def _roman(number: int) -> str:
    places = zip(f"{number:04}", ("m??", "cdm", "xlc", "ivx"), strict=True)
    return "".join(
        _ROMAN_DIGITS[int(digit)].translate(str.maketrans("abc", signs)) for digit, signs in places
    )
