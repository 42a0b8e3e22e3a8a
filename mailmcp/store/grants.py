"""What each token may do."""

from dataclasses import dataclass

READ, ORGANIZE, DRAFT, SEND = SCOPES = ("mail:read", "mail:organize", "mail:draft", "mail:send")


@dataclass(frozen=True)
class Grant:
    id: str
    name: str
    scopes: frozenset[str]
    mailbox_ids: frozenset[int] | None = None  # None: all, later ones too
    folders: tuple[str, ...] | None = None  # names or roles; None: all
    expires: float | None = None  # of the token that was shown
