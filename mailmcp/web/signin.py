"""The owner signs in and out."""

import re

from starlette.responses import Response

from mailmcp.auth import owner
from mailmcp.errors import Invalid, Refused
from mailmcp.web import forms
from mailmcp.web.page_request import PageRequest


def _next(page: PageRequest) -> str:
    """Only a path of ours. Browsers read `//host` and `/\\host` as another site."""
    path = page.request.query_params.get("next", "")
    return path if re.fullmatch(r"/[a-z][!-~]*", path) else "/"


async def show(page: PageRequest) -> Response:
    if page.signed_in:
        return page.redirect(_next(page))
    return await _form(page, 200, "")


async def submit(page: PageRequest) -> Response:
    password = page.form.get("password", "")
    try:
        page.secret = await owner.sign_in(page.installation.db, password, forms.address(page.request))
    except (Invalid, Refused) as error:
        return await _form(page, 429 if isinstance(error, Refused) else 403, str(error))
    return page.redirect(_next(page))


async def _form(page: PageRequest, status: int, problem: str) -> Response:
    has_password = await owner.has_password(page.installation.db)
    return page.render("sign_in", status, problem=problem, has_password=has_password, next=_next(page))


async def sign_out(page: PageRequest) -> Response:
    await page.sign_out()
    return page.redirect("/sign-in")
