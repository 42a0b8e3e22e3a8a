"""Processes of one machine share SQLite, and its key file."""

import asyncio
import os
import signal

import httpx2

from mailmcp.store.auth import keys
from tests.cluster import BareAgent, Cluster
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import add_mailbox, synced


async def test_four_replicas_start_together_on_nothing_and_outlive_a_key_rotation(account, smtp):
    with Cluster() as cluster:
        caddy = cluster.proxies["caddy"]
        async with cluster.installation() as installation, cluster.http() as http:
            mailbox = await synced(installation, await add_mailbox(installation, account, smtp))
            agent = await BareAgent.of(installation, http)
            async with agent.listening(cluster.replicas, f"mail://mailbox/{mailbox.handle}/inbox") as streams:
                rotating = asyncio.create_task(cluster.command("key", "rotate"))
                while not rotating.done():
                    assert await agent.search(caddy, "note")
                    await asyncio.sleep(0.05)
                await rotating
                account.append(letter("Fresh"))
                for stream in streams:
                    assert (await anext(stream))["method"] == "notifications/resources/updated"

            successor = await BareAgent.of(installation, http)
            await cluster.command("key", "retire")
            for replica in cluster.replicas:
                assert (await agent.post(replica, "list_mailboxes")).status_code == 401
            draft = await successor.draft(caddy, mailbox)
            await asyncio.gather(*(successor.call(caddy, "send_draft", **draft) for _ in range(20)))
            await successor.reaches(caddy, draft, "sent")
        assert len(smtp.received) == 1
        assert all(replica.running and " ERROR " not in replica.log for replica in cluster.replicas)


async def test_four_workers_share_a_port_and_one_that_dies_is_replaced(account, smtp):
    with Cluster(proxies=(), replicas=1, workers=4) as cluster:
        (server,) = cluster.replicas
        fresh_connections = httpx2.Limits(max_keepalive_connections=0)
        async with cluster.installation() as installation, cluster.http(limits=fresh_connections) as http:

            async def pids(count):
                names = await installation.db.read(keys.held)
                return len(names) == count and {int(name.split(":")[1]) for name in names}

            first = await eventually(lambda: pids(4))
            mailbox = await synced(installation, await add_mailbox(installation, account, smtp))
            agent = await BareAgent.of(installation, http)
            draft = await agent.draft(server, mailbox)
            await asyncio.gather(*(agent.call(server, "send_draft", **draft) for _ in range(20)))
            await agent.reaches(server, draft, "sent")
            assert len(smtp.received) == 1

            os.kill(min(first), signal.SIGKILL)

            async def replaced():
                return any(
                    int(name.split(":")[1]) not in first for name in await installation.db.read(keys.held)
                )

            await eventually(replaced)
            assert await agent.search(server, "note")
            assert await asyncio.to_thread(server.stop) == 0
        assert "Traceback" not in server.log and " ERROR " not in server.log, server.log
