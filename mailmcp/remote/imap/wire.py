"""aioimaplib's protocol with its reader replaced: commands alone or pipelined, each under a deadline.

The library's reader recurses once per line, deletes "* " from data, drops responses that are not named
like the command, and leaves commands waiting when the connection goes.
"""

import asyncio
import io
import logging
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from aioimaplib import aioimaplib

from mailmcp.errors import MailError, Unavailable
from mailmcp.remote.imap.deflate import Deflate
from mailmcp.remote.imap.framing import MAX_RESPONSE, Framer, Response, too_much
from mailmcp.remote.servers import said

# At DEBUG the library logs tokens, passwords and mail.
aioimaplib.log.setLevel(logging.WARNING)

SILENCE_SECONDS = 60.0  # a command fails when the server says nothing for this long
COMMAND_SECONDS = 1200.0  # or when it takes this long in all
SHORT_SILENCE_SECONDS = 4.0  # in place of SILENCE_SECONDS where a new connection is the better bet
TICKS = 8  # checks within that time
SLOW_UPLOAD = 50_000  # bytes a second; the server is rightly silent while we send
UPLOAD_PIECE = 256 * 1024
RESPONSE_OVERHEAD = 200  # bytes of memory that even an empty response takes

_NEWS = re.compile(rb"\* (?:\d+ (?:EXISTS|EXPUNGE|FETCH)|VANISHED)\b", re.IGNORECASE)
_COUNT = re.compile(rb"\* (\d{1,10}) (EXISTS|EXPUNGE)\b", re.IGNORECASE)
_THROTTLED = re.compile(r"throttl|bandwidth limit|rate limit|too many (?:commands|requests)", re.IGNORECASE)
_BACK_OFF = re.compile(r"(\d{1,9}) milliseconds")

Confirm = Callable[[], Awaitable[None]]

# One command of a download should take about this long, since a job waits for it.
PIECE_SECONDS = 0.7
FIRST_PIECE = 256 * 1024
SMALLEST_PIECE = 32 * 1024
LARGEST_PIECE = 8 * 2**20


class Rejected(MailError):
    """The server refused one command. The connection is still good."""


class Throttled(Unavailable):
    """The provider wants a pause."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The provider is limiting this account. Try again in {seconds:.0f} seconds.")
        self.seconds = seconds


@dataclass(frozen=True)
class Reply:
    ok: bool
    text: str  # of the tagged line, safe to show
    untagged: list[Response]
    overtook: bool = False  # It came before the reply to an earlier command of its pipeline.


def throttling(text: str) -> Throttled | None:
    """The pause that a refusal or a BYE asks for, if any. Microsoft names the wait; Gmail does not."""
    if not _THROTTLED.search(text):
        return None
    named = _BACK_OFF.search(text)
    return Throttled(min(int(named[1]) / 1000, 3600) if named else 600)


def _silent() -> Unavailable:
    return Unavailable("The IMAP server stopped answering. Try again shortly.")


def _shown(text: bytes) -> str:
    return said(text[:1000].decode(errors="replace"))


class Wire(aioimaplib.IMAP4ClientProtocol):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(asyncio.get_running_loop())
        self.greeting = b""
        self.news = asyncio.Event()  # the selected folder changed, or the connection ended
        self.failure: Unavailable | None = None
        self.meter = Meter()
        self.throttled = False
        self.messages = 0  # in the selected folder, as last heard
        self.received = 0  # bytes, once inflated
        self._framer = Framer()
        self._deflate: Deflate | None = None
        self._greeted = asyncio.Event()
        self._turn = asyncio.Lock()
        self._unanswered: dict[bytes, aioimaplib.Command] = {}  # by tag, oldest first
        self._replies: dict[str, Reply] = {}  # by tag
        self._untagged: list[Response] = []
        self._kept = 0
        self._answers: list[bytes] = []  # to the server's next "+" lines
        self._invited = asyncio.Event()
        self._unsent: deque[memoryview] = deque()  # lines, without their ends
        self._full = False  # the transport's buffer
        self._farewell = ""
        self._silence: asyncio.Timeout | None = None

    @property
    def _command(self) -> aioimaplib.Command | None:
        """The command that the server should answer next."""
        return next(iter(self._unanswered.values()), None)

    async def greeted(self) -> None:
        async with self._deadline(None):
            await self._greeted.wait()

    async def run(
        self, verb: str, *arguments: str, answers: tuple[bytes, ...] = (), confirm: Confirm | None = None
    ) -> Reply:
        """Sends one command. `answers` go out one by one as the server asks for more.

        `confirm` runs just before the first. If it raises, the connection ends with the command unfinished.
        """
        async with self._turn:
            (command,) = self._begin([(verb, *arguments)], () if confirm else answers)
            async with self._deadline(command, sum(map(len, answers)) / SLOW_UPLOAD):
                if confirm:
                    await self._answer_if(confirm, answers)
                await command.wait()
            return self._replies.pop(command.tag)

    async def pipeline(self, commands: Sequence[Sequence[str]]) -> list[Reply]:
        """Sends commands, each a verb and its arguments, in one round trip (RFC 3501 5.5)."""
        async with self._turn:
            sent = self._begin(commands)
            for command in sent:
                async with self._deadline(command):
                    await command.wait()
            return [self._replies.pop(command.tag) for command in sent]

    async def idle(self, seconds: float) -> Reply:
        """Waits in IDLE (RFC 2177) until there is news, or for `seconds`."""
        async with self._turn:
            (command,) = self._begin([("IDLE",)])
            try:
                async with self._deadline(command):
                    await self._invited.wait()
                if self._command:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(seconds):
                            await self.news.wait()
                if self._command:
                    self.send("DONE")
                async with self._deadline(command):
                    await command.wait()
            except asyncio.CancelledError:
                self.close()
                raise
            return self._replies.pop(command.tag)

    @contextmanager
    def short_timeout(self, applies: Callable[[], bool], extra: float) -> Iterator[None]:
        """Drops the connection when a command meets a few seconds of silence while `applies()` is true."""

        timer: asyncio.TimerHandle

        # Silence is counted in ticks, so that a stall of this process is not blamed on the server.
        def tick(before: tuple[int, int] | None, ticks: int) -> None:
            nonlocal timer
            progress = self.meter.commands, self.meter.received
            ticks = ticks + 1 if self._command and progress == before else 0
            allowed = SHORT_SILENCE_SECONDS + 2 * self.meter.latency + extra
            if ticks * pause >= allowed and applies():
                self.close(_silent())
            else:
                timer = self.loop.call_later(pause, tick, progress, ticks)

        pause = SHORT_SILENCE_SECONDS / TICKS
        timer = self.loop.call_later(pause, tick, None, 0)
        try:
            yield
        finally:
            timer.cancel()

    def forget_plain_text(self) -> None:
        """Discards buffered bytes, which came before TLS and must not be read as if they came inside it."""
        self._framer = Framer()

    def close(self, failure: Unavailable | None = None) -> None:
        """Drops the connection, and fails whatever waits on it."""
        if self.failure:
            return
        self.failure = failure or Unavailable("The connection to the IMAP server was closed. Try again.")
        if self.transport:
            self.transport.abort()
        self._unsent.clear()
        for command in list(self._unanswered.values()):
            self._finish(command, b"", "LOST")
        self._invited.set()
        self._greeted.set()
        self.news.set()

    def data_received(self, data: bytes) -> None:
        self.meter.data_received(len(data))
        if self._silence and not self._silence.expired():
            self._silence.reschedule(max(self._silence.when() or 0, self.loop.time() + SILENCE_SECONDS))
        # What follows the answer to COMPRESS is compressed, even in the same packet.
        rest = io.BytesIO(data)
        while self._command and self._command.name == "COMPRESS" and (line := rest.readline()):
            self._read(line)
        (self._deflate.feed if self._deflate else self._read)(rest.read())

    def send(self, line: str) -> None:
        self._write(line.encode())

    def pause_writing(self) -> None:
        self._full = True

    def resume_writing(self) -> None:
        self._full = False
        self.loop.call_soon(self._flush)

    def connection_lost(self, exc: Exception | None) -> None:
        why = f" ({self._farewell})" if self._farewell else ""
        lost = Unavailable(f"The IMAP server closed the connection{why}. Try again shortly.")
        self.close(throttling(self._farewell) or lost)

    def _read(self, data: bytes) -> None:
        self.received += len(data)
        try:
            for response in self._framer.feed(data):
                self._handle(response)
        except Unavailable as failure:
            self.close(failure)

    def _write(self, line: bytes) -> None:
        self._unsent.append(memoryview(line))
        self._flush()

    def _flush(self) -> None:
        """Writes pieces until the transport is full. Given a whole mail, TLS would keep a buffer as large."""
        while self._unsent and not (self._full or self.failure or self.transport.is_closing()):
            line = self._unsent.popleft()
            if rest := line[UPLOAD_PIECE:]:
                self._unsent.appendleft(rest)
            piece = b"".join([line[:UPLOAD_PIECE], b"" if rest else b"\r\n"])
            self.transport.write(self._deflate.pack(piece) if self._deflate else piece)

    async def _answer_if(self, confirm: Confirm, answers: tuple[bytes, ...]) -> None:
        await self._invited.wait()
        try:
            await confirm()
        except Exception:
            self.close()
            raise
        if self._command:
            self._answers = list(answers)
            self._answer()

    def _answer(self) -> None:
        if self._answers:
            self._write(self._answers.pop(0))

    def _handle(self, response: Response) -> None:
        line = response.lines[0]
        tag, _, rest = line[:1000].partition(b" ")
        status, _, text = rest.partition(b" ")
        if tag == b"*" and status.upper() == b"BYE":
            self._farewell = _shown(text)
            if not (self._command and self._command.name == "LOGOUT"):
                self.connection_lost(None)
        elif not self.greeting:
            if tag != b"*":
                raise Unavailable("That server does not speak IMAP. Check the host and the port.")
            self.greeting = line
            self._greeted.set()
        elif tag == b"*":
            self._keep(response, status.upper(), text)
        elif self._command and tag.startswith(b"+"):
            self._invited.set()
            self._answer()
        elif command := self._unanswered.get(tag):
            self.meter.command_answered()
            if command.name == "COMPRESS" and status.upper() == b"OK":
                self._deflate = Deflate(self.transport, self._read, self.close)
            # Whole, since COPYUID can be long.
            self._finish(command, line[len(tag) + len(status) + 2 :], status.upper().decode(errors="replace"))

    def _keep(self, response: Response, status: bytes, text: bytes) -> None:
        if _NEWS.match(response.lines[0]):
            self.news.set()
            if count := _COUNT.match(response.lines[0]):
                self.messages = int(count[1]) if count[2].upper() == b"EXISTS" else self.messages - 1
        if not self._command or self._command.name == "IDLE":
            return
        if status == b"BAD" and self._command.name == "ID":
            self._finish(self._command, text, "BAD")  # ukr.net never sends the tagged reply
            return
        self._untagged.append(response)
        self._kept += response.size + RESPONSE_OVERHEAD
        if self._kept > MAX_RESPONSE + 2**20:
            raise too_much()

    def _begin(
        self, commands: Sequence[Sequence[str]], answers: tuple[bytes, ...] = ()
    ) -> list[aioimaplib.Command]:
        if self.failure:
            raise self.failure
        # Command refuses CR, LF and NUL, so no argument can start a second command.
        made = [aioimaplib.Command(verb, self.new_tag(), *rest, loop=self.loop) for verb, *rest in commands]
        self._unanswered = {command.tag.encode(): command for command in made}
        self._untagged, self._kept, self._answers = [], 0, list(answers)
        self._invited.clear()
        self.meter.command_sent()
        self.send("\r\n".join(map(str, made)))
        return made

    def _finish(self, command: aioimaplib.Command, text: bytes, status: str) -> None:
        untagged, self._untagged = self._untagged, []
        # Response codes read the same on the tagged line as on an untagged OK.
        untagged.append(Response([b"* OK " + text], [], len(text)))
        if status == "OK":
            self.throttled = b"[THROTTLED]" in text.upper()
        self._replies[command.tag] = Reply(
            status == "OK", _shown(text), untagged, command is not self._command
        )
        del self._unanswered[command.tag.encode()]
        command.close(text, status)
        self._invited.set()

    @asynccontextmanager
    async def _deadline(self, command: aioimaplib.Command | None, extra: float = 0) -> AsyncIterator[None]:
        """Limit a command's time. On a timeout the connection is closed, since the command may still run."""
        try:
            async with (
                asyncio.timeout(COMMAND_SECONDS + extra),
                asyncio.timeout(SILENCE_SECONDS + extra) as silence,
            ):
                self._silence = silence
                yield
        except TimeoutError:
            self.close(_silent())
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            self._silence = None
        # An answer that came just before the connection ended still counts.
        if self.failure and (command is None or command.response.result in ("LOST", "Init")):
            raise self.failure


class Meter:
    """Measures how fast a connection answers, to size its downloads and tell a dead one from a slow one."""

    def __init__(self) -> None:
        self.commands = 0
        self.received = 0  # bytes as they travel, so a piece that does not compress takes no longer
        self.latency = 0.0  # seconds from the last answered command to the first byte of its reply
        self.piece_bytes = FIRST_PIECE
        self._sent_at = self._first_byte_at = 0.0
        self._received_before = 0

    def command_sent(self) -> None:
        self.commands += 1
        self._sent_at, self._received_before = time.monotonic(), self.received

    def data_received(self, size: int) -> None:
        if self.received == self._received_before:
            self._first_byte_at = time.monotonic()
        self.received += size

    def command_answered(self) -> None:
        self.latency = self._first_byte_at - self._sent_at
        if (size := self.received - self._received_before) >= SMALLEST_PIECE:
            fits = size * PIECE_SECONDS / max(time.monotonic() - self._first_byte_at, 1e-6)
            # A short reply can come in one burst, and says little about a much longer one.
            trusted = max(4 * size, self.piece_bytes)
            self.piece_bytes = int(max(SMALLEST_PIECE, min(fits, trusted, LARGEST_PIECE)))
