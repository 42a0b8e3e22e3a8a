"""Text to words, in any script. A change here needs a new `tokens.VERSION`.

A word holds only lower-case ASCII letters, digits and non-ASCII characters: nothing that the query syntax
of either database gives a meaning to.
"""

import re
import unicodedata

MAX_WORD = 64  # characters; a longer word is indexed and searched for by its start
MAX_TEXT = 500_000  # characters of a body that can be found

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not mark the words.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf"
    "\u4e00-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff]+"
)

# Normalising takes time quadratic in a run of combining marks, so runs are cut.
_NON_ASCII = re.compile(r"[^\x00-\x7f]{1,500}")

# Accents, Hebrew and Arabic vowel points, the tatweel and variation selectors: writers add them or not.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe0f\U0001f3fb-\U0001f3ff\U000e0100-\U000e01ef]"
)

# Any ASCII punctuation, which the last step of folding turns into a space.
_BREAK = "."

# Letters that people type for one another and Unicode does not decompose; U+02BC is an apostrophe.
_SAME = {"ł": "l", "ø": "o", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "ё": "е", "\u02bc": _BREAK}
_SAME |= dict.fromkeys("أإآٱ", "ا") | dict.fromkeys("ىی", "ي") | {"ک": "ك"}

# How these letters are typed on a keyboard that lacks them.
_UMLAUTS = {"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"}
_UMLAUTS |= {letter.upper(): pair for letter, pair in _UMLAUTS.items()}
_DECOMPOSED = re.compile("[aouAOU][\u0308\u030a]")  # as macOS writes the names of files
# Marks that tag a subject, as in [SPAM] or #123. Those of a sentence, such as commas and dashes, do not.
_MARK = re.compile(r"[][(){}<>*#!:+$%&@=|~^€£¥【】]")
_IBAN = re.compile(r" ([a-z]{2}[0-9]{2}(?: ?[a-z0-9]{4}){2,7}(?: ?[a-z0-9]{1,3})?)(?= )")
# Looking for a digit is several times as quick as trying each word.
_IBAN_START = re.compile(r"[0-9](?<= [a-z]{2}[0-9])[0-9]")
SHORTEST_IBAN = 15


def terms(text: str) -> list[str]:
    """The words of a text. A run without spaces gives each overlapping pair, then its last character."""
    folded = fold(text)
    if not folded.isascii():
        folded = UNSPACED.sub(_pairs, folded)
    words = folded.split()
    if words and max(map(len, words)) > MAX_WORD:
        return [word[:MAX_WORD] for word in words]
    return words


def fold(text: str) -> str:
    """Drop case and accents. Each ASCII blank becomes a newline, and other separators become spaces."""
    if not text.isascii():
        text = _NON_ASCII.sub(_fold_run, text)
    return text.encode().translate(_ASCII).decode()


def spell_out_umlauts(text: str) -> str:
    """The text with Luebeck for Lübeck."""
    if text.isascii():
        return text
    text = _DECOMPOSED.sub(lambda found: unicodedata.normalize("NFC", found[0]), text)
    for letter, pair in _UMLAUTS.items():
        text = text.replace(letter, pair)
    return text


def any_spelling(folded: str) -> str:
    """A pattern for folded words in which each "ue" and its like may be a folded umlaut: `lue?beck`."""
    return re.sub("[aou]e|aa", r"\g<0>?", folded)


def marks_as_words(text: str) -> str:
    """The text with a word in place of each bracket or such mark. Empty if it has none."""
    marked, count = _MARK.subn(lambda mark: f" 0x{ord(mark[0]):x} ", unicodedata.normalize("NFKC", text))
    return marked if count else ""


def iban_spellings(words: list[str]) -> list[list[str]]:
    """For each IBAN among the words, its other spelling: one word for groups of four, and the reverse."""
    found, text = [], f" {' '.join(words)} "
    for iban in _IBAN.findall(text) if _IBAN_START.search(text) else ():
        groups = iban.split()
        if sum(map(str.isdecimal, iban)) < 8:
            continue
        if groups[1:]:
            # A short word after it looks like one more group, so each length is taken.
            joined = ("".join(groups[:count]) for count in range(2, len(groups) + 1))
            found += [[each] for each in joined if len(each) >= SHORTEST_IBAN]
        if len(groups[0]) >= SHORTEST_IBAN:
            found.append(re.findall(".{1,4}", groups[0]))
    return found


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return " ".join(["", *(text[at : at + 2] for at in range(len(text))), ""])


def _fold_run(run: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", run[0]).casefold().translate(_LETTERS)


def _fold_character(character: str) -> str:
    kind = unicodedata.category(character)
    if character in _SAME:
        return _SAME[character]
    if _OPTIONAL.match(character) or (kind == "Cf" and character != "\u200b"):
        return ""
    if kind == "Nd":
        return str(unicodedata.decimal(character))
    if kind == "So" and character >= "\u2600":  # emoji and their kin: each is a word
        return f"{_BREAK}{character}{_BREAK}"
    if kind[0] not in "LMN":
        return _BREAK
    # Elsewhere a mark makes another letter: Ukrainian й is not и.
    if unicodedata.name(character, "").startswith(("LATIN", "GREEK")):
        base = unicodedata.normalize("NFD", character)[0]
        return _SAME.get(base, base)
    return character


class _Letters(dict[int, str]):
    """A table for str.translate that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        if len(self) > 30_000:
            self.clear()
        self[code] = folded = _fold_character(chr(code))
        return folded


def _fold_byte(byte: int) -> int:
    character = chr(byte)
    if byte > 127:
        return byte
    if character.isalnum():
        return ord(character.lower())
    return ord("\n" if character in "\t\n\v\f\r " else " ")


_LETTERS = _Letters()
_ASCII = bytes(map(_fold_byte, range(256)))
