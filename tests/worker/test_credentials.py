import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from mailmcp.errors import SignInRefused, Unavailable
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials, Identity, MailboxConfig, OAuthClient
from mailmcp.worker import credentials
from tests.servers.provider_oauth import CLIENT_ID
from tests.waiting import eventually


@pytest.fixture
def connected(installation, smtp, sign_in_service):
    """Adds a Google mailbox whose access token has `seconds` left."""
    smtp.access_tokens = sign_in_service.access_tokens

    async def add(seconds):
        issued = sign_in_service.issue()
        secret = Credentials(
            access_token=issued["access_token"],
            refresh_token=issued["refresh_token"],
            expires_at=time.time() + seconds,
        )
        config = MailboxConfig(
            identities=[Identity(address="me@example.com")],
            imap="imaps://unused.test",
            smtp=smtp.url,
            ca_pem=smtp.ca_pem,
            user="me@example.com",
            oauth=OAuthClient(provider="google", client_id=CLIENT_ID, base_url=sign_in_service.base_url),
        )
        sealed = installation.vault.seal(secret.model_dump_json())
        mailbox = await installation.db.write(mailboxes.add, "me@example.com", config, sealed)
        return SimpleNamespace(installation=installation, mailbox=mailbox)

    return add


async def log_in(leased):
    async with credentials.connect_smtp(leased):
        pass


async def stored(leased):
    return credentials.unseal(
        leased.installation.vault, await leased.installation.db.read(mailboxes.get, leased.mailbox.id)
    )


def hold_refreshes(service):
    go, answer = threading.Event(), service.pages["/token"]
    service.pages["/token"] = lambda request: (go.wait(60), answer(request))[1]
    return go


async def test_a_fresh_token_is_used_as_it_is(connected, sign_in_service):
    await log_in(await connected(3000))
    assert sign_in_service.refreshes == 0


@pytest.mark.both_databases
async def test_a_token_about_to_expire_is_replaced_once_for_all_connections(connected, sign_in_service, smtp):
    leased = await connected(60)
    await asyncio.gather(*(log_in(leased) for _ in range(3)))
    await log_in(leased)
    assert sign_in_service.refreshes == 1
    assert smtp.logins == [("me@example.com", True)] * 4
    assert {(await stored(leased)).refresh_token} == sign_in_service.refresh_tokens


async def test_a_refused_token_gets_one_refresh(connected, sign_in_service, smtp):
    leased = await connected(3000)
    sign_in_service.access_tokens.clear()
    await log_in(leased)
    smtp.access_tokens = set()
    with pytest.raises(SignInRefused):
        await log_in(leased)
    assert [accepted for _, accepted in smtp.logins] == [False, True, False, False]


async def test_a_revoked_sign_in_names_its_likely_cause_and_the_command(connected, sign_in_service):
    leased = await connected(0)
    sign_in_service.revoke()
    with pytest.raises(SignInRefused, match=r"revoked.*Testing.*mailbox set me@example.com --sign-in"):
        await log_in(leased)


@pytest.mark.parametrize("seconds", [60, 0])
async def test_an_outage_matters_only_once_the_token_has_expired(connected, sign_in_service, smtp, seconds):
    leased = await connected(seconds)
    sign_in_service.pages["/token"] = (503, {}, b"")
    [outcome] = await asyncio.gather(log_in(leased), return_exceptions=True)
    assert (outcome is None) if seconds else isinstance(outcome, Unavailable)


async def test_a_rotated_token_is_stored_though_the_worker_was_cancelled(connected, sign_in_service):
    leased = await connected(0)
    old, go = await stored(leased), hold_refreshes(sign_in_service)
    task = asyncio.create_task(log_in(leased))
    await eventually(lambda: sign_in_service.requests)
    task.cancel()
    go.set()
    await eventually(lambda: not credentials._refreshing)
    assert {(await stored(leased)).refresh_token} == sign_in_service.refresh_tokens != {old.refresh_token}


@pytest.mark.parametrize("old_one_works", [True, False])
async def test_a_new_sign_in_during_a_refresh_stands(connected, sign_in_service, installation, old_one_works):
    leased = await connected(0)
    go = hold_refreshes(sign_in_service)
    task = asyncio.create_task(log_in(leased))
    await eventually(lambda: sign_in_service.requests)
    if not old_one_works:
        sign_in_service.revoke()
    new = Credentials(**sign_in_service.issue(), expires_at=time.time() + 3600)
    await installation.db.write(
        mailboxes.reseal, leased.mailbox.id, installation.vault.seal(new.model_dump_json())
    )
    go.set()
    await task
    assert await stored(leased) == new
