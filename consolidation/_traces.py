"""Reading an episode's tool calls: from its trace or, once that has expired, from what is kept."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic_core import to_json

from arc._core.models import Block, text_of
from arc._core.records import Episode, EpisodeTrace
from arc._core.repository import Repository
from arc._core.text import both_ends, one_line
from arc.consolidation._policies.protocol import ToolStep

MAX_STEPS = 30
_INPUT_CHARS = 2_000
_ERROR_CHARS = 500
_CALLS_TO_A_FIX = 8
_WORD = re.compile(r"\w+")
_ERROR_TEXT = re.compile(r"\s*(?:error\b|Traceback \(most recent)", re.IGNORECASE)


def tool_results(trace: EpisodeTrace) -> list[tuple[Block, str]]:
    """Each call with the text of its result, oldest first. An imported trace may lack the call."""
    return [(call, text_of(result.get("content", ""))) for call, result in _calls(trace)]


async def steps_of(
    repository: Repository, episode: Episode, mask: Callable[[str], str]
) -> list[ToolStep]:
    """An episode's calls in order. Of too many, the failures and their fixes, then the latest."""
    trace = await repository.trace(episode.id)
    calls = _traced_calls(trace, episode) if trace else []
    if not calls and (code := await repository.code.get(episode.id)):
        shortened = {call.id: call.arguments for call in episode.tool_calls}
        calls = [
            ToolStep(s.tool, _as_text(s.input or shortened.get(s.call_id, "")), s.failed)
            for s in code.steps
        ]
    calls = calls or [ToolStep(c.name, c.arguments, c.is_error) for c in episode.tool_calls]
    return await asyncio.to_thread(_bounded, calls, mask) if calls else []


def _calls(trace: EpisodeTrace) -> list[tuple[Block, Block]]:
    """Each result with the latest call of its id, as other agents use an id more than once."""
    contents = (message.get("content") for message in trace.messages)
    calls: dict[Any, Block] = {}
    pairs = []
    for block in (b for content in contents if isinstance(content, list) for b in content):
        if block.get("type") == "tool_use":
            calls[block.get("id")] = block
        elif block.get("type") == "tool_result":
            pairs.append((calls.get(block.get("tool_use_id"), {}), block))
    return pairs


def _traced_calls(trace: EpisodeTrace, episode: Episode) -> list[ToolStep]:
    """A trace from elsewhere may mark no errors, and then a result's opening decides."""
    observed = {call.id for call in episode.tool_calls}
    steps = []
    for call, result in _calls(trace):
        text = text_of(result.get("content", ""))
        is_error = call.get("id") not in observed and _ERROR_TEXT.match(text)
        failed = bool(result.get("is_error", is_error))
        given = _as_text(call.get("input", ""))
        steps.append(ToolStep(str(call.get("name", "")), given, failed, text if failed else ""))
    return steps


def _as_text(given: object) -> str:
    """Code and commands as they were written, and other arguments as JSON."""
    if isinstance(given, dict) and given.keys() - {"timeout"} in ({"code"}, {"command"}):
        given = given.get("code", given.get("command"))
    return given if isinstance(given, str) else to_json(given).decode()


def _bounded(calls: Sequence[ToolStep], mask: Callable[[str], str]) -> list[ToolStep]:
    failures = [at for at, call in enumerate(calls) if call.failed][-MAX_STEPS // 2 :]
    fixes = {at: fix for at in failures if (fix := _fix_of(calls, at)) is not None}
    by_worth = dict.fromkeys([*failures, *fixes.values(), *reversed(range(len(calls)))])
    # Masking comes first: a secret that was cut in two would no longer be recognised.
    kept = {
        at: ToolStep(
            one_line(mask(calls[at].tool), 100),
            both_ends(mask(calls[at].input), _INPUT_CHARS),
            calls[at].failed,
            _ends(mask(calls[at].error).strip()),
        )
        for at in sorted(islice(by_worth, MAX_STEPS))
    }
    return [replace(s, fix=kept[fixes[at]]) if at in fixes else s for at, s in kept.items()]


def _ends(error: str) -> str:
    """Mostly the end, where a traceback names its cause."""
    head = _ERROR_CHARS // 4
    is_short = len(error) <= _ERROR_CHARS
    return error if is_short else f"{error[:head]} […] {error[head - _ERROR_CHARS :]}"


def _fix_of(calls: Sequence[ToolStep], at: int) -> int | None:
    """Of the next calls to the same tool that worked, the first that is most like this one."""
    words = set(_WORD.findall(calls[at].input))
    later = (n for n in range(at + 1, len(calls)) if calls[n].tool == calls[at].tool)
    worked = [n for n in islice(later, _CALLS_TO_A_FIX) if not calls[n].failed]
    return max(worked, key=lambda n: len(words & set(_WORD.findall(calls[n].input))), default=None)
