"""The pages that list the mailboxes, show a first sync, and change or remove a mailbox."""

from dataclasses import replace

from starlette.datastructures import QueryParams
from starlette.responses import Response

from mailmcp.admin import unsent
from mailmcp.admin.mailboxes import removing, setup, status
from mailmcp.admin.mailboxes.choices import HIGHEST, Choices
from mailmcp.errors import NO_PROBLEM, Conflict, Invalid, MailError, NotFound, Problem
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Address
from mailmcp.store.accounts.config import MailboxConfig
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.web.page_request import PageRequest
from mailmcp.web.pages import status_of

STALE = "Nothing was saved: this mailbox was changed elsewhere meanwhile. Here is how it stands."


async def find(page: PageRequest, handle: str = "") -> Mailbox:
    """Return the mailbox with this handle, or else the one that the path names."""
    handle = handle or page.request.path_params["mailbox"]
    for mailbox in await page.installation.db.read(page.owner.mailboxes):
        if mailbox.handle == handle:
            return mailbox
    raise NotFound("There is no such mailbox. It may have been removed.")


def is_stale(page: PageRequest, mailbox: Mailbox) -> bool:
    """Whether the mailbox has changed since the posted form was shown."""
    return page.form.get("revision") != str(mailbox.revision)


async def show_all(page: PageRequest) -> Response:
    return page.render("mailboxes", statuses=await page.installation.db.read(status.every, page.owner))


async def show(page: PageRequest) -> Response:
    return await _settings_page(page, await find(page))


async def show_sync(page: PageRequest) -> Response:
    """Show the first sync. The page reloads itself, so it holds no form."""
    shown = await page.installation.db.read(status.of, await find(page))
    return page.render("mailbox_sync", shown=shown)


async def save(page: PageRequest) -> Response:
    mailbox = await find(page)
    here = f"/mailboxes/{mailbox.handle}"
    try:
        config = await setup.changed(page.owner, mailbox, _as_choices(_fields(page, mailbox), mailbox.config))
        if config != mailbox.config:
            if is_stale(page, mailbox):
                return page.redirect(here, STALE, "warn")
            await setup.change(page.owner, mailbox, config, {})
    except (Invalid, Conflict) as error:
        return await _settings_page(page, mailbox, error)
    return page.redirect(here, "Saved.")


async def show_folders(page: PageRequest, error: MailError | None = None) -> Response:
    mailbox = await find(page)
    excluded = mailbox.config.exclude_folders
    listed = {each.name: each.on_server for each in (await page.owner.db.read(status.of, mailbox)).folders}
    return page.render(
        "mailbox_folders",
        status_of(error) if error else 200,
        mailbox=mailbox,
        address=mailbox.address,
        folders=dict.fromkeys(excluded, 0) | listed,
        ticked=page.form or QueryParams([("exclude", name) for name in excluded]),
        revision=page.form.get("revision", mailbox.revision),
        problem=error.problem if error else "",
    )


async def save_folders(page: PageRequest) -> Response:
    mailbox = await find(page)
    here = f"/mailboxes/{mailbox.handle}"
    try:
        config = await setup.changed(page.owner, mailbox, Choices(excluded=page.form.getlist("exclude")))
        if config != mailbox.config:
            if is_stale(page, mailbox):
                return page.redirect(f"{here}/folders", STALE, "warn")
            await setup.change(page.owner, mailbox, config, {})
    except MailError as error:
        return await show_folders(page, error)
    return page.redirect(here, "Saved.")


async def ask_to_remove(page: PageRequest, problem: Problem = NO_PROBLEM) -> Response:
    mailbox = await find(page)
    return page.render(
        "mailbox_remove",
        409 if problem else 200,
        mailbox=mailbox,
        unsent=await unsent.if_removed(page.owner, mailbox),
        snoozed=await removing.snoozed(page.owner, mailbox),
        problem=problem,
    )


async def remove(page: PageRequest) -> Response:
    try:
        mailbox = await find(page)
    except NotFound:
        return page.redirect("/mailboxes", "That mailbox is removed.")
    try:
        await removing.remove(page.owner, mailbox, anyway="anyway" in page.form)
    except removing.NotPutBack as error:
        return await ask_to_remove(page, error.problem)
    return page.redirect("/mailboxes", f"Removed {mailbox.address}. Nothing was deleted at the provider.")


async def _settings_page(page: PageRequest, mailbox: Mailbox, error: MailError | None = None) -> Response:
    return page.render(
        "mailbox",
        status_of(error) if error else 200,
        shown=await page.installation.db.read(status.of, mailbox),
        fields=_fields(page, mailbox),
        revision=page.form.get("revision", mailbox.revision),
        problem=error.problem if error else "",
        limits=HIGHEST,
        unsent=await unsent.if_configured(page.owner, mailbox, mailbox.config),
    )


def _fields(page: PageRequest, mailbox: Mailbox) -> dict[str, str]:
    """The settings as they were typed if the form was posted, else as they are."""
    stored = _as_fields(mailbox.config)
    return {name: page.form.get(name, "") for name in stored} if page.form else stored


def _as_fields(config: MailboxConfig) -> dict[str, str]:
    minutes, seconds = divmod(config.delay_seconds, 60)
    return {
        "name": config.name,
        "display_name": config.identities[0].name,
        "signature": config.identities[0].signature,
        "aliases": "\n".join(str(Address(each.name, each.address)) for each in config.identities[1:]),
        "send": config.send,
        "trust": "\n".join(config.trust),
        "allow": "\n".join(config.allow),
        "delay": f"{config.delay_seconds} s" if seconds else f"{minutes} min" if minutes else "",
        "mails_per_hour": str(config.mails_per_hour),
        "recipients_per_mail": str(config.recipients_per_mail),
    }


def _as_choices(fields: dict[str, str], config: MailboxConfig) -> Choices:
    def number(name: str) -> int:
        typed = fields[name].strip()
        if typed.isdecimal() and len(typed) < 10 and 1 <= int(typed) <= HIGHEST[name]:
            return int(typed)
        raise Invalid(f"{name.replace('_', ' ').capitalize()} is a number from 1 to {HIGHEST[name]:,}.")

    # An HTML signature has a page of its own.
    signature = None if config.identities[0].signature_digest else fields["signature"]
    lines = [line for line in fields["aliases"].splitlines() if line.strip()]
    aliases = [each for line in lines for each in parse_addresses(line)]
    names = Choices(
        name=fields["name"], display_name=fields["display_name"], signature=signature, aliases=aliases
    )
    if not config.can_send:
        return names
    return replace(
        names,
        send=fields["send"],
        trust=fields["trust"].splitlines(),
        allow=fields["allow"].splitlines(),
        delay=fields["delay"],
        mails_per_hour=number("mails_per_hour"),
        recipients_per_mail=number("recipients_per_mail"),
    )
