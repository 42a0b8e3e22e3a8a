"""100 people with a mailbox each, on two replicas and PostgreSQL, beside a lone owner with the same."""

import asyncio
import contextlib
import os
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

from mailmcp.auth import tokens
from mailmcp.outbox import notifications
from mailmcp.settings import Settings
from mailmcp.store.accounts import mailboxes, people
from mailmcp.store.installation import open_installation
from mailmcp.store.worker import leases
from tests.bench import growth, report
from tests.bench.calls import SAMPLE, Subject, medians
from tests.bench.client import VERSION, Connection
from tests.bench.finding import QUESTIONS
from tests.bench.mail import expect
from tests.bench.ours import Replica
from tests.bench.report import duration, megabytes
from tests.servers.dovecot import free_ports
from tests.world import add_mailbox

PEOPLE = 100
OWN_MESSAGES, OTHERS_MESSAGES = 4000, 200
SETTLE_SECONDS, IDLE_SECONDS = 25, 30  # A spare parser process ends after 20.
NO_SMTP = SimpleNamespace(url="", ca_pem="", password="")


class Server:
    """An installation with two replicas. Its first person has `inbox`, and is the one who is timed."""

    def __init__(self, bench, inbox, others):
        self.inbox, self.others = inbox, others
        self.site = bench.installation("postgresql", inbox.account)
        self.site.run("mailbox", "set", inbox.account.address, "--identity", growth.ALIAS)
        self.url = self.site.environment["MAILMCP_DATABASE_URL"]

    async def start(self, stack):
        self.installation = await stack.enter_async_context(self._opened())
        everyone = await self._add_people()
        self.replicas = [await stack.enter_async_context(Replica(self.site)) for _ in range(2)]
        while not all(each.synced for each in await self.installation.db.read(mailboxes.every)):
            await asyncio.sleep(0.5)
        await self.replicas[0].synced(self.inbox.size)
        self.synced_at = time.monotonic()
        self.subject = Subject(self.replicas[0], self.inbox)
        await self.replicas[0].learn_handles(self.subject.sample)
        for token, replica in zip(everyone, cycle(self.replicas)):
            headers = {"Authorization": f"Bearer {token}", "MCP-Protocol-Version": VERSION}
            stream = await Connection.open(replica.port, headers)
            stack.callback(stream.close)
            [own] = (await stream.call("list_mailboxes")).result["mailboxes"]
            expect(own["messages"] in (OWN_MESSAGES, OTHERS_MESSAGES), f"a mailbox is {own}")
            await stream.listen(f"mail://mailbox/{own['mailbox']}/inbox")

    def _opened(self):
        return open_installation(Settings(home=self.site.home, database_url=self.url))

    async def _add_people(self):
        """Returns everyone's token. It uses the store, since 300 commands would take minutes."""
        installation, made = self.installation, [self.site.token]
        # Nothing goes wrong, so nothing is posted. But with a webhook, replicas check for alerts.
        webhook = installation.vault.seal(f"http://127.0.0.1:{free_ports(1)[0]}/")
        for number, account in enumerate(self.others):
            person = await installation.db.write(people.add, f"person {number}")
            await add_mailbox(installation, account, NO_SMTP, person.id)
            made.append(await tokens.create(installation, "benchmark", person_id=person.id))
        for person in await installation.db.read(people.every):
            await installation.db.write(notifications.store, person.id, webhook)
        return made

    async def shares(self):
        """How many mailboxes each replica works on. This process then leaves the database."""
        holders = list((await self.installation.db.read(leases.holders)).values())
        await self.installation.db.close()
        return [sum(f":{each.process.pid}:" in name for name in holders) for each in self.replicas]

    def cpu_seconds(self):
        return sum(replica.cpu_seconds() for replica in self.replicas)

    def connections_to(self, port):
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}
        files = [file for each in self.replicas for file in Path(f"/proc/{each.process.pid}/fd").iterdir()]
        return sum(_target(file) in sockets for file in files)


def _target(file):
    with contextlib.suppress(OSError):
        return os.readlink(file)


def _database_cpu_seconds(bench, server):
    name = server.url.rpartition("/")[2]
    pids = bench.postgres.sql(f"SELECT pid FROM pg_stat_activity WHERE datname = '{name}'").split()
    times = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            times[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return times


async def run(bench):
    inbox = bench.inbox(OWN_MESSAGES)
    others = [bench.dovecot.account() for _ in range(PEOPLE - 1)]
    step = OWN_MESSAGES // OTHERS_MESSAGES
    for number, account in enumerate(others):
        # Their mail has the same words and dates as that which is searched, so it is always in the way.
        account.fill(map(bench.ham.copy, range(number % step, OWN_MESSAGES, step)))
    servers = [Server(bench, inbox, []), Server(bench, inbox, others)]
    async with contextlib.AsyncExitStack() as stack:
        for server in servers:
            await server.start(stack)
        report.table(f"{PEOPLE} people on two replicas and PostgreSQL", "Lone owner", "Shared", "Figure")
        await _report_reads([server.subject for server in servers])
        await _report_idle(bench, servers)


async def _report_reads(subjects):
    for name, call in growth.CALLS.items():
        times = await medians(subjects, call, [SAMPLE // 2] * 2)
        report.at_most(name, map(duration, times), times[1] / times[0], 1.5, "×")
    questions = {subject: cycle(QUESTIONS) for subject in subjects}  # the same for both
    times = await medians(subjects, lambda each, to: growth.ask(questions[each], each, to), [SAMPLE // 4] * 2)
    report.at_most("a ranked question", map(duration, times), times[1] / times[0], 1.5, "×")


async def _report_idle(bench, servers):
    shares = [await server.shares() for server in servers]
    await asyncio.sleep(max(0, servers[1].synced_at + SETTLE_SECONDS - time.monotonic()))
    database = partial(_database_cpu_seconds, bench)
    before = [(server.cpu_seconds(), database(server)) for server in servers]
    await asyncio.sleep(IDLE_SECONDS)
    own, its_database = [], []
    for server, (replicas_before, database_before) in zip(servers, before, strict=True):
        own.append(server.cpu_seconds() - replicas_before)
        its_database.append(sum(now - database_before.get(pid, 0) for pid, now in database(server).items()))

    def row(name, figures, show, unit, scale=1):
        each_more = (figures[1] - figures[0]) / (PEOPLE - 1) * scale
        report.note(name, map(show, figures), each_more, f"{unit} a person")

    def percent(seconds):
        return f"{seconds / IDLE_SECONDS:.1%}"

    row("idle, share of a core: both replicas", own, percent, "%", 100 / IDLE_SECONDS)
    row("idle, share of a core: PostgreSQL", its_database, percent, "%", 100 / IDLE_SECONDS)
    idle = [sum(each.resident_bytes for each in server.replicas) for server in servers]
    peaks = [sum(each.peak_bytes for each in server.replicas) for server in servers]
    row("memory of both replicas, with helpers: idle", idle, megabytes, " MB", 1e-6)
    row("memory: peak, in everyone's first sync at once", peaks, megabytes, " MB", 1e-6)
    for name, port in (("PostgreSQL", bench.postgres.port), ("IMAP", bench.dovecot.tls_port)):
        row(f"connections to {name}", [server.connections_to(port) for server in servers], str, "")
    report.note("mailboxes on each replica", [f"{a} and {b}" for a, b in shares], max(shares[1]), "")
