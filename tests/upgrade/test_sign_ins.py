"""A sign-in that a release made gains nothing from a newer one, at either version."""

import asyncio

import pytest

from tests.upgrade.releases import COMMITS
from tests.upgrade.test_stored_work import upgrade  # noqa: F401
from tests.web.browsing import PASSWORD, Browser, Host, answer_in, words
from tests.world import request


@pytest.mark.timeout(400)
@pytest.mark.parametrize("commit", COMMITS)
async def test_a_released_replica_never_gives_an_older_sign_in_more(upgrade):  # noqa: F811
    old, new, http = upgrade.old, upgrade.new, upgrade.http
    browser, host = Browser(http), Host(http)

    async def may_draft(issued):
        answer = await http.post(
            "/mcp", **request("tools/call", {"name": "list_drafts"}, issued["access_token"])
        )
        return {200: True, 403: False}[answer.status_code]

    async def ask_for_more():
        page = await browser.open(host.url(scope="mail:read mail:draft", resource=None))
        return await browser.submit(page, answer="allow")

    await upgrade.command(upgrade.release, "password", "--password-stdin", stdin=f"{PASSWORD}\n")
    await upgrade.start(old)
    await browser.sign_in()
    await host.register()
    first = await host.connect(browser, asking="mail:read")

    await upgrade.start(new)
    http.base_url = new.url
    assert "older version" in words(await ask_for_more())
    await asyncio.to_thread(old.stop)
    second = (await host.exchange(answer_in(await ask_for_more())["code"])).json()
    assert [await may_draft(each) for each in (first, second)] == [False, True]

    # The release comes back, as after a rollback.
    await upgrade.start(old)
    http.base_url = old.url
    assert not await may_draft(first) and (await host.refresh(first)).status_code == 400
    assert await may_draft((await host.refresh(second)).json())
    http.base_url = new.url
    assert (await host.refresh(first)).json()["scope"] == "mail:read"
