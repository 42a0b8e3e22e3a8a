"""Gmail's labels, ids and quota, against a scripted server."""

import pytest

from mailmcp.errors import Invalid
from mailmcp.store.mirror import folders
from mailmcp.worker import gmail as gmail_rules
from mailmcp.worker.sync import fetch, order
from tests.servers.dovecot import letter
from tests.servers.gmail import ALL, SENT, TRASH
from tests.waiting import eventually


async def move(mirror, subject, to, **more):
    (folder,) = folders.named(list((await mirror.folders()).values()), to)
    result = await mirror.change("move", messages=await mirror.ids(subject), to=folder.id, **more)
    assert result["failed"] == {}
    return {each.message_id: each.before for each in result["changed"]}


async def test_each_message_is_downloaded_once_with_its_labels_and_thread(mirror_of, gmail):
    first = gmail.deliver(letter("a", message_id="<a@x>"), ["\\Inbox", "\\Important", "Робота", "2024"])
    gmail.deliver(letter("same thread"), ["\\Sent"], thread=first.thread)
    gmail.deliver(letter("split off", in_reply_to="<a@x>"), [])
    mirror = await mirror_of(gmail)
    assert await mirror.where() == {
        "a": ["2024", "INBOX", ALL, "Робота"],
        "same thread": [ALL, SENT],
        "split off": [ALL],
    }
    assert [marks for subject, marks in (await mirror.placements()).values() if subject == "a"] == [
        {"\\Important", "Робота", "2024"}
    ] * 4
    assert len(gmail.bodies_sent) == 3
    threads = {subject: row.thread for subject, row in (await mirror.messages()).items()}
    assert threads["a"] == threads["same thread"] != threads["split off"]


async def test_changes_on_the_web_are_followed(mirror_of, gmail):
    mirror = await mirror_of(gmail)
    mail = gmail.deliver(letter("a"))
    await mirror.until(mirror.where, {"a": ["INBOX", ALL]})
    mail.flags.add("\\Seen")
    gmail.change(mail)
    await mirror.until(mirror.news, [("arrived", "a"), ("flagged", "a")])
    gmail.change(mail, add=["Work"], remove=["\\Inbox"])
    await mirror.until(mirror.placements, {(name, 1): ("a", {"\\Seen", "Work"}) for name in ("Work", ALL)})
    gmail.change(mail, add=["\\Trash"])
    await mirror.until(mirror.where, {"a": [TRASH]})
    assert ("removed", "a") not in await mirror.news()
    assert len(gmail.bodies_sent) == 1


@pytest.mark.parametrize(
    ("to", "labels", "places"),
    [
        ("archive", {"Work"}, ["Work", ALL]),
        ("Other", {"Work", "Other"}, ["Other", "Work", ALL]),
        ("trash", {"Work", "\\Trash"}, [TRASH]),
    ],
)
async def test_move_takes_off_only_the_inbox_label_and_can_be_undone(mirror_of, gmail, to, labels, places):
    mail = gmail.deliver(letter("a"), ["\\Inbox", "Work"])
    mirror = await mirror_of(gmail)
    await mirror.ask("create_folder", name="Other")
    earlier = await move(mirror, "a", to)
    assert (mail.labels, await mirror.where()) == (labels, {"a": places})
    assert (await mirror.change("restore", places=earlier))["failed"] == {}
    assert (mail.labels, await mirror.where()) == ({"\\Inbox", "Work"}, {"a": ["INBOX", "Work", ALL]})


async def test_archived_mail_comes_back_and_a_named_label_comes_off(mirror_of, gmail):
    mail = gmail.deliver(letter("a"), ["Work", "\\Sent"])
    mirror = await mirror_of(gmail)
    earlier = await move(mirror, "a", "inbox")
    assert mail.labels == {"\\Inbox", "Work", "\\Sent"}
    await mirror.change("restore", places=earlier)
    await move(mirror, "a", "archive", from_folder=(await mirror.folders())["Work"].id)
    assert mail.labels == {"\\Sent"}
    assert [marks for _, marks in (await mirror.placements()).values()] == [set(), set()]


async def test_label_called_archive_is_only_a_label(mirror_of, gmail):
    mail = gmail.deliver(letter("a"), ["\\Inbox", "Archive"])
    mirror = await mirror_of(gmail)
    assert [marks for _, marks in (await mirror.placements()).values()] == [{"Archive"}] * 3
    await mirror.change("flag", messages=await mirror.ids("a"), remove_labels=["Archive"])
    await move(mirror, "a", "archive")
    assert mail.labels == set()


async def test_labels_and_flags_show_everywhere_at_once(mirror_of, gmail):
    mail = gmail.deliver(letter("a"), ["\\Inbox", "Old"])
    mirror = await mirror_of(gmail)
    ids = await mirror.ids("a")
    result = await mirror.change(
        "flag", messages=ids, read=True, add_labels=["Two Wörds"], remove_labels=["old"]
    )
    assert (mail.labels, mail.flags, result["failed"]) == ({"\\Inbox", "Two Wörds"}, {"\\Seen"}, {})
    assert await mirror.placements() == {
        (name, 1): ("a", {"\\Seen", "Two Wörds"}) for name in ("INBOX", "Two Wörds", ALL)
    }


@pytest.mark.parametrize("label", ["\\Trash", "trash", TRASH])
async def test_label_is_no_way_around_the_limit_on_trashing(mirror_of, gmail, label):
    mail = gmail.deliver(letter("a"))
    mirror = await mirror_of(gmail)
    with pytest.raises(Invalid, match="move_messages"):
        await mirror.change("flag", messages=await mirror.ids("a"), add_labels=[label])
    assert mail.labels == {"\\Inbox"}


async def test_excluded_label_is_not_mirrored_through_all_mail(mirror_of, gmail):
    gmail.deliver(letter("secret"), ["\\Inbox", "Private"])
    gmail.deliver(letter("later"), ["Work"])
    gmail.deliver(letter("open"), ["Work"])
    mirror = await mirror_of(gmail, exclude_folders=["Private"])
    assert sorted(await mirror.messages()) == ["later", "open"]
    gmail.change(gmail.views["Work"].mail[1], add=["Private"])
    await mirror.until(mirror.where, {"open": ["Work", ALL]})
    await mirror.configure(exclude_folders=["Private", "Work"])
    await mirror.until(mirror.messages, {})


async def test_an_excluded_label_cannot_be_set_and_replies_to_its_mail_stay_out(mirror_of, gmail):
    for name, label in [("secret", "Private"), ("later", "Work")]:
        mail = gmail.deliver(letter(name, message_id=f"<{name}@law.example>"), [label])
        reply = letter(f"Re: {name}", sender="alias@example.net", in_reply_to=f"<{name}@law.example>")
        gmail.deliver(reply, ["\\Sent"], thread=mail.thread)
    mirror = await mirror_of(gmail, exclude_folders=["Private"])
    assert sorted(await mirror.where()) == ["Re: later", "later"]
    for label in ("private", "Private/New"):
        with pytest.raises(Invalid, match="cannot be used"):
            await mirror.change("flag", messages=await mirror.ids("later"), add_labels=[label])
    gmail.change(mail, add=["Private"])
    await mirror.until(mirror.where, {})


async def test_excluded_label_stays_out_under_a_new_name(mirror_of, gmail):
    mail = gmail.deliver(letter("secret"), ["\\Inbox", "Private"])
    mirror = await mirror_of(gmail, exclude_folders=["Private"])
    await mirror.stop()
    gmail.change(mail, add=["Family"], remove=["Private"])
    del gmail.views["Private"]
    gmail.deliver(letter("open"))
    await mirror.start()
    await mirror.until(mirror.where, {"open": ["INBOX", ALL]})
    assert list(await mirror.messages()) == ["open"]


async def test_a_renamed_excluded_label_stays_out_before_the_next_poll(mirror_of, gmail, monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 3600)
    mail = gmail.deliver(letter("secret"), ["\\Inbox", "Private"])
    mirror = await mirror_of(gmail, exclude_folders=["Private"])
    with gmail.lock:
        gmail.change(mail, add=["Family"], remove=["Private"])
        del gmail.views["Private"]
        gmail.deliver(letter("new secret"), ["\\Inbox", "Family"])
        gmail.deliver(letter("open"))
    assert list(await eventually(mirror.messages)) == ["open"]


async def test_archiving_during_the_first_sync_does_not_hide_the_message(mirror_of, gmail, monkeypatch):
    monkeypatch.setattr(gmail_rules, "DAILY_BYTES", 10_000)
    mails = [gmail.deliver(letter(f"n{n}")) for n in range(50)]
    mirror = await mirror_of(gmail, wait=False)
    await mirror.in_state("syncing", "quota")
    assert (await mirror.where())["n49"] == ["INBOX"]
    earlier = await move(mirror, "n49", "archive")
    assert (await mirror.where())["n49"] == [ALL]
    await mirror.change("restore", places=earlier)
    assert mails[49].labels == {"\\Inbox"}


async def test_backfill_waits_for_quota_while_new_mail_still_comes(mirror_of, gmail, monkeypatch):
    monkeypatch.setattr(gmail_rules, "DAILY_BYTES", 50_000)
    monkeypatch.setattr(fetch, "BATCH", 5)
    for n in range(100):
        gmail.deliver(letter(f"n{n}", "word " * 100))
    mirror = await mirror_of(gmail, wait=False)
    assert not (await mirror.in_state("syncing", "quota")).synced
    downloaded = len(gmail.bodies_sent)

    async def stored():  # A restart drops the batches that are still on their way to the store.
        return len(await mirror.messages())

    await mirror.until(stored, downloaded)
    await mirror.configure()
    gmail.deliver(letter("new"))
    await mirror.until(mirror.news, [("arrived", "new")])
    assert len(gmail.bodies_sent) == downloaded + 1 < 100

    monkeypatch.setattr(gmail_rules, "DAILY_BYTES", 10**9)
    await mirror.configure()
    await mirror.in_state("ready")
    assert len(await mirror.messages()) == len(gmail.bodies_sent) == 101
