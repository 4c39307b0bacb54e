import runpy
from pathlib import Path


def test_claude_plans_and_a_local_model_reads(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "other_models.py", run_name="__main__")

    assert capsys.readouterr().out.splitlines() == [
        "The code is 4821.",
        "claude-opus-5-6: 2 requests, paid",
        "local:qwen3:8b: 2 requests, free",
    ]
