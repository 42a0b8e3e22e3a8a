"""The whole product in this process, on real Dovecot and SMTP, driven by the official MCP client."""

import asyncio
import contextlib
import dataclasses
import socket
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from mailmcp.admin.owner import Owner
from mailmcp.app import Replica
from mailmcp.auth import tokens
from mailmcp.cli.running import served_at
from mailmcp.errors import StorageUnavailable
from mailmcp.mail.drafts import editing, sending
from mailmcp.outbox import states
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials, Identity, MailboxConfig
from mailmcp.store.accounts.people import Person
from mailmcp.store.auth.grants import SCOPES
from mailmcp.store.db import consistency
from mailmcp.store.outbox import drafts
from mailmcp.store.tables.core import FIRST_PERSON
from tests.waiting import eventually

VERSION = "2026-07-28"


class ToolError(Exception):
    pass


async def _draft_until(db, handle, done, seconds):
    """Waits for a draft to be `done`, and gives up without an error: a test may have cut off the server."""
    give_up = time.monotonic() + seconds
    while (draft := await db.read(drafts.get, handle)) and not done(draft) and time.monotonic() < give_up:
        await asyncio.sleep(0.01)


async def _copied(db, handle):
    await db.write(lambda tx: (draft := drafts.get(tx, handle)) and states.copy_now(tx, draft))
    await _draft_until(db, handle, lambda draft: not draft.copy_due, editing.COPY_SECONDS)


async def _filed(db, handle):
    await _draft_until(db, handle, lambda draft: not draft.unfiled or draft.problem, sending.OUTCOME_SECONDS)


# Most tests go on from a draft that has its copy in Drafts, and from a mail that is in Sent.
AFTERWARDS = {
    "create_draft": [_copied],
    "answer_invite": [_copied],
    "send_draft": [_filed],
    "unsubscribe": [_filed, _copied],
}


class Agent:
    """`await agent.search_messages(query="x")` gives the structured result, or raises ToolError."""

    def __init__(self, client, token):
        self.db = None  # With one, a call also waits for the work that it leaves to the worker.
        self.client = client
        self.token = token
        self.calls = 0

    async def call(self, tool, **arguments):
        self.calls += 1
        result = await self.client.call_tool(tool, arguments)
        if result.is_error:
            raise ToolError(result.content[0].text)
        if self.db and tool in AFTERWARDS and (handle := result.structured_content.get("draft")):
            with contextlib.suppress(StorageUnavailable):
                for wait in AFTERWARDS[tool]:
                    await wait(self.db, handle)
        return result.structured_content

    def __getattr__(self, tool):
        return lambda **arguments: self.call(tool, **arguments)

    async def search(self, query="", **arguments):
        return (await self.search_messages(query=query, **arguments))["messages"]

    async def find(self, query, **arguments):
        """The newest hit, once the mirror has one."""
        return (await eventually(lambda: self.search(query, **arguments)))[0]

    async def settled(self, draft, *states):
        """The draft, once it is in one of these states."""

        async def reached():
            found = await self.get_draft(draft=draft)
            return found if found["state"] in states else None

        return await eventually(reached)


class Clients:
    """Opens MCP clients, each in a task of its own: a fixture starts and ends in different tasks."""

    def __init__(self):
        self._done = asyncio.Event()
        self._tasks = []

    async def open(self, url, token, **options):
        opened = asyncio.get_running_loop().create_future()

        async def hold():
            async with Client(url, auth=BearerAuth(token), **options) as client:
                opened.set_result(client)
                await self._done.wait()

        self._tasks.append(asyncio.create_task(hold()))
        await asyncio.wait([opened, self._tasks[-1]], return_when=asyncio.FIRST_COMPLETED)
        return Agent(opened.result() if opened.done() else self._tasks[-1].result(), token)

    async def close(self):
        self._done.set()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def proven(owner):
    """The owner as they are once they have given their password."""

    async def given(act, by_session):
        pass

    return dataclasses.replace(owner, ask=given)


def first_owner(installation):
    return proven(Owner(installation, Person(FIRST_PERSON, "owner")))


async def add_mailbox(installation, account, smtp, person_id=FIRST_PERSON, **config):
    """Stores a mailbox as `mailmcp mailbox add` would. Its own address is `account.address`."""
    defaults = {
        "identities": [Identity(address=account.address, name="Me")],
        "imap": account.url,
        "user": account.address,
        "smtp": smtp.url,
        "ca_pem": account.server.ca_pem + smtp.ca_pem,
        "send": "auto",
        "seen_filing": {smtp.url: False},  # as after its first mail
    }
    sealed = installation.vault.seal(
        Credentials(password=account.password, smtp_password=smtp.password).model_dump_json()
    )
    return await installation.db.write(
        mailboxes.add, account.address, MailboxConfig(**defaults | config), sealed, person_id
    )


async def synced(installation, mailbox):
    async def ready():
        now = await installation.db.read(mailboxes.get, mailbox.id)
        return now if now.synced else None

    return await eventually(ready, 150)


def request(method, params=None, token=None, id=1):
    """The `json` and `headers` of a well-formed 2026-07-28 request, as keywords for an HTTP client."""
    params = params or {}
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": method,
    }
    if name := params.get("name") or params.get("uri"):
        headers["Mcp-Name"] = name
    if token:
        headers["Authorization"] = f"Bearer {token}"
    body = {"jsonrpc": "2.0", "id": id, "method": method, "params": {"_meta": meta, **params}}
    return {"json": body, "headers": headers}


class World:
    def __init__(self, installation, account, smtp):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.installation = dataclasses.replace(
            installation, settings=served_at(installation.settings, self._listener)
        )
        self.db = installation.db
        self.account = account
        self.smtp = smtp
        self.url = self.installation.settings.public_url
        self.http = httpx2.AsyncClient(base_url=self.url, timeout=60, trust_env=False)
        self._clients = Clients()
        self._tokens = 0

    @property
    def owner(self):
        """The first person, for the functions of `admin/`."""
        return first_owner(self.installation)

    def start(self, replica=Replica):
        self.replica = replica(self.installation)
        self._serving = asyncio.create_task(self.replica.serve(self._listener))

    async def stop(self):
        self.replica.drain()
        await self._serving

    @contextlib.asynccontextmanager
    async def stopped(self):
        """No replica runs inside. Then a new one has the same port and database, and open clients go on."""
        listener = self._listener.dup()
        await self.stop()
        try:
            yield
        finally:
            self._listener = listener
            self.installation = dataclasses.replace(self.installation, draining=asyncio.Event())
            self.start()

    async def restart(self):
        async with self.stopped():
            pass

    async def connect(self, account=None, **config):
        """Adds a mailbox (`send` is "auto" unless given), and waits for its first sync."""
        return await synced(
            self.installation,
            await add_mailbox(self.installation, account or self.account, self.smtp, **config),
        )

    async def token(self, scopes=SCOPES, mailboxes=None, folders=None, seconds=None, person_id=FIRST_PERSON):
        self._tokens += 1
        ids = mailboxes and [mailbox.id for mailbox in mailboxes]
        return await tokens.create(
            self.installation, f"agent {self._tokens}", scopes, ids, folders, seconds, person_id
        )

    async def agent(self, scopes=SCOPES, mailboxes=None, folders=None, token=None, **client_options):
        token = token or await self.token(scopes, mailboxes, folders)
        agent = await self._clients.open(f"{self.url}/mcp", token, **client_options)
        agent.db = self.db
        return agent

    async def post(self, method, params=None, token=None):
        return await self.http.post("/mcp", **request(method, params, token))

    @contextlib.asynccontextmanager
    async def running(self, replica=Replica):
        self.start(replica)
        try:
            yield self
        finally:
            await self._clients.close()
            await self.http.aclose()
            await self.stop()


@pytest.fixture
async def world(installation, account, smtp):
    """Fill `world.account`, then `await world.connect()`, then `agent = await world.agent()`."""
    async with World(installation, account, smtp).running() as world:
        yield world
    assert await installation.db.read(consistency.check) == []
