"""Bearer tokens. A token only names its grant, which is read at each request, so revoking is immediate."""

import dataclasses
import functools
import hashlib
import json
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
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import SCOPES, Access, Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation

ALGORITHM = "HS256"
ACCESS_SECONDS = 3600
LONGEST_TOKEN = 16_384
LONGEST_NAME = 60


def digest(secret: str) -> str:
    """How a random secret is stored. It is too long to guess, so a fast hash will do."""
    return hashlib.sha256(secret.encode()).hexdigest()


def resource(site: Installation) -> str:
    return f"{site.settings.public_url}/mcp"


def _urn(site: Installation) -> str:
    return f"urn:mailmcp:{site.id}"


def checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise Invalid(f"A name has 1 to {LONGEST_NAME} printable characters, such as laptop.")
    if name.casefold() in (audit.OWNER, audit.SERVER, audit.VISITOR):
        raise Invalid(f"{name!r} has its own meaning in the audit log. Choose another name.")
    return name


async def create(
    site: Installation,
    name: str,
    scopes: Collection[str] = SCOPES,
    mailbox_ids: Collection[int] | None = None,
    folders: Collection[str] | None = None,
    seconds: float | None = None,
) -> str:
    """A token for pasting into a host. It names the installation, so it survives a change of address."""
    access = Access(scopes, mailbox_ids, folders)
    grant = await site.db.write_durably(grants.add, "token", checked_name(name), access, seconds=seconds)
    expiry = {} if grant.expires is None else {"exp": int(grant.expires)}
    return _sign(site, iss=_urn(site), aud=_urn(site), sub=grant.id, **expiry)


def access_token(site: Installation, grant: Grant) -> str:
    """The short-lived token of an OAuth client, good only at the resource that it asked for."""
    return _sign(
        site,
        iss=site.settings.public_url,
        aud=resource(site),
        sub=grant.id,
        scope=" ".join(sorted(grant.scopes)),
        exp=int(time.time()) + ACCESS_SECONDS,
        jti=secrets.token_urlsafe(6),
    )


def _sign(site: Installation, **claims: object) -> str:
    return jwt.encode(claims, site.vault.keys("tokens")[0], ALGORITHM)


async def local_grant(
    site: Installation, scopes: Collection[str], mailbox_ids: Collection[int] | None
) -> Grant:
    """The same grant for the same limits, so that drafts outlive a restart of `mailmcp stdio`."""
    holder = json.dumps([sorted(set(scopes)), None if mailbox_ids is None else sorted(set(mailbox_ids))])

    def find_or_add(tx: Tx) -> Grant:
        found = grants.held_by(tx, "stdio", holder)
        return found[0] if found else grants.add(tx, "stdio", "stdio", Access(scopes, mailbox_ids), holder)

    return await site.db.write(find_or_add)


async def verify(site: Installation, token: str) -> Grant:
    if site.settings.oauth_issuer and len(token) <= LONGEST_TOKEN and outside.signed(token):
        return await outside.verify(site, token, site.settings.oauth_audience or resource(site))
    claims = own_claims(site, token)
    grant = await site.db.look_up(grants.live, claims["sub"])
    if grant is None:
        raise BadToken(
            "The token was revoked, or has expired. Sign in again, or ask the owner for a new one."
        )
    if "scope" not in claims:
        return grant
    return dataclasses.replace(
        grant, scopes=grant.scopes & set(claims["scope"].split()), expires=claims["exp"]
    )


def own_claims(site: Installation, token: str) -> dict[str, Any]:
    """The claims of a token that this installation signed, with its current key or an earlier one."""
    if len(token) <= LONGEST_TOKEN and token.isascii():
        for key in site.vault.keys("tokens"):
            try:
                claims = _decoded(
                    token, key, (_urn(site), site.settings.public_url), (_urn(site), resource(site))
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
    """Only what no passing of time can change is checked here, so a remembered answer is never stale."""
    options: Options = {"require": ["sub"], "verify_exp": False}
    return jwt.decode(token, key, [ALGORITHM], issuer=issuers, audience=audiences, options=options)
