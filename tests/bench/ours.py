"""mailmcp as its owner runs it: set up by its commands, and served by real processes."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.bench.client import VERSION, connect_when_up
from tests.bench.mail import date_of, expect, number_of
from tests.servers.dovecot import free_ports

MAILMCP = [sys.executable, "-m", "mailmcp"]


class Site:
    """A new installation with one token."""

    def __init__(self, folder, database_url=""):
        self.home = Path(tempfile.mkdtemp(dir=folder))
        self.environment = {name: value for name, value in os.environ.items() if "MAILMCP_" not in name}
        self.environment |= {"MAILMCP_HOME": str(self.home), "MAILMCP_DATABASE_URL": database_url}
        self.token = self.run("token", "create", "benchmark").strip()

    def run(self, *arguments, typed=""):
        done = subprocess.run(
            [*MAILMCP, *map(str, arguments)],
            env=self.environment,
            input=typed,
            capture_output=True,
            text=True,
        )
        expect(done.returncode == 0, done.stderr)
        return done.stdout

    def add(self, account, smtp=None, url=None, plain=False):
        authorities = self.home / f"{account.address}.pem"
        authorities.write_text(account.server.ca_pem + (smtp.ca_pem if smtp else ""))
        reading = ["--imap", url or account.url, "--ca-file", authorities, "--password-stdin", "--no-wait"]
        reading += ["--plain-text"] * plain
        sending = ["--smtp", smtp.url, "--send", "auto"] if smtp else ["--smtp", "none"]
        self.run("mailbox", "add", account.address, *reading, *sending, typed=account.password)

    def file_bytes(self):
        return sum(file.stat().st_size for file in self.home.glob("mailmcp.db*"))


class Replica:
    """One `mailmcp serve`, as a context manager. Watches its memory, with that of its child processes."""

    name = "mailmcp"
    program = MAILMCP

    def __init__(self, installation):
        self.installation = installation
        self.peak_bytes = self.resident_bytes = 0
        self.peak_proportional_bytes = 0  # a shared page is divided between the processes that have it
        self.handles = {}  # message number to its line in a listing
        self._connections = []

    async def __aenter__(self):
        [self.port] = free_ports(1)
        command = [*self.program, "serve", "--port", str(self.port)]
        with (self.installation.home / "log").open("a") as log:
            self.started = time.perf_counter()
            self.process = subprocess.Popen(
                command, env=self.installation.environment, stdout=log, stderr=log
            )
        threading.Thread(target=self._watch_memory, daemon=True).start()
        self.connection = await self.connect()
        return self

    async def __aexit__(self, *_):
        for connection in self._connections:
            connection.close()
        self.process.terminate()
        await asyncio.to_thread(self.process.wait)

    async def connect(self):
        headers = {"Authorization": f"Bearer {self.installation.token}", "MCP-Protocol-Version": VERSION}
        self._connections.append(await connect_when_up(self.process, self.port, headers))
        return self._connections[-1]

    async def call(self, tool, **arguments):
        return (await self.connection.call(tool, **arguments)).result

    def age(self):
        return time.perf_counter() - self.started

    async def synced(self, messages):
        """Returns the replica's age when all the mail became searchable."""
        while "incomplete" in await self.call("search_messages", limit=1):
            await asyncio.sleep(0.1)
        age = self.age()
        expect((await self.call("count_messages"))["total"] == messages, "the number of messages")
        return age

    async def learn_handles(self, numbers):
        for number in numbers:
            query = f"before:{date_of(number + 1):%Y-%m-%dT%H:%M:%SZ}"
            [self.handles[number]] = (await self.call("search_messages", query=query, limit=1))["messages"]

    def cpu_seconds(self):
        """Returns the CPU time of the server and its child processes, running or ended."""
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self._pids()]
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

    def own_peak_bytes(self):
        """Returns the peak resident size of the server, without its child processes."""
        return _status(self.process.pid)["VmHWM"]

    def _pids(self):
        pids = [self.process.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids += map(int, children.read_text().split())
        return pids

    def _watch_memory(self):
        proportional_at = 0
        while self.process.returncode is None:
            with contextlib.suppress(OSError, KeyError):
                # Between vfork and exec, a child shows its parent's memory as its own.
                pids = {_status(pid)["VmSize"]: pid for pid in reversed(self._pids())}.values()
                statuses = list(map(_status, pids))
                self.resident_bytes = together = sum(status["VmRSS"] for status in statuses)
                self.peak_bytes = max(self.peak_bytes, together, *(status["VmHWM"] for status in statuses))
                # This walks the page tables, which would slow the server, so it is read only at a new peak.
                if together > 1.005 * proportional_at:
                    shares = sum(_status(pid, "smaps_rollup")["Pss"] for pid in pids)
                    self.peak_proportional_bytes = max(self.peak_proportional_bytes, shares)
                    proportional_at = together
            time.sleep(0.05)

    # The calls that are timed. Each returns a reply, and the method after it says what the reply holds.

    def search(self, connection, word):
        return connection.call("search_messages", query=word)

    def list_inbox(self, connection):
        return self.search(connection, "in:inbox")

    def listed(self, result):
        return [number_of(message["date"]) for message in result["messages"]]

    def read(self, connection, number):
        return connection.call("read_message", message=self.handles[number]["message"])

    def shown(self, result):
        return number_of(result["date"]), result["text"]

    def read_thread(self, connection, number):
        return connection.call("read_thread", thread=self.handles[number]["thread"])

    def mark_read(self, connection, number):
        return connection.call("flag_messages", messages=[self.handles[number]["message"]], read=True)


def _status(pid, file="status"):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines if line.endswith(" kB")}
