"""What can be checked of the deploy files without systemd or a Docker engine at work."""

import re
import shutil
import subprocess
import sys

import pytest

from mailmcp.settings import Settings
from tests.cluster import ROOT

SETTINGS = {f"MAILMCP_{name.upper()}" for name in Settings.model_fields}
PROXY_VARIABLES = {"MAILMCP_HOST", "MAILMCP_REPLICAS"}


def variables_in(*names):
    return set(re.findall(r"MAILMCP_[A-Z_]+", "".join((ROOT / name).read_text() for name in names)))


def test_the_files_set_only_real_settings():
    assert variables_in("deploy/mailmcp.env", "deploy/compose.yaml") <= SETTINGS | PROXY_VARIABLES
    assert variables_in("Caddyfile") == PROXY_VARIABLES


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "mailmcp@8081.service"
    shipped = (ROOT / "deploy/mailmcp@.service").read_text()
    unit.write_text(shipped.replace("/opt/mailmcp/bin/mailmcp", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "mailmcp" not in done.stderr, done.stderr
