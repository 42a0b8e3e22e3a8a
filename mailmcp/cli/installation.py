"""Lets a command be written as a coroutine on the open installation."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Concatenate, ParamSpec

import typer

from mailmcp.admin.owner import Owner
from mailmcp.errors import Invalid, NotFound
from mailmcp.settings import load_settings
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.installation import Installation, open_installation

P = ParamSpec("P")

PersonName = Annotated[
    str, typer.Option("--person", help="Act as this person. The default is the first.", metavar="NAME")
]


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


def with_owner(command: Callable[Concatenate[Owner, P], Awaitable[None]]) -> Callable[..., None]:
    """Give a command the option --person, and run it as that person."""

    async def as_person(installation: Installation, /, *args: Any, person: str = "", **kwargs: Any) -> None:
        await command(await Owner.named(installation, person), *args, **kwargs)

    signature = inspect.signature(command)
    person = inspect.Parameter("person", inspect.Parameter.KEYWORD_ONLY, default="", annotation=PersonName)
    functools.update_wrapper(as_person, command)
    vars(as_person)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), person])
    return with_installation(as_person)


async def find_mailbox(owner: Owner, typed: str) -> Mailbox:
    found = [mailbox for mailbox in await owner.db.read(owner.mailboxes) if mailbox.is_named(typed)]
    if not found:
        raise NotFound(f"No mailbox is called {typed!r}. Run `mailmcp mailbox list` to see them.")
    if len(found) > 1:
        raise Invalid(f"Several mailboxes are called {typed!r}. Give the address instead.")
    return found[0]
