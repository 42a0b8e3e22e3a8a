"""The step that decides when snoozed mail comes back: at its time, at an answer, or if it has no time."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.accounts.own_addresses import addresses_of, is_own
from mailmcp.store.changes import changes, snoozes
from mailmcp.store.changes.changes import Change
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.mirror import answers, folders, messages
from mailmcp.store.mirror.views import View
from mailmcp.store.worker import jobs as queue
from mailmcp.worker.session import Session
from mailmcp.worker.sync.folder_state import FolderState

RETRY_SECONDS = 900.0  # after the server has refused to move mail back
EVENTS_PER_STEP = 5000


class SnoozeTimer:
    def __init__(self, session: Session, refill: Callable[[list[FolderState]], Awaitable[None]]) -> None:
        self._session, self._refill = session, refill
        self._next_due = math.inf
        self._read_to = 0  # the last event that was looked at for answers
        self._version: object = None  # of the snoozes that it was looked at for
        self._no_strays_at: object = None  # the summary when there were last none
        self._may_be_restored = True

    def seconds_left(self) -> float:
        return max(self._next_due - time.time(), 0)

    async def step(self) -> bool:
        """Notes answers to snoozed mail, or queues the return of what is due. False if there is neither."""
        session, leased, mailbox = self._session, self._session.leased, self._session.leased.mailbox
        if mailbox.config.read_only:
            return False
        found = await leased.db.look_up(snoozes.summary, mailbox.id)
        self._next_due = math.inf if found.next_due is None else found.next_due
        if not self.seconds_left():
            # After a new UIDVALIDITY, no job could find the mail.
            ours = await leased.db.read(snoozes.folder_ids, mailbox.id)
            await self._refill([each for each in session.mirrored if each.id in ours])
            await leased.write(_queue_due, mailbox)
            return True
        # Mail that a first sync or a backfill stores has no event.
        level = all(each.inspected and each.complete for each in session.mirrored)
        if (now := (found, level, [each.floor for each in session.folders.values()])) != self._no_strays_at:
            labels = session.provider.labels_are_folders
            if strays := await leased.db.read_eagerly(snoozes.strays, mailbox.id, as_labels=labels):
                await leased.write(snoozes.adopt, mailbox.id, strays)
                return True
            self._no_strays_at = now
            if level and self._may_be_restored:
                self._may_be_restored = False
                if await leased.db.look_up(snoozes.is_restored, mailbox.id):
                    await leased.write(snoozes.forget_restore, mailbox.id)
        if found.next_due is None:
            return False
        if found.version != self._version:
            self._version, self._read_to = found.version, found.first_event
        if self._read_to >= found.last_event:
            return False
        later = await leased.db.read(snoozes.later_event, mailbox.id, self._read_to, EVENTS_PER_STEP)
        last = min(found.last_event, later or found.last_event)
        for number, message_id in await leased.db.read(_answers, mailbox, self._read_to, last):
            await leased.write(snoozes.make_due, number, message_id)
        self._read_to = last
        return True


def _answers(tx: Tx, mailbox: Mailbox, after: int, last: int) -> list[tuple[int, int]]:
    """The arrivals in threads of snoozed mail that another person wrote, and that are not junk."""
    if not (arrivals := snoozes.arrivals_in_threads(tx, mailbox.id, after, last)):
        return []
    view = View([mailbox])
    own = addresses_of([mailbox])
    apart = {each.name for each in folders.of(tx, [mailbox.id]) if each.role in ("sent", "drafts", "junk")}
    written = {
        each.id
        for each in messages.by_ids(tx, view, [id for _, id in arrivals])
        if each.content.sender
        and not is_own(each.content.sender.address.lower(), own)
        and apart.isdisjoint(each.folders)
        and answers.by_a_person(each.content)
    }
    return [(number, id) for number, id in arrivals if id in written]


def _queue_due(tx: Tx, mailbox: Mailbox) -> None:
    """Queues the return of due mail, as a change of each agent that snoozed some."""
    by_grant = defaultdict(list)
    for each in snoozes.take_due(tx, mailbox.id, RETRY_SECONDS):
        by_grant[each.grant_id].append(each)
    for grant_id, own in by_grant.items():
        change = changes.save(tx, Change(grant_id, "wake"))
        for work in list(snoozes.jobs_to_wake(tx, mailbox.id, own)):
            queue.add(tx, mailbox.id, work, change_id=change.id)
        details = {"mailbox": mailbox.address, "target": change.handle}
        audit.write(tx, audit.SERVER, "wake", person_id=mailbox.person_id, **details)
