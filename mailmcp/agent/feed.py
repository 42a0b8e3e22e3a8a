"""Reads the change log once for this replica, and tells each listen stream what concerns it."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from mcp.shared.subscriptions import ResourcesListChanged, ResourceUpdated, ServerEvent

from mailmcp.agent import resources
from mailmcp.errors import Refused, StorageUnavailable
from mailmcp.mail.caller import Caller
from mailmcp.mail.events import concerns
from mailmcp.store.auth import grants
from mailmcp.store.history import events
from mailmcp.store.history.events import Event
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import folders, messages

POLL_SECONDS = 1.0
BATCH = 1000
STREAMS_PER_TOKEN = 2500
STREAMS_PER_REPLICA = 10_000

# What a URI stands for: a mailbox's id, and a folder's id, a handle, or None for the whole mailbox.
Subject = tuple[int, int | str | None]


class Stream:
    """One subscriptions/listen. Its backlog is a set, so bursts merge and a slow reader cannot grow it."""

    def __init__(self, caller: Caller, uris: dict[str, Subject], listing: object | None) -> None:
        self.caller = caller
        self.uris = uris
        self.listing = listing  # the resources it could list; None if it did not ask about them
        self.ended = False
        self._backlog: dict[ServerEvent, None] = {}
        self._ready = asyncio.Event()

    def tell(self, event: ServerEvent) -> None:
        self._backlog[event] = None
        self._ready.set()

    def end(self) -> None:
        self.ended = True
        self._ready.set()

    async def take(self) -> list[ServerEvent]:
        await self._ready.wait()
        self._ready.clear()
        events, self._backlog = list(self._backlog), {}
        return events


class Feed:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._streams: set[Stream] = set()
        self._per_token: Counter[str] = Counter()
        self._listeners: dict[int, dict[int | str | None, set[tuple[Stream, str]]]] = defaultdict(dict)
        self._seen: dict[int, int] = {}
        self._catalogue: object = None

    async def start(self) -> None:
        """Before any stream opens, so that none misses a change made after its acknowledgement."""
        self._seen = await self._installation.db.read(events.latest)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_log())
            group.create_task(self._follow_grants())
            await self._installation.draining.wait()
            for stream in self._streams:
                stream.end()

    @contextlib.contextmanager
    def attach(self, stream: Stream) -> Iterator[None]:
        token = stream.caller.grant.id
        if self._per_token[token] >= STREAMS_PER_TOKEN or len(self._streams) >= STREAMS_PER_REPLICA:
            raise Refused("Too many listen streams are open. Close some, and put several URIs in one.")
        if self._installation.draining.is_set():
            stream.end()
        self._streams.add(stream)
        self._per_token += {token: 1}
        for uri, (mailbox_id, key) in stream.uris.items():
            self._listeners[mailbox_id].setdefault(key, set()).add((stream, uri))
        try:
            yield
        finally:
            self._streams.discard(stream)
            self._per_token -= {token: 1}
            for uri, (mailbox_id, key) in stream.uris.items():
                self._listeners[mailbox_id][key].discard((stream, uri))
                if not self._listeners[mailbox_id][key]:
                    del self._listeners[mailbox_id][key]

    async def _follow_log(self) -> None:
        db = self._installation.db
        with db.signals.watch("changes") as wakeup:
            while True:
                with contextlib.suppress(StorageUnavailable):
                    for mailbox_id, last in (await db.look_up(events.latest)).items():
                        await self._catch_up(mailbox_id, last)
                await wakeup.sleep(POLL_SECONDS)

    async def _catch_up(self, mailbox_id: int, last: int) -> None:
        db = self._installation.db
        while (seen := self._seen.get(mailbox_id, 0)) < last:
            listeners = self._listeners[mailbox_id]
            batch = await db.read(events.after, mailbox_id, seen, BATCH) if listeners else []
            threads = list({change.thread for change in batch if change.thread})
            by_handle = threads and any(isinstance(key, str) for key in listeners)
            former = await db.read(messages.former_threads, threads) if by_handle else {}
            touched: dict[int | str | None, list[Event]] = defaultdict(list)
            for change in batch:
                for key in _keys(change, listeners, former):
                    touched[key].append(change)
            for key, news in touched.items():
                for stream, uri in listeners.get(key, ()):
                    view = stream.caller.view
                    if any(not change.message or change.draft or concerns(view, change) for change in news):
                        stream.tell(ResourceUpdated(uri))
            self._seen[mailbox_id] = batch[-1].number if batch else last

    async def _follow_grants(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for stream in self._streams:
                if (stream.caller.grant.expires or float("inf")) <= time.time():
                    stream.end()
            if self._streams:
                with contextlib.suppress(StorageUnavailable):
                    await self._end_revoked()
                    await self._refresh_views()

    async def _end_revoked(self) -> None:
        asked = set(self._per_token)
        revoked = asked - await self._installation.db.read(grants.live_ids, asked)
        for stream in self._streams:
            if stream.caller.grant.id in revoked:
                stream.end()

    async def _refresh_views(self) -> None:
        """A mailbox or folder that comes, goes or is renamed changes what a grant sees and lists."""
        mailbox_ids = await self._installation.db.read(events.latest)
        every = await self._installation.db.read(folders.of, mailbox_ids)
        catalogue = (set(mailbox_ids), [(folder.id, folder.name, folder.role) for folder in every])
        if catalogue == self._catalogue:
            return
        fresh: dict[str, tuple[Caller, object]] = {}
        for stream in list(self._streams):
            grant = stream.caller.grant
            if grant.id not in fresh:
                caller = await Caller.of(self._installation, grant)
                fresh[grant.id] = caller, await resources.listing(caller)
            caller, listing = fresh[grant.id]
            stream.caller = Caller(self._installation, grant, caller.view)
            if stream.listing is not None and stream.listing != listing:
                stream.listing = listing
                stream.tell(ResourcesListChanged())
        self._catalogue = catalogue


def _keys(
    change: Event, listened: dict[int | str | None, set[tuple[Stream, str]]], former: dict[str, list[str]]
) -> list[int | str | None]:
    """The things in its mailbox that a change alters."""
    if change.draft:
        return [change.draft]
    if not change.message:
        return [None, *(change.folder_ids or (key for key in listened if isinstance(key, int)))]
    threads = [change.thread, *former.get(change.thread, ())] if change.thread else []
    return [None, change.message, *change.folder_ids, *threads]
