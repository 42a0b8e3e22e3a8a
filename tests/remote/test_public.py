import gzip
import ssl
import threading
from dataclasses import replace

import pytest

from mailmcp.errors import Invalid, Refused, Unavailable
from mailmcp.remote.public import fetch, is_public
from mailmcp.remote.servers import Server

INNER = """
127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1 240.0.0.1
:: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::
"""


@pytest.mark.parametrize("address", INNER.split())
def test_inner_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"])
def test_ordinary_addresses_are_public(address):
    assert is_public(address)


async def test_a_request_keeps_its_host_name_and_resolves_it_once(https):
    asked = []

    async def resolve(host):
        asked.append(host)
        return ["127.0.0.1"]

    https.pages["/leave"] = (202, {"X-Seen": "yes"}, b"done")
    network = replace(https.network, resolve=resolve)
    response = await fetch(https.url("/leave?id=1"), method="POST", body=b"a=b", network=network)
    assert (response.status, response.headers["x-seen"], response.body) == (202, "yes", b"done")
    [request] = https.requests
    assert (request.path, request.body) == ("/leave?id=1", b"a=b")
    assert request.headers["host"] == f"example.test:{https.port}"
    assert asked == ["example.test"]


async def test_a_name_that_resolves_inward_is_never_called(https):
    with pytest.raises(Refused, match="not at a public address"):
        await fetch(https.url(), network=replace(https.network, permits=is_public))
    with pytest.raises(Refused):
        await fetch(https.url(host="127.0.0.1"))
    assert https.requests == []


async def test_each_redirect_is_checked_again(https):
    verdicts = iter([True, False])
    https.pages["/"] = (302, {"Location": https.url("/inner", "inner.example.test")}, b"")
    with pytest.raises(Refused, match=r"inner\.example\.test"):
        await fetch(https.url(), network=replace(https.network, permits=lambda _: next(verdicts)))
    assert [request.path for request in https.requests] == ["/"]


async def test_redirects_are_few_stay_on_https_and_never_repeat_a_post(https):
    https.pages["/loop"] = (307, {"Location": "/loop"}, b"")
    https.pages["/down"] = (302, {"Location": f"http://example.test:{https.port}/"}, b"")
    assert (await fetch(https.url("/loop"), network=https.network)).status == 307
    assert (await fetch(https.url("/loop"), method="POST", network=https.network)).status == 307
    assert [request.method for request in https.requests] == ["GET"] * 4 + ["POST"]
    with pytest.raises(Invalid):
        await fetch(https.url("/down"), network=https.network)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "http://a.test/",
        "https://me@a.test/",
        "https:///x",
        "https://a.test:99999/",
        "https://a b.test/\n",
    ],
)
async def test_only_plain_https_urls_are_taken(https, url):
    with pytest.raises(Invalid):
        await fetch(url, network=replace(https.network, permits=lambda _: False))


async def test_the_certificate_must_name_the_host(https):
    with pytest.raises(Unavailable, match="certificate"):
        await fetch(https.url(host="other.test"), network=https.network)
    assert https.requests == []


async def test_an_answer_is_limited_in_size_and_never_inflated(https):
    packed = gzip.compress(bytes(10_000_000))
    https.pages["/long"] = (200, {}, bytes(70_000))
    https.pages["/packed"] = (200, {"Content-Encoding": "gzip"}, packed)
    with pytest.raises(Invalid, match="longer than 65,536"):
        await fetch(https.url("/long"), network=https.network)
    assert (await fetch(https.url("/long"), max_bytes=0, network=https.network)).status == 200
    assert (await fetch(https.url("/packed"), network=https.network)).body == packed


async def test_an_answer_is_limited_in_time(https):
    over = threading.Event()
    https.pages["/"] = lambda _: (over.wait(30), (200, {}, b""))[1]
    with pytest.raises(Unavailable, match="did not answer"):
        await fetch(https.url(), seconds=0.3, network=https.network)
    over.set()


async def test_a_request_does_not_make_mail_connections_offer_http(https):
    await fetch(https.url(), network=https.network)
    hello = ssl.MemoryBIO()
    context = Server("127.0.0.1", 993, ca_pem=https.ca_pem).ssl_context()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="127.0.0.1").do_handshake()
    assert b"http/1.1" not in hello.read()
