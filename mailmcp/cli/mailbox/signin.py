"""Gets a password or tokens from the owner, and tries them before anything is saved."""

import asyncio
import getpass
import re
import sys
from contextlib import suppress
from typing import Any

from mailmcp.cli.mailbox import choices
from mailmcp.cli.mailbox.options import Options
from mailmcp.cli.terminal import can_ask, prompt, say, warn
from mailmcp.errors import Invalid, MailError, SignInRefused
from mailmcp.remote import imap, smtp
from mailmcp.remote.providers import oauth, presets
from mailmcp.store.accounts.config import Credentials, MailboxConfig, OAuthClient
from mailmcp.worker.credentials import app_of, login_of, server_of

LONGEST_PASSWORD = 4096
NO_TOKENS = {"client_secret": "", "access_token": "", "refresh_token": "", "expires_at": 0}
REGISTER = {
    "google": "At https://console.cloud.google.com/auth/clients make a client of the type Desktop app",
    "microsoft": "At https://entra.microsoft.com register an app that allows public client flows",
}

Secrets = dict[str, Any]  # the fields of `Credentials` that change


def with_client_id(config: MailboxConfig) -> MailboxConfig:
    if not (client := config.oauth) or client.client_id:
        return config
    need = f"{client.provider.title()} needs an OAuth client of your own. {REGISTER[client.provider]}"
    if not can_ask():
        raise Invalid(f"{need}, and give its id as --client-id. docs/providers.md has the steps.")
    say(f"{need}. docs/providers.md has the steps.")
    client = client.model_copy(update={"client_id": prompt("Client id: ").strip()})
    return with_client_id(config.model_copy(update={"oauth": client}))


async def ask(config: MailboxConfig, options: Options, old: Credentials) -> Secrets:
    """The mailbox's main login. A password that is stored already need not be typed again."""
    if config.oauth:
        return {"password": ""} | await _ask_provider(config.oauth, config.user, options, old)
    if not (options.password_stdin or can_ask() or old.password):
        raise Invalid("No password was given. Run this in a terminal, or pipe it in with --password-stdin.")
    hint = " (Enter keeps the stored one)" if old.password else ""
    password = _password(f"Password for {config.user}{hint}: ", options.password_stdin) or old.password
    if not password:
        raise Invalid("The password is empty. Run the command again and give one.")
    if (preset := presets.for_server(server_of(config, "imap"))) and preset.oauth == "google":
        password = "".join(password.split())  # Google shows an app password with no-break spaces in it
    return {"password": password} | NO_TOKENS


def ask_for_smtp(config: MailboxConfig, options: Options, old: Credentials) -> Secrets:
    if not (options.smtp_password_stdin or options.smtp_user or old.smtp_password):
        return {}
    if options.smtp_user is not None and not config.smtp_user and not options.smtp_password_stdin:
        return {"smtp_password": ""}
    hint = "keeps the stored one" if old.smtp_password else "for the same as IMAP's"
    password = _password(f"SMTP password (Enter {hint}): ", options.smtp_password_stdin)
    return {"smtp_password": password} if password else {}


async def tried(config: MailboxConfig, secret: Credentials, options: Options) -> MailboxConfig:
    """Try both logins, and add what only the servers know: the folders' names and the size limit."""
    server = server_of(config, "imap")
    try:
        folders = await imap.check_login(server, login_of(config, secret, "imap"))
    except SignInRefused as error:
        raise SignInRefused(f"{error} Nothing was saved.") from None
    learnt: dict[str, Any] = {}
    if choices.names_folders(options):
        learnt["exclude_folders"] = choices.folder_names(config.exclude_folders, folders)
    if config.smtp and not config.read_only:
        try:
            limit = await smtp.check(server_of(config, "smtp"), login_of(config, secret, "smtp"))
        except MailError as error:
            hint = "IMAP works, so --smtp none would connect the mailbox without sending."
            raise type(error)(f"{error} Nothing was saved. {hint}") from None
        learnt["max_mail_bytes"] = limit or 0
    return config.model_copy(update=learnt)


def _password(question: str, from_stdin: bool) -> str:
    if can_ask():
        password = prompt(question, getpass.getpass)
    elif from_stdin:
        line = sys.stdin.buffer.readline(4 * LONGEST_PASSWORD)
        if not (password := line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")):
            raise Invalid("Standard input has no password. Pipe in one line for each --...-stdin flag.")
    else:
        return ""
    if len(password) > LONGEST_PASSWORD or re.search("[\x00-\x1f\x7f\ud800-\udfff]", password):
        raise Invalid(f"A password is one line of UTF-8 text, of at most {LONGEST_PASSWORD} characters.")
    return password


async def _ask_provider(client: OAuthClient, user: str, options: Options, old: Credentials) -> Secrets:
    client_secret = old.client_secret if options.client_secret is None else options.client_secret.strip()
    if client.provider == "google" and not client_secret:
        client_secret = _password("Client secret: ", from_stdin=False).strip()
        if not client_secret:
            raise Invalid("Google needs the OAuth client's secret too. Give it as --client-secret.")
    app = app_of(client, Credentials(client_secret=client_secret))

    def show(page: str, code: str) -> None:
        say(f"\nOn any device, open {page} and type the code {code}\nSign in as {user}. Waiting...")

    try:
        if client.provider == "microsoft":
            tokens = await oauth.sign_in_by_device_code(app, show)
        else:
            tokens = await _by_redirect(app, user)
    except SignInRefused as error:
        raise SignInRefused(f"{error} Check the client against docs/providers.md, and try again.") from None
    return {"client_secret": client_secret} | vars(tokens)


async def _by_redirect(app: oauth.App, user: str) -> oauth.Tokens:
    redirect, loop = oauth.Redirect(app, user), asyncio.get_running_loop()

    def pasted() -> None:
        if not (line := sys.stdin.buffer.readline().decode(errors="replace")):
            loop.remove_reader(sys.stdin)
        elif line.strip():
            try:
                redirect.receive(line)
            except Invalid as error:
                warn(str(error))

    async with redirect.listening() as page:
        say(f"\nOpen this page and sign in as {user}:\n\n{page}\n")
        say("A browser on another machine ends at a page that does not load. Paste that page's address here.")
        with suppress(PermissionError):  # standard input is a file, which cannot be watched
            loop.add_reader(sys.stdin, pasted)
        try:
            return await redirect.tokens()
        finally:
            loop.remove_reader(sys.stdin)
