"""What counts as the same content."""

import random
from datetime import UTC, datetime

import docx
import openpyxl
import pytest
from PIL import Image, PngImagePlugin

from arc._runtime.kept_code.content import same_content


def workbook(path, value, year):
    book = openpyxl.Workbook()
    book.active["A1"] = f"=SUM(B1:B{value})"
    book.properties.created = datetime(year, 1, 1, tzinfo=UTC)
    book.save(path)


def document(path, value, year):
    made = docx.Document()
    made.add_paragraph(f"Total {value}")
    made.core_properties.modified = datetime(year, 1, 1, tzinfo=UTC)
    made.save(path)


def picture(value):
    image = Image.new("RGB", (256, 8), "white")
    image.paste("black", (0, 0, value, 8))
    return image


def png(path, value, year):
    info = PngImagePlugin.PngInfo()
    info.add_text("Creation Time", str(year))
    picture(value).save(path, pnginfo=info)


def pdf(path, value, year):
    picture(value).save(path, creationDate=datetime(year, 1, 1, tzinfo=UTC).timetuple())


def illustrated(path, value, year):
    png(path.with_name("chart.png"), value, year)
    made = docx.Document()
    made.add_picture(str(path.with_name("chart.png")))
    made.save(path)


def svg(path, value, year):
    name = f"p{year:010x}"
    path.write_text(
        f'<svg><dc:date>{year}</dc:date><path d="M {value}" clip-path="url(#{name})"/>'
        f'<clipPath id="{name}"/></svg>'
    )


MAKERS = [(workbook, "xlsx"), (document, "docx"), (illustrated, "docx")]
MAKERS += [(png, "png"), (pdf, "pdf"), (svg, "svg")]


@pytest.mark.parametrize(("make", "suffix"), MAKERS)
def test_only_the_content_counts(tmp_path, make, suffix):
    chance = random.Random(1)
    for _ in range(3):
        value, other = chance.sample(range(1, 250), 2)
        first, later, changed = (tmp_path / f"{name}.{suffix}" for name in "abc")
        make(first, value, 2020)
        make(later, value, 2021)
        make(changed, other, 2020)

        assert first.read_bytes() != later.read_bytes()
        assert same_content(first, later)
        assert not same_content(first, changed)


def test_a_damaged_file_is_like_no_other(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04 one")
    (tmp_path / "b.xlsx").write_bytes(b"PK\x03\x04 two")

    assert not same_content(tmp_path / "a.xlsx", tmp_path / "b.xlsx")
