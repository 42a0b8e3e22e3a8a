"""Splits a `sort: relevance` query into conditions that filter and words that rank."""

import re
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import cached_property

from mailmcp.query.index import languages, tokenizer, tokens
from mailmcp.query.language import operators, parser, tree
from mailmcp.query.language.parser import BadSyntax
from mailmcp.query.language.tree import And, Node, Or, Words

MAX_WORDS = 32  # that describe; of more, the longest are kept
MAX_REPAIRS = 20

_BRACKETS = re.compile(r'[(){}"“”„«»]')
# In a sentence, "in: Houston" and "the list: apples" are no conditions.
_PROSE_COLON = re.compile(r"(?<![\w:-])(in|label|list|content|folder|filename): +(?=\w)", re.I)
_STRAY = re.compile(r'[(){}"“”„«»]|OR|AND|NOT|[^\w\s(){}"]+')
_GROUPED = re.compile(r"\W*([1-9][0-9]{0,2}(?:[,.'’][0-9]{3}){1,3})([.,][0-9]{1,2})?\W*")
_UNGROUPED = re.compile(r"\W*([1-9][0-9]{3,11})([.,][0-9]{1,2})?\W*")
_YEAR = re.compile(r"(?:19|20)..")
_NAME = re.compile(r"[\w-]+:")
# "The", "and", "in", "to", "from", "as" and "that" are written as one with the next word.
_HEBREW_PARTICLES = ("", "ה", "ו", "ב", "ל", "מ", "כ", "ש", "וה", "וב", "ול", "מה", "שה")


@dataclass(frozen=True)
class Word:
    """A word that describes the wanted mail. A figure such as 4,250.00 is one too, of several terms."""

    terms: tuple[str, ...]
    prefix: bool = False

    @property
    def text(self) -> str:
        return " ".join(self.terms)

    @cached_property
    def english_stem(self) -> str:
        return languages.english_stems([self.text])[0] if self._has_forms else ""

    @cached_property
    def other_stems(self) -> dict[str, str]:
        """Its stem in each language of its script."""
        found = languages.other_stems(self.terms if self._has_forms else [], [languages.ANY])
        return {language: stem for _, language, stem in found}

    @cached_property
    def as_part(self) -> str:
        """The letters to look for inside compound words, without an ending. Empty if it is too short."""
        if not self._has_forms or not tokens.can_be_part(self.text):
            return ""
        stem = min(map(len, [self.english_stem, *self.other_stems.values()]))
        return self.text[: max(stem, len(self.text) - 2, tokens.PIECE + 1)]

    @cached_property
    def attached(self) -> list[str]:
        """A Hebrew word without its article, and behind each particle. Snowball has no stemmer for Hebrew."""
        if not (self._has_forms and "א" <= self.text[0] <= "ת"):
            return []
        bare = {self.text, self.text.removeprefix("ה") if len(self.text) > 3 else self.text}
        return sorted({before + each for before in _HEBREW_PARTICLES for each in bare} - {self.text})

    def in_any_form(self, field: str) -> Node:
        """The index terms that find this word in a field, as a query."""
        written = Words(tuple(tokens.in_field(field, term) for term in self.terms), self.prefix)
        if not self._has_forms or field == "from":
            return written
        forms = {tokens.in_field(field, self.english_stem), tokens.english_stem(field, self.english_stem)}
        forms |= {tokens.other_stem(field, stem) for stem in self.other_stems.values()}
        forms |= {tokens.in_field(field, each) for each in self.attached}
        return Or((written, *(Words((term,)) for term in sorted(forms - set(written.terms)))))

    @property
    def _has_forms(self) -> bool:
        return len(self.terms) == 1 and not self.prefix and len(self.text) > 2 and not self.text.isdecimal()


@dataclass(frozen=True)
class Question:
    filter: Node
    words: list[Word]
    text: str  # the words and phrases as they were typed, without the operators


def parse(query: str, zone: tzinfo = UTC) -> Question:
    """Splits a query into its filter and its words. Punctuation that is no syntax is passed over."""
    conditions: list[Node] = []
    described: list[Word] = []
    whole = _repaired(query, zone)
    pending = [whole]
    while pending:
        node = pending.pop()
        if _only_describes(node) and isinstance(node, Words):
            described += _words(node)
        elif isinstance(node, And) or (isinstance(node, Or) and _only_describes(node)):
            pending += reversed(node.parts)
        else:
            conditions.append(operators.also_in_files(node))

    plain = languages.function_words([word.text for word in described])
    words = [word for word in described if word.prefix or word.text not in plain]
    for leaf in tree.wanted_words(And(tuple(conditions))):
        # A phrase ranks as well. It keeps a word at least, so that all the mail that has it is listed.
        required = _words(leaf)
        words += [word for word in required if word.text not in plain] or required[:1]
    unique = list(dict.fromkeys(words or described))
    longest = set(sorted(unique, key=lambda word: -len(word.text))[:MAX_WORDS])
    text = " ".join(leaf.typed.removeprefix("content:") for leaf in tree.wanted_words(whole))
    return Question(And(tuple(conditions)), [word for word in unique if word in longest], text)


def _only_describes(node: Node) -> bool:
    return all(
        wanted and isinstance(leaf, Words) and leaf.shown and not (leaf.quoted or leaf.in_file)
        for leaf, wanted in tree.leaves(node)
    )


def _words(leaf: Words) -> list[Word]:
    *first, last = bare = tuple(term.rpartition("_")[2] for term in leaf.terms)
    words = [*(Word((term,)) for term in first), Word((last,), leaf.prefix)]
    is_figure = first and any(map(str.isdecimal, bare)) and not tokenizer.UNSPACED.search(leaf.shown)
    words += [Word(bare, leaf.prefix)] if is_figure else []
    spelled_out = [term.rpartition("_")[2] for term in leaf.spelled_out]
    words += [Word((term,)) for term in spelled_out if term not in bare]
    return words + _other_spellings(leaf.typed)


def _other_spellings(typed: str) -> list[Word]:
    """An amount without the separators of its thousands, or with them. Mail has 4,250.00 and 4250.00."""
    if found := _GROUPED.fullmatch(typed):
        whole = [re.sub(r"\D", "", found[1])]
    elif (found := _UNGROUPED.fullmatch(typed)) and (found[2] or not _YEAR.fullmatch(found[1])):
        whole = f"{int(found[1]):,}".split(",")
    else:
        return []
    return [Word(tuple(whole))]


def _repaired(query: str, zone: tzinfo) -> Node:
    """The tree of the query, with blanks in place of whatever the parser stumbles over."""
    text = _PROSE_COLON.sub(lambda found: found[0].replace(":", " "), query)
    for attempt in range(2 * MAX_REPAIRS):
        try:
            return parser.parse(_BRACKETS.sub(" ", text) if attempt >= MAX_REPAIRS else text, zone)
        except BadSyntax as error:
            text = _BRACKETS.sub(" ", text) if attempt >= MAX_REPAIRS else text
            name, stray = _NAME.match(text, error.at), _STRAY.match(text, error.at)
            if name and _is_prose(name):
                start, end = name.end() - 1, name.end()
            elif stray and not name and not _joins_conditions(stray):
                start, end = stray.span()
            else:
                raise
            text = text[:start] + " " * (end - start) + text[end:]
            if not text.strip():
                break
    return parser.parse(query, zone)


def _is_prose(name: re.Match[str]) -> bool:
    """Whether a refused `name:` is part of a sentence, and not an operator with a bad value."""
    following = name.string[name.end() : name.end() + 1]
    typed = name[0][:-1]
    return not following.strip() or not (operators.operator_named(typed) or operators.state_named(typed))


def _joins_conditions(stray: re.Match[str]) -> bool:
    """Whether a | or ! stands before an operator, so that passing over it would change the filter."""
    name = _NAME.match(stray.string[stray.end() :].lstrip())
    return bool(stray[0] in ("|", "||", "!") and name and operators.operator_named(name[0][:-1]))
