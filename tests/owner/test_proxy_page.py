"""With no replica running, the proxies that we ship give a browser a page, and a program JSON."""

import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import trustme

from tests.cluster import Proxy
from tests.waiting import eventually
from tests.web.chromium import chromium


async def test_a_browser_gets_a_page_while_no_replica_answers():
    with tempfile.TemporaryDirectory() as name, socket.socket() as not_listening:
        folder = Path(name)
        folder.chmod(0o755)
        not_listening.bind(("127.0.0.1", 0))
        certificate = folder / "localhost.pem"
        trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(certificate)
        async with chromium("", ignore_https_errors=True) as tab:
            for proxy in (Proxy(folder, "caddy"), Proxy(folder, "nginx")):
                proxy.start([SimpleNamespace(port=not_listening.getsockname()[1])], certificate)
                try:
                    await eventually(lambda proxy=proxy: listens(proxy.port))
                    assert (await tab.goto(f"{proxy.url}/approvals")).status == 503
                    assert await tab.inner_text("h1") == "Not available just now"
                    posted = await tab.request.post(f"{proxy.url}/approvals", headers={"Accept": "text/html"})
                    assert posted.status == 503 and "whether it took effect" in await posted.text()
                    assert (await (await tab.request.post(f"{proxy.url}/mcp")).json())["error"]["code"] == 503
                finally:
                    proxy.stop()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
