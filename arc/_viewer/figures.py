"""The figures of a task's answer and of its delivered reports, each with the output behind it."""

from collections.abc import Sequence

from arc._core.entries import ReplyEntry, ToolResultEntry
from arc._core.records import Figure
from arc._core.repository import thread_log
from arc._core.text import clip
from arc._facade.arc import Inspection
from arc._viewer.overview import Json

_AROUND = 3  # lines of output on each side of a figure's own
_LINE_CHARS = 300
_INPUT_CHARS = 4_000


async def figures_page(source: Inspection, task_id: str) -> Json:
    """`calls` has each cited call once, under its episode's id and its own."""
    task, repository = await source.arc.task(task_id), source.repository
    writers = [] if task.mode == "map" else await repository.episodes_of(task.id)
    in_files = [(each.id, figure) for each in writers for figure in each.figures if figure.file]
    cited: dict[str, list[Figure]] = {}
    for figure in (*task.figures, *(figure for _, figure in in_files)):
        if figure.episode_id and figure.call_id:
            cited.setdefault(figure.episode_id, []).append(figure)
    calls: Json = {}
    for episode_id, figures in cited.items():
        calls |= await _calls(source, episode_id, figures)
    return {
        "answer": [figure.model_dump() for figure in task.figures],
        "in_files": [figure.model_dump() | {"writer_id": each} for each, figure in in_files],
        "calls": calls,
    }


async def _calls(source: Inspection, episode_id: str, figures: Sequence[Figure]) -> Json:
    """From the trace or, once that has expired, from the episode and its kept code."""
    repository, mask = source.repository, source.masker.mask
    if not (episode := await repository.episodes.get(episode_id)):
        return {}
    inputs: Json = {call.id: {"arguments": call.arguments} for call in episode.tool_calls}
    outputs = {}
    for entry in await repository.entries(thread_log(episode_id)):
        if isinstance(entry, ReplyEntry):
            inputs |= {b["id"]: b["input"] for b in entry.content if b["type"] == "tool_use"}
        elif isinstance(entry, ToolResultEntry):
            outputs[entry.id] = entry.text
    if code := await repository.code.get(episode_id):  # as its run masked it, and as hooks left it
        inputs |= {step.call_id: step.input for step in code.steps if step.input}
    calls = {}
    for call_id in {figure.call_id for figure in figures}:
        given = source.masker.mask_json(inputs.get(call_id, {}))
        lines = mask(outputs.get(call_id, "")).split("\n")
        own = (each for each in figures if each.call_id == call_id and _is_at(each, lines))
        near = {each.line + by for each in own for by in range(-_AROUND, _AROUND + 1)}
        calls[f"{episode_id} {call_id}"] = {
            "id": episode_id,
            "action": clip(mask(episode.action), _LINE_CHARS),
            "input": [(name, clip(str(value), _INPUT_CHARS)) for name, value in given.items()],
            "has_trace": call_id in outputs,
            "lines": {n: clip(lines[n - 1], _LINE_CHARS) for n in near if 0 < n <= len(lines)},
        }
    return calls


def _is_at(figure: Figure, lines: Sequence[str]) -> bool:
    """A document's lines are counted without Arc's own, so the number alone may mislead."""
    line = "".join(lines[figure.line - 1 : figure.line])
    words = figure.excerpt.strip("…").split()
    return bool(words) and len(line) <= _LINE_CHARS and " ".join(words) in " ".join(line.split())
