"""Stored tasks and episodes, laid out for reading."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from arc._cli.figures import figure_lines
from arc._cli.layout import Line, as_text, section, table
from arc._cli.output import (
    cost,
    count,
    duration,
    estimate,
    label,
    local_time,
    status_style,
    visible,
)
from arc._cli.rows import ROWS_SHOWN, cells_to_check, row_table, source_table, sources_of_rows
from arc._core.figures import figures_of
from arc._core.records import Artifact, Episode, EpisodeTrace, RunResult, Task, ToolCall, Visit
from arc._core.usage import Tokens, Usage


def task_list(tasks: Sequence[Task]) -> Iterator[Line]:
    rows: list[list[Line]] = [
        [t.id, _status_text(t.status, t.reason), local_time(t.created_at), label(t.prompt, 60)]
        for t in tasks
    ]
    return table(["TASK", "STATUS", "STARTED", "PROMPT"], rows)


def task_page(
    task: Task, episodes: Sequence[Episode], result: RunResult | None, stages: Sequence[Visit] = ()
) -> Iterator[Line]:
    yield from _fields(
        Task=task.id,
        Status=_status_text(task.status, task.reason),
        Session=task.session_id,
        Flow=task.flow or "",
        Mode=task.mode or "",
        Metadata=_json(task.metadata) if task.metadata else "",
        Model=task.model,
        Started=local_time(task.created_at),
    )
    yield from section("Prompt", _text_lines(task.prompt))
    yield from section("Error", _text_lines(task.error))
    yield from section("Warnings", _text_lines("\n".join(task.warnings)))
    yield from section("Answer", _text_lines(task.text))
    if task.output is not None:
        yield from section("Output", _text_lines(_json(task.output)))
    figures = figures_of(task.figures, episodes, result.artifacts if result else [])
    yield from section("Figures", figure_lines(figures))
    if result and result.rows:
        yield from section("Rows", row_table(result.rows))
        yield from cells_to_check(result.rows)
        yield from section("Sources", sources_of_rows(result.rows))
    visits: list[list[Line]] = [
        [v.name, str(v.number), v.kind, _status_text(v.status), label(v.error or v.text, 60)]
        for v in stages
    ]
    yield from section("Stages", table(["STAGE", "VISIT", "KIND", "STATUS", "RESULT"], visits))
    # A map may have thousands of rows. Those that went wrong are listed first.
    by_need = sorted((e for e in episodes if e.is_row), key=lambda episode: episode.success)
    unlisted = {episode.id for episode in by_need[ROWS_SHOWN:]}
    yield from section("Episodes", _episode_list(episodes, unlisted))
    if result:
        yield from section("Artifacts", _artifacts(result.artifacts))
        shares: dict[str, Tokens] = {}
        for name, share in sorted(result.usage.by_thread.items(), key=lambda x: x[0] in unlisted):
            shares.setdefault("other rows" if name in unlisted else name, Tokens()).add(share)
        yield from section("Bill by thread", _usage_table("THREAD", shares, result.usage))
        yield from section(
            "Bill by model", _usage_table("MODEL", result.usage.by_model, result.usage)
        )
        if result.usage.estimated_usd:
            yield f"  {estimate(result.usage.estimated_usd)}."


def _episode_list(episodes: Sequence[Episode], unlisted: set[str]) -> Iterator[Line]:
    rows: list[list[Line]] = [
        [e.id, _status_text(e.status), e.tier, duration(e.duration_ms / 1000), label(e.action, 60)]
        for e in episodes
        if e.id not in unlisted
    ]
    yield from table(["ID", "STATUS", "TIER", "TIME", "ACTION"], rows)
    if unlisted:
        yield f"… and {len(unlisted):,} more, which --json lists"


def episode_page(
    episode: Episode, trace: EpisodeTrace | None, origin: Episode | None
) -> Iterator[Line]:
    """`origin` is the episode whose output this one reused, if that is still stored."""
    reuses = episode.reused_from and f"{episode.reused_from}, " + (
        f"of task {origin.task_id}" if origin else "which has been forgotten"
    )
    work = f"{count(episode.steps, 'step')}, {duration(episode.duration_ms / 1000)}"
    yield from _fields(
        Episode=episode.id,
        Status=_status_text(episode.status),
        Task=episode.task_id,
        Reuses=reuses or "",
        Tier=episode.tier,
        Model=episode.model,
        Work=f"{work}, cost {cost(episode.usage.cost_usd)}",
        Context=", ".join(episode.parent_episode_ids),
        Groups=", ".join(f"{name} ({signal})" for name, signal in episode.tool_groups.items()),
    )
    yield from section("Action", _text_lines(episode.action))
    if not (episode.is_row and episode.output is not None):  # or it only repeats the output
        yield from section("Summary", _text_lines(episode.summary))
    if (answered := origin or episode).output is not None:
        yield from section("Output", _text_lines(_json(answered.output)))
        yield from section("Sources", source_table(answered.output, answered.sources))
    yield from section("Figures", figure_lines(episode.figures))
    yield from section("Error", _text_lines(episode.error))
    yield from section("Warnings", _text_lines("\n".join(episode.warnings)))
    yield from section("Tool calls", map(_tool_call, episode.tool_calls))
    yield from section("Files read", _files(episode.files_read, episode.file_hashes))
    yield from section("Files modified", _files(episode.files_modified, episode.file_hashes))
    yield from section("Artifacts", _artifacts(episode.artifacts))
    yield from section("Trace", _trace(trace) if trace else ["Expired, or never stored."])


def _status_text(status: str, reason: str | None = None) -> Text:
    return Text(f"{status} ({label(reason)})" if reason else status, status_style(status))


def _fields(**fields: Line) -> Iterator[Line]:
    for name, value in fields.items():
        if value:
            yield Text.assemble((f"{name:<9}", "bold"), as_text(value))


def _text_lines(text: str | None) -> list[str]:
    return visible(text).rstrip("\n").split("\n") if text else []


def _usage_table(heading: str, shares: Mapping[str, Tokens], total: Usage) -> Iterator[Line]:
    def row(name: str, t: Tokens) -> list[str]:
        tokens = (t.input_tokens, t.output_tokens, t.cache_read_tokens, t.cache_write_tokens)
        return [name, *(f"{n:,}" for n in (t.requests, *tokens)), cost(t.cost_usd)]

    headers = [heading, "REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST"]
    rows = [row(name, share) for name, share in (*shares.items(), ("total", total))]
    return table(headers, rows if shares else [], figures=True)


def _artifacts(artifacts: Sequence[Artifact]) -> Iterator[Line]:
    rows = [[a.path, f"{a.size:,}", a.sha256[:12]] for a in artifacts]
    return table(["PATH", "BYTES", "SHA-256"], rows, figures=True)


def _files(paths: Sequence[str], hashes: Mapping[str, str]) -> Iterator[Line]:
    return table(["PATH", "SHA-256"], [[path, hashes.get(path, "")[:12]] for path in paths])


def _tool_call(call: ToolCall) -> str:
    outcome = " (failed)" if call.is_error else ""
    if call.exit_code is not None:
        outcome = f" (exit {call.exit_code})"
    return label(f"{call.name} {call.arguments}", 400) + outcome


def _trace(trace: EpisodeTrace) -> Iterator[Line]:
    for message in trace.messages:
        yield Text(label(str(message.get("role", ""))), "cyan")
        yield from (f"  {line}" for line in _text_lines(_content(message.get("content"))))


def _content(content: Any) -> str:
    """A message's content blocks as plain text."""
    match content:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case list():
            return "\n".join(map(_content, content))
        case {"type": "thinking", "thinking": text}:
            return f"[thinking] {text}"
        case {"type": "tool_use", "name": name, "input": arguments}:
            return f"[call] {name} {_json(arguments)}"
        case {"type": "tool_result"}:
            kind = "error" if content.get("is_error") else "result"
            return f"[{kind}] {_content(content.get('content', ''))}"
        case {"type": kind}:
            return f"[{kind}]"
    return _json(content)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
