"""The first page: what needs the owner, the mailboxes, the agents, and what they did last."""

from starlette.responses import Response

from mailmcp.admin import activity, attention, webhook
from mailmcp.auth import tokens
from mailmcp.errors import NotFound
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.mirror import folders
from mailmcp.web.page_request import PageRequest

RECENT = 8


async def show(page: PageRequest) -> Response:
    db = page.installation.db
    every = await db.read(mailboxes.every)
    return page.render(
        "overview",
        needs=await attention.needs(page.installation),
        webhook=await webhook.host(page.installation),
        mailboxes=every,
        folders=await db.read(folders.of, [mailbox.id for mailbox in every]),
        agents=await db.read(grants.agents),
        recent=await activity.newest(page.installation, RECENT),
        resource=tokens.resource(page.installation),
    )


async def revoke(page: PageRequest) -> Response:
    grant_id = page.form.get("grant", "")
    if not grant_id.isalnum():
        raise NotFound("There is no such agent. Open the overview again.")
    await page.installation.db.write_durably(grants.revoke, grant_id)
    return page.redirect("/#agents")
