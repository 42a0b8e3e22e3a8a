"""Splits the download of one message into FETCH commands of a bounded size. No I/O."""

from collections.abc import Mapping

from mailmcp.remote.imap.structure import Outline


class Transfer:
    """The download of one message. Until it is `done`, fetch `items` and give the answer to `feed`."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.received = 0  # bytes
        # Whether a section ended before its stated size. Either the size was an estimate, as on
        # Exchange, or the message was deleted during the download.
        self.ended_early = False
        self._pending = [piece for piece in outline.pieces if isinstance(piece, str)]
        self._chunks: dict[str, list[bytes]] = {}
        self._asked: list[str] = []  # whole sections
        self._offset = self._length = 0  # else this part of the first pending one

    @property
    def done(self) -> bool:
        return not self._pending

    @property
    def remaining(self) -> int:
        """The bytes still to fetch, by the sizes that the server stated."""
        return self.outline.kept - self.received

    def items(self, at_most: int) -> str:
        """The FETCH items of the next command, which bring about `at_most` bytes or fewer."""
        self._asked, room = [], at_most
        for section in () if self._offset else self._pending:
            if (room := room - self.outline.sizes.get(section, 0)) < 0:
                break
            self._asked.append(section)
        shortened, sizes = self.outline.shortened, self.outline.sizes
        if self._asked:
            return " ".join(
                f"BODY.PEEK[{each}]" + (f"<0.{sizes[each]}>" if each in shortened else "")
                for each in self._asked
            )
        section = self._pending[0]
        self._length = min(at_most, sizes[section] - self._offset) if section in shortened else at_most
        return f"BODY.PEEK[{section}]<{self._offset}.{self._length}>"

    def feed(self, sections: Mapping[str, bytes]) -> None:
        """Take in the answer to one FETCH. Raises KeyError if the server left a section out."""
        if self._asked:
            self._chunks |= {each: [sections[each]] for each in self._asked}
            self.received += sum(len(sections[each]) for each in self._asked)
            del self._pending[: len(self._asked)]
            return
        section = self._pending[0]
        # Past the end, some servers answer NIL.
        chunk = sections.get(section, b"") if self._offset else sections[section]
        self._chunks.setdefault(section, []).append(chunk)
        self._offset += len(chunk)
        self.received += len(chunk)
        enough = self._offset >= self.outline.sizes[section]
        # A longer chunk than was asked for is the whole section.
        if (
            not chunk
            or len(chunk) > self._length
            or (enough and (len(chunk) < self._length or section in self.outline.shortened))
        ):
            self.ended_early |= not enough
            self._offset = 0
            del self._pending[0]

    def assemble(self) -> bytes:
        """Join the chunks into the message. Call it once: it frees the chunks, to halve the memory held."""
        received, self._chunks = self._chunks, {}
        chunks = (received[each] if isinstance(each, str) else [each] for each in self.outline.pieces)
        return b"".join(chunk for own in chunks for chunk in own)
