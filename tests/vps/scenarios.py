"""What an owner does with a server or a laptop, under real systemd. tests/vps/run runs these."""

import asyncio
import json
import re
import shlex
import socket
import ssl
import time
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2
import pytest
import trustme

from tests.cluster import ROOT, BareAgent
from tests.documents import pdf
from tests.mails import file, multipart, part
from tests.servers.dovecot import letter
from tests.vps.machine import Machine
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, Browser, words

URL = "https://mail.localhost"
OPERATING = "reference/operating.md"
CADDY_ROOT = "/var/lib/caddy/.local/share/caddy/pki/authorities/local/root.crt"
PEBBLE_ROOT = "/usr/local/share/ca-certificates/pebble.crt"
# Anything that an installation would touch.
STATE = "find /etc /opt /usr/local /var/lib/dpkg/status -type f -exec md5sum {} + | sort | md5sum"
OTHER_SITE = 'http://other.localhost {\n\trespond "Another site"\n}\n'


@pytest.fixture
def machine(tmp_path):
    with Machine.booted(tmp_path / "machine") as machine:
        yield machine


@dataclass
class Owner:
    """The owner of the machine, with a browser, a mail account and an agent."""

    machine: Machine
    account: object
    smtp: object
    url: str = URL
    token: str = ""
    authority: str = CADDY_ROOT

    def http(self):
        root = self.machine.file(self.authority)
        trust = ssl.create_default_context(cafile=root if root.exists() else None)
        return httpx2.AsyncClient(base_url=self.url, verify=trust, trust_env=False, timeout=90)

    async def choose_password(self, printed):
        (link,) = re.findall(r"\S+/first-password\S+", printed)
        assert link.startswith(f"{self.url}/")
        async with self.http() as http:
            browser = Browser(http)
            await browser.submit(await browser.open(link), password=PASSWORD, again=PASSWORD)
            assert (await browser.open(link)).status_code == 403

    def add_mail_and_agent(self):
        lease = file(pdf("Three months of notice."), "lease.pdf", "application/pdf")
        self.account.fill([letter("Lunch"), multipart(part("Attached."), lease, Subject="Lease")])
        self.machine.file("/srv/ca.pem").write_text(self.account.dovecot.server().ca_pem + self.smtp.ca_pem)
        self.machine.run(
            f"mailmcp mailbox add {self.account.address} --imap {self.account.dovecot.url()} "
            f"--smtp {self.smtp.url} --ca-file /srv/ca.pem --password-stdin --smtp-password-stdin",
            stdin=f"{self.account.password}\n{self.smtp.password}\n",
        )
        self.token = self.machine.run("mailmcp token create agent 2>/dev/null").strip()

    async def call(self, tool, **arguments):
        async with self.http() as http:
            return await BareAgent(http, "agent", self.token).call(SimpleNamespace(url=""), tool, **arguments)

    async def overview(self):
        async with self.http() as http:
            await (browser := Browser(http)).sign_in()
            return words(await browser.open("/"))

    async def read_and_send(self):
        """The agent reads a PDF, which takes a child process, and sends a mail that the owner approves."""

        async def found():
            return (await self.call("search_messages", query="subject:lease has:attachment"))["messages"]

        message = await self.call("read_message", message=(await eventually(found))[0]["message"])
        text = await self.call("read_attachment", attachment=message["attachments"][0]["attachment"])
        assert "Three months of notice" in text["text"]
        before = len(self.smtp.received)
        draft = await self.call("create_draft", to=["ann@example.org"], subject=f"No. {before}", body="Hi.")
        held = await self.call("send_draft", draft=draft["draft"], revision=draft["revision"])
        assert held["approval_url"].startswith(f"{self.url}/")
        async with self.http() as http:
            await (browser := Browser(http)).sign_in()
            await browser.submit(await browser.open(held["approval_url"]), answer="approve")
        (sent,) = await eventually(lambda: self.smtp.received[before:])
        assert sent.message["Subject"] == f"No. {before}"


@pytest.fixture
def owner(machine, account, smtp):
    return Owner(machine, account, smtp)


def replicas(machine):
    listed = machine.run("systemctl list-units --plain --no-legend --state active 'mailmcp@*'")
    return list(map(int, re.findall(r"mailmcp@(\d+)", listed)))


def commands(page, heading):
    """The blocks of commands that the manual has from a heading on."""
    text = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]
    return re.findall(r"(?s)```sh\n(.*?)```", text.replace("=mail.example.com", "=mail.localhost"))


def restore(machine, steps, folder="/var/lib/mailmcp/backups"):
    newest = max(machine.file(folder).glob("nightly-*")).name
    machine.run(re.sub("restore .*", r"\g<0> --yes", steps).replace("nightly-DATE.backup", newest))
    machine.run("mailmcp token resume agent")


def let_night_come(machine):
    """Puts the machine in a time zone where it is just before 04:10."""
    offset = time.strftime("%H:%M:%S", time.gmtime(4 * 3600 + 10 * 60 - 20 - time.time()))
    machine.run(
        f"echo 'Zone Night {offset} - NIGHT' | zic -; ln -sf /usr/share/zoneinfo/Night /etc/localtime"
    )


def start_an_authority_for_certbot(machine):
    """Pebble checks a name over HTTP, as Let's Encrypt does."""
    own = trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem
    own.write_to_path(machine.file("/srv/pebble.pem"))
    settings = {
        "listenAddress": "127.0.0.1:14000",
        "managementListenAddress": "127.0.0.1:15000",
        "httpPort": 80,
    }
    settings |= dict.fromkeys(["certificate", "privateKey"], "/srv/pebble.pem")
    machine.file("/srv/pebble.json").write_text(json.dumps({"pebble": settings}))
    with machine.file("/etc/letsencrypt/cli.ini").open("a") as file:
        file.write("\nserver = https://localhost:14000/dir\nno-verify-ssl\n")
        file.write("agree-tos\nregister-unsafely-without-email\n")
    steady = "-E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0"
    machine.run(
        f"apt-get install -qq pebble >/dev/null; systemd-run {steady} pebble -config /srv/pebble.json"
    )
    machine.wait_for(
        f"curl --fail --silent --insecure https://localhost:15000/roots/0 --output {PEBBLE_ROOT}"
    )
    machine.run("update-ca-certificates")


def refused(machine, arguments):
    before = machine.run(STATE)
    said = machine.run(f"deploy/install {arguments}", status=1)
    assert machine.run(STATE) == before
    return said


async def test_a_server_from_install_to_uninstall(machine, owner):
    printed = machine.run("sudo deploy/install https://Mail.localhost/ --timezone 'new york'")
    assert "No check failed" in printed and f"{URL} stream" in printed
    assert replicas(machine) == [8081, 8082]
    assert "\nMAILMCP_TIMEZONE=America/New_York\n" in machine.file("/etc/mailmcp.env").read_text()
    await owner.choose_password(printed)
    owner.add_mail_and_agent()
    await owner.read_and_send()

    # The sandbox is really in force, for the backup too.
    pid = machine.run("systemctl show --value -p MainPID mailmcp@8081").strip()
    assert re.search(r"NoNewPrivs:\s1\nSeccomp:\s2", machine.run(f"cat /proc/{pid}/status"))
    assert "Read-only" in machine.run(f"nsenter --mount --target {pid} touch /etc/new", status=1)
    assert machine.run("systemctl show --value -p ProtectSystem mailmcp-backup") == "strict\n"

    # The machine is off for two nights, and then on for one.
    machine.run("touch --date '2 days ago' /var/lib/systemd/timers/stamp-mailmcp-backup.timer")
    machine.reboot()
    machine.wait_for(f"curl --fail --silent {URL}/healthz")
    await owner.read_and_send()
    backups = "test $(journalctl --boot -u mailmcp-backup | grep -c Wrote) = {}"
    machine.wait_for(backups.format(1))
    let_night_come(machine)
    machine.wait_for(backups.format(2))
    assert " 04:1" in machine.run("systemctl show --value -p LastTriggerUSec mailmcp-backup.timer")
    machine.run("ln -sf /usr/share/zoneinfo/Etc/UTC /etc/localtime")

    machine.run("chmod 500 /var/lib/mailmcp/backups; systemctl start mailmcp-backup", status=1)
    assert re.search("The nightly backup has failed .*Permission denied", await owner.overview())
    machine.run("chmod 700 /var/lib/mailmcp/backups; systemctl start mailmcp-backup")
    assert "backup" not in await owner.overview()

    # The machine is lost, but for a copy of the key and of a backup.
    machine.run("cd /var/lib/mailmcp; cp secret.key $(ls backups/* | tail -1) /root/mailmcp")
    machine.run("deploy/uninstall --purge")
    assert machine.run("find /etc /opt /usr/local /var/lib -name 'mailmcp*'") == ""
    machine.run("id mailmcp", status=1)
    machine.run("deploy/install mail.localhost")
    restore(machine, commands(OPERATING, "Backups")[1], "/root/mailmcp")
    await owner.read_and_send()

    machine.run("deploy/uninstall")
    assert replicas(machine) == [] and not machine.file("/opt/mailmcp").exists()
    assert machine.run("ss --no-header --listening --tcp '( sport = 443 or sport = 8081 )'") == ""
    assert "first-password" not in machine.run("deploy/install")
    await owner.read_and_send()


async def test_an_installation_by_the_released_guide_is_upgraded_while_an_agent_calls(machine, owner):
    guide = machine.file("/root/released/docs/guide.md").read_text().partition("## Put it on a VPS")[2]
    first, second = re.findall(r"(?s)```sh\n(.*?)```", guide)[:2]
    machine.run(f"cd /root/released\n{first}{second.replace('=mail.example.com', '=mail.localhost')}")
    machine.run("cd /root/released; deploy/rolling-restart")
    owner.add_mail_and_agent()
    machine.run("mailmcp password --password-stdin", stdin=PASSWORD)
    await owner.read_and_send()

    upgrade = asyncio.create_task(asyncio.to_thread(machine.run, "sudo deploy/install"))
    failed = []
    while not upgrade.done():
        try:
            await owner.call("search_messages", query="lunch")
        except (AssertionError, httpx2.HTTPError) as error:
            failed.append(repr(error))
        await asyncio.sleep(0.5)
    printed = await upgrade
    # Caddy holds a call for 30 s, and a slow machine may need longer to migrate.
    assert all("mailmcp is restarting" in each for each in failed), failed
    print(f"{len(failed)} calls were told to try again.")
    assert "Migrated the database" in printed and f"mailmcp is at {URL}/" in printed
    assert replicas(machine) == [8081, 8082, 8083, 8084]
    assert "lb_try_duration 30s" in machine.file("/etc/caddy/mailmcp.caddy").read_text()
    assert len(list(machine.file("/var/lib/mailmcp/backups").iterdir())) == 1
    await owner.read_and_send()

    machine.run("mailmcp token create trusted; mailmcp password --no-trust-shell")
    machine.run("sed -i 's/^ExecStart=.*/& --workers 1/' /etc/systemd/system/mailmcp@.service")
    machine.run("systemctl disable --now mailmcp-backup.timer")
    machine.run("deploy/install --replicas 2; systemctl start mailmcp-backup")
    assert machine.run("systemctl is-enabled mailmcp-backup.timer", status=1) == "disabled\n"
    assert replicas(machine) == [8081, 8082]
    assert "--workers 1" in machine.run("systemctl show -p ExecStart mailmcp@8081")
    assert "owner's password" in machine.run("mailmcp token create other", status=1)
    await owner.read_and_send()


async def test_the_manuals_steps_for_nginx_and_postgresql(machine, owner):
    machine.run("apt-get update -qq; apt-get install -qq nginx certbot curl >/dev/null")
    start_an_authority_for_certbot(machine)
    owner.authority = PEBBLE_ROOT
    machine.run("sudo deploy/install --port 8081 --replicas 4")
    printed = machine.run(commands(OPERATING, "nginx instead of Caddy")[0])
    assert "No check failed" in printed and f"{URL} stream" in printed
    assert not machine.file("/etc/caddy").exists()

    printed = machine.run(commands(OPERATING, "PostgreSQL")[0])
    assert "No check failed" in printed and "PostgreSQL, mailmcp" in printed
    assert replicas(machine) == [8081, 8082, 8083, 8084]
    await owner.choose_password(printed)
    owner.add_mail_and_agent()
    await owner.read_and_send()

    certificate = f"curl --silent --write-out '%{{certs}}' --output /dev/null {URL}/healthz | md5sum"
    before = machine.run(certificate)
    machine.run("certbot renew --force-renewal --no-random-sleep-on-renew")
    machine.wait_for(f"! {certificate} | grep {before.split()[0]}")

    machine.run("systemctl start mailmcp-backup")
    restore(machine, commands(OPERATING, "Backups")[0])
    machine.reboot()
    machine.wait_for(f"curl --fail --silent {URL}/healthz")
    await owner.read_and_send()
    assert "is yours to delete" in machine.run("deploy/uninstall --purge")


async def test_a_laptop_which_later_gets_a_name_beside_another_site(machine, owner):
    assert "192.0.2.1, which is not" in refused(machine, "elsewhere.test")
    assert "has no address" in refused(machine, "nowhere.test")
    assert "not a host name" in refused(machine, "'mail.localhost { }'")
    assert "not an IANA time zone" in refused(machine, "--timezone EST")
    assert "from 1 to 16" in refused(machine, "--replicas 0")
    assert "Usage" in refused(machine, "--replica-count 2")
    for port, arguments in [(8080, ""), (8082, "mail.localhost"), (443, "mail.localhost")]:
        with socket.create_server(("127.0.0.1", port)):
            assert f"Port {port} is taken" in refused(machine, arguments)

    owner.url = "http://127.0.0.1:8080"
    await owner.choose_password(machine.run("umask 077; deploy/install"))
    assert replicas(machine) == [8080] and not machine.file("/etc/caddy").exists()
    owner.add_mail_and_agent()
    await owner.read_and_send()
    journal = machine.run("journalctl -u 'mailmcp@*'")
    assert "No password is set" in journal and "first-password" not in journal
    for block in commands("guide.md", "Connect your agent"):
        machine.run(block.replace("you@example.com", owner.account.address))
    machine.run("mailmcp password --password-stdin", stdin=PASSWORD)  # as if it were forgotten
    machine.run(f"mailmcp mailbox set {owner.account.address} --trust none --delay 0; useradd ann")
    for path in ("/var/lib/mailmcp/secret.key", "/var/lib/mailmcp/mailmcp.db", "/etc/mailmcp.env"):
        assert "Permission denied" in machine.run(f"runuser -u ann cat {path}", status=1)
    assert "sudo" in machine.run("runuser -u ann mailmcp token create mine", status=1)

    machine.run("apt-get install -qq caddy >/dev/null")
    caddyfile = machine.file("/etc/caddy/Caddyfile")
    caddyfile.write_text(OTHER_SITE.replace("http://other", "mail"))
    assert "Caddy cannot add mail.localhost" in refused(machine, "mail.localhost")
    caddyfile.write_text("other.localhost\nrespond Hello\n")  # Without braces, it must be the only site.
    assert "Caddy cannot add elsewhere.test" in refused(machine, "elsewhere.test --behind-nat")
    caddyfile.write_text(OTHER_SITE)
    machine.run("deploy/install mail.localhost")
    assert replicas(machine) == [8081, 8082] and caddyfile.read_text().startswith(OTHER_SITE)
    assert machine.run("curl --silent http://other.localhost") == "Another site"
    owner.url = URL
    await owner.read_and_send()

    # The owner moves the site into the Caddyfile, to change it.
    caddyfile.write_text(own := OTHER_SITE + machine.file("/etc/caddy/mailmcp.caddy").read_text())
    assert "Your own proxy was left as it is" in machine.run("deploy/install mail.localhost")
    assert caddyfile.read_text() == own

    caddyfile.write_text(f"{OTHER_SITE}import /etc/caddy/mailmcp.caddy\n")
    machine.run("deploy/uninstall --purge")
    assert caddyfile.read_text() == OTHER_SITE
    assert machine.run("curl --silent http://other.localhost") == "Another site"


async def test_autostart_serves_from_each_login(machine, owner):
    machine.run(
        """apt-get update -qq; apt-get install -qq python3-venv curl >/dev/null
        useradd --create-home --uid 1000 ann; cp -r /root/mailmcp /home/ann/clone
        cd /home/ann; runuser -u ann -- python3 -m venv "my env"
        runuser -u ann -- "my env/bin/pip" install --quiet --no-compile ./clone"""
    )

    def ann(command, status=0):
        variables = "XDG_RUNTIME_DIR=/run/user/1000 MAILMCP_HOME='~/100% \"$mail\"' MAILMCP_PASSWORD=hush"
        line = f"{variables} 'my env/bin/mailmcp' {command}"
        return machine.run(f"cd /home/ann; runuser -u ann -- bash -c {shlex.quote(line)}", status=status)

    def log_in():
        machine.run("systemd-run --quiet --uid ann --property PAMName=login sleep infinity")
        machine.wait_for("systemctl is-active user@1000")

    assert "no systemd session" in ann("autostart on", status=1)
    log_in()
    assert "is off" in ann("autostart status")
    with socket.create_server(("127.0.0.1", 8080)):
        assert "Port 8080 is taken" in ann("autostart on", status=1)
    owner.url = "http://127.0.0.1:9000"
    await owner.choose_password(ann("autostart on --port 9000"))
    unit = machine.file("/home/ann/.config/systemd/user/mailmcp.service")
    assert unit.stat().st_mode & 0o777 == 0o600 and "hush" not in unit.read_text()
    assert machine.file('/home/ann/100% "$mail"/mailmcp.db').exists()
    assert owner.url in ann("autostart on")

    machine.reboot()
    assert "does not answer" in ann("autostart status", status=1)
    log_in()
    machine.wait_for(f"curl --fail --silent {owner.url}/healthz")
    assert f"answers at {owner.url}/" in ann("autostart status")
    assert "Overview" in await owner.overview()

    assert "is off" in ann("autostart off")
    assert machine.run("ss --no-header --listening --tcp 'sport = 9000'") == ""
    assert machine.run("find /home/ann/.config -name 'mailmcp*'") == ""


async def test_the_guides_demo_and_its_way_without_root(machine, owner):
    machine.run(
        """apt-get update -qq; apt-get install -qq git pipx curl >/dev/null
        useradd --create-home --shell /bin/bash --uid 1000 ann
        git config --global user.name Test; git config --global user.email test@localhost
        git init --quiet; git add .; git commit --quiet -m All
        git clone --quiet --bare . /srv/mailmcp.git; chown -R ann /srv/mailmcp.git
        runuser -u ann -- git clone --quiet /srv/mailmcp.git /home/ann/clone
        systemd-run --quiet --uid ann --property PAMName=login sleep infinity"""
    )
    machine.wait_for("systemctl is-active user@1000")

    def ann(script, status=0):
        """In a new terminal."""
        script = shlex.quote(f"set -e; export XDG_RUNTIME_DIR=/run/user/1000; cd clone\n{script}")
        return machine.run(f"runuser --login ann --command {script}", status=status)

    demo = commands("guide.md", "Try it")[0].strip()
    ann(f"systemd-run --user --unit demo --same-dir sh -c '{demo} >~/demo.log 2>&1'")
    log = machine.file("/home/ann/demo.log")
    await eventually(lambda: log.exists() and "outbox approve" in log.read_text(), 600)
    assert "Venue for the team workshop" in ann(re.search("curl .*", log.read_text())[0])
    ann("systemctl --user stop demo")

    installing, starting = commands("guide.md", "Without root")[0].splitlines()
    ann(installing)
    owner.url = "http://127.0.0.1:8080"
    await owner.choose_password(ann(starting))
    assert machine.file("/home/ann/.local/share/mailmcp/secret.key").exists()
    assert f"{owner.url}/mcp" in ann(commands("guide.md", "Connect your agent")[0])

    # A new release.
    machine.run(
        """echo 'NEW = True' >>mailmcp/errors.py; git commit --quiet --all -m New
        chown -R root /srv/mailmcp.git; git push --quiet /srv/mailmcp.git HEAD
        chown -R ann /srv/mailmcp.git"""
    )
    assert owner.url in ann(commands(OPERATING, "Upgrading")[1])
    ann("grep NEW $(find ~/.local -path '*/mailmcp/errors.py')")
    assert "Overview" in await owner.overview()

    ann("mailmcp autostart off; pipx uninstall mailmcp; rm -r ~/.local/share/mailmcp")
    assert ann("find ~/.local ~/.config -name 'mailmcp*'") == ""
