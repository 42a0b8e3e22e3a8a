"""What mailmcp is measured against: PyPI's mcp-email-server, and notmuch."""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.client import connect_when_up
from tests.bench.mail import expect, number_of
from tests.servers.dovecot import free_ports

PEER = "mcp-email-server==1.13.3"
PEER_PROTOCOL = "2025-11-25"


def install_peer(venv):
    if not (venv / "bin/mcp-email-server").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-qq", PEER], check=True)
    return venv / "bin/mcp-email-server"


class Peer:
    """Has the same methods for timed calls as `ours.Replica`."""

    name = "peer"

    def __init__(self, program, folder, account, imap_port):
        self._program, self._home = program, Path(tempfile.mkdtemp(dir=folder))
        self._connections = []
        settings = {
            "CONFIG_PATH": self._home / "config.toml",
            "ACCOUNT_NAME": "bench",
            "EMAIL_ADDRESS": account.address,
            "PASSWORD": account.password,
            "IMAP_HOST": "127.0.0.1",
            "IMAP_PORT": imap_port,
            "IMAP_SSL": "true",
            # Both of these make it faster than it is by default. Without the first it lists 10,000 at most.
            "METADATA_SNAPSHOT_ROWS": 100_000,
            "LOG_LEVEL": "WARNING",
        }
        self._environment = {f"MCP_EMAIL_SERVER_{name}": str(value) for name, value in settings.items()}
        self._environment |= {"HOME": str(self._home), "SSL_CERT_FILE": str(account.ca_file)}

    async def __aenter__(self):
        [self.port] = free_ports(1)
        command = [self._program, "streamable-http", "--host", "127.0.0.1", "--port", str(self.port)]
        with (self._home / "log").open("a") as log:
            self.process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)
        return self

    async def __aexit__(self, *_):
        for connection in self._connections:
            connection.close()
        self.process.kill()
        await asyncio.to_thread(self.process.wait)

    async def connect(self):
        connection = await connect_when_up(self.process, self.port, {})
        self._connections.append(connection)
        hello = {"protocolVersion": PEER_PROTOCOL, "capabilities": {}}
        reply = await connection.ask("initialize", hello | {"clientInfo": {"name": "bench", "version": "1"}})
        connection.headers["Mcp-Session-Id"] = re.search(r"mcp-session-id: (\S+)", reply.head)[1]
        connection.headers["MCP-Protocol-Version"] = PEER_PROTOCOL
        await connection.ask("notifications/initialized", {}, id=None)
        return connection

    def search(self, connection, word):
        return connection.call("list_emails_metadata", account_name="bench", page_size=20, body=word or None)

    def list_inbox(self, connection):
        return connection.call("list_emails_metadata", account_name="bench", page_size=20, mailbox="INBOX")

    def listed(self, result):
        return [number_of(message["date"]) for message in result["emails"]]

    def read(self, connection, number):
        return connection.call("get_emails_content", account_name="bench", email_ids=[str(number + 1)])

    def shown(self, result):
        [message] = result["emails"]
        return number_of(message["date"]), message["body"]

    def mark_read(self, connection, number):
        return connection.call("mark_emails_as_read", account_name="bench", email_ids=[str(number + 1)])


def notmuch_new(folder, inbox):
    """Returns the seconds that it takes to index the Maildir, and the bytes of its index."""
    home = Path(tempfile.mkdtemp(dir=folder))
    (home / "index").mkdir()
    (home / "config").write_text(
        f"[database]\npath={home}/index\nmail_root={inbox.maildir}\n[new]\nignore=/dovecot.*/\n"
        "[maildir]\nsynchronize_flags=false\n"
    )
    environment = os.environ | {"NOTMUCH_CONFIG": str(home / "config")}

    def notmuch(*arguments):
        return subprocess.run(
            ["notmuch", *arguments], env=environment, capture_output=True, check=True
        ).stdout

    began = time.perf_counter()
    notmuch("new", "--quiet")
    seconds = time.perf_counter() - began
    expect(int(notmuch("count", "--output=files", "*")) == inbox.size, "the number that notmuch indexed")
    return seconds, sum(file.stat().st_size for file in (home / "index").rglob("*") if file.is_file())
