"""Where the quoted history at the end of a reply starts. In doubt nothing is folded."""

import re

_REPLY = re.compile(
    r"(?:re|aw|sv|antw|odp|ynt|res|rif|r|отв|ответ|відп|回复|回覆|答复|返信|답장|회신)\b", re.I
)
_FORWARD = re.compile(r"(?:fwd?|wg|tr|rv|enc|i|vb|vl|pd|doorst|пересл\w*|转发|轉寄|転送|전달)\s*[:：]", re.I)
_LIST_TAGS = re.compile(r"(?:\[[^\]:]*\]\s*)*\[?")
_FORWARD_MARK = re.compile(
    r"^[-_=> *]{0,40}+(?:(?:begin |start of )?forwarded (?:message|text|by|mail|from)"
    r"|original message follows|(?:anfang der )?weitergeleitete|(?:début du )?message (?:transféré|réexpédié)"
    r"|mensaje reenviado|(?:inizio )?messaggio inoltrato|mensagem encaminhada|(?:begin )?doorgestuurd bericht"
    r"|vidarebefordrat|videresendt|пересылаемое|перенаправленное|пересланное|переслане"
    r"|转发的?邮件|転送(?:された)?メッセージ)",
    re.I | re.M,
)
_WROTE = re.compile(
    r"\b(?:wrote|writes|said|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|kirjoitti|napisał|napsal"
    r"|írta|yazdı|scris|написа|пишет|пише|έγραψε|كتب|نوشت|כתב|लिखा|menulis|viết)|写道|寫道|書きました|작성",
    re.I,
)
_DATED = re.compile(r"\d[:.]\d\d|\b(?:19|20)\d\d\b|\d/\d\d?/\d")
_OPENING = re.compile(
    r"(?:on|le|am|el|em|il|op|den|w dniu|dnia|in message|in article|at) .{0,25}\d.*(?<![.!?])$", re.I
)

_FROM = "from|von|de|da|van|fra|från|od|lähettäjä|kimden|от|від|发件人|寄件者|差出人|보낸 사람"
_SUBJECT = "subject|betreff|objet|asunto|assunto|oggetto|onderwerp|emne|ämne|temat|aihe|konu|тема"
_SUBJECT += "|主题|主旨|件名|제목"
_FROM_LINE = re.compile(rf"^[ \t*|]{{0,10}}+(?:{_FROM})\*?\s?[:：]", re.I | re.M)
_SUBJECT_LINE = re.compile(rf"^[ \t*|]{{0,10}}+(?:{_SUBJECT})\*?\s?[:：](.*)", re.I | re.M)
_FIELD_LINE = re.compile(r"^[ \t*|]{0,10}+[^\W\d][\w -]{0,20}\*?\s?[:：]", re.M)
_RULE = re.compile(r"[-_=]{2,}+(?=\n|$)|[-_]{2,} ?[^\W\d][\w' ]{3,30}[-_]{2,}")

_ANSWERS_BELOW = re.compile(
    r"\bin-?line\b|\bin line\b|\bbelow\b|\bin (?:red|blue|green|bold|caps|capitals)\b|interspersed|\bfyi\b"
    r"|forwarding|\bunten\b|ci-dessous|\babajo\b|\babaixo\b|\bsotto\b|hieronder|ниже|нижче|[,:]\Z",
    re.I,
)
_SIGNATURE = re.compile(r"(?:--|—)\n|sent from my [^\n]{1,40}\Z", re.I)
_LIST_FOOTER = re.compile(r"mailing list|unsubscribe|/listinfo/", re.I)
_LIST_ADDRESS = re.compile(r"https?://\S+/listinfo/\S+")
_POSTSCRIPT = re.compile(r"^p\.?s\b", re.I | re.M)
_MAX_BLOCKS = 50


def history_at(text: str, subject: str, replies: bool, author: str = "") -> int | None:
    """`replies` says that the headers name a parent; `author` is the sender's name."""
    tags = _LIST_TAGS.match(subject)
    topic = subject[tags.end() if tags else 0 :]
    if _FORWARD.match(topic) or subject.lower().endswith("(fwd)"):
        return None
    replies = replies or bool(_REPLY.match(topic) and re.match(r"\w+(?:\[\d+\])?\s*[:：]", topic))
    at = _quoted_tail(text, replies)
    if replies:
        unquoted = _unquoted_history(text, subject, author)
        at = unquoted if unquoted is not None and (at is None or unquoted < at) else at
    if at is None or not (own := text[:at].rstrip()):
        return None
    # The mark may also be the first line of the quote, as Apple Mail writes it.
    if _FORWARD_MARK.search(text, 0, at + 200):
        return None
    return len(own)


def _quoted_tail(text: str, replies: bool) -> int | None:
    """A run of "> " lines with nothing of the author's after it, and the line that introduces it."""
    last = text.rfind("\n>")
    if last < 0 or not _is_footer(text[last + 1 :].partition("\n")[2].strip()):
        return None
    start = line_end = last + 1
    while line_end > 0:
        line_start = text.rfind("\n", 0, line_end - 1) + 1
        if text[line_start] == ">":
            start = line_start
        elif text[line_start] != "\n":
            break
        line_end = line_start
    before = text[:start].rstrip()
    introduced = _attribution(before)
    if introduced is not None:
        return introduced
    first = text[start : start + 400].lstrip("> \n").partition("\n")[0]
    if _WROTE.search(first) and _DATED.search(first):
        return start
    # "It fails with:" introduces content, and a lone line may be a prompt or an escaped "From".
    return start if replies and not before.endswith(":") and start <= last else None


def _is_footer(text: str) -> bool:
    if not text or _LIST_ADDRESS.fullmatch(text):
        return True
    if len(text) > 1_200 or _POSTSCRIPT.search(text):
        return False
    if _SIGNATURE.match(text) and text.count("\n") <= 10:
        return True
    return bool((_SIGNATURE.match(text) or _RULE.match(text)) and _LIST_FOOTER.search(text))


def _attribution(before: str) -> int | None:
    """Where a closing "On Monday, Ann wrote:" starts. It may be wrapped over three lines."""
    lines = before[-600:].rpartition("\n\n")[2].split("\n")[-3:]
    if not lines[-1].endswith((":", "：", "wrote", "...")) or len(lines[-1]) > 400:
        return None
    found = None
    for count in range(1, len(lines) + 1):
        candidate = "\n".join(lines[-count:])
        dated = _DATED.search(candidate)
        if found is not None and not _OPENING.match(lines[-count]):
            continue
        if candidate.startswith(">"):
            break
        # Undated, "Ann wrote:" is one, and "This is what the lawyer wrote:" is the author speaking.
        short = found is not None or (count == 1 and ("@" in candidate or len(candidate.split()) <= 4))
        if (dated and "@" in candidate) or (_WROTE.search(candidate) and (dated or short)):
            found = len(before) - len(candidate)
            if dated and not candidate.startswith("at "):
                break
    return found


def _unquoted_history(text: str, subject: str, author: str) -> int | None:
    """Outlook and others repeat the mail unmarked, under a block of its headers."""
    blocks = []
    for count, found in enumerate(_FROM_LINE.finditer(text)):
        start = _block_start(text, found.start())
        block = "\n".join(text[start : start + 3_000].replace("\n\n", "\n").split("\n")[:8])
        if len(_FIELD_LINE.findall(block)) >= 3 and _DATED.search(block):
            named = _SUBJECT_LINE.search(block)
            blocks.append((start, bool(named and _same_topic(named[1], subject))))
        if count >= _MAX_BLOCKS:
            break
    # An earlier block with another subject is a mail that the author pasted in.
    at = next((at for at, same in blocks if same), blocks[0][0] if blocks else _bare_attribution(text))
    if at is None:
        return None
    own = text[:at].rstrip()
    if _RULE.fullmatch((rule := own.rpartition("\n")[2]).strip()):
        own = own.removesuffix(rule).rstrip()
    rest = text[at:]
    # Where the repeated mail is marked after all, whatever is unmarked is an answer.
    body = rest.partition("\n\n")[2].lstrip()
    if body.startswith(">") and not _is_footer(body[body.rfind("\n>") + 1 :].partition("\n")[2].strip()):
        return None
    if body.startswith(">") and re.search(r"\n[^>\n]", body[: body.rfind("\n>") + 1]):
        return None
    if _ANSWERS_BELOW.search(own) or _has_signed_answers(rest, author):
        return None
    return len(own)


def _block_start(text: str, at: int) -> int:
    """Some programs put the date and the subject above the sender."""
    for line in reversed(text[max(0, at - 600) : at].split("\n")[1:-1]):
        if not (_SUBJECT_LINE.match(line) or re.match("(?:Date|Sent|To|Cc): ", line)):
            break
        at -= len(line) + 1
    return at


def _bare_attribution(text: str) -> int | None:
    """A full "On <date>, <address> wrote:" line in a mail with no "> " lines at all."""
    if "\n>" in text:
        return None
    for count, found in enumerate(re.finditer(r"[:：]\n", text)):
        start = max(0, found.start() - 600)
        before = text[start : found.start() + 1]
        at = _attribution(before)
        if at is not None and "@" in (line := before[at:]) and _DATED.search(line) and _WROTE.search(line):
            return start + at
        if count >= _MAX_BLOCKS:
            break
    return None


def _same_topic(one: str, other: str) -> bool:
    first, second = (re.sub(r"\W", "", re.split("[:：]", subject)[-1]).lower() for subject in (one, other))
    return bool(first and second) and (first in second or second in first)


def _has_signed_answers(history: str, author: str) -> bool:
    """Lines such as "[Ann] Agreed" or "AL> Agreed", written into the repeated mail."""
    names = re.findall(r"\w{2,}", author.lower())[:4]
    if not names:
        return False
    marks = {*names, "".join(name[0] for name in names), " ".join(names)}
    found = re.findall(r"\[([\w ]{2,40})[\]:]|\n([\w]{2,20})(?:>|: )", history)
    return any((bracketed or leading).lower() in marks for bracketed, leading in found)
