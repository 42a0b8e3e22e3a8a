"""A line of a message's text around what the query matched."""

import re
from collections.abc import Callable, Sequence

from mailmcp.mime.message.quoting import split_quoted
from mailmcp.query.index import tokenizer
from mailmcp.query.language.tree import Node, Words, wanted_words

# Gives the place of something in folded text, or None.
Finder = Callable[[str], int | None]

LENGTH = 120
_LEAD = 30  # bytes shown before the match
_NEARBY = 1_000  # characters
_HEAD = 1_500
_MARGIN = 400
_BLANK = re.compile(r"\s", re.ASCII)
_IMAGE = re.compile(r"\[image: [^\]\n]{0,300}\]")
_GREETING = re.compile(
    r"(?:hi|hey|hello|hiya|dear|greetings|good (?:morning|afternoon|evening|day)|hallo|liebe[rs]?|moin"
    r"|sehr geehrter?|guten (?:tag|morgen|abend)|bonjour|salut|ch[eè]re?|hola|estimad[oa]s?|querid[oa]"
    r"|buen[oa]s \w+|olá|prezad[oa]|car[oa]|ciao|buongiorno|gentile|beste|hoi|hej|hei|cześć|dzień dobry"
    r"|привіт|вітаю|добрий день|шановн\w+|привет|здравствуйте|добрый день|уважаем\w+)\b,?",
    re.IGNORECASE,
)
_ADDRESSEES = re.compile(r"(?:[ \t]++(?:[^\s,!:—–.]++\.?+)){0,4}?[ \t]*+(?:[,!:—–]|- |\n)")
_NAME = re.compile(r"[^\n,:!]{1,40}[,:!]")
_EVERYONE = {"all", "there", "team", "everyone", "folks", "guys", "and", "und", "zusammen", "à", "tous", "&"}
_LINK_TARGET = re.compile(r"\]\([^\s)]*\)")


def sought(query: Node, *, in_file: bool = False) -> list[Finder]:
    """Finders for the words that a query asks for in a body, or in a file."""
    return [finder(phrase) for phrase in wanted_words(query) if phrase.in_file == in_file][:10]


def snippet(text: str, finders: Sequence[Finder]) -> str | None:
    """The text around what the first successful finder finds, or None where only a header matched."""
    text = text[: tokenizer.MAX_TEXT]
    folded = tokenizer.fold(text) if finders else ""
    for find in finders:
        if (at := find(folded)) is not None:
            return _matched(text, at if text.isascii() else _unfolded(text, folded, at))
    return None


def own_snippet(text: str, finders: Sequence[Finder]) -> str | None:
    """`snippet` of what the sender wrote. Quoted history counts only in a mail that has nothing else."""
    if not finders:
        return None
    if len(text) > 2 * _HEAD:
        # A match is mostly near the top, and then the rest of a long mail need not be looked at.
        own = split_quoted(text[:_HEAD])[0]
        at = finders[0](folded := tokenizer.fold(own))
        # Near the cut, a line may still turn out to introduce a quote.
        if at is not None and at < len(folded) - _MARGIN:
            return _matched(own, at if own.isascii() else _unfolded(own, folded, at))
    text = text[: tokenizer.MAX_TEXT]
    return snippet(split_quoted(text)[0] or text, finders)


def _matched(text: str, at: int) -> str:
    """The text around a match, without the pictures beside it or a greeting before it."""
    before = _IMAGE.sub("", text[max(0, at - _NEARBY) : at])
    if at <= _NEARBY:
        before = before.lstrip()
        before = before[_greeting_end(before, "") :].lstrip()
    return _around(before + _IMAGE.sub("", text[at : at + 2 * _NEARBY]), len(before))


def found_in(text: str, finders: Sequence[Finder]) -> list[bool]:
    """For each finder, whether it finds something in the text."""
    folded = tokenizer.fold(text[: tokenizer.MAX_TEXT])
    return [find(folded) is not None for find in finders]


def opening(own_text: str, recipients: str = "") -> str:
    """The first words that the sender wrote, after any pictures and greeting."""
    start = _IMAGE.sub("", own_text[:20_000]).strip() or own_text[:20_000]
    return _around(start[_greeting_end(start, recipients) :].strip() or start, 0)


def _greeting_end(text: str, recipients: str) -> int:
    """Where "Hi Ann," or a recipient's bare name ends, at the start of a text; 0 without either."""
    if greeting := _GREETING.match(text):
        named = _ADDRESSEES.match(text, greeting.end())
        if named and all(
            not word[0].islower() or word in _EVERYONE for word in named[0].strip(",!:").split()
        ):
            return named.end()
        return greeting.end() if greeting[0].endswith(",") else 0
    name = _NAME.match(text) if recipients else None
    words = set(tokenizer.terms(name[0])) if name else None
    return name.end() if name and words and words <= set(tokenizer.terms(recipients)) else 0


def finder(phrase: Words) -> Finder:
    """Finds the phrase as it is written, or else with its umlauts or an IBAN's spaces the other way."""
    first, *others = map(re.escape, phrase.shown.split())
    # The look behind follows the first word, so that the search can skip ahead to that literal.
    start = "" if tokenizer.UNSPACED.match(phrase.shown) else rf"(?<![0-9a-z\u0370-\u0dff]{first})"
    open_ended = phrase.prefix or tokenizer.UNSPACED.match(phrase.shown[-1])
    end = "" if open_ended else r"(?![0-9a-z\u0370-\u0dff])"
    pattern = re.compile(r"\s*".join([first + start, *others]) + end)
    spelled = " ".join(term.rpartition("_")[2] for term in phrase.spelled_out) or phrase.shown
    other = tokenizer.any_spelling(spelled).replace(" ", r"\s*")
    if tokenizer.iban_spellings([spelled]):
        other = r"\s*".join(spelled.replace(" ", ""))
    elif "?" not in other:
        return lambda folded: found.start() if (found := pattern.search(folded)) else None
    second = re.compile(rf"(?<!\S){other}{end}")
    return lambda folded: (
        found.start() if (found := pattern.search(folded) or second.search(folded)) else None
    )


def _unfolded(text: str, folded: str, at: int) -> int:
    """Map an offset in `folded` back to the offset in `text`.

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
    line = " ".join(_LINK_TARGET.sub("]", text[start:end]).split(maxsplit=LENGTH // 2 + 1))
    if len(line) > LENGTH or end < len(text):
        cut = line.rfind(" ", LENGTH - 20, LENGTH)
        line = line[: cut if cut > 0 else LENGTH] + "…"
    return "…" + line if start else line
