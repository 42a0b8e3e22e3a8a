"""Documents read as a person sees them. `tests/documents/run` is the long comparison."""

import io
import re
import struct
from random import Random
from zipfile import ZipFile

import pytest

from mailmcp.mime.documents import looks
from mailmcp.mime.documents.document import PAGES_AT_ONCE
from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.documents.sheets import formatted
from mailmcp.mime.message.content import File
from tests.compound_files import doc, xls
from tests.documents import PICTURE, archive, docx, drawn_pdf, odf, paragraph, pdf, pptx, samples
from tests.documents.compare import misplaced


def read(data, first_scan=0, portion=0):
    return read_document(File("file", "", data), first_scan, portion)


def codes(document):
    return [warning.code for warning in document.warnings]


def at(x, y, text, size=10, before=""):
    return f"q {before} BT /F {size} Tf {x} {y} Td ({text}) Tj ET Q "


def page_text(content, annotations="", **options):
    return read(drawn_pdf(content, annotations, **options)).text.partition("\n")[2]


def table(rows, lefts):
    return "".join(
        at(x, 800 - 14 * number, cell)
        for number, row in enumerate(rows)
        for x, cell in zip(lefts, row, strict=True)
        if cell
    )


@pytest.mark.parametrize("amounts", [["250.00", ""], ["", "250.00"]])
def test_an_amount_in_a_pdf_stays_under_its_heading(amounts):
    rows = [["Date", "Details", "Paid out", "Paid in"], ["3 May", "Transfer", *amounts]]
    assert misplaced(rows, page_text(table(rows, [50, 100, 200, 260]))) == []


def test_full_cells_in_a_pdf_stay_apart():
    rows = [["Date", "Details", "Qty"], ["3 May", "Table lamp 40", "2"]]
    text = page_text(table(rows, [50, 80, 145]))
    assert misplaced(rows, text) == [] and re.search("3 May  +Table lamp 40  +2", text)


def test_a_table_that_was_drawn_column_by_column_reads_row_by_row():
    content = at(50, 800, "Rent") + at(50, 786, "Power") + at(200, 800, "900") + at(200, 786, "80")
    assert [line.split() for line in page_text(content).split("\n")] == [["Rent", "900"], ["Power", "80"]]


def test_columns_of_prose_read_one_after_the_other():
    lines = [f"this is line number {number} of it" for number in range(10)]
    content = "".join(at(50 + 200 * (n // 5), 800 - 12 * (n % 5), line) for n, line in enumerate(lines))
    assert page_text(content).split() == " ".join(lines).split()


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (at(50, 800, "500") + at(70, 800, "350") + "50 803 17 0.6 re f", "~~500~~ 350"),
        (at(50, 800, "500") + "50 798 17 0.6 re f", "500"),
        (at(50, 800, "Total") + at(50.3, 800, "Total"), "Total"),
        (at(50, 800, "$19") + at(67, 804, "99", 6), "$19^99"),
        ("0 0 .4 rg 40 790 90 24 re f " + at(50, 800, "Heading", before="1 g"), "Heading"),
        ("BT /F 10 Tf 0 1 -1 0 50 400 Tm (Turned on its side) Tj ET", "Turned on its side"),
    ],
    ids=["struck", "underlined", "printed twice", "raised", "white on blue", "turned"],
)
def test_what_the_look_of_a_pdf_means_is_kept(content, text):
    document = read(drawn_pdf(content))
    assert (document.text, codes(document)) == (f"[Page 1]\n{text}", [])


def test_a_printed_tick_is_read_and_a_chart_is_marked():
    boxes = "50 800 9 9 re S 50 780 9 9 re S 52 802 5 5 re f " + at(63, 800, "Fish") + at(63, 780, "Vegan")
    text = page_text(boxes + "1 0 0 rg 50 600 20 60 re f")
    assert text.split() == ["[x]", "Fish", "[", "]", "Vegan", "[drawing]"]


@pytest.mark.parametrize(
    "unseen",
    [
        at(50, 700, "secret", before="1 g"),
        at(50, 700, "secret", before=".96 g"),
        at(50, 800, "secret", before="1 g"),
        at(50, 700, "secret", 1),
        at(50, 700, "secret", before="3 Tr"),
        at(50, 700, "secret") + "1 g 40 690 90 30 re f",
        at(50, 700, "secret", before="0 0 9 9 re W n"),
        at(900, 700, "secret"),
    ],
    ids=["white", "nearly white", "across text", "tiny", "invisible", "covered", "clipped", "off the page"],
)
def test_unseen_text_in_a_pdf_is_left_out_and_reported(unseen):
    document = read(drawn_pdf(unseen + " 0 g " + at(50, 800, "Seen by all")))
    assert (document.text, codes(document)) == ("[Page 1]\nSeen by all", ["hidden_text"])


@pytest.mark.parametrize("state", ["/AS/{}", "/V/{}"])
def test_a_tick_in_a_pdf_form_is_read(state):
    fields = "".join(
        f"<</Subtype/Widget/FT/Btn/T({y})/F 4/Rect[50 {y - 1} 60 {y + 9}]{state.format(value)}>>"
        for y, value in ((800, "Off"), (785, "Yes"))
    )
    text = page_text(at(64, 800, "Fish") + at(64, 785, "Vegan"), fields, form=True)
    assert " ".join(text.split()) == "[ ] Fish [x] Vegan"


def test_the_links_and_comments_of_a_pdf_are_read():
    place = "/Rect[48 795 100 812]"
    notes = f"<</Subtype/Link{place}/A<</S/URI/URI(https://pay.example.com/88)>>>>"
    notes += f"<</Subtype/Text{place}/T(Bo)/Contents(Too high)>><</Subtype/Text{place}/F 2/Contents(secret)>>"
    assert page_text(at(50, 800, "Pay online"), notes) == (
        "Pay online\n[Pay online](https://pay.example.com/88)\n[comment: Bo: Too high]"
    )


def test_right_to_left_text_in_a_pdf_comes_in_the_order_of_reading():
    # Drawn from the left: the last word, a number, then the first word, each with its last letter first.
    letters = {"a": "ש", "b": "ל", "c": "ם", "d": "ע", "e": "ד"}
    assert page_text(at(50, 800, "ed 250 cba"), letters=letters) == "שלם 250 עד"


@pytest.mark.parametrize(("mode", "remark"), [("", ""), ("3 Tr", "; its text is a scanner's reading")])
def test_a_scan_is_shown_however_much_text_is_on_it(mode, remark):
    document = read(drawn_pdf(f"q {PICTURE} Q " + at(320, 30, "certified copy " * 8, 4, mode)))
    assert document.text.startswith(f"[Page 1, a scan, given as an image{remark}]\ncertified copy")
    assert [picture.page for picture in document.pictures] == [1]


def test_a_long_pdf_comes_in_portions_of_pages():
    data = pdf(*[None] * PAGES_AT_ONCE, "Last")
    first, rest = read(data, None), read(data, None, 1)
    assert (first.scans, first.continues) == (PAGES_AT_ONCE, True)
    assert (rest.text, rest.continues) == (f"[Page {PAGES_AT_ONCE + 1}]\nLast", False)


@pytest.mark.parametrize(
    "kind", [samples.contract, samples.offer, samples.redline, samples.slides, samples.sheet]
)
def test_office_files_hold_what_is_seen_and_nothing_else(kind):
    sample, twin = kind(Random(1), False), kind(Random(1), True)
    document = read(sample.data)
    assert [phrase for phrase in sample.phrases if not re.search(phrase, document.text)] == []
    assert [word for word in sample.unseen if word in document.text] == []
    assert ("hidden_text" in codes(document)) == bool(sample.unseen)
    assert misplaced(sample.table or [[]], document.text) == []
    assert document.text != read(twin.data).text


def test_clauses_have_their_numbers():
    labels = [line.split()[0] for line in read(samples.contract(Random(1), False).data).text.split("\n")[:11]]
    assert labels == ["2.", "2.1", "2.2", "(a)", "(b)", "3.", "3.1", "(a)", "3.2", "1.", "2."]


def test_tracked_changes_are_marked_and_explained():
    document = read(samples.redline(Random(1), False).data)
    assert document.text.startswith("The deposit is [-1137-]{+3000+} euros.")
    assert codes(document) == ["tracked_changes"]


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def field(data):
    return f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


WHITE = '<w:color w:val="FFFFFF"/>'
MATHS = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'


@pytest.mark.parametrize(
    ("inside", "text"),
    [
        (run("5", "<w:strike/>") + run("00", "<w:strike/>") + run(" 350"), "~~500~~ 350"),
        ('<w:pPr><w:shd w:fill="112244"/></w:pPr>' + run("Heading", WHITE), "Heading"),
        (field("<w:checkBox><w:checked/></w:checkBox>") + field("<w:checkBox/>"), "[x][ ]"),
        (
            field(
                '<w:ddList><w:result w:val="1"/><w:listEntry w:val="A"/><w:listEntry w:val="B"/></w:ddList>'
            ),
            "B",
        ),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "[x]"),
        (f"<m:f {MATHS}><m:num>{run(1)}</m:num><m:den>{run(2)}</m:den></m:f>", "(1)/(2)"),
    ],
)
def test_what_the_look_of_a_word_file_means_is_kept(inside, text):
    document = read(docx(f"<w:p>{inside}</w:p>"))
    assert (document.text, codes(document)) == (text, [])


VANISH = "<w:vanish/>"
BOX = f"<w:txbxContent>{paragraph('secret')}</w:txbxContent>"


def in_run(inside, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr>{inside}</w:r>"


def link_field(address, words, properties=""):
    begin, separate, end = (f'<w:fldChar w:fldCharType="{kind}"/>' for kind in ("begin", "separate", "end"))
    code = f'{begin}<w:instrText>HYPERLINK "{address}"</w:instrText>{separate}'
    return in_run(code, properties) + words + in_run(end, properties)


@pytest.mark.parametrize(
    "unseen",
    [
        link_field("secret", "", VANISH),
        link_field("secret", run("here", VANISH)),
        f'<w:hyperlink r:id="r0">{run("here", WHITE)}</w:hyperlink>',
        field('<w:ddList><w:listEntry w:val="secret"/></w:ddList>').replace(
            "<w:r>", f"<w:r><w:rPr>{VANISH}</w:rPr>"
        ),
        in_run(f"<w:pict>{BOX}</w:pict>", VANISH),
        in_run('<w:pict><w:textpath string="secret"/></w:pict>', VANISH),
        in_run(f'<w:pict><w:shape style="visibility:hidden">{BOX}</w:shape></w:pict>'),
        in_run(f'<w:drawing><w:inline><w:docPr hidden="1"/>{BOX}</w:inline></w:drawing>'),
    ],
    ids=["field", "field's words", "white link", "choice", "box", "watermark", "shape", "drawing"],
)
def test_what_is_hidden_in_a_word_file_takes_its_links_and_boxes_with_it(unseen):
    document = read(docx(f"<w:p>{link_field('https://x.example/', run('Seen'))}{unseen}</w:p>"))
    assert (document.text, codes(document)) == ("Seen <https://x.example/>", ["hidden_text"])


@pytest.mark.parametrize(
    "unseen",
    [
        '<text:p text:style-name="Unseen"><office:annotation><text:p>x</text:p></office:annotation></text:p>',
        '<text:p text:style-name="Unseen"><draw:control draw:control="c"/></text:p>',
        '<text:p text:style-name="Unseen"><draw:frame><draw:text-box><text:p>x</text:p></draw:text-box>'
        "</draw:frame></text:p>",
        '<text:p text:style-name="White"><text:a text:href="secret">x</text:a></text:p>',
        '<text:p><text:hidden-paragraph text:is-hidden="true"/>x</text:p>',
    ],
    ids=["comment", "control", "box", "white link", "paragraph"],
)
def test_what_is_hidden_in_an_open_document_takes_its_links_and_boxes_with_it(unseen):
    form = '<office:forms><office:form><text:x text:id="c" text:label="x"/></office:form></office:forms>'
    document = read(odf("text", f"{form}<text:p>Seen</text:p>{unseen}", styles=ODF_STYLES))
    assert (document.text, codes(document)) == ("Seen", ["hidden_text"])


def test_white_text_on_something_unknown_is_given_with_a_warning():
    word = docx(f'<w:p><w:pPr><w:shd w:val="pct5"/></w:pPr>{run("Heading", WHITE)}</w:p>')
    cell = '<table:table-cell table:style-name="White"><text:p>Heading</text:p></table:table-cell>'
    rows = f"<table:table-row>{cell}</table:table-row><table:conditional-formats/>"
    sheet = odf("spreadsheet", f'<table:table table:name="S">{rows}</table:table>', styles=ODF_STYLES)
    for document in map(read, (word, sheet)):
        assert document.text.endswith("Heading") and codes(document) == ["maybe_hidden"]


def test_a_shape_that_may_cover_text_is_reported():
    def slide(left):
        def box(x):
            return f'<a:xfrm><a:off x="{x}" y="0"/><a:ext cx="90" cy="90"/></a:xfrm>'

        with ZipFile(io.BytesIO(pptx("Fee"))) as zipped:
            files = {name: zipped.read(name).decode() for name in zipped.namelist()}
        start = f"<p:cSld><p:spTree><p:sp><p:spPr>{box(0)}</p:spPr><p:txBody>"
        end = f"</p:txBody></p:sp><p:sp><p:spPr>{box(left)}<a:solidFill/></p:spPr></p:sp></p:spTree></p:cSld>"
        return archive(
            {n: x.replace("<p:txBody>", start).replace("</p:txBody>", end) for n, x in files.items()}
        )

    floating = "<w:r><w:drawing><w:anchor><w:wrapNone/></w:anchor></w:drawing></w:r>"
    files = docx(f"<w:p>{run('Fee')}{floating}</w:p>"), slide(10), slide(100)
    assert [codes(read(each)) for each in files] == [["maybe_hidden"], ["maybe_hidden"], []]


def test_a_row_that_starts_late_keeps_its_columns():
    row = f'<w:tr><w:trPr><w:gridBefore w:val="1"/></w:trPr><w:tc>{paragraph(9)}</w:tc></w:tr>'
    assert read(docx(f"<w:tbl>{row}</w:tbl>")).text == "| | 9 |"


ODF_STYLES = """
    <style:style style:name="White"><style:text-properties text:color="#ffffff"/></style:style>
    <style:style style:name="Was"><style:text-properties style:text-line-through-style="solid"/></style:style>
    <text:list-style style:name="L"><text:list-level-style-number text:level="1" style:num-format="1"
    style:num-suffix="." text:start-value="2"/><text:list-level-style-number text:level="2"
    style:num-format="1" text:display-levels="2"/></text:list-style>"""


def test_an_open_document_text_has_its_numbers_changes_and_looks():
    body = """<text:tracked-changes><text:changed-region text:id="a"><text:deletion><text:p>1000</text:p>
        </text:deletion></text:changed-region></text:tracked-changes>
        <text:list text:style-name="L"><text:list-item><text:p>Rent</text:p><text:list><text:list-item>
        <text:p><text:span text:style-name="Was">500</text:span> <text:change text:change-id="a"/></text:p>
        </text:list-item></text:list></text:list-item></text:list>
        <text:p text:style-name="White">x</text:p>"""
    document = read(odf("text", body, styles=ODF_STYLES))
    assert (document.text, codes(document)) == (
        "2. Rent\n2.1 ~~500~~ [-1000-]",
        ["hidden_text", "tracked_changes"],
    )


def test_an_open_document_sheet_reads_as_shown():
    def row(text, more=""):
        cells = f'<table:table-cell office:value="0.045"><text:p>{text}</text:p></table:table-cell>'
        return f'<table:table-row {more}>{cells}<table:table-cell table:formula="of:=1"/></table:table-row>'

    rows = row("4.5%") + row("secret", 'table:visibility="collapse"')
    rows += '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
    document = read(odf("spreadsheet", f'<table:table table:name="S">{rows}</table:table>'))
    assert (document.text, codes(document)) == ("## S\n4.5%,[formula with no value]", ["hidden_text"])


@pytest.mark.parametrize(
    ("number", "form", "text"),
    [
        (0.045, "0.0%", "4.5%"),
        (1234, "00000", "01234"),
        (20, '"€"#,##0', "€20"),
        (-1200.456, "#,##0.00;(#,##0.00)", "(1,200.46)"),
        (46145, "d mmm yyyy", "3 May 2026"),
        (99.995, "[$£-809]#,##0.00", "£100.00"),
        (2.5, "0.0#", "2.5"),
        (-1, "d mmm yyyy", "-1"),
        (123456789012, "General", "123456789012"),
    ],
)
def test_a_number_reads_as_its_format_shows_it(number, form, text):
    assert formatted(number, form) == text


def test_an_old_workbook_reads_as_shown():
    document = read(xls([0.045, "#DIV/0!"], hidden=[7]))
    assert (document.text, codes(document)) == ("## Sheet\n4.50%\n#DIV/0!", ["hidden_text"])


@pytest.mark.parametrize(
    ("look", "text", "code"),
    [
        (struct.pack("<HI", 0x6870, 0xFFFFFF), "Fee", "hidden_text"),
        (struct.pack("<HH", 0x4A43, 2), "Fee", "hidden_text"),
        (struct.pack("<HB", 0x083C, 0x81), "Fee", "hidden_text"),
        (struct.pack("<HB", 0x0800, 1), "Fee ~~500~~", "tracked_changes"),
        (struct.pack("<HB", 0x0801, 1), "Fee 500", "tracked_changes"),
        (struct.pack("<HB", 0x2A48, 1), "Fee 500", "approximate"),
        (struct.pack("<HIHB", 0x6870, 0xFFFFFF, 0x2A0C, 8), "Fee 500", "maybe_hidden"),
    ],
    ids=["white", "tiny", "hidden", "deleted", "inserted", "raised", "white on a highlight"],
)
def test_an_old_word_file_reads_as_seen(look, text, code):
    document = read(doc("Fee ", "500", look=look))
    assert (document.text, codes(document)) == (text, [code])


def test_rich_text_reads_as_seen():
    document = read(
        rb"{\rtf1{\colortbl;\red255\green255\blue255;}{\strike 500} {\deleted 1000}{\revised 3000}"
        rb"{\*\annotation Too high} {\cf1 secret}{\*\shppict{\pict 00}}{\nonshppict{\pict 00}}}"
    )
    assert document.text == "~~500~~ [-1000-]{+3000+} [comment: Too high] [picture]"
    assert codes(document) == ["hidden_text", "tracked_changes"]


def test_other_spellings_are_those_that_a_person_would_type():
    text = '"£4,250.50" or 1.200,00 for 20 m^2\nfor the ten-\n  ant\nis [-19-]{+20+}0 euros\n1,2,300'
    assert looks.other_spellings(text) == ["4250.50", "1200,00", "m2", "tenant", "is 200 euros"]
