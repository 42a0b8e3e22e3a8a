"""The page on which the owner lets an OAuth client in. It posts to its own URL, so nothing waits in SQL."""

import dataclasses
import secrets
from dataclasses import dataclass

from starlette.datastructures import QueryParams
from starlette.responses import Response

from mailmcp.admin.access import Choices
from mailmcp.auth import clients, consent, oauth, owner, redirects, scopes
from mailmcp.auth.consent import AlreadyConnected, Callback, Candidate, Consent
from mailmcp.auth.errors import OAuthError
from mailmcp.errors import Conflict, Invalid, Problem, Refused
from mailmcp.remote.public import Network
from mailmcp.store.auth.grants import SCOPES, Access, Agent
from mailmcp.store.auth.sign_ins import SignIn
from mailmcp.web import access_form, forms
from mailmcp.web.page_request import POLICY, PageRequest

CHATGPT = "chatgpt.com"


@dataclass(frozen=True)
class Question:
    """What the page asks the owner."""

    callback: Callback
    named_scopes: list[str]
    choices: Choices
    candidates: list[Candidate]
    predecessor: Agent | None
    picked: str | None  # a grant's id; anything else for a new agent; None if the owner has not picked
    needs_password: bool  # a consent gives as much as a new token, so an old session is not enough

    @property
    def expected(self) -> list[Candidate]:
        """The agents to continue by default: this client's, else paused ones, so that a pause lasts."""
        own = [each for each in self.candidates if each.same_client]
        return own or [each for each in self.candidates if each.agent.grant.paused]

    @property
    def must_pick(self) -> bool:
        return self.picked is None and len(self.expected) > 1

    @property
    def continued(self) -> Candidate | None:
        if self.picked is None:
            return self.expected[0] if len(self.expected) == 1 else None
        return next((each for each in self.candidates if each.agent.grant.id == self.picked), None)

    @property
    def like(self) -> Agent | None:
        """The earlier agent whose limits the page starts from."""
        live = [self.continued] if self.continued else self.expected or self.candidates
        return live[-1].agent if live else self.predecessor

    @property
    def asked(self) -> list[str]:
        if not self.like:
            return self.named_scopes or list(SCOPES)
        held = self.like.grant.scopes
        # Hosts ask only for the usual scopes, so an agent would lose any other at each sign-in.
        return scopes.in_order({*(self.named_scopes or held), *held.difference(SCOPES)})

    @property
    def refused(self) -> frozenset[str]:
        return self.like.refused - self.like.grant.scopes if self.like else frozenset()

    @property
    def reused(self) -> list[SignIn]:
        """The sign-ins whose live token could be a thief's."""
        concerned = [self.continued] if self.continued else self.candidates
        return [sign_in for each in concerned for sign_in in each.sign_ins if sign_in.reused]

    @property
    def offered(self) -> Access:
        """The access that is ticked for a new agent: the limits last set for a similar one, if any."""
        ticked = [scope for scope in self.asked if scope in SCOPES and scope not in self.refused]
        if self.like:
            return dataclasses.replace(self.like.grant.access, scopes=ticked)
        is_chatgpt = self.callback.redirect.host == CHATGPT
        return Access(ticked, access_form.present_mailboxes(self.choices), search_fetch=is_chatgpt)


async def authorize(network: Network, page: PageRequest) -> Response:
    params, callback = await _request(network, page)
    try:
        consent.check_request(page.installation, params)
    except OAuthError as error:
        url = callback.url(page.installation, error=error.code, error_description=str(error))
        if page.signed_in:
            return await _leave(page, callback, url)
        # Anyone can register a client, so a redirect here would lead strangers anywhere (RFC 9700 4.11.2).
        return page.problem(400, error.problem, url, f"Return to {callback.redirect.place}")
    if not page.signed_in:
        return page.to_sign_in()

    db, posted = page.installation.db, page.request.method == "POST"
    picked = page.form.get("pick") or page.form.get("agent", "") if posted else None
    choices, candidates = (
        await db.read(Choices.read, page.owner),
        await db.read(consent.candidates, page.owner.id, callback),
    )
    is_owner = page.is_from_owners_browser if posted else owner.can_prove(page.secret)
    needs_password = not (is_owner and await owner.signed_in_just_now(db, page.secret))
    predecessor = await db.read(consent.predecessor, page.owner.id, callback)
    question = Question(
        callback, oauth.named_scopes(params), choices, candidates, predecessor, picked, needs_password
    )
    if not posted or "pick" in page.form:
        return _form(page, question)
    if page.form.get("answer") != "allow":
        await db.write(page.owner.record, "grant", target=callback.client.name, outcome="denied")
        return await _deny(page, callback)
    try:
        if needs_password:
            # The first of two clicks may have ended the session since this one was let in.
            form_id = page.form.get("form_id", "")
            if again := await consent.repeat(page.installation, callback, params, form_id):
                return await _leave(page, callback, again)
            await _check_password(page)
        url = await consent.allow(page.installation, callback, params, await _answer(page, question))
    except AlreadyConnected:
        return page.render("connected", name=callback.client.name)
    except (Invalid, Refused) as error:
        return _form(page, question, error.problem, page.form)
    except Conflict as error:
        return _form(page, dataclasses.replace(question, picked=None), error.problem)
    return await _leave(page, callback, url)


async def answer_stale_form(network: Network, page: PageRequest) -> Response | None:
    """Answer a form whose session is gone. A double click does that, when the first one signs out."""
    if not (form_id := page.form.get("form_id")):
        return None
    params, callback = await _request(network, page)
    if page.form.get("answer") == "deny" and "origin" in page.request.headers:
        return await _deny(page, callback)
    try:
        if url := await consent.repeat(page.installation, callback, params, form_id):
            return await _leave(page, callback, url)
    except AlreadyConnected:
        return page.render("connected", name=callback.client.name)
    return page.to_sign_in()


async def _request(network: Network, page: PageRequest) -> tuple[dict[str, str], Callback]:
    # Until the address is known to be the client's, an error is only shown, and goes nowhere.
    params = forms.single_valued(page.request.query_params)
    client = await clients.find(
        page.installation, params.get("client_id", ""), params.get("redirect_uri", ""), network
    )
    return params, Callback.of(client, params)


async def _check_password(page: PageRequest) -> None:
    if not (password := page.form.get("owner_password")):
        raise Invalid("Type your password to allow it.")
    await page.check_password(password)


async def _answer(page: PageRequest, question: Question) -> Consent:
    form = page.form
    if question.picked:
        access = Access(access_form.read_scopes(form))
    else:
        access = access_form.read(form, question.choices, question.offered.folders or ())
    shown = {each.id for each in question.reused}.intersection(form.getlist("reused"))
    ending = shown.intersection(form.getlist("end"))
    return Consent(
        await page.owner.prove(f"let {question.callback.client.name} in", by_session=True),
        form.get("form_id", ""),
        access,
        question.refused.union(question.asked).difference(access.scopes),
        access_form.revisions(form.getlist("seen")),
        question.picked or "",
        ending,
        shown - ending,
    )


def _form(
    page: PageRequest, question: Question, problem: Problem | str = "", ticked: QueryParams | None = None
) -> Response:
    if ticked is None:
        ending = [("end", each.id) for each in question.reused]
        earlier = filter(None, [*(each.agent for each in question.candidates), question.predecessor])
        seen = [("seen", access_form.revision_of(agent.grant)) for agent in earlier]
        offered = access_form.ticks(question.offered, question.choices).multi_items()
        ticked = QueryParams([*offered, *ending, *seen])
    response = page.render(
        "consent",
        400 if problem else 200,
        form_id=secrets.token_urlsafe(24),
        callback=question.callback,
        publisher=redirects.parse(question.callback.client.id),
        choices=question.choices,
        picking=question.must_pick,
        continued=question.continued,
        others=[each for each in question.candidates if each is not question.continued],
        asked=question.asked,
        reused=question.reused,
        ticked=ticked,
        needs_password=question.needs_password,
        problem=problem,
    )
    # Browsers apply form-action to every redirect that follows, the client's own included.
    response.headers["Content-Security-Policy"] = POLICY
    return response


async def _deny(page: PageRequest, callback: Callback) -> Response:
    return await _leave(page, callback, callback.url(page.installation, error="access_denied"))


async def _leave(page: PageRequest, callback: Callback, url: str) -> Response:
    # Cookies ignore ports. A client on our host name would be handed a session that has no secret path.
    if not page.prefix and callback.redirect.host == page.request.url.hostname:
        await page.sign_out()
    return page.redirect(url)
