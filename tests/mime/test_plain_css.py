"""Cutting plain CSS into pieces gives what tinycss2 reads from the whole."""

import random

import pytest

from mailmcp.mime.html import css, declarations, plain_css

NAMES = [
    "display",
    "COLOR",
    "font-family",
    "--a",
    "-webkit-opacity",
    "text-decoration",
    "background",
    "margin",
    "a",
]
VALUES = [
    "none",
    "#ffffff",
    "0 !important",
    "url(a;b)",
    "'x;}'",
    "rgb(1,2,3)",
    "block",
    "line-through",
    "12px 0",
]
SELECTORS = ["p", ".a td,.b>a", "a:hover", 'a[b="{"]', "--a:b", "a:", "li:not(.a)", "a,b:x", "a: !important"]
HEADS = ["@media screen", "@media (max-width:600px)", "@supports (a:b)", "@font-face"]
NOISE = [*";:{}()[]\"'\\/*@!, \n\f\0\xa0-", "/*", "*/", "/*;}*/", "url(", "<!--", "-->", "@import 'a';", "{}"]


def style(chance):
    return ";".join(f"{chance.choice(NAMES)}:{chance.choice(VALUES)}" for _ in range(chance.randrange(4)))


def rules(chance):
    return " ".join(f"{chance.choice(SELECTORS)}{{{style(chance)}}}" for _ in range(chance.randrange(3)))


def sheet(chance):
    return f"{rules(chance)}{chance.choice(HEADS)}{{{rules(chance)}}}{rules(chance)}"


def damaged(make, chance):
    text = make(chance)
    for _ in range(chance.randrange(4)):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(NOISE) + text[at:]
    return text


def test_a_style_reads_the_same_in_pieces(count=2_000):
    chance = random.Random(1)
    for text in (damaged(style, chance) for _ in range(count)):
        assert declarations.read_style(text) == declarations._parse(text), text


def test_a_sheet_reads_the_same_in_pieces(monkeypatch, count=600):
    chance = random.Random(1)
    sheets = [damaged(sheet, chance) for _ in range(count)]
    assert sum(bool(plain_css.split_rules(text)[0]) for text in sheets) > count / 3
    in_pieces = [css._sheet(text, css._Applies.YES) for text in sheets]
    monkeypatch.setattr(plain_css, "split_rules", lambda text: ([], text))
    for text, found in zip(sheets, in_pieces, strict=True):
        assert found == css._sheet(text, css._Applies.YES), text


@pytest.mark.parametrize("unit", ["/*", "/**/", "a{b:c}", ":", ": ", "(", "'", "@a{", ":/* ", " "])
def test_cutting_takes_no_quadratic_time(unit):
    text = "@media{" + unit * (400_000 // len(unit))
    assert plain_css.split_rules(text) == ([], text)
    assert plain_css.split_declarations(text[7:] + "\\") is None
