"""The pages that change an agent and make a token."""

import pytest

from mailmcp.admin import agents
from mailmcp.auth import tokens
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import DRAFT, READ, SEND, Access
from tests.web.browsing import MARKUP, html, words, works
from tests.world import first_owner

ACCESS = "[action$='/access']"


@pytest.mark.parametrize(
    ("after", "wider"),
    [
        (Access([READ], [1], ["inbox"], search_fetch=True), False),
        (Access([READ, SEND], [1], ["inbox"]), True),
        (Access([READ], [3], ["inbox"]), True),
        (Access([READ], None, ["inbox"]), True),
        (Access([READ], [1], ["trash"]), True),
        (Access([READ], [1], None), True),
    ],
)
def test_what_counts_as_widening(after, wider):
    assert after.exceeds(Access([READ, DRAFT], [1, 2], ["inbox", "sent"])) == wider


@pytest.mark.both_databases
async def test_new_access_holds_for_open_sign_ins_and_only_widening_asks_for_the_password(
    installation, browser, host, stored_mailboxes
):
    issued = await host.connect(browser, scope=[READ, DRAFT])
    page = await browser.open(f"/agents/{(await works(installation, issued)).id}")
    me = stored_mailboxes[0]
    await browser.follow(await browser.submit(page, ACCESS, scope=READ, mailbox=me.handle, folders="inbox"))
    grant = await works(installation, issued)
    assert (grant.scopes, grant.mailbox_ids, grant.folders) == ({READ}, {me.id}, ("inbox",))

    asking = await browser.submit(await browser.open(page.url), ACCESS, scope=[READ, SEND])
    assert (await works(installation, issued)).scopes == {READ}
    await browser.follow(await browser.confirm(asking))
    assert (await works(installation, issued)).scopes == {READ, SEND}
    # Hosts name at each refresh the scopes that they were first given.
    issued = (await host.refresh(issued, scope=f"{READ} {DRAFT}")).json()
    assert (await works(installation, issued)).scopes == {READ, SEND}

    await host.connect(browser, asking=DRAFT, scope=DRAFT)
    assert (await works(installation, issued)).scopes == {READ, SEND}, "what was taken away does not return"


async def test_one_sign_in_is_ended_and_the_other_goes_on(installation, browser, host):
    first, second = await host.connect(browser), await host.connect(browser)
    page = await browser.open(f"/agents/{(await works(installation, first)).id}")
    for _ in range(2):
        after = await browser.follow(await browser.submit(page, "[action$='/sign-out']"))
    assert words(after).count("Signed in today") == 1
    assert not await works(installation, first) and (await host.refresh(first)).status_code == 400
    assert await works(installation, second)


async def test_a_reuse_is_shown_to_the_owner(installation, browser, host, cli, monkeypatch):
    monkeypatch.setattr("mailmcp.auth.oauth.RETRY_SECONDS", 0)
    first = await host.connect(browser)
    live = (await host.refresh(first)).json()
    await host.refresh(first)
    grant = await works(installation, live)
    assert "outdated token used" in words(await browser.open("/"))
    assert "Needs you Host (host.example) sent an outdated token" in words(await browser.open("/"))
    assert "mailmcp refused an outdated token of Host" in words(await browser.open("/activity"))
    assert "so does a thief" in words(await browser.open(f"/agents/{grant.id}"))
    sign_in, *_, reused = cli("token", "show", grant.name).stdout.splitlines()[-1].split()
    assert reused != "never"
    cli("token", "sign-out", grant.name, sign_in)
    assert not await works(installation, live)


async def test_a_paused_agent_stays_paused_when_it_signs_in_again(installation, browser, host):
    await agents.set_paused(
        first_owner(installation), (await works(installation, await host.connect(browser))).id, True
    )
    assert "is paused" in words(await browser.open(host.url()))
    assert (await works(installation, await host.connect(browser))).paused


async def test_a_token_needs_the_password_and_a_repeated_form_shows_the_same_one(
    installation, browser, stored_mailboxes
):
    form = await browser.open("/agents/token")
    assert "A name has 1 to 60" in words(await browser.submit(form, name=" "))
    asking = await browser.submit(form, name=MARKUP, scope=READ, expires="30d")
    assert await installation.db.read(grants.agents) == []
    pages = [await browser.confirm(asking) for _ in range(2)]
    (token,) = {html(page).css_first("#token").text() for page in pages}
    grant = await tokens.verify(installation, token)
    assert (grant.name, grant.scopes, len(grant.mailbox_ids), bool(grant.expires)) == (
        MARKUP,
        {READ},
        2,
        True,
    )
    assert f"export MAILMCP_TOKEN={token}" in words(pages[0])

    taken = await browser.confirm(await browser.submit(await browser.open("/agents/token"), name=MARKUP))
    assert "already called" in words(taken) and token not in taken.text
    for page in (
        pages[0],
        taken,
        *[await browser.open(f"/agents/{grant.id}{end}") for end in ("", "/revoke")],
    ):
        assert not html(page).css("script:not([src='/static/steps.js']), b")
