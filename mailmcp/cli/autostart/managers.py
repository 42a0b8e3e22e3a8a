"""The two programs that start a user's services: systemd on Linux, and launchd on macOS."""

import json
import os
import plistlib
import shlex
import subprocess
import time
from pathlib import Path

import platformdirs

from mailmcp.errors import Unavailable

# The server drains in about a minute at worst.
STOP_SECONDS = 90

UNIT = """\
# Written by `mailmcp autostart on`.
[Unit]
Description=mailmcp
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={arguments}
Environment={variables}
Restart=always
RestartSec=5
KillMode=mixed
TimeoutStopSec={stop_seconds}
OOMPolicy=continue
LimitCORE=0
UMask=0077

[Install]
WantedBy=default.target
"""


class Systemd:
    log = "journalctl --user -u mailmcp"

    def __init__(self) -> None:
        self.file = platformdirs.user_config_path() / "systemd/user/mailmcp.service"

    def describe(self, arguments: list[str], variables: dict[str, str]) -> bytes:
        def quoted(*words: str) -> str:
            # systemd.syntax(7) has JSON's escapes, and a percent sign starts a specifier.
            return " ".join(json.dumps(word, ensure_ascii=False).replace("%", "%%") for word in words)

        assignments = quoted(*(f"{name}={value}" for name, value in variables.items()))
        return os.fsencode(
            UNIT.format(arguments=quoted(*arguments), variables=assignments, stop_seconds=STOP_SECONDS)
        )

    def check(self) -> None:
        if _failure("systemctl", "--user", "show-environment"):
            raise Unavailable(
                "This user has no systemd session. Log in as the user, not through su or sudo. "
                "On a server, use deploy/install."
            )

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", "--now", "mailmcp")

    def is_running(self) -> bool:
        return not _failure("systemctl", "--user", "is-active", "mailmcp")

    def stop(self) -> None:
        _run("systemctl", "--user", "stop", "mailmcp")

    def remove(self) -> None:
        _run("systemctl", "--user", "disable", "mailmcp")
        self.file.unlink()
        _run("systemctl", "--user", "daemon-reload")


class Launchd:
    LABEL = "local.mailmcp"

    def __init__(self) -> None:
        self.file = Path.home() / f"Library/LaunchAgents/{self.LABEL}.plist"
        self._log_file = Path.home() / "Library/Logs/mailmcp.log"
        self.log = f"tail {shlex.quote(str(self._log_file))}"
        self._domain = f"gui/{os.getuid()}"
        self._service = f"{self._domain}/{self.LABEL}"

    def describe(self, arguments: list[str], variables: dict[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.LABEL,
                "ProgramArguments": arguments,
                "EnvironmentVariables": variables,
                "RunAtLoad": True,
                "KeepAlive": True,
                "ExitTimeOut": STOP_SECONDS,
                "Umask": 0o077,
                "StandardErrorPath": str(self._log_file),
                "ProcessType": "Interactive",  # Any other kind has its CPU and disk throttled.
            }
        )

    def check(self) -> None:
        if _failure("launchctl", "print", self._domain):
            raise Unavailable("This user is not logged in at the Mac's screen. Run this in a terminal there.")

    def start(self) -> None:
        _run("launchctl", "bootstrap", self._domain, str(self.file))

    def is_running(self) -> bool:
        return not _failure("launchctl", "print", self._service)

    def stop(self) -> None:
        # This may return, and even report a failure, while the server still drains.
        _failure("launchctl", "bootout", self._service)
        give_up = time.monotonic() + STOP_SECONDS + 5
        while self.is_running():
            if time.monotonic() > give_up:
                raise Unavailable(f"launchd did not stop the server. See: launchctl print {self._service}")
            time.sleep(0.2)

    def remove(self) -> None:
        self.file.unlink()


def _failure(*command: str) -> str:
    """Run a command, and return why it failed, or "" if it did not."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return str(error.strerror)
    return (done.stderr.strip() or f"status {done.returncode}") if done.returncode else ""


def _run(*command: str) -> None:
    if why := _failure(*command):
        raise Unavailable(f"`{shlex.join(command)}` failed: {why}")
