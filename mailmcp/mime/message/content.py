"""What a message says, as plain values. All text is clean: no NUL, surrogates or invisible controls."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from email.utils import quote

_SPECIALS = frozenset('()<>[]:;@\\,"')  # RFC 5322 3.2.3, but for the dot, which every reader allows


@dataclass(frozen=True)
class Address:
    name: str
    address: str

    def __str__(self) -> str:
        """`Name <address>`. A name that could pass for another address or person is quoted."""
        name = f'"{quote(self.name)}"' if _SPECIALS.intersection(self.name) else self.name
        return f"{name} <{self.address}>" if name else self.address


def listed(people: Iterable[Address]) -> str:
    return ", ".join(map(str, people))


@dataclass(frozen=True)
class Attachment:
    # The IMAP section ("2.1"), with a suffix for a file packed inside one, as in winmail.dat.
    part: str
    name: str
    type: str
    size: int
    incidental: bool = False  # a logo in the text or a digital signature, which nobody attached


@dataclass(frozen=True)
class File:
    name: str
    type: str
    data: bytes


@dataclass(frozen=True)
class Notice:
    """A warning about a message or a file, for the agent."""

    code: str
    text: str


@dataclass(frozen=True)
class OtherEvent:
    part: str
    title: str
    start: str


@dataclass(frozen=True)
class Invite:
    part: str
    method: str
    title: str
    start: str  # ISO 8601, with an offset where the event has one
    end: str
    zone: str
    place: str
    organizer: Address | None
    repeats: str
    uid: str = ""
    sequence: int = 0  # the organiser raises it with each change of time or place
    occurrence: str = ""  # the original start, where only one occurrence of a series is meant
    other_events: list[OtherEvent] = field(default_factory=list)  # the first few that came with it
    unlisted_events: int = 0
    answers: dict[str, str] = field(default_factory=dict)  # in a reply: "accepted" and so on, by address
    # The guests whose answer the organiser's mail shows.
    answered_by: list[str] = field(default_factory=list, compare=False)
    conference: str = ""  # the address of its video or telephone call
    # Of each calendar part, the lines that an agenda needs.
    calendars: list[str] = field(default_factory=list, compare=False)

    @property
    def is_answer(self) -> bool:
        """Whether an attendee sent it, and not the organiser."""
        return self.method in ("REPLY", "COUNTER")


@dataclass(frozen=True)
class Bounce:
    message_id: str  # of the mail that came back
    recipient: str
    reason: str


@dataclass(frozen=True)
class Content:
    """One message, read. The mirror stores it as JSON, so a new field needs a default."""

    message_id: str = ""  # with its angle brackets
    replaced_id: str = ""  # the one that its sender wrote, where the provider has put in another
    stamped_by: str | None = None  # the name in its top Authentication-Results header
    references: list[str] = field(default_factory=list)  # oldest first, In-Reply-To last
    thread_index: str = ""  # Outlook's Thread-Index, in base64
    date: int | None = None
    sender: Address | None = None
    to: list[Address] = field(default_factory=list)
    cc: list[Address] = field(default_factory=list)
    bcc: list[Address] = field(default_factory=list)
    reply_to: list[Address] = field(default_factory=list)
    followup_to: list[Address] = field(default_factory=list)  # where a reply to all should go
    delivered_to: list[str] = field(default_factory=list)
    subject: str = ""
    text: str = ""  # all that a human would see, quoted history included
    plain_only: bool = False  # it shows no HTML, so `text` is all that a reply needs
    attachments: list[Attachment] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    list_id: str = ""
    automatic: bool = False  # list, bulk or machine-made mail, which expects no answer
    list_reply: bool = False  # a person's reply, which is `automatic` only for having a list's headers
    unsubscribe: list[str] = field(default_factory=list)  # https: and mailto: addresses
    one_click: bool = False  # RFC 8058, and the receiving server saw DKIM pass
    one_click_unproved: bool = False  # so `stamped_by` says, but the receiving server's name was not known
    invite: Invite | None = None
    bounces: list[Bounce] = field(default_factory=list)
