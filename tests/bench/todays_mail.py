"""Seeded mail of today's kinds: newsletters laid out in tables, threads in HTML, and PDFs and photos.

A newsletter's shares of tags, styles, indentation and comments are within those of the public templates of
Colorlib, Mailchimp, Postmark and SendGrid. It has more links than a template, and longer ones.
"""

import base64
import email.utils
import io
import quopri
import random
import textwrap
from dataclasses import dataclass

from PIL import Image

from tests.bench.mail import date_of
from tests.documents import pdf
from tests.mails import file

FONTS = ["Helvetica,Arial,sans-serif", "Georgia,serif", "-apple-system,'Segoe UI',Roboto,sans-serif"]
ROW = """
      <tr>
        <td class="c{at}" align="left" style="{outer}">
          {for_outlook}
          <table role="presentation" width="100%" cellpadding="0" cellspacing="0" border="0">
            <tr>
              <td style="padding:{padding}px 0">
                {inner}
              </td>
            </tr>
          </table>
        </td>
      </tr>"""
FOR_OUTLOOK = '<!--[if mso]><table border="0"><tr><td width="600" valign="top"></td></tr></table><![endif]-->'


@dataclass(frozen=True)
class Mix:
    name: str
    seed: int
    newsletters: float  # shares of all mail; the rest has files
    threads: float
    senders: int  # of newsletters
    kilobytes: tuple[int, int]  # of a newsletter
    links: tuple[int, int]
    link_chars: tuple[int, int]


USUAL = Mix("usual", 1, 0.6, 0.3, senders=80, kilobytes=(30, 150), links=(20, 60), link_chars=(120, 400))
# Only for checking that a gain carries over. Do not profile it.
OTHER = Mix("other", 2, 0.4, 0.45, senders=200, kilobytes=(15, 90), links=(8, 90), link_chars=(60, 250))


class TodaysMail:
    """Gives `Inbox` its messages, as `Ham` does. `words` is running text, from which all prose is cut."""

    def __init__(self, mix, words):
        self.mix, self._words = mix, words

    def kind(self, number):
        place = self._random("kind", number).random() - self.mix.newsletters
        return "newsletter" if place < 0 else "thread" if place < self.mix.threads else "files"

    def copy(self, number):
        make = {"newsletter": self._newsletter, "thread": self._reply, "files": self._with_files}
        chance = self._random("mail", number)
        headers, body = make[self.kind(number)](chance, number)
        headers |= {"To": "Me <me@example.org>", "Message-ID": _id(number), "MIME-Version": "1.0"}
        headers["Date"] = email.utils.format_datetime(date_of(number))
        lines = [*_trace(chance, number), *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, ""]).encode() + body

    def _random(self, *about):
        return random.Random(repr((self.mix.seed, *about)))

    def _prose(self, chance, fewest, most):
        start = chance.randrange(len(self._words) - most)
        return " ".join(self._words[start : start + chance.randint(fewest, most)]).capitalize()

    def _newsletter(self, chance, number):
        # A few senders write most of them.
        sender = int(self.mix.senders * chance.random() ** 2)
        domain, design = f"shop{sender}.example", self._random("sender", sender)
        styles = [_style(design) for _ in range(design.randint(15, 40))]
        sheet = "".join(f".c{at} td,.c{at}>a{{{style}}}\n" for at, style in enumerate(styles))
        narrow = "".join(f".c{at}{{width:100%!important;display:block}}\n" for at in range(len(styles)))

        def link():
            start = f"https://click.{domain}/ls/click?upn="
            return start + _opaque(chance, chance.randint(*self.mix.link_chars) - len(start))

        def row(inner):
            at = chance.randrange(len(styles))
            comment = FOR_OUTLOOK * (at % 2)
            return ROW.format(at=at, outer=styles[at], for_outlook=comment, padding=at, inner=inner)

        rows, plain = [], []
        for _ in range(chance.randint(*self.mix.links)):
            title, text, target = self._prose(chance, 2, 6), self._prose(chance, 0, 30), link()
            picture = f'<img src="https://img.{domain}/{_opaque(chance, 20)}.png" width="560" alt="">'
            rows.append(row(f'{picture}<p>{text}</p><a href="{target}" style="{styles[0]}">{title}</a>'))
            plain.append(f"{text}\n{title}: {target}")
        if sender % 2:  # Half of the templates hold characters outside ASCII.
            rows.append(row(footer := f"© Shop {sender} – you’re getting this because you subscribed"))
            plain.append(footer)
        spare = chance.randint(*self.mix.kilobytes) * 1000 - sum(map(len, [sheet, narrow, *rows, *plain]))
        while spare > 8_000:  # the headers take the rest
            rows.insert(chance.randrange(len(rows)), spacer := row("&nbsp;"))
            spare -= len(spacer) * 1.1
        html = (
            f"<!doctype html><html><head><style>{sheet}@media (max-width:600px){{{narrow}}}</style></head>"
            f'<body><div class="preheader" style="display:none">{self._prose(chance, 8, 15)}'
            f'{"&zwnj;&nbsp;" * 60}</div><table width="600" align="center">{"".join(rows)}</table>'
            f'<img src="{link()}" width="1" height="1"></body></html>'
        )
        headers = {
            "From": f"Shop {sender} <news@{domain}>",
            "Subject": self._prose(chance, 4, 9),
            "List-Unsubscribe": f"<{link()}>",
            "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
        }
        return headers, _alternatives("\n\n".join(plain), html)

    def _reply(self, _, number):
        """Makes a reply that quotes its whole thread: the "thread" mail in its block of twenty messages."""
        earlier = [each for each in range(number - number % 20, number) if self.kind(each) == "thread"]
        subject, plain, html, last = self._prose(self._random("thread", number // 20), 3, 7), "", "", None
        for each in [*earlier, number]:
            chance = self._random("reply", each)
            person = chance.randrange(150)
            said = [self._prose(chance, 10, 60) for _ in range(chance.randint(1, 4))]
            write = _as_outlook if person % 2 else _as_gmail
            plain, html = write(said, last, subject, plain, html)
            last = _person(person), f"{date_of(each):%a, %b %d, %Y at %H:%M}"
        headers = {"From": last[0], "Subject": f"Re: {subject}" if earlier else subject}
        if earlier:
            headers |= {"In-Reply-To": _id(earlier[-1]), "References": "\r\n ".join(map(_id, earlier))}
        return headers, _alternatives(plain, html)

    def _with_files(self, chance, _):
        if chance.random() < 0.7:
            pages = [textwrap.fill(self._prose(chance, 100, 400), 90) for _ in range(chance.randint(1, 4))]
            attached = file(pdf(*pages), "invoice.pdf", "application/pdf")
        else:
            noise, photo = Image.frombytes("RGB", (400, 300), chance.randbytes(360_000)), io.BytesIO()
            noise.resize((1200, 900)).save(photo, "JPEG")
            attached = file(photo.getvalue(), "photo.jpg", "image/jpeg")
        note = self._prose(chance, 10, 60)
        headers = {"From": _person(chance.randrange(150)), "Subject": self._prose(chance, 2, 6)}
        attached = attached.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        return headers, _multipart("mixed", _alternatives(note, f"<div>{note}</div>"), attached)


def _as_gmail(said, last, _, plain, html):
    own = '<div dir="ltr">' + "<div><br></div>".join(f"<div>{each}</div>" for each in said) + "</div>"
    if not last:
        return "\n\n".join(said), own
    line = f"On {last[1]} {last[0]} wrote:"
    return "\n\n".join([*said, line, textwrap.indent(plain, "> ", bool)]), (
        f'{own}<br><div class="gmail_quote"><div class="gmail_attr">{line.replace("<", "&lt;")}</div>'
        f'<blockquote class="gmail_quote" style="margin:0 0 0 .8ex;border-left:1px solid #ccc">{html}'
        "</blockquote></div>"
    )


def _as_outlook(said, last, subject, plain, html):
    span = '<p class="MsoNormal"><span style="font-size:11.0pt;font-family:Aptos">{}<o:p></o:p></span></p>'
    own = '<div class="WordSection1">' + span.format("&nbsp;").join(map(span.format, said)) + "</div>"
    if not last:
        return "\n\n".join(said), own
    fields = f"From: {last[0]}\nSent: {last[1]}\nTo: Me <me@example.org>\nSubject: Re: {subject}"
    block = fields.replace("<", "&lt;").replace("\n", "<br>")
    return "\n\n".join([*said, fields, plain]), f'{own}<hr><div id="divRplyFwdMsg">{block}</div>{html}'


def _trace(chance, number):
    """The 6 KB that servers put before a mail's own headers."""
    date = email.utils.format_datetime(date_of(number))
    yield "Delivered-To: me@example.org"
    for hop in range(4):
        yield f"Received: from mta{hop}.example by mx.example.org id {_opaque(chance, 40)};\r\n {date}"
    yield "Authentication-Results: mx.example.org; dkim=pass; spf=pass; dmarc=pass"
    for name in ("ARC-Seal", "ARC-Message-Signature", "DKIM-Signature", "DKIM-Signature", "X-Filter-Info"):
        yield f"{name}: v=1; a=rsa-sha256; b=" + "\r\n ".join(_opaque(chance, 70) for _ in range(14))


def _style(design):
    dark, light = f"#{design.randrange(2**24) & 0x7F7F7F:06x}", f"#{design.randrange(2**24) | 0xE0E0E0:06x}"
    return (
        f"font-family:{design.choice(FONTS)};font-size:{design.randint(12, 28)}px;color:{dark};"
        f"line-height:{design.randint(18, 36)}px;background-color:{light};mso-line-height-rule:exactly;"
        f"padding:{design.randrange(30)}px {design.randrange(30)}px;margin:0"
    )


def _alternatives(plain, html):
    head = "Content-Type: text/{}; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n"
    texts = {"plain": plain, "html": html}
    parts = (head.format(kind).encode() + quopri.encodestring(text.encode()) for kind, text in texts.items())
    return _multipart("alternative", *(each.replace(b"\n", b"\r\n") for each in parts))


def _multipart(kind, *parts):
    line = f"\r\n--=_{kind}".encode()
    body = b"".join(line + b"\r\n" + each for each in parts) + line + b"--\r\n"
    return f'Content-Type: multipart/{kind}; boundary="=_{kind}"\r\n'.encode() + body


def _opaque(chance, length):
    return base64.urlsafe_b64encode(chance.randbytes(length)).decode()[:length]


def _person(number):
    return f"Person {number} <person{number}@firm{number % 30}.example>"


def _id(number):
    return f"<{number}@mail.example>"
