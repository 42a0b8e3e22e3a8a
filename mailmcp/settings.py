"""The MAILMCP_* environment variables, and the data folder with its key file."""

import contextlib
import os
import re
import secrets
import tempfile
from datetime import datetime
from functools import cache, cached_property
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

import platformdirs
import tzlocal
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from mailmcp import disk
from mailmcp.errors import Invalid

# One of them is suggested for an abbreviation that it uses, such as PST.
_WELL_KNOWN_PLACES = "New_York Chicago Denver Los_Angeles Honolulu London Berlin Athens Kolkata Tokyo Sydney"
SHORTEST_KEY = 16
LOOPBACK = ("localhost", "127.0.0.1", "::1")
DEFAULT_PORT = 8080
CALLS_PER_MINUTE = 600_000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MAILMCP_", env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("mailmcp"))
    """The data folder, kept at mode 700 unless the next two are both set. Unset: the platform's, such as
    `~/.local/share/mailmcp`."""
    database_url: str = Field(default="", repr=False)
    """A `sqlite:///`, `postgresql://` or `postgres://` URL. Unset: `mailmcp.db` in the data folder."""
    secret_key: str = Field(default="", repr=False)
    """The root of all signing and encryption keys. Unset: `secret.key` in the data folder, made once."""
    old_secret_keys: str = Field(default="", repr=False)
    """A list of other keys that are still accepted, for a rotation."""
    timezone: str = ""
    """The IANA zone for times given without one, unless a person has their own. Unset: the system's."""
    meaning_model: str = ""
    """The name or folder of a model for search by meaning. Unset: search goes by words alone."""
    public_url: str = ""
    """The address that clients use, such as `https://mail.example.com`. Unset: the address served on."""
    private_networks: str = ""
    """A list of private addresses or networks in which a server or webhook given on a page may be."""
    trusted_proxies: str = "127.0.0.1,::1"
    """A list of addresses or networks whose `X-Forwarded-*` headers are believed."""
    calls_per_minute: int = Field(default=CALLS_PER_MINUTE, gt=0)
    """The limit for one agent, over all replicas. Where people share a server, also for one person."""
    metrics: bool = False
    """Whether each replica serves `/metrics` for Prometheus."""
    oauth_issuer: str = ""
    """The URL of an outside identity provider. Unset: the built-in one."""
    oauth_audience: str = ""
    """The audience in that provider's tokens. Unset: the public URL with `/mcp`."""
    client_documents: bool = True
    """Whether an OAuth client may give the URL of its metadata as its id. If not, it must register."""
    allowed_origins: str = ""
    """A list of web origins that may call `/mcp`, besides its own, localhost, Claude's and ChatGPT's."""

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("secret_key")
    @classmethod
    def _long_enough(cls, key: str) -> str:
        if key and (len(key) < SHORTEST_KEY or split_list(key) != [key]):
            raise ValueError(
                f"needs at least {SHORTEST_KEY} characters, without spaces or commas. "
                "Make one with `openssl rand -hex 32`"
            )
        return key

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        return known_zone(zone)

    @field_validator("public_url")
    @classmethod
    def _origin(cls, url: str) -> str:
        if not url:
            return url
        parts = urlsplit((url if "://" in url else f"https://{url}").lower())
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or re.search(r"""[\s"'@\\<>,]""", parts.netloc)
            or parts.path.strip("/") not in ("", "mcp")
        ):
            raise ValueError("must be a scheme and a host with no path, such as https://mail.example.com")
        default_port = 443 if parts.scheme == "https" else 80
        host = parts.netloc.removesuffix(f":{default_port}") if parts.port else parts.netloc
        # The Host header and the challenge carry a name in another script as xn--.
        name, colon, port = host.partition(":")
        return f"{parts.scheme}://{name.encode('idna').decode()}{colon}{port}"

    @field_validator("private_networks")
    @classmethod
    def _networks(cls, typed: str) -> str:
        try:
            return ",".join(str(ip_network(each, strict=False)) for each in split_list(typed))
        except ValueError:
            raise ValueError("must list IP addresses or networks, such as 127.0.0.1,192.168.1.0/24") from None

    @field_validator("allowed_origins")
    @classmethod
    def _origins(cls, typed: str) -> str:
        """Normalise each origin to the form of a browser's Origin header. An app may have its own scheme."""
        origins = []
        for each in split_list(typed.lower()):
            parts = urlsplit(each if "://" in each else f"https://{each}")
            if not parts.hostname or "*" in each:
                raise ValueError(f"{each!r} is not an origin. Name each in full, such as https://example.com")
            origin = f"{parts.scheme}://{parts.netloc}"
            origins.append(cls._origin(origin) if parts.scheme in ("http", "https") else origin)
        return " ".join(origins)

    @field_validator("oauth_issuer")
    @classmethod
    def _issuer(cls, url: str) -> str:
        if url and not is_private_channel(url):
            raise ValueError("must be an https:// URL, such as https://id.example.com/realms/home")
        return url.removesuffix("/.well-known/openid-configuration")

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or tzlocal.get_localzone_name() or "UTC")

    def zone_or_own(self, name: str) -> ZoneInfo:
        """Return a person's time zone, or the server's if they have chosen none."""
        return ZoneInfo(name) if name else self.zone

    @property
    def key_file(self) -> Path:
        """The file with one key on each line: the current one first, then those it replaced."""
        return self.home / "secret.key"

    def keys(self) -> list[str]:
        """The current key, then older ones. Read at each use, so a rotation needs no restart."""
        own = [self.secret_key] if self.secret_key else self._keys_on_file()
        return own + split_list(self.old_secret_keys)

    def _keys_on_file(self) -> list[str]:
        remedy = "Put your copy of it back, or give the key in MAILMCP_SECRET_KEY."
        try:
            keys = self.key_file.read_bytes().decode().split()
        except OSError as error:
            raise Invalid(f"Cannot read {self.key_file}: {error.strerror}. {remedy}") from None
        except UnicodeDecodeError:
            keys = []
        if not keys or len(keys[0]) < SHORTEST_KEY:
            raise Invalid(f"{self.key_file} does not start with a key. {remedy}")
        return keys

    def prepare_home(self) -> None:
        """Make the data folder and the key, unless the environment supplies all they would hold."""
        if self.secret_key and self.database_url:
            return
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.home.chmod(0o700)
            if not self.secret_key and not self.key_file.exists():
                self._make_key_file()
        except OSError as error:
            raise Invalid(
                f"Cannot use the data folder {self.home}: {error.strerror}. Set MAILMCP_HOME to another."
            ) from error

    def _make_key_file(self) -> None:
        # Linking a finished file lets exactly one of several starting replicas win.
        with tempfile.NamedTemporaryFile("w", dir=self.home) as file, contextlib.suppress(FileExistsError):
            file.write(new_key() + "\n")
            file.flush()
            disk.flush(Path(file.name))
            os.link(file.name, self.key_file)
            disk.flush(self.home)


@cache
def zone_names() -> list[str]:
    # EST, MST and HST are fixed offsets, but someone who types EST in July means New York's time.
    return sorted(available_timezones() - {"Factory", "localtime", "EST", "MST", "HST"})


def known_zone(typed: str) -> str:
    """The IANA name of a zone typed in any case, as its city or as Windows names it. Empty stays empty."""
    if not (wanted := "_".join(typed.lower().split()).replace("_/", "/").replace("/_", "/")):
        return ""
    fitting = [name for name in zone_names() if name.lower() == wanted]
    # Etc/GMT+3 is three hours behind, which nobody who types GMT+3 means.
    fitting += [name for name in zone_names() if name.lower().endswith(f"/{wanted}") and "GMT" not in name]
    if fitting:
        return fitting[0]
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    for windows, name in (WINDOWS_TO_OLSON | {"Z": "UTC"}).items():
        if windows.lower() == wanted.replace("_", " "):
            return name
    for place in map(known_zone, _WELL_KNOWN_PLACES.split()):
        if wanted.upper() in (ZoneInfo(place).tzname(datetime(2026, month, 1)) for month in (1, 7)):
            raise ValueError(f"{wanted.upper()} has no summer time. Name the place, such as {place}")
    raise ValueError(f"{typed[:60]!r} is not an IANA time zone. Use a name such as America/New_York")


def is_private_channel(url: str) -> bool:
    """Whether nobody can change the answer on its way: HTTPS, or HTTP that stays on this machine."""
    parts = urlsplit(url)
    return (
        bool(parts.hostname)
        if parts.scheme == "https"
        else parts.scheme == "http" and parts.hostname in LOOPBACK
    )


def new_key() -> str:
    return secrets.token_hex(32)


def split_list(text: str) -> list[str]:
    """The items of a list typed with commas, semicolons or spaces."""
    return text.replace(",", " ").replace(";", " ").split()


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        raise Invalid(f"MAILMCP_{str(fault['loc'][0]).upper()}: {reason}.") from None
