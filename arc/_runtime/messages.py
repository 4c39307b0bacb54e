"""Arc's own wording in what a model is sent: tagged sections, and episodes as text."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from arc._core.figures import unverified_figures
from arc._core.models import Block, section
from arc._core.records import Episode, unverified_in
from arc._core.text import clip
from arc._tools.local.names import first_few
from arc._tools.local.workspace import Workspace

_CONTEXT_CHARS = 100_000  # of all context episodes together
_LISTED_FILES = 50


@cache
def builtin_prompt(name: str) -> str:
    return files(__package__).joinpath("prompts", f"{name}.md").read_text("utf-8").strip()


def sections(tagged: Sequence[tuple[str, str]]) -> list[Block]:
    return [block for tag, body in tagged for block in section(tag, body)]


def describe_episode(
    episode: Episode, workspace: Workspace, summary_chars: int | None = None
) -> str:
    """An episode as a model reads it. What was observed comes first, so no cut removes it."""
    lines = [f"Episode {episode.id}: {episode.status}"]
    if episode.error:
        lines.append(f"Cause: {workspace.shorten(episode.error)}")
    for label, paths in (
        ("Files read", [p for p in episode.files_read if p not in episode.files_inferred]),
        ("Files that its code named, so probably read", episode.files_inferred),
        ("Files modified", episode.files_modified),
        ("Artifacts", [f"{a.path} ({a.size:,} bytes)" for a in episode.artifacts]),
        ("Replaced, with the earlier version kept", list(episode.replaced)),
        ("Values not found in their source", unverified_in(episode.sources)),
        ("Figures not observed in any tool output", unverified_figures(episode.figures)),
        ("Warnings", episode.warnings),
    ):
        if paths:
            lines.append(f"{label}: {workspace.shorten(first_few(paths, _LISTED_FILES))}")
    lines.append(clip(episode.summary, summary_chars) if summary_chars else episode.summary)
    return "\n".join(lines)


def left_behind_warnings(left_behind: Mapping[str, str]) -> list[str]:
    """One for each cause."""
    by_cause = defaultdict(list)
    for path, cause in left_behind.items():
        by_cause[cause].append(path)
    return [f"{first_few(paths, _LISTED_FILES)}: {cause}." for cause, paths in by_cause.items()]


def context_section(episodes: Sequence[Episode], workspace: Workspace) -> list[Block]:
    share = _CONTEXT_CHARS // max(len(episodes), 1)
    described = (
        f"Action: {clip(e.action, 300)}\n{describe_episode(_uncut(e), workspace, share)}"
        for e in episodes
    )
    return section("context_episodes", "\n\n".join(described))


def withdrawal_notice(calls: Counter[str], episodes: Sequence[Episode]) -> str:
    """The text that replaces refused turns. It quotes none, as any word may be the cause."""
    lines = ["An earlier request was refused, and is left out of this conversation."]
    if calls:
        made = ", ".join(f"{name} ({count})" for name, count in calls.items())
        lines.append(f"These calls had been made for it, and their effects remain: {made}.")
    for episode in episodes[:_LISTED_FILES]:
        files = (
            f"; modified {first_few(episode.files_modified, _LISTED_FILES)}"
            if episode.files_modified
            else ""
        )
        lines.append(f"Episode {episode.id}: {episode.status}{files}")
    if (more := len(episodes) - _LISTED_FILES) > 0:
        lines.append(f"And {more:,} more episodes.")
    return "\n".join(lines)


def _uncut(episode: Episode) -> Episode:
    """The episode with its whole report for a summary, since a thread cannot Inspect it."""
    is_cut = episode.report and episode.summary.startswith(episode.report[:1_000])
    return episode.model_copy(update={"summary": episode.report}) if is_cut else episode
