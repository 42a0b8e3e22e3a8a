"""The client documents of the big hosts, kept here because their sites refuse some servers' addresses."""

import re

from mailmcp.store.auth.oauth import Client

_LOOPBACK = ("http://127.0.0.1/callback", "http://localhost/callback")

# Each client id with its name and redirect addresses. `{id}` differs from one MCP server to the next.
_KNOWN = {
    "https://claude.ai/oauth/mcp-oauth-client-metadata": (
        "Claude",
        ["https://claude.ai/api/mcp/auth_callback"],
    ),
    "https://claude.ai/oauth/claude-code-client-metadata": ("Claude Code", [*_LOOPBACK]),
    "https://chatgpt.com/oauth/codex/client.json": ("Codex", [*_LOOPBACK]),
    "https://chatgpt.com/oauth/codex/{id}/client.json": ("Codex", [uri + "/{id}" for uri in _LOOPBACK]),
    "https://chatgpt.com/oauth/client.json": (
        "ChatGPT",
        ["https://chatgpt.com/connector_platform_oauth_redirect"],
    ),
    "https://chatgpt.com/oauth/{id}/client.json": ("ChatGPT", ["https://chatgpt.com/connector/oauth/{id}"]),
    "https://vscode.dev/oauth/client-metadata.json": (
        "Visual Studio Code",
        ["http://127.0.0.1/", "https://vscode.dev/redirect"],
    ),
}


def known_client(client_id: str) -> Client | None:
    """Return the client as its document describes it, or None if it is none of these."""
    for pattern, (name, uris) in _KNOWN.items():
        if found := re.fullmatch(
            re.escape(pattern).replace(r"\{id\}", "(?P<id>[A-Za-z0-9_-]{1,128})"), client_id
        ):
            return Client(client_id, name, [uri.format_map(found.groupdict()) for uri in uris], stale=0)
    return None
