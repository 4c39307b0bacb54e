"""From a table of fields, as a flow, a `Thread` call or `arc map` gives it, to a pydantic model."""

from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, JsonValue, create_model

from arc._core.errors import ConfigError
from arc._core.text import did_you_mean
from arc._runtime.typed_answers import Fields, model_of_schema

STORED_SCHEMA = "$schema"  # the only key of an output that was a class in the author's process

_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": FiniteFloat,
    "boolean": bool,
    "date": date,
    "list": list[JsonValue],
    "object": dict[str, JsonValue],
}
_SPELLINGS = {"str": "string", "text": "string", "int": "integer", "float": "number"}
_SPELLINGS |= {"bool": "boolean", "array": "list", "dict": "object"}


class FieldError(ValueError):
    def __init__(self, path: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.path = path


def checked_output_type(output: Any) -> type[BaseModel] | None:
    """Like `output_type`, for a caller that has no file in which to point at the field."""
    try:
        return output_type(output)
    except FieldError as error:
        where = f"The field {'.'.join(error.path)!r}" if error.path else "The output"
        raise ConfigError(f"{where} is not usable. {error}") from None


def output_type(output: Any) -> type[BaseModel] | None:
    if output is None or (isinstance(output, type) and issubclass(output, BaseModel)):
        return output
    if not (isinstance(output, dict) and output):
        raise FieldError((), 'It must be a table of fields, such as { total = "number" }.')
    if STORED_SCHEMA in output:
        return model_of_schema(output[STORED_SCHEMA])
    return _model(output, ())


def _model(table: dict[str, Any], path: tuple[str, ...]) -> type[BaseModel]:
    # Aliased, so that a field may be called `schema`, `copy` or `due-date`.
    fields: dict[str, Any] = {
        f"f{position}": _field(name, stated, (*path, name))
        for position, (name, stated) in enumerate(table.items())
    }
    return create_model("_".join(("Output", *path)), __base__=Fields, **fields)


def _field(name: str, stated: Any, path: tuple[str, ...]) -> tuple[Any, Any]:
    if not isinstance(stated, str):
        return _type(stated, path), Field(alias=name, title=name)
    word, _, description = (part.strip() for part in stated.partition(":"))
    hint = _type(word.removesuffix("?"), path)
    hint, default = (hint | None, None) if word.endswith("?") else (hint, ...)
    return hint, Field(default, alias=name, title=name, description=description or None)


def _type(stated: Any, path: tuple[str, ...]) -> Any:
    match stated:
        case str():
            word = stated.strip().lower()
            if word.startswith("list[") and word.endswith("]"):
                return list[_type(word[5:-1], path)]  # type: ignore[misc]
            if len(choices := [each.strip() for each in stated.split("|")]) > 1 and all(choices):
                return Literal[tuple(choices)]
            if hint := _TYPES.get(_SPELLINGS.get(word, word)):
                return hint
            known = f"The types are: {', '.join(_TYPES)}."
            raise FieldError(path, f"Unknown type {stated!r}.{did_you_mean(word, _TYPES)} {known}")
        case dict() if stated:
            return _model(stated, path)
        case [dict() as table]:
            return list[_type(table, path)]  # type: ignore[misc]
        case [_, _, *_] if all(isinstance(choice, str) for choice in stated):
            return Literal[tuple(stated)]
    raise FieldError(
        path,
        'Give a type such as "list[string]", two or more choices, a table, or a list of one table.',
    )
