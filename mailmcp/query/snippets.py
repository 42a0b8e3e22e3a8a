"""A line of a message's text around what the query matched."""

import re

from mailmcp.query import tokenizer
from mailmcp.query.tree import Node, Words, leaves

LENGTH = 120
_LEAD = 30  # bytes shown before the match
_BLANK = re.compile(r"\s", re.ASCII)
_QUOTED = re.compile(r"^(?:>.*|.{1,200} wrote:)$", re.MULTILINE)
_LINK_TARGET = re.compile(r"\]\([^\s)]*\)")


def sought(query: Node) -> list[re.Pattern[str]]:
    """Patterns for the words that a query asks for in a body, to run on folded text."""
    phrases = [leaf for leaf, wanted in leaves(query) if wanted and isinstance(leaf, Words) and leaf.shown]
    return [_pattern(phrase) for phrase in phrases[:10]]


def snippet(text: str, patterns: list[re.Pattern[str]]) -> str | None:
    """The text around the first pattern that it holds, or None where only a header matched."""
    text = text[: tokenizer.MAX_TEXT]
    folded = tokenizer.fold(text)
    for pattern in patterns:
        if found := pattern.search(folded):
            at = found.start() if text.isascii() else _unfolded(text, folded, found.start())
            return _around(text, at)
    return None


def opening(text: str) -> str:
    """The first of the author's own words."""
    start = text[:20_000]
    return _around(_QUOTED.sub("", start).strip() or start, 0)


def _pattern(phrase: Words) -> re.Pattern[str]:
    first, *others = map(re.escape, phrase.shown.split())
    # The look behind follows the first word, so that the search can skip ahead to that literal.
    start = "" if tokenizer.UNSPACED.match(phrase.shown) else rf"(?<![0-9a-z\u0370-\u0dff]{first})"
    open_ended = phrase.prefix or tokenizer.UNSPACED.match(phrase.shown[-1])
    end = "" if open_ended else r"(?![0-9a-z\u0370-\u0dff])"
    return re.compile(r"\s*".join([first + start, *others]) + end)


def _unfolded(text: str, folded: str, at: int) -> int:
    """The place in `text` of a place in `folded`.

    Folding changes lengths but keeps each blank, so this counts those, and estimates within the last word.
    """
    rest = _BLANK.split(text, blanks)[-1] if (blanks := folded.count("\n", 0, at)) else text
    start, end = folded.rfind("\n", 0, at) + 1, folded.find("\n", at)
    word = _BLANK.split(rest, 1)[0]
    return len(text) - len(rest) + (at - start) * len(word) // ((end if end >= 0 else len(folded)) - start)


def _around(text: str, at: int) -> str:
    start = at - len(text[max(0, at - _LEAD) : at].encode()[-_LEAD:].decode(errors="ignore"))
    if start and (blank := _BLANK.search(text, start, at)):
        start = blank.end()
    end = at + 8 * LENGTH
    line = " ".join(_LINK_TARGET.sub("]", text[start:end]).split())
    if len(line) > LENGTH or end < len(text):
        cut = line.rfind(" ", LENGTH - 20, LENGTH)
        line = line[: cut if cut > 0 else LENGTH] + "…"
    return "…" + line if start else line
