"""Mail with a sign-in code, whose words a view without `mail:codes` neither shows nor matches for a week."""

import time

from mailmcp.mime.message.content import Content
from mailmcp.mime.safety.sign_in_codes import carries_code
from mailmcp.query.language.tree import And, Is, Node, Not, Or, Words
from mailmcp.store.db.sql import NOW
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.tables.mirror import messages

DAYS = 7
REASON = f"It carries a sign-in code or link, and is withheld for {DAYS} days. The owner can read it."

LIVE = messages.c.code_until.is_not(None) & (messages.c.code_until > NOW)

# A condition that no query can spell.
READABLE = Is("readable")
# The index terms of who wrote to whom, which hold no secret.
_PEOPLE = tuple(f"_{field}{kind}_" for field in ("from", "to", "cc") for kind in ("", "is", "at"))


def live_until(packed: bytes, arrived: int | None) -> int | None:
    """Until when a message is withheld, if it is. Older mail is not even looked at."""
    now = int(time.time())
    until = min(arrived or now, now) + DAYS * 86400
    if until <= now:
        return None
    return until if carries(unpack(packed)) else None


def carries(content: Content) -> bool:
    """Whether a message has a sign-in code or link, however old it is."""
    return carries_code(content.subject, content.text, discussed=bool(content.references or content.list_id))


def guarded(node: Node) -> Node:
    """Rewrite a query so that words match withheld mail only in From, To and Cc, and reveal no code."""
    if isinstance(node, And | Or) and not _only_words(node):
        parts = [guarded(part) for part in node.parts]
        if isinstance(node, Or):
            return Or(tuple(parts))
        flat = (each for part in parts for each in (part.parts if isinstance(part, And) else [part]))
        return And(tuple(flat))
    if isinstance(node, Not):
        return Not(guarded(node.part))
    if not _only_words(node) or (by_people := _by_people(node)) == node:
        return node
    own = node.parts if isinstance(node, And) else (node,)
    return And((*own, Or((READABLE, by_people)) if by_people else READABLE))


def _only_words(node: Node) -> bool:
    return all(map(_only_words, node.parts)) if isinstance(node, And | Or) else isinstance(node, Words)


def _by_people(node: Node) -> Node | None:
    """What is left of a query of words if all but people's are false. None if it then matches nothing."""
    if not isinstance(node, And | Or):
        return node if isinstance(node, Words) and all(t.startswith(_PEOPLE) for t in node.terms) else None
    parts = tuple(left for part in node.parts if (left := _by_people(part)))
    if isinstance(node, And):
        return And(parts) if len(parts) == len(node.parts) else None
    return Or(parts) if parts else None
