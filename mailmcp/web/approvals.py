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


async def show_all(visit: PageRequest) -> Response:
    approved = visit.request.query_params.get("approved", "")[:4]
    return await _list(visit, int(approved) if approved.isdecimal() else 0, [])


async def _list(visit: PageRequest, approved: int, problems: list[str]) -> Response:
    entries = await approval.waiting(visit.installation)
    held = [entry for entry in entries if entry.state == "awaiting_approval"]
    mails = []
    for entry in held[:MOST_SHOWN]:
        with contextlib.suppress(NotFound):
            mails.append(await approval.show(visit.installation, entry.draft))
    return visit.page(
        "approvals",
        409 if problems else 200,
        mails=mails,
        more=max(len(held) - MOST_SHOWN, 0),
        others=entries[len(held) :],
        approved=approved,
        problems=problems,
    )


async def approve_ticked(visit: PageRequest) -> Response:
    ticked = visit.form.getlist("mail")[:MOST_SHOWN]
    if not ticked:
        return await _list(visit, 0, ["Nothing was ticked. Tick each mail that may go."])
    problems = []
    for value in ticked:
        draft, _, code = value.partition(":")
        try:
            await approval.approve(visit.installation, handles.tidy(draft), code)
        except (Conflict, Invalid, NotFound, Refused) as error:
            problems.append(str(error))
    if problems:
        return await _list(visit, len(ticked) - len(problems), problems)
    return visit.redirect(f"/approvals?approved={len(ticked)}")


def _draft(visit: PageRequest) -> str:
    return handles.tidy(visit.request.path_params["draft"])


async def show(visit: PageRequest, status: int = 200, problem: str = "") -> Response:
    return visit.page(
        "approval", status, mail=await approval.show(visit.installation, _draft(visit)), problem=problem
    )


async def decide(visit: PageRequest) -> Response:
    installation, draft = visit.installation, _draft(visit)
    try:
        match visit.form.get("answer"):
            case "approve":
                await approval.approve(installation, draft, visit.form.get("code", ""))
            case "reject":
                await approval.reject(installation, draft)
            case "retry":
                await _retry(visit, draft)
            case _:
                raise Invalid("The form has no answer. Use one of the buttons.")
    except MailError as error:
        return await show(visit, status_of(error), str(error))
    return visit.redirect(f"/approvals/{draft}")


async def _retry(visit: PageRequest, draft: str) -> None:
    mail = await approval.show(visit.installation, draft)
    if mail.code != visit.form.get("code"):
        raise Conflict("The mail has changed since this page was opened. Look at it again.")
    if mail.state == "unknown" and not visit.form.get("checked"):
        raise Invalid("If it did arrive, it would arrive twice. Check that it did not, and tick the box.")
    await approval.retry(visit.installation, draft)


async def download(visit: PageRequest) -> Response:
    """An agent made the file, so the browser saves it and never shows it as a page of ours."""
    file = await approval.file(visit.installation, _draft(visit), visit.request.path_params["part"])
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='', errors='replace')}",
        "Content-Security-Policy": f"{POLICY}; sandbox",
    }
    return Response(file.data, headers=headers, media_type="application/octet-stream")
