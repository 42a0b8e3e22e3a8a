"""Signs a mailbox in at its provider, and keeps its OAuth tokens fresh."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from mailmcp.errors import SignInRefused, Unavailable
from mailmcp.remote import imap, smtp
from mailmcp.remote.providers import oauth
from mailmcp.remote.servers import Login, Protocol, Server
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials, MailboxConfig, OAuthClient
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.installation import Installation
from mailmcp.vault import Vault
from mailmcp.worker.leased_mailbox import LeasedMailbox

T = TypeVar("T")

EARLY_SECONDS = 300  # an access token with less than this left is replaced

# The refreshes under way in this process, by the refresh token that they spend.
_refreshing: dict[str, asyncio.Task[Credentials]] = {}


async def connect_imap(leased: LeasedMailbox) -> imap.Connection:
    return await signed_in(leased.installation, leased.mailbox, "imap", imap.connect)


@asynccontextmanager
async def connect_smtp(leased: LeasedMailbox, **limits: float) -> AsyncIterator[smtp.Session]:
    async with AsyncExitStack() as stack:

        async def attempt(server: Server, login: Login) -> smtp.Session:
            return await stack.enter_async_context(smtp.connect(server, login, **limits))

        yield await signed_in(leased.installation, leased.mailbox, "smtp", attempt)


async def signed_in(
    installation: Installation,
    mailbox: Mailbox,
    protocol: Protocol,
    attempt: Callable[[Server, Login], Awaitable[T]],
) -> T:
    """Run `attempt` with the mailbox's login. A refused password is never tried again; a token, once.

    The text of a SignInRefused from here tells agent and owner what to do, and suits the mailbox's `problem`.
    """
    server = server_of(mailbox.config, protocol)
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
        raise SignInRefused(f"{error} {_remedy(mailbox, error)}") from None


def server_of(config: MailboxConfig, protocol: Protocol) -> Server:
    url = config.imap if protocol == "imap" else config.smtp
    return Server.parse(url, ca_pem=config.ca_pem, plain=config.plain_text)


def login_of(config: MailboxConfig, secret: Credentials, protocol: Protocol) -> Login:
    user = (config.smtp_user if protocol == "smtp" else "") or config.user
    if protocol == "smtp" and secret.smtp_password:
        return Login(user, secret.smtp_password)
    return Login(user, access_token=secret.access_token) if config.oauth else Login(user, secret.password)


def app_of(client: OAuthClient, secret: Credentials) -> oauth.App:
    return oauth.App(client.provider, client.client_id, secret.client_secret, client.tenant, client.base_url)


def unseal(vault: Vault, mailbox: Mailbox) -> Credentials:
    return Credentials.model_validate_json(vault.unseal(mailbox.sealed))


async def current(installation: Installation, mailbox: Mailbox, refused: str = "") -> Credentials:
    """The mailbox's credentials, with an access token that is not about to expire and is not `refused`."""
    if not (client := mailbox.config.oauth):
        return unseal(installation.vault, mailbox)
    secret = await _stored(installation, mailbox)
    left = 0 if secret.access_token == refused else secret.expires_at - time.time()
    if left > EARLY_SECONDS:
        return secret
    if not (task := _refreshing.get(secret.refresh_token)):
        task = asyncio.create_task(_refresh(installation, mailbox, app_of(client, secret), secret))
        _refreshing[secret.refresh_token] = task
        task.add_done_callback(lambda _: _refreshing.pop(secret.refresh_token))
    try:
        # Once the provider has replaced the refresh token, the new one must be stored whoever still waits.
        return await asyncio.shield(task)
    except Unavailable:
        if left <= 0:
            raise
        return secret


async def _login(
    installation: Installation, mailbox: Mailbox, protocol: Protocol, refused: str = ""
) -> Login:
    return login_of(mailbox.config, await current(installation, mailbox, refused), protocol)


async def _stored(installation: Installation, mailbox: Mailbox) -> Credentials:
    """Tokens change without a new shift, so `mailbox.sealed` may be out of date."""
    latest = await installation.db.read(mailboxes.get, mailbox.id)
    if latest is None or latest.config.oauth != mailbox.config.oauth:
        raise Unavailable("The owner has just changed or removed this mailbox. Try again shortly.")
    return unseal(installation.vault, latest)


async def _refresh(
    installation: Installation, mailbox: Mailbox, app: oauth.App, old: Credentials
) -> Credentials:
    try:
        tokens = await oauth.refresh(app, old.refresh_token)
    except oauth.Denied:
        # Another process may have spent the same token first.
        if (latest := await _stored(installation, mailbox)).refresh_token != old.refresh_token:
            return latest
        raise
    # Not fenced by the lease: the next holder needs the new token too.
    await installation.db.write_durably(
        _store_tokens, installation.vault, mailbox.id, old.refresh_token, tokens
    )
    return old.model_copy(update=vars(tokens))


def _store_tokens(tx: Tx, vault: Vault, mailbox_id: int, spent: str, tokens: oauth.Tokens) -> None:
    mailbox = mailboxes.get(tx, mailbox_id, lock=True)
    # If the owner signed in again meanwhile, that sign-in stands.
    if mailbox and (secret := unseal(vault, mailbox)).refresh_token == spent:
        mailboxes.reseal(tx, mailbox_id, vault.seal(secret.model_copy(update=vars(tokens)).model_dump_json()))


def _remedy(mailbox: Mailbox, error: SignInRefused) -> str:
    google = mailbox.config.oauth and mailbox.config.oauth.provider == "google"
    weekly = google and isinstance(error, oauth.Denied) and error.code == "invalid_grant"
    cause = (
        "Google ends a sign-in after 7 days while its OAuth app is in Testing: publish it. " if weekly else ""
    )
    return (
        f"{cause}The owner must run `mailmcp mailbox set {mailbox.address} --sign-in` on the server. "
        "Mail that is already mirrored can still be read."
    )
