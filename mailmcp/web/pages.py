"""Wraps each page's handler in the rate limit, the session and CSRF checks, and the error page."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from mailmcp import fairness
from mailmcp.auth import owner
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.errors import Conflict, MailError, NotFound, Refused, StorageUnavailable, Unavailable
from mailmcp.store.accounts import people
from mailmcp.store.history.audit import NOBODY, VISITOR
from mailmcp.store.installation import Installation
from mailmcp.web import forms, repeats, secret_path
from mailmcp.web.page_request import Interrupt, PageRequest

Handler = Callable[[PageRequest], Awaitable[Response]]
StaleHandler = Callable[[PageRequest], Awaitable[Response | None]]

STATUSES = {NotFound: 404, Conflict: 409, Refused: 403, Unavailable: 503}
UNAVAILABLE = "mailmcp cannot use its database just now. Try again in a moment."
OUR_FAULT = "mailmcp met a fault of its own, which is in its log. Check whether what you asked for was done."
# Few people type a password, or start to connect an agent, twice a second.
OPEN_PAGES_PER_MINUTE = 120


class Pages:
    def __init__(self, installation: Installation, audit: Audit, limits: Limits) -> None:
        self._installation = installation
        self._audit = audit
        self._limits = limits

    def route(
        self,
        method: str,
        path: str,
        handler: Handler,
        *,
        open_to_all: bool = False,
        if_stale: StaleHandler | None = None,
        long_text: bool = False,
        own_repeats: bool = False,
    ) -> Route:
        """Make a route for a page's handler. `if_stale` may answer a form whose session has ended.

        With `long_text`, a long form is read even then. With `own_repeats`, `repeats.once` is skipped.
        """

        async def respond(request: Request) -> Response:
            page = PageRequest(self._installation, request)
            if not (page.own_host or page.prefix) and (prefix := secret_path.of_referrer(request)):
                return page.again_below(prefix)

            async def answer() -> Response:
                try:
                    response = await self._refusal(page, path, open_to_all, if_stale) or await handler(page)
                except (Interrupt, MailError) as error:
                    response = _interrupted(page, error)
                return page.finish(response)

            try:
                await self._read(page, open_to_all, long_text)
                return await (answer() if own_repeats else repeats.once(page, answer))
            except (Interrupt, MailError) as error:
                return page.finish(_interrupted(page, error))

        return secret_path.PrefixedRoute(path, respond, methods=[method])

    async def _read(self, page: PageRequest, open_to_all: bool, long_text: bool) -> None:
        """Find who is signed in, count a stranger's request against the limits, and read the form."""
        request = page.request
        page.person = await owner.signed_in_as(self._installation.db, page.secret)
        fairness.person.set(page.person.id if page.person else NOBODY)
        page.shared = await self._installation.db.look_up(people.count) > 1
        if not page.signed_in:
            try:
                self._limits.check_address(forms.address(request))
                if open_to_all or request.method == "POST":
                    self._limits.check_address(forms.address(request), "pages", OPEN_PAGES_PER_MINUTE)
            except Refused as error:
                raise Interrupt(page.problem(429, error.problem)) from None
        if request.method == "POST":
            largest = forms.LARGEST_OWNERS_FORM if page.signed_in or long_text else forms.LARGEST_BODY
            page.form = await forms.read_form(request, largest)

    async def _refusal(
        self, page: PageRequest, path: str, open_to_all: bool, if_stale: StaleHandler | None
    ) -> Response | None:
        """The answer to a request that may not reach its handler, or None."""
        request = page.request
        if request.method == "POST":
            stale = not (page.came_from_our_page() and (page.signed_in or open_to_all))
            if stale and if_stale and page.is_same_origin() and (answer := await if_stale(page)):
                return answer
            # The cookie ends with the session, so the form's token cannot be checked any more.
            if not (page.signed_in or open_to_all) and page.is_same_origin():
                return page.to_sign_in()
            if not page.came_from_our_page():
                whose = page.person.id if page.person else NOBODY
                self._audit.record(VISITOR, "post_form", person_id=whose, target=path, outcome="refused")
                raise Refused("Nothing was done: this form is out of date, or came from another site.")
            page.restore_form()
        return None if page.signed_in or open_to_all else page.to_sign_in()

    async def error_page(self, request: Request, error: Exception) -> Response:
        """The answer to an unknown path or method, or to a fault of ours: a page, if a browser asks."""
        status, headers = (
            (error.status_code, error.headers) if isinstance(error, HTTPException) else (500, None)
        )
        if "text/html" not in request.headers.get("accept", ""):
            return PlainTextResponse(HTTPStatus(status).phrase, status, headers)
        page = PageRequest(self._installation, request)
        text = OUR_FAULT if status >= 500 else "There is no page at this address."
        response = page.problem(status, text)
        response.headers.update(headers or {})
        return page.finish(response)


def _interrupted(page: PageRequest, error: Interrupt | MailError) -> Response:
    if isinstance(error, Interrupt):
        return error.response
    if isinstance(error, StorageUnavailable):
        return page.problem(503, UNAVAILABLE, page.here, "Try again")
    return page.problem(status_of(error), error.problem)


def status_of(error: MailError) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 400)
