import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from docx import Document
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font
from pptx import Presentation
from pypdf import PdfReader, PdfWriter

from arc._tools.documents.libreoffice import find_libreoffice

BUILTIN = Path(__file__).parents[2] / "arc" / "_skills" / "builtin"
SALES = """Sales export
day;shop;amount
01.02.2025;007;1.200,50
02.02.2025;007;800
;;
13.02.2025;008;100
14.02.2025;008;300
15.02.2025;008;n/a
16.02.2025;009;50
Total;;2.450,50
"""


def parts(name):
    _, front, body = (BUILTIN / name / "SKILL.md").read_text(encoding="utf-8").split("---\n", 2)
    return yaml.safe_load(front), body.strip()


def run_code_blocks(name, folder):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", parts(name)[1], re.DOTALL | re.MULTILINE)
    programs = filter(None, (sys.executable, find_libreoffice()))
    path = ":".join([*(str(Path(each).parent) for each in programs), os.environ["PATH"]])
    variables = {"PATH": path, "SKILL": str(BUILTIN / name), "TMPDIR": str(folder)}
    variables["UserInstallation"] = (folder / "profile").as_uri()
    (folder / "outputs").mkdir(exist_ok=True)
    names = {}
    with contextlib.chdir(folder):
        for language, code in blocks:
            if language == "sh":
                subprocess.run(["bash", "-ec", code], env=os.environ | variables, check=True)
            else:
                assert language == "python"
                exec(code, names)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in BUILTIN.glob("*/SKILL.md")))
def test_a_shipped_skill_is_short_and_has_narrow_triggers(name):
    front, body = parts(name)

    assert front["name"] == name
    assert 0 < len(front["description"]) <= 1024
    assert len(body.splitlines()) < 60
    assert not {"csv", "report", "table", "data"} & set(front["metadata"]["triggers"].split(", "))


def test_the_analysis_code_reads_an_untidy_export_and_loses_no_rows(tmp_path, capsys):
    (tmp_path / "sales.csv").write_text(SALES, encoding="utf-8-sig")
    shops = pd.DataFrame({"shop": ["007", "008"], "region": ["NA", "EU"]})
    shops.to_excel(tmp_path / "shops.xlsx", index=False)

    run_code_blocks("analysing-tables", tmp_path)

    printed = capsys.readouterr().out
    assert "6 rows, 0 duplicates" in printed
    assert "1 rows match no shop" in printed
    assert "n=2 and 2, difference 800.25" in printed


def test_the_report_code_makes_files_in_which_text_stays_text(tmp_path):
    rows = [("Region", "Revenue"), ("=1+1", 500), (r"$\oops$", 1500)]
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.active["A2"].data_type = "s"
    book.save(tmp_path / "revenue.xlsx")
    (outputs := tmp_path / "outputs").mkdir()

    run_code_blocks("writing-reports", tmp_path)

    assert list(load_workbook(outputs / "revenue.xlsx", data_only=True).active.values) == rows
    document = Document(outputs / "revenue.docx")
    assert "EUR 2,000" in document.paragraphs[1].text
    assert [cell.text for cell in document.tables[0].rows[1].cells] == ["=1+1", "500"]
    assert len(document.inline_shapes) == 1


def test_the_editing_code_keeps_formatting_and_recalculates(tmp_path, require_libreoffice):
    contract, letter, book = Document(), Document(), Workbook()
    for text in ("Buyer will pay within 30 days.", "Fees may rise.", "Signed"):
        contract.add_paragraph(text, style="List Number")
    contract.save(tmp_path / "contract.docx")
    greeting = letter.add_table(1, 1).cell(0, 0).paragraphs[0]
    for text, is_bold in (("Dear ", False), ("{na", True), ("me}, or {name}.", False)):
        greeting.add_run(text).bold = is_bold
    letter.save(tmp_path / "letter.docx")
    book.active.title = "Plan"
    book.active["B2"], book.active["B3"] = 1, "=B2*2"
    book.active["B2"].font = Font(bold=True)
    book.save(tmp_path / "budget.xlsx")

    run_code_blocks("editing-documents", tmp_path)

    revised = Document(tmp_path / "outputs/contract.docx").element
    assert revised.xpath("//w:delText/text()") == ["30", "Fees may rise."]
    assert revised.xpath("//w:ins//w:t/text()")[:2] == ["45", "Audit."]
    printed = PdfReader(tmp_path / "outputs/contract.pdf").pages[0].extract_text()
    assert "".join(printed.split()) == (
        "1.Buyerwillpaywithin3045days.2.Audit.Buyermayauditonceayear.Feesmayrise.3.Signed"
    )
    runs = Document(tmp_path / "outputs/letter.docx").tables[0].cell(0, 0).paragraphs[0].runs
    assert [run.text for run in runs] == ["Dear ", "Ada Byron", ", or Ada Byron."]
    assert runs[1].bold
    sheet = load_workbook(tmp_path / "outputs/budget.xlsx", data_only=True)["Plan"]
    assert (sheet["B3"].value, sheet["B2"].font.bold) == (2400, True)


def test_the_slides_code_makes_a_deck_and_changes_it(tmp_path):
    rows = pd.DataFrame({"Region": ["North", "South"], "Revenue": [1500, 500]})
    rows.to_excel(tmp_path / "revenue.xlsx", index=False)

    run_code_blocks("making-slides", tmp_path)

    first, second = Presentation(tmp_path / "outputs/review.pptx").slides
    assert first.shapes.title.text == "Sales came to EUR 2,000"
    assert second.shapes[1].chart.series[0].values == (1500, 500)


def write_form(path):
    widget = "/Type /Annot /Subtype /Widget /Rect [10 10 150 30]"
    objects = [
        "/Type /Catalog /Pages 2 0 R /AcroForm << /Fields [4 0 R 5 0 R] /DR << /Font << /Helv "
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >>",
        "/Type /Pages /Kids [3 0 R] /Count 1",
        "/Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Annots [4 0 R 5 0 R]",
        f"{widget} /FT /Tx /T (name) /DA (/Helv 10 Tf 0 g)",
        f"{widget} /FT /Btn /T (agree) /AP << /N << /Yes << >> /Off << >> >> >>",
    ]
    body = "".join(f"{n} 0 obj << {text} >> endobj\n" for n, text in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer << /Root 1 0 R /Size 6 >>\nstartxref\n0\n%%EOF\n")


def test_the_pdf_code_converts_merges_and_fills_a_form(tmp_path, require_libreoffice):
    report, annex = Document(), PdfWriter()
    report.add_paragraph("Findings")
    report.save(tmp_path / "report.docx")
    for width in (100, 200, 300, 400):
        annex.add_blank_page(width, 100)
    annex.write(tmp_path / "annex.pdf")
    write_form(tmp_path / "form.pdf")

    run_code_blocks("handling-pdfs", tmp_path)

    first, *rest = PdfReader(tmp_path / "outputs/pack.pdf").pages
    assert first.extract_text().strip() == "Findings"
    assert [page.mediabox.width for page in rest] == [200, 300]
    fields = PdfReader(tmp_path / "outputs/form.pdf").get_fields()
    assert (fields["name"].value, fields["agree"].value) == ("Ada Byron", "/Yes")
