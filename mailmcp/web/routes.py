"""Everything that is served beside /mcp and /healthz."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from mailmcp.auth import tokens
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.store.grants import SCOPES
from mailmcp.store.installation import Installation


def routes(site: Installation, audit: Audit, limits: Limits) -> list[BaseRoute]:
    async def protected_resource(request: Request) -> Response:
        return JSONResponse(
            {
                "resource": tokens.resource(site),
                "authorization_servers": [site.settings.public_url],
                "scopes_supported": SCOPES,
                "bearer_methods_supported": ["header"],
            }
        )

    path = "/.well-known/oauth-protected-resource"
    return [Route(path, protected_resource), Route(f"{path}/mcp", protected_resource)]
