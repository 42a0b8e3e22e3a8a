import dataclasses
import time

import jwt
import pytest

from mailmcp.auth import scopes, tokens
from mailmcp.auth.errors import BadToken
from mailmcp.errors import Conflict, Invalid
from mailmcp.settings import new_key
from mailmcp.store.auth import grants, sign_ins
from mailmcp.store.auth.grants import ORGANIZE, READ, SCOPES, SEND
from mailmcp.store.auth.sign_ins import SignIn
from mailmcp.vault import Vault


def at(installation, url):
    return dataclasses.replace(
        installation, settings=installation.settings.model_copy(update={"public_url": url})
    )


@pytest.mark.both_databases
async def test_a_token_carries_its_limits_until_it_is_revoked(installation):
    token = await tokens.create(installation, "laptop", [READ], [3], ["inbox"], 60)
    grant = await tokens.verify(installation, token)
    assert (grant.name, grant.scopes, grant.mailbox_ids, grant.folders) == ("laptop", {READ}, {3}, ("inbox",))
    assert time.time() < grant.expires <= time.time() + 60
    assert await installation.db.read(grants.revisions, [grant.id, "other"]) == {grant.id: 0}

    await installation.db.write(grants.revoke, grant.id)
    assert await installation.db.read(grants.revisions, [grant.id]) == {}
    await tokens.create(installation, "laptop")
    with pytest.raises(BadToken, match="revoked"):
        await tokens.verify(installation, token)


@pytest.mark.both_databases
async def test_a_name_is_taken_only_while_its_token_lives(installation):
    expired = await tokens.create(installation, "Laptop", seconds=-1)
    with pytest.raises(BadToken, match="expired"):
        await tokens.verify(installation, expired)
    await tokens.create(installation, "laptop")
    with pytest.raises(Conflict, match="already called"):
        await tokens.create(installation, " LAPTOP ")
    for name in ("", "Owner", "a\x1b[2J", "x" * 61):
        with pytest.raises(Invalid):
            await tokens.create(installation, name)


async def test_a_wrong_audience_issuer_algorithm_or_key_is_refused(installation):
    installation = at(installation, "https://mail.example.com")
    claims = jwt.decode(await tokens.create(installation, "agent"), options={"verify_signature": False})
    secret = installation.vault.keys("tokens")[0]
    key = jwt.Key.from_secret(secret)
    assert await tokens.verify(installation, jwt.encode(claims, key))
    with pytest.warns(match="HMAC key"):
        other_algorithm = jwt.encode(claims, jwt.Key.from_secret(secret, "HS512"))
    for forged in [
        jwt.encode(claims | {"aud": "https://other.example/mcp"}, key),
        jwt.encode(claims | {"iss": "https://other.example"}, key),
        *(jwt.encode({k: v for k, v in claims.items() if k != name}, key) for name in claims),
        other_algorithm,
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, jwt.Key.from_secret(installation.vault.keys("credentials")[0])),
        *("", "a.b.c", "é\udc80", "e30.e30.", "x" * 100_000),
        jwt.utils.base64url_encode(b"[" * 9000).decode() + ".e30.",
    ]:
        with pytest.raises(BadToken, match="not issued for this server"):
            await tokens.verify(installation, forged)


async def access_token(installation, grant):
    sign_in = SignIn("one", grant.id, "client", grant.scopes, frozenset(), time.time(), rotated=time.time())
    await installation.db.write(sign_ins.save, grant, sign_in)
    return tokens.access_token(installation, grant, sign_in.id)


async def test_a_pasted_token_survives_a_change_of_address_and_an_access_token_does_not(installation):
    old, new = at(installation, "https://old.example"), at(installation, "https://new.example")
    pasted = await tokens.create(old, "agent")
    access = await access_token(old, await tokens.verify(new, pasted))
    assert await tokens.verify(old, access)
    with pytest.raises(BadToken):
        await tokens.verify(new, access)


async def test_an_access_token_expires_before_its_grant(installation, monkeypatch):
    installation = at(installation, "https://mail.example.com")
    grant = await tokens.verify(installation, await tokens.create(installation, "agent"))
    assert (
        await tokens.verify(installation, await access_token(installation, grant))
    ).expires <= time.time() + 3600
    monkeypatch.setattr(tokens, "ACCESS_SECONDS", -1)
    with pytest.raises(BadToken, match="expired"):
        await tokens.verify(installation, await access_token(installation, grant))


async def test_a_token_lasts_as_long_as_its_key_is_listed(installation):
    token, key = await tokens.create(installation, "agent"), new_key()
    assert await tokens.verify(
        dataclasses.replace(installation, vault=Vault(lambda: [key, *installation.settings.keys()])), token
    )
    with pytest.raises(BadToken):
        await tokens.verify(dataclasses.replace(installation, vault=Vault(lambda: [key])), token)


def test_scopes_are_read_as_people_type_them():
    assert scopes.parse(["Send, read", "MAIL:organise"]) == [READ, ORGANIZE, SEND]
    assert scopes.parse(None) == scopes.parse(["all"]) == list(SCOPES)
    assert "mail:files" not in SCOPES and scopes.parse(["Files, all"]) == [*SCOPES, "mail:files"]
    for typed in ("write", "", ","):
        with pytest.raises(Invalid, match="Choose from read"):
            scopes.parse([typed])
