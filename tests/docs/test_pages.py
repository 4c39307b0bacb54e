"""The manual's links lead somewhere, and it leaves out no method or setting."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from arc import Arc, Run
from arc._core.settings import Settings
from arc.consolidation import Memory

from .manual import PAGES, ROOT, code_spans_of, inlines_of, tokens_of


def anchors_of(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            title = "".join(part.content for part in heading.children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links_of(page):
    """The file and the anchor of each relative link and image."""
    addresses = [
        t.attrs.get("href", t.attrs.get("src")) for t in inlines_of(page, "link_open", "image")
    ]
    markup = [t for t in tokens_of(page) if t.type == "html_block"] + inlines_of(
        page, "html_inline"
    )
    addresses += re.findall(r'(?:href|src|srcset)="([^"]*)"', "".join(t.content for t in markup))
    for link in map(urlsplit, addresses):
        if not link.scheme:
            yield (page.parent / unquote(link.path or page.name)).resolve(), link.fragment


def broken_links_of(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


def test_every_relative_link_and_anchor_resolves():
    assert {page.name: broken for page in PAGES if (broken := broken_links_of(page))} == {}


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `store` setting\n[a](#the-store-setting) [b](#store) ![c](gone.png)")
    assert broken_links_of(page) == ["page.md#store", "gone.png#"]


def test_every_page_is_linked_from_another():
    linked = {file for page in PAGES for file, _ in links_of(page) if file != page.resolve()}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", vars(Arc)),
        ("tasks.md", vars(Run)),
        ("memory.md", vars(Memory)),
        ("settings.md", Settings.model_fields),
    ],
)
def test_a_reference_page_has_every_public_name_of_its_subject(page, names):
    spans = code_spans_of(ROOT / "docs" / page)
    documented = {re.match(r"(await )?(\w*)", span)[2] for span in spans}
    assert {name for name in names if not name.startswith("_")} - documented == set()
