"""Mail that a caller may not see changes nothing in what a search gives them."""

import pytest
from sqlalchemy import insert, update

from mailmcp.mail.search.searching import count_messages, search_messages
from mailmcp.store.mirror import placements
from mailmcp.store.search import best_first
from mailmcp.store.tables.core import persons
from mailmcp.store.tables.mirror import messages
from tests.query.stored import Stored
from tests.query.test_ranked import FILLER, mail

QUERIES = [
    "merger layoffs",
    "layoffs in:anywhere",
    "divorce",
    "divorce merger",
    "merg* 4,250",
    "office merger",
]
OWN = [mail(f"n{n}", f"{FILLER * (n % 3)} {['merger', 'layoffs'][n % 2]} 4,250", n) for n in range(12)]
UNSEEN = [
    mail("divorce", f"merger 4,250 {FILLER * 90 * (n % 2)}", n - 20, references="<1@x>") for n in range(40)
]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(best_first, "POOL", 4)
    monkeypatch.setattr(best_first, "COMMON", 7)
    monkeypatch.setattr(best_first, "SAMPLE", 2)


async def answers(caller):
    """Every page of each query in both orders, with its cursors and hints, and the counts."""
    found = []
    for query in QUERIES:
        found.append(await count_messages(caller, query))
        for sort in ("relevance", "newest"):
            found.append(await search_messages(caller, query, limit=5, sort=sort))
            while cursor := found[-1].next_cursor:
                found.append(await search_messages(caller, query, limit=5, sort=sort, cursor=cursor))
    assert 'No indexed text has "divorce"' in str(found) and "n11" in str(found)
    return found


@pytest.mark.both_databases
async def test_another_person_s_mail_changes_no_result_order_cursor_or_hint(installation):
    stored = await Stored.mailbox(installation)
    await stored.add(OWN)
    # It is in no folder, and waits to be purged.
    hide = update(messages).where(messages.c.subject == "n0").values(hidden_since=1)
    await installation.db.write(lambda tx: tx.execute(hide))
    before = await answers(await stored.caller())

    person = insert(persons).values(id=2, name="Partner", folded_name="partner", created=0)
    await installation.db.write(lambda tx: tx.execute(person))
    other = await Stored.mailbox(installation, person_id=2)
    await other.add(UNSEEN)
    await other.add(UNSEEN[:3], "trash")

    assert await answers(await stored.caller()) == before
    theirs = await search_messages(await other.caller(person_id=2), "merger layoffs", sort="relevance")
    assert {one.subject for one in theirs.messages} == {"divorce"}


@pytest.mark.both_databases
async def test_nor_does_mail_outside_the_grant(installation):
    """The grant is for the archive, which on Gmail is the part of All Mail that is not in the inbox."""
    stored = await Stored.mailbox(installation, roles=("inbox", "all", "trash"))
    await stored.add(OWN, "all")
    limits = {"mailbox_ids": [stored.id], "folders": ["archive"]}
    before = await answers(await stored.caller(**limits))

    await (await Stored.mailbox(installation, "work@example.com")).add(UNSEEN)
    await stored.add(UNSEEN[:5], "trash")
    await stored.add(UNSEEN, "inbox")

    def also_in_all_mail(tx):
        ids = tx.scalars(
            messages.select().where(messages.c.subject == "divorce", messages.c.mailbox_id == stored.id)
        )
        marks = placements.Marks.of([], ())
        placed = [
            placements.Placement(stored.folder_ids["all"], 1000 + n, id, marks) for n, id in enumerate(ids)
        ]
        placements.put(tx, placed, shared=False)

    await installation.db.write(also_in_all_mail)

    assert await answers(await stored.caller(**limits)) == before
