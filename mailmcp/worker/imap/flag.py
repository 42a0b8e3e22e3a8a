"""The job that sets flags and labels."""

from collections.abc import Sequence

from mailmcp.errors import Invalid, Unavailable
from mailmcp.remote.imap import Rejected
from mailmcp.store.mirror.placements import Placement, State
from mailmcp.store.worker.jobs import Job, Json
from mailmcp.worker.imap.folder_state import FolderState
from mailmcp.worker.imap.job_context import JobContext
from mailmcp.worker.imap.job_result import Outcome

FLAGS = {"read": "\\Seen", "flagged": "\\Flagged", "answered": "\\Answered"}
MAX_LABEL = 200  # characters; under every provider's own limit
MAX_LABELS = 20


async def flag(context: JobContext, job: Job) -> Json:
    """Takes `messages`, and any of `read`, `flagged`, `answered`, `add_labels` and `remove_labels`."""
    flags = {name: job.args[key] for key, name in FLAGS.items() if job.args.get(key) is not None}
    labels = dict.fromkeys(_labels(context, job.args.get("remove_labels")), False)
    labels |= dict.fromkeys(_labels(context, job.args.get("add_labels")), True)
    outcome = await Outcome.of(context, job, job.args["messages"])
    chosen = [each for own in outcome.placed.values() for each in context.provider.to_flag(own)]
    try:
        for folder, group in context.by_folder(chosen):
            with outcome.blaming(group):
                await _store(context, folder, group, flags, labels)
        if labels and context.provider.labels_are_folders:
            await _follow_labels(context, outcome, labels)
    except Unavailable:
        await outcome.keep_for_next_attempt()
        raise
    placed = await context.placed(outcome.placed)
    for id, own in placed.items():
        if own and not _obeys(own, flags, labels):
            outcome.failed.setdefault(id, "The server did not keep the change. Its folder may be read-only.")
    return outcome.result(placed)


def _labels(context: JobContext, typed: Sequence[str] | None) -> list[str]:
    labels = [label.strip() for label in typed or ()]
    if len(labels) > MAX_LABELS or any(not 0 < len(label) <= MAX_LABEL for label in labels):
        raise Invalid(f"Give at most {MAX_LABELS} labels, each of 1 to {MAX_LABEL} characters.")
    return context.provider.checked_labels(labels)


async def _store(
    context: JobContext,
    folder: FolderState,
    group: list[Placement],
    flags: dict[str, bool],
    labels: dict[str, bool],
) -> None:
    status = await context.open(folder)
    if any(labels.values()) and not context.provider.keeps_labels(status):
        raise Rejected("This server keeps no labels. Call move_messages to file mail in a folder instead.")
    uids = [each.uid for each in group if not _obeys([each], flags, labels)]
    if not uids:
        return
    for add in (True, False):
        own, named = ([name for name, on in wanted.items() if on == add] for wanted in (flags, labels))
        if own or named:
            await context.session.before_writing()
            await context.provider.store(uids, own, named, add=add)
    await context.check(folder, group)


async def _follow_labels(context: JobContext, outcome: Outcome, labels: dict[str, bool]) -> None:
    """Mirrors the folders of labels that were just set or removed. Some may be new."""
    await context.list_folders()
    for folder in [each for each in context.session.mirrored if each.name in labels]:
        await context.sync(folder)
        inside = [p for own in outcome.placed.values() for p in own if p.folder_id == folder.id]
        with outcome.blaming(inside):
            await context.settle(folder, inside)


def _obeys(placed: list[Placement], flags: dict[str, bool], labels: dict[str, bool]) -> bool:
    has = {label.casefold() for label in State.of(placed).labels}
    return all((name in each.marks.flags) == on for each in placed for name, on in flags.items()) and all(
        (label.casefold() in has) == on for label, on in labels.items()
    )
