"""What the owner is shown of an outgoing mail's bytes."""

import io
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from selectolax.lexbor import LexborHTMLParser

from mailmcp.errors import Invalid
from mailmcp.mime.html.markdown_writer import MAX_INDENT
from mailmcp.mime.message.content import File
from mailmcp.mime.preview import markup, message, pages


def mail(html, text=None):
    made = EmailMessage()
    made["Subject"], made["To"] = "Grüße", "Ann <ann@example.org>"
    if text is None:
        made.set_content(html, "html", charset="latin-1")
    else:
        made.set_content(text)
        made.add_alternative(html, "html")
    return made


def preview(made):
    return message.preview(made.as_bytes(), "/picture/{}")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<a href="https://evil.example/?q=1">bank.example</a>', "bank.example <https://evil.example/?q=1>"),
        ('<a href="https://a.example/">https://a.example/</a>', "https://a.example/"),
        ('<a href="https://a.example/" title="pin 1234"></a>', '<https://a.example/> "pin 1234"'),
        ('<a href="https://bаnk.example/">x</a>', "x <https://bаnk.example/ (at xn--bnk-6cd.example)>"),
        ('<p style="display:none">unseen</p><p hidden>too</p>', "unseen\n\ntoo"),
        ('<ol start="2"><li>a<li value="9">b<li>c</ol>', "2. a\n9. b\n10. c"),
        ('<ol type="a"><li>x<li>y</ol>', "a. x\nb. y"),
        ("<table><tr><th>Seat<th>Price<tr><td>12A<td>€40</table>", "Seat | Price\n12A | €40"),
        ("<table><tr><th>Seat<th>Price<th>Tax<tr><td><td>5<td>1</table>", "Seat | Price | Tax\n | 5 | 1"),
        ("<table><tr><td><td>Welcome<td></table>", "Welcome"),
        ('<ol style="list-style:lower-roman" reversed><li>x<li>y</ol>', "ii. x\ni. y"),
        ('<section>1</section><main>2</main><b style="display:block">3</b>4', "1\n\n2\n3\n4"),
        ('<div style="white-space:pre-wrap">1\n2</div>', "1\n2"),
        ("Yes<blockquote>one<br>two</blockquote>", "Yes\n> one\n> two"),
        ('<img src="https://t.example/p.gif" alt="logo">', "[picture: logo]"),
    ],
)
def test_what_html_reads_as(html, text):
    rendered = markup.render(html, {})
    assert rendered.text == text
    shown = LexborHTMLParser(rendered.html).text()
    assert all(word.strip('<>"[]') in shown for word in text.split() if len(word) > 3)


def test_crossed_out_and_raised_text_keep_their_meaning():
    rendered = markup.render('<span style="text-decoration:line-through">$25</span> $19<sup>99</sup>', {})
    assert rendered.text == "~~$25~~ $19^99"
    assert rendered.html == "<span><s>$25</s></span> $19<sup>99</sup>"
    assert markup.render('$19<span style="vertical-align:super">99</span>', {}).html == "$19<sup>99</sup>"


def test_the_text_of_deep_quotes_grows_with_their_number():
    text = markup.render("<blockquote>x" * 500, {}).text
    assert text.count("x") == 500 and len(text) < 500 * (2 * MAX_INDENT + 2)


def test_a_preview_whose_text_is_cut_says_so():
    assert preview(mail("<b></b>" * 2000 + "<blockquote>x" * 600)).incomplete


def test_remote_pictures_are_listed_and_own_ones_shown():
    made = mail(
        '<img src="https://t.example/p.gif?id=7"><img src="cid:logo"><table background="http://b.example/1">'
        "<tr><td style=\"background:url('//c.example/2')\">Gemüse</table>"
    )
    made.add_related(b"x", "image", "png", cid="<logo>")
    made.add_related(b"y", "image", "png", cid="<unused>", filename="unused.png")
    seen = preview(made)
    assert seen.own.remote_pictures == ["https://t.example/p.gif?id=7", "http://b.example/1", "//c.example/2"]
    assert [each.attributes["src"] for each in LexborHTMLParser(seen.own.html).css("img")] == ["/picture/2"]
    assert [each.name for each in seen.files] == ["unused.png"]
    assert (seen.subject, "Gemüse" in seen.own.rendered) == ("Grüße", True)
    styled = message.styled_html(made.as_bytes(), "/picture/{}")
    assert 'src="/picture/2"' in styled and "t.example" not in styled


def test_words_that_only_the_plain_part_holds_are_shown():
    assert not preview(mail("<p>Pay <b>now</b></p>", "Pay **now**")).own.text_says_more
    assert preview(
        mail("<p>Pay now</p>", "Pay now\n\n[unused]: https://evil.example/1234")
    ).own.text_says_more


def test_an_attached_mail_of_many_parts_hides_no_file_after_it():
    inner = EmailMessage()
    inner.set_content("x")
    for _ in range(1100):
        inner.add_attachment(b"x", "application", "pdf")
    made = mail("<p>x</p>", "x")
    made.add_attachment(inner)
    made.add_attachment(b"secret", "text", "plain", filename="last.txt")
    seen = preview(made)
    assert (len(seen.files), seen.incomplete) == (2, False)
    assert message.file(made.as_bytes(), seen.files[1].part).data == b"secret"


TAGS = "div li ul table tr td p a b h1 dd pre section article form button svg math style textarea select nav"
PIECES = [
    *(f"<{tag}>" for tag in TAGS.split()),
    *(f"</{tag}>" for tag in TAGS.split()),
    '<div style="position:fixed" class="primary" id="x" onclick="x">',
    '<a href="https://evil.example">',
    '<bdi class="remark">',
    '<img src="https://evil.example/x">',
    "<!--",
    "words",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_no_markup_leaves_its_box_or_brings_a_style(pieces):
    html = markup.render("".join(pieces), {}).html
    page = LexborHTMLParser(f"<form><article><section>{html}</section><hr></article><button></button></form>")
    assert [node.tag for node in page.css("body > *, form > *, article > *")] == [
        "form", "article", "section", "hr", "button"
    ]  # fmt: skip
    for node in page.css("section *"):
        assert node.tag not in ("a", "img", "style", "form", "button", "svg", "section")
        assert node.attributes in ({}, {"class": "heading"}, {"class": "remark"})
    assert all(node.text() in ("https://evil.example", "picture") for node in page.css(".remark"))


def test_files_are_drawn_anew_or_refused():
    pdf, colours = io.BytesIO(), [Image.new("RGB", (20, 20), colour) for colour in ("red", "blue")]
    colours[0].save(pdf, "PDF", save_all=True, append_images=colours[1:])
    file = File("a", "", pdf.getvalue())
    assert pages.count_pages(file) == 2
    red, _, blue = Image.open(io.BytesIO(pages.draw_page(file, 2).data)).getpixel((99, 99))
    assert blue > 200 > red
    for data, number in [(b"<svg onload=x>", 1), (b"%PDF-1.4 broken", 1), (pdf.getvalue(), 3)]:
        with pytest.raises(Invalid, match="Download it"):
            pages.draw_page(File("a", "", data), number)
