import time

import httpx2
import pytest

from mailmcp.errors import Invalid, SignInRefused, Unavailable
from mailmcp.remote.providers.loopback_redirect import Redirect
from mailmcp.remote.providers.oauth import App, refresh, sign_in_by_device_code


async def browse(url, **options):
    async with httpx2.AsyncClient(trust_env=False) as browser:
        return await browser.get(url, **options)


async def test_a_device_shows_its_code_and_polls_until_the_owner_is_done(sign_in_service):
    shown = []
    tokens = await sign_in_by_device_code(sign_in_service.app(), lambda _, code: shown.append(code))
    assert shown == ["ABCD-1234"]
    assert tokens.refresh_token in sign_in_service.refresh_tokens
    assert 3000 < tokens.expires_at - time.time() <= 3600
    assert "offline_access" in sign_in_service.requests[0].form["scope"]
    assert tokens.access_token not in repr(tokens)


@pytest.mark.parametrize("error", ["authorization_declined", "expired_token"])
async def test_a_device_stops_when_the_provider_says_so(sign_in_service, error):
    sign_in_service.polls += ["temporarily_unavailable", error]
    with pytest.raises(SignInRefused, match=error):
        await sign_in_by_device_code(sign_in_service.app(), lambda *_: None)


async def test_a_browser_on_this_machine_finishes_the_redirect(sign_in_service):
    redirect = Redirect(sign_in_service.app("google"), "owner@example.com")
    async with redirect.listening() as page:
        back = (await browse(page)).headers["location"]
        assert (await browse(back.replace("state=", "state=x"))).status_code == 404
        assert "terminal" in (await browse(back)).text
        assert (await redirect.tokens()).access_token in sign_in_service.access_tokens


async def test_a_browser_elsewhere_finishes_it_by_its_pasted_address(sign_in_service):
    redirect = Redirect(sign_in_service.app("google"), "owner@example.com")
    async with redirect.listening() as page:
        back = (await browse(page)).headers["location"]
        with pytest.raises(Invalid, match="not the answer"):
            redirect.receive(page)
        redirect.receive(f" '{back.removeprefix('http://')}'\n")
        assert (await redirect.tokens()).access_token in sign_in_service.access_tokens


@pytest.mark.parametrize("rotates", [True, False])
async def test_a_refresh_keeps_whichever_refresh_token_is_good(sign_in_service, rotates):
    sign_in_service.rotates = rotates
    tokens = await refresh(sign_in_service.app(), sign_in_service.issue()["refresh_token"])
    assert {tokens.refresh_token} == sign_in_service.refresh_tokens


async def test_a_revoked_refresh_token_is_a_refusal(sign_in_service):
    with pytest.raises(SignInRefused, match="invalid_grant: Token has been expired or revoked"):
        await refresh(sign_in_service.app(), "gone")


@pytest.mark.parametrize("page", [(503, {}, {"error": "x"}), (403, {}, b"<html>Blocked"), (200, {}, {})])
async def test_an_outage_is_not_taken_for_a_revocation(sign_in_service, page):
    sign_in_service.pages["/token"] = page
    with pytest.raises(Unavailable):
        await refresh(sign_in_service.app(), "good")


def test_tokens_never_travel_in_plain_text():
    with pytest.raises(Invalid, match="HTTPS"):
        App("google", "id", base_url="http://example.test")
