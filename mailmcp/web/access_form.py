"""The tick boxes for an agent's scopes, mailboxes and folders. templates/access.html draws them."""

import re
from collections.abc import Collection
from dataclasses import replace

from starlette.datastructures import QueryParams

from mailmcp.admin.access import Choices, folder_limit
from mailmcp.auth import scopes
from mailmcp.errors import Invalid
from mailmcp.store.auth.grants import Access, Grant


def ticks(access: Access, choices: Choices) -> QueryParams:
    """Return the form as it would be posted for this access."""
    ids = access.mailbox_ids
    ticked = [("scope", scope) for scope in access.scopes]
    ticked += [("mailbox", each.handle) for each in choices.mailboxes if ids is None or each.id in ids]
    ticked += [("later", "on")] if ids is None else []
    ticked += [("folders", name) for name in access.folders or ()]
    ticked += [("search_fetch", "on")] if access.search_fetch else []
    return QueryParams(ticked)


def present_mailboxes(choices: Choices) -> list[int] | None:
    """Return what a new agent is offered: all present mailboxes, or later ones if there is none yet."""
    return [mailbox.id for mailbox in choices.mailboxes] or None


def without_later(access: Access, choices: Choices) -> Access:
    """Return the access with "all mailboxes" spelled out as the present ones."""
    return replace(access, mailbox_ids=present_mailboxes(choices)) if access.mailbox_ids is None else access


def revision_of(grant: Grant) -> str:
    """Return the form value that names an agent and the revision that the page shows."""
    return f"{grant.id}:{grant.revision}"


def revisions(values: Collection[str]) -> dict[str, int]:
    """Read values that `revision_of` wrote."""
    found = (re.fullmatch(r"(\w+):([0-9]{1,9})", value) for value in values)
    return {match[1]: int(match[2]) for match in found if match}


def read_scopes(form: QueryParams) -> list[str]:
    if not (allowed := scopes.in_order(form.getlist("scope"))):
        raise Invalid("Tick at least one thing that it may do.")
    return allowed


def read(form: QueryParams, choices: Choices, kept_folders: Collection[str] = ()) -> Access:
    """Return the access that a posted form describes. `kept_folders` may stay although they do not exist."""
    allowed = read_scopes(form)
    ids = [mailbox.id for mailbox in choices.mailboxes if mailbox.handle in form.getlist("mailbox")]
    if not ids and not form.get("later"):
        raise Invalid("Tick at least one mailbox.")
    if form.get("later") and len(ids) < len(choices.mailboxes):
        raise Invalid(
            "Mailboxes added later can be allowed only with all present ones. Tick all, or untick it."
        )
    names = [name for text in form.getlist("folders") if (name := text.strip())]
    access = Access(allowed, None if form.get("later") else ids, folder_limit(names), "search_fetch" in form)
    unknown = [name for name in choices.unknown_folders(access) if name not in kept_folders]
    if unknown and choices.folders:
        raise Invalid(
            f"None of the ticked mailboxes has a folder “{unknown[0]}”. Untick it, or tick its mailbox."
        )
    return access
