"""What is known about the large providers. The facts are in presets.toml."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from mailmcp.remote.servers import Server, is_loopback


@dataclass(frozen=True)
class Preset:
    name: str
    imap: Server
    smtp: Server
    advice: str  # what the owner must do at the provider first
    flags: str = ""  # what follows the advice at a terminal
    domains: Sequence[str] = ()
    mx: Sequence[str] = ()  # a domain whose MX hosts lie under one of these is hosted here
    other_hosts: Sequence[str] = ()  # further servers, by which `--imap` finds the preset
    oauth: Literal["google", "microsoft"] | None = None
    passwords: bool = True  # false if it takes only OAuth
    short_imap_user: bool = False  # IMAP wants only the part before the @
    files_sent: bool = False  # SMTP puts the copy in Sent, so ours would be a second one
    authserv: str = ""  # its name in Authentication-Results, the domain of its names, or "(none)"

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.imap.host, self.smtp.host, *self.other_hosts


@cache
def presets() -> list[Preset]:
    tables = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
    merged = [tables.get(table.pop("like", None), {}) | table for table in tables.values()]
    return [Preset(**row | {key: Server.parse(row[key]) for key in ("imap", "smtp")}) for row in merged]


def for_domain(domain: str) -> Preset | None:
    return next((preset for preset in presets() if domain in preset.domains), None)


def for_mx(host: str) -> Preset | None:
    return next((preset for preset in presets() if any(within(host, zone) for zone in preset.mx)), None)


def for_server(server: Server) -> Preset | None:
    """Return the provider that has this server. One on this machine could be anything, so it has none."""
    if is_loopback(server.host):
        return None
    return next((preset for preset in presets() if server.host in preset.hosts), None)


def within(host: str, zone: str) -> bool:
    return f".{host}".endswith(f".{zone}")
