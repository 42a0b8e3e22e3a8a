"""Real curl moves files through the shipped proxy files, by links that another replica made."""

import asyncio
import random
import subprocess

import pytest

from mailmcp.store.auth.grants import KNOWN_SCOPES
from tests import mails
from tests.cluster import BareAgent, Proxy
from tests.waiting import eventually

DATA = random.Random(1).randbytes(3_000_000)


@pytest.fixture
def curl(cluster, tmp_path):
    def run(at, url, *options, stdin=None):
        command = ["curl", "-q", "-s", "--noproxy", "*", "--cacert", cluster.ca_file, "-w", "%{http_code}"]
        command += [*options, at.url + url.removeprefix(cluster.url)]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True).stdout.decode()

    return lambda *arguments, **options: asyncio.to_thread(run, *arguments, **options)


async def test_files_pass_both_ways_and_no_log_holds_a_link(
    cluster, proxy, installation, mailbox, account, curl, tmp_path
):
    first, second = cluster.replicas[:2]
    (tmp_path / "large").write_bytes(DATA)
    (tmp_path / "small").write_bytes(DATA[:5000])
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(53_000_000)
    account.append(mails.multipart(mails.part("See."), mails.file(DATA, "lease.bin"), subject="Lease"))
    async with cluster.http() as http:
        agent = await BareAgent.of(installation, http, scopes=KNOWN_SCOPES, mailbox_ids=[mailbox.id])
        made = [await agent.call(first, "create_upload", name="a.bin") for _ in range(4)]
        large, small, piped, direct = urls = [each["url"] for each in made]
        assert (await curl(proxy, large, "-T", "huge")).endswith("50 MB at most. Send a smaller one.\n413")
        assert "200" not in await curl(proxy, large, "-T", "large", "--limit-rate", "700k", "-m", "1")

        async def works_again():
            return (await curl(proxy, large, "-T", "large")).endswith('"size":3000000}200')

        await eventually(works_again)
        assert (await curl(proxy, large, "-T", "large")).endswith("404")
        assert (await curl(proxy, small, "-T", "small")).endswith('"size":5000}200')
        assert (await curl(proxy, piped, "--http1.1", "-T", "-", stdin=DATA)).endswith("200")
        assert (await curl(second, direct, "-T", "small")).endswith("200")
        draft = await agent.call(second, "create_draft", attachments=[each["upload"] for each in made])
        assert [each["size"] for each in draft["attachments"]] == [len(DATA), 5000, len(DATA), 5000]

        (found,) = await eventually(lambda: agent.search(first, "subject:lease"))
        saved = await agent.call(first, "save_attachment", attachment=found["attachments"][0]["attachment"])
    assert (await curl(proxy, saved["url"], "-I")).endswith("200")
    assert await curl(proxy, saved["url"], "-OJ") == "200"
    assert (tmp_path / "lease.bin").read_bytes() == DATA
    assert (await curl(proxy, saved["url"])).endswith("404")
    logs = "".join(each.log for each in [proxy, *cluster.replicas])
    assert not [url for url in [*urls, saved["url"]] if url.rpartition("/")[2] in logs]


async def test_a_proxy_that_finds_no_replica_logs_no_link(cluster, proxy, curl):
    folder = cluster.folder / f"lone-{proxy.name}"
    folder.mkdir()
    lone, down = Proxy(folder, proxy.name), Proxy(folder, "nothing listens")
    lone.start([down], cluster.folder / "server.pem")

    async def refuses():
        return (await curl(lone, "/told")).endswith("503")

    try:
        await eventually(refuses)
        assert (await curl(lone, "/files/untold")).endswith("503")
        assert proxy.name == "caddy" or "/told" in lone.log, "nginx logs the URL of any other failure"
        assert "untold" not in lone.log
    finally:
        lone.close()
        down.close()
