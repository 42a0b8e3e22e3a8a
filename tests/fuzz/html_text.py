"""Fuzzes HTML to text. Not part of the test run; it needs `pip install atheris`.

python -m tests.fuzz.html_text -max_total_time=120 -timeout=5 -max_len=2000 [CORPUS_FOLDER]
"""

import sys

import atheris

with atheris.instrument_imports(include=["mailmcp"]):
    from mailmcp.mime.html.to_markdown import read_html
    from mailmcp.mime.safety.invisible_characters import clean

TAGS = (
    "a b s p div br hr h1 pre ul ol li blockquote table tr td th caption style svg font body select template"
)
# A byte above 127 stands for one of these, so that random input is mostly markup.
WORDS = [f"<{end}{tag}>" for tag in TAGS.split() for end in ("", "/")] + [
    *(
        "<a href=http://x.org>",
        "<td colspan=",
        "<ol start=",
        "<img alt=",
        "<font color=",
        " width=",
        " class=a",
    ),
    *(
        "<p style='",
        "'>",
        " hidden",
        "<table role=none>",
        "<body bgcolor=",
        "<!--",
        "-->",
        "&zwj;",
        "&#x202e;",
    ),
    *(
        "display:none",
        "color:",
        "background:",
        "font-size:",
        "font:",
        "opacity:",
        "margin:",
        "white-space:pre",
    ),
    *(
        "rgb(",
        "hsl(",
        "var(--a",
        "--a:",
        "!important",
        "1e99",
        "50%",
        "px",
        "em",
        "#fff",
        "@media ",
        ".a",
        ":not(",
    ),
    *(
        "{color:red}",
        "(max-width:",
        "overflow:hidden;height:",
        "\u200d",
        "\ufe0f",
        "²",
        "क",
        "\ud800",
        "\xa0",
    ),
]
# Enough roots to send a document through the rewriting that long ones get.
REWRITTEN = "<html>" * 21


def check(data):
    source = "".join(chr(byte) if byte < 128 else WORDS[byte % len(WORDS)] for byte in data)
    for document in (source, REWRITTEN + source):
        text = read_html(document).text
        assert clean(text) == text
        assert len(text) <= 100 * len(document)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
