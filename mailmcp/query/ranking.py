"""How well a message fits the words of a question: BM25F, with closeness and a little recency. No I/O.

The index tells only which messages hold a word. That gives a rough order, and the best of those are then
scored from their stored terms. Scores are whole numbers, so that a cursor can hold them exactly.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mailmcp.query import languages, snippets
from mailmcp.query.question import Word
from mailmcp.query.snippets import Finder
from mailmcp.query.tokens import Outline, Zone
from mailmcp.query.tree import Words

# BM25's usual constants. The length is fixed, so that a score does not depend on other mail.
SATURATION = 1.2
LENGTH_EFFECT = 0.75
USUAL_LENGTH = 250

ZONE_WEIGHTS: dict[Zone, float] = {"subject": 2.0, "sender": 2.0, "own": 1.0, "quoted": 0.5}
OTHER_FORM = 0.8  # of a word, against the form that was typed
GUESSED_FORM = 0.5  # where the mail is too short to tell its language
ELSEWHERE = 0.5  # a word among the recipients or file names, or far down a long text
IN_LONG_FILE = 0.4  # the least that a word in an attachment is worth, of its weight
# A mail starts with what it is about. A word counts nearly twice there, and 1.5 times this many words in.
OPENING = 30
CLOSENESS = 0.5
NEAR = 5  # words apart
RECENCY = 0.1  # the newest mail gains this share, and half of it is lost each year
DISCUSSED = 0.2  # the most that a message gains when another of its thread fits as well
# To the power of the square of the number of better messages in the thread: 1, 0.9, 0.66, 0.39, 0.19.
SAME_THREAD = 0.9
MEANING = 2.0  # a cosine of 1 is worth so many times all the words
ALIKE = 0.25  # the cosine from which a message takes part without any of the words

ID_BITS = 63
_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Holders:
    """The messages that hold one word, by where."""

    anywhere: set[int]  # in the text or a header
    prominent: set[int]  # in the subject or the sender
    in_file: set[int]


def weights(holders: Sequence[Holders], total: int) -> list[int]:
    """The rarity of each word among `total` messages: BM25's IDF, in hundredths."""
    counts = [len(each.anywhere) + len(each.in_file - each.anywhere) for each in holders]
    total = max([total, *counts])
    return [max(1, round(100 * math.log(1 + (total - count + 0.5) / (count + 0.5)))) for count in counts]


def meaning_scores(similarities: Mapping[int, float], weights: Sequence[int]) -> dict[int, float]:
    """What each message gains for its likeness to the question.

    It is added to the words' score. Fusing the two orders by rank would let a vague likeness outvote an
    exact match.
    """
    most = MEANING * sum(weights)
    return {id: most * cosine for id, cosine in similarities.items() if cosine > 0}


class RoughOrder:
    """Every message that holds a word or is like the question, grouped by a rough score.

    Common words bring in most of a mailbox, so this works on whole sets, and sorts a group only when asked.
    """

    def __init__(
        self, holders: Sequence[Holders], weights: Sequence[int], meaning: Mapping[int, float]
    ) -> None:
        self._groups: dict[int, set[int]] = defaultdict(set)
        for each, weight in zip(holders, weights, strict=True):
            for ids, share in [(each.anywhere, 3), (each.prominent, 2), (each.in_file - each.anywhere, 2)]:
                self._raise(ids, share * weight)
        if meaning:
            least = ALIKE * MEANING * sum(weights)
            scores = {id: 0 for id, gain in meaning.items() if gain >= least}
            scores |= {id: score for score, ids in self._groups.items() for id in ids}
            self._groups.clear()
            for id, score in scores.items():
                self._groups[score + int(3 * meaning.get(id, 0))].add(id)
        self.newest = max((max(ids) for ids in self._groups.values() if ids), default=0)

    def below(self, ceiling: int | None) -> Iterator[int]:
        """The messages as their `key`, best first, from under a key on. None is newer than `newest`."""
        for score in sorted(self._groups, reverse=True):
            if ceiling is None or score <= ceiling >> ID_BITS:
                keys = (
                    key(score, id) for id in sorted(self._groups[score], reverse=True) if id <= self.newest
                )
                yield from (each for each in keys if ceiling is None or each < ceiling)

    def _raise(self, ids: set[int], gain: int) -> None:
        new = set(ids)
        # From the top, so that no message is raised twice.
        for score in sorted(self._groups, reverse=True) if ids else ():
            if both := self._groups[score] & new:
                self._groups[score] -= both
                self._groups[score + gain] |= both
                new -= both
        if new:
            self._groups[gain] |= new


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
        key(round(1000 * score * (1 + RECENCY * 0.5 ** (((newest >> 30) - (id >> 30)) / _YEAR))), id)
        for id, score in scores.items()
    ]
    better: Counter[str] = Counter()
    spread = []
    for each in sorted(dated, reverse=True):
        id = id_of(each)
        spread.append(key(int((each >> ID_BITS) * SAME_THREAD ** (better[threads[id]] ** 2)), id))
        better[threads[id]] += 1
    return sorted(spread, reverse=True)


class Forms:
    """Tells which words of a text are forms of a question's words. It remembers what it has stemmed."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._typed = {word.text: at for at, word in enumerate(words) if not word.prefix}
        self._prefixes = [(word.text, at) for at, word in enumerate(words) if word.prefix]
        self._english = {word.english_stem: at for at, word in enumerate(words) if word.english_stem}
        self._others = {pair: at for at, word in enumerate(words) for pair in word.other_stems.items()}
        # Nearly every form starts like the word or its stem, and so few words need stemming.
        self._starts = {
            each[:2] for each in [*self._typed, *self._english, *(stem for _, stem in self._others)]
        }
        self._starts |= {prefix[:2] for prefix, _ in self._prefixes}
        self._known: dict[tuple[str, ...], tuple[set[str], dict[str, tuple[int, float]]]] = {}

    def among(self, words: Collection[str], spoken: Sequence[str]) -> Mapping[str, tuple[int, float]]:
        """The forms among these words and earlier ones, each with its word of the question and its worth."""
        seen, found = self._known.setdefault(tuple(spoken), (set(), {}))
        unseen = set(words) - seen
        seen |= unseen
        new = [word for word in unseen if word[:2] in self._starts or word[0] in self._starts]
        worth = GUESSED_FORM if languages.ANY in spoken else OTHER_FORM
        for word, language, stem in languages.other_stems(new, spoken):
            if (at := self._others.get((language, stem))) is not None:
                found[word] = (at, worth)
        for word, stem in zip(new, languages.english_stems(new), strict=True):
            if word in self._typed:
                found[word] = (self._typed[word], 1.0)
            elif stem in self._english:
                found[word] = (self._english[stem], OTHER_FORM)
        for prefix, at in self._prefixes:
            found.update((word, (at, 1.0)) for word in new if word.startswith(prefix))
        return found


def finder(word: Word) -> Finder:
    """Finds a word in folded text, as it was typed or else in another form."""
    typed = snippets.finder(Words(word.terms, word.prefix, word.text))
    forms = Forms([word])
    alike = re.compile(rf"{re.escape(word.text[:2])}(?<!\S..)\S*")

    def find(folded: str) -> int | None:
        if (at := typed(folded)) is not None or not word.english_stem:
            return at
        places = {found[0]: found.start() for found in reversed(list(alike.finditer(folded)))}
        # English forms first, since another language's stemmer may join words that are unrelated here.
        for spoken in ([], [languages.ANY]):
            if found := [places[form] for form in forms.among(places, spoken) if form in places]:
                return min(found)
        return None

    return find


class Scorer:
    def __init__(self, words: Sequence[Word], holders: Sequence[Holders], weights: Sequence[int]) -> None:
        self.words, self.holders, self.weights = words, holders, weights
        self.forms = Forms(words)

    def score(self, id: int, terms: str, outline: Outline) -> float:
        """The score of a message, given the start of its terms."""
        length = outline.own_words + ZONE_WEIGHTS["quoted"] * outline.quoted_words
        brevity = _brevity(length)
        # A long text makes a word in it count less, and leaves the subject and the sender as they are.
        scale = {zone: weight * max(brevity, 1) for zone, weight in ZONE_WEIGHTS.items()}
        scale["own"], scale["quoted"] = ZONE_WEIGHTS["own"] * brevity, ZONE_WEIGHTS["quoted"] * brevity
        hits = self._hits(terms, outline)

        counts = [0.0] * len(self.words)
        for place, at, worth, zone in hits:
            early = OPENING / (OPENING + place) if zone == "own" else 0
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
                counts[at] = brevity * (1 if word.terms[1:] else ELSEWHERE)
            fit = _saturated(counts[at]) + CLOSENESS * _saturated(closeness[at])
            total += self.weights[at] * max(fit, in_file if id in holders.in_file else 0)
        return total

    def _hits(self, terms: str, outline: Outline) -> list[tuple[int, int, float, Zone]]:
        """Each form of a question's word in the text: its place, which word, its worth and its zone."""
        count = sum(size for _, size in outline.zones)
        words = terms.split(maxsplit=count)[:count]
        forms = self.forms.among(words, outline.languages)
        hits, start = [], 0
        for zone, size in outline.zones:
            run = enumerate(words[start : start + size], start)
            hits += [(place, *forms[word], zone) for place, word in run if word in forms]
            start += size
        return hits


def _brevity(length: float) -> float:
    """What one occurrence counts for in a text of this length."""
    return 1 / (1 - LENGTH_EFFECT + LENGTH_EFFECT * length / USUAL_LENGTH)


def _saturated(count: float) -> float:
    return count * (SATURATION + 1) / (count + SATURATION)
