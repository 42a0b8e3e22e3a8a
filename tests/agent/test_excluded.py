"""What the owner has excluded stays out: its name, its mail, and the replies that quote it."""

import asyncio
import contextlib

import pytest
from mcp.shared.exceptions import MCPError

from mailmcp.mail.caller import Caller
from mailmcp.mail.search.searching import count_messages, search_messages
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import KNOWN_SCOPES
from mailmcp.store.mirror import folders
from mailmcp.worker.sync import excluded_scan, order
from tests.agent.test_access import CALLS, URIS, filled
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(excluded_scan, "BATCH", 2)


def reply(world, to, subject):
    return letter(subject, "> All of it, quoted.", sender=world.account.address, in_reply_to=to)


async def sees(agent, *subjects):
    async def same():
        return sorted(row["subject"] for row in await agent.search("in:anywhere")) == sorted(subjects)

    await eventually(same)


async def test_no_call_names_an_excluded_folder_or_moves_mail_into_one(world):
    world.account.fill([letter("Secret")], "Private/Divorce")
    world.account.fill([letter("Plain")])
    mailbox = await world.connect(exclude_folders=["Private", "Junk"])
    agent = await world.agent(KNOWN_SCOPES)
    row = await agent.find("plain")
    for to in ("Private", "private/divorce"):
        with pytest.raises(ToolError, match="has no folder"):
            await agent.move_messages(messages=[row["message"]], to=to)
    with pytest.raises(ToolError, match="could not be undone"):
        await agent.move_messages(messages=[row["message"]], to="junk")
    for name in ("private", "private/divorce", "Private/New"):
        with pytest.raises(ToolError, match=f"Mail under {name} is left out"):
            await agent.create_folder(name=name)
    await agent.create_folder(name="Work")
    with pytest.raises(ToolError, match=r"^The name private is taken"):
        await agent.rename_folder(name="Work", to="private")
    handles = {"mailbox": mailbox.handle, "message": row["message"], "thread": row["thread"]}
    told = [await agent.client.list_resources()]
    for name, calls in CALLS.items():
        told += [await agent.client.call_tool(name, filled(each, handles)) for each in calls]
    for uri in URIS:
        with contextlib.suppress(MCPError):
            told.append(await agent.client.read_resource(filled(uri, handles)))
    assert not [each for each in told if "Private" in str(each) or "Divorce" in str(each)]
    assert len(world.account.messages("Private/Divorce")) == 1


@pytest.mark.both_databases
async def test_replies_to_excluded_mail_stay_out_until_the_folder_is_included(world, cli):
    account = world.account
    account.fill(
        [letter(f"Old {n}", message_id=f"<old{n}@law.example>") for n in range(5)], "Private/Divorce"
    )
    account.fill([letter("Thrown away", message_id="<bin@x.example>")], "Trash")
    account.fill([letter("Filed later", message_id="<later@law.example>")])
    answered = {
        "Re: old": "<old4@law.example>",
        "Re: bin": "<bin@x.example>",
        "Re: later": "<later@law.example>",
    }
    account.fill([reply(world, to, subject) for subject, to in answered.items()], "Sent")
    await world.connect(exclude_folders=["Private", "Trash"])
    agent = await world.agent()
    assert not await agent.search("old")
    await sees(agent, "Filed later", "Re: bin", "Re: later")

    account.move(1, "Private/Divorce")
    await sees(agent, "Re: bin")

    cursor = (await agent.wait_for_changes())["cursor"]
    account.append(letter("New", message_id="<new@law.example>"), "Private/Divorce")
    account.append(reply(world, "<new@law.example>", "Re: new"), "Sent")
    account.append(reply(world, "<other@x.example>", "Re: other"), "Sent")
    await sees(agent, "Re: bin", "Re: other")
    assert len((await agent.wait_for_changes(cursor=cursor))["changes"]) == 1, "It was never mirrored."

    await asyncio.to_thread(cli, "mailbox", "set", account.address, "--include-folder", "private")
    await eventually(lambda: agent.search("subject:old in:sent"))
    await eventually(lambda: agent.search("subject:later in:sent"))


async def test_a_folder_is_out_before_the_worker_has_erased_it(world):
    for folder in ("INBOX", "Private", "Private/Divorce"):
        world.account.fill([letter(folder)], folder)
    world.account.copy(1, "Archive", "Private")
    world.account.copy(1, "Trash")
    mailbox = await world.connect()
    await world.token()
    async with world.stopped():
        config = mailbox.config.model_copy(update={"exclude_folders": ["Private", "Trash"]})
        await world.db.write(mailboxes.edit, mailbox.id, config)
        (agent,) = await world.db.read(grants.agents)
        caller = await Caller.of(world.installation, agent.grant)
        for query in ("", "in:anywhere", "words"):
            assert [row.subject for row in (await search_messages(caller, query)).messages] == ["INBOX"]
            assert (await count_messages(caller, query)).total == 1


@pytest.mark.parametrize("mark", folders.SEPARATORS)
def test_what_is_inside_an_excluded_folder_is_out_at_once_whatever_the_separator(mark):
    def out(mirrored, erased=()):
        names = [*mirrored, *erased]
        blank = dict.fromkeys(folders.Folder.__dataclass_fields__)
        among = [
            folders.Folder(**blank | {"id": id, "name": name, "mirrored": name in mirrored})
            for id, name in enumerate(names)
        ]
        return {names[id] for id in folders.being_excluded(among, ["Private"])}

    health, money = f"Private{mark}Health", f"Private{mark}Money"
    sibling = "Private/old" if mark == "." else "Private.old"
    assert out([health, "Privateer"]) == {health}
    assert out([health, "Private"]) == {health, "Private"}
    assert out([money, sibling], erased=[health]) == {money}
    assert out(["Private.old"], erased=["Private"]) == set()


async def test_a_label_that_names_a_folder_outside_the_grant_is_neither_listed_nor_read(world):
    world.account.create_folder("Divorce")
    world.account.fill([letter("one")])
    await world.connect()
    await (await world.agent()).flag_messages(query="one", expect=1, add_labels=["Divorce", "Other"])
    limited = await world.agent(folders=["inbox"])
    row = await limited.find("one")
    assert (await limited.read_message(message=row["message"]))["labels"] == ["Other"]
    assert "Divorce" not in str(row)


async def test_excluding_adds_to_the_list_and_only_including_takes_from_it(world, cli):
    for name in ("Private", "Tax"):
        world.account.create_folder(name)
    mailbox = await world.connect(exclude_folders=["Private", "Junk", "Gone"])

    async def after(*flags):
        await asyncio.to_thread(cli, "mailbox", "set", mailbox.address, *flags)
        return (await world.db.read(mailboxes.get, mailbox.id)).config.exclude_folders

    assert await after("--exclude-folder", "tax") == ["Private", "Junk", "Gone", "Tax"]
    assert await after("--include-folder", "spam", "--include-folder", "Gone") == ["Private", "Tax"]
