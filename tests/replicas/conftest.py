"""One cluster on PostgreSQL, behind both proxies, serves these tests. Each gets a mailbox of its own."""

import asyncio
from pathlib import Path

import pytest

from mailmcp.store.accounts import mailboxes
from mailmcp.store.worker import leases
from tests.cluster import BareAgent, Cluster
from tests.servers.dovecot import Dovecot, letter
from tests.servers.postgres import Postgres
from tests.waiting import eventually
from tests.world import add_mailbox, synced


@pytest.fixture(scope="session")
def own_postgres():
    """Not the shared one, since a test restarts it."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def own_dovecot():
    """Not the shared one, since a test counts its connections."""
    with Dovecot() as server:
        yield server


@pytest.fixture(scope="session")
def shared_cluster(own_postgres):
    with Cluster(own_postgres.new_database(), proxies=("caddy", "nginx")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.heal()
    before = [len(replica.log) for replica in shared_cluster.replicas]
    yield shared_cluster
    for replica, start in zip(shared_cluster.replicas, before, strict=True):
        assert " ERROR " not in replica.log[start:], replica.log[start:]


@pytest.fixture(params=["caddy", "nginx"])
def proxy(request, cluster):
    return cluster.proxies[request.param]


@pytest.fixture
async def installation(cluster):
    async with cluster.installation() as installation:
        yield installation


@pytest.fixture
def account(own_dovecot):
    account = own_dovecot.account()
    account.fill([letter(f"Note {number}", date=1_700_000_000 + number) for number in range(8)])
    return account


@pytest.fixture
def imap_connections(own_dovecot):
    """How many the replicas have open now. The owner's mail program uses the other port."""

    def count():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        port, established = f":{own_dovecot.tls_port:04X}", "01"
        return len({row[1] for row in rows if row[2].endswith(port) and row[3] == established})

    return count


@pytest.fixture
async def mailbox(installation, account, smtp, imap_connections):
    await eventually(lambda: imap_connections() == 0)
    mailbox = await add_mailbox(installation, account, smtp)
    try:
        yield await synced(installation, mailbox)
    finally:
        await installation.db.write(mailboxes.remove, mailbox.id)


@pytest.fixture
async def agent(cluster, installation, mailbox):
    async with cluster.http() as http:
        yield await BareAgent.of(installation, http, mailbox_ids=[mailbox.id])


@pytest.fixture
def holder(cluster, installation, mailbox):
    """`await holder()` is the replica that works on the mailbox, once one other than `but` does."""

    async def find(but):
        name = (await installation.db.read(leases.holders)).get(mailbox.id, "")
        others = [replica for replica in cluster.replicas if replica.running and replica is not but]
        return next((replica for replica in others if f":{replica.process.pid}:" in name), None)

    return lambda but=None: eventually(lambda: find(but))


@pytest.fixture
async def most_connections(mailbox, imap_connections):
    """Counts throughout the test. `most_connections()` is the highest count so far."""
    seen = set()

    async def watch():
        while True:
            seen.add(await asyncio.to_thread(imap_connections))
            await asyncio.sleep(0.05)

    watching = asyncio.create_task(watch())
    yield lambda: max(seen)
    watching.cancel()
