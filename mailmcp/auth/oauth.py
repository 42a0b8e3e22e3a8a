"""The built-in authorization server: consent becomes a code, and a code becomes tokens that rotate.

The SDK's handlers are not used, since they ignore `resource` at the token endpoint, need client secrets
stored in clear, hold a loopback redirect to one port and send no `iss`.
"""

import base64
import dataclasses
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from mailmcp.auth import redirects, scopes, tokens
from mailmcp.auth.errors import BadToken, OAuthError
from mailmcp.auth.redirects import Redirect
from mailmcp.auth.tokens import digest
from mailmcp.store.auth import grants, oauth
from mailmcp.store.auth.grants import SCOPES, Access, Grant
from mailmcp.store.auth.oauth import Client
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation

CODE_SECONDS = 300
IDLE_SECONDS = 90 * 86400
RETRY_SECONDS = 60

Params = Mapping[str, str]


@dataclass(frozen=True)
class Callback:
    """Where the answer to an authorization request goes, once that address is known to be the client's."""

    client: Client
    uri: str
    redirect: Redirect
    state: str | None

    @classmethod
    def of(cls, client: Client, params: Params) -> "Callback":
        known = client.redirect_uris
        uri = params.get("redirect_uri") or (known[0] if len(known) == 1 else "")
        redirect = redirects.parse(uri)
        if not redirect or not any(redirects.matches(uri, registered) for registered in known):
            raise OAuthError(
                "invalid_request",
                "The redirect_uri is not one that this client registered. Connect again from the host.",
            )
        return cls(client, uri, redirect, params.get("state"))

    def url(self, installation: Installation, **answer: str) -> str:
        state = {} if self.state is None else {"state": self.state}
        query = urlencode({**answer, **state, "iss": installation.settings.public_url})
        return f"{self.uri}{'&' if '?' in self.uri else '?'}{query}"


def check_request(installation: Installation, params: Params) -> None:
    if params.get("response_type") != "code":
        raise OAuthError("unsupported_response_type", "response_type must be code.")
    challenge = params.get("code_challenge", "")
    if params.get("code_challenge_method") != "S256" or not re.fullmatch(r"[\w-]{43}", challenge, re.ASCII):
        raise OAuthError("invalid_request", "Send a code_challenge, with code_challenge_method S256.")
    _check_resource(installation, params)


def _check_resource(installation: Installation, params: Params) -> None:
    asked = re.sub(r"^(https://[^/]*):443\b", r"\1", params.get("resource", "").lower().rstrip("/"))
    if params.get("resource") and asked not in (
        tokens.resource(installation),
        installation.settings.public_url,
    ):
        raise OAuthError(
            "invalid_target", f"This server issues tokens only for {tokens.resource(installation)}."
        )


def asked_scopes(params: Params) -> list[str]:
    """Hosts add scopes of their own, such as `openid`. Those are left out, not refused."""
    return scopes.in_order(params.get("scope", "").split()) or list(SCOPES)


async def consent(installation: Installation, callback: Callback, params: Params, access: Access) -> str:
    """Returns the URL that takes the code to the client."""
    code = secrets.token_urlsafe(32)
    name = f"{callback.client.name} ({callback.redirect.place})"[: audit.LONGEST_FIELD - 10]

    def store(tx: Tx) -> None:
        # The code lasts as long as its grant, which is extended when the code is used.
        grant = grants.add(tx, "oauth", name, access, callback.client.id, CODE_SECONDS)
        oauth.add_code(tx, digest(code), grant.id, callback.uri, params["code_challenge"])

    await installation.db.write(store)
    return callback.url(installation, code=code)


async def issue(installation: Installation, client: Client, params: Params) -> dict[str, Any]:
    """The token endpoint's answer."""
    steps = {"authorization_code": (_redeem, "code"), "refresh_token": (_rotate, "refresh_token")}
    if params.get("grant_type") not in steps:
        raise OAuthError("unsupported_grant_type", "grant_type must be authorization_code or refresh_token.")
    step, needed = steps[params["grant_type"]]
    if not params.get(needed):
        raise OAuthError("invalid_request", f"The request has no {needed}.")
    _check_resource(installation, params)
    # A step that revokes returns None and does not raise, so that the revocation is committed.
    issued = await installation.db.write_durably(step, client, params)
    if issued is None:
        raise OAuthError(
            "invalid_grant", f"The {needed} is unknown, used, expired or revoked. Sign in again."
        )
    grant, refresh_token = issued
    return {
        "access_token": tokens.access_token(installation, grant),
        "token_type": "Bearer",
        "expires_in": tokens.ACCESS_SECONDS,
        "refresh_token": refresh_token,
        "scope": " ".join(scopes.in_order(grant.scopes)),
    }


def _redeem(tx: Tx, client: Client, params: Params) -> tuple[Grant, str] | None:
    code_hash = digest(params["code"])
    code = oauth.lock_code(tx, code_hash)
    if not code or code.client_id != client.id or not (grant := grants.live(tx, code.grant_id)):
        return None
    if not secrets.compare_digest(_challenge(params.get("code_verifier", "")), code.challenge):
        raise OAuthError("invalid_grant", "The code_verifier does not fit the code_challenge.")
    # OAuth 2.1 lets a client leave it out, since PKCE already ties the code to its request.
    if params.get("redirect_uri", code.redirect_uri) != code.redirect_uri:
        raise OAuthError("invalid_grant", "The redirect_uri is not the one that the code was sent to.")
    if code.used:
        grants.revoke(tx, grant.id, audit.SERVER, "code used twice")
        return None
    oauth.use_code(tx, code_hash)
    return grant, _next_refresh_token(tx, grant, f"{secrets.token_urlsafe(18)}.{secrets.token_urlsafe(32)}")


def _challenge(verifier: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()


def _rotate(tx: Tx, client: Client, params: Params) -> tuple[Grant, str] | None:
    token = params["refresh_token"]
    family = oauth.lock_family(tx, _family_hash(token))
    if not family or family.client_id != client.id or not (grant := grants.live(tx, family.grant_id)):
        return None
    narrowed = dataclasses.replace(grant, scopes=grant.scopes.intersection(asked_scopes(params)))
    if not narrowed.scopes:
        raise OAuthError("invalid_scope", "The owner granted none of these scopes. Sign in again to ask.")
    if digest(token) == family.current_hash:
        return narrowed, _next_refresh_token(tx, grant, token)
    # A client whose answer was lost, or that refreshed twice at once, gets the same successor again.
    successor = _successor(token, family.salt)
    if digest(successor) == family.current_hash and time.time() < family.rotated + RETRY_SECONDS:
        return narrowed, successor
    grants.revoke(tx, grant.id, audit.SERVER, "refresh token used twice")
    return None


def _next_refresh_token(tx: Tx, grant: Grant, token: str) -> str:
    salt = secrets.token_hex(32)
    successor = _successor(token, salt)
    oauth.put_family(tx, _family_hash(token), grant.id, digest(successor), salt)
    grants.extend(tx, grant.id, IDLE_SECONDS)
    return successor


def _successor(token: str, salt: str) -> str:
    """It takes both the client's token and our salt, so it can be made twice without being stored."""
    return f"{token.partition('.')[0]}.{hmac.digest(salt.encode(), token.encode(), 'sha256').hex()}"


def _family_hash(token: str) -> str:
    return digest(token.partition(".")[0])


async def revoke(installation: Installation, client: Client, params: Params) -> None:
    """Either kind of token ends the whole grant. An unknown one is no error (RFC 7009 2.2)."""
    if not (token := params.get("token")):
        raise OAuthError("invalid_request", "The request has no token.")
    try:
        named = tokens.own_claims(installation, token)["sub"]
    except BadToken:
        named = ""

    def end(tx: Tx) -> None:
        family = oauth.lock_family(tx, _family_hash(token))
        for grant in grants.held_by(tx, "oauth", client.id):
            if grant.id == (family.grant_id if family else named):
                grants.revoke(tx, grant.id, grant.name)

    await installation.db.write_durably(end)
