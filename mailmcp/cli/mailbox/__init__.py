"""`mailmcp mailbox`: connect, list, change and remove mail accounts."""

from typing import Annotated

import typer

from mailmcp.cli.installation import find_mailbox, with_installation
from mailmcp.cli.mailbox import choices, report, signin
from mailmcp.cli.mailbox.first_sync import show_first_sync
from mailmcp.cli.mailbox.options import Options, with_options
from mailmcp.cli.terminal import AsJson, can_ask, confirm, print_json, say
from mailmcp.errors import Conflict, Invalid
from mailmcp.mime.message.content import Address
from mailmcp.remote.providers import presets
from mailmcp.remote.providers.discovery import Found, discover
from mailmcp.remote.servers import Server
from mailmcp.store.accounts import mailboxes, removal
from mailmcp.store.accounts.config import Credentials, Identity, MailboxConfig, OAuthClient
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import checkpoints
from mailmcp.worker import credentials
from mailmcp.worker.imap.folder_state import DOUBTED

command = typer.Typer()

Which = Annotated[str, typer.Argument(metavar="MAILBOX", help="Its address or name.")]

# A change to any of these is tried at the provider before it is saved.
CONNECTION = {"imap", "smtp", "user", "smtp_user", "oauth", "ca_pem", "plain_text"}


@command.command()
@with_options
@with_installation
async def add(
    installation: Installation,
    address: Annotated[str, typer.Argument(help="ann@example.com, or 'Ann Lee <ann@example.com>'.")],
    options: Options,
    wait: Annotated[
        bool | None, typer.Option(help="Show the first sync until it is done, as in a terminal.")
    ] = None,
) -> None:
    """Connect a mail account. Nothing is saved unless its logins work."""
    own = choices.one_address(address)
    others = await installation.db.read(mailboxes.every)
    if any(other.address == own.address.lower() for other in others):
        raise Conflict(f"{own.address} is already connected. Change it with `mailmcp mailbox set`.")
    found = await _servers(own.address, options)
    config = choices.apply(_defaults(own, found, options), options, installation.settings.zone)
    _check_name(config, others)

    say(f"The servers, from {found.source}:")
    report.print_servers(config)
    if found.doubtful:
        _agree_to_servers(config)
    if (preset := found.preset) and not (config.oauth and preset.passwords):
        say(f"{preset.name}: {preset.advice}")
    config = signin.with_client_id(config)
    given = await signin.ask(config, options, Credentials())
    secret = Credentials(**given, **signin.ask_for_smtp(config, options, Credentials()))
    config = await signin.tried(config, secret, options)

    mailbox = await installation.db.write_durably(
        _add, own.address, config, installation.vault.seal(secret.model_dump_json())
    )
    say(f"Connected {mailbox.address}. {report.sending(config)}")
    await show_first_sync(installation, mailbox, wait=can_ask() if wait is None else wait)


@command.command("list")
@with_installation
async def list_mailboxes(installation: Installation, as_json: AsJson = False) -> None:
    """List the mailboxes, with their state and how far the mirror is."""
    statuses = await installation.db.read(report.statuses)
    if as_json:
        print_json([report.as_json(status, installation.settings.zone) for status in statuses])
    else:
        report.print_list(statuses)


@command.command()
@with_installation
async def show(installation: Installation, which: Which, as_json: AsJson = False) -> None:
    """Show a mailbox's settings and folders. Passwords and tokens are never shown."""
    status = await installation.db.read(report.status, await find_mailbox(installation, which))
    if as_json:
        print_json(report.as_json(status, installation.settings.zone))
    else:
        report.print_details(status, installation.settings.zone)


@command.command("set")
@with_options
@with_installation
async def change(
    installation: Installation,
    which: Which,
    options: Options,
    sign_in: Annotated[bool, typer.Option("--sign-in", help="Sign in again, keeping the mirror.")] = False,
) -> None:
    """Change a mailbox. --trust, --allow and --exclude-folder each replace the whole list."""
    mailbox, zone = await find_mailbox(installation, which), installation.settings.zone
    if options == Options() and not sign_in:
        raise Invalid("Nothing to change was given. `mailmcp mailbox set --help` lists the flags.")
    old = mailbox.config
    config = signin.with_client_id(choices.apply(old, options, zone))
    _check_name(
        config, [other for other in await installation.db.read(mailboxes.every) if other.id != mailbox.id]
    )

    secret, given = credentials.unseal(installation.vault, mailbox), {}
    moved = config.model_dump(include=CONNECTION) != old.model_dump(include=CONNECTION)
    sign_in = sign_in or options.password_stdin or bool(options.oauth or options.client_secret)
    sign_in = sign_in or config.oauth != old.oauth
    reconnect = sign_in or moved or options.smtp_password_stdin or old.read_only > config.read_only
    if reconnect or choices.names_folders(options):
        report.print_servers(config)
        if config.oauth != old.oauth:
            secret = secret.model_copy(update={"client_secret": ""})  # it belongs to the other client
        if sign_in:
            given = await signin.ask(config, options, secret)
        else:
            secret = await credentials.current(installation, mailbox)
        if sign_in or options.smtp_user is not None or options.smtp_password_stdin:
            given |= signin.ask_for_smtp(config, options, secret)
        config = await signin.tried(config, secret.model_copy(update=given), options)

    def save(tx: Tx) -> None:
        # Read again, since the worker may have stored newer tokens while the owner was typing.
        latest = mailboxes.get(tx, mailbox.id, lock=True)
        if latest is None or latest.revision != mailbox.revision:
            raise Conflict("Another command changed this mailbox meanwhile. Run this one again.")
        merged = credentials.unseal(installation.vault, latest).model_copy(update=given)
        mailboxes.edit(
            tx, mailbox.id, config, installation.vault.seal(merged.model_dump_json()) if reconnect else None
        )
        if _account(config) != _account(old):
            # Two servers or accounts can have one UIDVALIDITY, and other mail under the same UIDs.
            for folder in checkpoints.of(tx, mailbox.id):
                if folder.validity:
                    checkpoints.save(tx, folder.id, validity=DOUBTED)
        audit.write(tx, audit.OWNER, "set_mailbox", mailbox=mailbox.address)

    await installation.db.write_durably(save)
    report.print_changes(old, config, zone)
    say(f"{'Signed in to' if sign_in else 'Saved'} {mailbox.address}.")


@command.command()
@with_installation
async def remove(
    installation: Installation,
    which: Which,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Erase all that is stored here for a mailbox. Its mail at the provider is not touched."""
    mailbox = await find_mailbox(installation, which)
    if can_ask() and not yes:
        confirm(f"Erase the mirror, drafts, unsent mail and credentials of {mailbox.address}?")
    await removal.erase(installation.db, mailbox.id)
    say(f"Removed {mailbox.address}. Its mail at the provider is untouched.")


async def _servers(address: str, options: Options) -> Found:
    if options.imap is None:
        return await discover(address)
    server = Server.parse(options.imap, "imap")
    preset = presets.for_server(server)
    return Found("your flags", server, preset.smtp if preset else None, address, address, preset)


def _defaults(own: Address, found: Found, options: Options) -> MailboxConfig:
    """What holds unless a flag says otherwise."""
    preset, oauth = found.preset, None
    if preset and preset.oauth and (options.client_id or not preset.passwords):
        if options.password_stdin:
            raise Invalid(f"{preset.name} signs in with OAuth here. Leave out --password-stdin.")
        oauth = OAuthClient(provider=preset.oauth, client_id="")
    return MailboxConfig(
        identities=[Identity(address=own.address, name=own.name)],
        imap=found.imap.url("imap"),
        smtp=found.smtp.url("smtp") if found.smtp and not options.read_only else "",
        user=found.imap_user,
        smtp_user="" if options.user or found.smtp_user == found.imap_user else found.smtp_user,
        oauth=oauth,
        files_sent=bool(preset and preset.files_sent),
    )


def _agree_to_servers(config: MailboxConfig) -> None:
    doubt = "DNS names servers outside the address's domain, and DNS can be forged."
    if not can_ask():
        raise Invalid(f"{doubt} If they are right, add --imap {config.imap} --smtp {config.smtp or 'none'}.")
    confirm(f"{doubt} Are these your provider's?")


def _account(config: MailboxConfig) -> tuple[str, str]:
    return credentials.server_of(config, "imap").host, config.user


def _check_name(config: MailboxConfig, others: list[Mailbox]) -> None:
    if config.name and any(other.is_named(config.name) for other in others):
        raise Conflict(f"Another mailbox is called {config.name!r}. Choose another --name.")


def _add(tx: Tx, address: str, config: MailboxConfig, sealed: str) -> Mailbox:
    mailbox = mailboxes.add(tx, address, config, sealed)
    audit.write(tx, audit.OWNER, "add_mailbox", mailbox=mailbox.address)
    return mailbox
