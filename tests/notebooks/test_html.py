from html.parser import HTMLParser

import pytest

from arc import Artifact, Episode, Hit, RunResult

MARKUP = '<img src=x onerror="alert(1)"> & </pre></table>'
ARTIFACT = Artifact(path=MARKUP, size=1, sha256=MARKUP)
EPISODE = Episode(
    **dict.fromkeys(["id", "action", "summary", "error", "model", "tier", "sandbox"], MARKUP),
    files_read=[MARKUP],
    files_modified=[MARKUP],
    warnings=[MARKUP],
    parent_episode_ids=[MARKUP],
    tool_calls=[{"name": MARKUP, "arguments": MARKUP}],
    artifacts=[ARTIFACT],
)
RESULT = RunResult(
    **dict.fromkeys(["task_id", "session_id", "text", "output", "error"], MARKUP),
    status="failed",
    episodes=[EPISODE],
    artifacts=[ARTIFACT],
)
HIT = Hit(kind="memo", id=MARKUP, text=MARKUP, score=1, created_at=0, source_ids=[MARKUP])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("record", [EPISODE, RESULT, HIT], ids=lambda r: type(r).__name__)
def test_text_stays_text_in_a_notebook(record):
    page = Page(record._repr_html_())
    assert page.tags <= {"p", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert MARKUP in page.text


def test_a_huge_result_is_cut_and_says_so():
    episodes = [Episode(summary="x" * 10_000)] * 1_000
    result = RESULT.model_copy(update={"text": "y" * 1_000_000, "episodes": episodes})
    html = result._repr_html_()
    assert len(html) < 150_000
    assert "900 more" in html and "980,000 more characters" in html
