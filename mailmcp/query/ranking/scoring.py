"""How well a message fits the words of a question: BM25F, with closeness and a little recency. No I/O.

The best messages of the rough order are scored from their stored terms. Final scores are whole numbers, so
that a cursor can hold them exactly.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate, pairwise

from mailmcp.dated_ids import date_of
from mailmcp.query.index import languages, snippets
from mailmcp.query.index.snippets import Finder
from mailmcp.query.index.tokens import START_BYTES, Outline, Zone
from mailmcp.query.language.tree import Words
from mailmcp.query.ranking.question import Word

# BM25's usual constants. The length is fixed, so that a score does not depend on other mail.
SATURATION = 1.5  # its 1.2, times the quarter by which `OPENING` raises the counts in a usual mail
LENGTH_EFFECT = 0.75
USUAL_LENGTH = 250

ZONE_WEIGHTS: dict[Zone, float] = {"subject": 2.0, "sender": 2.0, "own": 1.0, "quoted": 0.5}
OTHER_FORM = 0.8  # of a word, against the form that was typed
GUESSED_FORM = 0.5  # where the mail is too short to tell its language
IN_COMPOUND = 0.25  # a word that is only part of a longer one
ELSEWHERE = 0.5  # a word among the recipients or file names, or far down a long text
IN_LONG_FILE = 0.4  # the least that a word in an attachment is worth, of its weight
# A mail starts with what it is about. A word counts nearly twice there, and 1.5 times this many words in.
OPENING = 30
CLOSENESS = 0.5
NEAR = 5  # words apart
RECENCY = 0.1  # the newest mail gains this share, and half of it is lost each year
DISCUSSED = 0.2  # the most that a message gains when another of its thread fits as well
# So many messages of a thread keep their score, and each further one keeps half as much as the one before.
# A penalty from the second on would put mail that hardly fits above the answer to a question that does.
PER_THREAD = 3
MEANING = 2.0  # a cosine of 1 is worth so many times all the words

ID_BITS = 63
_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Holders:
    """The messages that hold one word, by where."""

    anywhere: set[int]  # in the text or a header
    prominent: set[int]  # in the subject or the sender
    in_file: set[int]
    in_compound: set[int] = field(default_factory=set)  # probably: these have all its `tokens.pieces`

    @cached_property
    def only_in_compound(self) -> set[int]:
        return self.in_compound - self.anywhere - self.in_file

    @property
    def count(self) -> int:
        return len(self.anywhere) + len(self.in_file - self.anywhere)


def weights(counts: Sequence[int], total: int) -> list[int]:
    """The rarity of each word among `total` messages: BM25's IDF, in hundredths."""
    total = max([total, *counts])
    return [max(1, round(100 * math.log(1 + (total - count + 0.5) / (count + 0.5)))) for count in counts]


def meaning_score(cosine: float, weights: Sequence[int]) -> float:
    """What a message gains for its likeness to the question.

    It is added to the words' score. Fusing the two orders by rank would let a vague likeness outvote an
    exact match.
    """
    return MEANING * sum(weights) * max(cosine, 0)


def key(score: int, id: int) -> int:
    """One number that sorts messages by score, and then by date."""
    return score << ID_BITS | id


def id_of(key: int) -> int:
    return key & (1 << ID_BITS) - 1


def with_thread_support(scores: Mapping[int, float], threads: Mapping[int, str]) -> dict[int, float]:
    """The scores, raised where a second message of the thread fits too.

    Words that come up again in a thread are its topic, and those in one message may be a passing mention.
    """
    by_thread = defaultdict(list)
    for id, score in scores.items():
        by_thread[threads[id]].append(score)
    second = {thread: sorted([0.0, *own])[-2] for thread, own in by_thread.items()}
    return {id: score + DISCUSSED * min(score, second[threads[id]]) for id, score in scores.items()}


def final_order(scores: Mapping[int, float], threads: Mapping[int, str], newest: int) -> list[int]:
    """The scored messages as their `key`, best first, with recency counted and threads spread out."""
    dated = [
        key(round(1000 * score * (1 + RECENCY * 0.5 ** ((date_of(newest) - date_of(id)) / _YEAR))), id)
        for id, score in scores.items()
    ]
    better: Counter[str] = Counter()
    spread = []
    for each in sorted(dated, reverse=True):
        id = id_of(each)
        better[threads[id]] += 1
        spread.append(key((each >> ID_BITS) >> max(0, better[threads[id]] - PER_THREAD), id))
    return sorted(spread, reverse=True)


class Forms:
    """Tells which words of a text are forms of a question's words. It remembers what it has stemmed."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._typed = {word.text: at for at, word in enumerate(words) if not word.prefix}
        self._prefixes = [(word.text, at) for at, word in enumerate(words) if word.prefix]
        self._english = {word.english_stem: at for at, word in enumerate(words) if word.english_stem}
        self._others = {pair: at for at, word in enumerate(words) for pair in word.other_stems.items()}
        self._attached = {each: at for at, word in enumerate(words) for each in word.attached}
        self._words = words
        self._patterns: dict[bool, re.Pattern[str]] = {}
        self._known: dict[tuple[str, ...], tuple[set[str], dict[str, tuple[int, float]]]] = {}

    def likely(self, spoken: Sequence[str]) -> re.Pattern[str]:
        """Finds the terms that start like a word or its stem. Only those need stemming."""
        foreign = bool(spoken)
        if foreign not in self._patterns:
            starts = {word.text for word in self._words} | self._attached.keys()
            # An English form differs from its stem in the stem's last two letters at most.
            starts |= {stem[: max(2, len(stem) - 2)] for stem in self._english}
            for word in self._words:
                if word.other_stems and (foreign or not word.text.isascii()):
                    starts |= {each[:2] for each in (word.text, *word.other_stems.values())}
            either = "|".join(re.escape(start) for start in sorted(starts) if " " not in start)
            self._patterns[foreign] = re.compile(f" ((?:{either})[^ ]*)")
        return self._patterns[foreign]

    def among(self, words: Collection[str], spoken: Sequence[str]) -> Mapping[str, tuple[int, float]]:
        """The forms among these words and earlier ones, each with its word of the question and its worth."""
        seen, found = self._known.setdefault(tuple(spoken), (set(), {}))
        if not (new := list(set(words) - seen)):
            return found
        seen.update(new)
        worth = GUESSED_FORM if languages.ANY in spoken else OTHER_FORM
        for word, language, stem in languages.other_stems(new, spoken):
            if (at := self._others.get((language, stem))) is not None:
                found[word] = (at, worth)
        for word, stem in zip(new, languages.english_stems(new), strict=True):
            if word in self._typed:
                found[word] = (self._typed[word], 1.0)
            elif stem in self._english:
                found[word] = (self._english[stem], OTHER_FORM)
            elif word in self._attached:
                found[word] = (self._attached[word], OTHER_FORM)
        for prefix, at in self._prefixes:
            found.update((word, (at, 1.0)) for word in new if word.startswith(prefix))
        return found


def finder(word: Word) -> Finder:
    """Finds a word in folded text: as it was typed, else in another form, else inside a longer word."""
    # Most words of a question are never sought, and compiling a pattern takes longer than using it.
    typed = cache(lambda: snippets.finder(Words(word.terms, word.prefix, word.text)))
    forms = Forms([word])
    alike = r"\S+" if word.attached else rf"{re.escape(word.text[:2])}(?<!\S..)\S*"

    def find(folded: str) -> int | None:
        if (at := typed()(folded)) is not None or not word.english_stem:
            return at
        places = {found[0]: found.start() for found in reversed(list(re.finditer(alike, folded)))}
        # English forms first, since another language's stemmer may join words that are unrelated here.
        for spoken in ([], [languages.ANY]):
            if found := [places[form] for form in forms.among(places, spoken) if form in places]:
                return min(found)
        if not word.as_part or (inside := folded.find(word.as_part)) < 0:
            return None
        return max(folded.rfind(" ", 0, inside), folded.rfind("\n", 0, inside)) + 1

    return find


class Scorer:
    def __init__(self, words: Sequence[Word], holders: Sequence[Holders], weights: Sequence[int]) -> None:
        self.words, self.holders, self.weights = words, holders, weights
        self.forms = Forms(words)

    def score(self, id: int, terms: str, outline: Outline) -> float:
        """The score of a message, given the start of its terms."""
        # The history under a reply does not make what its sender wrote count less.
        brevity = _brevity(outline.own_words)
        whole = _brevity(outline.own_words + ZONE_WEIGHTS["quoted"] * outline.quoted_words)
        # A long text makes a word in it count less, and leaves the subject and the sender as they are.
        scale = {zone: weight * max(brevity, 1) for zone, weight in ZONE_WEIGHTS.items()}
        scale["own"], scale["quoted"] = ZONE_WEIGHTS["own"] * brevity, ZONE_WEIGHTS["quoted"] * whole
        hits = self._hits(terms, outline)

        counts = [0.0] * len(self.words)
        for place, at, worth, zone in hits:
            early = OPENING / (OPENING + _own_before(place, outline)) if zone == "own" else 0
            counts[at] += worth * scale[zone] * (1 + early)
        closeness = [0.0] * len(self.words)
        for (place, at, _, _), (next_place, next_at, _, zone) in pairwise(hits):
            if at != next_at and next_place - place <= NEAR:
                gain = min(ZONE_WEIGHTS[zone], 1) / (next_place - place) ** 2
                closeness[at] += gain
                closeness[next_at] += gain

        in_file = IN_LONG_FILE + (1 - IN_LONG_FILE) * min(1, _saturated(_brevity(outline.file_words)))
        total = 0.0
        for at, (word, holders) in enumerate(zip(self.words, self.holders, strict=True)):
            if not counts[at] and id in holders.anywhere:
                counts[at] = whole * (1 if word.terms[1:] else ELSEWHERE)
            if not counts[at] and id in holders.only_in_compound:
                counts[at] = IN_COMPOUND * _compound_count(word, terms, outline, scale)
            fit = _saturated(counts[at]) + CLOSENESS * _saturated(closeness[at])
            total += self.weights[at] * max(fit, in_file if id in holders.in_file else 0)
        return total

    def _hits(self, terms: str, outline: Outline) -> list[tuple[int, int, float, Zone]]:
        """Each form of a question's word in the text: its place, which word, its worth and its zone."""
        ends = list(accumulate(size for _, size in outline.zones))
        likely, place, counted = [], 0, 0
        for found in self.forms.likely(outline.languages).finditer(terms) if ends else ():
            place += terms.count(" ", counted, found.start())
            counted = found.start()
            if place >= ends[-1]:
                break
            likely.append((place, found[1]))
        forms = self.forms.among([word for _, word in likely], outline.languages)
        return [
            (place, *forms[word], outline.zones[bisect_right(ends, place)][0])
            for place, word in likely
            if word in forms
        ]


def _compound_count(word: Word, terms: str, outline: Outline, scale: Mapping[Zone, float]) -> float:
    """The weight of the zone of the first compound that holds the word, or 0 if no compound does."""
    if (found := terms.find(word.as_part)) < 0:
        return ELSEWHERE if len(terms.encode()) > START_BYTES - 4 else 0  # it may be past the start
    place = terms.count(" ", 0, found) - 1
    for zone, size in outline.zones:
        if (place := place - size) < 0:
            return scale[zone]
    return 1


def _own_before(place: int, outline: Outline) -> int:
    """How many of the sender's own words come before a place. A reply may start below what it quotes."""
    own = 0
    for zone, size in outline.zones:
        own += min(size, place) if zone == "own" else 0
        if (place := place - size) <= 0:
            break
    return own


def _brevity(length: float) -> float:
    """What one occurrence counts for in a text of this length."""
    return 1 / (1 - LENGTH_EFFECT + LENGTH_EFFECT * length / USUAL_LENGTH)


def _saturated(count: float) -> float:
    return count * (SATURATION + 1) / (count + SATURATION)
