"""How often ranked search finds the mail that is meant, beside SQLite's own BM25 on the same text."""

import asyncio
import gzip
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from mailmcp.mime.message.reader import read_message
from tests.bench import report
from tests.bench.mail import Inbox, date_of, expect
from tests.bench.ours import Replica
from tests.servers.dovecot import letter

MODEL = os.environ.get("MAILMCP_TEST_MODEL", "")
QUESTIONS = [
    line.split("\t") for line in Path(__file__).with_name("questions.tsv").read_text().splitlines()[1:]
]
# Model-labelled. A mail is on the topic if it went through the list whose id or tag the pattern finds.
TOPICS = {
    "what do people say about building and installing rpm packages?": "rpm-zzzlist",
    "apt repositories for red hat": "rpm-zzzlist",
    "reporting spam to the catalogue servers": "razor-users",
    "trouble with signatures and registering an identity for spam checks": "razor-users",
    "training a classifier and its false positive rate": "spambayes",
    "how should messages be tokenized?": "spambayes",
    "sequences, folders and unseen messages in the mail reader": "exmh",
    "tcl and tk errors": "exmh",
    "rules and scores for filtering": "spamassassin-(talk|devel)",
    "help with linux hardware and drivers": "ilug",
    "broadband and modems in ireland": "ilug|iiu",
    "politics, government and the economy": "fork",
}


async def run(bench):
    report.table(f"Finding mail, by words{MODEL and ' and by meaning'}", "BM25", "mailmcp")
    await _on_ham(bench)
    if folder := os.environ.get("MAILMCP_TEST_FINDING"):
        await _on_subject_line_corpus(bench, Path(folder))
    else:
        print("Set MAILMCP_TEST_FINDING for the queries that people wrote: see docs/benchmark.md.")


async def _on_ham(bench):
    contents = [read_message(raw) for raw in bench.ham.originals]
    names = [file.name.partition(".")[0] for file in sorted(bench.ham_folder.glob("*-ham-*.txt"))]
    lists = [
        re.findall(rb"^(?:List-Id:.*(?:\n[ \t].*)*|Subject:.*\[.*\])", raw, re.I | re.M)
        for raw in bench.ham.originals
    ]
    asked = [*(question for _, question in QUESTIONS), *TOPICS]
    texts = [(content.subject, content.text) for content in contents]
    answers = await _answers(bench, bench.inbox(len(names)), texts, asked, 10)

    wanted = [names.index(name) for name, _ in QUESTIONS]
    shares = [_in_top_five(own, wanted) for own in answers]
    report.note("model-labelled questions in other words, top five", [f"{shares[0]:.1f}%"], shares[1], "%")
    on_topic = [
        sum(
            bool(re.search(pattern, str(lists[number]), re.I))
            for pattern, found in zip(TOPICS.values(), own[len(QUESTIONS) :], strict=True)
            for number in found
        )
        * 10
        / len(TOPICS)
        for own in answers
    ]
    cells = [f"{on_topic[0]:.1f}%"]
    report.at_least("broad questions, on the topic in the top ten", cells, on_topic[1], on_topic[0], "%")


async def _on_subject_line_corpus(bench, folder):
    with gzip.open(folder / "mail.jsonl.gz") as lines:
        texts = [
            (mail["subject"], mail["body"]) for mail in sorted(map(json.loads, lines), key=lambda m: m["id"])
        ]
    queries = [json.loads(line) for line in (folder / "queries.jsonl").read_text().splitlines()]

    def copy(number):
        subject, body = texts[number]
        return letter(" ".join(subject.split()), body, date=date_of(number).timestamp())

    inbox = Inbox(bench.dovecot, SimpleNamespace(copy=copy), len(texts))
    answers = await _answers(bench, inbox, texts, [each["query"] for each in queries], 5)
    for count in (600, len(queries)):
        shares = [_in_top_five(own, [each["wanted"] for each in queries[:count]]) for own in answers]
        report.at_least(
            f"people's first {count:,} queries, top five", [f"{shares[0]:.1f}%"], shares[1], 76, "%"
        )


async def _answers(bench, inbox, texts, queries, limit):
    """For BM25 and for mailmcp: the numbers of the best mails for each query."""
    installation = bench.installation("sqlite", inbox.account)
    installation.environment["MAILMCP_MEANING_MODEL"] = MODEL
    async with Replica(installation) as replica:
        await replica.synced(inbox.size)
        while MODEL and _vectors(installation) < inbox.size:
            expect(replica.age() < 3600, "the vectors were not made within an hour")
            await asyncio.sleep(1)
        ours = [
            replica.listed(await replica.call("search_messages", query=query, sort="relevance", limit=limit))
            for query in queries
        ]
    return _bm25(texts, queries, limit), ours


def _vectors(installation):
    with closing(sqlite3.connect(installation.home / "mailmcp.db")) as db:
        return db.execute("SELECT count(*) FROM vectors").fetchone()[0]


def _bm25(texts, queries, limit):
    """Porter stems, any word, and the subject counted twice."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE mail USING fts5(subject, body, tokenize=porter)")
    db.executemany("INSERT INTO mail VALUES (?, ?)", texts)
    best = "SELECT rowid - 1 FROM mail WHERE mail MATCH ? ORDER BY bm25(mail, 2, 1) LIMIT ?"
    any_word = [" OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) for query in queries]
    return [[number for (number,) in db.execute(best, (words, limit))] for words in any_word]


def _in_top_five(answers, wanted):
    return 100 * sum(one in found[:5] for one, found in zip(wanted, answers, strict=False)) / len(wanted)
