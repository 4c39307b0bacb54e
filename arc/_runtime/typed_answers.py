"""Holding a model's final reply to a type."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, JsonValue, RootModel, ValidationError
from pydantic_core import from_json, to_json

from arc._agent.journal import FollowUp
from arc._core.entries import EndEntry
from arc._core.models import Block, section
from arc._core.transcript import Turn
from arc._tools.local.names import first_few
from arc._tools.tool import describe_problems

_RETRIES = 2
_QUOTES = "_quotes"
_QUOTING = (
    "Each value is looked for in the source. For one that it does not spell out, such as a "
    f'judgement or a sum, add "{_QUOTES}": {{FIELD: "a passage, copied exactly"}}. '
)
_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*)\n```", re.DOTALL | re.MULTILINE)


class Fields(BaseModel):
    """The base of each model that is made from a table of fields, and not by a user."""


def answer_format(schema: dict[str, Any] | None, with_quotes: bool = False) -> list[Block]:
    if schema is None:
        return []
    rule = "A program reads your final reply. It must be only JSON that fits this schema:"
    return section("answer_format", f"{_QUOTING * with_quotes}{rule}\n{to_json(schema).decode()}")


def judge_typed(
    turn: Turn,
    answer: str,
    expected: type[BaseModel],
    may_retry: bool = True,
    on_valid: Callable[[BaseModel, dict[str, Any]], None] = lambda valid, quotes: None,
) -> EndEntry | FollowUp:
    """End with the answer's JSON if it fits. Otherwise send the model back, or fail."""
    problem = ""
    # The last reply may be all of the JSON, and what came before it only words.
    for text in dict.fromkeys([answer, turn.replies[-1].text]):
        fenced = _FENCED.search(text)
        document, quotes = _without_quotes(fenced[1] if fenced else text)
        try:
            valid = expected.model_validate_json(document)
        except ValidationError as error:
            problem = problem or f"does not fit {expected.__name__}: {describe_problems(error)}."
        else:
            on_valid(valid, quotes)
            if isinstance(valid, Fields):  # so that "12.5" is stored as a number
                document = valid.model_dump_json(by_alias=True)
            return EndEntry(status="completed", text=answer, document=document)
    if may_retry and turn.notices["invalid_output"] < _RETRIES:
        return FollowUp("invalid_output", f"Your answer {problem} Send only the JSON.")
    return EndEntry(status="failed", text=answer, error=f"The answer still {problem}")


def ask_for_sources(paths: Sequence[str]) -> FollowUp:
    return FollowUp(
        "unverified",
        f"Not found in the source: {first_few(paths, 30)}. Check each. Correct it or, if it is a "
        f'judgement or was computed, give a passage for it in "{_QUOTES}", copied exactly. '
        "Never invent one. Send the whole JSON again.",
    )


def _without_quotes(document: str) -> tuple[str, dict[str, Any]]:
    """The answer as its type knows it, and the passages that came with it."""
    try:
        parsed = from_json(document) if f'"{_QUOTES}"' in document else None
    except ValueError:
        parsed = None
    if not (isinstance(parsed, dict) and _QUOTES in parsed):
        return document, {}
    quotes = parsed.pop(_QUOTES)
    return to_json(parsed).decode(), quotes if isinstance(quotes, dict) else {}


def schema_key(schema: dict[str, Any]) -> str:
    return json.dumps(schema, sort_keys=True)


def model_of_schema(schema: dict[str, Any]) -> type[BaseModel]:
    """A model that checks a JSON schema, in place of a class that only another process has."""
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    # With a registry of its own, it never fetches a `$ref`.
    validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER, registry=Registry())

    def check(value: JsonValue) -> JsonValue:
        for error in validator.iter_errors(value):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value

    class Output(RootModel[Annotated[JsonValue, AfterValidator(check)]]):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return schema

    return Output
