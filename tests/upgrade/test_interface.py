"""Whatever a release offered to programs is still offered."""

import importlib
import tomllib

import httpx2
import pytest

from tests.cluster import ROOT
from tests.upgrade import compatibility
from tests.upgrade.releases import COMMITS, TODAY, released
from tests.world import request

ROUTES = """
    POST /mcp, POST /mcp/, GET /healthz, GET /static/style.css, GET /.well-known/oauth-protected-resource,
    GET /.well-known/oauth-protected-resource/mcp, GET /.well-known/oauth-authorization-server,
    GET /authorize, POST /authorize, POST /token, POST /register, POST /revoke, GET /sign-in, POST /sign-in,
    POST /sign-out, GET /, GET /activity, POST /agents/revoke, GET /approvals, POST /approvals,
    GET /approvals/dft_x, POST /approvals/dft_x, GET /approvals/dft_x/files/2
"""


def served_by(version, folder):
    """What a fresh installation lists over MCP, and the routes that it answers."""
    folder.mkdir()
    environment = {"MAILMCP_HOME": str(folder / "home")}
    token = version.run(environment, "token", "create", "agent").strip()
    replica = version.replica(folder, "replica", environment)
    replica.start()
    try:
        replica.wait_until_healthy()
        with httpx2.Client(base_url=replica.url, trust_env=False, timeout=60) as http:

            def listed(method, field):
                return http.post("/mcp", **request(method, token=token)).json()["result"][field]

            return {
                "tools": listed("tools/list", "tools"),
                "prompts": {
                    (prompt["name"], argument["name"], argument.get("required", False))
                    for prompt in listed("prompts/list", "prompts")
                    for argument in prompt["arguments"]
                },
                "resources": {
                    each["uriTemplate"] for each in listed("resources/templates/list", "resourceTemplates")
                },
                "routes": {
                    route.strip()
                    for route in ROUTES.split(",")
                    if http.request(*route.split()).status_code not in (404, 405)
                },
            }
    finally:
        replica.close()


@pytest.mark.parametrize("commit", COMMITS)
def test_every_tool_prompt_resource_and_route_is_still_served(commit, environment, tmp_path):
    old, new = served_by(released(commit), tmp_path / "old"), served_by(TODAY, tmp_path / "new")
    assert len(old["tools"]) >= 21
    assert len(old["routes"]) == len(ROUTES.split(","))
    assert list(compatibility.in_tools(old["tools"], new["tools"])) == []
    for kind in ("prompts", "resources", "routes"):
        assert old[kind]
        assert old[kind] - new[kind] == set()


@pytest.mark.parametrize("commit", COMMITS)
def test_every_command_flag_and_setting_still_exists(commit):
    old, new = released(commit).command_line(), TODAY.command_line()
    assert {"--no-wait", "--smtp-password-stdin"} < old["commands"]["mailmcp mailbox add"]["flags"].keys()
    assert list(compatibility.in_commands(old["commands"], new["commands"])) == []
    assert "MAILMCP_HOME" in old["settings"]
    assert set(old["settings"]) - set(new["settings"]) == set()


def test_the_entry_points_stay_where_they_were():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts["mailmcp"] == "mailmcp.cli:main"
    assert callable(importlib.import_module("mailmcp.app").Replica)


def tool(arguments, result):
    return [{"name": "t", "inputSchema": arguments, "outputSchema": result}]


A = {"properties": {"a": {"type": "string"}}}


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (tool(A, A), [], "t is gone"),
        (tool(A, A), tool({}, A), "t.a is gone"),
        (tool(A, A), tool(A | {"required": ["a"]}, A), "t.a is now required"),
        (tool({"items": A}, A), tool({"items": {"properties": {"a": {}}}}, A), "t[].a has another type"),
        (tool({"enum": [1, 2]}, A), tool({"enum": [1]}, A), "t takes fewer values"),
        (tool({"maximum": 9}, A), tool({"maximum": 8}, A), "t has a tighter maximum"),
        (tool(A, A | {"required": ["a"]}), tool(A, A), "t's result.a may now be left out"),
    ],
)
def test_the_comparison_notices_a_break(old, new, found):
    assert list(compatibility.in_tools(old, new)) == [found]
