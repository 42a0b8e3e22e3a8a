"""The job that sets flags and labels."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mailmcp.errors import Invalid
from mailmcp.remote.imap import Fetched, Rejected
from mailmcp.store.changes.changes import Done
from mailmcp.store.changes.steps import LABEL, Flagged, Step, forget_seen
from mailmcp.store.mirror.placements import Placement, State
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import Flag
from mailmcp.worker.actions.job_context import JobContext, Placed
from mailmcp.worker.actions.job_record import GONE, MEANWHILE, Record
from mailmcp.worker.sync.folder_state import FolderState

FLAGS = {"read": "\\Seen", "flagged": "\\Flagged", "answered": "\\Answered"}
MAX_LABEL = 200  # characters; under every provider's own limit
MAX_LABELS = 20
NOT_KEPT = "The server did not keep the change. Its folder may be read-only."


async def flag(context: JobContext, job: Job[Flag]) -> Done:
    work = job.work
    flags = {name: on for key, name in FLAGS.items() if (on := getattr(work, key)) is not None}
    labels = dict.fromkeys(_labels(context, work.remove_labels), False)
    labels |= dict.fromkeys(_labels(context, work.add_labels), True)
    if job.started:
        record = job.plan_as(Record)
        placed = await context.locate(record.before)
    else:
        stays_put = any("folders" in state for state in work.expected.values())
        placed = await (context.confirm if stays_put else context.locate)(work.messages)
        record = Record.first(work, placed, lambda _, own: _has_marks(own, flags, labels))
    placed = {id: [each for each in placed[id] if each.uid > 0] for id in record.before}
    due = [own for own in placed.values() if own and not _has_marks(own, flags, labels)]
    if due:
        await context.start(job, record, durably=False)

    all_there, began = True, time.time()
    for folder, group in context.by_folder(each for own in due for each in context.provider.to_flag(own)):
        with record.failing_only(group):
            all_there &= await _store(context, folder, group, flags, labels)
    if work.answered:  # Only an answer of the owner's shows that they have read it.
        await context.leased.write(forget_seen, placed, began)
    if labels and context.provider.labels_are_folders:
        await _follow_labels(context, record, placed, labels)
    # A message that the owner has just moved may have taken the new flags along.
    placed = await (context.placed if all_there else context.locate)(placed)
    for id, own in placed.items():
        if not own:
            record.failed.setdefault(id, GONE)
        elif not _has_marks(own, flags, labels):
            record.failed.setdefault(id, NOT_KEPT if all_there else MEANWHILE)
    asked = {"read": work.read, "flagged": work.flagged}
    asked |= {LABEL + label.casefold(): on for label, on in labels.items()}
    steps: list[Step] = []
    for id, own in placed.items():
        # Only what the job asked for is its doing, since an undo must not reverse the rest.
        changed = State.of(own).marks_since(record.before[id]) if own else {}
        if marks := {mark: on for mark, on in changed.items() if asked.get(mark.casefold()) == on}:
            steps.append(Flagged(id, marks))
    return Done(steps, record.failed)


def _labels(context: JobContext, typed: Sequence[str]) -> list[str]:
    labels = [label.strip() for label in typed]
    if len(labels) > MAX_LABELS or any(not 0 < len(label) <= MAX_LABEL for label in labels):
        raise Invalid(f"Give at most {MAX_LABELS} labels, each of 1 to {MAX_LABEL} characters.")
    return context.provider.checked_labels(labels)


async def _store(
    context: JobContext,
    folder: FolderState,
    group: list[Placement],
    flags: dict[str, bool],
    labels: dict[str, bool],
) -> bool:
    """Flags placements of one folder. Returns whether they were all still there afterwards."""
    status = await context.open(folder)
    if any(labels.values()) and not context.provider.keeps_labels(status):
        raise Rejected("This server keeps no labels, so mail can only be filed in folders.")
    due = {each.uid: each for each in group if not _has_marks([each], flags, labels)}
    if not due:
        return True
    reported: dict[int, Fetched] = {}
    for add in (True, False):
        own, named = ([name for name, on in wanted.items() if on == add] for wanted in (flags, labels))
        if own or named:
            await context.session.before_writing()
            reported |= await context.provider.store(due, own, named, add=add)

    def is_as_asked(report: Fetched) -> bool:
        marks = context.provider.marks(folder, report)
        return bool(marks and _has_marks([replace(due[report.uid], marks=marks)], flags, labels))

    # Any other report may be that of the first STORE, so the server is asked again.
    final = {uid: report for uid, report in reported.items() if is_as_asked(report)}
    return len(await context.check(folder, due.values(), final)) == len(due)


async def _follow_labels(
    context: JobContext, record: Record, placed: Placed, labels: dict[str, bool]
) -> None:
    """Mirrors the folders of labels that were just set or removed. Some may be new."""
    await context.list_folders()
    for folder in [each for each in context.session.mirrored if each.name in labels]:
        await context.sync(folder)
        inside = [p for own in placed.values() for p in own if p.folder_id == folder.id]
        with record.failing_only(inside):
            await context.settle(folder, inside)


def _has_marks(placed: list[Placement], flags: dict[str, bool], labels: dict[str, bool]) -> bool:
    """Whether a message has these flags and labels on or off, as asked."""
    has = {label.casefold() for label in State.of(placed).labels}
    return all((name in each.marks.flags) == on for each in placed for name, on in flags.items()) and all(
        (label.casefold() in has) == on for label, on in labels.items()
    )
