"""Mail that waits for the owner. Each form carries the code of what it shows, so an edit voids it."""

import contextlib
from urllib.parse import quote

from starlette.responses import Response

from mailmcp import handles
from mailmcp.errors import Conflict, Invalid, MailError, NotFound, Refused
from mailmcp.outbox import approval
from mailmcp.web.page_request import POLICY, PageRequest
from mailmcp.web.pages import status_of

MOST_SHOWN = 50


async def show_all(page: PageRequest) -> Response:
    approved = page.request.query_params.get("approved", "")[:4]
    return await _list(page, int(approved) if approved.isdecimal() else 0, [])


async def _list(page: PageRequest, approved: int, problems: list[str]) -> Response:
    entries = await approval.waiting(page.installation)
    held = [entry for entry in entries if entry.state == "awaiting_approval"]
    mails = []
    for entry in held[:MOST_SHOWN]:
        with contextlib.suppress(NotFound):
            mails.append(await approval.show(page.installation, entry.draft))
    return page.render(
        "approvals",
        409 if problems else 200,
        mails=mails,
        more=max(len(held) - MOST_SHOWN, 0),
        others=entries[len(held) :],
        approved=approved,
        problems=problems,
    )


async def approve_ticked(page: PageRequest) -> Response:
    ticked = page.form.getlist("mail")[:MOST_SHOWN]
    if not ticked:
        return await _list(page, 0, ["Nothing was ticked. Tick each mail that may go."])
    problems = []
    for value in ticked:
        draft, _, code = value.partition(":")
        try:
            await approval.approve(page.installation, handles.tidy(draft), code)
        except (Conflict, Invalid, NotFound, Refused) as error:
            problems.append(str(error))
    if problems:
        return await _list(page, len(ticked) - len(problems), problems)
    return page.redirect(f"/approvals?approved={len(ticked)}")


def _draft(page: PageRequest) -> str:
    return handles.tidy(page.request.path_params["draft"])


async def show(page: PageRequest, status: int = 200, problem: str = "") -> Response:
    return page.render(
        "approval", status, mail=await approval.show(page.installation, _draft(page)), problem=problem
    )


async def decide(page: PageRequest) -> Response:
    installation, draft = page.installation, _draft(page)
    try:
        match page.form.get("answer"):
            case "approve":
                await approval.approve(installation, draft, page.form.get("code", ""))
            case "reject":
                await approval.reject(installation, draft)
            case "retry":
                await _retry(page, draft)
            case _:
                raise Invalid("The form has no answer. Use one of the buttons.")
    except MailError as error:
        return await show(page, status_of(error), str(error))
    return page.redirect(f"/approvals/{draft}")


async def _retry(page: PageRequest, draft: str) -> None:
    mail = await approval.show(page.installation, draft)
    if mail.code != page.form.get("code"):
        raise Conflict("The mail has changed since this page was opened. Look at it again.")
    if mail.state == "unknown" and not page.form.get("checked"):
        raise Invalid("If it did arrive, it would arrive twice. Check that it did not, and tick the box.")
    await approval.retry(page.installation, draft)


async def download(page: PageRequest) -> Response:
    """An agent made the file, so the browser saves it and never shows it as a page of ours."""
    file = await approval.file(page.installation, _draft(page), page.request.path_params["part"])
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='', errors='replace')}",
        "Content-Security-Policy": f"{POLICY}; sandbox",
    }
    return Response(file.data, headers=headers, media_type="application/octet-stream")
