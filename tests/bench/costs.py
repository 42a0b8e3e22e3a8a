"""The sections that need little mail: a large attachment, quiet mailboxes, new mail, and starting."""

import asyncio
import base64
import random
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage
from email.policy import SMTP
from statistics import median

from tests.bench import report
from tests.bench.mail import Wrong, expect
from tests.bench.ours import MAILMCP, Replica
from tests.bench.report import duration
from tests.servers.dovecot import letter
from tests.servers.smtp import SmtpServer

ATTACHMENT_BYTES = 25 * 2**20
FORWARDS, FORWARD_BYTES = 6, 29_300_000  # a mail of 40 MB, as encoded
QUIET_MAILBOXES = 50
QUIET_SECONDS = 30
ARRIVALS = 10
STREAMS = 2000


async def attachment(bench):
    report.table("A 25 MB attachment: peak memory, with helpers", "Database", "Took", "Figure")
    table = base64.encodebytes(random.Random(1).randbytes(ATTACHMENT_BYTES))[:ATTACHMENT_BYTES]
    mail = EmailMessage(SMTP)
    mail["From"], mail["Subject"] = "ann@example.org", "The table"
    mail.set_content("Here it is.")
    mail.add_attachment(table, "text", "plain", filename="table.txt")

    async def read_text(replica, file):
        text = (await replica.call("read_attachment", attachment=file))["text"]
        expect(text and table.startswith(text.encode()), "the attachment's text")

    async def read_bytes(replica, file):
        reply = await replica.connection.ask("resources/read", {"uri": f"mail://attachment/{file}"})
        expect(base64.b64decode(reply.result["contents"][0]["blob"]) == table, "the attachment's bytes")

    async def send(replica, attached):
        draft = await replica.call(
            "create_draft", to=["bob@example.org"], body="Here.", attachments=[attached]
        )
        state = await replica.call("send_draft", draft=draft["draft"], revision=draft["revision"])
        while state["state"] in ("queued", "sending"):
            await asyncio.sleep(0.2)
            state = await replica.call("get_draft", draft=draft["draft"])
        expect(state["state"] == "sent", f"the draft is {state['state']}")
        while not (await replica.call("search_messages", query="in:sent"))["messages"]:
            await asyncio.sleep(0.2)

    steps = {
        "read its text": read_text,
        "read its bytes": read_bytes,
        "send it on": lambda replica, file: send(replica, {"attachment": file}),
        "upload and send it": lambda replica, _: send(
            replica, {"name": "table.bin", "base64": base64.b64encode(table).decode()}
        ),
    }
    for database in bench.databases:
        for name, step in steps.items():
            account = bench.dovecot.account()
            account.fill([mail.as_bytes()])
            with SmtpServer(password=account.password) as smtp:
                async with Replica(bench.installation(database, account, smtp=smtp)) as replica:
                    began = await replica.synced(1)
                    [found] = (await replica.call("search_messages"))["messages"]
                    [file] = (await replica.call("read_message", message=found["message"]))["attachments"]
                    await step(replica, file["attachment"])
                    took = replica.age() - began
            sent = [
                part.get_payload(decode=True)
                for each in smtp.received
                for part in each.message.iter_attachments()
            ]
            expect(sent == [table] * ("send" in name), "what the SMTP server received")
            target = 300 if "send" in name else 400
            report.at_most(name, [database, duration(took)], replica.peak_bytes / 1e6, target, " MB")


async def forwards(bench):
    report.table(
        "Six forwards of 40 MB mails at once: peak memory, with helpers", "Database", "Took", "Figure"
    )
    account = bench.dovecot.account()
    for number in range(FORWARDS):
        mail = EmailMessage(SMTP)
        mail["From"], mail["Subject"] = "ann@example.org", f"Film {number}"
        mail.set_content("<p>Here it is.</p>", "html")
        mail.add_attachment(random.Random(number).randbytes(FORWARD_BYTES), "video", "mp4", filename="a.mp4")
        account.append(mail.as_bytes())

    async def forward(replica, message):
        connection = await replica.connect()

        async def call(tool, **arguments):
            while True:
                try:
                    return (await connection.call(tool, **arguments)).result
                except Wrong as error:
                    # On a slow machine, the last calls wait too long for their turn.
                    expect("Try again soon" in str(error), str(error))

        draft = await call("create_draft", message=message, mode="forward", to=["bob@example.org"])
        state = await call("send_draft", draft=draft["draft"], revision=draft["revision"])
        while state["state"] in ("queued", "sending"):
            await asyncio.sleep(0.5)
            state = await call("get_draft", draft=draft["draft"])
        expect(state["state"] == "sent", f"the draft is {state['state']}")

    for round, database in enumerate(bench.databases, 1):
        with SmtpServer(password=account.password) as smtp:
            async with Replica(bench.installation(database, account, smtp=smtp)) as replica:
                while (
                    len(films := (await replica.call("search_messages", query="in:inbox"))["messages"])
                    < FORWARDS
                ):
                    await asyncio.sleep(0.2)
                began = replica.age()
                await asyncio.gather(*(forward(replica, film["message"]) for film in films))
                while len(account.flags("Sent")) < round * FORWARDS:
                    await asyncio.sleep(0.5)
                took = replica.age() - began
        expect(
            [len(each.data) > FORWARD_BYTES for each in smtp.received] == [True] * FORWARDS, "what was sent"
        )
        report.at_most(
            "create, send and file", [database, duration(took)], replica.peak_bytes / 1e6, 400, " MB"
        )


async def quiet(bench):
    report.table(f"{QUIET_MAILBOXES} quiet mailboxes", "Database", "Figure")
    accounts = [bench.dovecot.account() for _ in range(QUIET_MAILBOXES)]
    for account in accounts:
        account.fill(map(bench.ham.copy, range(20)))
    for database in bench.databases:
        installation = bench.installation(database)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(installation.add, accounts))
        async with Replica(installation) as replica:
            await replica.synced(20 * len(accounts))
            await asyncio.sleep(5)
            before = replica.cpu_seconds()
            await asyncio.sleep(QUIET_SECONDS)
            share = (replica.cpu_seconds() - before) / QUIET_SECONDS
            states = [mailbox["state"] for mailbox in (await replica.call("list_mailboxes"))["mailboxes"]]
            expect(states == ["ready"] * len(accounts), f"the mailboxes are {states}")
        report.at_most("share of a core", [database], share * 100, 2.5, "%")
        report.at_most("peak memory", [database], replica.peak_bytes / 1e6, 200, " MB")


async def push(bench):
    report.table("New mail on another replica, after a bare IDLE client hears of it", "Database", "Figure")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * STREAMS), hard))
    for database in bench.databases:
        account = bench.dovecot.account()
        account.fill(map(bench.ham.copy, range(100)))
        installation = bench.installation(database, account)
        async with Replica(installation) as holder:
            await holder.synced(100)  # so the lease is taken before the other replica starts
            async with Replica(installation) as other:
                [mailbox] = (await other.call("list_mailboxes"))["mailboxes"]
                uri = f"mail://mailbox/{mailbox['mailbox']}/inbox"
                streams = [await _stream(other, uri)]
                delays = [await _delay(account, other, streams, uri) * 1000 for _ in range(ARRIVALS)]
                report.note(f"one subscriber, median of {ARRIVALS}", [database], median(delays), " ms")
                report.at_most(f"one subscriber, worst of {ARRIVALS}", [database], max(delays), 200, " ms")
                streams += [await _stream(other, uri) for _ in range(STREAMS - 1)]
                delay = await _delay(account, other, streams, uri)
                report.note(f"the last of {STREAMS:,} streams", [database], delay * 1000, " ms")
                report.note("peak memory with them", [database], other.peak_bytes / 1e6, " MB")


async def _stream(replica, uri):
    connection = await replica.connect()
    await connection.listen(uri)
    return connection


async def _delay(account, replica, streams, uri):
    """Delivers one mail, and returns how long after the IDLE client the last stream heard of it."""
    reader, writer = await asyncio.open_connection("127.0.0.1", account.port)
    writer.write(f'a LOGIN {account.address} "{account.password}"\r\nb EXAMINE INBOX\r\nc IDLE\r\n'.encode())
    await reader.readuntil(b"+ idling")
    await asyncio.sleep(random.uniform(1, 1.2))

    async def idle():
        await reader.readuntil(b" EXISTS")
        return time.perf_counter()

    subject = f"News {random.getrandbits(64)}"
    delivery = asyncio.to_thread(account.append, letter(subject))
    async with asyncio.timeout(60):
        _, bare, *heard = await asyncio.gather(delivery, idle(), *(stream.hear(uri) for stream in streams))
    writer.close()
    [newest] = (await replica.call("search_messages", limit=1))["messages"]
    expect(newest["subject"] == subject, "the stream spoke before the mail could be listed")
    return max(heard) - bare


async def start(bench):
    report.table("Starting", "Database", "`--help`", "`serve`", "Ratio")
    for database in bench.databases:
        installation, helps, serves = bench.installation(database), [], []
        for _ in range(5):
            began = time.perf_counter()
            expect(b"serve" in subprocess.check_output([*MAILMCP, "--help"]), "the help")
            helps.append(time.perf_counter() - began)
            async with Replica(installation) as replica:
                expect(await replica.call("list_mailboxes") == {"mailboxes": []}, "the first answer")
                serves.append(replica.age())
        times = median(helps), median(serves)
        report.at_most(
            "until the first answer", [database, *map(duration, times)], times[0] / times[1], 0.2, "×"
        )
