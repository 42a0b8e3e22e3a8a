"""Finds the messages that a flag or move call means: by their handles, or by a query."""

from collections.abc import Sequence
from dataclasses import dataclass

from mailmcp import handles
from mailmcp.errors import Conflict, Invalid, NotFound
from mailmcp.mail import search
from mailmcp.mail.caller import Caller
from mailmcp.query import parser, tree
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.history import events
from mailmcp.store.mirror import states
from mailmcp.store.mirror.placements import State

MOST_HANDLES = 5000
MOST_MATCHES = 100_000
NO_SUCH_MESSAGE = "There is no such message. Call search_messages, and pass a `message` from its results."
# The field of `State` that each `is:` of a query depends on.
FIELD_OF = {"unread": "unread", "flagged": "flagged", "answered": "answered", "unanswered": "answered"}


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

    async def resolve(self, caller: Caller) -> Selected:
        if bool(self.messages) == bool(self.query):
            raise Invalid("Pass either `messages`, or `query` with `expect`: the total from count_messages.")
        return await (self._by_query(caller, self.query) if self.query else self._by_handle(caller))

    async def _by_handle(self, caller: Caller) -> Selected:
        view = caller.within(self.mailbox)
        typed = {handle: handles.tidy(handle) for handle in self.messages or ()}
        found = await caller.db.read(states.locate, view, list(typed.values()))
        now = await caller.db.read(states.of, view, [id for id, _ in found.values()])
        found = {handle: place for handle, place in found.items() if place[0] in now}
        if not found:
            raise NotFound(NO_SUCH_MESSAGE)
        groups = [
            (mailbox, {id: now[id] for id, mailbox_id in found.values() if mailbox_id == mailbox.id})
            for mailbox in view.mailboxes
        ]
        return Selected(
            [(mailbox, own) for mailbox, own in groups if own],
            {handle[:40]: NO_SUCH_MESSAGE for handle, tidy in typed.items() if tidy not in found},
        )

    async def _by_query(self, caller: Caller, query: str) -> Selected:
        if self.expect is None:
            raise Invalid("With `query`, pass `expect`: the total that count_messages gives for it.")
        mailbox = caller.mailbox(self.mailbox)
        ids = await search.matching(caller, mailbox, query, self.expect + 1)
        if len(ids) > self.expect:
            raise Conflict(
                f"More than {self.expect} messages match, so nothing was changed. "
                "Call count_messages with this query, and pass its total as `expect`."
            )
        now = await caller.db.read(states.of, caller.view, ids)
        if (await caller.db.look_up(events.latest)).get(mailbox.id) != mailbox.last_change:
            # The mailbox changed during the search, so keep only the messages that still match.
            still = set(await search.matching(caller, mailbox, query, 2 * MOST_MATCHES))
            now = {id: state for id, state in now.items() if id in still}
        return Selected([(mailbox, now)], {}, _fields(parser.parse(query, caller.installation.settings.zone)))


def _fields(query: tree.Node) -> frozenset[str]:
    """The fields of `State` that decide whether a message matches."""
    fields = set()
    for leaf, _ in tree.leaves(query):
        if isinstance(leaf, tree.Is) and leaf.state in FIELD_OF:
            fields.add(FIELD_OF[leaf.state])
        elif isinstance(leaf, tree.InFolder):
            fields.add("folders")
        elif isinstance(leaf, tree.Label):
            fields |= {"folders", "labels"}
    return frozenset(fields)
