"""Both parts of a mail say the words that were typed."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from mailmcp.mime.compose.body import text_and_html


def parts(body, format="markdown", signature="", quoted=""):
    text, html = text_and_html(body, format, signature, quoted, "")
    return text, html and LexborHTMLParser(html)


def seen(page):
    """The words that a browser shows, with the numbers that it draws."""
    for numbered in page.css("ol"):
        items = [child for child in numbered.iter() if child.tag == "li"]
        for number, item in enumerate(items, int(numbered.attributes.get("start") or 1)):
            item.insert_before(f"{number}. ")
    for block in page.css("p, div, li, td, th, br, pre, h1, h2, h3, h4, h5, h6"):
        block.insert_before(" ")
        block.insert_after(" ")
    return page.body.text().split()


AS_TYPED = [
    "40*30*20 cm",
    "2**8 and 3**4",
    "(a+b)*(c+d)*e",
    "长*宽*高",
    "src/**/a/**/*.py",
    "f(*args, **kwargs)",
    "__init__.py and __main__",
    "snake_case_name",
    "_old_.txt",
    r"\\files\team\_old",
    r"C:\My Files\_old",
    r"D:\*.txt",
    r"^\d+\.\d+$",
    "ends in\\",
    "it`s Ann`s",
    "AT&amp;T &copy; &#65;",
    "Ann <ann@example.org> <b>x</b>",
    "<https://example.org/a%20b>",
    "[Ref](below) [1]",
    "~5 to ~10",
    "(*) required (*)",
    'use "*" or "*"',
    "<!-- note -->",
]
LINES = [
    "2. Agreed\n5. Rejected\n9. Agreed",
    "1. one\n1. one again",
    "1) one\n2) two",
    "1. one\n2. two",
    "007. Bond",
    "1984. That was the year\n\n1985. And the next",
    "+ 20% VAT",
    "# of guests: 5",
    ">5 kg costs more\n>= 10 kg is refused",
    "-",
    "[terms]: https://example.org/terms",
    ">" * 30 + " deep",
    "    indented \\* code",
]


@pytest.mark.parametrize("typed", AS_TYPED + LINES)
def test_ordinary_text_is_not_taken_for_markup(typed):
    text, page = parts(typed)
    assert (text, seen(page)) == (typed, typed.split())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [(r"40\*30", "40*30"), (r"\*a\* \<b\> \$5", "*a* <b> $5"), (r"1\. no list", "1. no list")],
)
def test_an_escape_leaves_no_backslash_in_either_part(typed, meant):
    text, page = parts(typed)
    assert (text, seen(page)) == (meant, meant.split())


def test_code_keeps_its_backslashes_in_both_parts():
    typed = "`a\\*b`\n\n```sh\nrm \\*\n```"
    text, page = parts(typed)
    assert (text, seen(page)) == (typed, ["a\\*b", "sh", "rm", "\\*"])


def test_markup_still_works():
    _, page = parts(
        "**Bold**, *it*, _it_ (~~no~~) **Ann**'s 这是**重要**的 "
        "[**a**](https://example.org/a\\_b)\n\n- x\n\n1. y"
    )
    assert [each.text() for each in page.css("strong")] == ["Bold", "Ann", "重要", "a"]
    assert [len(page.css(tag)) for tag in ("em", "s", "ul > li", "ol > li")] == [2, 1, 1, 1]
    assert page.css_first("a").attributes["href"] == "https://example.org/a_b"


def test_a_table_row_keeps_its_extra_cell():
    _, page = parts("> | a | b |\n> |---|---|\n> | 1 | 2 | *3* |\n> | 4 \\| 5 |")
    assert [cell.text() for cell in page.css("td")] == ["1", "2", "3", "4 | 5", ""]


word = st.sampled_from([*AS_TYPED, "plain", "שלום", "3.", "9)"]).map(lambda typed: (typed, typed))
marked = st.tuples(st.sampled_from(["*", "**", "_", "~~", "`"]), st.sampled_from(["a", "two words"]))
escaped = st.sampled_from("*#[|<").map(lambda mark: (f"4\\{mark}2", f"4{mark}2"))
phrase = st.lists(word | escaped | marked.map(lambda m: (m[0] + m[1] + m[0], m[1])), min_size=1, max_size=2)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["", "", "1. ", "2. ", "7) ", "+ "]), phrase), min_size=1, max_size=5)
)
def test_both_parts_say_the_words_typed(lines):
    def joined(which):
        return "\n\n".join(start + " ".join(each[which] for each in words) for start, words in lines)

    text, page = parts(joined(0))

    assert seen(page) == joined(1).split()
    assert text == re.sub(r"4\\(.)2", r"4\g<1>2", joined(0))


pieces = [
    *"*_`~\\|#>-+[]()<>&;:!\"'. \n",
    "\n\n",
    "\n|-|-|\n",
    "```",
    "1",
    "2.",
    "    ",
    "](https://x",
    "ab",
    "c",
]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join))
def test_no_markup_makes_a_letter_or_a_digit_vanish(typed):
    text, page = parts(typed)
    targets = "".join(re.sub("%..", "", link.attributes["href"]) for link in page.css("a"))
    shown = "".join(seen(page))

    assert text.replace("\\", "") == typed.rstrip().replace("\\", "")
    for letter in "abc12x":
        assert shown.count(letter) <= typed.count(letter) <= (shown + targets).count(letter)


def test_the_text_format_goes_as_typed_with_no_html():
    assert parts("**a** \\*\n  1. b", "text", "Me") == ("**a** \\*\n  1. b\n\n-- \nMe", None)


@pytest.mark.parametrize("format", ["markdown", "text"])
def test_each_paragraph_says_which_way_it_runs(format):
    _, page = parts("iPhone הוא טלפון טוב\n\nThanks, דנה and all", format, quoted="> مرحبا")
    ways = {each.text().strip(): each.attributes["dir"] for each in page.css("[dir]")}
    assert ways == {"iPhone הוא טלפון טוב": "rtl", "Thanks, דנה and all": "ltr", "مرحبا": "rtl"}
