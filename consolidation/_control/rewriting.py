"""Erasing text from a record or a journal, and leaving what gives it its structure."""

from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from arc._core.entries import RawEntry, parse_entry
from arc._core.models import THINKING
from arc._core.records import (
    APPROVAL_OPTIONS,
    ONE_AT_A_TIME,
    Episode,
    EpisodeCode,
    Figure,
    Question,
    Record,
    Task,
    ThreadBatch,
)
from arc._core.repository import DAMAGED
from arc._core.transcript import Transcript
from arc.consolidation._control.eraser import MARKER, Eraser
from arc.consolidation._control.values import map_texts

R = TypeVar("R", bound=Record)

_FIXED = frozenset(
    {"id", "scope", "superseded_by", "recalled", "payer", "prompt_hash", "sha256", "category"}
    | {"type", "role", "status", "stop_reason", "notice", "name", "model", "tier", "tools", "kind"}
    | {"sandbox", "skill", "skills", "signature", "data", "media_type", "cache_control"}
    | {"purpose", "reused_from", "fingerprint", "tool"}
)
# Of any shape, so their keys are text too.
_FREE = ("input", "output", "finish", "metadata", "caller")
_BY_NAME = ("regions", "tool_groups", "output_schema")  # their keys are an author's, not ours
_BY_PATH = ("hashes", "file_hashes", "inherited", "opened", "partial", "written", "written_hashes")
_TEXT_BY_PATH = ("artifacts", "left_behind", "replaced", "sources")
_FLOW_WIRING = ("tool", "model", "tools", "skill", "regions", "append_to", "to", "on", "when")


def erased_record(record: R, eraser: Eraser) -> R:
    """The record itself, if it holds nothing to erase."""
    fields = record.model_dump()
    erased = _erased(fields, eraser)
    if isinstance(record, Question) and record.kind == "approval":  # these are Arc's own words
        erased["options"] = record.options
        if is_a_choice(record.answer):
            erased["answer"] = record.answer
    if isinstance(record, ThreadBatch) and record.items_are_json:
        erased["items"] = [_erased_json(item, eraser) for item in record.items]
    if erased == fields:
        return record
    declared = type(record).model_fields.items()
    choices = {name: fields[name] for name, f in declared if "Literal[" in repr(f.annotation)}
    return record.model_validate(erased | choices)


def without_sources(
    record: Task | Episode | EpisodeCode, gone: Container[str], *, is_near: bool
) -> Record:
    """Its figures no longer quote the episodes that are gone, nor outlive their own sentences.

    An unverified figure does not say whose output it quotes, so `is_near` decides.
    """

    def kept(figures: list[Figure], text: str | None = None) -> list[Figure]:
        blank = {"excerpt": "", "path": "", "place": "", "line": 0}
        return [
            each.model_copy(update=blank)
            if each.episode_id in gone or (is_near and each.status == "unverified")
            else each
            for each in figures
            if text is None or each.file or MARKER not in text or each.text in text
        ]

    if isinstance(record, EpisodeCode):
        steps = [step.model_copy(update={"typed": kept(step.typed)}) for step in record.steps]
        return record.model_copy(update={"steps": steps})
    text = record.text if isinstance(record, Task) else record.report or record.summary
    return record.model_copy(update={"figures": kept(record.figures, text)})


def is_a_choice(answer: str | None) -> bool:
    """Whether an approval's answer is one of its options, however shortened, and not free text."""
    typed = (answer or "").strip().lower()
    return bool(typed) and any(o.startswith(typed) for o in (*APPROVAL_OPTIONS, ONE_AT_A_TIME))


def erased_journal(
    entries: list[RawEntry], eraser: Eraser, of_turn: Callable[[str], Eraser] | None = None
) -> list[RawEntry]:
    """`of_turn` gives the eraser that takes over when a turn begins, from the turn's id."""
    erased = []
    for entry in entries:
        if of_turn and entry.get("type") == "turn":
            eraser = of_turn(entry["id"])
        erased.append(_erased(entry, eraser))
    return entries if erased == entries else without_thinking(erased)


def without_thinking(entries: Sequence[RawEntry]) -> list[RawEntry]:
    """A thinking block is signed over all that precedes it, so it cannot survive a change."""
    unsigned = [_unsigned(entry) for entry in entries]
    types = {entry.get("type") for entry in entries}
    if "compacted" in types and DAMAGED not in types:  # a damaged one is never continued
        _move_cuts(entries, unsigned)
    return unsigned


def _move_cuts(entries: Sequence[RawEntry], unsigned: list[RawEntry]) -> None:
    """A reply that was all thinking has gone, so a cut must find its own reply again."""
    before, after = Transcript(), Transcript()
    for at, entry in enumerate(entries):
        if entry["type"] == "compacted":
            passed = sum(
                m.role == "assistant" and any(b["type"] not in THINKING for b in m.content)
                for m in before.messages[: entry["cut"]]
            )
            replies = [n for n, m in enumerate(after.messages) if m.role == "assistant"]
            unsigned[at] = {**entry, "cut": [*replies[passed:], len(after.messages)][0]}
        before.apply(parse_entry(entry))
        after.apply(parse_entry(unsigned[at]))


def _unsigned(holder: dict[str, Any]) -> dict[str, Any]:
    if "messages" in holder:
        messages = map(_unsigned, holder["messages"])
        return {**holder, "messages": [message for message in messages if message["content"]]}
    if isinstance(blocks := holder.get("content"), list):
        return {**holder, "content": [b for b in blocks if b.get("type") not in THINKING]}
    return holder


def _erased(value: Any, eraser: Eraser) -> Any:
    if isinstance(value, str):
        return eraser.erase(value)
    if isinstance(value, list | tuple):
        return type(value)(_erased(item, eraser) for item in value)
    if isinstance(value, dict):
        return {name: _erased_field(name, item, eraser) for name, item in value.items()}
    return value


def _erased_field(name: str, value: Any, eraser: Eraser) -> Any:
    if not value or name in _FIXED or name.endswith(("_id", "_ids")):
        return value
    if name in _FREE:
        return _erased_freely(value, eraser)
    if name in _BY_NAME:
        return map_texts(value, eraser.erase)
    if name == "flow" and isinstance(value, dict):
        stages = {key: _erased_step(stage, eraser) for key, stage in value["stages"].items()}
        return {**map_texts(value, eraser.erase), "stages": stages}
    if name in _BY_PATH or (name in ("read", "wrote") and isinstance(value, dict)):
        return {eraser.erase(path): sha256 for path, sha256 in value.items()}
    if name in _TEXT_BY_PATH and isinstance(value, dict):
        return {eraser.erase(path): _erased(item, eraser) for path, item in value.items()}
    if name in ("document", "table_row"):
        return _erased_json(value, eraser)
    return _erased(value, eraser)


def _erased_json(text: str, eraser: Eraser) -> str:
    """If the text is JSON, it must still parse."""
    try:
        value = from_json(text)
    except ValueError:
        return eraser.erase(text)
    erased = _erased_freely(value, eraser)
    return text if erased == value else to_json(erased).decode()


def _erased_step(step: dict[str, Any], eraser: Eraser) -> dict[str, Any]:
    """A flow's stage or transition keeps the names that it runs by."""
    erased = {k: v if k in _FLOW_WIRING else map_texts(v, eraser.erase) for k, v in step.items()}
    if "next" in step:
        erased["next"] = [_erased_step(each, eraser) for each in step["next"]]
    return erased


def _erased_freely(value: Any, eraser: Eraser) -> Any:
    if isinstance(value, list):
        return [_erased_freely(item, eraser) for item in value]
    if isinstance(value, dict):
        return {eraser.erase(key): _erased_freely(item, eraser) for key, item in value.items()}
    is_text = type(value) in (str, int, float)  # a phone number may be stored as a number
    return eraser.erase(str(value)) if is_text and eraser.finds(str(value)) else value
