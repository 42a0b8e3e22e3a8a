"""Who is calling, and what they may see. Every entry point of this package takes a `Caller` first."""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar
from zoneinfo import ZoneInfo

from mailmcp.cursors import Cursors
from mailmcp.errors import Invalid, NotFound, Problem, Refused
from mailmcp.mail.files.local_folder import LocalFolder
from mailmcp.mail.results import Read, as_json, clip
from mailmcp.mail.showings import Showings
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.database import Database
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import folders, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.tables.core import FIRST_PERSON

P = ParamSpec("P")
T = TypeVar("T")

PAUSED = Problem("The owner has paused this agent.", agent="Tell them, and try again once they resume it.")


class MissingScope(Refused):
    """The grant lacks these scopes. Over HTTP, the gate answers it with a 403 challenge."""

    def __init__(self, scopes: list[str], caller: "Caller") -> None:
        how = "for a token that allows it"
        if caller.over_stdio:
            wanted = {*caller.grant.scopes, *scopes}
            names = ",".join(sorted(each.removeprefix("mail:") for each in wanted - {grants.FILES}))
            how = (
                "to start `mailmcp stdio` with `--scope "
                f"{names}{' --files FOLDER' * (grants.FILES in wanted)}`"
            )
        super().__init__(f"This needs {' and '.join(scopes)}.", agent=f"Ask the owner {how}.")
        self.scopes = scopes


# Told how many of how many steps a long call has done.
Progress = Callable[[int, int], Awaitable[None]]


async def _unwatched(done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Caller:
    installation: Installation
    grant: Grant
    view: View  # read afresh for each request
    # The addresses of the mailboxes that this request has used, for the audit log.
    used: set[str] = field(default_factory=set)
    local_folder: LocalFolder | None = None  # of `mailmcp stdio --files`
    # The messages that this request has used or shown, for the audit log.
    shown: Showings = field(default_factory=Showings)
    refusal: Problem = PAUSED  # what it is told while its grant is paused
    over_stdio: bool = False
    progress: Progress = _unwatched

    @classmethod
    async def of(cls, installation: Installation, grant: Grant) -> "Caller":
        view = View([]) if grant.paused else await installation.db.look_up(views.of, grant)
        return cls(installation, grant, view)

    @cached_property
    def db(self) -> Database:
        return self.installation.db.for_caller(self.grant.id)

    @property
    def zone(self) -> ZoneInfo:
        """The time zone of the grant's person."""
        return self.installation.settings.zone_or_own(self.grant.zone)

    def tell(self, problem: Problem) -> str:
        """Word a problem for this agent. Only the first person, or one who starts `stdio`, has a shell."""
        return problem.text("agent", has_shell=self.over_stdio or self.grant.person_id == FIRST_PERSON)

    def require(self, *scopes: str) -> None:
        """Refuse a caller who is paused, or lacks one of these scopes."""
        if self.grant.paused:
            raise Refused(self.refusal)
        if missing := [scope for scope in scopes if scope not in self.grant.scopes]:
            raise MissingScope(missing, self)

    async def check_unchanged(self) -> None:
        """Refuse a call that has waited, if its grant was revoked or changed in that time."""
        revisions = await self.db.look_up(grants.revisions, [self.grant.id])
        if self.grant.id not in revisions:
            raise Refused("This agent's access was revoked.", agent="Ask the owner to connect it again.")
        if revisions[self.grant.id] != self.grant.revision:
            raise Refused("The owner changed this agent's access during the call. Call again.")

    def limited_to(self, mailbox: Mailbox) -> "Caller":
        return replace(self, view=self.view.only(mailbox))

    def mailbox(self, typed: str | None) -> Mailbox:
        """Find a mailbox by handle, address or name. A caller with one mailbox need not name it."""
        mailboxes = self.view.mailboxes
        found = [mailbox for mailbox in mailboxes if not typed or mailbox.is_named(typed)]
        if len(found) > 1:
            raise Invalid(
                "Several mailboxes fit.", agent="Call list_mailboxes, and pass one's handle as `mailbox`."
            )
        if not found:
            raise NotFound("There is no such mailbox.", agent="Call list_mailboxes for the ones you can use.")
        return self.mailbox_by_id(found[0].id)

    def mailbox_by_id(self, mailbox_id: int) -> Mailbox:
        """Return the mailbox of a row that was read through this caller's view."""
        found = next(mailbox for mailbox in self.view.mailboxes if mailbox.id == mailbox_id)
        self.used.add(found.address)
        return found

    def within(self, mailbox: str | None) -> View:
        """Return the view of one mailbox if it is named, else of all."""
        return self.view.only(self.mailbox(mailbox)) if mailbox else self.view

    async def folder(self, mailbox: Mailbox, typed: str) -> Folder:
        every = await self.db.look_up(folders.of, [mailbox.id])
        found = [folder for folder in folders.named(every, typed) if self.view.sees_folder(folder.id)]
        if not found:
            raise NotFound(
                f"{mailbox.address} has no folder {typed[:100]!r}.", agent="Call list_folders for the names."
            )
        if len(found) > 1 and not found[0].role:
            raise Invalid(
                f"Several folders are spelled like {typed!r}.", agent="Call list_folders for the exact name."
            )
        return found[0]

    def cursors(self, *question: object) -> Cursors:
        return Cursors(self.installation.vault, self.grant.id, *question)

    def time(self, seconds: float) -> str:
        return datetime.fromtimestamp(int(seconds), self.zone).isoformat()


Action = Callable[Concatenate[Caller, P], Coroutine[Any, Any, T]]


def needs(*scopes: str) -> Callable[[Action[P, T]], Action[P, T]]:
    """Make a function refuse a caller who lacks one of these scopes, and say what a `Read` may lack.

    For a scope that only some arguments need, the function calls `caller.require` before it changes anything.
    """

    def decorate(function: Action[P, T]) -> Action[P, T]:
        @functools.wraps(function)
        async def checked(caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> T:
            caller.require(*scopes)
            result = await function(caller, *args, **kwargs)
            if isinstance(result, Read) and result.incomplete is None:
                used = [each for each in caller.view.mailboxes if each.address in caller.used]
                result.incomplete = incomplete(caller, View(used) if used else caller.view)
            return result

        vars(checked)["scopes"] = scopes
        return checked

    return decorate


def scopes_of(function: Callable[..., Awaitable[object]]) -> tuple[str, ...]:
    """Return what a function was given in `@needs`."""
    scopes: tuple[str, ...] = vars(function)["scopes"]
    return scopes


def incomplete(
    caller: Caller, view: View, searched: Sequence[Folder] = (), more: Sequence[str] = ()
) -> str | None:
    """Why a result may lack mail that the provider has, after any `more` reasons of the caller's."""
    reasons = list(more)
    for mailbox in view.mailboxes:
        own = [folder for folder in searched if folder.mailbox_id == mailbox.id]
        if mailbox.state in ("unreachable", "needs_sign_in"):
            trouble = "needs the owner to sign in" if mailbox.login_refused else "cannot be reached"
            reasons.append(f"{mailbox.address} {trouble}, so recent mail may be missing.")
        elif mailbox.behind and mailbox.synced and mailbox.checked_at:
            checked = caller.time(mailbox.checked_at)
            reasons.append(f"{mailbox.address} was last checked at {checked}, so recent mail may be missing.")
        elif not mailbox.synced and mailbox.state == "ready":
            reasons.append(f"The provider of {mailbox.address} hides some mail. list_mailboxes says which.")
        elif not mailbox.synced:
            reasons.append(f"{mailbox.address} is still being mirrored, so older mail may be missing.")
        if mailbox.config.since:
            since = caller.time(mailbox.config.since)[:10]
            reasons.append(f"{mailbox.address} is mirrored only from {since}.")
        if left_out := [clip(folder.name, 40) for folder in own if not folder.mirrored]:
            names = as_json(left_out[:5]) + (f" and {len(left_out) - 5} more" if left_out[5:] else "")
            reasons.append(f"{mailbox.address} does not mirror {names}.")
    if reasons[5:]:
        reasons[5:] = ["Call list_mailboxes for the others."]
    return " ".join(reasons) or None


def check_writable(mailbox: Mailbox) -> None:
    if mailbox.config.read_only:
        raise Refused(
            f"{mailbox.address} is read-only.",
            agent="Use another mailbox, or ask the owner to change that.",
            owner="That can be changed on its page.",
            shell="`mailmcp mailbox set` can change that.",
        )
