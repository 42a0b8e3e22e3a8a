"""Tells whether a mail exists to carry a sign-in code, a magic link or a password reset.

Such a mail holds a secret, which is a code or a link with a token, beside words that say what it is for.
"""

import re
import tomllib
import unicodedata
from functools import cache
from itertools import islice
from pathlib import Path

# Such mail gives its secret near the top. What a long mail says further down is a footer.
LEAD_CHARS = 1_200
_READ_CHARS = 20_000  # in which the lead is sought, since links are long
_MOST_PLACES = 16  # of one word, which bounds the work

# Distances in characters: within a phrase, within a sentence, and from a sentence to its secret.
PHRASE, SENTENCE, PASSAGE = 24, 80, 320

# What stands in the text for each secret. Stored text holds no control characters.
_MARKS = {"digits": "\x01", "token": "\x02", "key": "\x03"}

_LINK = re.compile(r"https?://[^\s/<>]*([^\s<>)\]]*)")
# A token is named as one, is a short code, or is a long run that is no words.
_NAMED_TOKEN = re.compile(r"(?:token|code|key)=|[/=](?:[a-zA-Z]{1,12}\d{3}|\d{6})")
_RUN = re.compile(r"[\w%-]{12,60}")
_RANDOM = re.compile(r"[a-zA-Z]\d+[a-zA-Z]|[a-z][A-Z]+[a-z]+[A-Z]")
_KEY_PATH = re.compile(r"reset|recover|magic|passwordless|oobcode|(?:confirmation|unlock|login)_token", re.I)
_DIGITS = re.compile(
    # Digits that are no year, price or date; letters among digits; or letters that stand apart.
    r"(?<![\w#$€£+/])(?<!\d[.,:-])(?<!\d\d )"
    r"(?:\d{3,4}[ -]\d{3,4}|(?!19\d\d\b|20[0-3]\d\b)\d{4,10}|\d(?: \d){3,7}"
    r"|(?=[A-Za-z-]{0,9}\d)(?=[\d-]{0,9}[A-Za-z])[A-Za-z\d]{3,12}(?:-[A-Za-z\d]{3,6}){0,3}(?<=[\w-]{5})"
    r"|[A-Z]{3,5}-[A-Z]{3,5}"
    r"|(?:^|(?<=[:#] )|(?<=\*\*)|(?<=is ))"
    r"(?:[A-Z]{5,8}|[a-z]+(?:-[a-z]+){2,5}|[\w-]*\d[\w-]{12,80})(?=[*.]*$))"
    r"(?![\w@%/]|[.,:-]\d)",
    re.ASCII | re.MULTILINE,
)
_NUMERAL = re.compile(r"[^\D0-9]")
_ACCENTS = re.compile("[\u0300-\u036f\u064b-\u065f]")
_BREAKS = re.compile(r"[\s!-/:-@\[-`{-~¡¿«»،؟।\u2000-\u206f\u3001-\u3003\u3008-\u3011]+")


def carries_code(subject: str, text: str, *, discussed: bool = False) -> bool:
    """Whether the mail has a sign-in secret. If `discussed` (a reply or a list), its subject counts less."""
    title, lead = _Passage(subject), _Passage(text[:_READ_CHARS])
    whole = title + lead
    if title.has("ordinary") and not _names_code(title) and not _names_link(title):
        return _says_sign_in_code(lead)
    if not text.strip():
        return not discussed and (_names_code(title) or _names_link(title) or _has_code(title, whole))
    return _has_code(title, whole) or _has_link(title, lead, discussed)


def _says_sign_in_code(lead: "_Passage") -> bool:
    """Whether a text calls its digits a sign-in code outright, as a portal for invoices or parcels may."""
    # The order counts: "Your code is K7Q2PD. Log in to change your seat" is a booking.
    return any(
        0 <= code - sign_in <= PHRASE // 2 and not lead.around(code, PHRASE).has("ordinary")
        for code in lead.near("code", "digits", PHRASE)
        for sign_in in lead.places("sign_in")
    )


def _has_code(title: "_Passage", whole: "_Passage") -> bool:
    if not whole.has("digits"):
        return False
    if _names_code(title):
        return True
    traded = whole.has("ordinary")
    for place in whole.near("code", "digits", PASSAGE) + whole.near("password", "digits", SENTENCE):
        phrase, sentence = whole.around(place, PHRASE), whole.around(place, SENTENCE)
        if _names_code(phrase) and not sentence.has("ordinary"):
            return True
        purpose = (
            sentence.has("sign_in")
            or _names_link(sentence)
            or (title.has("account") and sentence.has("account"))
        )
        purpose = purpose or (
            whole.has("fleeting") and (title.has("code") or title.has("sign_in") or whole.has("account"))
        )
        if purpose and not traded and phrase.has("code") and sentence.has("digits"):
            return True
    if traded:
        return False
    if not whole.has("code"):
        # "Use 482913 to verify your identity"
        sentences = (whole.around(place, PHRASE * 2) for place in whole.places("digits"))
        return whole.has("fleeting") and any(each.has("sign_in") or _names_link(each) for each in sentences)
    # "482913 is your code", or a reset by code
    return bool(title.near("code", "yours", PHRASE)) or _names_link(title)


def _has_link(title: "_Passage", lead: "_Passage", discussed: bool) -> bool:
    if not (lead.has("token") or lead.has("key")):
        return False
    if not discussed and _names_link(title):
        return True
    # "Sign in to Acme", unlike "New sign-in to your account", stands again on the link.
    invites = any(map(lead.has, ("fleeting", "link", "key"))) or lead.near("sign_in", "token", PHRASE)
    if not discussed and title.has("sign_in") and lead.has("sign_in") and invites:
        return True
    for place in lead.places("token") + lead.places("key"):
        passage = lead.around(place, PASSAGE)
        # "Forgot your password?" stands under mail of every kind.
        if lead.around(place, SENTENCE).has("forgot") and not passage.has("fleeting"):
            continue
        if lead.around(place, 1).has("key") and any(map(lead.has, ("fleeting", "password", "account"))):
            return True
        if (
            _names_link(passage)
            and (lead.has("fleeting") or passage.has("link"))
            and not passage.has("ordinary")
        ):
            return True
    return False


def _names_code(words: "_Passage") -> bool:
    pairs = [("code", "secret"), ("code", "sign_in"), ("code", "password"), ("password", "secret")]
    return any(words.near(*pair, PHRASE) for pair in pairs)


def _names_link(words: "_Passage") -> bool:
    pairs = [("password", "reset"), ("sign_in", "link"), ("account", "confirm")]
    return any(words.near(*pair, PHRASE * 3 // 2) for pair in pairs)


class _Passage:
    """The start of a text, folded, in which kinds of words and secrets are looked up."""

    def __init__(self, text: str, *, folded: bool = False) -> None:
        if not folded:
            # A wide comma would become one that joins two numbers.
            text = unicodedata.normalize("NFKC", _LINK.sub(_link_mark, text)[:LEAD_CHARS].replace("，", ", "))
            text = _NUMERAL.sub(lambda digit: str(int(digit[0])), text)
            text = f" {_fold(_DIGITS.sub(_MARKS['digits'], text))} "
        self._text = text
        self._places: dict[str, list[int]] = {}

    def __add__(self, other: "_Passage") -> "_Passage":
        return _Passage(self._text + other._text, folded=True)

    def places(self, kind: str) -> list[int]:
        if kind not in self._places:
            present = [word for word in _words()[kind] if word in self._text]
            self._places[kind] = [
                found.start()
                for word in present
                for found in islice(re.finditer(re.escape(word), self._text), _MOST_PLACES)
            ]
        return self._places[kind]

    def has(self, kind: str) -> bool:
        return bool(self.places(kind))

    def near(self, kind: str, other: str, distance: int) -> list[int]:
        """The places of one kind that have the other within so many characters."""
        return [at for at in self.places(kind) if any(abs(at - to) <= distance for to in self.places(other))]

    def around(self, place: int, distance: int) -> "_Passage":
        part = _Passage("", folded=True)
        part._places = {
            kind: [at for at in self.places(kind) if abs(at - place) <= distance] for kind in _words()
        }
        return part


def _link_mark(link: re.Match[str]) -> str:
    if not (_NAMED_TOKEN.search(link[1]) or any(map(_RANDOM.search, _RUN.findall(link[1])))):
        return " "
    return _MARKS["key" if _KEY_PATH.search(link[1]) else "token"]


def _fold(text: str) -> str:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return _BREAKS.sub(" ", unicodedata.normalize("NFC", plain))


@cache
def _words() -> dict[str, set[str]]:
    kinds = tomllib.loads(Path(__file__).with_name("sign_in_words.toml").read_text("utf-8"))
    words = {
        kind: {_fold(word) for line in own.values() for word in line.split("|")}
        for kind, own in kinds.items()
    }
    return words | {kind: {mark} for kind, mark in _MARKS.items()}
