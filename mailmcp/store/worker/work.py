"""Every kind of job, as a type. A job's row holds its `kind`, and its fields as JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import TypeAdapter

from mailmcp.store.changes.steps import LABEL

# Each lane runs one job at a time, so that IMAP work, a delivery and a webhook never wait for each other.
Lane = Literal["imap", "smtp", "notices", "forwards"]
LANES: tuple[Lane, ...] = ("imap", "smtp", "notices", "forwards")
Json = dict[str, Any]
T = TypeVar("T")

KINDS: dict[str, type["Work"]] = {}


class Work:
    """What a job is to do."""

    kind: ClassVar[str]
    lane: ClassVar[Lane]

    def __init_subclass__(cls, kind: str = "", lane: Lane = "imap") -> None:
        if kind:
            cls.kind, cls.lane, KINDS[kind] = kind, lane, cls


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def dump(value: object) -> Json:
    """A dataclass as JSON."""
    fields: Json = _adapter(type(value)).dump_python(value, mode="json", exclude_defaults=True)
    return fields


def load(cls: type[T], fields: Json) -> T:
    """The dataclass that `dump` gave these fields for."""
    value: T = _adapter(cls).validate_python(fields)
    return value


@dataclass(frozen=True, kw_only=True)
class OnMessages(Work):
    messages: list[int]
    # Fields of a message's `State`. One that differs in them when its turn comes is skipped.
    expected: dict[int, Json] = field(default_factory=dict)
    by_rule: bool = False  # Nobody waits for it, so it lets others go first.


@dataclass(frozen=True, kw_only=True)
class Flag(OnMessages, kind="flag"):
    read: bool | None = None
    flagged: bool | None = None
    answered: bool | None = None
    add_labels: list[str] = field(default_factory=list)
    remove_labels: list[str] = field(default_factory=list)

    @classmethod
    def setting(cls, messages: list[int], marks: Mapping[str, bool]) -> Self:
        """The job that turns these marks on or off."""
        labels = {mark.removeprefix(LABEL): marks[mark] for mark in sorted(marks) if mark.startswith(LABEL)}
        return cls(
            messages=messages,
            read=marks.get("read"),
            flagged=marks.get("flagged"),
            add_labels=[label for label, on in labels.items() if on],
            remove_labels=[label for label, on in labels.items() if not on],
        )


@dataclass(frozen=True, kw_only=True)
class Move(OnMessages, kind="move"):
    to: int
    # Each limits the folders that the messages leave.
    from_folder: int | None = None
    within: list[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Snooze(Move, kind="snooze"):
    until: str
    earlier: dict[int, str]  # the times of the messages that are snoozed already
    after_event: int


@dataclass(frozen=True, kw_only=True)
class Wake(Move, kind="wake"):
    """Moves snoozed mail to the inbox."""


@dataclass(frozen=True, kw_only=True)
class Restore(OnMessages, kind="restore"):
    places: dict[int, list[int]]  # the folders that should hold each message


@dataclass(frozen=True, kw_only=True)
class CreateFolder(Work, kind="create_folder"):
    name: str


@dataclass(frozen=True, kw_only=True)
class OnFolder(Work):
    folder: int
    name: str
    undo: bool = False  # An undo may bring about a state that a new call may not.


@dataclass(frozen=True, kw_only=True)
class RenameFolder(OnFolder, kind="rename_folder"):
    to: str
    parent: str = ""  # If given, `to` is the new name of this parent, which holds only folders.
    follow: bool = True  # whether grants and rules go along
    undoing: Json | None = None  # the `followed` of the step that it takes back


@dataclass(frozen=True, kw_only=True)
class DeleteFolder(OnFolder, kind="delete_folder"):
    """Deletes a folder, if it is empty."""


@dataclass(frozen=True, kw_only=True)
class RestoreFolder(OnFolder, kind="restore_folder"):
    subscribe: bool


@dataclass(frozen=True)
class Refresh(Work, kind="refresh"):
    """Asks again for the text of `message`. Without one, catches up with the whole server."""

    message: int | None = None


@dataclass(frozen=True)
class Fetch(Work, kind="fetch"):
    """Downloads a message, or one part of it."""

    message: int
    part: str = ""


@dataclass(frozen=True)
class FetchTogether(Work, kind="fetch_together"):
    """Downloads as many of these small messages as one command should bring. Returns how many it tried."""

    messages: list[int]


@dataclass(frozen=True)
class RunRules(Work, kind="rules"):
    folder: int
    arrived: dict[int, int]  # each message's time of arrival


@dataclass(frozen=True)
class CatchUp(Work, kind="catch_up"):
    """Mirrors all mail from a time on, before a follow-up is sent."""

    since: int
    draft: str = ""  # which is cancelled if an excluded folder has its answer


@dataclass(frozen=True)
class CheckAnswers(Work, kind="check_answers"):
    """Cancels the follow-ups whose answer has come."""

    senders: list[str] | None = None  # of the new mail, unless some of it is a reply, which anyone may write


@dataclass(frozen=True)
class CheckCopies(Work, kind="check_copies"):
    """Finds the drafts whose copy has left the Drafts folder."""


@dataclass(frozen=True)
class OnDraft(Work):
    draft: str


@dataclass(frozen=True)
class KeepCopy(OnDraft, kind="keep_copy"):
    once: bool = False


@dataclass(frozen=True)
class FileSent(OnDraft, kind="file_sent"):
    """Puts a sent mail in the Sent folder."""


@dataclass(frozen=True)
class DropCopy(OnDraft, kind="drop_copy"):
    """Removes the copy that we filed in Sent, which has gained another."""


@dataclass(frozen=True)
class Deliver(OnDraft, kind="deliver", lane="smtp"):
    """Hands a mail over."""


@dataclass(frozen=True)
class Expire(OnDraft, kind="expire", lane="smtp"):
    """Ends a mail's wait for approval."""


@dataclass(frozen=True)
class Notify(OnDraft, kind="notify", lane="notices"):
    state: str  # The owner is told only if the draft still has it.


@dataclass(frozen=True)
class Announce(Work, kind="announce", lane="notices"):
    """Tells the owner's webhook that a rule has caught mail."""

    rule: str
    messages: int
    not_forwarded: bool = False


@dataclass(frozen=True)
class Forward(Work, kind="forward", lane="forwards"):
    """Forwards a message that a rule has caught."""

    rule: Json  # the whole rule, since one that runs once is gone by then
    message: int
    to: list[str]  # less those to whom an earlier rule forwards it
