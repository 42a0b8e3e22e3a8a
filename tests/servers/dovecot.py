"""A real Dovecot on loopback, and the owner's second mail program. Also a pytest plugin."""

import base64
import grp
import imaplib
import itertools
import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from email.utils import formatdate, make_msgid
from pathlib import Path

import jwt
import pytest
import trustme
from imapclient import imap_utf7

from mailmcp.remote.servers import Login, Server

ROLES = ("Sent", "Drafts", "Archive", "Junk", "Trash")

CONFIG = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{home}/server.pem
ssl_key = <{home}/server.pem
auth_mechanisms = plain login {oauth_mechanism}
auth_failure_delay = 0
auth_username_chars =
default_login_user = {login_user}
default_internal_user = {internal_user}
default_internal_group = {internal_group}
first_valid_uid = 1
mail_location = maildir:~/Maildir
mail_fsync = never
mail_max_userip_connections = 100
imap_capability = {capabilities}
passdb {{
  driver = passwd-file
  mechanisms = plain login
  args = {home}/users/%Lu/passwd
}}
userdb {{
  driver = static
  args = uid={uid} gid={gid} home={home}/users/%Lu allow_all_users=yes
}}
namespace inbox {{
  inbox = yes
  separator = {separator}
  prefix = {prefix}
{folders}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""

# As `settings`, it makes the server offer COMPRESS=DEFLATE.
COMPRESSING = "protocol imap {\n  mail_plugins = imap_zlib\n}"

OAUTH_PASSDB = """
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {home}/oauth.conf
}}
"""

OAUTH_SETTINGS = """
introspection_mode = local
local_validation_key_dict = fs:posix:prefix={home}/keys/
username_attribute = sub
"""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def letter(subject="Hello", body="Some words.", sender="Ann <ann@example.org>", date=None, **headers):
    """A plain message. Further headers are keywords, as in `in_reply_to="<a@b>"`; `date` is in seconds."""
    fields = {"from": sender, "to": "me@example.com", "subject": subject, "date": formatdate(date)}
    fields |= {"message_id": make_msgid(domain="example.org"), "content_type": "text/plain; charset=utf-8"}
    lines = [f"{name.replace('_', '-').title()}: {value}" for name, value in (fields | headers).items()]
    return "\r\n".join([*lines, "", body, ""]).encode()


class Dovecot:
    """One server, as a context manager.

    `capabilities` replaces what it advertises after login. With `roles` off, a new user has only an
    inbox. With `oauth`, XOAUTH2 accepts what `access_token` makes. `settings` is added to its configuration.
    """

    def __init__(self, capabilities="", separator="/", prefix="", roles=True, oauth=False, settings=""):
        self.separator, self.prefix = separator, prefix
        self.port, self.tls_port = free_ports(2)
        # Not under pytest's folder, which Dovecot's unprivileged processes cannot enter.
        self.home = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.home.chmod(0o755)
        self.ca = trustme.CA()
        self.ca_file = self.home / "ca.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)
        self.ca_pem = self.ca_file.read_text()
        certificate = self.ca.issue_cert("127.0.0.1", "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.home / "server.pem")
        self._serial = itertools.count(1)
        self._token_key = secrets.token_bytes(32)

        root, me = os.getuid() == 0, pwd.getpwuid(os.getuid())
        self.owner = pwd.getpwnam("nobody") if root else me
        folder = "  mailbox {0} {{\n    auto = create\n    special_use = \\{0}\n  }}"
        config = CONFIG.format(
            home=self.home,
            port=self.port,
            tls_port=self.tls_port,
            login_user="dovenull" if root else me.pw_name,
            internal_user="dovecot" if root else me.pw_name,
            internal_group="dovecot" if root else grp.getgrgid(me.pw_gid).gr_name,
            uid=self.owner.pw_uid,
            gid=self.owner.pw_gid,
            capabilities=capabilities,
            separator=separator,
            prefix=prefix,
            folders="\n".join(folder.format(name) for name in ROLES if roles),
            oauth_mechanism="xoauth2" if oauth else "",
        )
        if oauth:
            config += OAUTH_PASSDB.format(home=self.home)
            (self.home / "oauth.conf").write_text(OAUTH_SETTINGS.format(home=self.home))
            (self.home / "keys/default/HS256").mkdir(parents=True)
            (self.home / "keys/default/HS256/default").write_bytes(base64.b64encode(self._token_key))
        (self.home / "dovecot.conf").write_text(config + settings + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.home, ignore_errors=True)

    def start(self):
        program = shutil.which("dovecot") or "/usr/sbin/dovecot"
        command = [program, "-F", "-c", self.home / "dovecot.conf"]
        with (self.home / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=30) as probe:
                    if probe.recv(4) == b"* OK":
                        return
            except OSError:
                time.sleep(0.02)
        raise RuntimeError(f"Dovecot did not start:\n{self.log()}")

    @property
    def running(self):
        return self._process.poll() is None

    def stop(self):
        """Ends the server and, as a power cut would, every open session."""
        if self.running:
            os.killpg(self._process.pid, 9)
            self._process.wait()
            (self.home / "run/master.pid").unlink(missing_ok=True)
            # Dovecot would wait two minutes for the lock of a session that was killed.
            for lock in self.home.glob("users/*/Maildir/**/*.lock"):
                lock.unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def log(self):
        return (self.home / "log").read_text()

    def url(self, security="tls"):
        return f"imaps://127.0.0.1:{self.tls_port}" if security == "tls" else f"imap://127.0.0.1:{self.port}"

    def server(self, security="tls"):
        return Server("127.0.0.1", self.tls_port if security == "tls" else self.port, security, self.ca_pem)

    def access_token(self, user, seconds=3600):
        now = int(time.time())
        claims = {"sub": user, "iat": now - 7200, "nbf": now - 7200, "exp": now + seconds}
        return jwt.encode(claims, jwt.Key.from_secret(self._token_key))

    def account(self, address=None, password="correct horse"):
        """A user that no other test has touched."""
        return Account(self, address or f"user{next(self._serial)}@example.com", password)


class MailProgram:
    """What the owner does from another mail program. Each action is one short IMAP session."""

    def __init__(self, port, address, password):
        self.port, self.address, self.password = port, address, password

    @contextmanager
    def session(self, folder=None):
        with imaplib.IMAP4("127.0.0.1", self.port, timeout=60) as imap:
            imap.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            imap.login(self.address, self.password)
            if folder:
                _ok(imap.select(_quoted(folder)))
            yield imap

    def append(self, raw, folder="INBOX", flags="", arrived=None):
        """Returns the new UID, where the server tells it."""
        with self.session() as imap:
            reply = _ok(imap.append(_quoted(folder), f"({flags})", arrived, raw))
        found = re.search(rb"APPENDUID \d+ (\d+)", reply[0])
        return int(found[1]) if found else None

    def folders(self):
        with self.session() as imap:
            lines = [line for line in _ok(imap.list()) if b"\\noselect" not in line.lower()]
        names = [re.fullmatch(rb'\(.*?\) \S+ "?(.*?)"?', line)[1] for line in lines]
        return sorted(imap_utf7.decode(re.sub(rb"\\(.)", rb"\1", name)) for name in names)

    def messages(self, folder="INBOX"):
        """UID to raw message."""
        found = [each for each in self._fetch(folder, "(UID BODY.PEEK[])") if isinstance(each, tuple)]
        return {_uid(head): raw for head, raw in found}

    def flags(self, folder="INBOX"):
        """UID to the set of its flags and keywords."""
        return {_uid(line): _flags(line) for line in self._fetch(folder, "(UID FLAGS)")}

    def everything(self):
        """(folder, UID) to (subject, flags), for the whole account. Subjects must be plain."""
        found, folders = {}, self.folders()
        with self.session() as imap:
            for folder in folders:
                _ok(imap.select(_quoted(folder), readonly=True))
                reply = _ok(imap.uid("FETCH", "1:*", "(UID FLAGS BODY.PEEK[HEADER.FIELDS (SUBJECT)])"))
                for head, header in (each for each in reply if isinstance(each, tuple)):
                    found[folder, _uid(head)] = header.decode().partition(":")[2].strip(), _flags(head)
        return found

    def flag(self, uid, flags, folder="INBOX", on=True):
        with self.session(folder) as imap:
            _ok(imap.uid("STORE", str(uid), "+FLAGS" if on else "-FLAGS", f"({flags})"))

    def copy(self, uid, to, folder="INBOX"):
        with self.session(folder) as imap:
            _ok(imap.uid("COPY", str(uid), _quoted(to)))

    def move(self, uid, to, folder="INBOX"):
        with self.session(folder) as imap:
            _ok(imap.uid("MOVE", str(uid), _quoted(to)))

    def delete(self, uid, folder="INBOX"):
        with self.session(folder) as imap:
            _ok(imap.uid("STORE", str(uid), "+FLAGS", "(\\Deleted)"))
            _ok(imap.uid("EXPUNGE", str(uid)))

    def create_folder(self, name):
        with self.session() as imap:
            _ok(imap.create(_quoted(name)))

    def rename_folder(self, name, to):
        with self.session() as imap:
            _ok(imap.rename(_quoted(name), _quoted(to)))

    def delete_folder(self, name):
        with self.session() as imap:
            _ok(imap.delete(_quoted(name)))

    def _fetch(self, folder, items):
        with self.session(folder) as imap:
            return [each for each in _ok(imap.uid("FETCH", "1:*", items)) if each]


class Account(MailProgram):
    """One user of a Dovecot: how to log in as them, and their other mail program."""

    def __init__(self, dovecot, address, password):
        super().__init__(dovecot.port, address, password)
        self.dovecot = dovecot
        self.server, self.url, self.ca_file = dovecot.server(), dovecot.url(), dovecot.ca_file
        self.home = dovecot.home / "users" / address.lower()
        self.home.mkdir(parents=True)
        self._own(self.home)
        self.set_password(password)

    @property
    def login(self):
        return Login(self.address, self.password)

    def set_password(self, password):
        """Dovecot may take a second to notice a change."""
        self.password = password
        encoded = base64.b64encode(password.encode()).decode()
        (self.home / "passwd").write_text(f"{self.address.lower()}:{{PLAIN.BASE64}}{encoded}\n")

    def fill(self, messages, folder="INBOX", seen=False):
        """Writes messages straight into the Maildir, thousands a second. Later ones get higher UIDs."""
        path = self._maildir(folder)
        for each in (self._maildir("INBOX"), path):
            for part in ("", "cur", "new", "tmp"):
                (each / part).mkdir(exist_ok=True)
                self._own(each / part)
        for second, raw in enumerate(messages, 1_000_000_000 + len(os.listdir(path / "cur"))):
            # With regular names, Dovecot's hash table degrades and every login is ten times slower.
            unique = f"M{secrets.randbelow(10**6)}P{secrets.randbelow(10**6)}"
            file = path / "cur" / f"{second}.{unique}.test,S={len(raw)}:2,{'S' if seen else ''}"
            file.write_bytes(raw)
            self._own(file)
        # A session that was reading the folder meanwhile can hide them from STATUS for a second or two.
        if self.dovecot.running and (path / "dovecot-uidlist").exists():
            with self.session() as imap:
                _ok(imap.select(_quoted(folder), readonly=True))

    def renumber(self, folder="INBOX"):
        """Gives a folder a new UIDVALIDITY and new UIDs, as a move to another server does."""
        with self.session(folder) as imap:
            validity = int(imap.response("UIDVALIDITY")[1][0])
        path = self._maildir(folder)
        for index in [*path.glob("dovecot.index*"), *self._maildir("INBOX").glob("dovecot.list.index*")]:
            index.unlink()
        (path / "dovecot-uidlist").write_text(f"3 V{validity + 1000} N500\n")

    def _maildir(self, folder):
        name = imap_utf7.encode(folder.removeprefix(self.dovecot.prefix)).decode()
        inside = "" if folder == "INBOX" else "." + name.replace(self.dovecot.separator, ".")
        return self.home / "Maildir" / inside

    def _own(self, path):
        os.chown(path, self.dovecot.owner.pw_uid, self.dovecot.owner.pw_gid)


def _quoted(folder):
    return '"' + re.sub(r'(["\\])', r"\\\1", imap_utf7.encode(folder).decode()) + '"'


def _uid(line):
    return int(re.search(rb"UID (\d+)", line)[1])


def _flags(line):
    return {flag.decode() for flag in imaplib.ParseFlags(line)} - {"\\Recent"}


def _ok(reply):
    status, data = reply
    assert status == "OK", reply
    return data


@pytest.fixture(scope="session")
def dovecot():
    """Shared by the tests of one process. A test that stops a server starts its own."""
    with Dovecot(oauth=True) as server:
        yield server


@pytest.fixture(scope="session")
def bare_dovecot():
    """No extensions and no folder roles, with every folder under `INBOX.`."""
    with Dovecot(capabilities="IMAP4rev1", separator=".", prefix="INBOX.", roles=False) as server:
        yield server


@pytest.fixture
def account(dovecot):
    return dovecot.account()
