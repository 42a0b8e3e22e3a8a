"""The jobs that move messages, and that put them back."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from mailmcp.errors import Invalid, NotFound
from mailmcp.remote.imap import Rejected
from mailmcp.store.changes import snoozes
from mailmcp.store.changes.changes import Done
from mailmcp.store.changes.steps import Moved
from mailmcp.store.mirror.folders import ALL_MAIL, emptied, left_out
from mailmcp.store.mirror.folders import of as folders_of
from mailmcp.store.mirror.placements import Placement, State
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import Move, OnMessages, Restore
from mailmcp.worker.actions.job_context import JobContext, Placed, Renumbered
from mailmcp.worker.actions.job_record import MEANWHILE, Record
from mailmcp.worker.actions.layout import Layout

NOT_CARRIED_OUT = "The server accepted the move but did not carry it out. Try again."
IN_BOTH = "It is now in both the old folder and the new one."


async def move(context: JobContext, job: Job[Move]) -> Done:
    to, source, within = job.work.to, job.work.from_folder, job.work.within
    # It may have been excluded while the move waited.
    if not job.started and (target := context.session.folders.get(to)) and not target.mirrored:
        raise left_out("That folder")
    record, placed = await _begin(context, job, {id: [to] for id in job.work.messages})
    layout = context.provider.layout()
    if to not in layout.roles:
        raise NotFound("That folder no longer exists.", agent="Call list_folders.")
    if not layout.accepts(to):
        raise Invalid(
            "That folder only shows the mail of the others.", agent="Call list_folders and choose another."
        )
    wanted = {}
    # Labels stay through a move. That of a snooze must not, or the mail would still come back.
    leaving: set[int] = set()
    if source is None and context.provider.labels_are_folders:
        snoozed_in = await context.leased.db.read(snoozes.folder_ids, context.session.mailbox_id)
        leaving = {id for id in snoozed_in if id != to and (within is None or id in within)}
    for id, state in record.before.items():
        before = [folder for folder in state.folders if folder in layout.roles]
        if source is None or source in before:
            wanted[id] = [
                each for each in layout.after_move(before, to, source, within) if each not in leaving
            ]
        elif to not in before:
            record.failed[id] = "It is not in from_folder."
    return await _carry_out(context, job, record, placed, wanted)


async def restore(context: JobContext, job: Job[Restore]) -> Done:
    """Puts messages back in their folders. The inbox stands in for a folder that is gone."""
    targets = {id for own in job.work.places.values() for id in own}
    names = [each.name for id, each in context.session.folders.items() if id in targets and not each.role]
    if names and len(await context.imap.statuses(names)) < len(names):
        await context.list_folders()
    known, inbox = context.session.folders, context.session.with_role("inbox")
    places = {}
    for id, own in job.work.places.items():
        places[id] = [each for each in own if each in known]
        if inbox and places[id] != own and inbox.id not in own:
            places[id].append(inbox.id)
    record, placed = await _begin(context, job, places)
    wanted = {id: places[id] for id in record.before if places[id]}
    await context.leased.write(snoozes.resume, context.session.mailbox_id, wanted)
    return await _carry_out(context, job, record, placed, wanted)


@dataclass(frozen=True)
class Route:
    """Tells how far one message's move has come, and whether someone else has moved it. No I/O."""

    watched: frozenset[int]  # the folders in which the mirror can show what a move did
    before: Counter[int]  # of those
    wanted: Counter[int]
    uids: list[list[int]]  # as `Record` has them

    @property
    def entering(self) -> set[int]:
        return set(self.wanted - self.before)

    def has_arrived(self, placed: list[Placement]) -> bool:
        """Whether the message has gained a placement where it is going."""
        return not self.entering.isdisjoint(self._counts(placed) - self.before)

    def is_complete(self, placed: list[Placement]) -> bool:
        # Which folders, not how often: Proton keeps one copy.
        now = self._counts(placed).keys()
        return self.entering <= now and now.isdisjoint(self.before.keys() - self.wanted.keys())

    def is_disturbed(self, placed: list[Placement]) -> bool:
        """Whether the placements differ in a way that no part of this move explains."""
        elsewhere = [each for each in placed if each.folder_id in self.watched - self.entering]
        if any(not self._is_original(each) for each in elsewhere):
            return True
        left = self.before - self._counts(placed)
        if not left.keys().isdisjoint(self.wanted):
            return True
        return bool(left and self.entering) and not self.has_arrived(placed)

    def _is_original(self, placement: Placement) -> bool:
        return [placement.folder_id, placement.uid] in self.uids

    def _counts(self, placed: list[Placement]) -> Counter[int]:
        return Counter(each.folder_id for each in placed if each.folder_id in self.watched)


async def _begin(
    context: JobContext, job: Job[OnMessages], targets: dict[int, list[int]]
) -> tuple[Record, Placed]:
    """Returns the job's record, and where its messages are now."""
    if not job.started:
        # Mail that is not where it was expected is skipped, so it need not be looked for.
        placed = await (context.confirm if job.work.expected else context.locate)(targets)
        return Record.first(
            job.work, placed, lambda id, own: set(targets[id]) <= set(State.of(own).folders)
        ), placed
    record = job.plan_as(Record)
    involved = {folder for id, state in record.before.items() for folder in (*state.folders, *targets[id])}
    involved.update(context.provider.layout().side_effects())
    await context.catch_up(folder for id, folder in context.session.folders.items() if id in involved)
    if record.copying:
        await _take_back_copies(context, record)
        await _note_copying(context, job, record, {}, 0, [])
    return record, await context.confirm(record.before)


async def _note_copying(
    context: JobContext, job: Job, record: Record, placed: dict[int, Placement], to: int, uids: list[int]
) -> None:
    record.copying = {placed[uid].message_id: [placed[uid].folder_id, uid, to] for uid in uids}
    await context.leased.write(context.store_plan, job, record)


async def _take_back_copies(context: JobContext, record: Record) -> None:
    """Removes the copies of a move that was cut short, where someone has moved the original since."""
    await context.catch_up()
    known = context.session.folders
    bins = emptied(await context.leased.db.read(folders_of, [context.session.mailbox_id]))
    for id, own in (await context.confirm(record.copying)).items():
        source, uid, to = record.copying[id]
        new = [each for each in own if [each.folder_id, each.uid] not in record.uids[id] and each.uid > 0]
        copy = min((each for each in new if each.folder_id == to), key=lambda each: each.uid, default=None)
        # It may be the owner's copy after all, so it stays if the mail would be lost without it.
        kept = [each for each in new if each != copy and (to in bins or each.folder_id not in bins)]
        if copy and kept and len(own) > len(record.uids[id]) and source in known:
            with record.failing_only([copy]):
                await context.open(known[source])
                # If it is only marked deleted, that may be our doing, and the further copy the owner's.
                if not await context.imap.fetch([uid], "FLAGS"):
                    await context.remove(known[to], [copy.uid])


async def _carry_out(
    context: JobContext, job: Job, record: Record, placed: Placed, wanted: dict[int, list[int]]
) -> Done:
    layout, routes = context.provider.layout(), _routes(context, record, wanted)
    if context.provider.labels_are_folders:
        snoozed_in = await context.leased.db.read(snoozes.folder_ids, context.session.mailbox_id)
        layout = replace(layout, snooze_folders=snoozed_in)
    going = [id for id in wanted if placed[id] and not routes[id].is_disturbed(placed[id])]
    plans = {id: layout.steps(placed[id], wanted[id]) for id in going}
    if job.started and layout.leaves_copies:
        await _remove_copied(context, record, {id: placed[id] for id in going}, wanted)
    spare = [each for id in going for each in _spare_copy(layout, job, id, placed[id], wanted[id])]
    if spare or any(map(any, plans.values())):
        await context.start(job, record)
    for folder, group in context.by_folder(spare):
        with record.failing_only(group):
            await context.remove(folder, [each.uid for each in group])

    missing: set[int] = set()
    if moves := [step for own, _ in plans.values() for step in own]:
        await _transfer(context, job, record, moves, copy=False)
        now = await context.placed({each.message_id for each, _ in moves})
        # If such a message has left its folder, the sync finds out where to. Dropping it would hide it.
        missing = {id for id, own in now.items() if routes[id].entering and not routes[id].has_arrived(own)}
        arrived = [each for each, _ in moves if each.message_id not in missing]
        mirrored = {(each.folder_id, each.uid) for own in now.values() for each in own}
        unsure = [
            each for each in layout.may_vanish(arrived, placed) if (each.folder_id, each.uid) in mirrored
        ]
        for folder, group in context.by_folder(unsure):
            with record.failing_only(group):
                await context.settle(folder, group)
    unreadable = await _read_again(context, {to for id in missing for to in routes[id].entering})
    placed = placed | await context.placed(going) | await context.confirm(missing)
    if copies := [(placed[id][0], to) for id, (_, own) in plans.items() if placed[id] for to in own]:
        await _transfer(context, job, record, copies, copy=True)
        placed |= await context.placed({each.message_id for each, _ in copies})
    # What has left for a folder that cannot be read now is taken to be there, so that it can be undone.
    presumed = {id: wanted[id] for id in missing if not placed[id] and routes[id].entering & unreadable}
    return _result(context, record, routes, placed, presumed)


def _spare_copy(
    layout: Layout, job: Job, id: int, own: list[Placement], wanted: list[int]
) -> list[Placement]:
    """The copy that an undo removes, if the move made it and then could not remove the original."""
    if not (isinstance(job.work, Restore) and layout.leaves_copies and layout.filed(wanted)):
        return []
    added = Counter(job.work.expected.get(id, {}).get("folders", [])) > Counter(job.work.places[id])
    surplus, lacking = layout.difference(own, wanted)
    return surplus if added and len(surplus) == 1 and not lacking else []


async def _read_again(context: JobContext, folder_ids: set[int]) -> set[int]:
    """Syncs the folders again in which moved mail has not shown. Returns those that will not open."""
    unreadable = set()
    for id in folder_ids:
        try:
            await context.open(folder := context.session.folders[id])
            await context.sync(folder)
        except (Rejected, Renumbered):
            unreadable.add(id)
    return unreadable


def _routes(context: JobContext, record: Record, wanted: dict[int, list[int]]) -> dict[int, Route]:
    automatic = context.provider.layout().automatic
    watched = frozenset(each.id for each in context.session.mirrored if each.role not in automatic)

    def counts(folder_ids: Iterable[int]) -> Counter[int]:
        return Counter(id for id in folder_ids if id in watched)

    return {
        id: Route(watched, counts(record.before[id].folders), counts(folders), record.uids[id])
        for id, folders in wanted.items()
    }


async def _remove_copied(
    context: JobContext, record: Record, placed: Placed, wanted: dict[int, list[int]]
) -> None:
    """Finishes a move by COPY that was cut short: the copy is in place, and the source is still there."""
    sources = []
    for id, own in placed.items():
        now, before = Counter(each.folder_id for each in own), Counter(record.before[id].folders)
        if now > before and now > Counter(wanted[id]):
            sources += [p for p in own if p.folder_id in before and p.folder_id not in wanted[id]]
    for folder, group in context.by_folder(sources):
        if folder.role != ALL_MAIL:
            with record.failing_only(group):
                await context.remove(folder, [each.uid for each in group])


async def _transfer(
    context: JobContext, job: Job, record: Record, steps: list[tuple[Placement, int]], *, copy: bool
) -> None:
    """Moves or copies each placement to its folder, and mirrors what arrives there."""
    by_target = defaultdict(list)
    for placement, to in steps:
        by_target[to].append(placement)
    for to, all_sources in by_target.items():
        target = context.session.folders[to]
        if not target.validity:
            await context.sync(target)  # Else what arrives would be taken for old mail, and wait its turn.
        unseen = False
        for folder, group in context.by_folder(all_sources):
            taken = False
            with record.failing_only(group):
                await context.open(folder)
                await context.session.before_writing()
                sources = {each.uid: each for each in group}
                if copy:
                    report = await context.imap.copy(sources, target.name)
                else:
                    note = partial(_note_copying, context, job, record, sources, to)
                    report = await context.imap.move(sources, target.name, note)
                context.session.copies |= {
                    (to, *key): sources[old].message_id
                    for key, old in report.sources.items()
                    if old in sources
                }
                taken = await context.take_moved(folder, target, group, report)
            unseen |= not taken
        if unseen:
            await context.sync(target)
        context.session.copies.clear()
    for id in context.provider.layout().side_effects():
        await context.sync(context.session.folders[id])


def _result(
    context: JobContext,
    record: Record,
    routes: dict[int, Route],
    placed: Placed,
    presumed: dict[int, list[int]],
) -> Done:
    """The job's steps, without what someone else did meanwhile, which an undo must not reverse."""
    after = {id: sorted(folders) for id, folders in presumed.items()}
    for id, route in routes.items():
        if id in presumed:
            continue
        own = placed[id]
        complete, disturbed = route.is_complete(own), route.is_disturbed(own)
        if not complete:
            record.failed.setdefault(id, MEANWHILE if disturbed else NOT_CARRIED_OUT)
            if route.has_arrived(own) and not disturbed:
                record.failed[id] += f" {IN_BOTH}"
        if complete or not disturbed or route.has_arrived(own):
            after[id] = State.of(own).folders
    ways = ((id, record.before[id].folders, folders) for id, folders in after.items())
    return Done([step(context, id, old, new) for id, old, new in ways if old != new], record.failed)


def step(context: JobContext, message_id: int, before: list[int], after: list[int]) -> Moved:
    """A move as a step, with the names that its folders have now."""
    known = context.session.folders
    return Moved(message_id, before, after, {str(id): known[id].name for id in before + after if id in known})
