"""The timed calls. Each takes a connection to a server, checks the answer, and returns its seconds."""

import asyncio
import itertools
import time
from statistics import median

from tests.bench.mail import expect, number_of

SAMPLE = 200
ROUNDS = 5
# In about 2%, 0.2% and 90% of the ham.
WORD, RARE_WORD, COMMON_WORD = "yesterday", "kitchen", "the"


class Subject:
    """A server with its inbox."""

    def __init__(self, server, inbox):
        self.server, self.inbox = server, inbox
        self.sample = inbox.sample(SAMPLE)
        self._numbers = itertools.cycle(self.sample)

    async def search(self, connection, word=""):
        return self._check_listed(await self.server.search(connection, word), word)

    async def list_inbox(self, connection):
        return self._check_listed(await self.server.list_inbox(connection), "")

    def _check_listed(self, reply, word):
        found, right = self.server.listed(reply.result), self.inbox.newest(word)
        expect(found == right, f"{self.server.name} listed {found} for {word!r}, not {right}")
        return reply.seconds

    async def read(self, connection):
        number = next(self._numbers)
        return self.check_read(number, await self.server.read(connection, number))

    def check_read(self, number, reply):
        shown, text = self.server.shown(reply.result)
        expect(shown == number, f"{self.server.name} showed {shown}, not {number}")
        self.inbox.check_text(number, text)
        return reply.seconds

    async def read_thread(self, connection):
        number = next(self._numbers)
        reply = await self.server.read_thread(connection, number)
        thread = reply.result
        numbers = [number_of(message["date"]) for message in thread["messages"]]
        expect(number in numbers or "next_cursor" in thread, f"the thread of {number} is {numbers}")
        for each, message in zip(numbers, thread["messages"], strict=True):
            self.inbox.check_text(each, message["text"])
        return reply.seconds

    async def reads_a_second(self, callers, seconds):
        replies = []

        async def keep_reading(connection):
            while time.perf_counter() < began + seconds:
                number = next(self._numbers)
                replies.append((number, await self.server.read(connection, number)))

        connections = [await self.server.connect() for _ in range(callers)]
        began = time.perf_counter()
        await asyncio.gather(*map(keep_reading, connections))
        rate = len(replies) / (time.perf_counter() - began)
        for number, reply in replies:
            self.check_read(number, reply)
        return rate


async def medians(subjects, call, counts):
    """Returns each subject's median seconds for `call(subject, connection)`.

    The subjects take turns, so that a busy moment slows them all.
    """
    times = [[] for _ in subjects]
    for _ in range(ROUNDS):
        for subject, count, own in zip(subjects, counts, times, strict=True):
            connection = await subject.server.connect()
            await call(subject, connection)  # to warm up
            own += [await call(subject, connection) for _ in range(count // ROUNDS)]
    return [median(own) for own in times]
