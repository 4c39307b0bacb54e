import runpy
from pathlib import Path

import pytest

PRINTED = {
    "mcp_tools": ["the scripted thread reported: 120 bolts"],
    "instruction_files": [
        "step 1 of the scripted thread had: AGENTS.md",
        "step 2 of the scripted thread had: AGENTS.md, ledger/AGENTS.md",
    ],
    "langgraph_node": [
        'asked: Allow refund to run this? {"order":7}',
        "refunding order 7",
        "the scripted model answered: Order 7 is refunded.",
    ],
}


@pytest.mark.parametrize("name", PRINTED)
def test_the_example_does_what_it_says(name, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # an example changes it
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")

    assert capsys.readouterr().out.splitlines() == PRINTED[name]
