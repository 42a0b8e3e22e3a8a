"""The mirror follows what other mail programs do."""

import time
from email.message import EmailMessage
from email.policy import SMTP

import pytest
from sqlalchemy import select, text, update

from mailmcp.store.db import consistency
from mailmcp.store.mirror import maintenance
from mailmcp.store.search.files import next_waiting
from mailmcp.store.tables import mirror as tables
from mailmcp.worker.sync import compare, fetch, order
from tests.servers.dovecot import letter
from tests.waiting import eventually

DAY = 86400


@pytest.mark.both_databases
async def test_first_sync_mirrors_every_folder_and_marks_nothing_read(mirror_of, any_account):
    account = any_account
    account.fill(letter(f"n{n}", date=1_000_000 + n) for n in range(130))
    account.append(letter("mine", "Мій текст", date=5), account.path("Sent"), "\\Seen \\Flagged work")
    before = account.flags()
    mirror = await mirror_of(account)
    assert await mirror.placements() == mirror.on_server()
    assert list(await mirror.messages()) == [*(f"n{n}" for n in reversed(range(130))), "mine"]
    assert (await mirror.content("mine")).text == "Мій текст"
    inbox = (await mirror.folders())["INBOX"]
    assert (inbox.role, inbox.messages, inbox.unread, inbox.on_server) == ("inbox", 130, 130, 130)
    assert (await mirror.folders())[account.path("Sent")].role == "sent"
    assert (await mirror.mailbox()).synced
    assert await mirror.news() == []
    assert account.flags() == before


@pytest.mark.both_databases
async def test_each_change_by_another_program_is_logged_once(mirror_of, any_account):
    account, archive = any_account, any_account.path("Archive")
    mirror = await mirror_of(account)
    expected = []
    for kind, action in [
        ("arrived", lambda: account.append(letter("a"))),
        ("flagged", lambda: account.flag(1, "\\Flagged todo")),
        ("moved", lambda: account.move(1, archive)),
        ("flagged", lambda: account.flag(1, "\\Flagged", archive, on=False)),
        ("moved", lambda: account.copy(1, "INBOX", archive)),
        ("moved", lambda: account.delete(1, archive)),
        ("removed", lambda: account.flag(2, "\\Deleted")),
        ("moved", lambda: account.flag(2, "\\Deleted", on=False)),
    ]:
        action()
        expected.append((kind, "a"))
        await mirror.equals_server()
        await mirror.until(mirror.news, expected)


async def test_idle_alone_brings_new_mail_and_follows_a_move(mirror_of, account, monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 3600)
    mirror = await mirror_of(account)
    account.append(letter("a"))
    await mirror.until(mirror.where, {"a": ["INBOX"]})
    account.move(1, "Archive")
    await mirror.until(mirror.news, [("arrived", "a"), ("moved", "a")])
    assert await mirror.where() == {"a": ["Archive"]}


async def test_changes_while_stopped_are_found_at_any_depth(mirror_of, any_account, monkeypatch):
    monkeypatch.setattr(compare, "WINDOW", 4)
    monkeypatch.setattr(compare, "CHANGED_SPAN", 4)
    account = any_account
    account.fill(letter(f"n{n}") for n in range(1, 15))
    mirror = await mirror_of(account)
    account.delete(2)
    await mirror.equals_server()
    await mirror.stop()
    account.delete(1)
    account.flag(3, "\\Seen")
    account.append(letter("new"))
    await mirror.start()
    await mirror.equals_server()
    assert sorted(await mirror.news()) == [
        ("arrived", "new"),
        ("flagged", "n3"),
        ("removed", "n1"),
        ("removed", "n2"),
    ]


async def test_first_sync_is_newest_first_and_resumes_where_it_stopped(mirror_of, account, faulty):
    account.fill(letter(f"n{n}") for n in range(1, 101))
    account.fill([letter("old")], "Archive")
    faulty.answer(r"FETCH 1:60 ", "stall", times=1)
    mirror = await mirror_of(account, faulty.server, wait=False)
    await mirror.until(mirror.where, {f"n{n}": ["INBOX"] for n in range(61, 101)})
    await eventually(lambda: faulty.sent("FETCH 1:60 "))
    now = await mirror.mailbox()
    assert (now.state, now.synced) == ("syncing", False)
    await mirror.stop()
    faulty.commands.clear()
    await mirror.start()
    await mirror.equals_server()
    assert faulty.sent(r"FETCH \d+:100 .*BODY") == []


async def test_first_sync_through_the_helper_process_misses_nothing(mirror_of, account):
    account.fill(letter(f"n{n}", references=f"<{n % 7}@x>") for n in range(900))
    messages = await (await mirror_of(account)).messages()
    assert (len(messages), len({row.thread for row in messages.values()})) == (900, 7)


async def test_large_message_is_mirrored_without_its_attachment(mirror_of, account, faulty):
    message = EmailMessage(SMTP)
    message["Subject"] = "large"
    message.set_content("See the file.")
    message.add_attachment(bytes(3_000_000), "application", "pdf", filename="report.pdf")
    account.fill([message.as_bytes()])
    mirror = await mirror_of(account, faulty.server, index_attachments=False)
    content = await mirror.content("large")
    assert (content.text, content.warnings) == ("See the file.", [])
    assert [(each.name, round(each.size, -5)) for each in content.attachments] == [("report.pdf", 3_000_000)]
    assert faulty.received < 300_000


async def test_job_goes_before_the_backfill(mirror_of, account, monkeypatch):
    monkeypatch.setattr(fetch, "BATCH", 2)
    account.fill(letter(f"n{n}") for n in range(600))
    mirror = await mirror_of(account, wait=False)
    newest = next(iter((await eventually(mirror.messages)).values()))
    assert (await mirror.change("flag", messages=[newest.id], read=True))["changed"]
    assert not (await mirror.mailbox()).synced


async def test_same_message_id_is_not_the_same_message(mirror_of, account):
    real = letter("real", message_id="<same@example.org>")
    account.fill([real, letter("forged", message_id="<same@example.org>"), real])
    account.fill([real], "Archive")
    mirror = await mirror_of(account)
    assert await mirror.where() == {"real": ["Archive", "INBOX", "INBOX"], "forged": ["INBOX"]}
    assert len(await mirror.rows(select(tables.messages))) == 2


async def test_date_is_the_header_capped_at_arrival(mirror_of, account):
    account.append(letter("honest", date=1000), arrived=5000)
    account.append(letter("future", date=4_000_000_000), arrived=3000)
    account.append(b"Subject: undated\r\n\r\nx\r\n", arrived=2000)
    mirror = await mirror_of(account)
    dates = {subject: row.date for subject, row in (await mirror.messages()).items()}
    assert list(dates.items()) == [("future", 3000), ("undated", 2000), ("honest", 1000)]


async def test_mail_of_one_second_keeps_the_order_it_came_in(mirror_of, account):
    account.fill([letter("a", date=1000), letter("b", date=1000)])
    account.fill([letter("elsewhere", date=1000)], "Archive")
    mirror = await mirror_of(account)
    for subject, folder in [("c", "INBOX"), ("d", "Sent")]:
        account.append(letter(subject, date=1000), folder)
        await mirror.equals_server()
    assert list(await mirror.messages())[:3] == ["d", "c", "b"]


@pytest.mark.both_databases
async def test_threads_follow_references_and_never_subjects(mirror_of, account):
    account.fill(
        [
            letter("one", message_id="<1@x>", references="<unseen@x>"),
            letter("two", message_id="<2@x>", in_reply_to="<unseen@x>"),
            letter("Re: one", message_id="<3@x>"),
        ]
    )
    mirror = await mirror_of(account)
    first = {subject: row.thread for subject, row in (await mirror.messages()).items()}
    assert first["one"] == first["two"] != first["Re: one"]
    for subject, references in [("bridge", "<2@x> <3@x>"), ("late", "<1@x>"), ("later", "<3@x>")]:
        account.append(letter(subject, references=references), "Sent")
        await mirror.equals_server()
    (thread,) = {row.thread for row in (await mirror.messages()).values()}
    (merged,) = await mirror.rows(select(tables.merged_threads))
    assert merged.thread == thread and {merged.old, thread} == set(first.values())


@pytest.mark.both_databases
async def test_deleted_message_is_hidden_then_revived_or_purged(mirror_of, account):
    account.fill([back := letter("back"), letter("lost")])
    mirror = await mirror_of(account)
    handle = (await mirror.messages())["back"].handle
    account.delete("1:2")
    await mirror.equals_server()
    assert all(row.hidden_since for row in (await mirror.messages()).values())
    account.append(back, "Archive")
    await mirror.equals_server()
    assert await mirror.db.write(maintenance.purge, mirror.id, 0, 10) == 0

    await mirror.stop()
    long_ago = update(tables.messages).values(hidden_since=tables.messages.c.hidden_since - 31 * DAY)
    await mirror.db.write(lambda tx: tx.execute(long_ago).close())
    await mirror.start()

    async def handles():
        return [row.handle for row in (await mirror.messages()).values()]

    await mirror.until(handles, [handle])


@pytest.mark.both_databases
async def test_new_uidvalidity_keeps_handles_and_downloads_no_text(mirror_of, account, faulty):
    account.fill(letter(name) for name in "abc")
    mirror = await mirror_of(account, faulty.server)
    handles = {subject: row.handle for subject, row in (await mirror.messages()).items()}
    await mirror.stop()
    account.delete(2)
    account.renumber()
    faulty.commands.clear()
    await mirror.start()
    await mirror.equals_server()
    assert {subject: row.handle for subject, row in (await mirror.messages()).items()} == handles
    assert await mirror.news() == [("removed", "b")]
    assert faulty.sent(r"BODY.PEEK\[\]") == []


async def test_folders_are_created_renamed_and_deleted(mirror_of, any_account):
    account, old, new = any_account, any_account.path("Звіти"), any_account.path("Two Words")
    mirror = await mirror_of(account)
    account.create_folder(old)
    account.append(letter("a"), old)
    await mirror.equals_server()
    folder_id = (await mirror.folders())[old].id
    account.rename_folder(old, new)
    await mirror.equals_server()
    assert (await mirror.folders())[new].id == folder_id
    account.delete_folder(new)
    await mirror.until(mirror.news, [("arrived", "a"), ("removed", "a")])

    async def names():
        return sorted(await mirror.folders())

    await mirror.until(names, account.folders())


async def test_excluded_folders_are_erased_and_can_be_let_in_again(mirror_of, account):
    for folder in ("INBOX", "Private", "Private/Inner", "Privateer"):
        account.fill([letter(folder)], folder)
    mirror = await mirror_of(account, exclude_folders=["Private"])

    async def subjects():
        return sorted(await mirror.messages())

    assert await subjects() == ["INBOX", "Privateer"]
    await mirror.configure(exclude_folders=["Privateer"])
    await mirror.until(subjects, ["INBOX", "Private", "Private/Inner"])
    assert not (await mirror.folders())["Privateer"].mirrored


async def test_excluded_folder_stays_out_under_a_new_name(mirror_of, account):
    for folder in ("Private", "Private/Inner", "Work"):
        account.fill([letter(folder)], folder)
    mirror = await mirror_of(account, exclude_folders=["Private"])
    await mirror.stop()
    account.rename_folder("Private", "Family")
    account.rename_folder("Work", "Job")
    await mirror.start()
    await mirror.until(mirror.where, {"Work": ["Job"]})

    async def old_names():
        return [name for name in await mirror.folders() if name.startswith("Private")]

    await mirror.until(old_names, [])
    await mirror.configure()
    account.create_folder("Later")
    account.append(letter("later"), "Later")
    await mirror.until(mirror.where, {"Work": ["Job"], "later": ["Later"]})
    assert {"Private", "Family"} <= set((await mirror.mailbox()).config.exclude_folders)
    assert sorted(await mirror.messages()) == ["Work", "later"]


async def test_excluded_folder_stays_out_when_another_takes_its_name_between_two_listings(
    mirror_of, account, monkeypatch
):
    monkeypatch.setattr(order, "POLL_SECONDS", 3600)
    account.fill([letter("secret")], "Private")
    mirror = await mirror_of(account, exclude_folders=["Private"])
    account.rename_folder("Private", "Private 2024")
    for folder in ("Private", "Work"):
        account.create_folder(folder)
        account.append(letter(folder), folder)
    await mirror.ask("refresh")
    assert await mirror.where() == {"Work": ["Work"]}


async def test_excluded_mail_does_not_come_in_through_protons_all_mail(mirror_of, account, faulty):
    faulty.rewrite(rb"\\Junk", rb"\\All")
    account.fill([secret := letter("secret")], "Private")
    account.fill([plain := letter("plain")])
    account.fill([secret, plain], "Junk")
    mirror = await mirror_of(account, faulty.server, exclude_folders=["Private"])
    assert await mirror.where() == {"plain": ["INBOX"]}


@pytest.mark.parametrize(("database", "server"), [("sqlite", "bare_dovecot"), ("postgres", "dovecot")])
async def test_mail_is_out_of_every_folder_while_an_excluded_one_holds_it(
    mirror_of, request, database, server
):
    account = request.getfixturevalue(server).account()
    private, label, renamed = (account.dovecot.prefix + name for name in ("Private", "Label", "Family"))
    secret, later = letter("secret", message_id="<s@x>"), b"Subject: later\r\n\r\nIt has no id.\r\n"
    account.fill([secret, letter("forged", message_id="<open@x>")], private)
    account.fill([secret, later], label)
    account.fill([letter("open", message_id="<open@x>"), secret])
    mirror = await mirror_of(account, exclude_folders=[private])
    assert sorted(await mirror.messages()) == ["later", "open"]

    account.copy(2, private, label)
    for folder in (private, "INBOX"):
        account.append(letter("new secret", message_id="<n@x>", date=5), folder)
    account.append(letter("new"))
    await mirror.until(mirror.where, {"open": ["INBOX"], "new": ["INBOX"]})
    account.rename_folder(private, renamed)
    await mirror.ask("refresh")
    marked = {subject: row.hidden_since for subject, row in (await mirror.messages()).items()}
    assert not marked.pop("later", 0), "It is erased, or due for it."
    assert marked == {"new": None, "open": None}, "No secret was ever stored."

    account.delete("1:3", renamed)
    back = {"secret": ["INBOX", label], "later": [label]}
    await mirror.until(mirror.where, {"open": ["INBOX"], "new": ["INBOX"]} | back)


async def test_excluding_a_folder_erases_the_copies_of_its_mail_whatever_their_size(mirror_of, account):
    secret = letter("secret", message_id="<s@x>")
    account.fill([secret + b"Exchange estimates a size.\r\n"], "Private")
    account.fill([secret, letter("open")])
    mirror = await mirror_of(account)
    await mirror.configure(exclude_folders=["Private"])

    async def subjects():
        return list(await mirror.messages())

    await mirror.until(subjects, ["open"])


@pytest.mark.parametrize("since", [["new"], ["new", "newer", "newest"]], ids=["behind", "caught up"])
async def test_uids_that_a_restored_server_gives_out_again_are_matched_again(
    mirror_of, account, faulty, since
):
    faulty.rewrite(rb"UIDVALIDITY \d+", b"UIDVALIDITY 7")
    account.fill([kept := letter("kept"), letter("lost"), letter("lost too")], "Work")
    mirror = await mirror_of(account, faulty.server)
    await mirror.stop()
    account.delete_folder("Work")
    account.fill([kept, *map(letter, since)], "Work")
    await mirror.start()
    await mirror.until(mirror.where, {subject: ["Work"] for subject in ("kept", *since)})


async def test_cut_off_date_can_move_both_ways(mirror_of, any_account):
    now = int(time.time())
    for days in (100, 10, 50, 1):
        any_account.append(letter(f"{days}"), arrived=now - days * DAY)
    mirror = await mirror_of(any_account, since=now - 20 * DAY)

    async def subjects():
        return sorted(await mirror.messages(), key=int)

    assert await subjects() == ["1", "10"]
    await mirror.configure(since=now - 70 * DAY)
    await mirror.until(subjects, ["1", "10", "50"])
    await mirror.configure(since=now - 5 * DAY)
    await mirror.until(subjects, ["1"])
    await mirror.configure(since=now - DAY + 1)
    await mirror.until(subjects, [])


@pytest.mark.both_databases
@pytest.mark.parametrize("risen", ["reader", "tokeniser"])
async def test_better_release_reindexes_and_keeps_handles(mirror_of, account, faulty, risen):
    account.fill([letter("a", "%PDF", content_type='application/pdf; name="a.pdf"')])
    mirror = await mirror_of(account, faulty.server)
    # Until its file is read for search, a worker has that reason to fetch the message.
    await mirror.until(lambda: mirror.db.read(next_waiting, mirror.id, set()), None)
    before, files = (await mirror.messages())["a"], await mirror.rows(select(tables.attachments))
    await mirror.stop()
    step = 1000 if risen == "reader" else 1
    await mirror.db.write(
        lambda tx: tx.execute(update(tables.messages).values(version=before.version - step))
    )
    faulty.commands.clear()
    await mirror.start()

    async def row():
        return (await mirror.messages())["a"]._asdict()

    await mirror.until(row, before._asdict())
    assert files and await mirror.rows(select(tables.attachments)) == files
    assert bool(faulty.sent(r"BODY.PEEK\[\]")) == (risen == "reader")


async def test_audit_names_each_kind_of_damage(mirror_of, account):
    account.fill([letter("a")])
    mirror = await mirror_of(account)
    await mirror.stop()

    def damaged(tx, statement):
        with tx.begin_nested() as savepoint:
            tx.execute(text(statement))
            found = consistency.check(tx)
            savepoint.rollback()
        return " ".join(found)

    for statement, complaint in {
        "UPDATE folders SET mirrored = false": "stray placements",
        "UPDATE folders SET unread = 7": "wrong counts",
        "UPDATE messages SET flagged = true": "flags or labels",
        "DELETE FROM placements": "hidden or shown wrongly",
        "DELETE FROM documents": "not indexed",
        "INSERT INTO words (rowid, terms) VALUES (1, '_')": "still indexed",
        "DELETE FROM events WHERE number = 2": "gaps",
    }.items():
        assert complaint in await mirror.db.write(damaged, statement)


@pytest.mark.parametrize("also_hidden_from_status", [False, True])
@pytest.mark.both_databases
async def test_folder_that_a_listing_omits_can_still_be_moved_back_to(
    mirror_of, account, faulty, also_hidden_from_status
):
    account.fill([letter("moved"), letter("stays")], "Work")
    mirror = await mirror_of(account, faulty.server)
    folders, ids = await mirror.folders(), await mirror.ids("moved")
    await mirror.change("move", messages=ids, to=folders["Archive"].id)
    faulty.rewrite(rb"\A\* LIST .* Work\r\n", b"")
    if also_hidden_from_status:
        faulty.answer('^STATUS "Work"', "TAG NO [NONEXISTENT] No such mailbox")
    await mirror.ask("refresh")
    assert ("stays" in await mirror.where()) != also_hidden_from_status
    faulty.rewrites.clear()
    faulty.faults.clear()
    await mirror.equals_server()
    assert (await mirror.change("restore", places={ids[0]: [folders["Work"].id]}))["failed"] == {}
    assert await mirror.where() == {"moved": ["Work"], "stays": ["Work"]}


@pytest.mark.parametrize(("padding", "database"), [(0, "postgres"), (0, "sqlite"), (150_000, "sqlite")])
async def test_mails_without_an_id_that_differ_only_in_their_bodies_are_two(
    mirror_of, account, padding, database
):
    first, second, third = (
        b"Subject: cron\r\n\r\n%b%b\r\n" % (b"\r\n" * padding, n) for n in (b"1", b"2", b"3")
    )
    account.fill([first, second, first])
    mirror = await mirror_of(account)

    async def grouped():
        p, m = tables.placements, tables.messages
        rows = await mirror.rows(select(m.c.handle, p.c.uid).join_from(p, m))
        return {handle: sorted(row.uid for row in rows if row.handle == handle) for handle, _ in rows}

    handles = await grouped()
    assert sorted(handles.values()) == [[1, 3], [2]]
    account.append(third)
    account.move(2, "Archive")
    await mirror.equals_server()
    after = await grouped()
    assert sorted(after.values()) == [[1], [1, 3], [4]] and handles.keys() < after.keys()


async def test_mail_without_an_id_that_an_older_release_stored_keeps_its_handle(mirror_of, account):
    account.fill([b"Subject: cron\r\n\r\n1\r\n"])
    mirror = await mirror_of(account)
    await mirror.db.write(lambda tx: tx.execute(update(tables.messages).values(body_hash=None)).close())
    account.move(1, "Archive")
    await mirror.until(mirror.news, [("moved", "cron")])
    account.append(b"Subject: cron\r\n\r\n2\r\n")
    await mirror.equals_server()
    assert len(await mirror.rows(select(tables.messages))) == 2


@pytest.mark.parametrize("excluded_meanwhile", [False, True])
async def test_excluded_folder_stays_out_when_another_takes_its_name_while_no_worker_runs(
    mirror_of, account, excluded_meanwhile
):
    account.fill([letter("secret")], "Private")
    mirror = await mirror_of(account, exclude_folders=[] if excluded_meanwhile else ["Private"])
    await mirror.stop()
    account.rename_folder("Private", "Private 2024")
    for folder in ("Private", "Work"):
        account.create_folder(folder)
        account.append(letter(folder), folder)
    await mirror.configure(exclude_folders=["Private"])
    await mirror.until(mirror.where, {"Work": ["Work"]})
    assert "Private 2024" in (await mirror.mailbox()).config.exclude_folders
