"""One signed-in IMAP connection, in the project's own terms.

Every method raises `Rejected` when the server refuses, and `Unavailable` when the connection is lost.
There is no CLOSE and no bare EXPUNGE here: both would erase other mail that is marked deleted.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from mailmcp.errors import SAID, Invalid, Unavailable
from mailmcp.remote.imap import folders, responses
from mailmcp.remote.imap.folders import ListedFolder, encode_name, quote
from mailmcp.remote.imap.framing import Response
from mailmcp.remote.imap.responses import Copied, Fetched, Status, uid_set
from mailmcp.remote.imap.wire import Confirm, Rejected, Reply, Wire, throttling

# These keep a line under the 8,000 bytes that RFC 7162 advises.
UIDS_PER_COMMAND = 500
PATTERN_BYTES = 7000
ALTERNATIVES = 25  # in one SEARCH
SHORT_PAUSE = 5.0  # seconds of throttling that a command sits out; a longer pause is the caller's
NOT_IN_KEYWORDS = frozenset(' (){%*"\\]')

Doubling = Callable[[list[int]], Awaitable[None]]


class Connection:
    def __init__(self, wire: Wire, capabilities: frozenset[str]) -> None:
        self.capabilities = capabilities
        self.gmail = "X-GM-EXT-1" in capabilities
        self.condstore = not capabilities.isdisjoint({"CONDSTORE", "QRESYNC"})
        self.selected: str | None = None  # the open folder
        self._writable: Status | None = None  # its counters, if it was opened for writing
        self._wire = wire
        self._last_verb = ""
        self._doubted = False
        self._slowest_select = 0.0  # seconds
        self._folders: dict[str, ListedFolder] = {}  # all that were ever listed
        self._listed = 0  # folders in the last listing
        self._proton = False

    @property
    def closed(self) -> bool:
        return self._wire.failure is not None

    @property
    def throttled(self) -> bool:
        """Whether the last command that was carried out came with a warning to slow down."""
        return self._wire.throttled

    @property
    def separator(self) -> str:
        """What stands between the levels of a folder's name, once folders have been listed."""
        return next((each.separator for each in self._folders.values() if each.separator), "")

    @property
    def received(self) -> int:
        """The bytes received so far. They count as inflated, as a provider's quota may count them."""
        return self._wire.received

    @property
    def piece_bytes(self) -> int:
        """How much one command can download in under a second, at the speed last measured."""
        return self._wire.meter.piece_bytes

    @property
    def compression(self) -> float:
        """The compression ratio of what has been received so far, or 1 without COMPRESS."""
        return max(1, self._wire.received / self._wire.meter.received)

    @property
    def messages(self) -> int:
        """How many messages the open folder holds."""
        return self._wire.messages

    def short_timeout(
        self, applies: Callable[[], bool] = lambda: True, extra: float = 0
    ) -> AbstractContextManager[None]:
        """Gives the connection up after a few seconds of silence, plus `extra`, while `applies()` is true."""
        return self._wire.short_timeout(applies, extra)

    async def ping(self) -> None:
        """Raises `Unavailable` within a few seconds if the connection is dead."""
        self._doubted = False
        with self.short_timeout(), suppress(Rejected):
            await self._run("NOOP")

    def doubt(self) -> None:
        """Makes the next command raise `Unavailable` within a few seconds if the connection is dead."""
        if self._wire.failure:
            raise self._wire.failure
        self._doubted = True

    def close(self) -> None:
        self._wire.close()

    async def logout(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(2):
                await self._wire.run("LOGOUT")
        self.close()

    async def list_folders(self) -> list[ListedFolder]:
        # Roles are read whether or not SPECIAL-USE is advertised: Zoho and Gmail just send them.
        old = "XLIST" in self.capabilities and "SPECIAL-USE" not in self.capabilities and not self.gmail
        # On Gmail, an unmarked Archive or Trash is a plain label that some mail program made.
        lines = await self._run("LIST", '""', '"*"')
        found = folders.listed(lines, guess_roles=not self.gmail)
        self._proton = folders.is_proton(lines)
        if old:
            # XLIST may translate the inbox's name, so only its roles are used.
            with suppress(Rejected):
                marked = {each.name: each for each in folders.listed(await self._run("XLIST", '""', '"*"'))}
                found = [marked.get(each.name, each) for each in found]
        self._folders |= {folder.name: folder for folder in found}
        self._listed = len(found)
        return found

    async def statuses(self, names: Collection[str]) -> dict[str, Status]:
        """The counters of these folders, leaving out any that the server refuses."""
        items = f"(MESSAGES UIDNEXT UIDVALIDITY UNSEEN{' HIGHESTMODSEQ' if self.condstore else ''})"
        found = {}
        if self.selected:
            # The counters of the open folder would be those that this session last heard.
            with suppress(Rejected):
                await self._run("UNSELECT" if "UNSELECT" in self.capabilities else "NOOP")
            self.selected = None
        if "LIST-STATUS" in self.capabilities and len(names) > 2:
            with suppress(Rejected):
                patterns = f"({' '.join(map(self._name, names))})"
                if 2 * len(names) > self._listed or len(patterns) > PATTERN_BYTES:
                    patterns = '"*"'
                lines = await self._run("LIST", '""', patterns, f"RETURN (STATUS {items})")
                for line in responses.named(lines, b"STATUS"):
                    found[folders.decode_name(folders.status_name(line))] = responses.status(line)
        for name in names:
            if name not in found:
                with suppress(Rejected):
                    for line in responses.named(
                        await self._run("STATUS", self._name(name), items), b"STATUS"
                    ):
                        found[name] = responses.status(line)
        return {name: self._trusted(found[name]) for name in names if name in found}

    async def select(self, name: str, *, write: bool = False) -> Status:
        """Opens a folder, read-only unless `write`, and gives its counters as of now.

        With `write`, a folder that is open for writing is not selected again, and gives its first counters.
        Its UIDs stay valid meanwhile (RFC 3501 2.3.1.1), and a SELECT can make the server read all of it.
        """
        if write and self._writable and self.selected == name:
            if self._doubted:
                await self.ping()
            if self._last_verb != "NOOP":
                await self._run("NOOP")  # to see what other sessions did meanwhile
            return self._writable
        with self._selecting():
            return self._opened(name, await self._run(*self._opening(name, write)), write)

    async def select_and_fetch(
        self, name: str, uids: Collection[int], items: str, *, write: bool = False
    ) -> tuple[Status, dict[int, Fetched]]:
        """`select`, then `fetch` of items that include FLAGS. Both take one round trip as a rule."""
        kept = self._writable if write and self.selected == name else None
        first = ("NOOP",) if kept else self._opening(name, write)
        fetches = [("UID FETCH", chunk, f"(UID {items})") for chunk in _sets(uids)]
        self._last_verb = ""
        with self._in_place_of_ping(), nullcontext() if kept else self._selecting():
            opened, *rest = replies = await self._wire.pipeline([first, *fetches])
        refused = next((reply for reply in replies if not reply.ok), None)
        if refused and not await _sat_out(refused, SHORT_PAUSE) and refused is opened:
            raise _rejected(first[0], opened)
        if not opened.ok or any(reply.overtook for reply in rest):
            return await self.select(name, write=write), await self.fetch(uids, items)
        status = kept or self._opened(name, opened.untagged, write)
        # Dovecot may answer the FETCH first, and only then learn what the NOOP asked for.
        lines = [line for reply in (replies if kept else rest) for line in reply.untagged]
        found = responses.fetched_alone(lines, set(uids))
        # FETCH data before the end of a SELECT may be about the folder that was open before.
        early = not kept and responses.fetched(opened.untagged)
        if found is None or early or refused:
            found = await self.fetch(uids, items)
        return status, found

    async def create(self, typed: str) -> str:
        """Makes a folder unless it exists, and returns the server's name for it."""
        existing = await self.list_folders()
        name = await self.name_for(typed, existing)
        for folder in existing:
            if folder.name.casefold() in (name.casefold(), typed.casefold()):
                return folder.name
        await self.create_exactly(name)
        await self.subscribe(name, on=True)
        return name

    async def name_for(self, typed: str, existing: list[ListedFolder]) -> str:
        """The server's name for a folder that is to be made or renamed."""
        prefix = folders.proton_prefix(typed) if self._proton else await self._prefix(existing)
        return folders.full_name(typed, existing, prefix)

    async def create_exactly(self, name: str) -> None:
        await self._run("CREATE", self._name(name))

    async def subscriptions(self) -> set[str]:
        with suppress(Rejected):
            return folders.subscribed(await self._run("LSUB", '""', '"*"'))
        return set()

    async def subscribe(self, name: str, *, on: bool) -> None:
        """Subscribe to a folder, since many mail programs show no others. A refusal is ignored."""
        with suppress(Rejected):
            await self._run("SUBSCRIBE" if on else "UNSUBSCRIBE", self._name(name))

    async def rename(self, name: str, to: str) -> None:
        if self.selected not in (None, "INBOX"):
            await self.select("INBOX")  # The open folder may be this one, or inside it.
        await self._run("RENAME", self._name(name), self._name(to))

    async def delete_folder(self, name: str) -> None:
        """Deletes a folder, with any mail in it."""
        if self.selected == name:
            await self.select("INBOX")  # Some servers end a session whose open folder goes.
        await self._run("DELETE", self._name(name))
        await self.subscribe(name, on=False)

    async def uids(
        self, low: int = 1, high: int | None = None, *, since: int = 0, deleted: bool = True
    ) -> list[int]:
        """The UIDs from `low` to `high`, ascending. `since` narrows them roughly, and QQ ignores it."""
        keys = [] if deleted else ["UNDELETED"]
        if since:
            # SINCE compares days in the server's zone, so ask for one more.
            day = format_datetime(datetime.fromtimestamp(since, UTC) - timedelta(days=1))
            keys.append("SINCE " + "-".join(day.split()[1:4]))
        found: list[int] = []
        top = high
        while True:
            lines = await self._read("UID SEARCH", f"UID {low}:{top or '*'}", *keys)
            found = responses.searched(lines) + found
            # Yahoo stops at a limit, and names the lowest UID that it got to (RFC 9738).
            reached = responses.number(responses.codes(lines).get("MESSAGELIMIT", b"").partition(b" ")[2])
            if reached <= low or reached > (top or reached):
                break
            top = reached - 1
        # "n:*" matches the last message even when its UID is below n (RFC 3501 6.4.8).
        return [uid for uid in found if low <= uid <= (high or uid)]

    async def lowest_uid(self) -> int:
        """The UID of the first message in the open folder, or 0."""
        return min(responses.searched(await self._read("UID SEARCH", "1")), default=0)

    async def find(self, message_id: str) -> list[int]:
        """The UIDs in the open folder that have this Message-ID and are not marked deleted."""
        try:
            hits = responses.searched(await self._read("UID SEARCH", "HEADER Message-ID", quote(message_id)))
        except Rejected:  # Yahoo has refused such searches. What we look for is among the newest.
            hits = await self.uids()
        # SEARCH matches parts of a header, and QQ may ignore the key, so each hit is checked.
        found = await self.fetch(hits[-UIDS_PER_COMMAND:], "FLAGS BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]")
        return [
            each.uid
            for each in found.values()
            if "\\Deleted" not in (each.flags or ())
            and any(message_id.encode() in header for header in each.sections.values())
        ]

    async def find_by_id(self, identities: Iterable[str]) -> list[int]:
        """The UIDs in the open folder of the messages with these X-GM-MSGIDs."""
        keys = [f"X-GM-MSGID {each}" for each in identities if each.isdigit()]
        found = []
        for at in range(0, len(keys), ALTERNATIVES):
            some = keys[at : at + ALTERNATIVES]
            found += responses.searched(await self._read("UID SEARCH", *["OR"] * (len(some) - 1), *some))
        return found

    async def fetch(self, uids: Collection[int], items: str) -> dict[int, Fetched]:
        found: dict[int, Fetched] = {}
        for chunk in _sets(uids):
            found |= responses.fetched(await self._read("UID FETCH", chunk, f"(UID {items})"))
        return {uid: found[uid] for uid in uids if uid in found}

    @property
    def flag_items(self) -> str:
        """What to fetch for everything about a message that can change."""
        return "FLAGS X-GM-LABELS" if self.gmail else "FLAGS"

    async def flags(self, low: int, high: int, changed_since: int = 0) -> dict[int, Fetched]:
        """The flags and labels of a range of UIDs, or of those changed since a CONDSTORE number."""
        options = [f"(CHANGEDSINCE {changed_since})"] if changed_since else []
        lines = await self._read("UID FETCH", f"{low}:{high}", f"(UID {self.flag_items})", *options)
        found = responses.fetched(lines).items()
        return {uid: each for uid, each in found if low <= uid <= high and each.flags is not None}

    async def store(self, uids: Collection[int], flags: Iterable[str], *, add: bool) -> dict[int, Fetched]:
        """Adds or removes system flags and keywords. Returns the new flags, where the server tells them."""
        words = " ".join(
            flag if flag.startswith("\\") and flag[1:].isalpha() else keyword(flag) for flag in flags
        )
        lines = []
        for chunk in _sets(uids):
            lines += await self._run("UID STORE", chunk, f"{'+' if add else '-'}FLAGS", f"({words})")
        return responses.fetched_alone(lines, set(uids)) or {}

    async def label(self, uids: Collection[int], labels: Iterable[str], *, add: bool) -> None:
        """Adds or removes Gmail labels."""
        words = " ".join(quote(encode_name(label)) for label in labels)
        for chunk in _sets(uids):
            await self._run("UID STORE", chunk, f"{'+' if add else '-'}X-GM-LABELS", f"({words})")

    async def move(self, uids: Collection[int], to: str, doubling: Doubling | None = None) -> Copied:
        """Moves messages out of the open folder, by MOVE or else by COPY and removal.

        Without MOVE, `doubling` gets the UIDs that will be in both folders, and `[]` once none are.
        """
        lines = []
        for some in _chunks(uids):
            if "MOVE" in self.capabilities:
                lines += await self._run("UID MOVE", uid_set(some), self._name(to))
                continue
            if doubling:
                await doubling(some)
            lines += await self._run("UID COPY", uid_set(some), self._name(to))
            lines += await self._remove(uid_set(some), doubling)
        return Copied(responses.copied(lines, len(uids)), left=responses.expunges(lines) == len(uids))

    async def copy(self, uids: Collection[int], to: str) -> Copied:
        lines = [line for chunk in _sets(uids) for line in await self._run("UID COPY", chunk, self._name(to))]
        return Copied(responses.copied(lines, len(uids)))

    async def remove(self, uids: Collection[int]) -> bool:
        """Erases these UIDs and no others, and returns whether the server reported as many gone.

        Without UIDPLUS they are only marked deleted.
        """
        lines = [line for chunk in _sets(uids) for line in await self._remove(chunk)]
        return responses.expunges(lines) == len(uids)

    async def append(
        self, name: str, raw: bytes, flags: Iterable[str] = (), confirm: Confirm | None = None
    ) -> int | None:
        """Adds a message to a folder, unless `confirm` raises. Returns its UID where the server tells it."""
        if self.selected == name and not self._writable:
            await self.select(name, write=True)  # Courier adds nothing to a folder that is open read-only.
        # Cyrus refuses a bare LF.
        if raw.count(b"\n") != raw.count(b"\r\n"):
            raw = raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        arguments = self._name(name), f"({' '.join(flags)})", f"{{{len(raw)}}}"
        lines = await self._run("APPEND", *arguments, answers=(raw,), confirm=confirm)
        return responses.number(responses.codes(lines).get("APPENDUID", b"").rpartition(b" ")[2]) or None

    async def wait_for_news(self, seconds: float) -> bool:
        """Waits in IDLE for a change to the open folder. False when `seconds` pass without one."""
        if not self._wire.news.is_set():
            reply = await self._wire.idle(seconds)
            if not reply.ok:
                raise throttling(reply.text) or Rejected(
                    f"The IMAP server refused IDLE: {SAID}", said=reply.text
                )
        if self._wire.failure:
            raise self._wire.failure
        heard = self._wire.news.is_set()
        self._wire.news.clear()
        return heard

    def _opening(self, name: str, write: bool) -> tuple[str, ...]:
        return (
            "SELECT" if write else "EXAMINE",
            self._name(name),
            *(["(CONDSTORE)"] if self.condstore else []),
        )

    @contextmanager
    def _selecting(self) -> Iterator[None]:
        self.selected, began = None, time.monotonic()  # A refusal leaves no folder open.
        yield
        self._slowest_select = max(self._slowest_select, time.monotonic() - began)

    def _opened(self, name: str, lines: list[Response], write: bool) -> Status:
        self.selected = name
        self._wire.news.clear()
        status = self._trusted(responses.selected(lines))
        self._wire.messages = status.messages
        self._writable = status if write else None
        return status

    def _in_place_of_ping(self) -> AbstractContextManager[None]:
        """Lets a command that changes nothing find out whether a doubted connection is dead."""
        doubted, self._doubted, before = self._doubted, False, self.received
        if not doubted:
            return nullcontext()
        return self.short_timeout(lambda: self.received == before, extra=2 * self._slowest_select)

    async def _remove(self, chunk: str, doubling: Doubling | None = None) -> list[Response]:
        lines = await self._run("UID STORE", chunk, "+FLAGS.SILENT", "(\\Deleted)")
        if doubling:
            await doubling([])
        if "UIDPLUS" in self.capabilities:
            lines += await self._run("UID EXPUNGE", chunk)
        return lines

    async def _prefix(self, existing: list[ListedFolder]) -> str:
        """What the server puts before the names of the user's own folders, such as "INBOX."."""
        with suppress(Rejected, *responses.UNREADABLE):
            # Asked even where it is not advertised: a refusal costs nothing, and a guess may be wrong.
            for line in responses.named(await self._run("NAMESPACE"), b"NAMESPACE"):
                return folders.decode_name(responses.values(line, len(b"* NAMESPACE "))[0][0][0])
        under_inbox = "INBOX" + existing[0].separator
        others = [folder.name for folder in existing[1:]]
        return under_inbox if others and all(name.startswith(under_inbox) for name in others) else ""

    def _name(self, name: str) -> str:
        known = self._folders.get(name)
        return quote(known.wire_name.decode(errors="replace") if known else encode_name(name))

    def _trusted(self, status: Status) -> Status:
        # Yahoo sends HIGHESTMODSEQ without offering CONDSTORE.
        return status if self.condstore else replace(status, modseq=0)

    async def _read(self, verb: str, *arguments: str) -> list[Response]:
        """Runs a SEARCH or FETCH. In an empty folder, Proton Bridge refuses them with "no such message"."""
        try:
            return await self._run(verb, *arguments)
        except Rejected:
            if self.selected and self.messages == 0:
                return []
            raise

    async def _run(
        self, verb: str, *arguments: str, answers: tuple[bytes, ...] = (), confirm: Confirm | None = None
    ) -> list[Response]:
        if self._doubted:
            await self.ping()
        self._last_verb = verb
        for last_try in (False, False, True):
            reply = await self._wire.run(verb, *arguments, answers=answers, confirm=confirm)
            if reply.ok:
                return reply.untagged
            if not await _sat_out(reply, -1 if last_try else SHORT_PAUSE):
                break
        raise _rejected(verb, reply)


async def _sat_out(reply: Reply, longest: float) -> bool:
    """Waits as long as a refusal asks, if it asks for a pause at all. Raises `Throttled` for a long one."""
    if not (pause := throttling(reply.text)):
        return False
    if pause.seconds > longest:
        raise pause
    await asyncio.sleep(pause.seconds)
    return True


def _rejected(verb: str, reply: Reply) -> Rejected:
    return Rejected(f"The IMAP server refused {verb.removeprefix('UID ')}: {SAID}", said=reply.text)


def keyword(label: str) -> str:
    """A label as an IMAP keyword, which is an atom. Other scripts go as modified UTF-7, as in Thunderbird."""
    if not label or NOT_IN_KEYWORDS.intersection(label):
        raise Invalid(
            'On this server a label cannot be empty or hold a space or any of ( ) { % * " \\ ]. '
            "Choose another, such as to-do."
        )
    return encode_name(label)


def _chunks(uids: Collection[int]) -> list[list[int]]:
    ordered = sorted(uids)
    return [ordered[at : at + UIDS_PER_COMMAND] for at in range(0, len(ordered), UIDS_PER_COMMAND)]


def _sets(uids: Collection[int]) -> list[str]:
    return [uid_set(some) for some in _chunks(uids)]
