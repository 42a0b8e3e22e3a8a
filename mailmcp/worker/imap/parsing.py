"""Reads and tokenises mail off the event loop: a little in a thread, a lot in a helper process.

One helper serves all the mailboxes of a replica. It starts when needed, and leaves when it has nothing to
do or its parent is gone.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mailmcp.store.mirror.parsed_message import ParsedMessage
from mailmcp.worker.imap.sources import Source, parse_source, serve, unreadable

log = logging.getLogger(__name__)

# Up to here a thread is done before the helper could have started.
THREAD_MESSAGES = 50
THREAD_BYTES = 512 * 1024


async def parse(sources: Sequence[Source]) -> list[ParsedMessage]:
    """One for each source, whatever is in it."""
    if len(sources) <= THREAD_MESSAGES and sum(len(each.data) for each in sources) <= THREAD_BYTES:
        return await asyncio.to_thread(_parse_all, sources) if sources else []
    return await asyncio.get_running_loop().run_in_executor(_helper.queue, _helper.parse, sources)


def _parse_all(sources: Sequence[Source]) -> list[ParsedMessage]:
    return [parse_source(source) for source in sources]


class _Helper:
    def __init__(self) -> None:
        self.queue = ThreadPoolExecutor(1, "parsing")  # the only thread that talks to the process
        self.process: subprocess.Popen[bytes] | None = None

    def parse(self, sources: Sequence[Source]) -> list[ParsedMessage]:
        # The first failure may only mean that the helper had just left.
        if found := self._ask(sources) or self._ask(sources):
            return found
        if len(sources) > 1:
            half = len(sources) // 2
            return self.parse(sources[:half]) + self.parse(sources[half:])
        if not self._ask([Source(b"", {})]):
            raise RuntimeError("the parsing process does not start")
        log.error("A message stopped the parsing process. This is a fault in mailmcp.")
        return [unreadable()]

    def _ask(self, sources: Sequence[Source]) -> list[ParsedMessage]:
        process = self.process = self.process or self._start()
        assert process.stdin and process.stdout
        try:
            pickle.dump(sources, process.stdin)
            process.stdin.flush()
            found: list[ParsedMessage] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process = None
            process.kill()
            for pipe in (process.stdin, process.stdout):
                with suppress(OSError):
                    pipe.close()
            return []
        return found

    def _start(self) -> subprocess.Popen[bytes]:
        # It reads strangers' mail, and needs none of our keys.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("MAILMCP_")}
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {serve.__module__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        threading.Thread(target=process.wait, daemon=True).start()
        return process


_helper = _Helper()
