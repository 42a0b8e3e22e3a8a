"""Real `mailmcp serve` processes behind real Caddy and nginx, which run the files that we ship.

Starting and stopping block, and need no event loop, so that the tests of a module can share a cluster.
"""

import asyncio
import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import trustme

from mailmcp.auth import tokens
from mailmcp.settings import Settings
from mailmcp.store.installation import open_installation
from tests.command import run_command
from tests.waiting import eventually
from tests.world import request

ROOT = Path(__file__).parent.parent

CADDY_OPTIONS = """{
	admin off
	auto_https off
	ocsp_stapling off
	default_bind 127.0.0.1
}
"""


class Process:
    """A server that keeps its port and its log across restarts."""

    def __init__(self, folder, name):
        self.name = name
        self.log_file = folder / f"{name}.log"
        self.process = None
        # Bound but not listening: nobody else is given the port, and connections to it are refused.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return self.log_file.read_text()

    def spawn(self, command, environment):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MAILMCP_")}
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=inherited | environment, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_healthy(self, verify=False):
        give_up = time.monotonic() + 120
        with httpx2.Client(verify=verify, trust_env=False, timeout=30) as http:
            while self.running and time.monotonic() < give_up:
                with contextlib.suppress(httpx2.TransportError):
                    if http.get(f"{self.url}/healthz").status_code == 200:
                        return
                time.sleep(0.05)
        raise AssertionError(f"{self.name} is not healthy:\n{self.log}")

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        return self.process.wait(100)

    def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def close(self):
        self.kill()
        self.reservation.close()


class Replica(Process):
    def __init__(self, folder, name, environment, workers=1):
        super().__init__(folder, name)
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = environment
        self.workers = workers

    def start(self):
        arguments = ["serve", "--port", str(self.port), "--workers", str(self.workers)]
        self.spawn([sys.executable, "-m", "mailmcp", *arguments], self.environment)

    def restart(self):
        assert not self.running or self.stop() == 0, self.log
        self.start()


class Proxy(Process):
    """Caddy or nginx, on the file that we ship.

    Only addresses, certificates, the places of nginx's own files and Caddy's `lb_try_duration` differ.
    """

    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.folder = folder
        self.url = f"https://localhost:{self.port}"
        self.holds_calls = False  # True keeps the shipped time for which Caddy waits for a replica

    def start(self, replicas, certificate):
        addresses = [f"127.0.0.1:{replica.port}" for replica in replicas]
        (self._start_caddy if self.name == "caddy" else self._start_nginx)(addresses, certificate)

    def _start_caddy(self, addresses, certificate):
        shipped = (ROOT / "Caddyfile").read_text()
        if not self.holds_calls:
            shipped = _replaced(shipped, {r"lb_try_duration \w+": "lb_try_duration 3s"})
        config = self.folder / "Caddyfile"
        config.write_text(
            CADDY_OPTIONS
            + _replaced(shipped, {r"(?m)^\{\$MAILMCP_HOST.*": rf"\g<0>\n\ttls {certificate} {certificate}"})
        )
        variables = {"MAILMCP_HOST": f"localhost:{self.port}", "MAILMCP_REPLICAS": " ".join(addresses)}
        homes = dict.fromkeys(["XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(self.folder))
        self.spawn(["caddy", "run", "--config", config], variables | homes)

    def _start_nginx(self, addresses, certificate):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        upstreams = iter(addresses)
        changes = {
            r"server 127.0.0.1:808\d(.*)": lambda line: (
                f"server {address}{line[1]}" if (address := next(upstreams, None)) else ""
            ),
            r"listen \[::\].*": "",
            r"listen 80;": f"listen unix:{self.folder}/http.sock;",
            r"listen 443": f"listen 127.0.0.1:{self.port}",
            r"/etc/letsencrypt/.*\.pem": str(certificate),
            r"mail\.example\.com": "localhost",
            r"/run/nginx.pid": f"{self.folder}/nginx.pid",
            r"/var/log/nginx/error.log": "stderr",
            r"(?m)^http \{": "http {" + "".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds),
        }
        config = self.folder / "nginx.conf"
        config.write_text(_replaced((ROOT / "nginx.conf").read_text(), changes))
        (self.folder / "http.sock").unlink(missing_ok=True)
        self.spawn([shutil.which("nginx") or "/usr/sbin/nginx", "-c", config, "-g", "daemon off;"], {})


def _replaced(text, changes):
    for pattern, replacement in changes.items():
        text, count = re.subn(pattern, replacement, text)
        assert count, f"the shipped file no longer has {pattern}"
    return text


class Cluster:
    """Replicas behind proxies, as a context manager.

    Without `database_url` it runs on SQLite; `variables` are further settings.
    The first of `proxies` has the public URL, `url`. Clients trust it through `tls` or `ca_file`.
    """

    def __init__(self, database_url="", proxies=("caddy",), replicas=4, workers=1, **variables):
        # Not under pytest's folder, which nginx's unprivileged workers cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="mailmcp-cluster-"))
        self.folder.chmod(0o755)
        ca = trustme.CA()
        self.ca_file, self._certificate = self.folder / "ca.pem", self.folder / "server.pem"
        ca.cert_pem.write_to_path(self.ca_file)
        ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(self._certificate)
        self.tls = ssl.create_default_context(cafile=self.ca_file)

        self.proxies = {name: Proxy(self.folder, name) for name in proxies}
        self.url = self.proxies[proxies[0]].url if proxies else ""
        self.environment = {
            "MAILMCP_HOME": str(self.folder / "home"),
            "MAILMCP_DATABASE_URL": database_url,
            "MAILMCP_PUBLIC_URL": self.url,
            **variables,
        }
        self.replicas = [
            Replica(self.folder, f"replica{number}", self.environment, workers) for number in range(replicas)
        ]

    def __enter__(self):
        try:
            self.heal()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in [*self.proxies.values(), *self.replicas]:
            process.close()
        shutil.rmtree(self.folder)

    def heal(self):
        """Starts, all at once, whatever is not running, and waits until everything answers."""
        for replica in self.replicas:
            if replica.running:
                replica.signal(signal.SIGCONT)
            else:
                replica.start()
        for replica in self.replicas:
            replica.wait_until_healthy()
        for proxy in self.proxies.values():
            if not proxy.running:
                proxy.start(self.replicas, self._certificate)
            proxy.wait_until_healthy(self.tls)

    def installation(self):
        """`async with cluster.installation() as installation` opens the same installation in this process."""
        fields = {name.removeprefix("MAILMCP_").lower(): value for name, value in self.environment.items()}
        return open_installation(Settings(**fields))

    def http(self, **options):
        defaults = {"base_url": self.url, "verify": self.tls, "trust_env": False, "timeout": 90}
        return httpx2.AsyncClient(**defaults | options)

    async def command(self, *arguments, stdin="", status=0):
        """Runs `mailmcp` with the cluster's settings."""
        return await asyncio.to_thread(run_command, arguments, os.environ | self.environment, stdin, status)


class BareAgent:
    """Calls over plain HTTP, at any replica or proxy. Unlike a client library, it repeats nothing."""

    def __init__(self, http, name, token):
        self.http = http
        self.name = name
        self.token = token
        self.calls = 0

    @classmethod
    async def of(cls, installation, http, **access):
        name = f"agent {secrets.token_hex(3)}"
        return cls(http, name, await tokens.create(installation, name, **access))

    async def post(self, at, tool, **arguments):
        self.calls += 1
        call = request("tools/call", {"name": tool, "arguments": arguments}, self.token)
        return await self.http.post(f"{at.url}/mcp", **call)

    async def call(self, at, tool, **arguments):
        response = await self.post(at, tool, **arguments)
        assert response.status_code == 200, response.text
        result = response.json()["result"]
        assert not result.get("isError"), result["content"][0]["text"]
        return result["structuredContent"]

    async def search(self, at, query):
        return (await self.call(at, "search_messages", query=query))["messages"]

    async def draft(self, at, mailbox, body="Soon."):
        """The arguments that send a new draft."""
        fields = {"to": ["ann@example.org"], "subject": "Plans", "body": body}
        made = await self.call(at, "create_draft", mailbox=mailbox.handle, **fields)
        return {"draft": made["draft"], "revision": made["revision"]}

    async def reaches(self, at, draft, state):
        async def reached():
            return (await self.call(at, "get_draft", draft=draft["draft"]))["state"] == state

        await eventually(reached)

    @contextlib.asynccontextmanager
    async def listening(self, places, uri):
        """An acknowledged stream at each place. `await anext(stream)` gives its next message."""
        call = request(
            "subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}}, self.token
        )
        async with contextlib.AsyncExitStack() as stack:
            streams = []
            for at in places:
                response = await stack.enter_async_context(self.http.stream("POST", f"{at.url}/mcp", **call))
                streams.append(await stack.enter_async_context(contextlib.aclosing(_messages(response))))
                assert (await anext(streams[-1]))["params"]["notifications"]["resourceSubscriptions"] == [uri]
            yield streams


async def _messages(response):
    async for line in response.aiter_lines():
        if line.startswith("data:"):
            yield json.loads(line.removeprefix("data:"))
