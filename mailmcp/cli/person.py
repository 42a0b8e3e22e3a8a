"""`mailmcp person`: the people who share this server."""

from datetime import datetime
from shlex import quote
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from mailmcp.admin import address, invitations, people
from mailmcp.admin.people import Summary
from mailmcp.cli.installation import Port, named_person, with_installation
from mailmcp.cli.local_worker import local_worker
from mailmcp.cli.proof import prove_first_person
from mailmcp.cli.terminal import AsJson, print_json, print_table, say, warn
from mailmcp.cli.unsent import confirm_removal
from mailmcp.errors import Invalid
from mailmcp.settings import LOOPBACK
from mailmcp.store.installation import Installation
from mailmcp.store.tables.core import FIRST_PERSON

command = typer.Typer()

Name = Annotated[str, typer.Argument(help="The name with which they sign in.", show_default=False)]
ZONE = "Their time zone, such as Europe/Kyiv. Empty means the server's."


@command.command()
@with_installation
async def add(
    installation: Installation, name: Name, timezone: Annotated[str, typer.Option(help=ZONE)] = ""
) -> None:
    """Add a person, with their own sign-in, mailboxes and agents."""
    await prove_first_person(installation, "add a person")
    name = (await people.add(installation, name, timezone)).person.name
    say(f"Added {name}. Next, send them the link that `mailmcp person invite {quote(name)}` prints.")
    first, *others = await people.every(installation)
    if len(others) == 1:
        say(f"The sign-in page now asks for a name. The first person's is {first.person.name}.")


@command.command("list")
@with_installation
async def list_people(installation: Installation, as_json: AsJson = False) -> None:
    """List the people, the first one first."""
    found = await people.summaries(installation)
    if as_json:
        print_json([_as_json(each) for each in found])
        return
    rows = [
        (each.owner.person.name, _sign_in(each), each.owner.zone, ", ".join(each.mailboxes), each.agents)
        for each in found
    ]
    print_table(["Name", "Sign-in", "Time zone", "Mailboxes", "Agents"], rows)


@command.command()
@with_installation
async def invite(
    installation: Installation,
    name: Name,
    port: Port = None,
) -> None:
    """Print a one-time link with which a person sets their password. It also recovers a lost one."""
    owner, (url, not_yet) = await named_person(installation, name), await address.to_show(installation, port)
    say(url + await invitations.invite(owner))
    warn(f"Send it to {owner.person.name} alone. It works once, for {invitations.LINK_DAYS} days.")
    if not_yet:
        warn(not_yet)
    if urlsplit(url).hostname in LOOPBACK:
        warn("It opens only on this machine. For another device, set MAILMCP_PUBLIC_URL.")


@command.command("set")
@with_installation
async def change(
    installation: Installation,
    name: Name,
    new_name: Annotated[str | None, typer.Option("--name", help="Their new name.")] = None,
    timezone: Annotated[str | None, typer.Option(help=ZONE)] = None,
) -> None:
    """Change a person's name or time zone."""
    if new_name is None and timezone is None:
        raise Invalid("Nothing to change. Give --name or --timezone.")
    owner = await named_person(installation, name)
    zone = None if timezone is None else people.checked_zone(timezone)
    name = name if new_name is None else await people.rename(owner, new_name)
    if zone is not None:
        await people.set_zone(owner, zone)
    owner = await named_person(installation, name)
    say(f"Saved {owner.person.name}, in the time zone {owner.zone}.")


@command.command()
@with_installation
async def remove(
    installation: Installation,
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """End a person's sessions and tokens, and erase their data. Their waiting mail is put back first."""
    owner = await named_person(installation, name)
    people.check_removable(owner)
    if not yes:
        confirm_removal(f"Erase the mailboxes, agents and activity of {owner.person.name}?")
    async with local_worker(installation):
        failed = await people.remove(owner)
    for each in failed:
        warn(f"{each} did not take its mail back. Unsent mail is erased, and snoozed mail stays in Snoozed.")
    say(f"Removed {owner.person.name}. Nothing was deleted at their provider.")


def _link_expires(person: Summary) -> datetime | None:
    zone = person.owner.installation.settings.zone
    return datetime.fromtimestamp(int(person.link_expires), zone) if person.link_expires else None


def _sign_in(person: Summary) -> str:
    if person.leaving:
        return "being removed"
    state = "password set" if person.has_password else "no password"
    return f"{state}, link open until {until:%Y-%m-%d %H:%M}" if (until := _link_expires(person)) else state


def _as_json(person: Summary) -> dict[str, Any]:
    until = _link_expires(person)
    return {
        "name": person.owner.person.name,
        "first": person.owner.id == FIRST_PERSON,
        "timezone": str(person.owner.zone),
        "has_password": person.has_password,
        "link_expires": until and until.isoformat(),
        "mailboxes": person.mailboxes,
        "agents": person.agents,
        "leaving": person.leaving,
    }
