"""Exports mail as one ZIP: each message as .eml and as a page, its files, and index.csv."""

import asyncio
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, Field

from mailmcp.errors import Invalid, MailError, NotFound, Refused, StorageUnavailable, Unavailable
from mailmcp.mail import reading
from mailmcp.mail.caller import Caller, needs
from mailmcp.mail.changes import selection
from mailmcp.mail.files import links
from mailmcp.mail.files.moving import Saved
from mailmcp.mail.files.zip_stream import Write, ZipStream
from mailmcp.mail.results import clip, fitting
from mailmcp.mime.compose.quoted_html import without_large_files
from mailmcp.mime.message.content import Attachment, listed
from mailmcp.mime.preview import standalone
from mailmcp.parsers import runner
from mailmcp.parsers.files import take_out
from mailmcp.store.auth.grants import FILES, READ
from mailmcp.store.mirror import codes
from mailmcp.store.mirror import messages as mirrored
from mailmcp.store.mirror import originals as cache
from mailmcp.store.mirror.messages import Message
from mailmcp.worker import large_mail, originals

MOST_MESSAGES = 5000
MOST_BYTES = 1_200_000_000  # of mail as it was sent
AT_ONCE = 16  # small messages that are fetched together
STRIKES = 3  # fetches in a row that a mail server fails, after which it is not asked again
LEFT_OUT_BYTES = 8000

COLUMNS = ("date", "from", "to", "cc", "subject", "eml", "html", "files", "message", "problem")
# Where a spreadsheet would see a formula, also one that splits at semicolons, or make a number or a date.
_NOT_TEXT = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+@＝＋－＠-])|^(?=[.(]?\d[\d ,./:%eE()+-]*$)""")


class LeftOut(BaseModel):
    message: str
    reason: str


class Exported(Saved):
    count: int = Field(description="Messages in the ZIP.")
    left_out: list[LeftOut] | None = Field(description="The first of those that index.csv gives a problem.")
    left_out_count: int | None


@needs(READ, FILES)
async def export_messages(
    caller: Caller,
    messages: Sequence[str] | None = None,
    mailbox: str | None = None,
    query: str | None = None,
    expect: int | None = None,
    only_files: bool = False,
) -> Exported:
    if not caller.local_folder:
        links.check_possible(caller)
    selected = await selection.Selection(messages, mailbox, query, expect).resolve(caller, selection.to_flag)
    export = await Export.of(caller, [id for _, own in selected.by_mailbox for id in own], only_files)
    export.left_out |= {str(handle): reason for handle, reason in selected.unknown.items()}
    name = f"mail-{datetime.now(caller.zone):%Y-%m-%d}.zip"
    url = expires = path = None
    if caller.local_folder:
        with caller.local_folder.creating(name) as (path, stream):

            async def write(piece: bytes) -> None:
                await caller.check_unchanged()
                await asyncio.to_thread(stream.write, piece)

            size = await export.write_to(write)
    else:
        first = selected.by_mailbox[0][0].id
        async with links.Offer.of(caller, name, first) as offer:
            size = await export.write_to(offer.write)
            url, expires = await offer.finish(export.done)
    left_out = [LeftOut(message=handle, reason=reason) for handle, reason in export.left_out.items()]
    return Exported(
        name=path.name if path else name,
        size=size,
        url=url,
        expires=expires,
        path=path and str(path),
        count=len(export.done),
        left_out=fitting(left_out, LEFT_OUT_BYTES) or None,
        left_out_count=len(left_out) or None,
    )


@dataclass
class Export:
    caller: Caller
    sizes: Mapping[int, int]  # of the messages by their ids, oldest first
    only_files: bool
    done: list[str] = field(default_factory=list)  # the handles of those in the ZIP
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by handle
    _rows: list[dict[str, str]] = field(default_factory=list)
    _strikes: Counter[int] = field(default_factory=Counter)  # by mailbox

    @classmethod
    async def of(cls, caller: Caller, ids: Sequence[int], only_files: bool) -> "Export":
        """Plan the export of messages that were found through the caller's view, or refuse it."""
        if not ids:
            raise NotFound("No mail matches, so nothing was exported. Try a wider query.")
        sizes = await caller.db.read(mirrored.sizes, ids[:MOST_MESSAGES])
        if len(ids) > MOST_MESSAGES or sum(sizes.values()) > MOST_BYTES:
            raise Invalid(
                f"An export holds at most {MOST_MESSAGES:,} messages, of {MOST_BYTES / 1e9:g} GB together. "
                "Split this one by date, with after: and before:."
            )
        return cls(caller, dict(sorted(sizes.items())), only_files)

    async def write_to(self, write: Write) -> int:
        """Write the ZIP, and return its size. If it would hold no mail, raise the first reason."""
        caller, archive, passed = self.caller, ZipStream(write), 0
        for batch in self._batches():
            found = (await caller.db.read(mirrored.by_ids, caller.view, batch))[::-1]
            async with large_mail.turn(self.sizes[batch[0]]):
                await self._add_all(archive, found)
            # Left in the cache, these would push out all else, and make each later fetch slower.
            await caller.db.write(cache.forget, batch)
            passed += len(batch)
            await caller.progress(passed, len(self.sizes))
        if not self.done:
            raise Refused("Nothing was exported.", next(iter(self.left_out.values()), "The mail is gone."))
        await archive.add("index.csv", _index(self._rows), datetime.now(caller.zone))
        await archive.finish()
        return archive.size

    def _batches(self) -> Iterator[list[int]]:
        """The ids in runs that fit in memory together. A large message is alone."""
        batch: list[int] = []
        for id, size in self.sizes.items():
            held = sum(self.sizes[each] for each in batch)
            if batch and (len(batch) == AT_ONCE or held + size > large_mail.LARGE_BYTES):
                yield batch
                batch = []
            batch.append(id)
        yield batch

    async def _add_all(self, archive: ZipStream, found: Sequence[Message]) -> None:
        await self._fetch_ahead(found)
        for message, raw in await asyncio.gather(*map(self._fetch, found)):
            content, when = message.content, datetime.fromtimestamp(message.date, self.caller.zone)
            row = {"date": f"{when:%Y-%m-%d %H:%M}", "from": str(content.sender or "")}
            row |= {"to": listed(content.to), "cc": listed(content.cc), "subject": content.subject}
            if raw:
                self.caller.shown.add(message.handle, "exported")
                self.done.append(message.handle)
                row |= await self._add(archive, message, raw, when)
            self._rows.append(
                row | {"message": message.handle, "problem": self.left_out.get(message.handle, "")}
            )

    async def _fetch_ahead(self, found: Sequence[Message]) -> None:
        wanted = [each for each in found if not each.withheld and (_files(each) or not self.only_files)]
        for mailbox_id in {each.mailbox_id for each in wanted if not self._strikes[each.mailbox_id]}:
            sizes = {each.id: self.sizes[each.id] for each in wanted if each.mailbox_id == mailbox_id}
            with suppress(MailError):  # Each message then gets its own reason.
                await originals.fetch_ahead(self.caller.db, self.caller.mailbox_by_id(mailbox_id), sizes)

    async def _fetch(self, message: Message) -> tuple[Message, bytes]:
        """The message and its bytes. It has none if it is left out."""
        mailbox = self.caller.mailbox_by_id(message.mailbox_id)
        try:
            if self._strikes[mailbox.id] >= STRIKES:
                raise Unavailable(f"The mail server of {mailbox.address} stopped answering.")
            if not message.version:  # Only its text tells whether it has to be withheld.
                message = await reading.fetched_again(self.caller, message)
            if message.withheld:
                raise Refused(codes.REASON)
            if not message.version:
                raise NotFound("The mail server did not give this message.")
            if self.only_files and not _files(message):
                raise NotFound("It has no attached file.")
            raw = await originals.fetch(self.caller.db, mailbox, message.id)
        except StorageUnavailable:
            raise
        except MailError as error:
            self._strikes[mailbox.id] += isinstance(error, Unavailable)
            self.left_out[message.handle] = error.problem.why
            return message, b""
        self._strikes[mailbox.id] = 0
        return message, raw

    async def _add(self, archive: ZipStream, message: Message, raw: bytes, when: datetime) -> dict[str, str]:
        """Add a message's entries, and return their names by column."""
        content, names, files = message.content, {}, []
        sender = content.sender and (content.sender.name or content.sender.address)
        start = f"{when:%Y-%m-%d} {clip(sender or 'unknown', 40)} - "
        if not self.only_files:
            stem = start + clip(content.subject or "no subject", 60)
            names["eml"] = await archive.add(f"{stem}.eml", raw, when)
            page = await self._page(message, raw)
            names["html"] = await archive.add(names["eml"].removesuffix("eml") + "html", page, when)
        for each in _files(message):
            try:
                file = await take_out(raw, each.part)
            except (NotFound, runner.Stopped):
                self.left_out[message.handle] = f"Its file {each.name!r} could not be taken out."
            else:
                files.append(await archive.add(start + each.name, file.data, when))
        return names | {"files": " | ".join(files)}

    async def _page(self, message: Message, raw: bytes) -> bytes:
        content, body = message.content, ""
        if not content.plain_only:
            try:
                small = await asyncio.to_thread(without_large_files, raw)
                body = await runner.messages.run(standalone.body_of, small, background=True)
            except runner.Stopped:
                pass  # The page then shows the mirror's text.
        headers = {
            "From": str(content.sender or ""),
            "To": listed(content.to),
            "Cc": listed(content.cc),
            "Date": self.caller.time(message.date).replace("T", " "),
            "Subject": content.subject,
            "Files": ", ".join(each.name for each in _files(message)),
            "Warnings": " ".join(each.text for each in content.warnings),
        }
        return standalone.page(headers, body, content.text)


def _files(message: Message) -> list[Attachment]:
    return [each for each in message.content.attachments if not each.incidental]


def _index(rows: Sequence[Mapping[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {name: _NOT_TEXT.sub("'", cell) for name, cell in row.items()} | {"date": row["date"]}
        )
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel takes it for a legacy charset.
