"""The parser process: reads a pickled call, runs it, and answers in MessagePack, which is only ever data."""

import gc
import logging
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgpack

from mailmcp.errors import MailError

STARTED = b"+"  # sent before the function is called: if the process dies after this, the input killed it
LENGTH_BYTES = 8


def main(memory: int) -> None:
    gc.set_threshold(20_000)  # Parsing makes many objects, and few cycles.
    for kind, most in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # a lower limit is in force already, or this is macOS
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with open(os.dup(1), "wb") as answers, open(os.dup(2), "w") as log, open(os.devnull, "w") as nowhere:
        # What libraries print may quote the mail. Only our own log lines get out.
        logging.getLogger("mailmcp").addHandler(logging.StreamHandler(log))
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
        while True:
            try:
                function, arguments, seconds = pickle.load(sys.stdin.buffer)
            except (EOFError, pickle.UnpicklingError):
                return  # the replica has gone
            # The alarm ends this process even if the replica that waits for it has been killed.
            signal.alarm(seconds)
            answers.write(STARTED)
            answers.flush()
            answer = _answer(function, arguments)
            signal.alarm(0)
            answers.writelines([len(answer).to_bytes(LENGTH_BYTES), answer])
            answers.flush()
            del arguments, answer


def _answer(function: Callable[..., object], arguments: tuple[Any, ...]) -> bytes:
    """Calls the function, and packs ("", its result) or (the exception's name, its Problem)."""
    try:
        return _packed("", function(*arguments))
    except Exception as error:
        return _packed(type(error).__name__, error.problem if isinstance(error, MailError) else "")


def _packed(*answer: object) -> bytes:
    packed: bytes = msgpack.packb(answer, default=vars, unicode_errors="replace")
    return packed


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
