"""pymap, a second real IMAP server, in a thread of its own. It has OBJECTID, and no CONDSTORE or roles."""

import asyncio
import threading
from argparse import Namespace
from contextlib import suppress

import pytest

from mailmcp.remote.servers import Server
from tests.servers.dovecot import MailProgram


async def _listen(address, password):
    from proxyprotocol.sock import SocketInfoLocal
    from pymap.backend.dict import DictBackend
    from pymap.imap import IMAPServer
    from pysasl.hashing import Cleartext

    unused = dict.fromkeys(["host", "port", "debug", "cert", "key", "tls", "proxy_protocol", "demo_data"])
    arguments = Namespace(**unused, demo_user=address, demo_password=password)
    backend, config = await DictBackend.init(arguments, hash_context=Cleartext(), invalid_user_sleep=0)
    server = IMAPServer(backend.login, config)

    async def serve(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            await server(reader, writer, SocketInfoLocal(writer))

    return await asyncio.start_server(serve, "127.0.0.1", 0)


@pytest.fixture
def pymap_account():
    """Like Dovecot's `account`, without `fill` and `renumber`."""
    address, password = "me@example.com", "secret"
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        listener = runner.run(_listen(address, password))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        account = MailProgram(listener.sockets[0].getsockname()[1], address, password)
        account.server = Server("127.0.0.1", account.port, "plain")
        yield account
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        listener.close()
