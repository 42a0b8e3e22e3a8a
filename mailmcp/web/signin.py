"""The owner signs in and out."""

import re

from starlette.responses import Response

from mailmcp.auth import owner
from mailmcp.errors import Invalid, Refused
from mailmcp.web import forms
from mailmcp.web.page_request import PageRequest


def _next(visit: PageRequest) -> str:
    """Only a path of ours. Browsers read `//host` and `/\\host` as another site."""
    path = visit.request.query_params.get("next", "")
    return path if re.fullmatch(r"/[a-z][!-~]*", path) else "/"


async def show(visit: PageRequest) -> Response:
    if visit.signed_in:
        return visit.redirect(_next(visit))
    return await _form(visit, 200, "")


async def submit(visit: PageRequest) -> Response:
    password = visit.form.get("password", "")
    try:
        visit.secret = await owner.sign_in(visit.installation.db, password, forms.address(visit.request))
    except (Invalid, Refused) as error:
        return await _form(visit, 429 if isinstance(error, Refused) else 403, str(error))
    return visit.redirect(_next(visit))


async def _form(visit: PageRequest, status: int, problem: str) -> Response:
    has_password = await owner.has_password(visit.installation.db)
    return visit.page("sign_in", status, problem=problem, has_password=has_password, next=_next(visit))


async def sign_out(visit: PageRequest) -> Response:
    await visit.sign_out()
    return visit.redirect("/sign-in")
