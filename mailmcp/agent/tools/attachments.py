"""The tool that reads attached files."""

from pydantic import Field

from mailmcp.agent.tool import Arguments, Tool
from mailmcp.mail import attachments


class ReadAttachment(Arguments):
    """Read an attached file: PDF, Office, OpenDocument, CSV, HTML, calendar or mail as text; images and
    scanned pages as images. If it cannot be read, `warnings` says why."""

    attachment: str = Field(description="An att_ handle from read_message")
    cursor: str | None = None


TOOLS = [Tool(attachments.read_attachment, ReadAttachment, read_only=True)]
