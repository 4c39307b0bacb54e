"""Claude plans while a model behind an OpenAI-compatible server reads. Both are scripted here.

For real models, drop `api_key` and `base_url`, and point `local` at your server.
"""

import tempfile
from pathlib import Path

from arc import Arc
from arc.testing import ScriptedServer, call

PLANNER = {"": [call("Thread", action="Read door.txt", model="fast"), "The code is 4821."]}
READER = {"": [call("Read", path="door.txt"), "door.txt gives 4821."]}


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(PLANNER) as claude,
        ScriptedServer(READER) as local,
    ):
        Path(folder, "door.txt").write_text("The door code is 4821.\n")
        arc = Arc(
            workspace=folder,
            instructions=False,
            api_key="scripted-key",
            base_url=claude.url,
            providers={"local": {"type": "openai", "base_url": f"{local.url}/v1"}},
            model_map={"fast": ["local:qwen3:8b", "claude-haiku-5-5"]},  # Claude is the fallback
            models={"local:qwen3:8b": {"context": 32_768, "max_output": 4_096}},
            prices={"local:qwen3:8b": {"input": 0, "output": 0}},
            budget_usd=1,
            policy="rules",
        )
        result = arc.run_sync("What is the door code?")
    print(result.text)
    for model, tokens in sorted(result.usage.by_model.items()):
        print(f"{model}: {tokens.requests} requests, {'paid' if tokens.cost_usd else 'free'}")


if __name__ == "__main__":
    main()
