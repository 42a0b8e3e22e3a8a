"""`mailmcp connect`: the set-up for each MCP host, with this server's address filled in."""

import json
import re
import shlex
import sys
from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

import typer

from mailmcp.auth import owner
from mailmcp.cli.installation import with_installation
from mailmcp.cli.terminal import say
from mailmcp.errors import Invalid
from mailmcp.settings import LOOPBACK, Settings
from mailmcp.store.installation import Installation

VARIABLE = "MAILMCP_TOKEN"


def _json(value: object) -> str:
    return json.dumps(value, indent=2)


def _claude_code(url: str, token: bool) -> str:
    add = f"claude mcp add --transport http --scope user mail {shlex.quote(url)}"
    if token:
        return f'Run:\n\n{add} --header "Authorization: Bearer ${VARIABLE}"'
    return f"Run:\n\n{add}\n\nThen type /mcp in Claude Code, choose mail, and authenticate."


def _claude(url: str, token: bool) -> str:
    return f"Open Settings > Connectors > Add custom connector, and paste:\n\n{url}\n\nThen choose Connect."


def _chatgpt(url: str, token: bool) -> str:
    return (
        "Turn on developer mode in Settings > Apps > Advanced settings. Create an app with OAuth as its\n"
        f"authentication and no client id, and paste:\n\n{url}"
    )


def _cursor(url: str, token: bool) -> str:
    headers = {"headers": {"Authorization": f"Bearer ${{env:{VARIABLE}}}"}} if token else {}
    return f"Add to ~/.cursor/mcp.json:\n\n{_json({'mcpServers': {'mail': {'url': url, **headers}}})}"


def _vscode(url: str, token: bool) -> str:
    headers = {"headers": {"Authorization": "Bearer ${input:mail-token}"}} if token else {}
    config: dict[str, object] = {"servers": {"mail": {"type": "http", "url": url, **headers}}}
    if token:
        asked = {"type": "promptString", "id": "mail-token", "description": VARIABLE, "password": True}
        config["inputs"] = [asked]
    return f'Run "MCP: Open User Configuration", and add:\n\n{_json(config)}'


def _codex(url: str, token: bool) -> str:
    table = f"Add to ~/.codex/config.toml:\n\n[mcp_servers.mail]\nurl = {_json(url)}"
    return (
        f'{table}\nbearer_token_env_var = "{VARIABLE}"'
        if token
        else f"{table}\n\nThen run: codex mcp login mail"
    )


def _desktop_over_stdio(settings: Settings) -> str:
    # The app starts the server without the shell's PATH or variables.
    plain = {"home": str(settings.home), "timezone": settings.timezone, "public_url": settings.public_url}
    server = {
        "command": sys.executable,
        "args": ["-m", "mailmcp", "stdio"],
        "env": {f"MAILMCP_{name.upper()}": value for name, value in plain.items() if value},
    }
    config = _json({"mcpServers": {"mail": server}})
    text = f"Open Settings > Developer > Edit Config, add this, and restart the app:\n\n{config}"
    secret = [name for name in ("database_url", "secret_key", "old_secret_keys") if getattr(settings, name)]
    names = " and ".join(f"MAILMCP_{name.upper()}" for name in secret)
    return f'{text}\n\nAdd your {names} to "env" as well.' if secret else text


HOSTS: dict[str, Callable[[str, bool], str]] = {
    "claude-code": _claude_code,
    "claude-desktop": _claude,
    "claude.ai": _claude,
    "chatgpt": _chatgpt,
    "cursor": _cursor,
    "vscode": _vscode,
    "codex": _codex,
}
# These call from their maker's cloud, and take no pasted token.
IN_THE_CLOUD = ("claude-desktop", "claude.ai", "chatgpt")


def named_host(typed: list[str]) -> str:
    def letters(name: str) -> str:
        return re.sub("[^a-z]", "", name.lower()).replace("visualstudio", "vs")

    wanted = letters("".join(typed))
    fitting = [host for host in HOSTS if letters(host).startswith(wanted)]
    if len(fitting) != 1:
        raise Invalid(f"Name one of these hosts: {', '.join(fitting or HOSTS)}.")
    return fitting[0]


@with_installation
async def command(
    installation: Installation,
    client: Annotated[list[str] | None, typer.Argument(help=", ".join(HOSTS), metavar="CLIENT")] = None,
    token: Annotated[bool, typer.Option("--token", help="Use a token in place of signing in.")] = False,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port served on, if there is no public URL.")
    ] = 8080,
) -> None:
    """Print the set-up for an MCP host."""
    host, settings = named_host(client or []), installation.settings
    url = f"{settings.public_url or f'http://127.0.0.1:{port}'}/mcp"
    is_public = url.startswith("https://") and urlsplit(url).hostname not in LOOPBACK
    if host == "claude-desktop" and not is_public:
        say(_desktop_over_stdio(settings))
        return
    if host in IN_THE_CLOUD and not is_public:
        raise Invalid(
            f"{host} calls from the internet, so it needs a public HTTPS address. "
            "Put the server behind a proxy, and set MAILMCP_PUBLIC_URL."
        )
    if host in IN_THE_CLOUD and token:
        raise Invalid(f"{host} takes no pasted token. Leave out --token, and sign in when it asks.")
    if token:
        say(f'Make a token:\n\nexport {VARIABLE}="$(mailmcp token create {host})"\n')
    elif not settings.oauth_issuer and not await owner.has_password(installation.db):
        say("First run `mailmcp password`. The host opens a page that asks for it.\n")
    say(HOSTS[host](url, token))
