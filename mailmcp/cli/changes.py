"""`mailmcp changes`: what agents moved and flagged."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer

from mailmcp.admin import changes
from mailmcp.admin.changes import Mail, Summary
from mailmcp.cli.installation import with_installation
from mailmcp.cli.terminal import AsJson, print_json, print_table, say, warn
from mailmcp.query import dates
from mailmcp.store.installation import Installation

command = typer.Typer()

Agent = Annotated[str, typer.Option(help="An agent's name, also once it is revoked.", metavar="NAME")]
Since = Annotated[str, typer.Option(help="A time such as 2h, yesterday or 2026-01-31.", metavar="TIME")]


@command.command("list")
@with_installation
async def list_changes(
    installation: Installation,
    agent: Agent = "",
    since: Since = "",
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many of the newest changes.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the changes of the last 30 days, newest first."""
    agents = await changes.agents_named(installation, agent) if agent else None
    start = dates.moment(since, installation.settings.zone).timestamp() if since else None
    page = await changes.newest(installation, agents, start, limit=limit)
    found = page.changes
    while page.next is not None and len(found) < limit:
        page = await changes.newest(installation, agents, start, page.next, limit - len(found))
        found += page.changes
    if as_json:
        print_json([_as_json(installation, each) for each in found])
    elif found:
        print_changes(installation, found)
    else:
        say("No change fits.")
    if page.next is not None:
        warn("There are older changes. Raise --limit to see them.")


@command.command()
@with_installation
async def show(
    installation: Installation,
    change: Annotated[str, typer.Argument(help="A chg_ handle.")],
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many of its messages.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Show one change, with the mail concerned."""
    found = await changes.get(installation, change)
    mail = await changes.mail(installation, found.change, limit=limit)
    if as_json:
        rows = [asdict(each) | {"date": _time(installation, each.date).isoformat()} for each in mail]
        print_json(_as_json(installation, found) | {"mail": rows})
    else:
        state = f" ({_state(found)})" if _state(found) else ""
        say(f"{_time(installation, found.time):%Y-%m-%d %H:%M}  {found.agent} {found.summary}{state}")
        if mail:
            say()
            print_mail(installation, mail, "What was done")
    if found.messages > len(mail):
        warn(f"There are {found.messages - len(mail):,} more messages. Raise --limit to see them.")


def print_changes(installation: Installation, found: Iterable[Summary]) -> None:
    print_table(
        ["Change", "When", "Who", "What", "State"],
        (
            [
                each.change,
                f"{_time(installation, each.time):%Y-%m-%d %H:%M}",
                each.agent,
                each.summary,
                _state(each),
            ]
            for each in found
        ),
    )


def print_mail(installation: Installation, mail: Iterable[Mail], note_heading: str) -> None:
    print_table(
        ["Date", "From", "Subject", note_heading],
        (
            [
                f"{_time(installation, each.date):%Y-%m-%d}" if each.message else "",
                each.sender,
                each.subject,
                each.note,
            ]
            for each in mail
        ),
    )


def _state(change: Summary) -> str:
    return "not finished" if not change.finished else "undone" if change.undone else ""


def _as_json(installation: Installation, change: Summary) -> dict[str, object]:
    return asdict(change) | {"time": _time(installation, change.time).isoformat()}


def _time(installation: Installation, seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), installation.settings.zone)
