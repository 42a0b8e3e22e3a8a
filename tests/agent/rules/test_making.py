"""Making a rule: its preview, and what is refused."""

import pytest

from mailmcp.admin import rules
from mailmcp.errors import Refused
from mailmcp.store.rules import rules as stored
from tests.agent.rules.steps import NEWS, news
from tests.world import ToolError


async def test_a_preview_includes_mail_that_is_in_junk_now(world, owner):
    world.account.append(news("junked"), "Junk")
    await world.connect()
    handle = (await (await world.agent()).create_rule(query=f"from:{NEWS}", move_to="trash"))["rule"]
    assert (await rules.show(owner, handle)).caught == 1


async def test_a_rule_that_could_not_work_or_is_one_too_many_is_refused(world, owner, monkeypatch):
    world.account.create_folder("Private")
    await world.connect(exclude_folders=["Private", "Junk"])
    agent = await world.agent()
    for terms, reason in [
        ({"move_to": " "}, "Say what the rule does"),
        ({"query": " "}, "Say which mail"),
        ({"query": "form:ann"}, "Write from:"),
        ({"query": "word " * 300}, "at most 1,000"),
        ({"query": "from:\u202eknab"}, "invisible"),
        ({"query": "content:invoice"}, "cannot use content:"),
        ({"query": "older_than:30d"}, "cannot use older_than:"),
        ({"query": "in:sent"}, "leaves sent mail and drafts alone"),
        ({"query": "-in:Nowhere"}, "no folder 'Nowhere'"),
        ({"move_to": "Nowhere"}, "no folder 'Nowhere'"),
        ({"move_to": "Private"}, "no folder 'Private'"),
        ({"move_to": "junk"}, "could not be undone"),
        ({"add_labels": ["\\Deleted"]}, "a label cannot"),
    ]:
        with pytest.raises(ToolError, match=reason):
            await agent.create_rule(**{"query": "note", "move_to": "archive"} | terms)
    with pytest.raises(ToolError, match="inbox is out of reach"):
        await (await world.agent(folders=["archive"])).create_rule(query="note", read=True)

    labels = [f"{n}{'я' * 190}" for n in range(20)]
    for n in range(stored.MOST_WAITING):
        last = await agent.create_rule(query=f"note{n}", add_labels=labels)
    with pytest.raises(ToolError, match="already wait"):
        await agent.create_rule(query="one more", read=True)
    pages = [await agent.list_rules()]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(await agent.list_rules(cursor=cursor))
    assert pages[1:] and [r["query"] for page in pages for r in page["rules"]] == [
        f"note{n}" for n in range(20)
    ]

    code = (await rules.show(owner, last["rule"])).entry.code
    with monkeypatch.context() as patch:
        patch.setattr(stored, "MOST_ACTIVE", 1)
        await rules.add(owner, "", "mine", read=True)
        with pytest.raises(Refused, match="at most 1 rules"):
            await rules.approve(owner, last["rule"], code)


async def test_protons_all_mail_does_not_allow_gmails_labels(world, faulty):
    faulty.rewrite(rb"\\Junk", rb"\\All")
    await world.connect(imap=faulty.server.url("imap"), plain_text=True)
    with pytest.raises(ToolError, match="a label cannot"):
        await (await world.agent()).create_rule(query="note", add_labels=["to do"])
