"""`mailmcp audit`: who did what, and when."""

from datetime import datetime
from typing import Annotated

import typer

from mailmcp.admin.owner import Owner
from mailmcp.cli.installation import find_mailbox, with_owner
from mailmcp.cli.terminal import AsJson, print_json, print_table, say, warn
from mailmcp.query import dates
from mailmcp.store.history import audit


@with_owner
async def command(
    owner: Owner,
    who: Annotated[
        str, typer.Option("--who", "--token", help="The start of an agent's name, or owner.")
    ] = "",
    action: Annotated[str, typer.Option(help="Part of an action's name, such as send or move.")] = "",
    mailbox: Annotated[str, typer.Option(help="Only this mailbox.", metavar="ADDRESS")] = "",
    target: Annotated[str, typer.Option(help="The handle of a message or a draft.")] = "",
    failed: Annotated[bool, typer.Option("--failed", help="Only refusals and failures.")] = False,
    since: Annotated[str, typer.Option(help="A time such as 2h, yesterday or 2026-01-31.")] = "",
    until: Annotated[str, typer.Option(help="Only entries before this time.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many of the newest entries.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show who read, moved, drafted, approved or sent what, newest first."""
    zone = owner.zone
    named = await find_mailbox(owner, mailbox) if mailbox else None
    wanted = audit.Filter(
        who=who.strip(),
        action="_".join(action.replace("-", " ").split()),
        mailboxes=(named.address, named.handle) if named else (),
        target=target.strip(),
        failed=failed,
        person_ids=(owner.id, audit.NOBODY),
        since=dates.moment(since, zone).timestamp() if since else None,
        until=dates.moment(until, zone).timestamp() if until else None,
    )
    found = await owner.db.read(audit.newest, limit + 1, wanted)
    entries = [(datetime.fromtimestamp(int(entry.at), zone), entry) for entry in found[:limit]]
    if as_json:
        print_json(
            [
                entry._asdict() | {"at": at.isoformat(), "messages": entry.messages.split()}
                for at, entry in entries
            ]
        )
    elif not entries:
        say("No entry fits.")
    else:
        print_table(
            ["When", "Who", "Action", "Mailbox", "Target", "Outcome", "Times"],
            ([f"{at:%Y-%m-%d %H:%M:%S}", *entry[1:7]] for at, entry in entries),
        )
    if len(found) > limit:
        warn("There are older entries. Raise --limit, or use --until.")
