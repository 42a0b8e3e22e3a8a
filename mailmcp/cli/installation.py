"""Lets a command be written as a coroutine on the open installation."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec

from mailmcp.errors import Invalid, NotFound
from mailmcp.settings import load_settings
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.installation import Installation, open_installation

P = ParamSpec("P")


def with_installation(command: Callable[Concatenate[Installation, P], Awaitable[None]]) -> Callable[P, None]:
    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        async def opened() -> None:
            async with open_installation(load_settings()) as installation:
                await command(installation, *args, **kwargs)

        asyncio.run(opened())

    # Typer makes the options from the signature, and the installation is not one.
    signature = inspect.signature(command)
    run.__dict__["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


async def find_mailbox(installation: Installation, typed: str) -> Mailbox:
    found = [mailbox for mailbox in await installation.db.read(mailboxes.every) if mailbox.is_named(typed)]
    if not found:
        raise NotFound(f"No mailbox is called {typed!r}. Run `mailmcp mailbox list` to see them.")
    if len(found) > 1:
        raise Invalid(f"Several mailboxes are called {typed!r}. Give the address instead.")
    return found[0]
