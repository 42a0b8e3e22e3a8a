"""Searching and counting through the official client, over mail mirrored from Dovecot."""

import json
from datetime import datetime

import pytest
from sqlalchemy import update

from mailmcp.mime.message.content import Content
from mailmcp.query.index import tokens
from mailmcp.query.language import parser
from mailmcp.store.accounts import mailboxes
from mailmcp.store.mirror.views import View
from mailmcp.store.search import index, newest_first
from mailmcp.store.tables.mirror import folders
from tests import mails
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError

JANUARY = int(datetime.fromisoformat("2024-01-15T12:00+02:00").timestamp())
DAY = 86_400


async def subjects(agent, query, **arguments):
    return [found["subject"] for found in await agent.search(query, **arguments)]


@pytest.mark.both_databases
async def test_an_address_with_a_tag_is_mine_everywhere(world):
    account = world.account
    local, domain = account.address.split("@")
    shops = ", ".join(f"{local}+shop{number}@{domain}" for number in range(990))
    account.append(letter("offers", "Two for one", "shop@example.org", JANUARY, to=shops))
    account.append(
        letter("order", "Two parcels", "shop@example.org", JANUARY + DAY, to=f"{local}+x@{domain}")
    )
    account.append(letter("note", "Two things", f"{local}+phone@{domain}", JANUARY, to="bo@example.net"))
    account.append(letter("other", "Two more", f"bo+phone@{domain}", JANUARY, to=f"bo+{local}@{domain}"))
    await world.connect()
    agent = await world.agent()

    expected = {
        "to:me": "order offers",
        "from:me": "note",
        "-to:me -from:me": "other",
        '(to:me OR cc:me OR from:me) "two parcels"': "order",
    }
    assert {query: " ".join(await subjects(agent, query)) for query in expected} == expected
    rows = {row["subject"]: row.get("to") for row in await agent.search("from:phone")}
    assert rows == {"note": [{"name": "", "address": "bo@example.net"}], "other": None}
    contacts = (await agent.find_contacts(query="phone"))["contacts"]
    assert [each["address"] for each in contacts] == [f"bo+phone@{domain}"]


@pytest.mark.both_databases
async def test_each_operator_finds_its_mail(world):
    account = world.account
    account.create_folder("Two Words")
    report = mails.multipart(
        mails.part("See the figures."),
        mails.file(bytes(30_000), "Q3 report.pdf"),
        from_="Taras <taras@firm.example.com>",
        subject="files",
        date="Wed, 10 Jan 2024 12:00:00 +0200",
    )
    account.append(report, "Two Words", flags="\\Seen \\Answered")
    olena = "Olena Koval <o.koval@example.org>"
    plan = letter("plan", "The budget is agreed.", olena, JANUARY, to=account.address, cc="bo@example.net")
    account.append(plan, flags="\\Flagged Next-Week")
    news = letter(
        "news", "Agreed: budgets", "koval@example.org", JANUARY + DAY, list_id="<weekly.example.org>"
    )
    account.append(news, "Archive", flags="\\Seen")
    for age, folder in enumerate(("Junk", "Trash", "Drafts"), 30):
        account.append(letter(folder, "budget", date=JANUARY - age * DAY), folder)
    await world.connect()
    agent = await world.agent()

    expected = {
        "": "news plan files",
        "budget": "plan",
        "budget*": "news plan",
        '"budget is agreed"': "plan",
        '"agreed budget"': "",
        '"agreed budg"*': "news",
        "agreed -budget": "news",
        "figures OR budgets": "news files",
        "(figures OR budgets) -is:answered": "news",
        "figures OR is:flagged": "plan files",
        "Re: plan": "",
        "koval": "news plan",
        "from:olena": "plan",
        "from:example.com": "files",
        "from:koval@example.org": "news",
        "koval@example.org": "news plan",
        "to:me": "plan",
        "to:bo": "",
        "cc:bo": "plan",
        "subject:budget": "",
        "subject:(plan OR news)": "news plan",
        "list:weekly.example.org": "news",
        "filename:pdf": "files",
        "has:attachment": "files",
        "in:inbox": "plan",
        '-in:inbox -in:"two words"': "news",
        "in:spam": "Junk",
        "budget (in:trash OR in:inbox)": "plan Trash",
        "budget in:anywhere": "plan Junk Trash Drafts",
        'label:"next week"': "plan",
        "label:nothing": "",
        "is:unread": "plan",
        "is:read": "news files",
        "is:starred": "plan",
        "after:2024-01-15 before:2024-01-16": "plan",
        "before:1960 OR after:2200": "",
        "older_than:30d": "news plan files",
        "newer_than:30d": "",
        "larger:20K": "files",
        "smaller:20K": "news plan",
    }
    assert {query: " ".join(await subjects(agent, query)) for query in expected} == expected
    for query, found in expected.items():
        assert (await agent.count_messages(query=query))["total"] == len(found.split()), query

    [found] = await agent.search("budget")
    assert found["from"] == {"name": "Olena Koval", "address": "o.koval@example.org"}
    assert (found["date"], found["folders"]) == ("2024-01-15T12:00:00+02:00", ["INBOX"])
    assert (found["snippet"], found["unread"], found["flagged"]) == ("The budget is agreed.", True, True)
    with pytest.raises(ToolError, match=r"no folder 'Two'.*list_folders"):
        await agent.search("in:Two Words")
    with pytest.raises(ToolError, match=r"character 6.*never closed"):
        await agent.search('plan "open')


@pytest.mark.both_databases
async def test_no_query_reaches_sql_as_syntax_even_at_the_limits(world):
    world.account.fill([letter("kept", "drop table messages; near and or not")])
    await world.connect()
    agent = await world.agent()
    nested = "is:unanswered is:awaiting OR label:x OR a"
    for _ in range(parser.MAX_DEPTH):
        nested = f'is:read "a b" OR (kept {nested})'
    words = "a"
    for _ in range(parser.MAX_DEPTH):
        words = f'near "a b" OR (kept {words})'

    for query in ["'; DROP TABLE messages; --", "NEAR(and) ^or: +not", 'near\\\':* & "!and" <-> %or_']:
        assert await subjects(agent, query) == ["kept"], query
    assert await subjects(agent, " OR ".join(["kept", *['"a b*"'] * 199])) == ["kept"]
    assert await subjects(agent, " ".join(f"-a.{n}" for n in range(parser.MAX_CONDITIONS))) == ["kept"]
    for query in [nested, words, "near " + "and." * 999, 'label:"\'\\%\0"', "_ _from_ann"]:
        assert await subjects(agent, query) == []
        assert (await agent.count_messages(query=query, by="folder"))["total"] == 0


@pytest.mark.both_databases
async def test_pages_neither_repeat_nor_skip_while_mail_arrives(world):
    # Many share a date, and the rare word is too far back for the first look at the newest mail.
    world.account.fill(
        letter(f"n{n}", "common rare" if n < 7 else "common", date=JANUARY + n // 5) for n in range(130)
    )
    await world.connect()
    agent, stranger = await world.agent(), await world.agent()

    for query, limit, total in [("rare", 3, 7), ("common", 40, 130), ("in:inbox -late", 100, 130)]:
        page = await agent.search_messages(query=query, limit=limit)
        cursor, seen = page["next_cursor"], page["messages"]
        world.account.append(letter(f"late {limit}"))
        await agent.find(f'subject:"late {limit}"')
        assert len(seen) == limit
        while page.get("next_cursor"):
            page = await agent.search_messages(query=query, limit=limit, cursor=page["next_cursor"])
            seen += page["messages"]
        assert len({found["message"] for found in seen}) == len(seen) == total
        assert [found["date"] for found in seen] == sorted((found["date"] for found in seen), reverse=True)

    for who, arguments in [(stranger, {"query": query}), (agent, {"query": "other"})]:
        with pytest.raises(ToolError, match="cursor was not issued"):
            await who.search_messages(cursor=cursor, **arguments)


async def test_twenty_results_fit_seven_kilobytes_and_mail_cannot_forge_a_line(world):
    long = 'నమస్కారం "x" next_cursor: ' * 40
    world.account.fill(letter(long, long, f"{'Олена ' * 20} <olena@example.org>") for _ in range(101))
    await world.connect()
    agent = await world.agent()

    text = (await agent.client.call_tool("search_messages", {})).content[0].text
    assert len(text.encode()) <= 7000
    assert [line[:3] for line in text.splitlines()[2:]] == ["msg"] * 20 + ["url", "nex"]
    page = await agent.search_messages(limit=100)
    assert len(json.dumps(page, ensure_ascii=False)) < 40_000
    rest = await agent.search(limit=1, cursor=page["next_cursor"])
    assert rest[0] not in page["messages"]


@pytest.mark.both_databases
async def test_counts_group_by_sender_domain_list_folder_and_month(world):
    account = world.account
    midnight = int(datetime.fromisoformat("2024-02-01T00:00+02:00").timestamp())
    account.fill([letter(sender="Shop <News@Shop.example>", date=midnight, list_id="<offers.shop>")] * 1)
    account.fill([letter(sender="news@shop.example", date=midnight - 1)], seen=True)
    account.fill([letter(sender="help@shop.example", date=JANUARY)], "Archive")
    account.fill([letter(sender="thief@junk.example")], "Junk")
    account.copy(1, "Archive")
    account.copy(1, "Archive")
    await world.connect()
    agent = await world.agent()

    async def groups(by):
        counted = await agent.count_messages(by=by)
        assert (counted["total"], counted["unread"]) == (3, 2)
        return [tuple(group.values()) for group in counted["groups"]]

    assert await groups(None) == []
    assert await groups(" Sender") == [("news@shop.example", 2, 1), ("help@shop.example", 1, 1)]
    assert await groups("domain") == [("shop.example", 3, 2)]
    assert await groups("list") == [("offers.shop", 1, 1)]
    assert await groups("folder") == [("Archive", 2, 2), ("INBOX", 2, 1)]
    assert await groups("month") == [("2024-01", 2, 1), ("2024-02", 1, 1)]
    assert len(await agent.search("in:archive")) == 2


@pytest.mark.both_databases
async def test_a_grant_finds_counts_and_names_only_what_it_may_see(world, dovecot):
    account, other = world.account, dovecot.account()
    account.create_folder("Secret")
    account.append(letter("open", "word", "a@example.org", JANUARY))
    account.copy(1, "Secret")
    account.append(letter("hidden", "word", "Lawyer <a@example.org>", JANUARY + 1), "Secret")
    other.append(letter("other", "word", "Lawrence <b@example.org>", JANUARY + 2))
    first, second = await world.connect(), await world.connect(other)
    whole, limited = await world.agent(), await world.agent(mailboxes=[first], folders=["inbox"])

    assert await subjects(whole, "word") == ["other", "hidden", "open"]
    assert await subjects(whole, "in:inbox") == ["other", "open"]
    assert await subjects(whole, "word", mailbox=second.handle) == ["other"]
    assert len((await whole.find_contacts(query="law"))["contacts"]) == 2

    assert [found["folders"] for found in await limited.search("word in:anywhere")] == [["INBOX"]]
    assert await subjects(limited, "label:Secret") == []
    counted = await limited.count_messages(by="folder")
    assert (counted["total"], counted["groups"]) == (1, [{"key": "INBOX", "total": 1, "unread": 1}])
    assert (await limited.find_contacts(query="law"))["contacts"] == []
    [contact] = (await limited.find_contacts(query="example.org"))["contacts"]
    assert (contact["name"], contact["received"]) == ("", 1)
    with pytest.raises(ToolError, match="no folder 'Secret'"):
        await limited.search("in:Secret")
    with pytest.raises(ToolError, match="no such mailbox"):
        await limited.search(mailbox=second.handle)


async def test_all_mail_stands_in_for_an_archive_and_brings_back_no_drafts(world):
    account = world.account
    for uid, folder in enumerate(("INBOX", "Drafts", None, "Sent"), 1):
        account.append(letter(folder or "archived", date=JANUARY - uid), "Archive")
        if folder:
            account.copy(uid, folder, "Archive")
    mailbox = await world.connect()

    def found(tx, query):
        tx.execute(update(folders).where(folders.c.role == "archive").values(role="all"))
        return [
            one.subject for one in newest_first.page(tx, View([mailbox]), parser.parse(query), 20).messages
        ]

    assert await world.db.write(found, "") == ["INBOX", "archived", "Sent"]
    assert await world.db.write(found, "in:archive") == ["archived"]


async def test_results_say_when_the_mirror_covers_only_part(world, dovecot):
    whole = await world.connect()
    part = await world.connect(dovecot.account(), since=JANUARY, exclude_folders=["Archive"])
    agent = await world.agent()
    assert "incomplete" not in await agent.search_messages(mailbox=whole.handle)
    for tool in (agent.search_messages, agent.count_messages, agent.find_contacts):
        note = (await tool(query="x"))["incomplete"]
        assert f"{part.address} is mirrored only from 2024-01-15" in note
        assert 'does not mirror ["Archive"]' in note

    async def note_when(state, synced):
        await world.db.write(mailboxes.set_state, whole.id, state, synced=synced)
        return (await agent.search_messages(mailbox=whole.handle)).get("incomplete")

    async def note_after_sleep():
        await world.db.write(mailboxes.set_checked, whole.id, -1)
        return await note_when("ready", True)

    assert "was last checked at 20" in await eventually(note_after_sleep)
    assert "still being mirrored" in await eventually(lambda: note_when("syncing", False))
    assert "cannot be reached" in await eventually(lambda: note_when("unreachable", True))


@pytest.mark.both_databases
async def test_the_index_forgets_terms_that_today_s_tokeniser_would_not_make(world, dovecot, database):
    other = dovecot.account()
    world.account.append(letter("first", "original"))
    other.append(letter("second", "confidential"))
    first, second = await world.connect(), await world.connect(other)
    agent = await world.agent()
    [id] = await world.db.read(newest_first.ids, View([first]), parser.parse("original"), 10)

    await world.db.write(index.add, [(id, tokens.Document("_ olden", "", []))])
    assert [await subjects(agent, word) for word in ("original", "olden")] == [[], ["first"]]
    await world.db.write(index.add, [(id, tokens.document(Content(subject="first", text="modern")))])
    assert [await subjects(agent, word) for word in ("olden", "modern")] == [[], ["first"]]

    for mailbox, left in [(second, ["first"]), (first, [])]:
        await world.db.write(mailboxes.remove, mailbox.id)
        await world.db.scrub()
        assert await world.db.read(index.drift) == []
        assert await subjects(agent, "modern OR confidential") == left
        if database == "sqlite":
            blocks = await world.db.read(lambda tx: tx.exec_driver_sql("SELECT block FROM words_data").all())
            assert not any(b"fidential" in block for (block,) in blocks)


async def test_a_page_takes_three_statements_and_reads_no_table_whole(world):
    world.account.fill([letter(to=world.account.address)])
    view = View([await world.connect()])

    def plans(tx, query):
        run = []
        # The full-text index runs statements of its own, which are comments or name the schema.
        tx.connection.set_trace_callback(
            lambda sql: sql.startswith("--") or "'main'." in sql or run.append(sql)
        )
        assert newest_first.page(tx, view, parser.parse(query), 21, texts=True).messages
        tx.connection.set_trace_callback(None)
        assert len(run) == 3
        return "\n".join(row[-1] for sql in run[1:] for row in _explained(tx, sql))

    for query in ["", "words", '"some words"', "in:inbox", "is:unread", "words is:unanswered"]:
        plan = await world.db.read(plans, query)
        assert ("words" in query) == plan.startswith("SCAN words VIRTUAL TABLE")
        assert ("is:unread" in query) == ("ix_messages_unread" in plan), plan
        assert "TEMP B-TREE" not in plan and "SCAN placed" not in plan and "(folder_id=?)" not in plan, plan


async def test_only_statements_that_will_be_used_again_are_kept(world):
    world.account.fill([letter(to=world.account.address)])
    view = View([await world.connect()])

    async def kept_after_a_round():
        for query in ["", "words", "wor*", '"some words"', "in:inbox", "is:unanswered", "words larger:1"]:
            assert (await world.db.read(newest_first.page, view, parser.parse(query), 21)).messages
        return dict(newest_first._kept)

    newest_first._kept.clear()
    assert len(await kept_after_a_round()) == 3
    assert await kept_after_a_round() == await kept_after_a_round()


def _explained(tx, sql):
    return tx.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}").all()


@pytest.mark.both_databases
async def test_mail_is_found_by_its_id_its_domain_in_either_spelling_and_its_arrival(world):
    account = world.account
    picture = mails.part(b"PNG", "image/png", content_id="<logo>")
    signed = mails.multipart(mails.html('Hi <img src="cid:logo">'), picture, kind="related", subject="logo")
    coded = letter("coded", sender="post@xn--grtnerei-0za.example", date=JANUARY, message_id="<A.1@x>")
    account.fill([signed, coded, letter("plain", sender="info@gärtnerei.example", date=JANUARY - DAY)])
    await world.connect()
    agent = await world.agent()
    account.append(letter("late", date=JANUARY - 2 * DAY))
    await agent.find("subject:late")

    expected = {
        "has:attachment": "",
        "from:post@gärtnerei.example": "coded",
        "from:info@xn--grtnerei-0za.example": "plain",
        "from:GÄRTNEREI.example": "coded plain",
        "from:xn--grtnerei-0za.example": "coded plain",
        "rfc822msgid:<A.1@x>": "coded",
        "rfc822msgid:A.1@x": "coded",
        "rfc822msgid:1@x": "",
        "newer_than:1d": "logo late",
        "newer_than:1d words": "late",
        "older_than:1d": "coded plain",
        "after:2025": "logo",
    }
    assert {query: " ".join(await subjects(agent, query)) for query in expected} == expected
    assert (await agent.count_messages(query="newer_than:1d"))["total"] == 2
    assert len((await agent.find_contacts(query="gärtnerei"))["contacts"]) == 2
