"""Records as HTML, for Jupyter. Every text goes through `paragraph`, `_block` or `table`."""

from collections.abc import Iterable, Sequence
from html import escape

from arc._core.records import Artifact, Episode, Hit, RunResult
from arc._core.text import clip, one_line, well_formed
from arc._core.usage import Tokens

_TEXT_CHARS = 20_000
_CELL_CHARS = 300
_ROWS = 100
# Jupyter typesets what lies between dollar signs, except inside these classes.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore"'
_LEFT = 'style="text-align:left;vertical-align:top"'


def result_html(result: RunResult) -> str:
    episodes = [(e.action, e.status, e.tier, e.summary, _cost(e.usage)) for e in result.episodes]
    parts = [
        paragraph(f"Task {result.task_id}: {result.status}, {_bill(result.usage)}"),
        _block(result.error or result.reason or ""),
        _block(result.text),
        _block("" if result.output is None else repr(result.output)),
        table(("Thread", "Status", "Tier", "Summary", "Cost"), episodes),
        _artifacts(result.artifacts),
    ]
    return "".join(parts)


def episode_html(episode: Episode) -> str:
    calls = [
        (call.name, call.arguments, "error" if call.is_error else "ok")
        for call in episode.tool_calls
    ]
    facts = {
        "Model": episode.model,
        "Bill": _bill(episode.usage) if episode.usage.requests else "",
        "Sandbox": episode.sandbox,
        "Read": ", ".join(episode.files_read),
        "Modified": ", ".join(episode.files_modified),
        "Builds on": ", ".join(episode.parent_episode_ids),
        "Error": episode.error,
        "Warnings": " ".join(episode.warnings),
    }
    parts = [
        paragraph(f"Episode {episode.id}: {episode.status}, {episode.created_at:%Y-%m-%d %H:%M}"),
        _block(f"Action: {episode.action}" if episode.action else ""),
        _block(episode.summary),
        table(("Observed", ""), [(name, text) for name, text in facts.items() if text]),
        table(("Tool", "Arguments", "Result"), calls),
        _artifacts(episode.artifacts),
    ]
    return "".join(parts)


def hit_html(hit: Hit) -> str:
    sources = f", from {', '.join(hit.source_ids)}" if hit.source_ids else ""
    heading = f"{hit.kind.capitalize()} {hit.id}, {hit.created_at:%Y-%m-%d}{sources}"
    return paragraph(one_line(heading, _CELL_CHARS)) + _block(hit.text)


def paragraph(text: str) -> str:
    return f"<p {_PLAIN}>{_escaped(text)}</p>"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    head, body = _row("th", headings), "".join(_row("td", row) for row in rows[:_ROWS])
    rest = paragraph(f"… and {len(rows) - _ROWS:,} more") if len(rows) > _ROWS else ""
    return f"<table {_PLAIN}><thead>{head}</thead><tbody>{body}</tbody></table>{rest}"


def _row(tag: str, cells: Iterable[str]) -> str:
    texts = (_escaped(one_line(cell, _CELL_CHARS)) for cell in cells)
    return "<tr>" + "".join(f"<{tag} {_LEFT}>{text}</{tag}>" for text in texts) + "</tr>"


def _block(text: str) -> str:
    if not text:
        return ""
    return f'<pre style="white-space:pre-wrap">{_escaped(clip(text, _TEXT_CHARS))}</pre>'


def _escaped(text: str) -> str:
    return escape(well_formed(text))


def _artifacts(artifacts: Sequence[Artifact]) -> str:
    rows = [(each.path, f"{each.size:,}", each.sha256[:12]) for each in artifacts]
    return table(("Artifact", "Bytes", "SHA-256"), rows)


def _bill(usage: Tokens) -> str:
    tokens = usage.prompt_tokens + usage.output_tokens
    return f"{usage.requests:,} requests, {tokens:,} tokens, {_cost(usage)}"


def _cost(usage: Tokens) -> str:
    return "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
