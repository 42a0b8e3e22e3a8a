"""The pages that add a mailbox, sign one in again, and change its servers.

Adding has two steps: the address, from which the servers are found, and then the login. The second form
carries the first one's result sealed, so the password goes to the very servers that the owner was shown.
An owner who asks to leave out folders gets a third, whose form carries the login too.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from mailmcp.admin import unsent
from mailmcp.admin.mailboxes import logins, provider_sign_in, setup, sharing
from mailmcp.admin.mailboxes.choices import Choices, apply, checked_password
from mailmcp.admin.mailboxes.logins import Secrets
from mailmcp.admin.owner import Owner
from mailmcp.errors import Invalid, MailError, Unavailable
from mailmcp.remote.providers import presets
from mailmcp.store.accounts.config import Credentials, MailboxConfig
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.web import access_form, repeats
from mailmcp.web.mailboxes import STALE, find, is_stale
from mailmcp.web.page_request import PageRequest
from mailmcp.web.pages import status_of
from mailmcp.worker.credentials import server_of

RETURN_PATH = "/mailboxes/signed-in"
SERVER_FIELDS = ("imap", "smtp", "user", "smtp_user", "ca_pem")
CHOOSE_FOLDERS = "choose_folders"


class _Proposal(BaseModel):
    session: str
    config: MailboxConfig
    source: str = ""  # where the servers were found
    advice: str = ""
    doubtful: bool = False
    typed: dict[str, str] = {}  # the first form, as it was filled in
    # For the third form:
    folders: dict[str, int] = {}
    given: Secrets = {}
    chosen: dict[str, int] = {}


async def show_address_form(page: PageRequest) -> Response:
    return page.render("mailbox_add", problem="")


async def add(page: PageRequest) -> Response:
    """Handle the form of any step. They share a path, so that the password is asked for once."""
    await page.owner.prove(setup.ADDING)
    if "again" in page.form:
        return await show_address_form(page)
    if "proposal" not in page.form:
        return await _find_servers(page)
    proposal = _unsealed(page)
    if proposal.given:
        return await _take_folders(page, proposal)
    if proposal.doubtful and "agreed" not in page.form:
        return await _login_form(page, proposal, None, Invalid("Say that these servers are your provider's."))
    return await _take_login(page, proposal, None)


async def show_login_form(page: PageRequest) -> Response:
    mailbox = await find(page)
    return await _login_form(page, _Proposal(session=page.csrf, config=mailbox.config), mailbox)


async def sign_in_again(page: PageRequest) -> Response:
    mailbox = await find(page)
    return await _take_login(page, _Proposal(session=page.csrf, config=mailbox.config), mailbox)


async def show_servers(page: PageRequest) -> Response:
    return await _servers_form(page, await find(page))


async def change_servers(page: PageRequest) -> Response:
    mailbox, form = await find(page), page.form
    old, here = mailbox.config, f"/mailboxes/{mailbox.handle}"
    if is_stale(page, mailbox):
        return page.redirect(f"{here}/servers", STALE, "warn")
    typed = {name: form.get(name, "") for name in SERVER_FIELDS} | (
        {"smtp": ""} if "no_sending" in form else {}
    )
    # Only changed fields are passed on, since a server typed on a page must have a public address.
    stored = _server_fields(old)
    new: dict[str, Any] = {name: text for name, text in typed.items() if text.split() != stored[name].split()}
    try:
        config = await setup.changed(page.owner, mailbox, Choices(from_page=True, **new))
        if setup.needs_consent(old, config):
            secret = logins.stored(page.installation, mailbox, config).client_secret
            return await _to_provider(page, config, secret, mailbox)
        given = _passwords(page, config)
        if old.smtp_user and not config.smtp_user:
            given.setdefault("smtp_password", "")
        if given or config != old:
            await setup.change(page.owner, mailbox, config, given)
    except MailError as error:
        return await _servers_form(page, mailbox, error)
    return page.redirect(here, "Saved.")


async def come_back(page: PageRequest) -> Response:
    """Finish a sign-in at Google or Microsoft, whose page has sent the browser here."""
    answer = page.request.query_params
    await repeats.forget(page)
    pending = await provider_sign_in.take(page.owner, page.csrf, answer.get("state", ""))
    mailbox = await find(page, pending.mailbox) if pending.mailbox else None
    proposal = _Proposal(
        session=page.csrf, config=mailbox.config if mailbox else pending.config, typed=pending.typed
    )
    try:
        given = await provider_sign_in.redeem(pending, answer)
        # With the revision that it had, an edit made while the owner was away is not overwritten.
        unchanged = mailbox and replace(mailbox, revision=pending.revision)
        ready = proposal.model_copy(
            update={"config": pending.config, "given": given, "chosen": pending.chosen}
        )
        return await _save(page, provider_sign_in.proven(page.owner), ready, unchanged)
    except MailError as error:
        return await _login_form(page, proposal, mailbox, error)


async def _find_servers(page: PageRequest) -> Response:
    def typed(name: str) -> str | None:
        return page.form.get(name, "").strip() or None

    choices = Choices(
        from_page=True,
        browser=True,
        display_name=typed("display_name"),
        imap=typed("imap"),
        smtp=typed("smtp"),
        user=typed("user"),
        smtp_user=typed("smtp_user"),
        ca_pem=typed("ca_pem"),
    )
    try:
        config, found = await setup.propose(page.owner, page.form.get("address", ""), choices)
    except MailError as error:
        return page.render("mailbox_add", status_of(error), problem=error.problem)
    proposal = _Proposal(
        session=page.csrf,
        config=config,
        source="" if choices.imap else found.source,
        advice=f"{found.preset.name}: {found.preset.advice}" if found.preset else "",
        doubtful=found.doubtful,
        typed={name: page.form.get(name, "") for name in ("address", "display_name", *SERVER_FIELDS)},
    )
    try:
        await logins.check_server(page.installation.settings, config)
    except Unavailable as error:
        return await _login_form(page, proposal, None, error)
    return await _login_form(page, proposal, None)


async def _take_login(page: PageRequest, proposal: _Proposal, mailbox: Mailbox | None) -> Response:
    """Try a password, or lead the browser to the provider's sign-in."""
    installation, form = page.installation, page.form
    chosen = access_form.revisions(form.getlist("agent"))
    typed = proposal.typed | {CHOOSE_FOLDERS: form.get(CHOOSE_FOLDERS, "")}
    smtp = "none" if "no_sending" in form else "graph" if "graph" in form else None
    choices = Choices(smtp=smtp, use_password=True)
    if "oauth" in form:
        client_id, tenant = form.get("client_id", ""), form.get("tenant", "common")
        provider = _oauth_provider(proposal.config)
        choices = replace(choices, use_password=False, oauth=provider, client_id=client_id, tenant=tenant)
    try:
        config = apply(proposal.config, choices, page.owner.zone)
        old = logins.stored(installation, mailbox, config) if mailbox else Credentials()
        if config.oauth:
            secret = checked_password(form.get("client_secret", "").strip()) or old.client_secret
            return await _to_provider(page, config, secret, mailbox, chosen, typed)
        if not (given := _passwords(page, config, old.password)).get("password"):
            raise Invalid("Give the mailbox's password.")
        ready = {"config": config, "given": given, "chosen": chosen, "typed": typed}
        return await _save(page, page.owner, proposal.model_copy(update=ready), mailbox)
    except MailError as error:
        return await _login_form(page, proposal, mailbox, error)


def _passwords(page: PageRequest, config: MailboxConfig, otherwise: str = "") -> Secrets:
    """Return the passwords that the form has."""
    password = page.form.get("mailbox_password") or otherwise
    given = logins.with_password(config, password) if password and not config.oauth else {}
    if smtp_password := page.form.get("smtp_password"):
        given["smtp_password"] = checked_password(smtp_password)
    return given


async def _to_provider(
    page: PageRequest,
    config: MailboxConfig,
    secret: str,
    mailbox: Mailbox | None,
    chosen: sharing.Chosen | None = None,
    typed: Mapping[str, str] | None = None,
) -> Response:
    assert config.oauth
    url = await provider_sign_in.start(
        page.owner, page.csrf, config, secret, _return_url(page), mailbox, chosen or {}, typed or {}
    )
    # A redirect would be stopped by the form's Content-Security-Policy.
    return page.render("mailbox_leave", url=url, provider=config.oauth.provider.title())


async def _save(page: PageRequest, owner: Owner, ready: _Proposal, mailbox: Mailbox | None) -> Response:
    """Store a proposal that has its login, unless the owner is to choose its folders first."""
    if mailbox:
        await setup.change(owner, mailbox, ready.config, ready.given)
        return page.redirect(f"/mailboxes/{mailbox.handle}/sync", f"Signed in to {mailbox.address}.")
    if ready.typed.get(CHOOSE_FOLDERS):
        folders, given = await setup.folders_first(owner, ready.config, ready.given)
        return _folders_form(page, ready.model_copy(update={"folders": folders, "given": given}))
    return await _add(page, owner, ready, ready.config)


async def _take_folders(page: PageRequest, ready: _Proposal) -> Response:
    try:
        config = apply(ready.config, Choices(excluded=page.form.getlist("exclude")), page.owner.zone)
        return await _add(page, page.owner, ready, config)
    except MailError as error:
        return _folders_form(page, ready, error)


async def _add(page: PageRequest, owner: Owner, ready: _Proposal, config: MailboxConfig) -> Response:
    added = await setup.add(owner, config, ready.given, ready.chosen)
    notice = f"Connected {added.address}. {await owner.db.read(sharing.in_words, owner, added.id)}".strip()
    if config.smtp and added.config.graph:
        notice += " SMTP does not work for it, so mail goes through Microsoft Graph."
    return page.redirect(f"/mailboxes/{added.handle}/sync", notice)


async def _login_form(
    page: PageRequest, proposal: _Proposal, mailbox: Mailbox | None, error: MailError | None = None
) -> Response:
    return page.render(
        "mailbox_login",
        status_of(error) if error else 200,
        mailbox=mailbox,
        agents=[] if mailbox else await page.owner.db.read(page.owner.agents),
        proposal=proposal,
        config=proposal.config,
        sealed="" if mailbox else page.installation.vault.seal(proposal.model_dump_json()),
        own_smtp_password=bool(
            proposal.config.smtp_user
            or (mailbox and logins.stored(page.installation, mailbox, mailbox.config).smtp_password)
        ),
        provider=_oauth_provider(proposal.config),
        return_url=_return_url(page),
        problem=error.problem if error else "",
        at_fault=isinstance(error, Unavailable) or not (mailbox or proposal.config.can_send),
        found=_server_fields(proposal.config),
    )


def _folders_form(page: PageRequest, ready: _Proposal, error: MailError | None = None) -> Response:
    return page.render(
        "mailbox_folders",
        status_of(error) if error else 200,
        mailbox=None,
        address=ready.config.identities[0].address,
        folders=ready.folders,
        ticked=page.form,
        typed=ready.typed,
        sealed=page.installation.vault.seal(ready.model_dump_json()),
        problem=error.problem if error else "",
    )


async def _servers_form(page: PageRequest, mailbox: Mailbox, error: MailError | None = None) -> Response:
    return page.render(
        "mailbox_servers",
        status_of(error) if error else 200,
        mailbox=mailbox,
        fields=page.form or _server_fields(mailbox.config),
        revision=page.form.get("revision", mailbox.revision),
        unsent=await unsent.if_configured(page.owner, mailbox, mailbox.config),
        problem=error.problem if error else "",
    )


def _server_fields(config: MailboxConfig) -> dict[str, str]:
    fields = {name: getattr(config, name) for name in SERVER_FIELDS}
    return fields | {"smtp": config.smtp or ("graph" if config.graph else "")}


def _unsealed(page: PageRequest) -> _Proposal:
    with suppress(Invalid, ValueError):
        proposal = _Proposal.model_validate_json(page.installation.vault.unseal(page.form["proposal"]))
        if proposal.session == page.csrf:
            return proposal
    raise Invalid("Nothing was done: this form is out of date. Fill it in again.")


def _oauth_provider(config: MailboxConfig) -> str | None:
    if config.oauth:
        return config.oauth.provider
    preset = presets.for_server(server_of(config, "imap"))
    return preset.oauth if preset else None


def _return_url(page: PageRequest) -> str:
    """Return the redirect address, on the host that has the cookie. In an SSH tunnel that is loopback."""
    public, url = page.installation.settings.public_url, page.request.url
    own = public if public.partition("://")[2] == url.netloc else f"{url.scheme}://{url.netloc}"
    return own + RETURN_PATH
