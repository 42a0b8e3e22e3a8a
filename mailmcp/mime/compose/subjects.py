"""The prefixes that mark a subject as a reply or a forward."""

import re

_REPLY = (
    "re|aw|sv|vs|antw|antwoord|odp|odg|ynt|r|rif|res|réf|rép|atb|ats|vá|válasz|vast|bls|trả lời|απ"
    "|σχετ|отв|ответ|отг|одг|відп|השב|תשובה|رد|پاسخ|ตอบ|ตอบกลับ|उत्तर|回复|回覆|答复|答覆|返信|답장|회신"
    "|antwort|svar|відповідь"
)
_FORWARD = (
    "fwd|fw|wg|tr|rv|enc|i|doorst|vb|vl|pd|ilt|továbbítás|πρθ|пересл|הועבר|إعادة توجيه|转发|轉寄|転送|전달"
)
# Tags of lists and gateways may come first, and a count last: "[users] Re[2]:", "Re^2:", "Re (2) :".
_PREFIX = r"(?:\[[^\]]{{1,60}}\] ?){{0,3}}(?:{})\.? ?(?:\[\d+\]|\(\d+\)|\^\d+)? ?[:：]"
_IS_REPLY = re.compile(_PREFIX.format(_REPLY), re.IGNORECASE)
_IS_FORWARD = re.compile(_PREFIX.format(_FORWARD), re.IGNORECASE)
_PREFIXES = re.compile(f"(?:{_PREFIX.format(f'{_REPLY}|{_FORWARD}')} *)*", re.IGNORECASE)


def of_reply(subject: str) -> str:
    return subject if _IS_REPLY.match(subject) else f"Re: {subject}".strip()


def of_forward(subject: str) -> str:
    return subject if _IS_FORWARD.match(subject) else f"Fwd: {subject}".strip()


def topic(subject: str) -> str:
    """The subject without its prefixes."""
    return _PREFIXES.sub("", subject, count=1)
