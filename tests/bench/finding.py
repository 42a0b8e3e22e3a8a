"""How often ranked search finds the mail that is meant, beside SQLite's own BM25 on the same text."""

import asyncio
import gzip
import json
import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from mailmcp.mime.message.reader import read_message
from tests.bench import report
from tests.bench.mail import Inbox, date_of, expect
from tests.bench.ours import Replica
from tests.servers.dovecot import letter

MODEL = os.environ.get("MAILMCP_TEST_MODEL", "")
_LIST = re.compile(rb"^(?:List-Id:.*(?:\n[ \t].*)*|Subject:.*\[.*\])", re.I | re.M)


def _table(name):
    return [line.split("\t") for line in Path(__file__).with_name(name).read_text().splitlines()[1:]]


QUESTIONS = _table("questions.tsv")
# A mail is on a topic if it went through the list whose id or tag the pattern finds.
TOPICS = _table("topics.tsv")
TUNING_TOPICS = 66  # the first ones, which were in view when the ranking was designed


async def run(bench):
    corpora = [Ham(bench)]
    if folder := os.environ.get("MAILMCP_TEST_FINDING"):
        corpora.append(SubjectLines(bench, Path(folder)))
    else:
        print("Set MAILMCP_TEST_FINDING for the queries that people wrote: see docs/internals/benchmark.md.")
    installations = [bench.installation("sqlite", corpus.inbox.account) for corpus in corpora]
    for model in dict.fromkeys(["", MODEL]):
        report.table(f"Finding mail, by words{model and ' and by meaning'}", "BM25", "mailmcp")
        for corpus, installation in zip(corpora, installations, strict=True):
            installation.environment["MAILMCP_MEANING_MODEL"] = model
            async with Replica(installation) as replica:
                await replica.synced(corpus.inbox.size)
                while model and (made := _vectors(installation)) < corpus.inbox.size:
                    print(f"{made:,} of {corpus.inbox.size:,} vectors", end="\r", file=sys.stderr)
                    expect(replica.age() < 3600, "the vectors were not made within an hour")
                    await asyncio.sleep(1)
                replica.connection = await replica.connect()  # the server closes an idle one
                await corpus.measure(replica)


class Ham:
    """Model-labelled questions over the ham: for one mail in other words, and for a topic."""

    def __init__(self, bench):
        originals = bench.ham.originals
        self.inbox = bench.inbox(len(originals))
        self.index = _index((content.subject, content.text) for content in map(read_message, originals))
        self.names = [file.name.partition(".")[0] for file in sorted(bench.ham_folder.glob("*-ham-*.txt"))]
        self.lists = [str(_LIST.findall(raw)) for raw in originals]

    async def measure(self, replica):
        answers = await _answers(replica, self.index, [question for _, question in QUESTIONS], 5)
        bm25, ours = (_share_found(own, [self.names.index(name) for name, _ in QUESTIONS]) for own in answers)
        report.note("questions in other words, top five", [f"{bm25:.1f}%"], ours, "%")
        for name, topics in [
            ("first", TOPICS[:40]),
            ("next", TOPICS[40:TUNING_TOPICS]),
            ("last", TOPICS[TUNING_TOPICS:]),
        ]:
            answers = await _answers(replica, self.index, [question for _, question in topics], 10)
            bm25, ours = (self._share_on_topic(own, topics) for own in answers)
            row = f"the {name} {len(topics)} broad questions, on the topic in the top ten"
            report.at_least(row, [f"{bm25:.1f}%"], ours, round(bm25, 1), "%")

    def _share_on_topic(self, answers, topics):
        on_topic = sum(
            bool(re.search(pattern, self.lists[number], re.I))
            for (pattern, _), found in zip(topics, answers, strict=True)
            for number in found
        )
        return round(10 * on_topic / len(topics), 1)


class SubjectLines:
    """The lines that people wrote about mails of the Annotated Enron Subject Line Corpus."""

    def __init__(self, bench, folder):
        with gzip.open(folder / "mail.jsonl.gz") as lines:
            mails = sorted(map(json.loads, lines), key=lambda mail: mail["id"])
        self.texts = [(mail["subject"], mail["body"]) for mail in mails]
        self.queries = [json.loads(line) for line in (folder / "queries.jsonl").read_text().splitlines()]
        self.inbox = Inbox(bench.dovecot, self, len(mails))
        self.index = _index(self.texts)

    def copy(self, number):
        subject, body = self.texts[number]
        return letter(" ".join(subject.split()), body, date=date_of(number).timestamp())

    async def measure(self, replica):
        bm25, ours = [], []
        for name, queries in [("first", self.queries[:600]), ("all", self.queries[600:])]:
            answers = await _answers(replica, self.index, [each["query"] for each in queries], 5)
            bm25, ours = bm25 + answers[0], ours + answers[1]
            wanted = [each["wanted"] for each in self.queries[: len(ours)]]
            row = f"people's queries, {name} {len(ours):,}, top five"
            report.at_least(row, [f"{_share_found(bm25, wanted):.1f}%"], _share_found(ours, wanted), 76, "%")


async def _answers(replica, index, queries, limit):
    """For BM25 and for mailmcp: the numbers of the best mails for each query."""
    ours = [
        replica.listed(await replica.call("search_messages", query=query, sort="relevance", limit=limit))
        for query in queries
    ]
    return [_bm25(index, query, limit) for query in queries], ours


def _vectors(installation):
    with closing(sqlite3.connect(installation.home / "mailmcp.db")) as db:
        return db.execute("SELECT count(*) FROM vectors").fetchone()[0]


def _index(texts):
    index = sqlite3.connect(":memory:")
    index.execute("CREATE VIRTUAL TABLE mail USING fts5(subject, body, tokenize=porter)")
    index.executemany("INSERT INTO mail VALUES (?, ?)", texts)
    return index


def _bm25(index, query, limit):
    """Porter stems, any word, and the subject counted twice."""
    best = "SELECT rowid - 1 FROM mail WHERE mail MATCH ? ORDER BY bm25(mail, 2, 1) LIMIT ?"
    any_word = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
    return [number for (number,) in index.execute(best, (any_word, limit))]


def _share_found(answers, wanted):
    return 100 * sum(one in found for one, found in zip(wanted, answers, strict=True)) / len(wanted)
