"""Drops the characters that a model would read and a person would not see."""

import re
import unicodedata

_NEVER = (
    "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f"  # controls
    "\xad\u034f\u115f\u1160\u17b4\u17b5\u200b\u2060-\u2065\u3164\ufeff\uffa0"  # blanks and fillers
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # direction marks, overrides and isolates
    "\ud800-\udfff\ufff0-\ufffb\ufffe\uffff\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    "\U000e0000-\U000e00ff\U000e01f0-\U000e0fff"  # tag characters, which spell ASCII unseen
)
_JOINERS = "\u200c\u200d"
_SELECTORS = "\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef"
_BREAKS = "\r\x0b\x0c\x85\u2028\u2029"

# The flags of England, Scotland and Wales are the only emoji spelled with tag characters.
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
)
_SUSPECT = re.compile(f"[{_NEVER}{_JOINERS}{_SELECTORS}{_BREAKS}]")
_DROPPED = re.compile(f"(\U0001f3f4(?:{_FLAGS}))|[{_NEVER}]+")
_MODIFIERS = re.compile(f"[{_JOINERS}{_SELECTORS}]+")
_BREAK = re.compile(f"[{_BREAKS}]")
_USEFUL_RUN = re.compile(f"[{_SELECTORS}]?(?:\u200d\u200c\u200d|\u200c\u200d|\u200d\u200c|[{_JOINERS}])?")
_SMUGGLED = re.compile(
    f"(\U0001f3f4(?:{_FLAGS}))|[\U000e0020-\U000e007e]|\u202e|[{_SELECTORS}]{{4}}|[\u2061-\u2064]{{8}}"
)
# Any character that `_SMUGGLED` needs. One class is ten times as quick to look for.
_SMUGGLING = re.compile(f"[\U000e0020-\U000e007e\u202e{_SELECTORS}\u2061-\u2064]")
_ASCII_CONTROLS = bytes([*range(9), *range(14, 32), 127])
_ASCII_BREAKS = bytes.maketrans(b"\v\f\r", b"\n\n\n")


def clean(text: str) -> str:
    """The text with "\\n" for every line break, and without controls or invisible characters."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if text.isascii():
        return text.encode().translate(_ASCII_BREAKS, _ASCII_CONTROLS).decode()
    if not _SUSPECT.search(text):
        return text
    text = _DROPPED.sub(lambda found: found[1] or "", _BREAK.sub("\n", text))
    return _MODIFIERS.sub(_needed_modifiers, text)


def clean_line(text: str) -> str:
    """Clean text on one line, for a subject or a name."""
    return " ".join(clean(text).split())


def smuggles(text: str) -> bool:
    """Whether invisible characters spell or reverse text. The padding in a newsletter does neither."""
    if text.isascii() or not _SMUGGLING.search(text):
        return False
    return any(not found[1] for found in _SMUGGLED.finditer(text))


def _needed_modifiers(run: re.Match[str]) -> str:
    """The joiners and variation selectors to keep: those that shape the character before them."""
    before = run.string[run.start() - 1] if run.start() else " "
    if before < "\u0590":  # Latin, Greek, Cyrillic and Armenian need none
        keycap = before in "#*0123456789" and run.string.startswith("\u20e3", run.end())
        return "\ufe0f" if run[0][0] == "\ufe0f" and (keycap or before in "©®") else ""
    if unicodedata.category(before).startswith("Z"):
        return ""
    useful = _USEFUL_RUN.match(run[0])
    return useful[0] if useful else ""
