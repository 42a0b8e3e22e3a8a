"""Rewords for the owner a text that was written for an agent.

Errors and the stored reasons of drafts come from layers that both share, and older versions stored theirs.
"""

import re

_NOUNS = {"dft": "mail", "msg": "message", "thr": "thread", "att": "file", "chg": "change", "mbx": "mailbox"}
_SENTENCE_END = re.compile(r"(?<=[.?!]) (?=[A-Z])")
# A step that only an agent can take: a tool call, or a question to the owner.
_FOR_AN_AGENT = re.compile(r"\b[Cc]all [a-z]+_[a-z_]+\b|^(Ask|Tell) (them|the owner)\b")
_HANDLE = re.compile(r"\b([a-z]{3})_[a-z2-7]{12}\b")
_PHRASES = [
    (r"the same mail as dft_\w+, which", "the same as an earlier mail, which"),
    (r"the approval of the owner of \S+(?=\.$)", "your approval"),
    (r"the owner's", "your"),
    (r"the owner has", "you have"),
    (r"the owner allows", "you allow"),
    (r"the owner", "you"),
]


def for_owner(text: str) -> str:
    """The text in the second person, without handles and without the steps that are an agent's."""
    sentences = _SENTENCE_END.split(text)
    return " ".join(_reworded(each) for each in sentences if not _FOR_AN_AGENT.search(each))


def _reworded(sentence: str) -> str:
    reworded = sentence
    for pattern, replacement in _PHRASES:
        reworded = re.sub(rf"\b{pattern}(?!\w)", replacement, reworded, flags=re.IGNORECASE)
    reworded = _HANDLE.sub(lambda found: f"this {_NOUNS.get(found[1], 'one')}", reworded)
    return reworded if reworded[:3] == sentence[:3] else reworded[:1].upper() + reworded[1:]
