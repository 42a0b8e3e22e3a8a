"""Picks the reader for a ZIP archive: Office, OpenDocument, or only a list of its files."""

import io
import re
from zipfile import ZipFile

from mailmcp.mime.documents import old_office, package
from mailmcp.mime.documents.document import ENCRYPTED, TOO_LARGE, Document
from mailmcp.mime.documents.open_document import read_open_document
from mailmcp.mime.documents.slides import read_slides
from mailmcp.mime.documents.word import read_word
from mailmcp.mime.documents.xlsx import read_xlsx
from mailmcp.mime.message.content import Notice

MAX_UNPACKED = 300_000_000  # of the XML; pictures and film in a file are never unpacked
MAX_LISTED = 1000

_ARCHIVE = Notice("archive", "This is a ZIP archive. Its files are listed, but cannot be read here.")


def read_zip(data: bytes, needed: int) -> Document:
    archive = ZipFile(io.BytesIO(data))
    entries, names = archive.infolist(), set(archive.namelist())
    if any(entry.flag_bits & 1 for entry in entries):
        return ENCRYPTED
    if not names & {"[Content_Types].xml", "META-INF/manifest.xml"}:
        return _listing(archive)
    # ZipFile stops at the declared size, so an entry cannot unpack to more by lying.
    unpacked = (e.file_size for e in entries if not re.search(r"/media/|/embeddings/|^Pictures/", e.filename))
    if sum(unpacked) > MAX_UNPACKED:
        return TOO_LARGE
    if "META-INF/manifest.xml" in names:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            return ENCRYPTED
        return read_open_document(archive, needed) if "content.xml" in names else _listing(archive)
    main = package.related(package.relations(archive, ""), "officeDocument")
    if main.endswith(".bin"):
        return old_office.read_xlsb(data, needed)
    # Folder names such as word/ are only a convention, so the root element decides.
    with archive.open(main) if main in names else io.BytesIO() as start:
        root = re.search(rb"<(?:\w+:)?(document|workbook|presentation)\s", start.read(4096))
    match root and root[1]:
        case b"workbook":
            return read_xlsx(archive, main, needed)
        case b"document":
            return read_word(archive, main)
        case b"presentation":
            return read_slides(archive, main)
    return _listing(archive)


def _listing(archive: ZipFile) -> Document:
    lines = [f"{e.filename} ({e.file_size:,} bytes)" for e in archive.infolist() if not e.is_dir()]
    more = [f"and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
    return Document("\n".join(lines[:MAX_LISTED] + more), warnings=[_ARCHIVE])
