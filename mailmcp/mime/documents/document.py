"""The text and pictures that a file gives, and the warnings for one that gives none."""

from dataclasses import dataclass, field

from mailmcp.mime.message.content import File, Notice

MAX_FILE_BYTES = 60_000_000
MAX_TEXT = 2_000_000  # characters in one portion of a text
PAGES_AT_ONCE = 50  # in one portion of a PDF
SCANS_AT_ONCE = 3


@dataclass(frozen=True)
class Picture:
    type: str
    data: bytes
    page: int = 0  # 0 where the file has no pages


@dataclass(frozen=True)
class Document:
    text: str = ""
    pictures: list[Picture] = field(default_factory=list)
    scans: int = 0  # pages of this portion that are shown as pictures; `pictures` holds a few of them
    warnings: list[Notice] = field(default_factory=list)
    continues: bool = False  # the text has another portion


def is_pdf(file: File) -> bool:
    """Whether it starts as a PDF does, or does so after some stray bytes and is labelled as one."""
    labelled = "pdf" in file.type.lower() or file.name.lower().endswith("pdf")
    return file.data.startswith(b"%PDF-") or (labelled and b"%PDF-" in file.data[:1024])


def unreadable(code: str, why: str) -> Document:
    return Document(warnings=[Notice(code, why)])


ENCRYPTED = unreadable(
    "encrypted",
    "The file is encrypted or needs a password, so it cannot be read. Ask for an unprotected copy.",
)
DAMAGED = unreadable("damaged", "The file is damaged, so it cannot be read. Ask the sender to send it again.")
TOO_LARGE = unreadable("too_large", "The file is too large to read here, or unpacks to too much.")
TRACKED = Notice(
    "tracked_changes", "The file has changes that are not accepted: [-deleted-] and {+inserted+}."
)
HIDDEN = Notice("hidden_text", "The file holds hidden text, which was left out.")
DOUBTFUL = Notice(
    "maybe_hidden",
    "A person may not see some of this file's text: it is white, or a shape or picture may cover it.",
)
