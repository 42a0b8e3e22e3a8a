"""How a message's content is stored. Needs no SQL, so the parsing process can do it."""

import zlib

from pydantic import TypeAdapter

from mailmcp.mime.values import Content

_CONTENT = TypeAdapter(Content)


def pack(content: Content) -> bytes:
    return zlib.compress(_CONTENT.dump_json(content, exclude_defaults=True), 3)


def unpack(packed: bytes) -> Content:
    return _CONTENT.validate_json(zlib.decompress(packed))
