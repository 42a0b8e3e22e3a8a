"""Two agents and the owner's mail program act at random. Undoing one agent leaves what a small model says.

The model keeps, for each thing, the list of who gave it which value. To undo an agent is to drop its entries
from the end of each list.
"""

import itertools
import os
import random
from datetime import datetime

import pytest

from mailmcp.admin import changes, rules
from mailmcp.store.changes import snoozes
from mailmcp.store.mirror import states
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from tests.agent.test_move_guards import connect_gmail
from tests.servers.dovecot import letter
from tests.servers.gmail import SYSTEM
from tests.waiting import eventually

SEEDS = range(int(os.environ.get("MAILMCP_TEST_UNDO_SEEDS", "1")))
FIXED = ("INBOX", "Archive", "Trash")
FLAGS = {"read": "\\Seen", "flagged": "\\Flagged"}
OWNER = "owner"


class History(list):
    """Pairs of who acted and the value that they left."""

    @classmethod
    def of(cls, value):
        return cls([(OWNER, value)])

    @property
    def now(self):
        return self[-1][1]

    def set(self, who, value):
        if value != self.now:
            self.append((who, value))

    def undo(self, who, keep=1):
        while len(self) > keep and self[-1][0] == who:
            self.pop()


class Play:
    """Takes each random step both on Dovecot and in the model."""

    marks = FLAGS

    def __init__(self, world, seed):
        self.world, self.account, self.rng = world, world.account, random.Random(seed)
        self.serial, self.log = itertools.count(), []
        # A folder is known by its first name, and its value is its name or None.
        self.folders = {name: History.of(name) for name in (*FIXED, "Snoozed")}
        self.places = {}  # by subject: the folder, and until when it is snoozed
        self.flags = {}  # by subject and flag
        self.rules = {}  # by the word that it looks for: its maker, folder and handle, and whether it exists

    async def start(self):
        for _ in range(4):
            self.arrive("mail")
        self.mailbox = await self.connect()
        self.agents = {f"agent {n}": await self.world.agent() for n in (1, 2)}

    async def connect(self):
        self.account.create_folder("Snoozed")
        return await self.world.connect()

    def deliver(self, subject):
        self.account.append(letter(subject))

    def move_by_hand(self, subject, to):
        folder, uid = self.on_server(subject)
        self.account.move(uid, to, folder)

    def flag_by_hand(self, subject, flag, on):
        folder, uid = self.on_server(subject)
        self.account.flag(uid, FLAGS[flag], folder, on)

    def actual_folders(self):
        return set(self.account.folders()) - {"Sent", "Drafts", "Junk"}

    def arrive(self, word):
        self.deliver(subject := f"{word} m{next(self.serial)}")
        self.places[subject] = History.of(("INBOX", None))
        self.flags |= {(subject, flag): History.of(False) for flag in self.marks}
        return subject

    async def step(self):
        who = self.rng.choice([*self.agents, *self.agents, OWNER])
        acts = {self.move: 8, self.flag: 5, self.make_folder: 1.5, self.delete_folder: 1.5}
        if who != OWNER:
            acts |= {self.snooze: 3, self.rename: 1, self.make_rule: 1, self.delete_rule: 0.4, self.catch: 1}
        (act,) = self.rng.choices(list(acts), acts.values())
        self.log.append((who, act.__name__, await act(who, self.rng.choice(list(self.places)))))
        if who == OWNER:
            await self.refresh()

    async def refresh(self):
        await jobs.ask(self.world.db, self.mailbox, Refresh())

    def pick(self, *, own=False, idle=False):
        """A folder. An `own` one has no role, and an `idle` one has no mail and no rule."""
        keys = [key for key, name in self.folders.items() if name.now and key != "Snoozed"]
        keys = [key for key in keys if not (own and key in FIXED) and not (idle and self.is_used(key))]
        return self.rng.choice(keys) if keys else None

    def is_used(self, key):
        ruled = any(folder == key and exists.now for _, folder, _, exists in self.rules.values())
        return ruled or any(place.now[0] == key for place in self.places.values())

    async def call(self, who, tool, subject, **arguments):
        handle = (await self.agents[who].find(f"in:anywhere subject:{subject.split()[1]}"))["message"]
        assert (await self.agents[who].call(tool, messages=[handle], **arguments))["failed"] == []

    def on_server(self, subject):
        return next(place for place, (found, _) in self.account.everything().items() if found == subject)

    async def move(self, who, subject):
        to = self.pick()
        if who != OWNER:
            await self.call(who, "move_messages", subject, to=self.folders[to].now)
        elif to != self.places[subject].now[0]:
            self.move_by_hand(subject, self.folders[to].now)
        self.places[subject].set(who, (to, None))
        return subject, to

    async def flag(self, who, subject):
        on = not self.flags[subject, flag := self.rng.choice(list(self.marks))].now
        if who == OWNER:
            self.flag_by_hand(subject, flag, on)
        else:
            asked = {flag: on} if flag in FLAGS else {"add_labels" if on else "remove_labels": [flag]}
            await self.call(who, "flag_messages", subject, **asked)
        self.flags[subject, flag].set(who, on)
        return subject, flag, on

    async def snooze(self, who, subject):
        day = self.rng.randint(1, 3)
        await self.call(who, "snooze_messages", subject, until=f"{self.next_month}-{day:02}")
        self.places[subject].set(who, ("Snoozed", day))
        return subject, day

    next_month = f"{datetime.fromtimestamp(datetime.now().timestamp() + 40 * 86400):%Y-%m}"

    async def make_folder(self, who, _):
        name = f"F{next(self.serial)}"
        if who == OWNER:
            self.account.create_folder(name)
        else:
            await self.agents[who].create_folder(name=name)
        self.folders[name] = History([(OWNER, None), (who, name)])
        return name

    async def rename(self, who, _):
        if key := self.pick(own=True):
            await self.agents[who].rename_folder(
                name=self.folders[key].now, to=(to := f"R{next(self.serial)}")
            )
            self.folders[key].set(who, to)
        return key

    async def delete_folder(self, who, _):
        if key := self.pick(own=True, idle=True):
            if who == OWNER:
                self.account.delete_folder(self.folders[key].now)
            else:
                await self.agents[who].delete_folder(name=self.folders[key].now)
            self.folders[key].set(who, None)
        return key

    async def make_rule(self, who, _):
        word, to = f"w{next(self.serial)}x", self.pick()
        made = await self.agents[who].create_rule(query=word, move_to=self.folders[to].now, flagged=True)
        await rules.approve(
            self.world.owner, made["rule"], (await rules.show(self.world.owner, made["rule"])).entry.code
        )
        self.rules[word] = who, to, made["rule"], History([(OWNER, False), (who, True)])
        return await self.catch(who, None)

    def rule_of(self, who):
        words = [word for word, (maker, _, _, exists) in self.rules.items() if maker == who and exists.now]
        return words[-1] if words else None

    async def delete_rule(self, who, _):
        if word := self.rule_of(who):
            await self.agents[who].delete_rule(rule=self.rules[word][2])
            self.rules[word][3].set(who, False)
        return word

    async def catch(self, who, _):
        """Mail arrives for one of the agent's rules."""
        if (word := self.rule_of(who)) and self.folders[to := self.rules[word][1]].now:
            subject = self.arrive(word)
            self.flags[subject, "flagged"].set(who, True)
            self.places[subject].set(who, (to, None))
            await eventually(lambda: self.actual_mail() == self.expected_mail())
            await self.refresh()
            return subject, to
        return None

    async def undo(self, who):
        await changes.undo_since(self.world.owner, await changes.agents_named(self.world.owner, who), 0)
        self.log.append((who, "is undone"))
        for history in (
            *self.places.values(),
            *self.flags.values(),
            *(own[3] for own in self.rules.values()),
        ):
            history.undo(who)
        for name in self.folders.values():
            name.undo(who, keep=2)
        for place in self.places.values():
            if not self.folders[place.now[0]].now:
                place.set(OWNER, ("INBOX", None))
        for key, name in self.folders.items():
            if not self.is_used(key):
                name.undo(who)

    def actual_mail(self):
        return sorted(
            (subject, folder, sorted(flags))
            for (folder, _), (subject, flags) in self.account.everything().items()
        )

    def expected_mail(self):
        return sorted(
            (
                subject,
                self.folders[place.now[0]].now,
                sorted(self.marks[f] for f in self.marks if self.flags[subject, f].now),
            )
            for subject, place in self.places.items()
        )

    async def check(self):
        told, db = "\n".join(map(str, self.log)), self.world.db
        assert self.actual_mail() == self.expected_mail(), told
        names = {name.now for name in self.folders.values()} - {None}
        assert self.actual_folders() == names, told
        found = await db.read(snoozes.of, [self.mailbox.id])
        subjects = await db.read(states.headings, [each.message_id for each in found])
        zone = self.world.owner.zone
        days = {
            subjects[each.message_id].subject: datetime.fromtimestamp(each.until, zone).day for each in found
        }
        assert days == {subject: place.now[1] for subject, place in self.places.items() if place.now[1]}, told
        stored = {each.rule for each in await rules.every(self.world.owner) if each.position}
        assert stored == {handle for _, _, handle, exists in self.rules.values() if exists.now}, told


class GmailPlay(Play):
    """On the stand-in for Gmail. A label stays through a move there, so it is a mark and no place."""

    marks = FLAGS | {"Work": "Work"}
    LABELS = (("Trash", "\\Trash"), ("INBOX", "\\Inbox"), ("Snoozed", "Snoozed"))

    def __init__(self, world, seed, gmail):
        super().__init__(world, seed)
        self.gmail, self.mail = gmail, {}

    async def connect(self):
        return await connect_gmail(self.world, self.gmail)

    def deliver(self, subject):
        self.mail[subject] = self.gmail.deliver(letter(subject))

    def move_by_hand(self, subject, to):
        labels = dict(self.LABELS)
        self.gmail.change(self.mail[subject], [labels[to]] if to in labels else [], labels.values())

    def flag_by_hand(self, subject, flag, on):
        mail = self.mail[subject]
        if flag in FLAGS:
            mail.flags = mail.flags ^ {FLAGS[flag]}
            self.gmail.change(mail)
        else:
            self.gmail.change(mail, add=[flag] * on, remove=[flag])

    async def make_folder(self, who, subject):
        return await self.flag(who, subject)

    def actual_folders(self):
        return {*FIXED, "Snoozed"} | self.gmail.views.keys() - SYSTEM.keys() - {"Work"}

    def actual_mail(self):
        def place(labels):
            held = [name for name, label in self.LABELS if label in labels]
            return "Trash" if "Trash" in held else " and ".join(held) or "Archive"

        return sorted(
            (subject, place(mail.labels), sorted(mail.flags | mail.labels & {"Work"}))
            for subject, mail in self.mail.items()
        )


@pytest.mark.timeout(300)
@pytest.mark.parametrize("server", ["dovecot", "gmail"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_undoing_one_agent_leaves_the_work_of_everyone_else(world, gmail, server, seed):
    play = GmailPlay(world, seed, gmail) if server == "gmail" else Play(world, seed)
    await play.start()
    for steps, who in [(40, "agent 1"), (10, "agent 2"), (0, "agent 1")]:
        for _ in range(steps):
            await play.step()
        await play.check()
        await play.undo(who)
        await play.check()
