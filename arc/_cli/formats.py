"""How figures, statuses and labels read, the same in every view."""

from datetime import datetime
from typing import Any

from rich.text import Text

from arc._cli.output import visible
from arc._core.text import one_line

_STATUS_STYLES = {"completed": "green", "failed": "red", "running": "cyan"}
_MAIN_ARGUMENTS = ("command", "pattern", "path", "query", "question", "episode_id")


def cost(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if usd < 1 else f"${usd:,.2f}"


def estimate(usd: float) -> str:
    return f"{cost(usd)} of that is the most that requests with no reported usage can have cost"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in by_name.items()) or "nothing"


def label(text: str, limit: int = 100) -> str:
    return visible(one_line(text, limit))


def stage_label(name: str, number: int) -> str:
    return f"stage {label(name)}" + f", visit {number}" * (number > 1)


def tool_label(name: str, arguments: dict[str, Any]) -> str:
    subject = next((arguments[key] for key in _MAIN_ARGUMENTS if key in arguments), "")
    return label(f"{name} {subject}")


def status_style(status: str) -> str:
    return _STATUS_STYLES.get(status, "yellow")


def status_text(status: str, reason: str | None = None) -> Text:
    return Text(f"{status} ({label(reason)})" if reason else status, status_style(status))
