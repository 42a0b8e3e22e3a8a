"""The pages on which the owner signs in and out, and sets the first password."""

from urllib.parse import urlencode

from starlette.responses import Response

from mailmcp.admin import first_password
from mailmcp.auth import owner
from mailmcp.errors import Invalid, Problem, Refused
from mailmcp.settings import zone_names
from mailmcp.web.page_request import PageRequest, own_path
from mailmcp.web.pages import Handler, StaleHandler

DROPPED = "Nothing was done, because you had been signed out. If you still want it, do it again."
_NOT_TYPED = ("csrf", "showing", "back", "confirmed", "username", "password", "owner_password", "browser_key")


def _next(page: PageRequest) -> str:
    return own_path(page.request.query_params.get("next", ""))


def _was_dropped(page: PageRequest) -> bool:
    """Whether the owner came here by pressing a button after the session had ended."""
    return "dropped" in page.request.query_params


def _return(page: PageRequest) -> Response:
    return page.redirect(_next(page), DROPPED if _was_dropped(page) else "", "warn")


async def show(page: PageRequest) -> Response:
    return _return(page) if page.signed_in else await _form(page, 200, "")


async def submit(page: PageRequest) -> Response:
    password = page.form.get("password", "")
    try:
        await page.sign_in(password, page.form.get("username", ""))
    except (Invalid, Refused) as error:
        return await _form(page, 429 if isinstance(error, Refused) else 403, error.problem)
    return _return(page)


async def show_again(page: PageRequest) -> Response | None:
    """Reload a sign-in page whose cookie another tab has replaced, so that its `next` is not lost."""
    return page.redirect(page.here) if "password" in page.form else None


def keeping_text(show_again: Handler) -> StaleHandler:
    """Answer a form whose session has ended with `show_again`, which shows it as it was filled in.

    The sign-in page comes first if need be, and carries the fields. The form is not carried out.
    """

    async def answer(page: PageRequest) -> Response | None:
        if "showing" not in page.form or "pending" in page.form:
            return None
        typed = [each for each in page.form.multi_items() if each[0] not in _NOT_TYPED]
        if not page.signed_in:
            if not ("password" in page.form and page.came_from_our_page()):
                return await _form(page, 403, "", typed)
            try:
                await page.sign_in(page.form["password"], page.form.get("username", ""))
            except (Invalid, Refused) as error:
                return await _form(page, 429 if isinstance(error, Refused) else 403, error.problem, typed)
            if page.prefix:
                return page.again_below(page.prefix)
            page.person = await owner.signed_in_as(page.installation.db, page.secret)
        page.notice = [DROPPED, "warn"]
        return await show_again(page)

    return answer


async def _form(
    page: PageRequest, status: int, problem: Problem | str, typed: list[tuple[str, str]] | None = None
) -> Response:
    return page.render(
        "sign_in",
        status,
        problem=problem,
        has_password=page.shared or await owner.has_password(page.installation.db),
        next=_next(page),
        dropped=typed is not None or _was_dropped(page),
        typed=typed or [],
    )


async def sign_out(page: PageRequest) -> Response:
    await page.sign_out()
    then = page.form.get("next")
    return page.redirect(f"/sign-in?{urlencode({'next': own_path(then)})}" if then else "/sign-in")


def new_password(page: PageRequest) -> str:
    """The password that a form has twice."""
    if (password := page.form.get("password", "")) != page.form.get("again", ""):
        raise Invalid("The two passwords differ. Type them again.")
    return password


async def show_first_password(page: PageRequest) -> Response:
    await first_password.check(page.installation, page.request.query_params.get("code", ""))
    return page.render("first_password", problem="", zones=zone_names())


async def set_first_password(page: PageRequest) -> Response:
    try:
        password = new_password(page)
        code, zone = page.request.query_params.get("code", ""), page.form.get("zone", "")
        await first_password.choose(page.installation, code, password, zone)
    except Invalid as error:
        return page.render("first_password", 400, problem=error.problem, zones=zone_names())
    await page.sign_in(password)
    return page.redirect("/", "The password is set, and you are signed in.")
