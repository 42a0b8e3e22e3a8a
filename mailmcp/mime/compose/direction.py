"""Which way text runs. HTML must say so outright, because Outlook ignores `dir="auto"`."""

import re
import unicodedata

_WORD = re.compile(r"https?://\S+|[^\W\d_]+")
_DIRECTIONS = {"L": "ltr", "R": "rtl", "AL": "rtl"}


def direction(text: str) -> str | None:
    """The direction of most words, "ltr" or "rtl". The first word breaks a tie, and no word gives None."""
    found = _of_words(text)
    return max(dict.fromkeys(found), key=found.count, default=None)


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and "rtl" in _of_words(text)


def _of_words(text: str) -> list[str]:
    classes = (unicodedata.bidirectional(word[0]) for word in _WORD.findall(text) if "://" not in word)
    return [_DIRECTIONS[each] for each in classes if each in _DIRECTIONS]
