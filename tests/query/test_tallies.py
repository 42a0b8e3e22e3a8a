"""The audit of the tallies, and the queries for contacts and waiting mail."""

import random
import time

import pytest
from sqlalchemy import insert, update

from mailmcp.mail.search import contacts, searching
from mailmcp.store.db import consistency
from mailmcp.store.tables import mirror
from mailmcp.store.tables.tallies import contact_tallies, message_tallies
from tests.query.stored import ME, Stored
from tests.servers.dovecot import letter

pytestmark = pytest.mark.both_databases

DAY = 86_400


async def random_mailbox(installation):
    """A mailbox with All Mail for its archive, and random mail in each folder."""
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
    return stored


async def test_the_audit_finds_wrong_tallies(installation):
    stored = await random_mailbox(installation)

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
