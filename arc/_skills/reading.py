"""Finding `SKILL.md` folders and reading them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from arc._core.errors import ConfigError
from arc._tools.context import Skill
from arc._tools.tool import describe_problems

_BUILTIN = Path(__file__).parent / "builtin"
_MAX_BYTES = 200_000
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)

Triggers = str | list[str]


class _Metadata(BaseModel):
    triggers: Triggers = []


class _FrontMatter(_Metadata):
    name: Annotated[str, Field(max_length=64, pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]
    description: Annotated[str, Field(min_length=1, max_length=1024)]
    metadata: _Metadata | None = None


class _Entry(_Metadata):
    path: str


class _Index(BaseModel):
    skills: list[str | _Entry]


def skills_at(source: str | Path, workspace: Path) -> Iterator[Skill]:
    """From a skill's folder, a folder of those, a JSON index, or "builtin"."""
    path = _BUILTIN if source == "builtin" else workspace / Path(source).expanduser()
    if path.suffix.lower() == ".json":
        for entry in _entries(path):
            yield _skill_in(path.parent / Path(entry.path).expanduser(), entry.triggers)
    elif not path.is_dir() or _manifest(path):
        yield _skill_in(path)
    elif folders := [folder for folder in sorted(path.iterdir()) if _manifest(folder)]:
        yield from map(_skill_in, folders)
    else:
        raise ConfigError(f"No skill in {path}: neither it nor a folder in it has a SKILL.md.")


def _manifest(path: Path) -> Path | None:
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    return next((p for p in candidates if p.name.lower() == "skill.md" and p.is_file()), None)


def _entries(index: Path) -> list[_Entry]:
    try:
        parsed: Any = TypeAdapter(_Index | list[str | _Entry]).validate_json(_text(index))
    except ValidationError:
        raise ConfigError(
            f'{index} is not an index of skills. Write JSON such as {{"skills": ["a-folder", '
            '{"path": "another", "triggers": ["invoice"]}]}.'
        ) from None
    entries = parsed.skills if isinstance(parsed, _Index) else parsed
    return [_Entry(path=entry) if isinstance(entry, str) else entry for entry in entries]


def _skill_in(path: Path, more_triggers: Triggers = "") -> Skill:
    manifest = _manifest(path)
    if manifest is None:
        raise ConfigError(f"No skill at {path}: there is no SKILL.md there.")
    parts = _PARTS.match(_text(manifest))
    if parts is None:
        raise ConfigError(f"{manifest} must begin with a name and description between --- lines.")
    try:
        # Every scalar stays text, so that a skill may be named `2024` or triggered by `no`.
        front = _FrontMatter.model_validate(yaml.load(parts[1], yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise ConfigError(
            f"{manifest} has invalid YAML (quote any text with ': '): {cause}"
        ) from None
    except ValidationError as error:
        raise ConfigError(f"{manifest}: {describe_problems(error)}.") from None
    declared = (front.triggers, (front.metadata or _Metadata()).triggers, more_triggers)
    phrases = (p for each in declared for p in (each.split(",") if isinstance(each, str) else each))
    return Skill(
        name=front.name,
        description=" ".join(front.description.split()),
        body=parts[2].strip(),
        folder=manifest.parent.resolve(),
        triggers=tuple(phrase.strip() for phrase in phrases if phrase.strip()),
    )


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"{path} is over {_MAX_BYTES:,} bytes: move detail to other files.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
