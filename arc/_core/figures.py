"""Which of the stored figures belong to a task, and naming those that have no source."""

from collections import defaultdict
from collections.abc import Sequence

from arc._core.records import Artifact, Episode, Figure

_NAMED = 10
_NAMED_FILES = 5


def figures_of(
    answered: Sequence[Figure], episodes: Sequence[Episode], artifacts: Sequence[Artifact]
) -> list[Figure]:
    """Those of a task's answer, and of the version of each file that it delivered."""
    latest = {
        artifact.path: episode
        for episode in sorted(episodes, key=lambda episode: episode.created_at)
        for artifact in episode.artifacts
    }
    paths = [artifact.path for artifact in artifacts if artifact.path in latest]
    return [*answered, *(f for path in paths for f in latest[path].figures if f.file == path)]


def unverified_figures(figures: Sequence[Figure]) -> list[str]:
    """The first few of the text itself, and of each of the first few files."""
    by_file: dict[str, dict[str, None]] = defaultdict(dict)
    for figure in figures:
        if figure.status == "unverified":
            by_file[figure.file][figure.text] = None
    named = []
    for file, texts in list(by_file.items())[:_NAMED_FILES]:
        more = f" and {len(texts) - _NAMED:,} more" * (len(texts) > _NAMED)
        named.append("; ".join(list(texts)[:_NAMED]) + more + f" (in {file})" * bool(file))
    others = len(by_file) - _NAMED_FILES
    return named + [f"some in {others:,} more files"] * (others > 0)
