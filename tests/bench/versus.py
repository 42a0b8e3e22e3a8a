"""mailmcp beside mcp-email-server and notmuch: one process, SQLite, the same Dovecot account."""

from functools import partial
from statistics import median

from tests.bench import others, report
from tests.bench.calls import ROUNDS, SAMPLE, WORD, Subject, medians
from tests.bench.mail import expect
from tests.bench.ours import Replica
from tests.bench.report import duration, megabytes

MARKED = 50


async def run(bench):
    program = others.install_peer(bench.cache / "peer")
    inbox = bench.inbox(bench.sizes[0])
    report.table(f"Beside others, {inbox.size:,} messages", "mailmcp", "The other", "Ratio")

    def compare(name, ours, theirs, target):
        report.at_least(name, [duration(ours), duration(theirs)], theirs / ours, target, "×")

    notmuch_seconds, notmuch_bytes = others.notmuch_new(bench.folder, inbox)
    installation = bench.installation("sqlite", inbox.account)
    async with Replica(installation) as replica:
        compare("first sync; `notmuch new`", await replica.synced(inbox.size), notmuch_seconds, 2)
        async with others.Peer(program, bench.folder, inbox.account) as peer:
            both = [Subject(replica, inbox), Subject(peer, inbox)]
            await replica.learn_handles(both[0].sample)
            compare("newest 20", *await medians(both, Subject.search, [SAMPLE, 10]), 40)
            with_word = partial(Subject.search, word=WORD)
            compare("a word in the body, newest 20", *await medians(both, with_word, [SAMPLE, 10]), 50)
            compare("read a message", *await medians(both, Subject.read, [SAMPLE, 50]), 15)
            compare("mark read, on the server", *await _mark_read(both, inbox), 3)
            rates = [[await each.reads_a_second(8, seconds=2) for each in both] for _ in range(ROUNDS)]
            ours, theirs = map(median, zip(*rates, strict=True))
            report.at_least(
                "reads a second, 8 callers", [f"{ours:,.0f}", f"{theirs:,.0f}"], ours / theirs, 25, "×"
            )
    size = installation.file_bytes()
    cells = [megabytes(size), megabytes(notmuch_bytes)]
    report.at_most("SQLite file; notmuch's index", cells, size / notmuch_bytes, 0.5, "×")


async def _mark_read(both, inbox):
    unread, marked = list(both[0].sample), set()

    async def mark(subject, connection):
        marked.add(number := unread.pop())
        reply = await subject.server.mark_read(connection, number)
        expect(reply.result, "an empty answer")
        return reply.seconds

    expect(not inbox.seen(), "reading marked mail as read")
    times = await medians(both, mark, [MARKED, MARKED])
    expect(inbox.seen() == marked and len(marked) == 2 * (MARKED + ROUNDS), "what the server has as read")
    return times
