import os
import random

import pytest

from arc._tools import overflow as module
from arc._tools.overflow import LINE_WIDTH, Overflow

PATH = "arc-output://call"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path / f"arc-output-{os.getuid()}"


def test_text_that_fits_is_unchanged_and_not_kept(root):
    assert Overflow().cap("task", "call", "x" * 500, 500) == "x" * 500
    assert not root.exists()


def test_long_text_fits_the_limit_and_all_of_it_can_be_paged(root):
    rng, overflow = random.Random(3), Overflow()
    for _ in range(40):
        widths = rng.choices([0, 5, LINE_WIDTH - 1, LINE_WIDTH, LINE_WIDTH + 1, 4_000], k=9)
        text = "\n".join(["start", *("é" * width for width in widths), "end"])
        limit = rng.randint(500, len(text) - 1)
        shown = overflow.cap("task", "call", text, limit)
        assert len(shown) <= limit and shown.startswith("start") and shown.endswith("end")
        assert f"{len(text):,} characters" in shown and PATH in shown
        lines = Overflow().locate("task", PATH).read_text("utf-8").splitlines()
        assert "".join(lines) == text.replace("\n", "")
        assert max(map(len, lines)) <= LINE_WIDTH and f"({len(lines)} lines)" in shown


def test_a_path_opens_only_for_its_own_task_until_discarded(root):
    overflow, task = Overflow(), "scope/../any text\0"
    overflow.cap(task, "call", "x" * 600, 500)
    assert overflow.locate(task, PATH).parent.parent == root
    assert root.stat().st_mode & 0o777 == 0o700
    assert overflow.locate("other", PATH) is None
    for path in ("call", "arc-output://", "arc-output://../call", "arc-output://none"):
        assert overflow.locate(task, path) is None
    overflow.discard(task)
    assert overflow.locate(task, PATH) is None


def test_nothing_is_written_to_a_folder_that_others_can_read(root):
    root.mkdir()
    root.chmod(0o755)
    assert "could not be kept" in Overflow().cap("task", "call", "x" * 600, 500)
    assert not list(root.iterdir())


def test_past_the_limit_both_ends_are_kept(root, monkeypatch):
    monkeypatch.setattr(module, "MAX_KEPT", 600)
    assert "first and last 300" in Overflow().cap("task", "call", "a" * 500 + "z" * 500, 500)
    kept = Overflow().locate("task", PATH).read_text().splitlines()
    assert kept == ["a" * 300, "[400 characters not kept]", "z" * 300]


def test_what_dead_tasks_left_is_swept(root):
    for task in ("dead", "recent"):
        Overflow().cap(task, "call", "x" * 600, 500)
    os.utime(Overflow().locate("dead", PATH).parent, (0, 0))
    Overflow().cap("new", "call", "x" * 600, 500)
    assert Overflow().locate("dead", PATH) is None
    assert Overflow().locate("recent", PATH)
