"""`mailmcp token`: which agents may call, and what each may do."""

from datetime import datetime
from typing import Annotated, Any

import typer

from mailmcp.auth import outside, scopes, tokens
from mailmcp.cli.installation import find_mailbox, with_installation
from mailmcp.cli.terminal import AsJson, print_json, print_table, say, warn
from mailmcp.errors import Conflict, Invalid, NotFound
from mailmcp.query import dates
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import Access, Agent
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import folders

command = typer.Typer()

Scopes = Annotated[
    list[str] | None,
    typer.Option("--scope", help="Any of read,organize,draft,send. The default is all four."),
]
Mailboxes = Annotated[
    list[str] | None,
    typer.Option("--mailbox", help="Only this mailbox. Repeat it for more.", metavar="ADDRESS"),
]
Folders = Annotated[
    list[str] | None, typer.Option("--folder", help="Only this folder, by name or role. Repeat it for more.")
]
Expires = Annotated[str, typer.Option(help="A length of time such as 90d, or a date.")]


@command.command()
@with_installation
async def create(
    installation: Installation,
    name: Annotated[str, typer.Argument(help="What the agent is called in listings and the audit log.")],
    scope: Scopes = None,
    mailbox: Mailboxes = None,
    folder: Folders = None,
    expires: Expires = "never",
) -> None:
    """Print a new token. It is not stored, so it cannot be shown again."""
    seconds = _lifetime(installation, expires)
    access = await _access(installation, scope, mailbox, folder)
    say(await tokens.create(installation, name, access.scopes, access.mailbox_ids, access.folders, seconds))


@command.command("map")
@with_installation
async def map_subject(
    installation: Installation,
    subject: Annotated[str, typer.Argument(help="The `sub` claim of the provider's tokens.")],
    name: Annotated[str, typer.Option(help="What to call it here. The default is the subject.")] = "",
    scope: Scopes = None,
    mailbox: Mailboxes = None,
    folder: Folders = None,
    expires: Expires = "never",
) -> None:
    """Give access to a user of the outside provider. Nobody else from there gets any."""
    if not installation.settings.oauth_issuer:
        raise Invalid("No outside provider is set. Set MAILMCP_OAUTH_ISSUER, here and for the server.")
    if not (subject := subject.strip()):
        raise Invalid("The subject is empty. Give the `sub` claim of the provider's tokens.")
    holder = outside.holder(installation.settings.oauth_issuer, subject)
    if mapped := await installation.db.read(grants.held_by, "outside", holder):
        raise Conflict(f"That subject is already mapped, as {mapped[0].name!r}. Revoke that first.")
    name, seconds = (
        tokens.checked_name(name or subject[: tokens.LONGEST_NAME]),
        _lifetime(installation, expires),
    )
    access = await _access(installation, scope, mailbox, folder)
    await installation.db.write_durably(grants.add, "outside", name, access, holder, seconds)
    where = ", ".join(mailbox) if mailbox else "all mailboxes"
    say(f"{name} may now {scopes.in_words(access.scopes)} in {where}.")


@command.command("list")
@with_installation
async def list_agents(installation: Installation, as_json: AsJson = False) -> None:
    """List every agent that may call: by token, by OAuth or over stdio."""
    addresses = {mailbox.id: mailbox.address for mailbox in await installation.db.read(mailboxes.every)}
    agents = [
        _described(installation, agent, addresses) for agent in await installation.db.read(grants.agents)
    ]
    if as_json:
        print_json(agents)
    elif not agents:
        say("No agent has access. Make a token with `mailmcp token create NAME`.")
    else:
        print_table(
            ["Name", "Kind", "Scopes", "Mailboxes", "Folders", "Expires", "Last used"], map(_row, agents)
        )


@command.command()
@with_installation
async def revoke(installation: Installation, name: str) -> None:
    """End an agent's access at once, and stop its unsent mail."""
    wanted = " ".join(name.split()).casefold()
    for agent in await installation.db.read(grants.agents):
        if agent.grant.name.casefold() == wanted:
            await installation.db.write_durably(grants.revoke, agent.grant.id)
            say(f"Revoked {agent.grant.name}.")
            return
    raise NotFound(f"No agent is called {name!r}. Run `mailmcp token list` to see them.")


async def _access(
    installation: Installation, scope: list[str] | None, mailbox: list[str] | None, folder: list[str] | None
) -> Access:
    chosen = [await find_mailbox(installation, typed) for typed in mailbox or []]
    ids = [mailbox.id for mailbox in chosen or await installation.db.read(mailboxes.every)]
    known = await installation.db.read(folders.of, ids)
    for name in folder or []:
        if not name.strip() or not name.isprintable():
            raise Invalid("--folder needs a folder's name, or a role such as inbox.")
        if not folders.named(known, name) and name.strip().casefold() not in folders.ROLE_WORDS:
            warn(f"No folder is called {name!r} yet. The agent sees it once there is one.")
    return Access(scopes.parse(scope), set(ids) if chosen else None, folder or None)


def _lifetime(installation: Installation, typed: str) -> float | None:
    if typed.strip().lower() == "never":
        return None
    zone = installation.settings.zone
    now = datetime.now(zone)
    try:
        seconds = dates.duration(typed).total_seconds()
    except Invalid as not_a_length:
        try:
            seconds = dates.moment(typed, zone, now).timestamp() - now.timestamp()
        except Invalid:
            raise not_a_length from None
    if seconds < 1:
        raise Invalid(f"{typed!r} is not in the future. Give a length such as 90d, or a date with its year.")
    return seconds


def _described(installation: Installation, agent: Agent, addresses: dict[int, str]) -> dict[str, Any]:
    def time(seconds: float | None) -> str | None:
        return (
            None
            if seconds is None
            else datetime.fromtimestamp(int(seconds), installation.settings.zone).isoformat()
        )

    grant, ids = agent.grant, agent.grant.mailbox_ids
    return {
        "name": grant.name,
        "kind": agent.kind,
        "scopes": scopes.in_order(grant.scopes),
        "mailboxes": None if ids is None else [addresses[id] for id in addresses if id in ids],
        "folders": grant.folders,
        "created": time(agent.created),
        "expires": time(grant.expires),
        "last_used": time(agent.last_used),
    }


def _row(agent: dict[str, Any]) -> list[str]:
    limits = [agent["mailboxes"], agent["folders"]]
    times = [agent["expires"], agent["last_used"]]
    return [
        agent["name"],
        agent["kind"],
        scopes.in_words(agent["scopes"]),
        *("all" if names is None else ", ".join(names) or "none" for names in limits),
        *(time[:16].replace("T", " ") if time else "never" for time in times),
    ]
