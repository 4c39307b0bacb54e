import os
import random
import re
import tempfile
import time
import zipfile
from pathlib import Path

import pytest

from arc._tools.documents.lines import Section, Source, Unread
from arc._tools.documents.word.reader import word_lines

USUAL = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "r": "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
}
STRICT = {
    "w": "http://purl.oclc.org/ooxml/wordprocessingml/main",
    "r": "http://purl.oclc.org/ooxml/officeDocument/relationships",
    "m": "http://purl.oclc.org/ooxml/officeDocument/math",
}
OTHERS = {prefix: f"urn:{prefix}" for prefix in ("a", "c", "mc", "o", "pic", "v", "w14", "wp")}
NOTICE = "[This document has tracked changes by "


def parse(body, *, namespaces=USUAL, seconds=20, **parts):
    """Each keyword is a part, such as `styles` or `header1`. The link `site` always exists."""
    declared = " ".join(f'xmlns:{k}="{v}"' for k, v in (namespaces | OTHERS).items())
    kinds = namespaces["r"]
    related = f'<Relationship Id="site" Type="{kinds}/hyperlink" Target="https://a.example/"/>'
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
                kind = name.rstrip("0123456789")
                archive.writestr(f"word/{name}.xml", f"<w:{kind} {declared}>{xml}</w:{kind}>")
                related += f'<Relationship Id="{name}" Type="{kinds}/{kind}" Target="{name}.xml"/>'
            archive.writestr("word/_rels/document.xml.rels", f"<all>{related}</all>")
        file.seek(0)
        return list(word_lines(Source(file, None, time.monotonic() + seconds)))


def shown(lines):
    return [line.line if isinstance(line, Section) else line for line in lines]


def read(*body, **parts):
    return shown(parse("".join(body), **parts))


def w(name, *inside, **attributes):
    written = "".join(f' w:{key}="{value}"' for key, value in attributes.items())
    return f"<w:{name}{written}>{''.join(inside)}</w:{name}>"


def vals(**values):
    return "".join(w(name, val=value) for name, value in values.items())


def run(content, properties=""):
    return w("r", w("rPr", properties), content if content[:1] == "<" else w("t", content))


def p(*content, pr=""):
    return w("p", w("pPr", pr), *(each if each[:1] == "<" else run(each) for each in content))


def listed(level=0, number=1):
    return w("numPr", vals(ilvl=level, numId=number))


def item(level=0, number=1):
    return p("x", pr=listed(level, number))


def level(index, pattern, form="decimal", start=1, more=""):
    return w("lvl", vals(start=start, numFmt=form, lvlText=pattern), more, ilvl=index)


def abstract(*levels, key=1):
    return w("abstractNum", *levels, abstractNumId=key) + num(key, key)


def num(number, key, *overrides):
    return w("num", vals(abstractNumId=key), *overrides, numId=number)


def style(key, pr="", run_pr="", **values):
    return w("style", vals(**values), w("pPr", pr), w("rPr", run_pr), styleId=key)


def field(instruction, result=None, form=""):
    def edge(kind, inside=""):
        return run(w("fldChar", inside, fldCharType=kind))

    code = instruction if instruction[0] == "<" else run(w("instrText", instruction))
    stored = "" if result is None else edge("separate") + result
    return edge("begin", form and w("ffData", form)) + code + stored + edge("end")


def change(kind, text="", author="Ann"):
    name = "delText" if kind == "del" else "t"
    return w(kind, text and run(w(name, text)), author=author)


def cell(content="", pr=""):
    return w("tc", w("tcPr", pr), content if content[:1] == "<" else p(content))


def labels(*body, **parts):
    return [line.removesuffix("x").strip() for line in read(*body, **parts)]


CLAUSES = abstract(level(0, "%1."), level(1, "%1.%2"), level(2, "(%3)", "lowerLetter"))


@pytest.mark.parametrize("namespaces", [USUAL, STRICT])
def test_clauses_are_numbered_and_nested_as_word_shows_them(namespaces):
    body = [item(depth) for depth in (0, 1, 2, 2, 1, 2, 0, 1)]
    assert read(*body, numbering=CLAUSES, namespaces=namespaces) == [
        *("1. x", "  1.1 x", "    (a) x", "    (b) x", "  1.2 x", "    (a) x", "2. x", "  2.1 x")
    ]


def test_a_skipped_level_and_an_empty_item_both_take_a_number():
    body = (item(1), p(pr=listed()), p(pr=listed() + w("sectPr")), item())
    assert labels(*body, numbering=CLAUSES) == ["1.1", "2.", "3."]


def test_lists_of_one_definition_count_on_until_one_overrides_the_start():
    restart = w("lvlOverride", vals(startOverride=7), ilvl=0)
    reshape = w("lvlOverride", level(0, "%1)", "upperRoman"), ilvl=0)
    numbering = CLAUSES + num(2, 1) + num(3, 1, restart) + num(4, 1, reshape)
    body = [item(0, number) for number in (1, 2, 3, 3, 4, 0)]
    assert labels(*body, numbering=numbering) == ["1.", "2.", "7.", "8.", "IX)", ""]


def test_a_level_can_be_legal_or_never_restart():
    inner = level(1, "%1.%2", "decimalZero", more=w("isLgl") + vals(lvlRestart=0))
    numbering = abstract(level(0, "Article %1", "upperRoman"), inner)
    assert labels(item(), item(1), item(), item(1), numbering=numbering) == [
        *("Article I", "1.01", "Article II", "2.02")
    ]


def test_numbers_come_through_styles_and_their_links():
    levels = (level(0, "%1."), level(1, "%1.%2", more=vals(pStyle="Sub")))
    numbering = abstract(vals(styleLink="L"), *levels) + abstract(vals(numStyleLink="L"), key=2)
    styles = (
        style("Top", w("numPr", vals(numId=2)))
        + style("Sub", basedOn="Top")
        + style("Mine", basedOn="Top")
        + style("Off", w("numPr", vals(numId=0)), basedOn="Top")
        + style("Loop", basedOn="Loop")
    )
    body = [p("x", pr=vals(pStyle=name)) for name in ("Top", "Sub", "Off", "Loop", "Mine")]
    assert labels(*body, item(), numbering=numbering, styles=styles) == [
        *("1.", "1.1", "", "", "2.", "3.")
    ]


@pytest.mark.parametrize(
    ("form", "number", "label"),
    [
        ("lowerLetter", 28, "bb"),
        ("upperRoman", 1994, "MCMXCIV"),
        ("ordinal", 112, "112th"),
        ("ordinal", 22, "22nd"),
        ("cardinalText", 121, "One hundred twenty-one"),
        ("ordinalText", 12, "Twelfth"),
        ("ordinalText", 40, "Fortieth"),
        ("russianLower", 3, "в"),
        ("hebrew1", 15, "טו"),
        ("chineseCounting", 12, "十二"),
        ("chineseCountingThousand", 105, "一百零五"),
        ("japaneseCounting", 120, "百二十"),
        ("decimalEnclosedCircle", 3, "③"),
        ("decimalEnclosedCircle", 21, "21"),
        ("lowerLetter", 10**9, "1000000000"),
        ("none", 1, ""),
    ],
)
def test_number_formats(form, number, label):
    assert labels(item(), numbering=abstract(level(0, "%1", form, number))) == [label]


@pytest.mark.parametrize(
    ("sign", "font", "line"),
    [
        ("\uf0b7", "Symbol", "- x"),
        ("o", "Courier New", "- x"),
        ("\uf0fe", "Wingdings", "- ☑ x"),
        ("☐", "Arial", "- ☐ x"),
    ],
)
def test_a_bullet_is_a_dash_unless_it_is_a_tick_box(sign, font, line):
    bullet = level(0, sign, "bullet", more=w("rPr", w("rFonts", ascii=font)))
    assert read(item(), numbering=abstract(bullet)) == [line]


def test_headings_in_any_language_begin_sections_that_can_be_cited():
    styles = style("berschrift1", name="heading 1") + style("Toc", vals(outlineLvl=9), basedOn="K")
    styles += style("K", vals(outlineLvl=1), name="Klausel")
    body = p("Rent", pr=vals(pStyle="berschrift1") + listed()) + p("No", pr=vals(pStyle="Toc"))
    body += p("Late", pr=vals(pStyle="K") + listed(2))
    assert parse(body, styles=styles, numbering=CLAUSES) == [
        Section("# 1. Rent", 'section "1 Rent"'),
        "No",
        Section("## (a) Late", 'section "1.1(a) Late"'),
    ]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("9", w("strike")) + run("00", w("dstrike")) + run("750"), "[struck out: 900]750"),
        (run("a", vals(strike="false")), "a"),
        (run("a", w("vanish")), "[hidden: a]"),
        (run("10") + run("6", vals(rStyle="Up")), "10^{6}"),
        (run("H") + run("2", vals(position=-6)), "H_{2}"),
        (run("5 µg net", w("caps")), "5 µG NET"),
        (run("m", w("rFonts", ascii="Symbol")) + run("g"), "µg"),
        (run(w("sym", font="Symbol", char="F0B3")), "≥"),
        (run(w("sym", font="Wingdings", char="F0FC")), "✓"),
        (run(w("sym", font="Odd", char="F041")), "[Odd symbol 41]"),
        (run("due ", vals(highlight="yellow")) + run("now"), "[highlighted: due] now"),
        (
            run("an in") + run("demn", vals(highlight="yellow")) + run("ity of 5"),
            "an [highlighted: indemnity] of 5",
        ),
        (run("1,") + run("200", vals(highlight="red")) + run("."), "[highlighted: 1,200]."),
        (run("請求") + run("書", vals(highlight="red")), "請求[highlighted: 書]"),
        (run(w("ruby", w("rt", run("かん")), w("rubyBase", run("漢")))), "漢(かん)"),
        (
            f'<w:hyperlink r:id="site" w:anchor="b">{run("te")}{run("rms")}</w:hyperlink>',
            "[terms](https://a.example/#b)",
        ),
        (
            field(r'HYPERLINK \o "tip" "https://b.example"', run("p. ") + field("PAGE", run("4"))),
            "[p. 4](https://b.example)",
        ),
        (field(r'HYPERLINK \l "inside"', run("see")), "see"),
        (field(run(w("instrText", "IF ")) + field("REF a", run("1")), run("yes")), "yes"),
        (w("fldSimple", run("3"), instr="SEQ Table"), "3"),
        (field(r"SYMBOL 109 \f Symbol") + field('XE "index"'), "µ"),
        (run(w("fldChar", fldCharType="begin")) + run("kept"), "kept"),
        (field("FORMCHECKBOX", form=w("checkBox", vals(default=1))), "☒"),
        (field("FORMCHECKBOX", form=w("checkBox", vals(default=1, checked=0))), "☐"),
        (
            field(
                "FORMDROPDOWN", form=w("ddList", vals(result=1, listEntry="A"), vals(listEntry="B"))
            ),
            "B",
        ),
        (field("FORMTEXT", run("Bo"), w("textInput")), "Bo"),
        (w("sdt", w("sdtPr", w("checkbox", w("checked"))), w("sdtContent", run("X"))), "☒"),
        (
            w("sdt", w("sdtPr", w("showingPlcHdr")), w("sdtContent", run("Name"))),
            "[placeholder: Name]",
        ),
    ],
)
def test_runs_fields_and_controls_keep_their_meaning(content, text):
    assert read(p(content), styles=style("Up", run_pr=vals(vertAlign="superscript"))) == [text]


def test_striking_through_two_styles_cancels_out():
    body = p("a", run("b", vals(rStyle="S")), pr=vals(pStyle="S"))
    assert read(body, styles=style("S", run_pr=w("strike"))) == ["[struck out: a]b"]


def test_a_drop_cap_stays_in_its_word():
    assert read(p("O", pr=w("framePr", dropCap="drop")), p("nce")) == ["Once"]


def m(name, **parts):
    inside = "".join(f"<m:{key}>{math(part)}</m:{key}>" for key, part in parts.items())
    return f"<m:{name}>{inside}</m:{name}>"


def math(part):
    return part if part[:1] == "<" else f"<m:r><m:t>{part}</m:t></m:r>"


@pytest.mark.parametrize(
    ("equation", "text"),
    [
        (m("f", num="3", den="4"), "3/4"),
        (m("f", num="a+b", den="2"), "(a+b)/2"),
        (m("f", num="1", den="2a"), "1/(2a)"),
        (math("1") + m("f", num="3", den="4"), "1 3/4"),
        (m("f", num="1", den="2") + math("x"), "(1/2)x"),
        (m("sSup", e=m("f", num="a", den="b"), sup="2"), "(a/b)^{2}"),
        (m("sSup", e=m("d", e="a+b"), sup="2"), "(a+b)^{2}"),
        (m("rad", deg="", e="x") + math("+") + m("rad", deg="3", e="y"), "sqrt(x)+root(3, y)"),
        (m("nary", sub="0", sup="1", e="x"), "∫_{0}^{1} x"),
        (math("a") + m("func", fName="sin", e="x"), "a sin(x)"),
        (m("acc", e="x"), "hat(x)"),
        (f"<m:m>{m('mr', e='1')}{m('mr', e='2')}</m:m>", "matrix(1; 2)"),
    ],
)
def test_an_equation_reads_as_linear_text(equation, text):
    assert read(p("A", f"<m:oMath>{equation}</m:oMath>", ".")) == [
        f"A {text}." if text[0].isalnum() else f"A{text}."
    ]


def test_a_text_box_is_read_once_and_does_not_split_a_word():
    box = w("txbxContent", p("aside"))
    choice = w("drawing", f"<wp:anchor><a:graphic>{box}</a:graphic></wp:anchor>")
    both = f"<mc:Choice>{choice}</mc:Choice><mc:Fallback>{w('pict', box)}</mc:Fallback>"
    graphic = run(f"<mc:AlternateContent>{both}</mc:AlternateContent>")
    assert read(p("Pay", graphic, "ment")) == ["Payment [Text box: aside]"]


def test_what_is_not_text_is_marked_where_it_stands():
    photo = w("drawing", '<wp:inline><wp:docPr descr="A cat"/><pic:pic/></wp:inline>')
    mark = w("pict", '<v:shape id="WaterMark1"><v:textpath string="DRAFT"/></v:shape>')
    sheet = w("object", '<o:OLEObject ProgID="Excel.Sheet.12" r:id="package"/>')
    chart = w("drawing", '<wp:inline><c:chart r:id="chart"/></wp:inline>')
    body = [p(run(graphic)) for graphic in (photo, mark, sheet, chart)]
    *lines, last = read(*body, '<w:altChunk r:id="aFChunk"/>', package="", aFChunk="", chart="<")
    assert lines == [
        "[Picture: A cat]",
        "[Watermark: DRAFT]",
        "[Embedded object Excel.Sheet.12, not read: word/package.xml]",
        "[Damaged chart, not read: word/chart.xml]",
        "[Imported content, not read: word/aFChunk.xml]",
    ]
    assert isinstance(last, Unread)


def test_merged_and_nested_cells_stay_under_their_headings():
    inner = w("tbl", w("tr", cell("p"), cell("q")))
    rows = (
        w("tr", cell("wide", vals(gridSpan=2)), cell("North", vals(vMerge="restart"))),
        w("tr", w("trPr", vals(gridBefore=1)), cell(inner), cell("", w("vMerge"))),
        w("tr", cell("a"), cell("b"), cell()),
    )
    assert read(w("tbl", *rows)) == [
        "| wide [spans 2 columns] |  | North |",
        *("|  | [inner row: p ¦ q] | North |", "| a | b |  |"),
    ]


def test_an_amount_that_is_merged_down_is_marked_where_it_repeats():
    first = w("tr", cell("a"), cell("1,200.00", vals(vMerge="restart")))
    later = w("tr", cell("b"), cell("", w("vMerge")))
    assert read(w("tbl", w("tr", cell("Item"), cell("Fee")), first, later, later))[1:] == [
        "| a | 1,200.00 |",
        *["| b | 1,200.00 [merged with row 2] |"] * 2,
    ]


def test_notes_are_numbered_in_the_order_of_their_references():
    def note(kind, key, **more):
        return w(f"{kind}Reference", id=key, **more)

    starred = run(note("footnote", 5, customMarkFollows=1) + w("t", "*"))
    body = p("a", run(note("footnote", 9)), starred, run(note("footnote", 2) + note("endnote", 2)))
    footnotes = "".join(w("footnote", p(f"id {key}"), id=key) for key in (2, 5, 9))
    ending = w("sectPr", w("footnotePr", vals(numStart=3)))
    assert read(body, ending, footnotes=footnotes, endnotes=w("endnote", p("end"), id=2)) == [
        "a[footnote 3][footnote *][footnote 4][endnote i]",
        *("--- Footnotes ---", "[footnote 3] id 9", "[footnote *] id 5", "[footnote 4] id 2"),
        *("--- Endnotes ---", "[endnote i] end"),
    ]


def test_a_comment_names_its_author_its_text_and_its_state():
    start, end = w("commentRangeStart", id=4), w("commentRangeEnd", id=4)
    body = p("Pay ", start, "900", end, run(w("commentReference", id=4)))
    comments = w("comment", w("p", run("Sure?"), paraId="A"), id=4, author="Ann")
    comments += w("comment", w("p", run("Yes"), paraId="B"), id=5, author="Bo")
    states = w("commentEx", paraId="B", paraIdParent="A", done=1)
    assert read(body, comments=comments, commentsExtended=states) == [
        *("Pay 900[comment 1]", "--- Comments ---", '[comment 1 by Ann, on "900"] Sure?'),
        "[comment 2 by Bo, replying to comment 1, resolved] Yes",
    ]


def test_a_comment_on_a_tracked_change_keeps_the_old_text_apart_from_the_new():
    old = w("del", run(w("delText", "3")), run(w("delText", "0")), author="Ann")
    change = old + w("ins", run("45"), author="Ann")
    start, end = w("commentRangeStart", id=4), w("commentRangeEnd", id=4)
    body = p(start, change, " days", end, run(w("commentReference", id=4)))
    lines = read(body, comments=w("comment", p("Our terms"), id=4, author="Ann"))
    assert lines[-1] == '[comment 1 by Ann, on "[deleted: 30]45 days"] Our terms'


def test_a_header_that_no_page_shows_is_marked_hidden():
    used = '<w:headerReference w:type="default" r:id="header2"/>'
    unused = '<w:headerReference w:type="first" r:id="header1"/>'
    assert read(w("sectPr", unused, used), header1=p("Old"), header2=p("New")) == [
        *("--- Header ---", "New", "[hidden: Old]")
    ]


def test_tracked_changes_name_their_authors():
    edits = (change("del", "9"), change("del", "00"), change("ins", "750", "Bo"))
    restyled = run("bold", w("rPrChange", author="Cy"))
    notice, *lines = read(
        p("Pay ", *edits), p(change("moveFrom", "a"), "b", change("moveTo", "a")), p(restyled)
    )
    assert notice.startswith(f"{NOTICE}Ann; Bo; Cy.")
    assert lines == [
        "Pay [deleted by Ann: 900][inserted by Bo: 750]",
        "[moved away by Ann: a]b[moved here by Ann: a]",
        "bold [formatting changed by Cy]",
    ]


def test_a_deleted_clause_keeps_its_old_number_and_leaves_none_behind():
    def clause(kind, text):
        return p(change(kind, text), pr=listed() + w("rPr", change(kind)))

    row = w("tr", w("trPr", change("del")), cell(clause("del", "row")))
    body = (clause("ins", "new"), item(), clause("del", "old"), w("tbl", row), item())
    assert read(*body, numbering=CLAUSES)[1:] == [
        *("1. [inserted by Ann: new¶]", "2. x", "[deleted by Ann: 2. old¶]"),
        *("| [deleted by Ann: 3. row] | [row deleted by Ann]", "3. x"),
    ]


@pytest.mark.parametrize("seed", range(40))
def test_accepting_or_rejecting_the_shown_changes_gives_the_two_texts(seed):
    chance = random.Random(seed)
    body, texts = "", {"ins": "", "del": ""}
    kind = ""
    for index in range(8):
        content = []
        # An empty paragraph is not shown, so after an inserted break it could not be restored.
        for _ in range(chance.randrange(kind == "ins", 5)):
            kind = chance.choice(["", "ins", "del"])
            text = chance.choice(["a", "bc", "d e", "f  g"])
            content.append(change(kind, text, chance.choice(["Ann", "Bo"])) if kind else text)
            texts = {kept: old + text * (kind in ("", kept)) for kept, old in texts.items()}
        kind = chance.choice(["", "ins", "del"]) if index < 7 else ""
        body += p(*content, pr=kind and w("rPr", change(kind)))
        texts = {kept: old + "\n" * (kind in ("", kept)) for kept, old in texts.items()}
    output = "".join(
        line if line.endswith("¶]") else f"{line}\n"
        for line in read(body)
        if not line.startswith(NOTICE)
    )
    for kept, expected in texts.items():
        text = re.sub(rf"\[{kept}\w+ by \w+: ([^]]*)\]", r"\1", output)
        text = re.sub(r"\[[^]]*\]", "", text).replace("¶", "\n")
        assert re.findall(".+", text) == re.findall(".+", expected)


def test_reading_stops_at_the_deadline_and_says_so():
    [note] = parse(p("late"), seconds=-1)
    assert isinstance(note, Unread)
    assert "time limit" in note.note


@pytest.fixture
def data():
    folder = Path(os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[4] / "shared" / "data")
    if not (folder / "documents").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    return folder


def read_file(path):
    with path.open("rb") as file:
        return shown(word_lines(Source(file, path, time.monotonic() + 60)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("inputs/lease", "  7.2 No notice is due if:\n    (a) rent is unpaid."),
        ("inputs/boxes", "☒ Approved\n☐ Approved"),
        ("documents/files/open-agreements-template", "# c. for any or no reason"),
        ("documents/files/docling-table_with_equations", "x=(-b±sqrt(b^{2}-4ac))/(2a)"),
        ("documents/files/pandoc-task_list", "- ☐ Unchecked\n- ☒ Checked"),
        ("documents/files/pandoc-diagram", "middle"),
        ("documents/files/python-redlines-expected_redline", "[inserted by TestAuthor: nothing]"),
        ("documents/files/unstructured-grid_offset_error", "| C | Merged B1-B3 |"),
    ],
)
def test_public_files_read_right(data, name, text):
    assert text in "\n".join(read_file(data / f"{name}.docx"))


def test_every_public_file_is_read_to_its_end(data):
    for path in sorted(data.glob("documents/files/*.docx")):
        lines = read_file(path)
        assert lines, path.name
        assert all(isinstance(line, str) for line in lines), path.name
