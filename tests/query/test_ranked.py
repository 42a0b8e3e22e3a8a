"""`sort: relevance`, and what a search that finds nothing says."""

import random

import pytest

from mailmcp.errors import Invalid
from mailmcp.mail.search.searching import count_messages, search_messages
from mailmcp.query.index import tokens
from mailmcp.query.language import parser
from mailmcp.query.ranking import question, scoring
from mailmcp.query.ranking.rough_order import RoughOrder
from mailmcp.query.ranking.scoring import Holders
from mailmcp.settings import Settings
from mailmcp.store.installation import open_installation
from mailmcp.store.search import best_first
from tests.query.stored import Stored
from tests.servers.dovecot import letter

START = 1_700_000_000
FILLER = "Thanks for your note about the office and the team."


def mail(subject, body, age=0, **headers):
    return letter(subject, body, date=START - age, **headers)


async def best(caller, query, **arguments):
    found = await search_messages(caller, query, sort="relevance", **arguments)
    return [one.subject for one in found.messages]


@pytest.mark.parametrize(
    ("query", "words", "filter"),
    [
        ("Which client said I double-billed them?", "client said double billed", ""),
        ('the 5" disk (was it "new?', "5 disk new", ""),
        ("1) budget :) OR", "1 budget", ""),
        ("Note: last:week, meeting in: Houston, send to:", "note last week meeting houston send", ""),
        ("from:ann is:unread — budget or plan* -draft ?", "budget plan", "from:ann is:unread -draft"),
        ('"the plan" cost', "cost plan", '"the plan" OR content:"the plan"'),
        ("Wer hat die Rechnung geschickt?", "rechnung geschickt", ""),
        ("the 2026 plan", "2026 plan", ""),
        ("from:ann, budget | plan !now", "budget plan now", "from:ann"),
        ("who is it", "who is it", ""),
        ("has:attachment ???", "", "has:attachment"),
    ],
)
def test_a_question_is_split_into_words_and_a_filter(query, words, filter):
    parsed = question.parse(query)
    assert [word.text for word in parsed.words] == words.split()
    parts = parsed.filter.parts
    assert (parts[0] if len(parts) == 1 else parsed.filter) == parser.parse(filter)


@pytest.mark.parametrize(
    "query", ["???", "budget after:soon", "is:urgent", "a unread:true", "from:a | from:b", "a date>2026"]
)
def test_a_bad_condition_is_still_refused(query):
    with pytest.raises(Invalid, match="Bad query"):
        question.parse(query)


def test_any_punctuation_around_words_makes_a_valid_question():
    chance = random.Random(1)
    pieces = [*"(){}\"“”«'-:*?!,. ", " ", " budget ", " OR ", " NOT ", " and ", " re:"]
    for _ in range(300):
        query = "plan " + "".join(chance.choices(pieces, k=chance.randint(1, 20)))
        assert "plan" in [word.text for word in question.parse(query).words], query


@pytest.mark.both_databases
async def test_the_mail_that_is_meant_comes_first(installation):
    stored = await Stored.mailbox(installation)
    old = {
        "Overcharge": "Hi,\n\nI think that you billed us double in March.",
        "apart": "The double room is booked, and the taxi from the airport will be billed to you.",
        "Lease": FILLER,
        "mention": f"{FILLER} The lease is signed.",
        "said": "The boiler is broken.",
        "quoted": "Thanks for that.\n\n> The boiler is broken.",
        "German": "Anbei die Rechnungen für den März, mit der Bitte um Zahlung.",
        "French": "Voici les factures",
        "Russian": "Документы готовы",
        "Hebrew": "שמתי את המפתח בבית, ליד ספר",
        "Chinese": "请查收附件中的合同",
        "figure": "The total is 4,250.00 for you.",
        "ungrouped": "We paid 17300 for it.",
        "digits": "You have 250 items in 4 boxes, 00 lost.",
    }
    await stored.add(mail(subject, body, 100 - age) for age, (subject, body) in enumerate(old.items()))
    await stored.add([mail("named", FILLER, 99, sender="Olena <o@x.org>"), mail("about", f"{FILLER} Olena")])
    await stored.add([mail("last year", "The permit.", 400 * 86_400), mail("this year", "The permit.")])
    await stored.add(mail("Re: kiln", "kiln " * 9, n, references="<kiln@x>") for n in range(130))
    await stored.add([mail("pottery", f"{FILLER} One kiln.", 500), mail("client", f"A client. {FILLER}")])
    await stored.add([mail("binned", "double billed")], "trash")
    caller = await stored.caller()

    expected = {
        "Which client said I was double-billing them?": "Overcharge",
        "billed double": "Overcharge",
        "leases": "Lease",
        "broken boiler": "said",
        "olena": "named",
        "permit": "this year",
        "Rechnung": "German",
        "facture": "French",
        "документов": "Russian",
        **dict.fromkeys(["מפתח", "בית", "הספר"], "Hebrew"),
        "合同在哪里": "Chinese",
        "4,250.00": "figure",
        "was it $4250?": "figure",
        "17,300.00": "ungrouped",
        "boil*": "said",
    }
    assert {query: (await best(caller, query))[0] for query in expected} == expected
    assert "pottery" in await best(caller, "kiln", limit=5)
    assert await best(caller, "double billed -taxi") == ["Overcharge"]
    assert await best(caller, 'march "double room"') == ["apart"]
    assert await best(caller, "double in:trash") == ["binned"]
    assert await best(caller, "from:olena") == ["named"]

    found = await search_messages(caller, "billing in march", sort="relevance")
    assert "billed us double" in found.messages[0].snippet and "Best first" in found.as_text()
    assert "any of these words" in (await search_messages(caller, "zebra", sort="relevance")).hint


async def test_mail_about_a_topic_comes_before_a_passing_mention(installation):
    stored = await Stored.mailbox(installation)
    await stored.add([mail("alone", "The fence."), mail("other", "Thanks.", 1, references="<gate@x>")])
    await stored.add(mail("discussed", "The fence.", age, references="<fence@x>") for age in (5, 6))
    await stored.add([mail("mentioned", "The fence.", 2, references="<gate@x>")])
    caller = await stored.caller()

    assert await best(caller, "fence") == ["discussed", "discussed", "alone", "mentioned"]


async def test_a_thread_gives_its_three_best_before_mail_that_fits_less(installation):
    stored = await Stored.mailbox(installation)
    await stored.add(mail("thread", "The fence fell.", age, references="<f@x>") for age in range(9))
    await stored.add(
        mail("other", "The fence is new. A tree by the road and the river fell.", n) for n in range(9)
    )

    assert await best(await stored.caller(), "fence fell", limit=10) == ["thread"] * 3 + ["other"] * 7


async def test_newsletters_with_every_word_leave_room_for_the_short_mail(installation, monkeypatch):
    monkeypatch.setattr(best_first, "POOL", 10)
    stored = await Stored.mailbox(installation)
    await stored.add([mail("wanted", "The plumber has sent an estimate.", 99)])
    await stored.add([mail("other", FILLER)] * 50)
    filler = f"{FILLER}\n" * 40
    await stored.add(
        mail("news", f"{filler} plumber {filler} estimate {filler} cellar", n) for n in range(12)
    )

    assert (await best(await stored.caller(), "plumber's estimate for the cellar"))[0] == "wanted"


def test_the_rough_order_is_that_of_scoring_each_message():
    chance, every = random.Random(3), range(1, 400)

    def some(most):
        return set(chance.sample(every, chance.randint(0, most)))

    for _ in range(20):
        holders = [Holders(some(300), some(30), some(10)) for _ in range(chance.randint(1, 6))]
        weights, long, among = [chance.randint(1, 4) for _ in holders], some(100), some(200)
        scores = {
            id: sum(
                weight * (3 if id in long else 6) * (id in each.anywhere)
                + weight * (7 if id in long else 4) * (id in each.prominent)
                + weight * 4 * (id in each.in_file - each.anywhere)
                for each, weight in zip(holders, weights, strict=True)
            )
            for id in every
        }
        keys = sorted((scoring.key(score, id) for id, score in scores.items() if score), reverse=True)
        order = RoughOrder(holders, weights, long, {})
        assert list(order.ids()) == list(map(scoring.id_of, keys))
        assert list(order.ids(among)) == [id for id in map(scoring.id_of, keys) if id in among]


@pytest.mark.both_databases
async def test_a_common_word_ranks_and_brings_in_mail_only_where_the_others_leave_room(
    installation, monkeypatch
):
    monkeypatch.setattr(best_first, "POOL", 7)
    monkeypatch.setattr(best_first, "COMMON", 12)
    stored = await Stored.mailbox(installation)
    await stored.add(
        [mail("both", "roof report", 99), mail("from Olena", "report", 98, sender="olena@x.org")]
    )
    await stored.add(mail(f"roof {n}", "roof", n) for n in range(8))
    await stored.add([mail("unrelated", "report")] * 20)
    caller, seen, cursor = await stored.caller(), [], None

    while cursor or not seen:
        page = await search_messages(caller, "roofs report", limit=4, cursor=cursor, sort="relevance")
        seen, cursor = seen + [one.subject for one in page.messages], page.next_cursor
        await stored.add([mail("late", "roof", -len(seen))] * 15)
    assert len(set(seen)) == len(seen) == 7 and set(seen) < {"both", *(f"roof {n}" for n in range(8))}
    assert "Ranked results end here" in page.incomplete
    await stored.add([mail("unrelated", "report")] * 60)
    assert await best(caller, "roof report from:olena") == ["from Olena"]
    assert await best(caller, "roof report -subject:roof", limit=1) == ["both"]


async def test_in_much_mail_only_common_words_are_estimated_and_only_listed_mail_is_told_to_be_long(
    installation, monkeypatch
):
    monkeypatch.setattr(best_first, "COMMON", 8)
    monkeypatch.setattr(best_first, "SAMPLE", 20)
    monkeypatch.setattr(tokens, "LONG_WORDS", 10)
    stored = await Stored.mailbox(installation)
    # "roof" is rare and recent, "report" is in every second mail, and "fax" was common long ago.
    texts = [["roof"] * (n < 4) + ["report"] * (n % 2) + ["fax"] * (n >= 90) for n in range(120)]
    await stored.add(mail("a", " ".join(own) + f" {FILLER}" * (n % 3 == 0), n) for n, own in enumerate(texts))
    view, words = (await stored.caller()).view, question.parse("roof report fax").words

    found = await installation.db.read(best_first.postings, view, words, None)
    assert found.counts == {1: 60, 2: 9}
    roofs = sorted(found.holders()[0].anywhere)
    assert len(roofs) == 4 and sorted(found.long_ones()) == [roofs[0], roofs[3]]


async def test_an_exact_search_that_finds_nothing_says_why_and_what_next(installation):
    stored = await Stored.mailbox(installation)
    await stored.add([mail("a", "billed twice"), mail("b", "client")])
    await stored.add([mail("c", "refund")], "trash")
    caller = await stored.caller()

    async def hint(query):
        return (await search_messages(caller, query)).as_text()

    assert 'No indexed text has "Billing" or "from:zed". Call' in await hint("client Billing from:zed")
    assert "no mail meets the whole query" in await hint("client billed")
    assert 'sort "relevance"' in await hint("client billed")
    assert "in:anywhere" in await hint("refund")
    assert await hint("is:flagged") == "No messages match."
    # Without plain words, a ranked search would find nothing either.
    assert (await hint("from:zed")).endswith('"from:zed". Check the spelling, or drop a condition.')
    assert (await hint("subject:a is:flagged")).endswith("the whole query. Drop a condition.")
    assert "in:anywhere" in (await count_messages(caller, "refund")).hint
    assert (await count_messages(caller, "client")).hint is None


async def test_mail_outside_the_grant_has_no_say_in_the_order(installation):
    stored, other = await Stored.mailbox(installation), await Stored.mailbox(installation, "b@example.com")
    await stored.add([mail("merger", FILLER), mail("layoffs", FILLER, 1)])
    await stored.add([mail("merger", FILLER)] * 5, "archive")
    await other.add([mail("layoffs", FILLER)] * 30)

    async def order(**limits):
        return await best(await stored.caller(**limits), "merger layoffs in:inbox", limit=1)

    assert await order(mailbox_ids=[stored.id], folders=["inbox"]) == ["merger"]
    assert await order(mailbox_ids=[stored.id]) == ["layoffs"]
    assert await order() == ["merger"]


async def test_pages_are_the_same_on_both_databases_and_hold_while_mail_arrives(
    postgres, environment, tmp_path, monkeypatch
):
    monkeypatch.setattr(best_first, "FEW", 20)
    chance, words = random.Random(2), ["plan", "plans", "cost", "roof", "rain", "door"]
    raws = [
        mail(
            f"n{n}",
            " ".join(chance.choices(words, k=n % 9 + 1)),
            n,
            references=f"<{n % 40}@x>",
            cc=f"{n % 9}@x.org",
        )
        for n in range(90)
    ]

    async def pages(settings):
        async with open_installation(settings) as installation:
            stored = await Stored.mailbox(installation)
            await stored.add(raws)
            caller, seen, cursor = await stored.caller(), [], None
            whole = await best(caller, "plan cost", limit=100)
            with monkeypatch.context() as small:
                small.setattr(best_first, "POOL", 10)  # so that the filter is asked for all that it passes
                narrow = await best(caller, "plan cc:8@x.org")
            while cursor or not seen:
                page = await search_messages(caller, "plan cost", limit=7, cursor=cursor, sort="relevance")
                seen, cursor = seen + [one.subject for one in page.messages], page.next_cursor
                await stored.add([mail("late", "cost cost", -len(seen), references="<1@x>")] * 3)
            assert seen == whole
            return whole, narrow

    whole, narrow = await pages(Settings())
    assert await pages(Settings(home=tmp_path / "other", database_url=postgres.new_database())) == (
        whole,
        narrow,
    )
    bodies = {f"n{n}": raw.partition(b"\r\n\r\n")[2] for n, raw in enumerate(raws)}
    assert sorted(whole) == sorted(
        name for name, body in bodies.items() if b"plan" in body or b"cost" in body
    )
    assert sorted(narrow) == sorted(name for name in list(bodies)[8::9] if b"plan" in bodies[name])
