"""CSS lengths in pixels, with calc(), min(), max() and clamp() worked out."""

import re

_LENGTH = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([a-z%]*)")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 38, "mm": 3.8, "q": 1, "vw": 9, "vh": 9}
_INNERMOST = re.compile(r"(calc|min|max|clamp)\(([^()]*)\)")


def pixels(value: str | None, relative_to: float = 16) -> float | None:
    """A length in pixels, or None if the value is no length."""
    if not value:
        return None
    value = value.strip()[:300]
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
    if not (found := _LENGTH.fullmatch(word[:30])):
        raise ValueError(word)
    scale = {"%": relative_to / 100, "em": relative_to, "ex": relative_to / 2}.get(found[2])
    return float(found[1]) * (_PIXELS.get(found[2], 16) if scale is None else scale)
