"""The scripted model of `arc lab --series --scripted`, which learns nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from arc.testing import Request, ScriptedServer, call

_ACTION = "Work out: "


@contextmanager
def scripted_model(solutions: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Settings for a model that answers each prompt with the first line that its command prints."""

    def reply(request: Request) -> Any:
        if not request.tools:
            return '{"changes": []}'
        prompt = max((each for each in solutions if each in request.prompt), key=len)
        if request.is_orchestrator:
            if not request.step:
                return call("Thread", action=_ACTION + prompt)
            return next((s for s in request.results[0].splitlines() if "ANSWER:" in s), "None.")
        if not request.step:
            return call("Bash", command=solutions[prompt] or "echo unknown")
        return f"ANSWER: {request.results[0].strip().splitlines()[0]}"

    with ScriptedServer(reply, record=False) as server:
        yield {
            "api_key": "scripted",
            "base_url": server.url,
            "providers": {},
            "model_map": {},
            "model": "strong",
            "thread_model": "medium",
        }
