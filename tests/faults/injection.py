"""The faults of a run, and the order that they come in. A fault is counted once it is seen to have struck."""

import asyncio
import contextlib
import errno
import math
import signal
import socket
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import select

from mailmcp.errors import StorageUnavailable
from mailmcp.remote.smtp import STEP_SECONDS
from mailmcp.store.tables.core import jobs
from mailmcp.store.worker import leases
from tests.servers.smtp import STEPS
from tests.waiting import eventually

SENDS_A_ROUND = 200
MISHAPS = ("kill", "freeze", "restart_postgres", "restart_dovecot")
# Too slow for the short run.
LONG_MISHAPS = ("terminate", "crash_postgres")
# Of the network to the IMAP server. The long ones last until the worker gives the connection up.
NETWORK = ("brief_silence", "lost_move_reply", "lost_store_reply")
LONG_NETWORK = ("silence", "lost_reply_then_silence", "lost_move_reply", "lost_reply_then_kill")
MOST_DOWN = 2
WAIT_SECONDS = 180
DELIVERING = select(jobs.c.mailbox_id).where(jobs.c.lane == "smtp", jobs.c.state == "running")


@dataclass(frozen=True)
class Fault:
    """SMTP fails at `step`, or `mishap` happens, or it happens while SMTP stalls there."""

    step: str = ""
    how: str = ""
    mishap: str = ""

    @property
    def names(self):
        return [name for name in (self.step and f"{self.how} at {self.step}", self.mishap) if name]


def plan(rng, sends, rounds=None):
    """Each round drops and stalls at every step. A long run adds mishaps at any moment, and a timeout."""
    faults = []
    for _ in range(rounds or math.ceil(sends / SENDS_A_ROUND)):
        long = sends >= SENDS_A_ROUND
        mishaps = MISHAPS + LONG_MISHAPS if long else MISHAPS
        # The later steps first: those are the ones around the commit of `sending`.
        during = dict(zip(reversed(STEPS), rng.sample(mishaps, len(mishaps)), strict=False))
        one = [Fault(step, "drop") for step in STEPS]
        one += [Fault(step, "stall", during.get(step, "")) for step in STEPS]
        one += [Fault(mishap=mishap) for mishap in NETWORK]
        if long:
            one += [Fault(mishap=mishap) for mishap in LONG_NETWORK]
            one += [Fault(mishap=mishap) for mishap in (*mishaps, "kill", "restart_dovecot")]
            one += [Fault(rng.choice(STEPS[:5]), "timeout"), Fault("dot", "451 Later")]
        faults += rng.sample(one, len(one))
    return faults


class Injector:
    """A mishap is a context manager that strikes, and then recovers while the next faults go on."""

    def __init__(self, stage, group):
        self.stage = stage
        self.struck = Counter()
        self._group = group
        self._rng = stage.random("faults")
        self._replicas = asyncio.Semaphore(MOST_DOWN)
        self._postgres = asyncio.Lock()
        self._dovecot = asyncio.Lock()

    async def play(self, fault):
        smtp = self.stage.smtp
        if fault.step:
            smtp.fail(fault.step, "stall" if fault.how == "timeout" else fault.how)
            await eventually(lambda: not smtp.pending(fault.step), WAIT_SECONDS)
            self.struck[fault.names[0]] += 1
        if fault.how in ("stall", "timeout"):
            await asyncio.sleep(STEP_SECONDS + 2 if fault.how == "timeout" else self._rng.uniform(0.3, 0.8))
        if fault.mishap:
            striking = asyncio.Event()
            self._group.create_task(self._suffer(fault.mishap, striking))
            await striking.wait()
        smtp.release()

    async def _suffer(self, mishap, striking):
        async with getattr(self, mishap)():
            striking.set()
        self.struck[mishap] += 1

    @contextlib.asynccontextmanager
    async def kill(self):
        async with self._victim() as replica:
            replica.kill()
            yield

    @contextlib.asynccontextmanager
    async def terminate(self):
        async with self._victim() as replica:
            replica.signal(signal.SIGTERM)
            yield
            assert await asyncio.to_thread(replica.process.wait, WAIT_SECONDS) == 0, replica.log[-2000:]

    @contextlib.asynccontextmanager
    async def freeze(self):
        """Freezes a replica until others have its mailboxes, so that it wakes in work that it has lost."""

        async def replaced():
            holders = await self._holders()
            return len(holders) == len(self.stage.mailboxes) and replica.process.pid not in holders.values()

        async with self._victim() as replica:
            replica.signal(signal.SIGSTOP)
            yield
            await eventually(replaced, WAIT_SECONDS)
            await asyncio.sleep(self._rng.uniform(0, 2))
            replica.signal(signal.SIGCONT)

    @contextlib.asynccontextmanager
    async def silence(self):
        await eventually(self.stage.relay.go_silent, WAIT_SECONDS)
        yield

    @contextlib.asynccontextmanager
    async def brief_silence(self):
        async with self.silence():
            yield
        await asyncio.sleep(self._rng.uniform(1, 3))
        self.stage.relay.drop()

    def lost_move_reply(self):
        return self._lost_reply(b"UID MOVE", hang_up=True)

    def lost_store_reply(self):
        return self._lost_reply(b"UID STORE", hang_up=True)

    def lost_reply_then_silence(self):
        return self._lost_reply(self._rng.choice([b"UID MOVE", b"UID MOVE", b"UID STORE"]), hang_up=False)

    @contextlib.asynccontextmanager
    async def lost_reply_then_kill(self):
        """Kills a replica in the middle of a move that the server has carried out."""
        moving = select(jobs.c.mailbox_id).where(
            jobs.c.kind.in_(["move", "restore"]), jobs.c.state == "running"
        )
        async with self._lost_reply(b"UID MOVE", hang_up=False), self._victim(moving) as replica:
            replica.kill()
            yield

    @contextlib.asynccontextmanager
    async def _lost_reply(self, command, hang_up):
        async with asyncio.timeout(2 * WAIT_SECONDS):
            loss = self.stage.relay.lose_reply(command, hang_up)
            while not loss.struck:
                await asyncio.sleep(0.03)
                if loss.void:
                    loss = self.stage.relay.lose_reply(command, hang_up)
        yield

    def restart_postgres(self):
        return self._outage(self._postgres, self.stage.postgres, self._rng.uniform(0.5, 2))

    def crash_postgres(self):
        """Crashes PostgreSQL, and keeps it down for longer than a lease."""
        return self._outage(self._postgres, self.stage.postgres, leases.SECONDS + 1, "immediate")

    def restart_dovecot(self):
        return self._outage(self._dovecot, self.stage.dovecot, self._rng.uniform(0, 2))

    @contextlib.asynccontextmanager
    async def _outage(self, turn, server, seconds, *how):
        async with turn:
            await asyncio.to_thread(server.stop, *how)
            await eventually(lambda: _refuses(server.port))
            yield
            await asyncio.sleep(seconds)
            await asyncio.to_thread(server.start)

    @contextlib.asynccontextmanager
    async def _victim(self, preferred=DELIVERING):
        """A replica that holds a mailbox, if possible one of those that the query `preferred` gives."""
        down = self.stage.down

        async def candidates():
            up = {each.process.pid: each for each in self.stage.cluster.replicas if each not in down}
            held = {mailbox: up[pid] for mailbox, pid in (await self._holders()).items() if pid in up}
            busy = await self._read(lambda tx: tx.scalars(preferred).all())
            return [held[mailbox] for mailbox in busy if mailbox in held] or list(held.values())

        async with self._replicas:
            replica = self._rng.choice(await eventually(candidates, WAIT_SECONDS))
            assert replica.running, f"{replica.name} died by itself:\n{replica.log[-2000:]}"
            down.add(replica)
            yield replica
            await asyncio.to_thread(_revive, replica)
            down.remove(replica)

    async def _holders(self):
        """The process id that works on each mailbox."""
        holders = await self._read(leases.holders)
        return {mailbox: int(name.split(":")[-2]) for mailbox, name in holders.items()}

    async def _read(self, function):
        while True:
            with contextlib.suppress(StorageUnavailable):
                return await self.stage.installation.db.read(function)
            await asyncio.sleep(0.2)


def _refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED


def _revive(replica):
    """Restarts a replica until it is healthy, since it exits if it starts while the database is down."""
    while True:
        if not replica.running:
            replica.start()
        try:
            return replica.wait_until_healthy()
        except AssertionError:
            if replica.running or not replica.log.splitlines()[-1].startswith("The database is unavailable"):
                raise
