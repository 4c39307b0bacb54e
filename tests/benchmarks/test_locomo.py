import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def figures(*flags):
    """The first figure in each row of the table."""
    command = [sys.executable, ROOT / "benchmarks" / "locomo.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return {name: float(n) for name, n in re.findall(r"^  (.+?)  +([\d.]+)", done.stdout, re.M)}


@pytest.fixture
def data():
    folder = Path(os.environ.get("ARC_TEST_DATA") or ROOT.parent / "shared" / "data", "locomo")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    return folder / "dev.json"


def test_text_alone_recalls_76_percent_of_the_evidence_in_conversations(data):
    recall = figures("--data", data, "--only", "locomo", "--text-only")
    assert min(recall["Arc, text"], recall["Arc, text, mixed search"]) >= 76


@pytest.mark.skipif(
    not os.environ.get("ARC_TEST_SLOW"), reason="It takes two minutes of CPU. Set ARC_TEST_SLOW=1."
)
@pytest.mark.timeout(900)
def test_vectors_raise_recall_in_conversations_to_80_percent(data):
    recall = figures("--data", data, "--only", "locomo")
    assert min(recall["Arc, vectors"], recall["Arc, vectors, mixed search"]) >= 80
    assert recall["Arc, vectors"] > recall["Arc, text"]


def test_the_first_hit_on_agent_work_is_right_more_often_than_with_bm25():
    right = figures("--only", "agent", "--text-only")
    assert right["Arc, text"] > right["Plain BM25"] + 10
