"""The tool that answers invitations."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from mailmcp.agent.tool import Arguments, Tool
from mailmcp.mail.drafts import invites

_SPELLINGS = {
    "accepted": "accept",
    "yes": "accept",
    "maybe": "tentative",
    "declined": "decline",
    "no": "decline",
}


def _as_answer(given: Any) -> Any:
    word = given.strip().lower() if isinstance(given, str) else ""
    return _SPELLINGS.get(word, word)


class AnswerInvite(Arguments):
    """Draft the calendar answer to the invitation in a message, addressed to its organizer. Then call
    send_draft."""

    message: str
    answer: Annotated[Literal["accept", "tentative", "decline"], BeforeValidator(_as_answer)]


TOOLS = [Tool(invites.answer_invite, AnswerInvite, idempotent=False)]
