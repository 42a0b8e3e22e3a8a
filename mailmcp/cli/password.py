"""`mailmcp password`: the way into the owner's pages."""

import getpass
import sys
from typing import Annotated

import typer

from mailmcp.admin.owner import Owner
from mailmcp.auth.owner import LONGEST_PASSWORD, set_password
from mailmcp.cli.installation import PersonName, with_owner
from mailmcp.cli.terminal import can_ask, say
from mailmcp.errors import Invalid


def command(
    from_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read it from standard input.")
    ] = False,
    person: PersonName = None,
) -> None:
    """Set a person's password for the pages. Their browsers are signed out; agents stay connected."""
    # Asked before the event loop starts, which would keep Ctrl-C from a blocked prompt.
    if from_stdin or not can_ask():
        line = sys.stdin.buffer.readline(4 * LONGEST_PASSWORD + 4)
        password = line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
        if not password:
            raise Invalid("No password came on standard input. Pipe one in, or run this in a terminal.")
    else:
        password = getpass.getpass("New password: ")
        if getpass.getpass("Once more: ") != password:
            raise Invalid("The two passwords differ, so nothing changed. Run `mailmcp password` again.")
    _store(password, person=person)


@with_owner
async def _store(owner: Owner, password: str) -> None:
    await set_password(owner.db, password, owner.id)
    url = owner.installation.settings.public_url
    say(f"The password is set. Sign in at {f'{url}/' if url else 'the address that `mailmcp serve` prints.'}")
