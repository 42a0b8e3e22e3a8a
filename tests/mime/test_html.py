import pytest

from mailmcp.mime.html.to_markdown import read_html
from mailmcp.mime.html.visible import visible_html
from mailmcp.mime.message.reader import body_html
from tests.mails import html, multipart, part

# A long document is rewritten before it is parsed, and must read the same.
PADDING = "<!---->" * 5_000


@pytest.fixture(params=["", PADDING], ids=["short", "long"])
def text_of(request):
    return lambda source: read_html(source + request.param).text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "<h2>News</h2><p>One\n <b>two</b>&nbsp;&amp; 1 < 2<p>a<br>b<br><br><br>c",
            "## News\n\nOne two & 1 < 2\n\na\nb\n\nc",
        ),
        ("<ol start=3><li>a<ul><li>b<li><p>c</ul><li>d</ol>e", "3. a\n  - b\n\n  - c\n\n4. d\n\ne"),
        (
            "a<blockquote><p>b<blockquote>c</blockquote></blockquote>d",
            "a\n\n> b\n>\n>> c\n\nd",
        ),
        ("<pre>if a:\n    b\n\nc</pre>d", "if a:\n    b\n\nc\nd"),
        ("$19<sup>99</sup> by the 1<sup>st</sup>", "$19^99 by the 1st"),
        ("Seat<span style=display:block>12</span><b style=display:block>4</b>", "Seat\n12\n4"),
        (
            "<table><tr><th>Day<th>Time<tr><td rowspan=2>Mon<td>9<tr><td>10<tr><td>Tue<td>8</table>",
            "|Day|Time|\n|-|-|\n|Mon|9|\n||10|\n|Tue|8|",
        ),
        (
            "<a "
            "href='https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2Fx.org%2Fa&data=1'>a</a>",
            "[a](https://x.org/a)",
        ),
        ("<ol type=a><li>x<ol type=I start=4><li>y</ol><li value=27>z</ol>", "a. x\n  IV. y\naa. z"),
        ("<ol style='list-style:upper-latin inside'><li>x<li type=i>y</ol>", "A. x\nii. y"),
        ("<style>ol {list-style-type:lower-roman}</style><ol start=1994><li>x</ol>", "mcmxciv. x"),
        ("<ol reversed><li>x<li>y</ol><ol start=0><li>z</ol>", "2. x\n1. y\n\n0. z"),
        ("Now <s>$20</s> $10", "Now ~~$20~~ $10"),
        ("<span style='text-decoration:red line-through'>$20</span> $10", "~~$20~~ $10"),
        ("<del><div>Desk</div><div>Lamp</div></del>Chair", "~~Desk~~\n~~Lamp~~\nChair"),
        ("10<sup>-3</sup>", "10^-3"),
        ("<div style=display:flex><span>Qty 1</span><span>20.00</span></div>", "Qty 1 20.00"),
        ("<title>t</title><style>p{}</style><script>s</script><!-- c -->a<template>u</template>", "a"),
        (
            "See<a href='https://x.org/a (b)'> the [page] </a>now",
            "See [the (page)](https://x.org/a%20%28b%29) now",
        ),
        ("<a href=https://x.org/>x.org</a> <a href=mailto:a@x.org>a@x.org</a>", "x.org a@x.org"),
        ("<a href='https://x.org/?utm_source=m&id=1&utm_term=t'>a</a>", "[a](https://x.org/?id=1)"),
        ("<a href=https://x.org/a>One</a> <a href=https://x.org/a>Again</a>", "[One](https://x.org/a) Again"),
        ("<a href=javascript:go()>a</a> <a href=#top>b</a> <a href=data:,x>c</a>", "a b c"),
        ("<a href=https://x.org/a><div>One</div><div>Two</div></a>", "One\nTwo <https://x.org/a>"),
        ("<a href=https://x.org/a><img alt=Confirm src=b.png></a>", "[Confirm](https://x.org/a)"),
        ("<b> </b> <a href=https://x.org/a><br>Open</a>", "[Open](https://x.org/a)"),
        ("<a href=https://x.org/a><img src=button.png></a>", "[image](https://x.org/a)"),
        (
            "<img alt='Sales chart' src=a><img alt=Open width=1 height=1 src=b><img alt=cid:a.png@01D2>",
            "[image: Sales chart]",
        ),
    ],
)
def test_html_becomes_compact_markdown(text_of, source, text):
    assert text_of(source) == text


def test_a_data_table_is_kept_inside_a_layout_that_is_not(text_of):
    rows = "<tr><th>Item<th><th>Price<tr><td>A|B<td><td>5<tr><td colspan=2>Sum<td>5"
    data = f"<table><caption>Order</caption>{rows}</table>"
    text = text_of(f"<table><tr><td>&nbsp;<td><p>Thanks</p>{data}<td></tr><tr><td>Bye</table>")
    assert text == "Thanks\n\nOrder\n\n|Item|Price|\n|-|-|\n|A\\|B|5|\n|Sum|5|\n\nBye"


def test_cells_that_stand_side_by_side_in_a_layout_share_a_line(text_of):
    rows = "<tr><td>Total<td>5.00<tr><td>•<td>Point<tr><td>One<br>Two<td>Three"
    assert text_of(f"<table role=presentation>{rows}</table>") == "Total | 5.00\n• Point\nOne\nTwo\nThree"


@pytest.mark.parametrize(
    "style",
    [
        *(
            "display:none",
            "DISPLAY : None !important; display:block",
            "displ\\61y:/**/none",
            "visibility:hidden",
        ),
        *("opacity:0", "opacity:.01", "font-size:0", "font-size:1px", "font-size:.05em", "font:0/0 a"),
        *("color:#fff", "color:white", "color:rgb(254 254 254)", "color:hsl(0,0%,100%)", "color:transparent"),
        *("color:rgba(0,0,0,0)", "color:#123;background:#112233", "background-color:black"),
        *(
            "position:absolute;left:-9999px",
            "text-indent:-100em",
            "margin:0 0 0 -9999px",
            "transform:scale(0)",
        ),
        *(
            "max-height:0;overflow:hidden",
            "width:1px;overflow:hidden",
            "clip:rect(0,0,0,0)",
            "clip-path:inset(100%)",
        ),
        "--a:none;display:var(--a)",
        *("font-size:calc(16px * (1 - 1))", "font-size:min(0px,1em)", "opacity:.08", "zoom:1%"),
        *("-webkit-clip-path:inset(100%)", "clip-path:inset(9999px)", "-webkit-transform:scale(0)"),
        *("transform:scale(0);-webkit-transform:none", "filter:alpha(opacity=0)", "filter:blur(99px)"),
        *("text-indent:100%;overflow:hidden", "margin-inline-start:-9999px", "margin-left:9999px"),
        *("block-size:0;overflow:hidden", "height:2px;overflow:hidden", "display:table-column"),
        *("color:oklch(1 0 0)", "color:lab(50 40 40 / 0)", "color:var(--x,rgb(255,255,255))"),
        *("color:oklch(.628 .258 29.23);background:red", "color:lab(54.29 80.8 69.89);background:red"),
        *("background:linear-gradient(#000,black)", "background:rgba(0,0,0,.5);color:gray", "color:field"),
        *("opacity:.15;color:#ccc", "font-size:0cqw", "--A:#fff;--a:#000;color:var(--A)"),
        *("letter-spacing:-1em", "transform:translateX(-100vw)"),
        *("transform:none;clip-path:inset(100%)", "filter:none;clip:rect(0,auto,0,auto)", "scale:1 0"),
        *("clip-path:inset(0 0 100% 0)", "clip-path:polygon(0 0,0 0,0 0)", "transform:matrix(0,0,0,0,0,0)"),
        # A value that a browser ignores undoes nothing.
        *("display:none;display:x", "display:none;display:block !x", "opacity:0;opacity:1px"),
        *("font-size:0;font-size:big", "font-size:0;font:16px", "font-size:0;font-size:calc(x)"),
        *("font-size:0;font-size:16", "color:#fff;color:rgb(x)", "background:#000;background:x"),
        *("visibility:hidden;visibility:x", "transform:scale(0);transform:scale(1px)"),
        *(
            "font:16px a;font-size:0",
            "font-size:16px;font:0px a",
            "overflow:visible;overflow-y:hidden;height:0",
        ),
        *("font-family:'/*';display:none", "font-family:'a;display:block';display:none", "color:ffffff"),
    ],
)
def test_text_hidden_by_a_style_is_dropped(text_of, style):
    source = f'<p>Seen</p><div style="{style}">Secret <b>words</b></div>'
    assert text_of(source) == "Seen" and "Secret" not in visible_html(source)


@pytest.mark.parametrize(
    "source",
    [
        "<p hidden>Secret",
        "<p popover>Secret",
        "<progress>Secret</progress>",
        "<svg><text display=none>Secret</text></svg>",
        "<div style=opacity:.2><p style=opacity:.2>Secret",
        "<style>:is(.g, .h){display:none}</style><p class=h>Secret",
        "<style>.h:not(:hover){display:none}</style><p class=h>Secret",
        "<style>.\\31 0{display:none}</style><p class=10>Secret",
        "<style>p:nth-child(2n + 3){display:none}</style><p>Secret",
        "<font color=FFFFFF>Secret</font>",
        "<font color=ffffffff>Secret</font>",
        "<table bgcolor=zz><tr><td>Secret</table>",
        "<mark style=color:yellow>Secret</mark>",
        "<style>[data-a]{display:none}</style><p data-a>Secret",
        "<table bgcolor=navy><tr><td><font color=#000080>Secret</font></table>",
        "<style>.a, .b {display:none}</style><p class='x b'>Secret",
        "<style><!-- #a {font-size:0} --></style><p id=a>Secret",
        "<style>div > p b {color:#fff}</style><div><p><i><b>Secret</b></i></div>",
        "<p>Secret</p><style>p + p {display:none}</style>",
        "<style>p:nth-child(n+2) {display:none}</style><p>Secret",
        "<style>@media screen {p.a {display:none} .a {display:block}}</style><p class=a>Secret",
        "<style>.a {display:none !important}</style><p class=a style=display:block>Secret",
        '<style>a{content:"/*"} .h{display:none}</style><p class=h>Secret',
        '<style>a{content:"}"} .h{content:"}";display:none}</style><p class=h>Secret',
        "<style>.h{display:none}</style><p class=h style=display:x>Secret",
        "<style>.h{display:none} .h, p:x{display:block}</style><p class=h>Secret",
        "<style>.h{display:none} @media x{.h{display:block}}</style><p class=h>Secret",
        "<style>.h{display:none} @supports (x:y){.h{display:block}}</style><p class=h>Secret",
        "<style>.h{display:none}</style><style type=x>.h{display:block}</style><p class=h>Secret",
        "<style>div{color:red; .h{display:none}}</style><div><p class=h>Secret",
        "<div style=font-size:0><p style=font-size:x>Secret",
        "<style>a, \\d800 {color:red} .h{display:none}</style><p class=h>Secret",
        "<div style=display:none><a style=display:block href=https://x.org>Secret</a><img alt=Secret>",
    ],
)
def test_text_hidden_by_markup_or_a_style_sheet_is_dropped(text_of, source):
    assert text_of(f"<p>Seen</p>{source}") == "Seen"
    assert "Secret" not in visible_html(f"<p>Seen</p>{source}")


@pytest.mark.parametrize(
    "source",
    [
        "<div style=font-size:0><div style=font-size:14px>Seen</div></div>",
        "<div style=visibility:hidden><p style=visibility:visible>Seen</div>",
        "<table bgcolor=#003366><tr><td style=color:#fff>Seen</table>",
        "<div style='background:url(a.png);color:#fff'>Seen</div>",
        "<div style='background:linear-gradient(red,blue);color:#fff'>Seen</div>",
        "<div style=font-size:0><p style='font:bold 14px/1.2 Arial, serif'>Seen",
        "<div style=font-size:0><p style=font-size:14>Seen",
        "<div style=font-size:0><p style='font-size:clamp(1rem, 2vw, 2rem)'>Seen",
        "<style>.a{display:none} @media only screen and (min-width:40em){.a,b>i{display:block}}</style>"
        "<p class=a>Seen",
        "<p style=\"font-family:'a;display:none;'\">Seen",
        "<p style='background:000099;color:#fff;clip-path:inset(50% 0 0);transform:scale(.5)'>Seen",
        "<div style=color:white><p style=color:windowtext>Seen",
        "<body bgcolor=black text=white>Seen",
        "<div style='width:calc(480px - 100%);min-width:50%;overflow:hidden'>Seen",
        "<table><tr><td style=height:1px;overflow:hidden>Seen</table>",
        "<p style='color:oklch(.98 .2 20);zoom:1;letter-spacing:-1px;transform:translate(-100%)'>Seen",
        "<div style=font-size:0><p style=font-size:14px;letter-spacing:-.3em>Seen",
        "<style>.b {background:#06c}</style><p class=b style=color:white>Seen",
        "<style>@media (max-width:480px) {.a {display:none}}</style><p class=a>Seen",
        "<style>@media print {p {display:none}} p:hover {opacity:0} p::after {display:none}</style><p>Seen",
        "<style>@media (prefers-color-scheme:dark) {p {color:#fff}}</style><p>Seen",
        "<style>.a {display:none} !!{color:red}</style><p class=a style=display:block>Seen",
        "<p style='height:0;color:#999;opacity:.5;margin-left:-4px;mso-hide:all'>Seen",
    ],
)
def test_text_that_only_looks_hidden_is_kept(text_of, source):
    assert text_of(source) == "Seen"
    assert "Seen" in visible_html(source)


@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
def test_visible_html_keeps_tables_links_pictures_and_the_colours_of_the_style_sheet(padding):
    source = (
        "<title>t</title><style>td{background:#06c}</style><!-- c --><table border=1><tr>"
        "<td style=color:#fff title=Secret>1 &lt; 2\u200b"
        "<a href='https://x.org/?a&b'><img src=cid:a alt=Seat>"
        "</a><img src=t.gif width=1 alt=Secret></table>"
    )
    assert visible_html(source + padding) == (
        '<div><table border="1"><tbody><tr><td style="background-color:#06c;color:#fff">1 &lt; 2'
        '<a href="https://x.org/?a&amp;b"><img src="cid:a" alt="Seat"></a></td></tr></tbody></table></div>'
    )


def test_the_html_of_a_body_has_every_part_that_is_shown():
    raw = multipart(multipart(part("Plain"), html("<b>Rich</b>"), kind="alternative"), part("<Footer>"))
    assert body_html(raw) == '<div><b>Rich</b></div><div style="white-space:pre-wrap">&lt;Footer&gt;</div>'
    assert body_html(part("Plain")) == ""


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('$18<span style="vertical-align:super">50</span>', "$18^50"),
        ("<style>.c {vertical-align:top;font-size:12px}</style><b>$18</b><b class=c>50</b>", "$18^50"),
        ('$18<span style="vertical-align:.5em">50</span>', "$18^50"),
        ('$18<span style="position:relative;top:-6px">50</span>', "$18^50"),
        ('$18<span style="position:relative;bottom:6px">50</span>', "$18^50"),
        ('$18<span style="vertical-align:baseline">50</span>', "$1850"),
        ('Sale <span style="vertical-align:top">2026</span>', "Sale 2026"),
    ],
)
def test_digits_that_a_style_raises_stay_apart(source, text):
    assert read_html(source).text == text
