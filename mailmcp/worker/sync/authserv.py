"""Finds the name under which a provider writes Authentication-Results, by its preset or by the inbox."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from mailmcp.mime.message.content import Content
from mailmcp.remote.providers import presets
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.accounts.own_addresses import addresses_of
from mailmcp.store.db.database import Database
from mailmcp.store.mirror import maintenance, parsed_message
from mailmcp.worker.credentials import server_of
from mailmcp.worker.session import Session

SAMPLE = 100  # of the inbox's newest messages
LEAST_DOMAINS = 8
MAJORITY = 0.8
KEPT_SECONDS = 600.0
NOBODY = ";"  # No header has this name, so none is taken for the provider's.


class Authserv:
    def __init__(self, session: Session) -> None:
        self._session = session
        preset = presets.for_server(server_of(session.config, "imap"))
        self._name = preset.authserv if preset else ""
        self._good_until = math.inf if self._name or session.config.authserv else -math.inf

    async def usual(self) -> str:
        """The name, or "" where it is not known."""
        session = self._session
        if time.monotonic() > self._good_until:
            self._name, sampled = await learn(session.leased.db, session.leased.mailbox)
            if self._name or sampled > SAMPLE // 2:
                self._good_until = time.monotonic() + KEPT_SECONDS
        return self._name


async def learn(db: Database, mailbox: Mailbox) -> tuple[str, int]:
    """The name that the inbox's newest messages agree on, or "", and how many messages were looked at."""
    newest = await db.read(maintenance.newest_in_inbox, mailbox.id, parsed_message.READER_VERSION, SAMPLE)
    return agreed(newest, {address.rpartition("@")[2] for address in addresses_of([mailbox])}), len(newest)


def agreed(mail: Iterable[Content], own_domains: set[str]) -> str:
    """The name that stands at the top of nearly all mail from outside. Each sender's domain has one vote."""
    votes = {each.sender.address.lower().rpartition("@")[2]: each.stamped_by for each in mail if each.sender}
    names = [NOBODY if name is None else name for domain, name in votes.items() if domain not in own_domains]
    if len(names) < LEAST_DOMAINS:
        return ""
    # A provider's servers may each have a name, such as mx1 and mx2 under one domain.
    labels = [name.split(".")[::-1] for name in names]
    ((provider, count),) = Counter(tuple(each[:2]) for each in labels).most_common(1)
    if count < MAJORITY * len(names):
        return ""
    levels = zip(*(each for each in labels if tuple(each[:2]) == provider), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    return ".".join(reversed(shared))
