import os
import re
import runpy
from pathlib import Path
from statistics import fmean

import pytest

from arc._core.repository import Repository
from arc.stores import MemoryStore
from arc.stores._open import open_index

ROOT = Path(__file__).parents[2]


@pytest.fixture
def benchmark():
    return runpy.run_path(ROOT / "benchmarks" / "locomo.py")


@pytest.fixture
def figures(benchmark, monkeypatch, capsys):
    async def run(*flags, **constants):
        """The first figure in each row of the table."""
        monkeypatch.setattr("sys.argv", ["locomo.py", *map(str, flags)])
        benchmark["main"].__globals__.update(constants)
        await benchmark["main"]()
        rows = re.findall(r"^  (.+?)  +([\d.]+)", capsys.readouterr().out, re.M)
        return {name: float(figure) for name, figure in rows}

    return run


@pytest.fixture
def data():
    folder = Path(os.environ.get("ARC_TEST_DATA") or ROOT.parent / "shared" / "data", "locomo")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    return folder / "dev.json"


async def test_text_alone_recalls_76_percent_of_the_evidence_in_conversations(data, benchmark):
    """Every question, straight from the index. The slow test consolidates first."""
    store, recalls = MemoryStore(), []
    index = open_index(store, "text")
    for episodes, questions in benchmark["conversations"](data):
        await Repository(store, episodes[0].scope).episodes.add(*episodes)
        for question in questions:
            hits = await index.search(question.scope, question.text, 10)
            recalls.append(benchmark["recall"](question, [hit.id for hit in hits]))
    await index.close()
    assert fmean(recalls) >= 0.76


@pytest.mark.skipif(
    not os.environ.get("ARC_TEST_SLOW"), reason="It takes two minutes of CPU. Set ARC_TEST_SLOW=1."
)
@pytest.mark.timeout(900)
async def test_recall_after_consolidation_is_76_percent_by_text_and_80_with_vectors(data, figures):
    recall = await figures("--data", data, "--only", "locomo")
    assert min(recall["Arc, text"], recall["Arc, text, mixed search"]) >= 76
    assert min(recall["Arc, vectors"], recall["Arc, vectors, mixed search"]) >= 80
    assert recall["Arc, vectors"] > recall["Arc, text"]


async def test_the_first_hit_on_agent_work_is_right_more_often_than_with_bm25(figures):
    right = await figures("--only", "agent", "--text-only", AGENT_SEEDS=[10])
    assert min(right["Arc, text"], right["Arc, text, mixed search"]) > right["Plain BM25"] + 10
