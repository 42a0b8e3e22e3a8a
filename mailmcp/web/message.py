"""The page of one message, to which ChatGPT's citations lead."""

from datetime import datetime

from starlette.responses import Response

from mailmcp.admin import messages
from mailmcp.web.page_request import PageRequest


async def show(page: PageRequest) -> Response:
    request = page.request
    found = await messages.read(
        page.owner, request.path_params["message"], request.query_params.get("cursor")
    )
    return page.render("message", mail=found, date=datetime.fromisoformat(found.date).timestamp())
