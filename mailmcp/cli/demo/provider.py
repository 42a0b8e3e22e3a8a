"""A throwaway mail provider on loopback: pymap for IMAP, aiosmtpd for SMTP. No mail leaves it."""

import asyncio
import logging
import secrets
import ssl
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

import trustme
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session
from proxyprotocol.sock import SocketInfoLocal
from pymap.backend.dict import DictBackend
from pymap.imap import IMAPServer
from pysasl.hashing import Cleartext

from mailmcp.cli.demo import sample_mail
from mailmcp.remote import imap
from mailmcp.remote.servers import Login, Server

HOST = "127.0.0.1"


class Provider:
    """Serves one account, for as long as the event loop that started it runs."""

    imap: Server
    smtp: Server

    def __init__(self, address: str, on_mail: Callable[[list[str]], None]) -> None:
        self.login = Login(address, secrets.token_hex(8))
        self._on_mail = on_mail
        authority = trustme.CA()
        self._ca_pem = authority.cert_pem.bytes().decode()
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(self._tls)

    async def start(self, mail: Iterable[sample_mail.Filed]) -> None:
        for talkative in ("pymap", "mail.log"):
            logging.getLogger(talkative).setLevel(logging.ERROR)
        self._listeners = await self._listen_for_imap(), await self._listen_for_smtp()
        imap_port, smtp_port = (listener.sockets[0].getsockname()[1] for listener in self._listeners)
        self.imap = Server(HOST, imap_port, "tls", self._ca_pem)
        self.smtp = Server(HOST, smtp_port, "starttls", self._ca_pem)
        connection = await imap.connect(self.imap, self.login)
        for folder in sample_mail.FOLDERS:
            await connection.create(folder)
        for filed in mail:
            await connection.append(filed.folder, filed.message.as_bytes(), filed.flags)
        await connection.logout()

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        """Take a mail from aiosmtpd. One to the account itself arrives, so there is news to wait for."""
        recipients, raw = [each.lower() for each in envelope.rcpt_tos], envelope.original_content or b""
        if sample_mail.BUSY in recipients:
            return "451 4.2.1 The mailbox is busy, try again later"
        if self.login.user in recipients:
            await self._receive(raw)
        if sample_mail.GONE in recipients:
            await self._receive(sample_mail.bounce(raw, datetime.now(UTC)))
        else:
            self._on_mail(envelope.rcpt_tos)
        return "250 OK"

    async def _receive(self, raw: bytes) -> None:
        connection = await imap.connect(self.imap, self.login)
        await connection.append("INBOX", raw)
        await connection.logout()

    async def _listen_for_imap(self) -> asyncio.Server:
        unused = dict.fromkeys(["host", "port", "debug", "cert", "key", "tls", "proxy_protocol", "demo_data"])
        arguments = Namespace(**unused, demo_user=self.login.user, demo_password=self.login.password)
        backend, config = await DictBackend.init(arguments, hash_context=Cleartext(), ssl_context=self._tls)
        server = IMAPServer(backend.login, config)

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(OSError, asyncio.CancelledError):
                await server(reader, writer, SocketInfoLocal(writer))

        return await asyncio.start_server(serve, HOST, 0, ssl=self._tls)

    async def _listen_for_smtp(self) -> asyncio.Server:
        def authenticate(
            server: SMTP, session: Session, envelope: Envelope, mechanism: str, given: LoginPassword
        ) -> AuthResult:
            return AuthResult(success=given.password == self.login.password.encode(), handled=False)

        def session() -> SMTP:
            return SMTP(
                self,
                hostname="demo",
                enable_SMTPUTF8=True,
                tls_context=self._tls,
                auth_required=True,
                authenticator=authenticate,
            )

        return await asyncio.get_running_loop().create_server(session, HOST, 0)
