"""Parses downloaded mail in the parser process. A message that crashes it does not fail the others."""

import ctypes
import logging
import platform
from collections.abc import Awaitable, Sequence

from mailmcp.parsers import runner
from mailmcp.store.mirror.parsed_message import ParsedMessage
from mailmcp.worker.sync.sources import Source, parse_sources, unreadable

log = logging.getLogger(__name__)

# Storing costs by the message and parsing by the byte. Below this mean size, mail waits for the store.
HEAVY_BYTES = 16 * 1024
MANY = 100  # messages that tell a large sync from a small one
RENEW_AFTER = 1_000  # messages


class BackfillParser:
    """Parses a mailbox's old mail: in two processes, if there is much of it and it is heavy."""

    def __init__(self) -> None:
        self._messages = self._bytes = 0

    async def parse(self, sources: Sequence[Source]) -> list[ParsedMessage]:
        self._messages += len(sources)
        self._bytes += sum(len(source.data) for source in sources)
        if sources and self.is_heavy():
            return await _sparing_the_rest(runner.messages.run_wide(parse_sources, sources), sources)
        return await parse(sources)

    def rest(self) -> None:
        """Gives back the memory that a large sync took. A fresh parser process is half the size."""
        if self._messages >= RENEW_AFTER or self.is_heavy():
            self._messages = self._bytes = 0
            runner.messages.close()
            start_parser()
            if platform.libc_ver()[0] == "glibc":  # which keeps freed pages in the middle of its heap
                ctypes.CDLL(None).malloc_trim(0)

    def is_heavy(self) -> bool:
        return self._messages >= MANY and self._bytes >= HEAVY_BYTES * self._messages


async def parse(sources: Sequence[Source], *, urgent: bool = False) -> list[ParsedMessage]:
    """One result for each source, whatever is in it. `urgent` mail does not queue behind a first sync."""
    if not sources:
        return []
    return await _sparing_the_rest(
        runner.messages.run(parse_sources, sources, background=not urgent), sources
    )


def start_parser() -> None:
    """Starts the parser process while the worker is still connecting."""
    runner.messages.warm_up(parse_sources, [])


async def _sparing_the_rest(
    batch: Awaitable[list[ParsedMessage]], sources: Sequence[Source]
) -> list[ParsedMessage]:
    try:
        return await batch
    except runner.Stopped:
        return [await _parse_alone(source) for source in sources]


async def _parse_alone(source: Source) -> ParsedMessage:
    try:
        return (await runner.messages.run(parse_sources, [source], background=True))[0]
    except runner.Stopped:
        log.error("A message stopped the parser process. This is a fault in mailmcp.")
        return unreadable()
