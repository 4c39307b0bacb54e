"""Other agents' runs, in chat-completions or Messages format, as episodes with their traces."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from arc._core.errors import ConfigError
from arc._core.records import Episode, EpisodeTrace, Feedback, ToolCall
from arc._core.text import one_line, well_formed

_START = datetime(2025, 1, 1, tzinfo=UTC)
_ARGUMENT_CHARS = 200
_OUTCOME_KEYS = ("success", "good", "resolved", "reward", "outcome")
_VERDICTS = dict.fromkeys(("good", "success", "pass", "passed", "true"), True)
_VERDICTS |= dict.fromkeys(("bad", "failure", "fail", "failed", "false"), False)
# Chat completions has no flag for a failed call.
_ERROR = re.compile(
    r'\s*(?:(?:\w*error|\w*exception)\s*:|traceback \(|\{\s*"error"\s*:\s*["{])', re.I
)

Block = dict[str, Any]


@dataclass(frozen=True)
class Trajectory:
    """One run. Runs with the same `task` are trials of it."""

    episode: Episode
    trace: EpisodeTrace
    feedback: Feedback | None
    task: str


def messages_of(run: object) -> list[Any] | None:
    """The run itself if it is a list of messages, or else its field that is one."""
    fields = [run.get("messages"), *run.values()] if isinstance(run, dict) else [run]
    lists = (each for each in fields if isinstance(each, list) and each)
    return next((each for each in lists if isinstance(each[0], dict) and "role" in each[0]), None)


def trajectories_of(runs: Sequence[object], name: str) -> Iterator[Trajectory]:
    for number, run in enumerate(runs, 1):
        try:
            yield _trajectory(run, number)
        except ValueError as error:
            raise ConfigError(f"In {name}, run {number}: {one_line(str(error), 300)}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"In {name}, run {number} has a message in neither chat-completions nor Messages "
                f"format ({type(error).__name__}: {error})."
            ) from None


def _trajectory(run: object, number: int) -> Trajectory:
    if (given := messages_of(run)) is None:
        raise ValueError('it has no list of messages, such as "messages": [{"role": "user", ...}].')
    fields = run if isinstance(run, dict) else {}
    messages = _converted(given)
    blocks = [(message["role"], block) for message in messages for block in message["content"]]
    asked, said = (
        [block["text"] for role, block in blocks if role == by and block["type"] == "text"]
        for by in ("user", "assistant")
    )
    failed = {block["tool_use_id"] for _, block in blocks if block.get("is_error")}
    id = f"run_{number}" if fields.get("id") is None else str(fields["id"])
    episode = Episode(
        id=id,
        task_id=f"task_{id}",
        session_id=f"session_{id}",
        created_at=fields.get("created_at") or _START + timedelta(hours=number),
        action=asked[0] if asked else "",
        summary=said[-1] if said else "",
        steps=sum(message["role"] == "assistant" for message in messages),
        tool_calls=[
            ToolCall(
                name=block["name"],
                id=block["id"],
                arguments=one_line(json.dumps(block["input"], ensure_ascii=False), _ARGUMENT_CHARS),
                is_error=block["id"] in failed,
            )
            for _, block in blocks
            if block["type"] == "tool_use"
        ],
    )
    good, reason = _outcome(fields), str(fields.get("reason") or "")
    verdict = Feedback(
        id=episode.task_id, created_at=episode.created_at, good=bool(good), reason=reason
    )
    return Trajectory(
        episode,
        EpisodeTrace(episode_id=id, messages=messages, created_at=episode.created_at),
        None if good is None else verdict,
        episode.task_id if fields.get("task_id") is None else str(fields["task_id"]),
    )


def _outcome(fields: Mapping[str, Any]) -> bool | None:
    for key in _OUTCOME_KEYS:
        if isinstance(value := fields.get(key), int | float):
            return value >= 1
        if value is not None:
            if (good := _VERDICTS.get(str(value).lower())) is None:
                raise ValueError(f"{key} must be true, false or a number, not {value!r}.")
            return good
    return None


def _converted(given: Sequence[Any]) -> list[dict[str, Any]]:
    """In Messages format, as Arc's own traces are: only text, calls and their results."""
    messages: list[dict[str, Any]] = []
    ids: dict[str, str] = {}  # the latest call with each id, since some logs use an id again
    calls = 0
    for message in given:
        if message["role"] in ("system", "developer"):
            continue
        for block in _blocks(message):
            if block["type"] == "tool_use":
                calls += 1
                own = block["id"]
                block["id"] = ids[own] = f"{own}_{calls}" if own in ids else own
            elif block["type"] == "tool_result":
                block["tool_use_id"] = ids.get(block["tool_use_id"], block["tool_use_id"])
            role = "assistant" if message["role"] == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"].append(block)
    return messages


def _blocks(message: Mapping[str, Any]) -> Iterator[Block]:
    content = message.get("content") or ""
    if message["role"] == "tool":
        yield _result(message["tool_call_id"], message)
        return
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "text" and part["text"].strip():
            yield {"type": "text", "text": well_formed(part["text"])}
        elif part["type"] == "tool_use":
            yield _call(part["id"], part["name"], part.get("input"))
        elif part["type"] == "tool_result":
            yield _result(part["tool_use_id"], part)
    for call in message.get("tool_calls") or ():
        yield _call(call["id"], call["function"]["name"], call["function"].get("arguments"))


def _call(id: object, name: str, arguments: Any) -> Block:
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) and arguments else arguments
    except ValueError:
        parsed = arguments  # the model wrote broken JSON, which is part of what happened
    input = parsed if isinstance(parsed, dict) else {"arguments": parsed} if parsed else {}
    return {"type": "tool_use", "id": str(id), "name": name, "input": input}


def _result(id: object, result: Mapping[str, Any]) -> Block:
    content = result.get("content") or ""
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        content = "\n".join(part["text"] for part in content if part["type"] == "text")
    text = well_formed(content if isinstance(content, str) else json.dumps(content))
    is_error = bool(result.get("is_error", _ERROR.match(text)))
    return {"type": "tool_result", "tool_use_id": str(id), "content": text, "is_error": is_error}
