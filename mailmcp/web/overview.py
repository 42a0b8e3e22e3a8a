"""The state of the mailboxes, the agents that may call, and what they did."""

from starlette.responses import Response

from mailmcp.auth import tokens
from mailmcp.errors import NotFound
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.history import audit
from mailmcp.store.mirror import folders
from mailmcp.web.page_request import PageRequest

RECENT = 10
PAGE = 200


async def show(visit: PageRequest) -> Response:
    db = visit.installation.db
    every = await db.read(mailboxes.every)
    return visit.page(
        "overview",
        mailboxes=every,
        folders=await db.read(folders.of, [mailbox.id for mailbox in every]),
        agents=await db.read(grants.agents),
        entries=await db.read(audit.newest, RECENT),
        resource=tokens.resource(visit.installation),
    )


async def activity(visit: PageRequest) -> Response:
    failed = "failed" in visit.request.query_params
    entries = await visit.installation.db.read(audit.newest, PAGE, audit.Filter(failed=failed))
    return visit.page("activity", entries=entries, failed=failed)


async def revoke(visit: PageRequest) -> Response:
    grant_id = visit.form.get("grant", "")
    if not grant_id.isalnum():
        raise NotFound("There is no such agent. Open the overview again.")
    await visit.installation.db.write_durably(grants.revoke, grant_id)
    return visit.redirect("/#agents")
