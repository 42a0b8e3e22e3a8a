"""All the work on a message that needs no database, so that another process can do it."""

from dataclasses import dataclass, replace

from mailmcp.mime.message import reader
from mailmcp.mime.message.content import Content
from mailmcp.query import tokens
from mailmcp.store.mirror import contents

# What `messages.version` holds. A new reader needs the raw message again; a new tokeniser does not.
READER_VERSION = reader.VERSION * 1000
VERSION = READER_VERSION + tokens.VERSION


@dataclass(frozen=True)
class ParsedMessage:
    content: Content  # without its text, which is in `packed`
    packed: bytes
    document: tokens.Document
    version: int


def prepare(content: Content, *, complete: bool = True) -> ParsedMessage:
    version = VERSION if complete else 0
    return ParsedMessage(replace(content, text=""), contents.pack(content), tokens.document(content), version)
