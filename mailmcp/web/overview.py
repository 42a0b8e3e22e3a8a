"""The first page: what needs the owner, the mailboxes, the agents, and what they did last."""

from starlette.responses import Response

from mailmcp.admin import activity, attention, webhook
from mailmcp.admin.access import Choices
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants, sign_ins
from mailmcp.store.mirror import folders
from mailmcp.web.mailboxes_text import for_page
from mailmcp.web.page_request import PageRequest

RECENT = 8


async def show(page: PageRequest) -> Response:
    db = page.installation.db
    every = await db.read(mailboxes.every)
    return page.render(
        "overview",
        for_page=for_page,
        needs=await attention.needs(page.installation),
        webhook=await webhook.host(page.installation),
        mailboxes=every,
        folders=await db.read(folders.of, [mailbox.id for mailbox in every]),
        agents=await db.read(grants.agents),
        recent=await activity.newest(page.installation, RECENT),
        choices=await db.read(Choices.read),
        sign_ins=await db.read(sign_ins.every),
    )
