"""Cyrus with Postfix, and Courier with Exim, each in a Debian root of its own.

They listen on the standard ports, so they need the private network that `tests/interop/run` makes. Port 465
stays closed, as on many rented servers. Nothing is relayed.
"""

import imaplib
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme

from tests.servers.dovecot import MailProgram

DOMAIN = "example.org"
PASSWORD = "correct horse"
USERS = ("ann", "bob", "cleo")

CYRUS = """
configdirectory: /test/config
partition-default: /test/mail
sievedir: /test/config/sieve
idlesocket: /test/config/socket/idle
servername: localhost
virtdomains: userid
altnamespace: {modern}
unixhierarchysep: {modern}
allowplaintext: yes
sasl_pwcheck_method: auxprop
sasl_mech_list: PLAIN LOGIN
tls_server_cert: /test/server.pem
tls_server_key: /test/server.pem
autocreate_quota: 0
autocreate_inbox_folders: Drafts|Sent|Trash
xlist-drafts: Drafts
xlist-sent: Sent
xlist-trash: Trash
"""
CYRUS_SERVICES = """
START {{
  recover cmd="{bin}/ctl_cyrusdb -r"
}}
SERVICES {{
  imap cmd="{bin}/imapd" listen="127.0.0.1:143" proto="tcp4"
  imaps cmd="{bin}/imapd -s" listen="127.0.0.1:993" proto="tcp4"
  lmtp cmd="{bin}/lmtpd -a" listen="127.0.0.1:24" proto="tcp4"
}}
DAEMON {{
  idled cmd="{bin}/idled"
}}
""".format(bin="/usr/lib/cyrus/bin")
POSTFIX = f"""
compatibility_level = 3.6
myhostname = mail.{DOMAIN}
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
queue_directory = /test/queue
data_directory = /test/postfix
maillog_file_prefixes = /test
maillog_file = /test/postfix.log
alias_maps =
mydestination =
virtual_mailbox_domains = {DOMAIN}
virtual_transport = lmtp:inet:127.0.0.1:24
default_transport = error:5.1.2 Nothing is relayed
smtp_dns_support_level = disabled
lmtp_host_lookup = native
smtpd_peername_lookup = no
smtpd_reject_unlisted_recipient = no
smtpd_relay_restrictions = permit_sasl_authenticated, reject
smtpd_sasl_auth_enable = yes
cyrus_sasl_config_path = /etc/postfix/sasl
smtpd_tls_chain_files = /test/server.pem
smtpd_tls_security_level = encrypt
"""
EXIM = f"""
primary_hostname = mail.{DOMAIN}
qualify_domain = {DOMAIN}
local_interfaces = 127.0.0.1.587
keep_environment =
spool_directory = /test/exim
log_file_path = /test/exim/%s.log
tls_certificate = /test/server.pem
acl_smtp_rcpt = accept authenticated = *

begin routers
users:
  driver = accept
  domains = {DOMAIN}
  local_parts = {" : ".join(USERS)}
  transport = maildir

begin transports
maildir:
  driver = appendfile
  directory = /test/mail/$local_part_data/Maildir
  maildir_format
  user = nobody
  group = nogroup

begin authenticators
PLAIN:
  driver = plaintext
  server_advertise_condition = ${{if def:tls_in_cipher}}
  server_prompts = :
  server_condition = ${{if eq{{$auth3}}{{{PASSWORD}}}}}
"""


class Servers:
    """An IMAP and an SMTP server. Their state and logs are in /test under the root, until the next start."""

    def __init__(self, root):
        self._root = Path(os.environ["MAILMCP_TEST_ROOTS"], root)
        self._children = []
        self.ca_file = self._root / "test/ca.pem"

    def user(self, name):
        return MailProgram(143, f"{name}@{DOMAIN}", PASSWORD)

    @contextmanager
    def running(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Use tests/interop/run."
        home = self._root / "test"
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        if not (self._root / "proc/self").exists():
            subprocess.run(["mount", "--rbind", "/dev", self._root / "dev"], check=True)
            subprocess.run(["mount", "--types", "proc", "proc", self._root / "proc"], check=True)
        self._write("etc/hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
        with (home / "output.log").open("a") as self._log:
            try:
                self._start()
                self._wait()
                yield self
            finally:
                for child in self._children:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGTERM)
                    child.wait()
                self._wait_until_closed()

    def _wait(self):
        for tries_left in reversed(range(300)):
            try:
                socket.create_connection(("127.0.0.1", 587)).close()
                return [self.user(name).folders() for name in USERS]  # Cyrus makes a user at the first login
            except (OSError, imaplib.IMAP4.error):
                if not tries_left:
                    raise
                time.sleep(0.2)
        return None

    def _wait_until_closed(self):
        for port in (143, 587):
            with suppress(OSError):
                for _ in range(100):
                    socket.create_connection(("127.0.0.1", port)).close()
                    time.sleep(0.1)

    def _write(self, path, text):
        (self._root / path).write_text(text)

    def _spawn(self, script):
        command = ["chroot", self._root, "sh", "-ec", script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        self._children.append(subprocess.Popen(command, start_new_session=True, **streams))

    def _run(self, script):
        self._spawn(script)
        assert self._children.pop().wait() == 0, Path(self._log.name).read_text()


class Cyrus(Servers):
    """With `modern` names, folders are Sent and A/B, as at Fastmail. Otherwise INBOX.Sent and INBOX.A.B."""

    imap_url = "imaps://127.0.0.1"

    def __init__(self, modern):
        super().__init__("cyrus")
        self._modern = "yes" if modern else "no"
        self.prefix, self.separator = ("", "/") if modern else ("INBOX.", ".")

    def _start(self):
        self._write("etc/imapd.conf", CYRUS.format(modern=self._modern))
        self._write("etc/cyrus.conf", CYRUS_SERVICES)
        self._write("etc/postfix/main.cf", POSTFIX)
        self._write("etc/postfix/sasl/smtpd.conf", "pwcheck_method: auxprop\nmech_list: PLAIN LOGIN\n")
        self._run(f"""
            install -d -o cyrus -g mail /test/config /test/config/db /test/config/socket /test/mail
            install -d -o postfix /test/postfix
            mkdir /test/queue
            for user in {" ".join(USERS)}; do echo '{PASSWORD}' | saslpasswd2 -c -p -u {DOMAIN} $user; done
            chmod a+r /etc/sasldb2
            cp /usr/share/postfix/master.cf.dist /etc/postfix/master.cf
            postconf -MX smtp/inet
            postconf -M '587/inet=587 inet n - n - - smtpd'
            postconf -F '*/*/chroot=n'
            postfix check
        """)
        self._spawn("exec /usr/lib/cyrus/bin/master -p /test/cyrus.pid")
        # Its master must make a session of its own, which the signal to ours would not reach.
        self._spawn("/usr/lib/postfix/sbin/master & trap 'kill $!' TERM; wait")


class Courier(Servers):
    """No MOVE, CONDSTORE or SPECIAL-USE, and STARTTLS only."""

    imap_url = "imap://127.0.0.1"
    prefix, separator = "INBOX.", "."

    def __init__(self):
        super().__init__("courier")

    def _start(self):
        self._write("etc/exim4/exim4.conf", EXIM)
        self._run(f"""
            install -d -o Debian-exim /test/exim
            mkdir -p /run/courier/authdaemon
            install -m 600 /dev/null /etc/courier/userdb
            hash=$(perl -e 'print crypt("{PASSWORD}", q($6$salt$))')
            for user in {" ".join(USERS)}; do
              home=/test/mail/$user
              mkdir -p $home
              maildirmake $home/Maildir
              for folder in Drafts Sent Trash; do maildirmake -f $folder $home/Maildir; done
              userdb $user@{DOMAIN} set home=$home uid=$(id -u nobody) gid=$(id -g nobody) systempw=$hash
            done
            chown -R nobody: /test/mail
            makeuserdb
            sed -i '/^authmodulelist=/c authmodulelist="authuserdb"' /etc/courier/authdaemonrc
        """)
        self._spawn("exec exim4 -bdf")
        self._spawn("exec /usr/lib/courier/courier-authlib/authdaemond")
        self._spawn("""
            set -a
            . /etc/courier/imapd
            . /etc/courier/imapd-ssl
            IMAP_STARTTLS=YES TLS_CERTFILE=/test/server.pem TLS_TRUSTCERTS=/test/ca.pem
            TLS_CACHEFILE= TLS_DHPARAMS=
            exec couriertcpd -address=127.0.0.1 -nodnslookup -noidentlookup -maxprocs=50 -maxperip=50 143 \\
              /usr/lib/courier/courier/imaplogin /usr/bin/imapd Maildir
        """)
