"""The OAuth endpoints that programs call. None reads a cookie, so any web page may call them too."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote_plus

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mailmcp.auth import clients, oauth, outside, tokens
from mailmcp.auth.errors import OAuthError
from mailmcp.auth.limits import Limits
from mailmcp.errors import Invalid, Refused, Unavailable
from mailmcp.store.auth.grants import KNOWN_SCOPES, SCOPES
from mailmcp.store.auth.oauth import Client
from mailmcp.store.installation import Installation
from mailmcp.web import forms

# VS Code may register at every reconnection.
REGISTRATIONS_PER_MINUTE = 120

Endpoint = Callable[[Request], Awaitable[dict[str, Any]]]

_CORS = [Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"])]


class OAuthEndpoints:
    def __init__(self, installation: Installation, limits: Limits) -> None:
        self._installation = installation
        self._limits = limits

    def resource_routes(self) -> list[Route]:
        path = "/.well-known/oauth-protected-resource"
        return [self._route("GET", path + suffix, self._resource_metadata) for suffix in ("", "/mcp")]

    def server_routes(self) -> list[Route]:
        return [
            self._route("GET", "/.well-known/oauth-authorization-server", self._server_metadata),
            self._route("POST", "/register", self._register, 201),
            self._route("POST", "/token", self._token),
            self._route("POST", "/revoke", self._revoke),
        ]

    def _route(self, method: str, path: str, endpoint: Endpoint, status: int = 200) -> Route:
        async def respond(request: Request) -> Response:
            try:
                self._limits.check_address(forms.address(request))
                return _json(await endpoint(request), status)
            except OAuthError as error:
                if error.code == "invalid_client":
                    return _error(401, error.code, error, {"WWW-Authenticate": 'Basic realm="mailmcp"'})
                return _error(400, error.code, error)
            except Invalid as error:
                return _error(400, "invalid_request", error)
            except Refused as error:
                return _error(429, "temporarily_unavailable", error, {"Retry-After": "60"})
            except Unavailable as error:
                return _error(503, "temporarily_unavailable", error, {"Retry-After": "1"})

        return Route(path, respond, methods=[method, "OPTIONS"], middleware=_CORS)

    async def _resource_metadata(self, request: Request) -> dict[str, Any]:
        settings = self._installation.settings
        issuer = settings.public_url
        if settings.oauth_issuer:
            # Clients compare the issuer character for character, so give the provider's own spelling.
            provider = outside.provider(settings.oauth_issuer)
            await provider.refresh()
            issuer = provider.issuer
        return {
            "resource": tokens.resource(self._installation),
            "resource_name": "mailmcp",
            "authorization_servers": [issuer],
            # Hosts ask for all of these, and an outside provider may refuse one that it does not know.
            "scopes_supported": SCOPES,
            "bearer_methods_supported": ["header"],
        }

    async def _server_metadata(self, request: Request) -> dict[str, Any]:
        issuer = self._installation.settings.public_url
        return {
            "issuer": issuer,
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
            "registration_endpoint": f"{issuer}/register",
            "revocation_endpoint": f"{issuer}/revoke",
            "scopes_supported": KNOWN_SCOPES,
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": clients.GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "client_id_metadata_document_supported": self._installation.settings.client_documents,
            "authorization_response_iss_parameter_supported": True,
        }

    async def _register(self, request: Request) -> dict[str, Any]:
        self._limits.check_address(forms.address(request), "register", REGISTRATIONS_PER_MINUTE)
        return await clients.register(self._installation.db, await forms.read_body(request))

    async def _token(self, request: Request) -> dict[str, Any]:
        return await oauth.issue(self._installation, *await self._authenticated(request))

    async def _revoke(self, request: Request) -> dict[str, Any]:
        await oauth.revoke(self._installation, *await self._authenticated(request))
        return {}

    async def _authenticated(self, request: Request) -> tuple[Client, dict[str, str]]:
        if "json" in request.headers.get("content-type", ""):
            raise Invalid("Send the parameters as application/x-www-form-urlencoded.")
        params = forms.single_valued(await forms.read_form(request))
        client_id, secret = params.get("client_id", ""), params.get("client_secret", "")
        kind, _, encoded = request.headers.get("authorization", "").partition(" ")
        if kind.lower() == "basic":
            try:
                client_id, secret = map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1))
            except ValueError:
                raise OAuthError("invalid_client", "The Basic credentials are malformed.") from None
        return await clients.authenticate(self._installation.db, client_id, secret), params


def _json(body: dict[str, Any], status: int, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse(body, status, {"Cache-Control": "no-store", **(headers or {})})


def _error(status: int, code: str, error: Exception, headers: dict[str, str] | None = None) -> Response:
    return _json({"error": code, "error_description": str(error)}, status, headers)
