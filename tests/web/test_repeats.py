"""A form that is posted twice is carried out once."""

import asyncio
import re
from pathlib import Path

import pytest
from sqlalchemy import select

from mailmcp import web
from mailmcp.admin import agents
from mailmcp.auth import tokens
from mailmcp.store.history import audit
from mailmcp.store.tables.auth import last_forms
from tests.web.browsing import PASSWORD, Browser
from tests.world import first_owner


@pytest.mark.both_databases
async def test_taps_on_several_replicas_get_one_answer_which_the_database_cannot_read(reach, db, browser):
    first, second = Browser(reach()), Browser(reach())
    form = await first.open("/sign-in")
    second.http.cookies = dict(first.http.cookies)
    taps = await asyncio.gather(*(each.submit(form, password=PASSWORD) for each in (first, second)))
    assert taps[0].status_code == 303 and taps[0].headers == taps[1].headers
    assert len(await db.read(audit.newest, 9, audit.Filter(action="sign_in"))) == 2, "with the fixture's"
    stored = await db.read(lambda tx: str(tx.execute(select(last_forms)).all()))
    assert stored != "[]" and first.http.cookies["__Host-mailmcp"] not in stored


async def test_a_form_is_a_new_act_after_another_or_on_a_new_page(installation, browser):
    await tokens.create(installation, "agent")
    (agent,) = await installation.db.read(first_owner(installation).agents)
    path = f"/agents/{agent.grant.id}"
    page = await browser.open(path)
    for name in ("one", "two", "one"):
        await browser.submit(page, f"[action='{path}/name']", name=name)
        assert (await installation.db.read(first_owner(installation).agents))[0].grant.name == name
    await agents.rename(first_owner(installation), agent.grant.id, "elsewhere")
    await browser.submit(await browser.open(path), f"[action='{path}/name']", name="one")
    assert (await installation.db.read(first_owner(installation).agents))[0].grant.name == "one"


def test_no_form_has_a_field_named_like_one_that_every_form_hides():
    folder = Path(web.__file__).with_name("templates")
    macro = (folder / "parts.html").read_text().partition("{% endmacro %}")[0]
    hidden = re.findall(r'name="(\w+)"', macro)
    everywhere = re.findall(r'name="(\w+)"', "".join(each.read_text() for each in folder.iterdir()))
    assert hidden and [name for name in everywhere if name in hidden] == hidden
