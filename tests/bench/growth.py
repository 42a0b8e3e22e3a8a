"""What a larger mailbox costs: the first sync, reads during it, memory, and reads afterwards."""

import asyncio
import contextlib
from functools import partial
from itertools import cycle
from statistics import quantiles

from tests.bench import report
from tests.bench.calls import COMMON_WORD, RARE_WORD, SAMPLE, WORD, Subject, medians
from tests.bench.finding import QUESTIONS
from tests.bench.mail import expect, number_of
from tests.bench.ours import Replica
from tests.bench.report import duration, megabytes

PAUSE_SECONDS = 0.05  # between the reads of the agent that works during the sync
QUIET_READS = 200
ALIAS = "yyyy@spamassassin.taint.org"  # to whom most of the ham's personal mail is written
NAME, ADDRESS = "murphy", "garym@canada.com"  # wrote 2% of it


async def _list_mailboxes(subject, connection):
    reply = await connection.call("list_mailboxes")
    expect(reply.result["mailboxes"][0]["messages"] == subject.inbox.size, "the mailbox's count")
    return reply.seconds


async def _list_folders(subject, connection):
    reply = await connection.call("list_folders")
    expect(sum(each["messages"] for each in reply.result["folders"]) == subject.inbox.size, "folders' counts")
    return reply.seconds


async def _count_inbox(subject, connection):
    reply = await connection.call("count_messages", query="in:inbox")
    expect(reply.result["total"] == reply.result["unread"] == subject.inbox.size, "the inbox's count")
    return reply.seconds


async def _unanswered(subject, connection):
    reply = await connection.call("search_messages", query="is:unanswered")
    listed = {number_of(message["date"]) for message in reply.result["messages"]}
    expect(len(listed) == 20 and all(subject.inbox.names(each, "To", ALIAS) for each in listed), "unanswered")
    return reply.seconds


async def _find_contact(subject, connection):
    reply = await connection.call("find_contacts", query=NAME)
    received = {each["address"]: each["received"] for each in reply.result["contacts"]}
    expect(received[ADDRESS] == subject.inbox.count_from(ADDRESS), f"the count of mail from {ADDRESS}")
    return reply.seconds


CALLS = {
    "newest 20": Subject.search,
    "read a message": Subject.read,
    "read a thread": Subject.read_thread,
    "search, a rare word": partial(Subject.search, word=RARE_WORD),
    "search, a common word": partial(Subject.search, word=COMMON_WORD),
    "`list_mailboxes`": _list_mailboxes,
    "`list_folders`": _list_folders,
    "count `in:inbox`": _count_inbox,
    "`is:unanswered`": _unanswered,
    "find a contact": _find_contact,
}


async def run(bench):
    inboxes = bench.large_inboxes()
    for database in bench.databases:
        async with contextlib.AsyncExitStack() as stack:
            subjects, syncs = [], []
            for inbox in inboxes:
                installation = bench.installation(database, inbox.account)
                installation.run("mailbox", "set", inbox.account.address, "--identity", ALIAS)
                replica = await stack.enter_async_context(Replica(installation))
                subjects.append(Subject(replica, inbox))
                syncs.append(await _first_sync(subjects[-1]))
                await replica.learn_handles(subjects[-1].sample)
            await _report(database, subjects, *zip(*syncs, strict=True))


async def _first_sync(subject):
    """Seconds from the start to the newest mail, and to all; p95 of reads meanwhile, and afterwards."""
    replica, connection = subject.server, subject.server.connection
    newest = subject.inbox.newest()
    while replica.listed(page := await replica.call("search_messages")) != newest:
        await asyncio.sleep(0.02)
    listed = replica.age()
    _progress(subject, "the newest mail is listed")
    replica.handles |= dict(zip(newest, page["messages"], strict=True))

    async def p95_of_reads(enough):
        times = []
        while len(times) < 2 or not enough(times):
            await asyncio.sleep(PAUSE_SECONDS)
            times.append(await subject.search(connection))
            await asyncio.sleep(PAUSE_SECONDS)
            number = newest[len(times) // 2 % len(newest)]
            times.append(subject.check_read(number, await replica.read(connection, number)))
        return quantiles(times, n=20, method="inclusive")[-1]

    connection = await replica.connect()
    syncing = asyncio.create_task(replica.synced(subject.inbox.size))
    busy = await p95_of_reads(lambda _: syncing.done())
    _progress(subject, "all is searchable")
    return listed, await syncing, busy, await p95_of_reads(lambda times: len(times) >= QUIET_READS)


def _progress(subject, what):
    """Prints a line of progress, since the table can wait a quarter of an hour for the largest mailbox."""
    replica = subject.server
    figures = f"{duration(replica.age())}, peak {megabytes(replica.peak_bytes)}"
    print(f"{subject.inbox.size:,} messages: {what} after {figures}", flush=True)


async def ask(questions, subject, connection):
    _, question = next(questions)
    reply = await connection.call("search_messages", query=question, sort="relevance")
    expect(reply.result["messages"], f"nothing was found for {question!r}")
    return reply.seconds


async def _report(database, subjects, listed, synced, busy, quiet):
    sizes = [subject.inbox.size for subject in subjects]
    report.table(f"Growth on {database}", *(f"{size:,}" for size in sizes), "Figure")
    report.at_most(
        "first sync", map(duration, synced), synced[-1] / synced[0], 1.2 * sizes[-1] / sizes[0], "×"
    )
    report.at_most("from start to the newest mail", map(duration, listed), max(listed), 2, " s")
    pairs = list(zip(busy, quiet, strict=True))
    cells = [f"{duration(during)}; {duration(after)}" for during, after in pairs]
    report.at_most("p95 of reads: in first sync; quiet", cells, max(a / b for a, b in pairs), 5, "×")
    peaks = [subject.server.peak_bytes for subject in subjects]
    report.at_most(
        "peak memory in first sync, with helpers", map(megabytes, peaks), max(peaks) / 1e6, 200, " MB"
    )
    peaks = [subject.server.peak_proportional_bytes for subject in subjects]
    report.note("the same, as proportional set size", map(megabytes, peaks), max(peaks) / 1e6, " MB")
    for name, call in CALLS.items():
        times = await medians(subjects, call, [SAMPLE] * len(subjects))
        report.at_most(name, map(duration, times), times[-1] / times[0], 2, "×")
    plain = await medians(subjects, partial(Subject.search, word=WORD), [SAMPLE] * len(subjects))
    ranked = await medians(subjects, partial(ask, cycle(QUESTIONS)), [SAMPLE] * len(subjects))
    cells = [f"{duration(one)}; {duration(other)}" for one, other in zip(ranked, plain, strict=True)]
    report.at_most("a ranked question; a plain word", cells, ranked[-1] / plain[-1], 20, "×")
    for name, peaks in {
        "peak memory after these reads, with helpers": [each.server.peak_bytes for each in subjects],
        "the same, of the server alone": [each.server.own_peak_bytes() for each in subjects],
    }.items():
        report.at_most(name, map(megabytes, peaks), max(peaks) / 1e6, 200, " MB")
