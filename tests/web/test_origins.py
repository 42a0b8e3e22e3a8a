import httpx2
import pytest
from starlette.responses import Response

from mailmcp.errors import Invalid
from mailmcp.settings import Settings, load_settings
from mailmcp.web.host_header import KnownHosts


async def test_listed_origins_may_call_the_endpoint_from_a_browser_and_no_others():
    settings = Settings(allowed_origins="Agent.example.com/, http://box.lan:3000 vscode-file://vscode-app")
    transport = httpx2.ASGITransport(KnownHosts(Response(), settings))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        for origin in (
            "https://chatgpt.com",
            "https://agent.example.com",
            "http://box.lan:3000",
            "vscode-file://vscode-app",
        ):
            asking = {
                "Access-Control-Request-Method": "POST",
                "Access-Control-Request-Headers": "authorization",
            }
            for method, more in [("OPTIONS", asking), ("POST", {})]:
                answer = await http.request(method, "/mcp", headers={"Origin": origin, **more})
                assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, origin)
            assert (
                "access-control-allow-origin" not in (await http.get("/", headers={"Origin": origin})).headers
            )
        for origin in ("http://claude.ai", "https://agent.example.com:8443", "http://box.lan"):
            refused = await http.post("/mcp", headers={"Origin": origin})
            assert refused.status_code == 403 and "MAILMCP_ALLOWED_ORIGINS" in refused.text


def test_a_wildcard_is_no_origin(monkeypatch):
    monkeypatch.setenv("MAILMCP_ALLOWED_ORIGINS", "*")
    with pytest.raises(Invalid, match=r"MAILMCP_ALLOWED_ORIGINS: '\*' is not an origin"):
        load_settings()
