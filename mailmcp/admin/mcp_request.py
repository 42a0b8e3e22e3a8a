"""An MCP request as a client writes it, for the demo's curl line and the doctor's probes."""

import json

VERSION = "2026-07-28"


def mcp_request(method: str, params: dict[str, object], token: str = "") -> tuple[dict[str, str], str]:
    """Return the headers and the body of a request."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {
        "Authorization": token and f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": method,
        "Mcp-Name": str(params.get("name", "")),
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    return {name: value for name, value in headers.items() if value}, json.dumps(body, separators=(",", ":"))
