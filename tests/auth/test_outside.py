import asyncio
import json
import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from starlette.applications import Starlette

from mailmcp.admin import people
from mailmcp.auth import outside, tokens
from mailmcp.auth.audit import Audit
from mailmcp.auth.errors import BadToken
from mailmcp.auth.limits import Limits
from mailmcp.errors import Invalid, Unavailable
from mailmcp.settings import load_settings
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import READ, SEND, Access
from mailmcp.web.routes import routes
from tests.servers.https import WebServer

RSA_KEY = rsa.generate_private_key(65537, 2048)
EC_KEY = ec.generate_private_key(ec.SECP256R1())
DISCOVERY = "/realm/.well-known/openid-configuration"


class Provider:
    """Its issuer ends in a slash, as Auth0's does, and the owner leaves that out."""

    def __init__(self, web):
        self.web = web
        self.issuer = web.url("/realm/", "127.0.0.1")
        self.keys = [RSAAlgorithm.to_jwk(RSA_KEY.public_key(), as_dict=True) | {"kid": "rsa"}]
        web.pages[DISCOVERY] = (200, {}, {"issuer": self.issuer, "jwks_uri": f"{self.issuer}keys"})
        web.pages["/realm/keys"] = (200, {}, {"keys": self.keys})

    def token(self, key=RSA_KEY, algorithm="RS256", kid="rsa", **changed):
        claims = {"iss": self.issuer, "aud": "https://mail.example.com/mcp", "sub": "ann"}
        claims |= {"exp": int(time.time()) + 300, "scope": "openid mail:read mail:draft", **changed}
        key = key and jwt.Key.load(key, algorithm)
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": kid})

    @property
    def fetches(self):
        return sum(request.path == "/realm/keys" for request in self.web.requests)


@pytest.fixture
def provider(environment, monkeypatch):
    outside.provider.cache_clear()
    with WebServer(tls=False) as web:
        provider = Provider(web)
        monkeypatch.setenv("MAILMCP_OAUTH_ISSUER", provider.issuer.rstrip("/"))
        monkeypatch.setenv("MAILMCP_PUBLIC_URL", "https://mail.example.com")
        yield provider


@pytest.fixture
async def ann(provider, installation):
    holder = outside.holder(provider.issuer, "ann")
    return await installation.db.write(grants.add, "outside", "Ann", Access([READ, SEND], [1]), holder)


async def test_a_mapped_subject_gets_what_both_the_owner_and_the_token_allow(provider, ann, installation):
    issued = [provider.token(), provider.token(scope=None, scp=[READ])] * 5
    for grant in await asyncio.gather(*(tokens.verify(installation, token) for token in issued)):
        assert (grant.id, grant.scopes, grant.mailbox_ids) == (ann.id, {READ}, {1})
        assert grant.expires <= time.time() + 300
    assert provider.fetches == 1
    assert issued[0] not in repr(provider.web.requests)


async def test_a_subject_maps_to_one_person(provider, ann, installation, cli):
    bob = await people.add(installation, "Bob")
    await asyncio.to_thread(cli, "token", "map", "bob", "--person", "Bob")
    taken = await asyncio.to_thread(cli, "token", "map", "ann", "--person", "Bob", status=1)
    assert "of another person" in taken.stderr
    found = [await tokens.verify(installation, provider.token(sub=sub)) for sub in ("ann", "bob")]
    assert [grant.person_id for grant in found] == [ann.person_id, bob.id]


async def test_each_fault_of_a_token_is_refused(provider, ann, installation):
    provider.keys.append({"kty": "oct", "kid": "shared", "k": "YWFh" * 11})
    for token, reason in [
        (provider.token(sub="bob"), "'bob' has no access"),
        (provider.token(sub="a\x00"), "has no access"),
        (provider.token(sub=None), "sub"),
        (provider.token(aud="https://other.example/mcp"), "another audience"),
        (provider.token(aud=None), "aud"),
        (provider.token(iss="https://other.example/"), "issuer"),
        (provider.token(exp=int(time.time()) - 60), "expired"),
        (provider.token(exp=None), "exp"),
        (provider.token(scope="openid"), "none of the scopes"),
        (provider.token(rsa.generate_private_key(65537, 2048)), "Signature"),
        (provider.token(EC_KEY, "ES256"), "alg"),
        (provider.token(None, "none"), "not issued for this server"),
        (provider.token(b"a" * 33, "HS256", "shared"), "not issued for this server"),
    ]:
        with pytest.raises(BadToken, match=reason):
            await tokens.verify(installation, token)


async def test_a_new_key_is_fetched_but_made_up_ones_cause_no_flood(provider, ann, installation, monkeypatch):
    monkeypatch.setattr(outside, "RETRY_SECONDS", 3600)
    for n in range(5):
        with pytest.raises(BadToken, match="does not publish"):
            await tokens.verify(installation, provider.token(kid=f"made up {n}"))
    assert provider.fetches == 1

    monkeypatch.setattr(outside, "RETRY_SECONDS", 0)
    provider.keys[:] = [ECAlgorithm.to_jwk(EC_KEY.public_key(), as_dict=True) | {"kid": "new"}]
    assert await tokens.verify(installation, provider.token(EC_KEY, "ES256", "new"))
    with pytest.raises(BadToken, match="does not publish"):
        await tokens.verify(installation, provider.token())


async def test_known_keys_ride_out_an_outage_for_a_day(provider, ann, installation, monkeypatch):
    await tokens.verify(installation, provider.token())
    monkeypatch.setattr(outside, "RETRY_SECONDS", 0)
    monkeypatch.setattr(outside, "FRESH_SECONDS", 0)
    for broken in [(503, {}, b""), (200, {}, b"<html>"), (200, {}, {"keys": [1]}), (200, {}, b" " * 2**21)]:
        provider.web.pages["/realm/keys"] = broken
        assert await tokens.verify(installation, provider.token())
    monkeypatch.setattr(outside, "STALE_SECONDS", 0)
    with pytest.raises(Unavailable):
        await tokens.verify(installation, provider.token())


async def test_metadata_of_another_issuer_is_not_trusted(provider, ann, installation):
    provider.web.pages[DISCOVERY][2]["issuer"] = "https://other.example/"
    with pytest.raises(Unavailable):
        await tokens.verify(installation, provider.token(iss="https://other.example/"))


async def test_the_provider_replaces_the_built_in_server_but_not_pasted_tokens(provider, installation):
    provider.web.pages["/.well-known/oauth-authorization-server/realm"] = provider.web.pages.pop(DISCOVERY)
    transport = httpx2.ASGITransport(
        Starlette(routes=routes(installation, Audit(installation), Limits(installation.db)))
    )
    async with httpx2.AsyncClient(transport=transport, base_url="https://mail.example.com") as http:
        metadata = (await http.get("/.well-known/oauth-protected-resource/mcp")).json()
        assert metadata["authorization_servers"] == [provider.issuer]
        for path in ("/.well-known/oauth-authorization-server", "/authorize", "/token", "/register"):
            assert (await http.get(path)).status_code == 404
    assert await tokens.verify(installation, await tokens.create(installation, "pasted"))


async def test_the_owner_maps_and_revokes_a_subject(provider, installation, cli):
    cli("token", "map", "ann", "--name", "Ann", "--scope", "read", "--folder", "inbox")
    assert (await tokens.verify(installation, provider.token())).folders == ("inbox",)
    assert "already mapped" in cli("token", "map", "ann", status=1).stderr
    assert json.loads(cli("token", "list", "--json").stdout)[0]["kind"] == "outside"
    cli("token", "revoke", "ann")
    with pytest.raises(BadToken, match="no access"):
        await tokens.verify(installation, provider.token())


def test_an_issuer_without_tls_is_refused(environment, monkeypatch):
    monkeypatch.setenv("MAILMCP_OAUTH_ISSUER", "http://id.example.com")
    with pytest.raises(Invalid, match="MAILMCP_OAUTH_ISSUER: must be an https"):
        load_settings()
