"""Counts from the tallies are those of the mail itself, whatever is done to it and whoever asks."""

import random
import time

import pytest
from sqlalchemy import insert, select, update

from mailmcp.mail import mailboxes
from mailmcp.mail.search import contacts, searching
from mailmcp.store.db import consistency
from mailmcp.store.mirror import placements
from mailmcp.store.mirror.placements import Marks, Placement
from mailmcp.store.tables import mirror
from mailmcp.store.tables.tallies import contact_tallies, message_tallies
from tests.query.stored import ME, Stored
from tests.servers.dovecot import letter

pytestmark = pytest.mark.both_databases

DAY = 86_400
QUERIES = ["", "in:inbox", "in:archive is:unread", "in:trash", "-in:inbox is:read", "in:anywhere -in:sent"]
LIMITS = [{}, {"folders": ["inbox", "sent"]}, {"folders": ["archive"]}]


async def shuffled(installation, steps=12):
    """A mailbox with All Mail for its archive, whose mail has been copied, flagged and dropped at random."""
    stored, chance = await Stored.mailbox(installation), random.Random(1)
    db, folders = installation.db, mirror.folders
    as_all_mail = update(folders).where(folders.c.role == "archive").values(role="all", name="All Mail")
    await db.write(lambda tx: tx.execute(as_all_mail).close())
    people = [f"Person {number} <p{number}@example.org>" for number in range(4)]
    for folder in stored.folder_ids:
        pairs = [chance.sample([*people, ME], 2) for _ in range(10)]
        dates = [time.time() - chance.randrange(200) * DAY - 3600 for _ in pairs]
        raws = [letter(sender=a, to=b, cc=b, date=date) for (a, b), date in zip(pairs, dates, strict=True)]
        await stored.add(raws, folder)
    for _ in range(steps):
        await db.write(change, stored, chance)
    return stored, chance


def change(tx, stored, chance):
    folder = chance.choice(list(stored.folder_ids.values()))
    ids = chance.sample(tx.scalars(select(mirror.messages.c.id)).all(), 4)
    placements.put(tx, [Placement(folder, next(stored.uids), id, Marks("", "")) for id in ids], shared=False)
    uids = chance.sample(list(placements.window(tx, folder, 2**62, 100)), 4)
    placements.mark(tx, stored.id, folder, dict.fromkeys(uids, Marks("\\Seen", "")), chance.random() < 0.5)
    placements.drop(tx, stored.id, folder, uids[:2])


async def checked_answers(stored):
    """Compares each count with that of a query which no tally can answer, and returns the contacts."""
    found = []
    for limits in LIMITS:
        caller = await stored.caller(**limits)
        for query in QUERIES:
            read = await searching.count_messages(caller, f"{query} smaller:1G", by="folder")
            assert await searching.count_messages(caller, query, by="folder") == read, (limits, query)
        visible = await searching.count_messages(caller, "in:anywhere smaller:1G")
        assert (await mailboxes.list_mailboxes(caller)).mailboxes[0].messages == visible.total > 0
        people = (await contacts.find_contacts(caller, "person")).contacts
        for each in people:
            theirs = await searching.count_messages(caller, f"in:anywhere from:{each.address}")
            mine = await searching.count_messages(caller, f"in:sent to:{each.address}")
            assert (each.received, each.sent) == (theirs.total, mine.total)
        found.append(people)
    assert len(found[0]) == 4
    return found


async def test_tallies_equal_the_mail_after_random_changes(installation):
    stored, chance = await shuffled(installation)
    await checked_answers(stored)
    await installation.db.write(change, stored, chance)
    await checked_answers(stored)
    assert await installation.db.read(consistency.check) == []


async def test_the_audit_finds_wrong_tallies(installation):
    stored, _ = await shuffled(installation, steps=0)

    def spoil(tx):
        tx.execute(insert(message_tallies).values(mailbox_id=stored.id, folders="9", unread=True, messages=1))
        tx.execute(update(contact_tallies).values(dates=contact_tallies.c.dates + 1))

    await installation.db.write(spoil)

    faults = await installation.db.read(consistency.check)
    assert [fault.partition(" ")[2] for fault in faults] == ["wrong message tallies", "wrong contact tallies"]


async def test_recent_mail_to_someone_counts_in_full_beside_their_old_mail(installation):
    stored = await Stored.mailbox(installation)
    ages = {"ann": [2, 3, *[3000] * 5], "bo": [5], "cy": [100] * 3, "di": [400] * 3}
    await stored.add(
        [
            letter(sender=ME, to=f"{name}@example.org", date=time.time() - days * DAY)
            for name, own in ages.items()
            for days in own
        ],
        "sent",
    )

    found = (await contacts.find_contacts(await stored.caller(), "")).contacts

    assert [(each.address[:-12], each.sent) for each in found] == [
        ("ann", 7),
        ("bo", 1),
        ("cy", 3),
        ("di", 3),
    ]


async def test_waiting_mail_is_found_behind_much_other_mail_to_any_spelling_of_me(installation):
    stored = await Stored.mailbox(installation)
    spellings = [ME, f"Me <{ME}>", f"Someone Else <{ME}>"]
    bulk = {"list_id": "<news.example.org>"}
    await stored.add(
        [
            letter(f"n{n}", to=spellings[n % 3], date=1_700_000_000 + n, **(bulk if n % 20 else {}))
            for n in range(70)
        ]
    )
    await stored.add(
        [letter("mine", sender="alias@example.com", to="bo@example.org", date=1_600_000_000)], "sent"
    )
    caller = await stored.caller()

    first = await searching.search_messages(caller, "is:unanswered", limit=2)
    rest = await searching.search_messages(caller, "is:unanswered", limit=2, cursor=first.next_cursor)

    assert [each.subject for each in first.messages + rest.messages] == ["n60", "n40", "n20", "n0"]
    assert [each.subject for each in (await searching.search_messages(caller, "is:awaiting")).messages] == [
        "mine"
    ]
