"""Requests per minute. Each replica counts in memory, and adds its counts to the others' once a second."""

import asyncio
import ipaddress
import time
from collections import Counter

from mailmcp import fairness
from mailmcp.errors import Refused, StorageUnavailable
from mailmcp.settings import CALLS_PER_MINUTE
from mailmcp.store.accounts import people
from mailmcp.store.auth import rates
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.database import Database

ANONYMOUS_PER_MINUTE = 6000
SHARE_SECONDS = 1
MOST_ADDRESSES = 10_000


class Limits:
    def __init__(self, db: Database, calls_per_minute: int = CALLS_PER_MINUTE) -> None:
        self._db = db
        self._calls_per_minute = calls_per_minute
        self._several_people = False
        self._turns = fairness.Turns(1)
        self._people: dict[int, int] = {}
        self._until = 0
        self._used: Counter[str] = Counter()
        self._unshared: Counter[str] = Counter()

    def check(self, key: str, per_minute: int) -> None:
        """Count one request, or refuse it."""
        self._refuse_past(key, per_minute)
        self._count(key)

    def check_token(self, grant: Grant) -> None:
        """Count a call, or refuse it. Where people share the server, each one's agents have one limit."""
        own, persons = f"grant {grant.id}", f"person {grant.person_id}"
        self._refuse_past(own, self._calls_per_minute)
        if self._several_people:
            self._refuse_past(persons, self._calls_per_minute, " for all of one person's agents together")
            self._count(persons)
        self._count(own)

    async def wait_for_turn(self, token: str) -> None:
        """Where people share the server, start one call in each pass of the event loop, people in rotation.

        Otherwise, whoever has the most connections would get the processor.
        """
        if self._several_people:
            fairness.person.set(self._people.get(hash(token), 0))
            async with self._turns.turn():
                await asyncio.sleep(0)

    def note_person(self, token: str, grant: Grant) -> None:
        """Remember a token's person for this minute, since `wait_for_turn` comes before its check."""
        self._people[hash(token)] = grant.person_id

    def _refuse_past(self, key: str, per_minute: int, whose: str = "") -> None:
        now = time.time()
        if now >= self._until:
            self._until = window_end(now, 60)
            self._used, self._unshared, self._people = Counter(), Counter(), {}
        if self._used[key] >= per_minute:
            wait = int(self._until - now) + 1
            raise Refused(
                f"The limit is {per_minute:,} requests a minute{whose}. Try again in {wait} seconds."
            )

    def _count(self, key: str) -> None:
        self._used[key] += 1
        self._unshared[key] += 1

    def check_address(self, host: str, what: str = "address", per_minute: int = ANONYMOUS_PER_MINUTE) -> None:
        """Count a request that proves nobody's identity, or refuse it."""
        key = f"{what} {network_of(host)}"
        # Strangers must not grow memory: past a crowd, newcomers share one count.
        if len(self._used) >= MOST_ADDRESSES and key not in self._used:
            key = what
        self.check(key, per_minute)

    async def share(self) -> None:
        """Add this replica's counts to the shared ones. While the database is down, each counts alone."""
        until, mine, self._unshared = self._until, self._unshared, Counter()
        if not mine:
            return
        try:
            totals = await self._db.write(rates.add, until, mine)
            self._several_people = await self._db.look_up(people.several)
        except StorageUnavailable:
            return
        if until == self._until:
            for key, total in totals.items():
                self._used[key] = max(self._used[key], total + self._unshared[key])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SHARE_SECONDS)
            await self.share()


def window_end(now: float, seconds: int) -> int:
    return (int(now) // seconds + 1) * seconds


def network_of(host: str) -> str:
    """Return the address to count requests under. For IPv6 that is the /64, which one subscriber has."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
