"""A real `mailmcp serve` on SQLite, whose disk fills up and is cleared again."""

import asyncio
import contextlib
import resource
import sqlite3
import subprocess

import pytest

from mailmcp.store.auth.grants import SCOPES
from mailmcp.store.db import consistency
from tests.cluster import BareAgent, Cluster
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import add_mailbox, synced


class SmallDisk:
    def __init__(self, folder):
        self._ballast = folder / "ballast"

    def fill(self, server):
        with contextlib.suppress(OSError), self._ballast.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**16))

    def clear(self, server):
        self._ballast.unlink()


class FileSizeLimit:
    """Stands in for a full disk where mounting is not allowed. SQLite reports it as an I/O error."""

    def __init__(self, folder):
        self._log = folder / "mailmcp.db-wal"

    def fill(self, server):
        self._limit(server, self._log.stat().st_size)

    def clear(self, server):
        self._limit(server, resource.RLIM_INFINITY)

    def _limit(self, server, size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        yield FileSizeLimit(tmp_path)
    else:
        yield SmallDisk(tmp_path)
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture
def cluster(disk, tmp_path):
    with Cluster(proxies=(), replicas=1, MAILMCP_HOME=str(tmp_path)) as cluster:
        yield cluster


async def test_a_full_disk_is_named_loses_nothing_and_needs_no_restart(
    cluster, disk, tmp_path, account, smtp
):
    (server,) = cluster.replicas
    account.fill([letter("Before")])
    async with cluster.http() as http:
        async with cluster.installation() as installation:
            mailbox = await synced(installation, await add_mailbox(installation, account, smtp))
            agent = await BareAgent.of(installation, http, scopes=SCOPES)

        async def refusal():
            fields = {"to": ["ann@example.org"], "subject": "Large", "body": "word " * 20_000}
            result = (await agent.post(server, "create_draft", **fields)).json()["result"]
            return result.get("isError") and result["content"][0]["text"]

        # The disk fills at the worst moment: the SMTP server has a mail, and has not said so yet.
        draft = await agent.draft(server, mailbox)
        smtp.fail("dot", "stall")
        sending = asyncio.create_task(agent.call(server, "send_draft", **draft))
        await eventually(lambda: smtp.received)
        disk.fill(server)
        assert "disk" in await eventually(refusal)
        await eventually(lambda: "WARNING The database" in server.log)
        smtp.release()
        account.append(letter("During"))
        assert (await sending)["state"] == "sending"
        assert await agent.search(server, "before")
        assert account.address in (await cluster.command("mailbox", "list")).stdout
        if isinstance(disk, SmallDisk):
            assert "is full. Free some space" in (await cluster.command("doctor", status=1)).stdout

        disk.clear(server)
        await agent.reaches(server, draft, "sent")
        await eventually(lambda: agent.search(server, "during"))
        assert not await refusal()

        disk.fill(server)
        await eventually(refusal)
        server.kill()
        assert account.address in (await cluster.command("mailbox", "list")).stdout

    assert len(smtp.received) == 1 and "ERROR" not in server.log
    with contextlib.closing(sqlite3.connect(tmp_path / "mailmcp.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    async with cluster.installation() as installation:
        assert await installation.db.read(consistency.check) == []
