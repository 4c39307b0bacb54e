import random
import re

import pytest

from arc._tools.secrets import Masker
from arc._viewer.markdown import render


def elements(nodes):
    for node in nodes:
        if isinstance(node, dict):
            yield node
            yield from elements(node["children"])


def words(nodes):
    return "".join(node if isinstance(node, str) else words(node["children"]) for node in nodes)


def test_html_stays_text_and_an_image_is_only_a_link():
    nodes = render("<script>x</script> ![a](https://a.example/a.png) [b](javascript:x)", str)

    assert [each["tag"] for each in elements(nodes)] == ["p", "a"]
    assert words(nodes) == "<script>x</script> a [b](javascript:x)"


def test_a_secret_is_masked_though_markup_or_a_mark_would_split_it():
    text = "key pass*word*1234 and 77"

    nodes = render(text, Masker(["pass*word*1234"]).mask, [(14, 18), (23, 25)])

    assert "word" not in words(nodes)
    assert [(e["mark"], *e["children"]) for e in elements(nodes) if "mark" in e] == [(1, "77")]


@pytest.mark.parametrize("seed", range(20))
def test_marks_hold_their_own_text_and_change_nothing_else(seed):
    rng = random.Random(seed)
    forms = ["{}. item", "**{}**", "`{}`", "| a |\n|--:|\n| {} |", "[a](http://b/{})", "\ufdd0 {}"]
    text = "\n\n".join(rng.choice(forms).format(rng.randrange(999)) for _ in range(12)) + "\n\nis 5"
    ranges = [match.span() for match in re.finditer(r"\d+", text)]

    plain, marked = render(text, str), render(text, str, ranges)

    marks = {each["mark"]: words([each]) for each in elements(marked) if "mark" in each}
    assert words(marked) == words(plain)
    assert marks[len(ranges) - 1] == "5"
    assert all(text[slice(*ranges[number])] == shown for number, shown in marks.items())
