"""The page on which the owner lets an OAuth client in. It posts to its own URL, so nothing waits in SQL."""

from starlette.datastructures import QueryParams
from starlette.responses import Response

from mailmcp.auth import clients, oauth, redirects, scopes
from mailmcp.auth.errors import OAuthError
from mailmcp.auth.oauth import Callback
from mailmcp.errors import Invalid
from mailmcp.remote.public import Network
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import DRAFT, ORGANIZE, READ, SEND, Access
from mailmcp.store.history import audit
from mailmcp.web import forms
from mailmcp.web.page_request import POLICY, PageRequest

ABILITIES = {
    READ: ("Read", "Search and read mail, files and contacts."),
    ORGANIZE: ("Organize", "Flag, move and trash mail. It cannot delete for good."),
    DRAFT: ("Draft", "Write drafts and replies."),
    SEND: ("Send", "Send its drafts, under each mailbox's rule."),
}


async def authorize(network: Network, page: PageRequest) -> Response:
    installation = page.installation
    params = forms.single_valued(page.request.query_params)
    # Until the address is known to be the client's, an error is only shown, and goes nowhere.
    callback = Callback.of(await clients.find(installation.db, params.get("client_id", ""), network), params)
    try:
        oauth.check_request(installation, params)
    except OAuthError as error:
        url = callback.url(installation, error=error.code, error_description=str(error))
        if page.signed_in:
            return await _leave(page, callback, url)
        # Anyone can register a client, so a redirect here would lead strangers anywhere (RFC 9700 4.11.2).
        return page.problem(400, str(error), url, f"Return to {callback.redirect.place}")
    if not page.signed_in:
        return page.to_sign_in()

    every = await installation.db.read(mailboxes.every)
    if page.request.method != "POST":
        ticked = [("scope", scope) for scope in oauth.asked_scopes(params)]
        ticked += [("mailbox", mailbox.handle) for mailbox in every] or [("later", "on")]
        return _form(page, callback, every, QueryParams(ticked))
    if page.form.get("answer") != "allow":
        await installation.db.write(
            audit.write, audit.OWNER, "grant", target=callback.client.name, outcome="denied"
        )
        return await _leave(page, callback, callback.url(installation, error="access_denied"))
    try:
        access = _chosen(page.form, every)
    except Invalid as error:
        return _form(page, callback, every, page.form, str(error))
    return await _leave(page, callback, await oauth.consent(installation, callback, params, access))


def _chosen(form: QueryParams, every: list[Mailbox]) -> Access:
    allowed = scopes.in_order(form.getlist("scope"))
    ids = [mailbox.id for mailbox in every if mailbox.handle in form.getlist("mailbox")]
    folders = [name for line in form.get("folders", "").splitlines() if (name := line.strip())]
    if not allowed:
        raise Invalid("Tick at least one thing that it may do, or choose Deny.")
    if not ids and not form.get("later"):
        raise Invalid("Tick at least one mailbox, or choose Deny.")
    if form.get("later") and len(ids) < len(every):
        raise Invalid(
            "Mailboxes added later can be allowed only with all present ones. Tick all, or untick it."
        )
    if not all(name.isprintable() for name in folders):
        raise Invalid("A folder's name holds a control character. Type one name on each line.")
    return Access(allowed, None if form.get("later") else ids, folders or None)


def _form(
    page: PageRequest, callback: Callback, every: list[Mailbox], ticked: QueryParams, problem: str = ""
) -> Response:
    response = page.render(
        "consent",
        400 if problem else 200,
        callback=callback,
        publisher=redirects.parse(callback.client.id),
        abilities=ABILITIES,
        mailboxes=every,
        ticked=ticked,
        problem=problem,
    )
    # Browsers apply form-action to every redirect that follows, the client's own included.
    response.headers["Content-Security-Policy"] = POLICY
    return response


async def _leave(page: PageRequest, callback: Callback, url: str) -> Response:
    # Cookies ignore ports. A client on our own host name would be handed the session, and could approve mail.
    if callback.redirect.host == page.request.url.hostname:
        await page.sign_out()
    return page.redirect(url)
