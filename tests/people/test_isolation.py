"""One person tries everything that is served with another's handles, and gets what unknown ones get.

The lists come from the application's own tables, so a new tool or route fails here until it is covered.
"""

import dataclasses
import json
import re
from functools import partial

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import PromptReference, ResourceTemplateReference

from mailmcp.admin import outbox, rules, snoozes, webhook
from mailmcp.agent import links, prompts, resources
from mailmcp.agent.tools import TOOLS
from mailmcp.app import Replica
from tests.agent.test_access import CALLS, URIS, filled
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, html
from tests.world import ToolError

pytestmark = [pytest.mark.both_databases, pytest.mark.timeout(400)]

ALWAYS = {"from": "0", "until": "9999999999"}
ACCESS = {"scope": "mail:read", "mailbox": "{mailbox}"}
CODE = {"code": "{draft_code}"}
# Each page, with the queries or forms that can name something. What ends a thing comes after its other uses.
PAGES = {
    "GET /": [{}],
    "GET /account": [{}],
    "GET /activity": [{}, {"agent": "{agent}"}, {"kind": "failed"}],
    "GET /activity/reads": [{"who": "{agent_name}", "first": "0", "last": "9999999999"}],
    "GET /changes": [{}],
    "GET /changes/{change}": [{}],
    "GET /snoozed": [{}],
    "GET /undo": [{"agent": "{agent}", "from": "0"}],
    "GET /rules": [{}],
    "GET /rules/{rule}": [{}],
    "GET /messages/{message}": [{}],
    "GET /messages/{message}/files/{attachment}": [{}],
    "GET /messages/{message}/files/{attachment}/pages": [{}],
    "GET /messages/{message}/files/{attachment}/pages/{number}": [{}],
    "GET /agents": [{}],
    "GET /agents/connect": [{}],
    "GET /agents/allow": [{"person": "2", **ACCESS}],
    "GET /agents/token": [{}],
    "GET /agents/{agent}": [{}],
    "GET /agents/{agent}/revoke": [{}],
    "GET /notifications": [{}],
    "GET /mailboxes": [{}],
    "GET /mailboxes/add": [{}],
    "GET /mailboxes/{mailbox}": [{}],
    "GET /mailboxes/{mailbox}/signature": [{}],
    "GET /mailboxes/{mailbox}/folders": [{}],
    "GET /mailboxes/{mailbox}/servers": [{}],
    "GET /mailboxes/{mailbox}/sync": [{}],
    "GET /mailboxes/{mailbox}/sign-in": [{}],
    "GET /mailboxes/{mailbox}/remove": [{}],
    "GET /approvals": [{}, {"agent": "{agent}"}],
    "GET /approvals/{draft}": [{}],
    "GET /approvals/{draft}/edit": [{}],
    "GET /approvals/{draft}/files/{part}": [{}],
    "GET /approvals/{draft}/files/{part}/pages": [{}],
    "GET /approvals/{draft}/files/{part}/pages/{number}": [{}],
    "GET /approvals/{draft}/styled": [{}],
    "GET /authorize": [{}],
    "POST /authorize": [{"pick": "{host}"}, {"agent": "{host}", "answer": "allow", "scope": "mail:read"}],
    "POST /snoozed": [{"message": "{snoozed}"}],
    "POST /changes/{change}": [{}],
    "POST /rules": [{"mailbox": name, "query": "a", "read": "on"} for name in ("{mailbox}", "{address}")],
    "POST /rules/{rule}": [{"answer": "approve", "code": "{rule_code}"}, {"position": "1"}],
    "POST /undo": [{"agent": "{agent}", **ALWAYS}],
    "POST /approvals/{draft}/edit": [CODE | {"to": "not an address"}],
    "POST /approvals": [
        {"{draft}:{draft_code}": "now", "answer": "reject"},
    ],
    "POST /approvals/{draft}": [CODE | {"answer": each} for each in ("approve", "reject", "retry")],
    "POST /agents/allow": [{}],
    "POST /agents/token": [{"name": "New", **ACCESS}],
    "POST /agents/{agent}/name": [{"name": "Renamed"}],
    "POST /agents/{agent}/access": [ACCESS],
    "POST /agents/{agent}/pause": [{}],
    "POST /agents/{agent}/resume": [{}],
    "POST /agents/{agent}/sign-out": [{"sign_in": "{sign_in}"}],
    "POST /mailboxes/{mailbox}": [{"send": "auto", "revision": "1"}],
    "POST /mailboxes/{mailbox}/signature": [{"message": "{message}"}],
    "POST /mailboxes/{mailbox}/sign-in": [{"mailbox_password": "\n"}],
    "POST /mailboxes/{mailbox}/folders": [{"exclude": "No such folder", "revision": "1"}],
    "POST /mailboxes/{mailbox}/servers": [{"imap": "no server", "revision": "1"}],
    "POST /mailboxes/add": [{"address": "{address}", "imap": "imaps://127.0.0.1:1", "smtp": "no server"}],
    "POST /agents/revoke": [{"grant": "{agent}"}],
    "POST /mailboxes/{mailbox}/remove": [{}],
}
# These are only checked for what they reveal and change, since one's own handle may be answered alike.
QUIET = [
    ("POST /rules/{rule}", {"answer": "dismiss", "until": "9999999999"}),
    ("POST /rules/{rule}", {"answer": "remove"}),
    ("GET /changes/{move}", {}),
    *(("POST /changes/{move}", {"answer": each}) for each in ("approve", "reject")),
    ("POST /approvals/{draft}", CODE | {"answer": "arrived"}),
    ("POST /approvals/{draft}", {"answer": "dismiss"}),
    ("POST /agents/{own_host}/sign-out", {"sign_in": "{sign_in}"}),
]
TAKE_NO_HANDLE = {
    "/mcp": "walked below",
    "/mcp/": "the same",
    "/healthz": "",
    "/metrics": "has no address or subject, as test_metrics.py checks",
    "/static": "",
    "/.well-known/oauth-protected-resource": "",
    "/.well-known/oauth-protected-resource/mcp": "",
    "/.well-known/oauth-authorization-server": "",
    "/register": "",
    "/token": "takes a secret",
    "/revoke": "takes a secret",
    links.ROUTE: "takes a secret",
    "/sign-in": "takes a secret",
    "/first-password": "takes a secret",
    "/invitation": "takes a secret",
    "/mailboxes/signed-in": "takes a secret that is bound to the session",
    "/sign-out": "acts on who is signed in",
    "POST /account": "acts on who is signed in",
    "POST /account/password": "acts on who is signed in",
    "POST /notifications": "acts on who is signed in",
}
MORE_CALLS = {
    "search_messages": [
        {"query": "{agent_name}", "sort": "relevance"},
        {"query": "{agent_name}"},
        {"query": "content:{agent_name}"},
        {"query": "in:{agent_name}"},
        {"query": "label:{agent_name}"},
        {"query": "is:snoozed"},
        {"limit": 1, "cursor": "{search_cursor}"},
    ],
    "find_contacts": [{"query": "{agent_name}"}],
    "wait_for_changes": [{"cursor": "{events_cursor}"}],
    "create_draft": [{"attachments": [{kind: f"{{{kind}}}"}]} for kind in ("upload", "message")],
}


def unknown(handles):
    """Handles of the same shapes that never existed."""
    made_up = {name: value[:4] + "a" * (len(value) - 4) for name, value in handles.items()}
    codes = {name: "0" * len(value) for name, value in handles.items() if name.endswith("_code")}
    return made_up | codes | {"address": "nobody@example.com", "agent_name": "nonesuchword"}


def without(text, handles):
    """An answer may repeat what was asked."""
    for name, value in sorted(handles.items(), key=lambda each: -len(each[1])):
        text = text.replace(value, name)
    return text


def reveals(text, member, asked=""):
    names = [value for name, value in member.handles.items() if name != "authorize"]
    return [name for name in names if name in text and name not in asked]


async def state_of(member):
    owner, account = member.owner, member.account
    return [
        [(each.address, each.config) for each in await owner.db.read(owner.mailboxes)],
        [each.grant for each in await owner.db.read(owner.agents)],
        [each.id for each in await owner.db.read(owner.sign_ins)],
        await rules.every(owner),
        await snoozes.soonest(owner, 0, 9),
        await webhook.host(owner),
        (await outbox.show(owner, member.handles["draft"])).state,
        await member.agent.list_changes(),
        {name: account.flags(name) for name in account.folders()},
    ]


def pairs(household):
    return [household, household[::-1]]


async def test_every_route_is_covered(installation):
    with_metrics = installation.settings.model_copy(update={"metrics": True})
    gate = type("Gate", (), {"observers": [], "__call__": None})()
    routes = Replica(dataclasses.replace(installation, settings=with_metrics)).routes(gate)
    served = {(min(getattr(route, "methods", None) or ["ANY"]), route.path) for route in routes}
    named = {f"{method} {path}" for method, path in served if path not in TAKE_NO_HANDLE}
    assert named - set(TAKE_NO_HANDLE) == set(PAGES)


async def visit(member, page, fields, handles):
    """Opens a page or posts a form, and returns the status, the redirect and the HTML as one string."""
    method, path = page.split()
    handles = handles | {"part": "2", "number": "1", "own_host": member.handles["host"]}
    path, fields, browser = filled(path, handles), filled(fields, handles), member.browser
    path = member.handles["authorize"] if path == "/authorize" else path
    if method == "GET":
        response = await browser.http.get(path, params=fields or None)
    else:
        csrf = html(await browser.open("/account")).css_first("[name=csrf]").attributes["value"]
        fields |= {"csrf": csrf, "owner_password": PASSWORD, "form_id": "f" * 32}
        response = await browser.http.post(path, data=fields)
    if (leads_to := response.headers.get("location", "")).startswith("/"):
        response = await browser.open(leads_to)
    # These are made anew for each form.
    text = re.sub(r'name="(showing|form_id|confirmed|pending|proposal)" value="[^"]*"', "", response.text)
    return f"{response.status_code} {leads_to} {text}"


async def test_pages_and_forms(world, household):
    requests = [(page, fields) for page, ways in PAGES.items() for fields in ways]
    for visitor, other in pairs(household):
        before, never = await state_of(other), unknown(other.handles)
        for page, fields in requests + QUIET:
            asked = json.dumps(filled([page, fields], other.handles))
            got = await visit(visitor, page, fields, other.handles)
            assert not reveals(got, other, asked), page
            if asked != json.dumps([page, fields]):
                expected = await visit(visitor, page, fields, never)
                assert without(got, other.handles) == without(expected, never), (page, fields)
        assert await state_of(other) == before
    assert world.smtp.received == []

    # The table is right: for their owner, the handles do name something.
    member = household[1]
    for page, fields in requests:
        if filled([page, fields], member.handles) != [page, fields]:
            expected = without(await visit(member, page, fields, never := unknown(member.handles)), never)
            got = await visit(member, page, fields, member.handles)
            assert without(got, member.handles) != expected, (page, fields)


def ways_to_call(name, tool):
    ways = CALLS[name] + MORE_CALLS.get(name, [])
    if "mailbox" in tool.definition["inputSchema"]["properties"]:
        ways += [ways[0] | {"mailbox": named} for named in ("{mailbox}", "{address}", "{agent_name}")]
    return ways


async def answers(agent, handles):
    """What each tool, resource, prompt and completion gives for these handles."""
    client, found = agent.client, {}

    async def note(question, asking):
        try:
            answer = await asking
        except (ToolError, MCPError) as error:
            answer = str(error)
        found[json.dumps(question)] = re.sub(r"chg_\w+", "a change", str(answer))

    for name, tool in TOOLS.items():
        for way in ways_to_call(name, tool):
            await note([name, way], agent.call(name, **filled(way, handles)))
    for uri in URIS:
        await note(uri, client.read_resource(filled(uri, handles)))
    await note("resources", client.list_resources())
    for name, prompt in prompts.PROMPTS.items():
        given = dict.fromkeys(prompt.arguments, "{mailbox} {message} {thread}")
        await note([name, given], client.get_prompt(name, filled(given, handles)))
    references = [ResourceTemplateReference(uri=each.uri_template) for each in resources.TEMPLATES]
    for reference in references + [PromptReference(name=name) for name in prompts.PROMPTS]:
        for argument in ("mailbox", "folder"):
            for typed, known in [("", {}), ("{agent_name}", {}), ("", {"mailbox": "{mailbox}"})]:
                asking = client.complete(
                    reference, filled({"name": argument, "value": typed}, handles), filled(known, handles)
                )
                await note([str(reference), argument, typed, known], asking)
    return found


async def test_tools_resources_prompts_and_completions(world, household):
    for caller, other in pairs(household):
        before, never = await state_of(other), unknown(other.handles)
        got, expected = await answers(caller.agent, other.handles), await answers(caller.agent, never)
        for question, answer in got.items():
            asked = filled(question, other.handles)
            assert not reveals(answer, other, asked), question
            if asked != question:
                assert without(answer, other.handles) == without(expected[question], never), question
        assert (await caller.agent.count_messages(query="in:anywhere -in:drafts"))["total"] == 3
        assert await state_of(other) == before
    assert world.smtp.received == []


async def test_streams_and_webhooks(world, household, hook):
    def told_of(draft):
        return [request.path for request in hook.requests if draft.encode() in request.body]

    for listener, other in pairs(household):
        own = filled(URIS[0], listener.handles)
        cursor = (await listener.agent.wait_for_changes())["cursor"]
        async with listener.agent.client.listen(
            resource_subscriptions=[*filled(URIS, other.handles), own], resources_list_changed=True
        ) as stream:
            assert stream.honored.resource_subscriptions == [own]
            await other.agent.create_folder(name="Theirs")
            other.account.append(letter("Theirs"))
            await other.agent.find("subject:theirs")
            listener.account.append(letter("Mine"))
            assert (await anext(aiter(stream))).uri == own
        mine = await listener.agent.find("subject:mine")
        news = (await listener.agent.wait_for_changes(cursor=cursor))["changes"]
        assert {each["message"] for each in news if each["kind"] == "arrived"} == {mine["message"]}

        held = await listener.agent.create_draft(to=["new@example.org"], subject="Hi", body="Hi.")
        await listener.agent.send_draft(draft=held["draft"], revision=1)
        assert await eventually(partial(told_of, held["draft"])) == [f"/{listener.secret}"]
