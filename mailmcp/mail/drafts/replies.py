"""What a reply, a forward or an adopted draft takes from the message that it starts from. No I/O."""

from collections.abc import Iterable, Sequence

from mailmcp.mime.compose import plain_text, subjects
from mailmcp.mime.compose.quoted_html import Quote
from mailmcp.mime.message.addresses import untagged
from mailmcp.mime.message.content import Address, Content, listed
from mailmcp.mime.message.quoting import split_quoted
from mailmcp.mime.safety.invisible_characters import clean
from mailmcp.outbox.edits import Fields, usable, without
from mailmcp.store.accounts.config import Identity

MAX_QUOTED = 100_000  # characters of text in a reply


def signed_by(identity: Identity) -> Fields:
    """The sender and signature of an identity, as a draft's fields."""
    return {
        "sender": Address(identity.name, identity.address),
        "signature": clean(identity.signature).strip(),
        "signature_digest": identity.signature_digest,
    }


def identity_for(identities: Sequence[Identity], address: str) -> Identity | None:
    """The identity that receives mail for an address, which may have a "+tag"."""
    spellings = [address.lower(), untagged(address.lower())]
    return next((own for each in spellings for own in identities if own.address.lower() == each), None)


def written_to(identities: Sequence[Identity], content: Content) -> Identity:
    """The identity that a message was written by or to, else the mailbox's own."""
    people = [content.sender] if content.sender else []
    addresses = [person.address for person in (*people, *content.to, *content.cc)] + content.delivered_to
    return next(filter(None, (identity_for(identities, each) for each in addresses)), identities[0])


def reply(content: Content, identities: Sequence[Identity], *, to_all: bool) -> Fields:
    """The recipients, subject and threading of a reply."""

    def others(people: Iterable[Address]) -> list[Address]:
        return [person for person in usable(people) if not identity_for(identities, person.address)]

    author = [content.sender] if content.sender else []
    # A reply to my own mail goes on to those I wrote to. A contact form may write as me, with Reply-To.
    if author and identity_for(identities, author[0].address):
        to = others(content.reply_to) or others(content.to) or usable(author)
    else:
        to = usable(content.reply_to) or usable(author)
    cc = without(others([*content.to, *content.cc]), to) if to_all else []
    if to_all and (followers := others(content.followup_to)):
        to, cc = followers, []
    return {
        "to": to,
        "cc": cc,
        "subject": subjects.of_reply(content.subject),
        "in_reply_to": content.message_id,
        "references": content.references,
    }


def forward(content: Content) -> Fields:
    references = [*content.references, content.message_id]
    return {"subject": subjects.of_forward(content.subject), "references": references}


def quoted_body(content: Content, when: str, quote: Quote | None) -> tuple[str, str]:
    """The text that a reply quotes, and the HTML if there is any."""
    text = (quote.text if quote else content.text).strip()
    if len(text) > MAX_QUOTED:
        text, quote = f"{text[:MAX_QUOTED]}\n[…]", None
    if not text and not quote:
        return "", ""
    attribution = f"On {when}, {listed([content.sender] if content.sender else []) or 'someone'} wrote:"
    quoted = "\n".join([attribution, *(f"> {line}".rstrip() for line in text.splitlines())])
    if not quote:
        return quoted, ""
    return quoted, f"{plain_text.to_html(attribution)}{plain_text.OPEN_QUOTE}{quote.html}</blockquote>\n"


def forwarded_body(content: Content, when: str, quote: Quote | None) -> tuple[str, str]:
    """The text that a forward passes on, and the HTML if there is any."""
    headers = {
        "From": listed([content.sender] if content.sender else []),
        "Date": when,
        "Subject": content.subject,
        "To": listed(content.to),
        "Cc": listed(content.cc),
    }
    lines = [f"{name}: {value}" for name, value in headers.items() if value]
    heading = "\n".join(["---------- Forwarded message ----------", *lines])
    if not quote:
        return f"{heading}\n\n{content.text}", ""
    return f"{heading}\n\n{quote.text}", f"{plain_text.to_html(heading)}<br>\n{quote.html}"


def adopt(content: Content, identities: Sequence[Identity]) -> Fields:
    """The fields of the owner's own draft. Their program has added any signature already."""
    body, _ = split_quoted(content.text)
    if not content.text.startswith(body):  # It is answered between the quoted lines.
        body = content.text
    identity, author = written_to(identities, content), content.sender
    is_mine = author and author.address.lower() == identity.address.lower()
    return {
        "sender": author if is_mine else Address(identity.name, identity.address),
        "to": usable(content.to),
        "cc": usable(content.cc),
        "bcc": usable(content.bcc),
        "subject": content.subject,
        "body": body,
        "quoted": content.text[len(body) :].strip(),
        "signature": "",
        "in_reply_to": content.references[-1] if content.references else "",
        "references": content.references,
        "thread_index": content.thread_index,
        "adopted": True,
    }
