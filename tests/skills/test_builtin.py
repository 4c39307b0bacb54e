import contextlib
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from docx import Document
from openpyxl import Workbook, load_workbook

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
    assert {language for language, _ in blocks} == {"python"}
    with contextlib.chdir(folder):
        exec("\n".join(code for _, code in blocks), {})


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
