"""PostgreSQL ends a connection with an error message, and closes the socket a moment later."""

import asyncio
import contextlib

import pytest
from sqlalchemy import make_url, text

from mailmcp.errors import StorageUnavailable
from mailmcp.store.db.database import Database
from mailmcp.store.db.postgres.backend import PostgreSQL
from tests.waiting import eventually

TERMINATE = b"X\0\0\0\4"  # a client's goodbye


class Lingering:
    """A proxy that passes on PostgreSQL's last error message, and leaves the client's socket open."""

    def __init__(self, port):
        self.port, self.farewells, self.listens = port, 0, 0

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        answering = asyncio.create_task(self._pipe(from_server, to_client))
        await self._pipe(from_client, to_server)
        answering.cancel()
        to_client.close()
        to_server.close()

    async def _pipe(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                self.farewells += b"FATAL" in data
                if data == TERMINATE:
                    return
                self.listens += b'LISTEN "' in data


@pytest.fixture
async def lingering(postgres):
    url, proxy = make_url(postgres.new_database()), Lingering(postgres.port)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.db = Database(PostgreSQL(url.set(port=server.sockets[0].getsockname()[1])))

    async def end_all():
        postgres.sql(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{url.database}'"
        )
        await eventually(lambda: proxy.farewells)
        await asyncio.sleep(0.1)

    proxy.end_all = end_all
    yield proxy
    await proxy.db.close()
    server.close()


@pytest.mark.parametrize("how", ["read", "write"])
async def test_a_pooled_connection_is_replaced(lingering, how):
    def backend(tx):
        return tx.scalar(text("SELECT pg_backend_pid()"))

    run = getattr(lingering.db, how)
    first = await run(backend)
    await lingering.end_all()
    assert await run(backend) != first


async def test_the_listening_connection_is_replaced(lingering):
    following = asyncio.create_task(lingering.db.backend.follow())
    await eventually(lambda: lingering.listens)
    await asyncio.sleep(0.2)
    await lingering.end_all()
    await eventually(lambda: lingering.listens > 1 or following.done())
    assert following.cancel()


async def test_a_database_that_takes_no_connections_is_unavailable(lingering, postgres):
    postgres.sql(f"ALTER DATABASE {lingering.db.url.database} ALLOW_CONNECTIONS false")
    with pytest.raises(StorageUnavailable, match="not currently accepting connections"):
        await lingering.db.read(lambda tx: None)
