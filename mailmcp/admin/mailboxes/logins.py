"""The secrets that an owner gives for a mailbox, and trying them at the provider."""

from typing import Any

from mailmcp.admin.mailboxes.choices import checked_password, folder_names
from mailmcp.errors import MailError, SignInRefused
from mailmcp.remote import imap, smtp
from mailmcp.remote.providers import oauth, presets
from mailmcp.store.accounts.config import Credentials, MailboxConfig
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.installation import Installation
from mailmcp.worker.credentials import login_of, server_of, unseal

Secrets = dict[str, Any]  # the fields of `Credentials` that change

NO_TOKENS = {"client_secret": "", "access_token": "", "refresh_token": "", "expires_at": 0}


def with_password(config: MailboxConfig, password: str) -> Secrets:
    if (preset := presets.for_server(server_of(config, "imap"))) and preset.oauth == "google":
        password = "".join(password.split())  # Google shows an app password with no-break spaces in it
    return {"password": checked_password(password)} | NO_TOKENS


def with_tokens(client_secret: str, tokens: oauth.Tokens) -> Secrets:
    return {"password": "", "client_secret": client_secret} | vars(tokens)


def stored(installation: Installation, mailbox: Mailbox, config: MailboxConfig) -> Credentials:
    """Return the mailbox's secrets that still hold under `config`."""
    secret = unseal(installation.vault, mailbox)
    if config.oauth != mailbox.config.oauth:
        return secret.model_copy(update={"client_secret": ""})  # it belongs to the other client
    return secret


async def try_logins(config: MailboxConfig, secret: Credentials, *, check_folders: bool) -> MailboxConfig:
    """Try both logins, and add what only the servers know: the folders' names and the size limit."""
    try:
        folders = await imap.check_login(server_of(config, "imap"), login_of(config, secret, "imap"))
    except SignInRefused as error:
        raise SignInRefused(f"{error} Nothing was saved.") from None
    learnt: dict[str, Any] = {}
    if check_folders:
        learnt["exclude_folders"] = folder_names(config.exclude_folders, folders)
    if config.smtp and not config.read_only:
        try:
            limit = await smtp.check(server_of(config, "smtp"), login_of(config, secret, "smtp"))
        except MailError as error:
            hint = "IMAP works, so --smtp none would connect the mailbox without sending."
            raise type(error)(f"{error} Nothing was saved. {hint}") from None
        learnt["max_mail_bytes"] = limit or 0
    return config.model_copy(update=learnt)
