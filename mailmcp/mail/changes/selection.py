"""Finds the messages that a flag or move call means: by their handles, their threads, or a query.

Each choice among a thread's messages is the same after the call as before it, so that a repeated call takes
no further mail.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from mailmcp import handles
from mailmcp.errors import Conflict, Invalid, NotFound
from mailmcp.mail.caller import Caller
from mailmcp.mail.search import searching
from mailmcp.query.language import parser, tree
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import events
from mailmcp.store.mirror import folders, states
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.placements import State
from mailmcp.store.mirror.views import View
from mailmcp.store.search.conditions import own_label

MOST_HANDLES = 5000
MOST_MATCHES = 100_000
NO_SUCH_MESSAGE = "There is no such message. Call search_messages, and pass a `message` from its results."
NO_SUCH_THREAD = "There is no such thread. Call search_messages, and pass a `thread` from its results."
NONE_IN_THREAD = (
    "No message of this thread is meant: its drafts and the mail in Sent stay, and so does mail outside "
    "from_folder. Call read_thread, and pass the messages themselves."
)
# The field of `State` that each `is:` of a query depends on.
FIELD_OF = {"unread": "unread", "flagged": "flagged", "answered": "answered", "unanswered": "answered"}
FIELD_OF |= {"snoozed": "folders"}

Members = Mapping[int, State]
# Takes a thread's messages and its mailbox's folders, and returns the ids of those that are meant.
Choice = Callable[[Members, Collection[Folder]], list[int]]


@dataclass(frozen=True)
class Selected:
    by_mailbox: list[tuple[Mailbox, dict[int, State]]]  # each message by its id, as the mirror has it
    unknown: dict[int | str, str]  # what names no message, with the reason
    depends_on: frozenset[str] = frozenset()  # the fields of `State` for which a query chose them


@dataclass(frozen=True)
class Selection:
    """How a call names its messages: by handle in `messages`, or by `query` with the count in `expect`."""

    messages: Sequence[str] | None
    mailbox: str | None
    query: str | None
    expect: int | None

    async def resolve(self, caller: Caller, choose: Choice) -> Selected:
        """Finds the messages. `choose` says which of a thread's are meant."""
        if bool(self.messages) == bool(self.query):
            raise Invalid("Pass either `messages`, or `query` with `expect`: the total from count_messages.")
        view = caller.within(self.mailbox)
        if self.query:
            # A flag call may negate a label that no mail has yet, in order to set it for the first time.
            if choose is not to_flag:
                await searching.check_for_move(caller, view, parser.parse(self.query, caller.zone))
            return await self._by_query(caller, view, self.query)
        return await caller.db.read_eagerly(_by_handle, view, self.messages or (), choose)

    async def _by_query(self, caller: Caller, view: View, query: str) -> Selected:
        if self.expect is None:
            raise Invalid("With `query`, pass `expect`: the total that count_messages gives for it.")
        ids = await searching.matching(caller, view, query, self.expect + 1)
        if len(ids) > self.expect:
            raise Conflict(
                f"More than {self.expect} messages match, so nothing was changed. "
                "Call count_messages with this query, and pass its total as `expect`."
            )
        now = await caller.db.read(states.of, view, ids)
        latest = await caller.db.look_up(events.latest, view.mailbox_ids)
        if any(latest.get(mailbox.id) != mailbox.last_change for mailbox in view.mailboxes):
            # A mailbox changed during the search, so keep only the messages that still match.
            still = set(await searching.matching(caller, view, query, 2 * MOST_MATCHES))
            now = {id: state for id, state in now.items() if id in still}
        fields = _fields(parser.parse(query, caller.zone))
        return Selected(await caller.db.read(_by_mailbox, view, now), {}, fields)


def _by_handle(tx: Tx, view: View, given: Sequence[str], choose: Choice) -> Selected:
    typed = {handles.tidy(handle) or handle: handle[:40] for handle in given}
    valid = [handle for handle in typed if handles.tidy(handle)]
    found = states.locate(tx, view, valid)
    now = states.of(tx, view, [id for id, _ in found.values()])
    known = {handle for handle, (id, _) in found.items() if id in now}
    unknown: dict[int | str, str] = {
        shown: NO_SUCH_THREAD if handle.startswith("thr_") else NO_SUCH_MESSAGE
        for handle, shown in typed.items()
        if handle not in known
    }
    if threads := states.of_threads(tx, view, [handle for handle in valid if handle.startswith("thr_")]):
        every = {mailbox.id: folders.of(tx, [mailbox.id]) for mailbox in view.mailboxes}
        for handle, (mailbox_id, members) in threads.items():
            if chosen := choose(members, every[mailbox_id]):
                now |= {id: members[id] for id in chosen}
                del unknown[typed[handle]]
            else:
                unknown[typed[handle]] = NONE_IN_THREAD
    if not now:
        raise NotFound(next(iter(unknown.values())))
    if len(now) > MOST_MATCHES:
        raise Invalid(f"These threads hold more than {MOST_MATCHES:,} messages. Pass fewer at a time.")
    return Selected(_by_mailbox(tx, view, now), unknown)


def _by_mailbox(tx: Tx, view: View, now: dict[int, State]) -> list[tuple[Mailbox, dict[int, State]]]:
    """Groups messages by mailbox. A lone mailbox is given even with none, so that the call is checked."""
    if len(view.mailboxes) == 1:
        return [(view.mailboxes[0], now)]
    mailbox_of = {folder.id: folder.mailbox_id for folder in folders.of(tx, view.mailbox_ids)}
    groups = [
        (mailbox, {id: state for id, state in now.items() if mailbox_of.get(state.folders[0]) == mailbox.id})
        for mailbox in view.mailboxes
    ]
    return [(mailbox, own) for mailbox, own in groups if own]


def _fields(query: tree.Node) -> frozenset[str]:
    """The fields of `State` that decide whether a message matches."""
    fields = set()
    for leaf, _ in tree.leaves(query):
        if isinstance(leaf, tree.InFolder | tree.Label) and isinstance(
            state := own_label(leaf.name), tree.Is
        ):
            fields.add(FIELD_OF.get(state.state, "labels"))
        if isinstance(leaf, tree.Is) and leaf.state in FIELD_OF:
            fields.add(FIELD_OF[leaf.state])
        elif isinstance(leaf, tree.InFolder):
            fields.add("folders")
        elif isinstance(leaf, tree.Label):
            fields |= {"folders", "labels"}
    return frozenset(fields)


def to_flag(members: Members, every: Collection[Folder]) -> list[int]:
    """The choice for a flag: all but drafts."""
    drafts = _with_role(every, "drafts")
    return [id for id, state in members.items() if drafts.isdisjoint(state.folders)]


def to_move(to: str, from_folder: str | None) -> Choice:
    """The choice for a move: what is in `from_folder`, or else what a mail program would take."""

    def choose(members: Members, every: Collection[Folder]) -> list[int]:
        if from_folder:
            return _first_held(members, every, {each.id for each in folders.named(list(every), from_folder)})
        archiving = folders.means_archive(to)
        # To archive is to clear the inbox. What the owner has filed stays filed.
        return received(members, every, _with_role(every, "inbox", "archive") if archiving else set())

    return choose


def received(members: Members, every: Collection[Folder], preferred: set[int]) -> list[int]:
    """The mail outside Sent and Drafts: that in `preferred` if any, and trash and junk only if it is all."""
    members = {id: members[id] for id in to_flag(members, every)}
    discarded = folders.emptied(every)
    kept = {each.id for each in every} - discarded - _with_role(every, "sent")
    return _first_held(members, every, preferred, kept, discarded)


def filed_in(state: State, every: Collection[Folder]) -> set[int]:
    """The ids of the folders that a message is filed in."""
    return {each.id for each in folders.filed_in([each for each in every if each.id in state.folders])}


def _first_held(members: Members, every: Collection[Folder], *tiers: set[int]) -> list[int]:
    """The messages in the first of these sets of folders that holds any."""
    filed = {id: filed_in(state, every) for id, state in members.items()}
    held = ([id for id, own in filed.items() if own & tier] for tier in tiers)
    return next(filter(None, held), [])


def _with_role(every: Collection[Folder], *roles: str) -> set[int]:
    return {each.id for each in every if each.role in roles}
