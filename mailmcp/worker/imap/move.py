"""The jobs that move messages, and that put them back."""

from collections import Counter, defaultdict

from mailmcp.errors import Invalid, NotFound
from mailmcp.store.mirror.placements import Placement
from mailmcp.store.worker.jobs import Job, Json
from mailmcp.worker.imap.job_context import JobContext, Placed
from mailmcp.worker.imap.job_result import Outcome
from mailmcp.worker.imap.layout import Layout


async def move(context: JobContext, job: Job) -> Json:
    """Takes `messages` and `to`; `from_folder` or `within` limits the folders that they leave."""
    outcome = await Outcome.of(context, job, job.args["messages"])
    layout, to, source = context.provider.layout(), job.args["to"], job.args.get("from_folder")
    if to not in layout.roles:
        raise NotFound("That folder no longer exists. Call list_folders.")
    if not layout.accepts(to):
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
    layout = context.provider.layout()
    for id in outcome.placed:
        if not set(places[id]) <= layout.roles.keys():
            outcome.failed[id] = "The folder that it came from no longer exists. Call move_messages instead."
    wanted = {id: places[id] for id in outcome.placed if id not in outcome.failed}
    return await _carry_out(context, outcome, layout, wanted)


async def _carry_out(
    context: JobContext, outcome: Outcome, layout: Layout, wanted: dict[int, list[int]]
) -> Json:
    plans = {id: layout.steps(outcome.placed[id], folders) for id, folders in wanted.items()}
    if outcome.resumed and layout.leaves_copies:
        await _remove_copied(context, outcome, wanted)
    if any(map(any, plans.values())):
        await outcome.keep_for_next_attempt()
    if moves := [step for own, _ in plans.values() for step in own]:
        await _transfer(context, outcome, moves, copy=False)
        moved = layout.may_vanish([each for each, _ in moves], outcome.placed)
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
    for id in context.provider.layout().side_effects():
        await context.sync(context.session.folders[id])


def _verify(context: JobContext, outcome: Outcome, wanted: dict[int, list[int]], placed: Placed) -> None:
    # Which folders, not how often: Proton keeps one copy.
    unsure = context.provider.layout().automatic
    checked = {folder.id for folder in context.session.mirrored if folder.role not in unsure}
    for id, folders in wanted.items():
        if {each.folder_id for each in placed[id]} & checked != checked.intersection(folders):
            outcome.failed.setdefault(id, "The server accepted the move but did not carry it out. Try again.")
