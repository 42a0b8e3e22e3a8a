"""Signs a mailbox in at its provider, keeps its OAuth tokens fresh, and retries a refused login slowly."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TypeVar

from mailmcp import tasks
from mailmcp.errors import Problem, SignInRefused, Unavailable
from mailmcp.remote import graph, imap, public, smtp
from mailmcp.remote.imap import LoginRefused
from mailmcp.remote.providers import oauth
from mailmcp.remote.servers import Login, Protocol, Server
from mailmcp.settings import Settings
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials, MailboxConfig
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import checkpoints
from mailmcp.vault import Vault, WrongKey
from mailmcp.worker.leased_mailbox import LeasedMailbox

T = TypeVar("T")

EARLY_SECONDS = 300  # an access token with less than this left is replaced

# The refreshes under way in this process, by the refresh token that they spend and whether for Graph.
_refreshing: dict[tuple[str, bool], asyncio.Task[Credentials]] = {}

# Seconds before each retry. Proton Bridge refuses good logins while it starts, and Microsoft now and then.
PAUSES = (30.0, 300.0, 1800.0)


async def connect_imap(leased: LeasedMailbox) -> imap.Connection:
    return await signed_in(leased.installation, leased.mailbox, "imap", imap.connect)


@asynccontextmanager
async def connect_smtp(leased: LeasedMailbox, **limits: float) -> AsyncIterator[smtp.Session]:
    async with AsyncExitStack() as stack:

        async def attempt(server: Server, login: Login) -> smtp.Session:
            return await stack.enter_async_context(smtp.connect(server, login, **limits))

        yield await signed_in(leased.installation, leased.mailbox, "smtp", attempt)


@asynccontextmanager
async def connect_graph(leased: LeasedMailbox) -> AsyncIterator[graph.Session]:
    """Yield a session with Graph, which checks the token only when it is given the mail."""
    installation, mailbox = leased.installation, leased.mailbox
    try:
        earlier = await _stored(installation, mailbox)
        secret = await current(installation, mailbox, for_graph=True)
        try:
            yield graph.Session(mailbox.config.graph, mailbox.address, secret.graph_token, smtp.DATA_SECONDS)
        except graph.TokenRefused as error:
            if secret.graph_token != earlier.graph_token:
                raise
            # The next try gets a new token, and a refusal of that one stands.
            await _store(installation, mailbox, secret.refresh_token, {"graph_expires_at": 0})
            raise Unavailable(error.problem, "It is tried again with a new one.") from None
    except SignInRefused as error:
        raise SignInRefused(_with_remedy(mailbox, error)) from None


async def signed_in(
    installation: Installation,
    mailbox: Mailbox,
    protocol: Protocol,
    attempt: Callable[[Server, Login], Awaitable[T]],
) -> T:
    """Run `attempt` with the mailbox's login. A refused password is never tried again; a token, once.

    The text of a SignInRefused from here tells agent and owner what to do, and suits the mailbox's `problem`.
    """
    server = guarded_server(installation.settings, mailbox.config, protocol)
    try:
        login = await _login(installation, mailbox, protocol)
        try:
            return await attempt(server, login)
        except SignInRefused:
            if not login.access_token:
                raise
        return await attempt(
            server, await _login(installation, mailbox, protocol, refused=login.access_token)
        )
    except SignInRefused as error:
        kind = imap.LoginRefused if isinstance(error, imap.LoginRefused) else SignInRefused
        raise kind(_with_remedy(mailbox, error)) from None


def server_of(config: MailboxConfig, protocol: Protocol) -> Server:
    url = config.imap if protocol == "imap" else config.smtp
    return Server.parse(url, ca_pem=config.ca_pem, plain=config.plain_text)


def guarded_server(settings: Settings, config: MailboxConfig, protocol: Protocol) -> Server:
    """Return the server to connect to. One that was given on a page must be at a public address."""
    server = server_of(config, protocol)
    if server.host in config.public_hosts:
        return replace(server, permits=public.for_pages(settings).permits)
    return server


def login_of(config: MailboxConfig, secret: Credentials, protocol: Protocol) -> Login:
    user = (config.smtp_user if protocol == "smtp" else "") or config.user
    if protocol == "smtp" and secret.smtp_password:
        return Login(user, secret.smtp_password)
    return Login(user, access_token=secret.access_token) if config.oauth else Login(user, secret.password)


def app_of(config: MailboxConfig, client_secret: str) -> oauth.App:
    client = config.oauth
    assert client
    asks_smtp = bool(config.smtp or not config.graph)
    return oauth.App(
        client.provider,
        client.client_id,
        client_secret,
        client.tenant,
        client.base_url,
        asks_smtp,
        config.graph,
    )


async def refreshed(config: MailboxConfig, secret: Credentials, for_graph: bool) -> dict[str, object]:
    """Ask the provider for a new access token, and return the fields of `secret` that change."""
    app = app_of(config, secret.client_secret)
    tokens = await oauth.refresh(app, secret.refresh_token, for_graph=for_graph)
    if not for_graph:
        return vars(tokens)
    return {
        "graph_token": tokens.access_token,
        "graph_expires_at": tokens.expires_at,
        "refresh_token": tokens.refresh_token,
    }


def unseal(vault: Vault, mailbox: Mailbox) -> Credentials:
    return Credentials.model_validate_json(vault.unseal(mailbox.sealed))


async def current(
    installation: Installation, mailbox: Mailbox, refused: str = "", *, for_graph: bool = False
) -> Credentials:
    """Return the credentials, with an access token that is not about to expire and is not `refused`."""
    if not mailbox.config.oauth:
        try:
            return unseal(installation.vault, mailbox)
        except WrongKey:  # The key was rotated and retired since the worker read its `mailbox`.
            return await _stored(installation, mailbox)
    secret = await _stored(installation, mailbox)
    expires_at = secret.graph_expires_at if for_graph else secret.expires_at
    left = 0 if secret.access_token == refused else expires_at - time.time()
    if left > EARLY_SECONDS:
        return secret
    key = secret.refresh_token, for_graph
    if not (task := _refreshing.get(key)):
        task = _refreshing[key] = asyncio.create_task(_refresh(installation, mailbox, secret, for_graph))
        task.add_done_callback(lambda _: _refreshing.pop(key))
    try:
        # Once the provider has replaced the refresh token, the new one must be stored whoever still waits.
        return await tasks.result_of(task)
    except Unavailable:
        if left <= 0:
            raise
        return secret


async def _login(
    installation: Installation, mailbox: Mailbox, protocol: Protocol, refused: str = ""
) -> Login:
    return login_of(mailbox.config, await current(installation, mailbox, refused), protocol)


async def _stored(installation: Installation, mailbox: Mailbox) -> Credentials:
    """Read the credentials afresh, since tokens change while a worker holds its `mailbox`."""
    latest = await installation.db.read(mailboxes.get, mailbox.id)
    if latest is None or latest.config.oauth != mailbox.config.oauth:
        raise Unavailable("This mailbox has just been changed or removed. Try again shortly.")
    return unseal(installation.vault, latest)


async def _refresh(
    installation: Installation, mailbox: Mailbox, old: Credentials, for_graph: bool
) -> Credentials:
    try:
        tokens = await refreshed(mailbox.config, old, for_graph)
    except oauth.Denied:
        # Another process may have spent the same token first.
        if (latest := await _stored(installation, mailbox)).refresh_token != old.refresh_token:
            return latest
        raise
    await _store(installation, mailbox, old.refresh_token, tokens)
    return old.model_copy(update=tokens)


async def _store(installation: Installation, mailbox: Mailbox, spent: str, tokens: dict[str, object]) -> None:
    """Store new tokens, unless the owner has signed in again since `spent` was the refresh token."""
    vault = installation.vault

    def store(tx: Tx) -> None:
        latest = mailboxes.get(tx, mailbox.id, lock=True)
        if latest and (secret := unseal(vault, latest)).refresh_token == spent:
            mailboxes.reseal(tx, mailbox.id, vault.seal(secret.model_copy(update=tokens).model_dump_json()))

    # Not fenced by the lease: the next holder needs the new token too.
    await installation.db.write_durably(store)


def _with_remedy(mailbox: Mailbox, error: SignInRefused) -> Problem:
    google = mailbox.config.oauth and mailbox.config.oauth.provider == "google"
    weekly = google and isinstance(error, oauth.Denied) and error.code == "invalid_grant"
    testing = "Google ends a sign-in after 7 days while its OAuth app is in Testing: publish it."
    again = Problem(
        "Mail that is already mirrored can still be read.",
        owner="Sign in to it again on its page.",
        shell=f"Run `mailmcp mailbox set {mailbox.address} --sign-in` on the server.",
    )
    return Problem.of(error.problem, testing if weekly else "", again)


def record_refusal(tx: Tx, used: Mailbox, error: SignInRefused) -> bool:
    """Stores a refusal of `used`'s login. Returns whether it is to be tried again.

    The count is stored, so that restarts and other replicas add no attempts that could lock the account.
    """
    mailbox = mailboxes.get(tx, used.id, lock=True)
    # The owner may have given a new password while the old one was being refused.
    if mailbox is None or mailbox.revision != used.revision:
        return False
    has_worked = bool(checkpoints.of(tx, mailbox.id))
    if not (isinstance(error, LoginRefused) and has_worked and mailbox.refused_logins < len(PAUSES)):
        mailboxes.set_state(tx, mailbox.id, "needs_sign_in", error.problem)
        return False
    pause = PAUSES[mailbox.refused_logins]
    mailboxes.set_refused_logins(tx, mailbox.id, mailbox.refused_logins + 1, time.time() + pause)
    after = f"{pause:.0f} seconds" if pause < 120 else f"{pause / 60:.0f} minutes"
    retried = f"A login that has worked was refused, and is tried again after {after}. If that fails:"
    mailboxes.set_state(tx, mailbox.id, "unreachable", Problem.of(retried, error.problem))
    return True


async def wait_for_retry(leased: LeasedMailbox) -> bool:
    """Waits until the login may be tried. Returns whether it was refused the last time."""
    mailbox = await leased.db.read(mailboxes.get, leased.mailbox.id)
    if mailbox is None or mailbox.next_login is None:
        return False
    await asyncio.sleep(mailbox.next_login - time.time())
    return True


def forget_refusals(tx: Tx, mailbox_id: int) -> None:
    mailboxes.set_refused_logins(tx, mailbox_id, 0, None)
