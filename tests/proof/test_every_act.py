"""Walks every command and form as an agent with a shell, or with the session's cookie, would."""

import re
import shlex
from urllib.parse import urlsplit

import pytest

from mailmcp.admin import agents, people
from mailmcp.admin.mailboxes import loosening
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.store.accounts.config import MailboxConfig
from mailmcp.store.auth.grants import READ, Access
from mailmcp.store.db import backup_files, key_values
from mailmcp.web.routes import routes
from tests.agent.test_access import filled
from tests.conftest import ROOT
from tests.manual.commands import commands
from tests.people.conftest import SECRETS
from tests.people.household import furnish, new_browser
from tests.people.test_isolation import state_of
from tests.proof import acts, shell
from tests.web.browsing import html, words

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
async def member(world, hook, tmp_path):
    await people.add(world.installation, "Ann")
    async with new_browser(world) as browser:
        member = await furnish(world, world.owner, world.account, SECRETS[0], browser, hook)
        await agents.create_token(world.owner, "paused", Access([READ], folders=["inbox"]), None)
        await agents.set_paused(world.owner, (await agents.named(world.owner, "paused")).grant.id, True)
        paused = (await agents.named(world.owner, "paused")).grant
        (mailbox,) = await world.db.read(world.owner.mailboxes)
        member.handles |= {
            "paused": paused.id,
            "paused_revision": str(paused.revision),
            "revision": str(mailbox.revision),
            "short_sign_in": member.handles["sign_in"][:8],
            "spare": urlsplit(hook.url("/", "127.0.0.1")).netloc,
            "file": str(tmp_path / "written.zip"),
            "backup": str(tmp_path / "backup"),
        }
        await backup_files.write(world.installation.settings, world.db, tmp_path / "backup")
        yield member


async def everything(member):
    db = member.owner.db
    secrets = [await db.read(key_values.starting, name) for name in ("password", "trust", "sealed.webhook")]
    summaries = await people.summaries(member.owner.installation)
    return [await state_of(member), secrets, [(each.owner.person, each.link_expires) for each in summaries]]


def test_every_command_is_classified():
    def named(line):
        return next(name for n in (2, 1) if f"mailmcp {(name := ' '.join(line.split()[:n]))}" in commands())

    every = {name[len("mailmcp ") :] for name, each in commands().items() if not hasattr(each, "commands")}
    assert {*map(named, acts.ASKING + acts.FREE), *acts.COMMANDS_TRIED_ELSEWHERE} == every


async def test_every_form_is_classified(installation):
    def shape(path):
        return re.sub(r"\{\w+\}", "{}", urlsplit(path.replace("{authorize}", "/authorize")).path)

    served = routes(installation, Audit(installation), Limits(installation.db))
    posted = {shape(route.path) for route in served if "POST" in (getattr(route, "methods", None) or ())}
    rows = acts.TAKE_THE_PASSWORD + acts.APPROVE + acts.GIVE_NOTHING
    assert {*(shape(path) for path, _ in rows), *acts.FORMS_TRIED_ELSEWHERE} == posted


async def test_without_the_password_commands_can_only_look_and_narrow(world, member, monkeypatch, tmp_path):
    async def run(line, **given):
        return await shell.run(*shlex.split(filled(line, member.handles)), stdin="a new password\n", **given)

    before = await everything(member)
    with monkeypatch.context() as patch:
        patch.setenv("MAILMCP_OAUTH_ISSUER", "https://id.example.com")  # for `token map`, and never called
        for line in acts.ASKING:
            succeeded, said = await run(line)
            assert not succeeded and shell.ASKS in said and "MAILMCP_PASSWORD" in said, (line, said)
    succeeded, said = await run("token create new", password="a wrong guess")
    assert not succeeded and "not the password" in said
    assert await everything(member) == before
    assert world.smtp.received == [] and not (tmp_path / "written.zip").exists()

    for line in acts.FREE:
        succeeded, said = await run(line)
        assert succeeded, (line, said)


async def test_the_cookie_alone_can_only_narrow(world, member):
    browser = member.browser
    csrf = html(await browser.open("/account")).css_first("[name=csrf]").attributes["value"]

    async def post(path, fields, key):
        form = filled(fields, member.handles) | {"csrf": csrf, "browser_key": key}
        return await browser.http.post(filled(path, member.handles), data=form)

    def asks(response):
        return bool(html(response).css("[name=owner_password]"))

    before = await everything(member)
    for path, fields in acts.TAKE_THE_PASSWORD:
        assert asks(response := await post(path, fields, browser.key)), (path, words(response))
    # The cookie holds the key's hash, which must not do in its place.
    for key in ("", browser.session.value.partition(".")[2]):
        for path, fields in acts.APPROVE:
            assert asks(response := await post(path, fields, key)), (path, response.text)
    assert await everything(member) == before and world.smtp.received == []

    for path, fields in acts.GIVE_NOTHING:
        response = await post(path, fields, "")
        assert response.status_code < 400 and not asks(response), (path, words(response))


def test_the_lists_of_settings_name_only_real_ones():
    assert loosening.HARMLESS | set(loosening.TIGHTENS) <= set(MailboxConfig.model_fields)


@pytest.mark.parametrize(
    ("call", "allowed"),
    [
        (r"grants\.add\b", {"auth/granting.py", "auth/tokens.py", "admin/doctor/live.py"}),
        (r"sign_ins\.set_access\b", {"auth/granting.py"}),
        (r"grants\.set_access\b", {"store/auth/sign_ins.py"}),
        (r"revise\w*\(.*paused=(?!True)", {"auth/granting.py"}),
        (
            r"tokens\.create\b",
            {"cli/demo/__init__.py", "cli/demo/sample_activity.py", "admin/doctor/public_url.py"},
        ),
        (r"\bProof\(", {"auth/granting.py", "admin/owner.py"}),
    ],
)
def test_nothing_else_widens_a_grant(call, allowed):
    files = (ROOT / "mailmcp").rglob("*.py")
    assert {
        str(each.relative_to(ROOT / "mailmcp")) for each in files if re.search(call, each.read_text())
    } == allowed
