"""Tells a Markdown escape (`40\\*30`) from a backslash that is meant, as in a path or a pattern.

The parser never sees a backslash. Each is swapped for a stand-in first, and put back in both parts after.
"""

import re
import string
from html import escape

# Unicode keeps 32 noncharacters for internal use, and ASCII has 32 punctuation marks.
_STAND_INS = {mark: chr(0xFDD0 + number) for number, mark in enumerate(string.punctuation)}
_BACKSLASH = _STAND_INS["\\"]
_RESOLVED = {ord(stand_in): mark for mark, stand_in in _STAND_INS.items()}
_AS_TYPED = {code: mark if mark == "\\" else f"\\{mark}" for code, mark in _RESOLVED.items()}

_MARK = f"[{re.escape(string.punctuation.replace(chr(92), ''))}]"
_ESCAPE = re.compile(rf"\\({_MARK})")
_CODE_OR_WORD = re.compile(r"(?P<code>(?<!`)(`++)[^`]++\2)|(?:\\`|[^\s`])+")
# A backslash that escapes nothing, a drive letter, or ".\" and "..\".
_PATH = re.compile(rf"\\(?!{_MARK})|(?:^|\W)(?:[A-Za-z]:|\.)\\")


def hide(source: str) -> str:
    """Replace every escape, and every other backslash, by its stand-in."""
    lines = source.translate(dict.fromkeys(_RESOLVED, "\ufffd")).split("\n")
    return "\n".join(_hide_in_line(line) if "\\" in line else line for line in lines)


def resolved(text: str) -> str:
    """Replace the stand-ins by what they mean."""
    return text.translate(_RESOLVED)


def resolved_in_html(html: str) -> str:
    return html.translate({code: escape(mark) for code, mark in _RESOLVED.items()})


def as_typed(text: str) -> str:
    """Replace the stand-ins by what was typed, for a block of code."""
    return text.translate(_AS_TYPED)


def _hide_in_line(line: str) -> str:
    after_path = False

    def hidden(found: re.Match[str]) -> str:
        nonlocal after_path
        if found["code"]:
            return found[0]
        # A path may hold spaces: in "C:\My Files\_old", the last word alone reads as an escape.
        if _PATH.search(found[0]) or (after_path and "\\_" in found[0]):
            after_path = True
            return found[0]
        return _ESCAPE.sub(lambda escape: _STAND_INS[escape[1]], found[0])

    return _CODE_OR_WORD.sub(hidden, line).replace("\\", _BACKSLASH)
