"""A query selects what it says, and says that nothing was found only when that is true."""

import pytest
from sqlalchemy import update

from mailmcp.errors import Invalid, Unavailable
from mailmcp.mail.search.searching import check_for_move, count_messages, search_messages
from mailmcp.query.index import tokens
from mailmcp.query.language import parser
from mailmcp.store.mirror import parsed_message
from mailmcp.store.rules.matching import Filter
from mailmcp.store.search import files, index
from mailmcp.store.tables.mirror import folders, messages
from tests import mails
from tests.query.stored import Stored
from tests.query.test_ranked import best, mail
from tests.waiting import eventually


async def selected(caller, query):
    """The subjects that a search lists, after checking that a count and a rule take the same mail."""
    found = (await search_messages(caller, query)).messages
    assert (await count_messages(caller, query)).total == len(found), query

    def caught(tx):
        every = tx.scalars(messages.select()).all()
        return Filter(tx, caller.view, parser.parse(query)).catches(every)

    assert len(await caller.db.read(caught)) == len(found), query
    return sorted(one.subject for one in found)


@pytest.mark.both_databases
async def test_a_domain_is_that_domain_and_those_below_it(installation):
    stored = await Stored.mailbox(installation)
    others = ["a@not-acme.com", "a@acme.com.br", "acme.com@example.net", '"a@acme.com" <ann.lee@x.org>']
    await stored.add(mail("other", "x", sender=each) for each in others)
    await stored.add([mail("own", "x", sender="a@ACME.com"), mail("below", "x", sender="b@eu.acme.com")])
    await stored.add([mail("hidden", "x", to="list@x.org", delivered_to="shop@alias.example")])
    caller = await stored.caller()

    for query in ("from:@acme.com", "from:acme.com", "from:*@acme.com", "from:(*.acme.com OR @none.org)"):
        assert await selected(caller, query) == ["below", "own"], query
    assert await selected(caller, "-from:@acme.com") == ["hidden", *["other"] * 4]
    assert await selected(caller, "from:ann.lee") == await selected(caller, "from:@br") == ["other"]
    for query in ("deliveredto:shop@alias.example", "deliveredto:@alias.example", "deliveredto:shop"):
        assert await selected(caller, query) == ["hidden"], query
    assert await selected(caller, "to:shop@alias.example OR deliveredto:list@x.org") == []


@pytest.mark.both_databases
async def test_marks_count_in_a_subject(installation):
    stored = await Stored.mailbox(installation)
    tagged, starred, plain = "Re: [Spam] Büro #12", "***SPAM*** pills", "Is it in your spam folder, 12?"
    await stored.add(mail(subject, "x") for subject in (tagged, starred, plain))
    caller = await stored.caller()

    expected = {
        'subject:"[SPAM]"': [tagged],
        "subject:[spam]": [tagged],
        'subject:"[spam] buero"': [tagged],
        'subject:"[spam] bür*"': [tagged],
        "subject:#12": [tagged],
        'subject:"***SPAM***"': [starred],
        '-subject:"[SPAM]"': [starred, plain],
        "subject:spam": [starred, plain, tagged],
        'subject:"spam, folder"': [plain],
    }
    assert {query: await selected(caller, query) for query in expected} == expected


@pytest.mark.both_databases
async def test_a_label_that_no_mail_has_is_named_and_cannot_spare_mail_from_a_move(installation):
    stored = await Stored.mailbox(installation, roles=("inbox", "Starred", "Empty"))
    await stored.add([mail("kept", "x")], labels=["Keep"])
    await stored.add([mail("filed", "x")], "Starred")
    caller = await stored.caller()

    for query, name in [("label:kepe", "kepe"), ("-label:kepe", "kepe"), ("-is:important", "important")]:
        hint = f'No mail has the label "{name}".'
        assert (
            (await search_messages(caller, query)).hint == (await count_messages(caller, query)).hint == hint
        )
        assert (await search_messages(caller, f"kept {query}", sort="relevance")).hint == hint
    for query in ("in:inbox -label:kepe", "-(is:read OR in:important)"):
        with pytest.raises(Invalid, match="would spare nothing"):
            await check_for_move(caller, caller.view, parser.parse(query))
    for query in ("-label:keep", "-label:empty", "-label:unread", "label:kepe"):
        await check_for_move(caller, caller.view, parser.parse(query))
    assert [one.subject for one in (await search_messages(caller, "in:starred")).messages] == ["filed"]
    await stored.add([mail("marked", "x")], labels=["$Important"])
    assert await selected(caller, "is:important") == ["marked"]


@pytest.mark.both_databases
async def test_other_spellings_of_a_name_or_an_iban_are_found(installation):
    stored = await Stored.mailbox(installation)
    await stored.add(
        [
            mail("dots", "Die Hansestadt Lübeck: DE89 3704 0044 0532 0130 00 BIC X", sender="Jörg <j@x.org>"),
            mail("pairs", "Die Hansestadt Luebeck, IBAN BE68539007547034."),
            mail("neither", "A pot in Hansestadt Wismar, not Lubeck."),
        ]
    )
    caller = await stored.caller()

    expected = {
        "Luebeck": ["dots", "pairs"],
        '"Hansestadt Luebeck"': ["dots", "pairs"],
        '"Hansestadt Lübeck"': ["dots", "pairs"],
        "Lübeck": ["dots", "neither", "pairs"],
        "from:joerg": ["dots"],
        "poet": [],
        '"a poet"': [],
        "DE89370400440532013000": ["dots"],
        "BE68 5390 0754 7034": ["pairs"],
        '"BE68 5390 0754 7034"': ["pairs"],
    }
    assert {query: await selected(caller, query) for query in expected} == expected
    assert {query: sorted(await best(caller, query)) for query in expected if '"' not in query} == {
        query: found for query, found in expected.items() if '"' not in query
    }


@pytest.mark.both_databases
async def test_the_parts_of_compound_words_are_found_and_the_longer_words_are_named(installation):
    stored = await Stored.mailbox(installation)
    receipt = mails.multipart(mails.part("Anbei."), mails.file(b"x", "Kaufbeleg-7781.pdf"), subject="receipt")
    bodies = {"finnish": "Tässä on sähkölaskusi", "plain": "Der Beleg", "apart": "Die Miete ist im Vertrag"}
    bodies["pieces"] = "Abrechen Berechnungen"
    await stored.add([receipt, mail("Nebenkostenabrechnung", "Please see the letter from your landlord.")])
    await stored.add(mail(subject, body) for subject, body in bodies.items())
    await stored.add([mail("Stromabrechnung", "x")], "archive")
    caller = await stored.caller(mailbox_ids=[stored.id], folders=["inbox"])

    for query in ("Abrechnung", "Nebenkosten", "Kosten", "Abrechnungen"):
        assert await best(caller, query) == ["Nebenkostenabrechnung"], query
    assert await best(caller, "Beleg Steuer") == ["plain", "receipt"]
    assert await best(caller, "Mietevertrag") == ["apart"]
    [found] = (await search_messages(caller, "lasku", sort="relevance")).messages
    assert "sähkölaskusi" in found.snippet
    assert 'longer words "nebenkostenabrechnung".' in (await search_messages(caller, "Abrechnung")).hint
    assert '"filename:kaufbeleg"' in (await search_messages(caller, "filename:beleg")).hint

    def read_file(tx):
        id = tx.scalar(messages.select().where(messages.c.subject == "receipt"))
        files.finish(tx, id, *tokens.file_terms(["Die Umsatzsteuer in München"], 10_000))

    await installation.db.write(read_file)
    assert await best(caller, "Steuer") == await best(caller, "Muenchen") == ["receipt"]
    assert '"content:umsatzsteuer"' in (await search_messages(caller, "Steuer")).hint


async def test_a_query_on_flags_says_that_they_may_be_old_where_the_server_reports_no_changes(installation):
    stored = await Stored.mailbox(installation, roles=("inbox", "archive"))
    await stored.add([mail("a", "x")], "archive")
    caller = await stored.caller()

    async def told(query, **folder):
        changed = update(folders).where(folders.c.name == "archive").values(**folder)
        await installation.db.write(lambda tx: tx.execute(changed))
        results = [await search_messages(caller, query, sort=sort) for sort in ("newest", "relevance")]
        return [
            "report flags" in str(each.incomplete) for each in (*results, await count_messages(caller, query))
        ]

    for query in ("x is:starred", "-is:answered", "is:unanswered", "label:x", "in:starred"):
        assert all(await told(query, messages=201)), query
    assert not any(await told("x is:unread", messages=201) + await told("is:starred", messages=200))
    assert all(await told("is:starred", messages=1, role=None))
    assert not any(await told("is:starred", modseq=7))


async def test_an_older_index_says_so_and_catches_up_by_itself(world):
    world.account.fill([mail("[SPAM] old", "x", sender="a@acme.com", delivered_to="shop@x.org")])
    await world.connect()
    agent = await world.agent()
    caller = await world.owner.caller("mail:read")
    query = 'from:@acme.com subject:"[spam]" deliveredto:shop'

    def as_before(tx):
        tx.execute(update(messages).values(version=parsed_message.VERSION - 1))
        index.add(tx, [(tx.scalar(messages.select()), tokens.Document("_ old", "", []))])

    await world.db.write(as_before)
    found = await agent.search_messages(query=query)
    assert not found["messages"] and "being indexed again" in found["incomplete"]
    with pytest.raises(Unavailable, match="being indexed again"):
        await check_for_move(caller, caller.view, parser.parse("-from:@acme.com"))

    await world.restart()
    agent = await world.agent()
    await eventually(lambda: agent.search(query))
    assert "incomplete" not in await agent.search_messages(query=query)
