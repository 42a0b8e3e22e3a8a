"""The jobs that move messages, and that put them back."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mailmcp.errors import Invalid, NotFound
from mailmcp.store.mirror.placements import Placement
from mailmcp.store.worker.jobs import Job, Json
from mailmcp.worker.imap.job_context import JobContext, Placed
from mailmcp.worker.imap.job_result import Outcome

# On Gmail, a message in one of these is in no other folder.
APART = ("trash", "junk")


@dataclass(frozen=True)
class Layout:
    """Decides where a message should be and how it gets there. No I/O."""

    roles: Mapping[int, str | None]  # of every folder
    gmail: bool

    def after_move(
        self, now: Sequence[int], to: int, source: int | None, within: Collection[int] | None
    ) -> list[int]:
        """The folders that should hold a message, which `now` hold it, once it is moved."""
        filed = [id for id in now if self.roles[id] != "all"]
        if self.gmail and self.roles[to] in APART:
            return [to]
        if source is not None:
            leaving = [id for id in filed if id == source]
        elif self.gmail:
            leaving = [id for id in filed if self.roles[id] in ("inbox", *APART)]  # Labels stay.
        else:
            reachable = [id for id in filed if within is None or id in within]
            leaving = [id for id in reachable if self.roles[id] != "sent"] or reachable
        staying = [id for id in filed if id not in leaving]
        if self.gmail or not leaving:
            return staying if to in staying else [*staying, to]
        return staying + [to] * len(leaving)

    def steps(
        self, placed: Sequence[Placement], wanted: Sequence[int]
    ) -> tuple[list[tuple[Placement, int]], list[int]]:
        """The placements to move, each with its destination, and the folders to copy to afterwards."""
        missing = Counter(id for id in wanted if not (self.gmail and self.roles[id] == "all"))
        surplus = []
        for each in sorted(placed, key=lambda each: each.uid):
            if missing[each.folder_id] > 0:
                missing[each.folder_id] -= 1
            elif self.roles[each.folder_id] != "all":  # Nothing leaves All Mail by being moved.
                surplus.append(each)
        targets = sorted(missing.elements(), key=lambda id: self.roles[id] != "inbox")
        if not self.gmail:
            return list(zip(surplus, targets, strict=False)), targets[len(surplus) :]
        if targets and self.roles[targets[0]] in APART:
            return [((surplus or placed)[0], targets[0])], []
        # Gmail keeps Sent and Drafts itself. Moving to All Mail takes a label off.
        targets = [id for id in targets if self.roles[id] not in ("sent", "drafts")]
        archive = [id for id, role in self.roles.items() if role == "all"]
        return list(zip(surplus, targets + archive * len(surplus), strict=False)), targets[len(surplus) :]


async def move(context: JobContext, job: Job) -> Json:
    """Takes `messages` and `to`; `from_folder` or `within` limits the folders that they leave."""
    outcome = await Outcome.of(context, job, job.args["messages"])
    layout, to, source = _layout(context), job.args["to"], job.args.get("from_folder")
    if to not in layout.roles:
        raise NotFound("That folder no longer exists. Call list_folders.")
    if layout.roles[to] == "all" and not layout.gmail:
        raise Invalid("That folder only shows the mail of the others. Call list_folders and choose another.")
    wanted = {}
    for id in outcome.placed:
        before = [folder for folder in outcome.before[id].folders if folder in layout.roles]
        if source is None or source in before:
            wanted[id] = layout.after_move(before, to, source, job.args.get("within"))
        elif to not in before:
            outcome.failed[id] = "It is not in from_folder. Call read_message to see where it is."
    return await _carry_out(context, outcome, layout, wanted)


async def restore(context: JobContext, job: Job) -> Json:
    """Takes `places`: pairs of a message and the `folders` of an earlier state."""
    places = dict(job.args["places"])
    outcome = await Outcome.of(context, job, places)
    layout = _layout(context)
    for id in outcome.placed:
        if not set(places[id]) <= layout.roles.keys():
            outcome.failed[id] = "The folder that it came from no longer exists. Call move_messages instead."
    wanted = {id: places[id] for id in outcome.placed if id not in outcome.failed}
    return await _carry_out(context, outcome, layout, wanted)


def _layout(context: JobContext) -> Layout:
    return Layout({id: folder.role for id, folder in context.session.folders.items()}, context.imap.gmail)


async def _carry_out(
    context: JobContext, outcome: Outcome, layout: Layout, wanted: dict[int, list[int]]
) -> Json:
    plans = {id: layout.steps(outcome.placed[id], folders) for id, folders in wanted.items()}
    if outcome.resumed and not layout.gmail:
        await _remove_copied(context, outcome, wanted)
    if any(map(any, plans.values())):
        await outcome.keep_for_next_attempt()
    if moves := [step for own, _ in plans.values() for step in own]:
        await _transfer(context, outcome, moves, copy=False)
        moved = [each for each, _ in moves]
        if layout.gmail:  # There a move also takes a message out of folders that it was not moved from.
            moved = [p for id in {each.message_id for each in moved} for p in outcome.placed[id]]
        for folder, group in context.by_folder(moved):
            with outcome.blaming(group):
                await context.settle(folder, group)
    placed = await context.placed(outcome.placed)
    if copies := [(placed[id][0], to) for id, (_, own) in plans.items() if placed[id] for to in own]:
        await _transfer(context, outcome, copies, copy=True)
        placed = await context.placed(outcome.placed)
    _verify(context, outcome, wanted, placed)
    return outcome.result(placed)


async def _remove_copied(context: JobContext, outcome: Outcome, wanted: dict[int, list[int]]) -> None:
    """Finishes a move by COPY that was cut short: the copy is in place, and the source is still there."""
    sources = []
    for id, folders in wanted.items():
        placed = outcome.placed[id]
        now, before = Counter(each.folder_id for each in placed), Counter(outcome.before[id].folders)
        if now > before and now > Counter(folders):
            sources += [p for p in placed if p.folder_id in before and p.folder_id not in folders]
    for folder, group in context.by_folder(sources):
        if folder.role != "all":
            with outcome.blaming(group):
                await context.remove(folder, [each.uid for each in group])


async def _transfer(
    context: JobContext, outcome: Outcome, steps: list[tuple[Placement, int]], *, copy: bool
) -> None:
    by_target = defaultdict(list)
    for placement, to in steps:
        by_target[to].append(placement)
    for to, all_sources in by_target.items():
        target = context.session.folders[to]
        if not target.validity:
            await context.sync(target)  # Else what arrives would be taken for old mail, and wait its turn.
        for folder, group in context.by_folder(all_sources):
            with outcome.blaming(group):
                await context.open(folder)
                await context.session.before_writing()
                await (context.imap.copy if copy else context.imap.move)(
                    [each.uid for each in group], target.name
                )
        await context.sync(target)
    if context.imap.gmail and (everything := context.session.with_role("all")):
        await context.sync(everything)  # Mail that leaves the trash is back in it.


def _verify(context: JobContext, outcome: Outcome, wanted: dict[int, list[int]], placed: Placed) -> None:
    # Which folders, not how often: Proton keeps one copy, and Gmail files Sent and Drafts itself.
    unsure = ("all", "sent", "drafts") if context.imap.gmail else ("all",)
    checked = {folder.id for folder in context.session.mirrored if folder.role not in unsure}
    for id, folders in wanted.items():
        if {each.folder_id for each in placed[id]} & checked != checked.intersection(folders):
            outcome.failed.setdefault(id, "The server accepted the move but did not carry it out. Try again.")
