"""A person is invited, signs in beside others, and is removed with all that is theirs."""

import asyncio

import pytest
from sqlalchemy import func, select

from mailmcp.admin import invitations, people
from mailmcp.auth import guesses, owner
from mailmcp.store.tables import metadata
from tests.on_disk import bytes_of
from tests.people.household import furnish, new_browser, sign_in
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, Host, html, plain, words
from tests.web.chromium import PHONE, chromium, press, shown
from tests.world import proven

HERS = "her own long password"


async def test_an_invited_person_connects_her_mail_and_agent_on_a_phone(world, dovecot, smtp, cli):
    world.installation.settings.private_networks = "127.0.0.1"
    world.account.fill([letter("His")])
    await world.connect()
    his_agent, account = await world.agent(), dovecot.account()
    account.fill([letter("Hers")])
    smtp.password = account.password
    await asyncio.to_thread(cli, "person", "add", " Zoë  Lee ")
    link = (await asyncio.to_thread(cli, "person", "invite", "zoë lee", MAILMCP_PUBLIC_URL=world.url)).stdout
    await world.http.get(link.strip())  # as a messenger does, for its preview

    async with chromium(world.url, **PHONE) as tab:
        await tab.goto(link.strip())
        await tab.get_by_label("New password").fill(HERS)
        await tab.get_by_label("Once more").fill(HERS)
        await tab.get_by_label("Time zone").fill("tokyo")
        assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        await press(tab, "Set the password")
        assert "you are signed in" in await shown(tab) and world.account.address not in await shown(tab)
        await tab.go_back()
        assert plain(tab.url) == f"{world.url}/"

        await tab.goto("/mailboxes/add")
        await tab.get_by_label("Mail address").fill(account.address)
        await tab.get_by_text("Servers", exact=True).click()
        await tab.get_by_label("IMAP server").fill(account.url)
        await tab.get_by_label("SMTP server").fill(smtp.url)
        await tab.get_by_label("Certificate").fill(account.server.ca_pem + smtp.ca_pem)
        await press(tab, "Continue")
        await tab.get_by_label("Password").fill(HERS)
        await press(tab, "Confirm")
        await tab.get_by_label("Mailbox password").fill(account.password)
        await press(tab, "Connect")
        await tab.get_by_text("The mirror is complete").wait_for()

    async with new_browser(world) as browser:
        assert (await browser.open(link.strip())).status_code == 403
        assert (await sign_in(browser, "ZOË LEE ", HERS)).status_code == 303
        host = Host(browser.http)
        await host.register()
        her_agent = await world.agent(token=(await host.connect(browser))["access_token"])
    (hers,), (his,) = await her_agent.search(), await his_agent.search()
    assert (hers["subject"], hers["date"][-6:], his["subject"]) == ("Hers", "+09:00", "His")


async def test_a_new_link_recovers_a_lost_sign_in_and_replaces_the_one_before(world):
    ann = proven(await people.add(world.installation, "Ann"))
    await owner.set_password(world.db, PASSWORD, ann.id)
    earlier, link = await invitations.invite(ann), await invitations.invite(ann)
    async with new_browser(world) as lost, new_browser(world) as new:
        assert (await sign_in(lost, "Ann")).status_code == 303, "the password works until the link is used"
        assert (await new.open(earlier)).status_code == 403
        form = await new.open(link)
        assert "10 to 1,000 characters" in words(await new.submit(form, password="short", again="short"))
        taps = await asyncio.gather(*(new.submit(form, password=HERS, again=HERS) for _ in range(2)))
        assert [tap.headers["location"] for tap in taps] == ["/", "/"]
        assert (await lost.open("/")).status_code == 303
        assert [(await sign_in(lost, "Ann", each)).status_code for each in (PASSWORD, HERS)] == [403, 303]


async def test_a_lone_owner_types_no_name_and_guesses_lock_out_only_their_target(world, monkeypatch):
    monkeypatch.setattr(guesses, "window_end", lambda now, seconds: 2**33)
    monkeypatch.setattr(guesses, "IN_ALL", 2)
    await owner.set_password(world.db, PASSWORD)
    async with new_browser(world) as stranger, new_browser(world) as his, new_browser(world) as hers:
        assert "hidden" in html(await his.open("/sign-in")).css_first("[name=username]").attributes
        ann = proven(await people.add(world.installation, "Ann"))
        await owner.set_password(world.db, HERS, ann.id)
        await sign_in(hers, "Ann", HERS)
        await hers.submit(await hers.open("/"), "[action='/sign-out']")

        known, unknown = [await sign_in(stranger, name, PASSWORD) for name in ("Ann", "Bob")]
        assert (known.status_code, words(known)) == (unknown.status_code, words(unknown))
        assert [(await sign_in(stranger, "Ann", "a guess")).status_code for _ in range(2)] == [403, 429]
        assert (await sign_in(his, "")).status_code == 303
        assert (await sign_in(hers, "Ann", HERS)).status_code == 303, "her own browser is known"


def rows(tx):
    counted = {name: select(func.count()).select_from(table) for name, table in metadata.tables.items()}
    return {name: tx.scalar(query) for name, query in counted.items()}


@pytest.mark.both_databases
async def test_removal_ends_every_way_in_and_leaves_no_row(world, dovecot, hook, cli, database):
    before = await world.db.read(rows)
    async with new_browser(world) as browser:
        ann = proven(await people.add(world.installation, "Ann"))
        member = await furnish(world, ann, dovecot.account(), "xylophonist", browser, hook)
        link = await invitations.invite(ann)
        download = await member.agent.save_attachment(attachment=member.handles["attachment"])
        stored = await world.db.read(rows)

        assert "first person" in (await asyncio.to_thread(cli, "person", "remove", "owner", status=1)).stderr
        await asyncio.to_thread(cli, "person", "remove", "ann", "--yes")
        assert (await world.post("tools/list", token=member.agent.token)).status_code == 401
        assert [(await browser.open(url)).status_code for url in ("/", link, download["url"])] == [
            303,
            403,
            404,
        ]

    assert sum(stored[name] > before[name] for name in before) > 20
    left = {name for name, count in (await world.db.read(rows)).items() if count > before[name]}
    # These are the installation's, and name nobody.
    assert left <= {"audit", "key_values", "oauth_clients", "rates", "replicas"}
    await world.replica.audit.flush()
    everything = await world.db.read(
        lambda tx: [tx.execute(t.select()).all() for t in metadata.sorted_tables]
    )
    assert not [word for word in ("xylophonist", "Ann", member.account.address) if word in str(everything)]
    assert ".person." not in str(everything)
    if database == "sqlite":
        files = list(world.installation.settings.home.glob("mailmcp.db*"))
        await eventually(lambda: b"lophonist" not in bytes_of(*files))
    assert member.account.messages("Archive")
