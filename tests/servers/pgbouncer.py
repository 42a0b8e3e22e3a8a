"""A real PgBouncer in front of the tests' PostgreSQL."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

from tests.servers.dovecot import free_ports


@contextlib.contextmanager
def pgbouncer(postgres, mode):
    """Gives its port. `mode` is "session" or "transaction"."""
    (port,) = free_ports(1)
    config, users = postgres.folder / f"pgbouncer-{port}.ini", postgres.folder / "pgbouncer-users"
    users.write_text('"mailmcp" ""\n')
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\npool_mode = {mode}\n"
    )
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    with subprocess.Popen([program, "--quiet", config], user=postgres.user) as process:
        try:
            while not _listens(port):
                assert process.poll() is None, "PgBouncer did not start"
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
