"""What stands before every page: the rate limit, the session, the CSRF check and the error page."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mailmcp.auth import owner
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.errors import Conflict, MailError, NotFound, Refused, Unavailable
from mailmcp.store.history.audit import VISITOR
from mailmcp.store.installation import Installation
from mailmcp.web import forms
from mailmcp.web.page_request import PageRequest

Handler = Callable[[PageRequest], Awaitable[Response]]

STATUSES = {NotFound: 404, Conflict: 409, Refused: 403, Unavailable: 503}
# Few people type a password, or start to connect an agent, twice a second.
OPEN_PAGES_PER_MINUTE = 120


class Pages:
    def __init__(self, installation: Installation, audit: Audit, limits: Limits) -> None:
        self._installation = installation
        self._audit = audit
        self._limits = limits

    def route(self, method: str, path: str, handler: Handler, *, open_to_all: bool = False) -> Route:
        async def respond(request: Request) -> Response:
            page = PageRequest(self._installation, request)
            try:
                response = await self._turned_away(page, path, open_to_all) or await handler(page)
            except MailError as error:
                response = page.problem(status_of(error), str(error))
            return page.finish(response)

        return Route(path, respond, methods=[method])

    async def _turned_away(self, page: PageRequest, path: str, open_to_all: bool) -> Response | None:
        request = page.request
        page.signed_in = await owner.is_signed_in(self._installation.db, page.secret)
        if not page.signed_in:
            try:
                self._limits.check_address(forms.address(request))
                if open_to_all:
                    self._limits.check_address(forms.address(request), "pages", OPEN_PAGES_PER_MINUTE)
            except Refused as error:
                return page.problem(429, str(error))
        if request.method == "POST":
            page.form = await forms.read_form(request)
            if not page.came_from_our_page():
                self._audit.record(VISITOR, "post_form", target=path, outcome="refused")
                raise Refused("This form is out of date, or came from another site. Open the page again.")
        return None if page.signed_in or open_to_all else page.to_sign_in()


def status_of(error: MailError) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 400)
