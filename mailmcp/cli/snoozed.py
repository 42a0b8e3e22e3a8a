"""`mailmcp snoozed`: the mail that waits to return to the inbox."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer

from mailmcp.admin import snoozes
from mailmcp.admin.changes import counted
from mailmcp.admin.owner import Owner
from mailmcp.cli.changes import print_mail
from mailmcp.cli.installation import with_owner
from mailmcp.cli.local_worker import local_worker
from mailmcp.cli.terminal import AsJson, print_json, print_table, say, warn

command = typer.Typer()


@command.command("list")
@with_owner
async def list_snoozed(
    owner: Owner,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many messages.")] = 200,
    as_json: AsJson = False,
) -> None:
    """List snoozed mail, the soonest to return first."""
    found, total = await snoozes.soonest(owner, 0, limit)
    timed = [(each, datetime.fromtimestamp(each.until, owner.zone)) for each in found]
    if as_json:
        print_json([asdict(each) | {"until": until.isoformat()} for each, until in timed])
    elif found:
        print_table(
            ["Message", "Until", "Who", "From", "Subject"],
            (
                [each.message, f"{until:%Y-%m-%d %H:%M}", each.agent, each.sender, each.subject]
                for each, until in timed
            ),
        )
    else:
        say("Nothing is snoozed.")
    if total > len(found):
        warn(f"There are {total - len(found):,} more. Raise --limit to see them.")


@command.command()
@with_owner
async def wake(
    owner: Owner,
    messages: Annotated[list[str], typer.Argument(help="msg_ handles from `mailmcp snoozed list`.")],
) -> None:
    """Bring snoozed mail back to the inbox now."""
    async with local_worker(owner.installation):
        outcome = await snoozes.bring_back(owner, messages)
    say(f"Brought back {counted(outcome.changed, 0) or 'nothing'}.")
    if outcome.left:
        print_mail(owner, outcome.left, "Why it was left alone")
