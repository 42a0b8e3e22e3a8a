"""Files in Microsoft's compound file format: DOC, XLS and Outlook's MSG."""

import io
import struct

from olefile import OleFileIO

from mailmcp.mime.documents.document import ENCRYPTED, Document

_KINDS = {
    "__properties_version1.0": "msg",
    "WordDocument": "doc",
    "Workbook": "xls",
    "Book": "xls",
}
_ENCRYPTED_FLAG = 0x100  # [MS-DOC] 2.5.2


def kind_of(data: bytes) -> str:
    """The kind of file, by the names of its streams: "doc", "xls", "msg", "encrypted", or nothing."""
    # Office wraps a DOCX or XLSX that has a password in this format, whose names are in UTF-16.
    if "EncryptedPackage".encode("utf-16-le") in data and "__substg1".encode("utf-16-le") not in data:
        return "encrypted"
    with OleFileIO(io.BytesIO(data)) as container:
        return next((kind for stream, kind in _KINDS.items() if container.exists(stream)), "")


def read_doc(data: bytes) -> Document:
    import office_oxide

    with OleFileIO(io.BytesIO(data)) as container:
        if struct.unpack("<10xH", container.openstream("WordDocument").read(12))[0] & _ENCRYPTED_FLAG:
            return ENCRYPTED
    return Document(office_oxide.Document.from_bytes(data, "doc").to_markdown())
