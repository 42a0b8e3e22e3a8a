"""Calls a function in a parser process, with limits on time and memory."""

import asyncio
import atexit
import fcntl
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from types import ModuleType
from typing import IO, Any, TypeVar, TypeVarTuple, get_type_hints

import msgpack
from pydantic import TypeAdapter

from mailmcp.errors import Invalid, NotFound, Problem, Unavailable
from mailmcp.fairness import Turns
from mailmcp.parsers import child, parent

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

SECONDS = 30
MEMORY = 1 << 30  # of address space
AT_ONCE = 2  # for one person. One more may run for others, and one in the background.
WIDE = min(2, os.cpu_count() or 1)  # processes for all background work, if some of it is `run_wide`
WAIT_SECONDS = 60
SPARE_SECONDS = 20  # how long a second idle process is kept
NICENESS = 5  # of forks
MAX_ANSWER = 200 * 2**20
PIPE_BYTES = 2**20

_NO_START = "the parser process does not start"
_PASSED_ON = {error.__name__: error for error in (Invalid, NotFound)}


class Stopped(Invalid):
    """The parser process died on this input, or was killed at a limit."""


class TooSlow(Stopped):
    def __init__(self) -> None:
        super().__init__("Reading it took too long, and was stopped.")


class Crashed(Stopped):
    def __init__(self) -> None:
        super().__init__("It is damaged, or reading it needs more memory than is allowed.")


class Runner:
    """A pool of parser processes for the whole replica. Threads wait for them, and people take turns.

    If it is `resident`, a process serves call after call and one always stays, so that new mail need not
    wait for Python to start. Otherwise each call gets a fresh fork, which yields the processor to us.
    """

    def __init__(
        self, *, resident: bool, seconds: float = SECONDS, memory: int = MEMORY, at_once: int = AT_ONCE
    ) -> None:
        self._resident = resident
        self._seconds = seconds
        self._memory = memory
        self._foreground = ThreadPoolExecutor(at_once + 1, "parser")
        self._foreground_turns = Turns(at_once + 1, each=at_once)
        self._background = ThreadPoolExecutor(1, "background-parser")
        self._background_turns = Turns(1)
        self._wide = ThreadPoolExecutor(WIDE, "wide-parser")
        self._wide_turns = Turns(WIDE)
        self._lock = threading.Lock()
        self._idle: list[_Process] = []  # the last one is used next
        self._trimming = False
        self._forking = threading.Lock()
        self._parent: _Parent | None = None
        atexit.register(self.close)

    async def run(
        self,
        function: Callable[[*Arguments], T],
        *arguments: *Arguments,
        background: bool = False,
        pdf: bool = False,
    ) -> T:
        """Call a module-level function in a parser process, and check its result against its annotation.

        Raises Stopped past a limit. Cancelling ends the process. Calls in the `background` take turns, and
        hold up no others. With `pdf`, a fork starts with PDFium loaded.
        """
        call = _Call(function, arguments, math.inf if background else time.monotonic() + WAIT_SECONDS, pdf)
        result: T
        if background:
            async with self._background_turns.turn():
                result = await self._in_turn(call, self._background, self._wide_turns)
        else:
            result = await self._in_turn(call, self._foreground, self._foreground_turns)
        return result

    async def run_wide(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Like `run` in the background, but two calls run at once. For work worth a second process."""
        result: T = await self._in_turn(_Call(function, arguments, math.inf), self._wide, self._wide_turns)
        return result

    def warm_up(self, function: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Start a call and ignore its result, so that a process has imported the function's modules."""
        self._background.submit(self._run, _Call(function, arguments, math.inf))

    def close(self, keep: int = 0) -> None:
        """Ends the idle processes."""
        with self._lock:
            self._trimming = False
            spare = [self._idle.pop(0) for _ in range(len(self._idle) - keep)]
        for process in spare:
            process.close()
        if self._parent:
            self._parent.close()

    async def _in_turn(self, call: "_Call", threads: ThreadPoolExecutor, turns: Turns) -> Any:
        try:
            async with turns.turn():
                return await asyncio.get_running_loop().run_in_executor(threads, self._run, call)
        except asyncio.CancelledError:
            call.stop()
            raise

    def _run(self, call: "_Call") -> Any:
        if time.monotonic() > call.start_by:
            raise Unavailable("Too many files are being read now. Try again soon.")
        error, value = self._exchange(call)
        if error and error not in _PASSED_ON:
            raise Crashed from RuntimeError(f"{call.function.__name__} raised {error[:100]!r}")
        try:
            if error:
                raise _PASSED_ON[error](TypeAdapter(Problem).validate_python(value))
            return _validator(call.function)(value)
        except ValueError:
            raise Crashed from None

    def _exchange(self, call: "_Call") -> tuple[str, object]:
        while True:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            process = idle or (self._start() if self._resident else self._fork(call.pdf))
            try:
                answer = call.make(process, self._seconds)
            except BaseException:
                process.close()
                raise
            if answer is not None:
                self._release(process)
                return answer
            process.close()
            if not idle:
                raise RuntimeError(_NO_START)

    def _start(self) -> "_Process":
        popen = _python(child, self._memory, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert popen.stdin and popen.stdout
        return _Process(popen.pid, popen.stdin, popen.stdout, popen.wait)

    def _fork(self, pdf: bool) -> "_Process":
        with self._forking:
            if self._parent:
                with suppress(OSError):
                    return self._parent.fork(pdf)
                self._parent.close()
            self._parent = _Parent(self._memory)
            try:
                return self._parent.fork(pdf)
            except OSError as error:
                raise RuntimeError(_NO_START) from error

    def _release(self, process: "_Process") -> None:
        if not self._resident:
            process.close()
            return
        with self._lock:
            self._idle.append(process)
            if len(self._idle) > 1 and not self._trimming:
                self._trimming = True
                _after(SPARE_SECONDS, lambda: self.close(keep=1))


def _python(module: ModuleType, *numbers: int, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module.__name__, *map(str, numbers)],
        stdin=stdin,
        stdout=stdout,
        # Our environment holds the secret key and the database's password, so it gets none of it.
        env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,  # Ctrl-C is the replica's to handle
    )


class _Parent:
    """Our end of `parent.py`. Raises OSError once that process has gone."""

    def __init__(self, memory: int) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(WAIT_SECONDS)
        with theirs:
            popen = _python(parent, memory, NICENESS, stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
        threading.Thread(target=popen.wait, daemon=True).start()  # It ends by itself when it is idle.

    def fork(self, pdf: bool) -> "_Process":
        (their_calls, calls), (answers, their_answers) = os.pipe(), os.pipe()
        with ExitStack() as theirs, ExitStack() as ours:
            theirs.callback(os.close, their_calls)
            theirs.callback(os.close, their_answers)
            pipes = ours.enter_context(open(calls, "wb")), ours.enter_context(open(answers, "rb"))
            id = self._ask(parent.FORK_FOR_PDF if pdf else parent.FORK, their_calls, their_answers)
            ours.pop_all()
        return _Process(id, *pipes, wait=lambda: self._ask(id))

    def close(self) -> None:
        self._socket.close()

    def _ask(self, id: int, *pipes: int) -> int:
        with self._lock:
            socket.send_fds(self._socket, [id.to_bytes(parent.ID_BYTES)], pipes)
            if not (answer := self._socket.recv(parent.ID_BYTES)):
                raise ConnectionError
        return int.from_bytes(answer)


class _Process:
    """A parser process that leads its own group. `wait` collects it once it is dead."""

    def __init__(self, id: int, calls: IO[bytes], answers: IO[bytes], wait: Callable[[], object]) -> None:
        self._id, self._calls, self._answers, self._wait = id, calls, answers, wait
        # Through a small pipe, the process would wait for our thread's turn at every 64 KB.
        with suppress(AttributeError, OSError):  # Only Linux can, and only within a quota.
            for pipe in (answers, calls):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def send(self, call: object) -> bool:
        """Sends a call, and returns whether the process lived to start on it."""
        with suppress(OSError):
            pickle.dump(call, self._calls, pickle.HIGHEST_PROTOCOL)
            self._calls.flush()
        return self._answers.read(1) == child.STARTED

    def receive(self) -> tuple[str, object]:
        length = int.from_bytes(self._answers.read(child.LENGTH_BYTES))
        try:
            error, value = msgpack.unpackb(self._answers.read(min(length, MAX_ANSWER)))
        except (ValueError, TypeError):
            raise Crashed from None
        return str(error), value

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self._id, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(OSError):
            self._wait()
        for pipe in (self._calls, self._answers):
            with suppress(OSError):
                pipe.close()


class _Call:
    """One call, which its time limit or its caller can stop from another thread."""

    def __init__(
        self, function: Callable[..., object], arguments: tuple[Any, ...], start_by: float, pdf: bool = False
    ) -> None:
        self.function = function
        self.pdf = pdf
        self.start_by = start_by
        self._arguments = arguments
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._stopped = False

    def make(self, process: _Process, seconds: float) -> tuple[str, object] | None:
        """Makes the call and returns its answer, or None if the process was dead before it began."""
        with self._lock:
            if self._stopped:
                raise TooSlow
            self._process = process
        limit = _after(seconds, self.stop)
        try:
            started = process.send((self.function, self._arguments, math.ceil(seconds) + 1))
            return process.receive() if started else None
        finally:
            limit.cancel()
            with self._lock:
                self._process = None
                if self._stopped:
                    raise TooSlow

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


@cache
def _validator(function: Callable[..., object]) -> Callable[[object], Any]:
    return TypeAdapter(get_type_hints(function)["return"]).validate_python


# For the parsers of mail itself.
messages = Runner(resident=True)
# For the parsers of attached files, which are large and partly native.
files = Runner(resident=False)
