"""The README and the pages under docs/, taken apart."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
SHELLS = ("sh", "bash", "shell", "console")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str
    file: str | None = None  # named by the sentence before it, which ends: as `NAME`:


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks_of(page):
    tokens = tokens_of(page)
    for position, token in enumerate(tokens):
        if token.type == "fence":
            before = tokens[position - 2].content if position > 1 else ""
            named = re.search(r"\bas\s`([\w./-]+\.\w+)`:$", before)
            language = token.info.partition(" ")[0]
            yield Block(page, token.map[0] + 1, language, token.content, named and named[1])


def inlines_of(page, *types):
    return [c for token in tokens_of(page) for c in token.children or () if c.type in types]


def code_spans_of(page):
    return [span.content for span in inlines_of(page, "code_inline")]


def each_block(*languages, pages=PAGES):
    found = [block for page in pages for block in blocks_of(page) if block.language in languages]
    assert found, f"The manual has no block in {languages}"
    return pytest.mark.parametrize("block", found, ids=lambda b: f"{b.page.name}:{b.line}")
