"""Bearer tokens. A token only names its grant, which is read at each request, so revoking is immediate."""

import dataclasses
import functools
import hashlib
import math
import secrets
import time
from collections.abc import Collection
from typing import Any

import jwt
from jwt.types import Options

from mailmcp.auth import outside
from mailmcp.auth.errors import BadToken as BadToken
from mailmcp.errors import Invalid
from mailmcp.store.auth import grants, sign_ins
from mailmcp.store.auth.grants import SCOPES, Access, Grant
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.tables.core import FIRST_PERSON

ALGORITHM = "HS256"
ACCESS_SECONDS = 3600
LONGEST_TOKEN = 16_384
LONGEST_NAME = 60


def digest(secret: str) -> str:
    """Hash a random secret for storing. It is too long to guess, so a fast hash will do."""
    return hashlib.sha256(secret.encode()).hexdigest()


def resource(installation: Installation) -> str:
    return f"{installation.settings.public_url}/mcp"


def _urn(installation: Installation) -> str:
    return f"urn:mailmcp:{installation.id}"


def checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise Invalid(f"A name has 1 to {LONGEST_NAME} printable characters, such as laptop.")
    if name.casefold() in (audit.OWNER, audit.SERVER, audit.VISITOR):
        raise Invalid(f"{name!r} has its own meaning in the audit log. Choose another name.")
    return name


async def create(
    installation: Installation,
    name: str,
    scopes: Collection[str] = SCOPES,
    mailbox_ids: Collection[int] | None = None,
    folders: Collection[str] | None = None,
    seconds: float | None = None,
    person_id: int = FIRST_PERSON,
) -> str:
    """Make a grant without asking the owner, and return its token. Only the demo and the doctor may."""
    access = Access(scopes, mailbox_ids, folders)
    grant = await installation.db.write_durably(
        grants.add, "token", checked_name(name), access, seconds=seconds, person_id=person_id
    )
    return pasted_token(installation, grant)


def pasted_token(installation: Installation, grant: Grant) -> str:
    """Sign a token that names the installation, and so survives a change of the server's address."""
    expiry = {} if grant.expires is None else {"exp": int(grant.expires)}
    return _sign(installation, iss=_urn(installation), aud=_urn(installation), sub=grant.id, **expiry)


def access_token(installation: Installation, grant: Grant, sign_in_id: str) -> str:
    """Make the short-lived token of an OAuth sign-in, good only at the resource that it asked for."""
    return _sign(
        installation,
        iss=installation.settings.public_url,
        aud=resource(installation),
        sub=grant.id,
        sid=sign_in_id,
        scope=" ".join(sorted(grant.scopes)),
        exp=int(time.time()) + ACCESS_SECONDS,
        jti=secrets.token_urlsafe(6),
    )


def _sign(installation: Installation, **claims: object) -> str:
    return jwt.encode(claims, jwt.Key.from_secret(installation.vault.keys("tokens")[0], ALGORITHM))


async def verify(installation: Installation, token: str) -> Grant:
    """Return what a token may do at this moment, or raise BadToken."""
    if installation.settings.oauth_issuer and len(token) <= LONGEST_TOKEN and outside.signed(token):
        return await outside.verify(
            installation, token, installation.settings.oauth_audience or resource(installation)
        )
    claims = own_claims(installation, token)
    if "scope" in claims:
        named = claims["sub"], claims.get("sid", ""), claims["scope"].split()
        grant = await installation.db.look_up(sign_ins.grant_for_token, *named)
    else:
        grant = await installation.db.look_up(grants.live, claims["sub"])
    if grant is None:
        raise BadToken(
            "The token was revoked, or has expired. Sign in again, or ask the owner for a new one."
        )
    return dataclasses.replace(grant, expires=claims["exp"]) if "scope" in claims else grant


def own_claims(installation: Installation, token: str) -> dict[str, Any]:
    """The claims of a token that this installation signed, with its current key or an earlier one."""
    if len(token) <= LONGEST_TOKEN and token.isascii():
        for key in installation.vault.keys("tokens"):
            try:
                claims = _decoded(
                    token,
                    key,
                    (_urn(installation), installation.settings.public_url),
                    (_urn(installation), resource(installation)),
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.InvalidTokenError:
                break
            if claims.get("exp", math.inf) <= time.time():
                raise BadToken("The token has expired. Refresh it, or ask the owner for a new one.")
            return claims
    raise BadToken("The token was not issued for this server. Sign in, or ask the owner for a new one.")


@functools.lru_cache(256)
def _decoded(token: str, key: bytes, issuers: tuple[str, ...], audiences: tuple[str, ...]) -> dict[str, Any]:
    """Return a token's claims, after checking all but its expiry, so that the result can be cached."""
    options: Options = {"require": ["sub"], "verify_exp": False}
    secret = jwt.Key.from_secret(key, ALGORITHM)
    return jwt.decode(token, secret, [ALGORITHM], issuer=issuers, audience=audiences, options=options)
