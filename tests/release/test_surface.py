"""The public surface, as the files in `surface/` pin it. A release may only add to them.

To rewrite them: ARC_TEST_UPDATE=1 uv run pytest -n0 tests/release/test_surface.py
"""

import ast
import dataclasses
import difflib
import functools
import inspect
import json
import os
import sys
import textwrap
import types
import typing
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from arc import Arc
from arc._cli import app
from arc._cli.execution import ExitCode
from arc._cli.mcp_server import server_for
from arc._cli.task_flags import TaskFlags
from arc._core.settings import Endpoint
from arc.testing import call

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PUBLIC_MODULES = [
    "arc",
    "arc.consolidation",
    "arc.lab",
    "arc.providers",
    "arc.sandbox",
    "arc.stores",
    "arc.testing",
]
MADE_BY_ARC = {"Run", "Memory"}  # so their constructors are no promise
OPERATORS = {"__call__", "__getitem__", "__iter__", "__len__", "__enter__", "__aenter__"}
BOUNDS = ("gt", "ge", "lt", "le", "min_length", "max_length")


def check_snapshot(name, lines):
    file, now = HERE / "surface" / name, "\n".join(lines).strip() + "\n"
    if os.environ.get("ARC_TEST_UPDATE"):
        file.write_text(now, "utf-8")
    pinned = file.read_text("utf-8")
    if now != pinned:
        diff = difflib.unified_diff(pinned.splitlines(), now.splitlines(), name, "now", lineterm="")
        pytest.fail("\n".join([*diff, "", __doc__]), pytrace=False)


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "arc"


def value_text(value):
    if isinstance(value, Path):
        return f"Path({value.as_posix()!r})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    return "..." if callable(value) or " at 0x" in repr(value) else repr(value)


def resolved(hint, owner):
    """A name that is imported only for type checkers stays as it is written."""
    text = getattr(hint, "__forward_arg__", hint)
    try:
        return eval(text, vars(sys.modules[owner.__module__])) if isinstance(text, str) else hint
    except (NameError, TypeError):
        return text


def attributes_set_by(constructor):
    tree = ast.parse(textwrap.dedent(inspect.getsource(constructor)))
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


class Describer:
    """Words types itself, as their `repr` differs between Python versions."""

    def __init__(self):
        self.met = []  # our classes that the descriptions mention

    def describe(self, name, thing, *, is_exported=True):
        if inspect.isfunction(thing):
            yield from (
                self.function(name, each) for each in typing.get_overloads(thing) or [thing]
            )
        elif isinstance(thing, type) and not typing.get_origin(thing):
            yield f"class {name}{self.bases(thing)}"
            members = [*self.fields(thing), *self.members(thing, is_exported)]
            yield from (f"    {line}" for line in members)
        else:
            yield f"{name} = {self.hint(thing, Arc)}"

    def hint(self, hint, owner):
        hint = resolved(hint, owner)
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Literal:
            return f"Literal[{', '.join(sorted(map(repr, arguments)))}]"
        if origin is typing.Annotated:
            return self.hint(arguments[0], owner)
        parts = [self.hint(each, owner) for each in (hint if type(hint) is list else arguments)]
        if origin in (typing.Union, types.UnionType):
            return " | ".join(sorted(parts, key=lambda part: (part == "None", part)))
        if origin or type(hint) is list:
            return f"{self.hint(origin, owner) if origin else ''}[{', '.join(parts)}]"
        if isinstance(hint, type) and is_ours(hint) and hint not in self.met:
            self.met.append(hint)
        words = {"NoneType": "None", "Ellipsis": "..."}
        name = getattr(hint, "__name__", str(hint))
        return words.get(name, name)

    def function(self, name, function):
        signature, parameters, previous = inspect.signature(function), [], None
        for each in (p for p in signature.parameters.values() if not p.name.startswith("_")):
            if previous == each.POSITIONAL_ONLY != each.kind:
                parameters.append("/")
            if each.kind == each.KEYWORD_ONLY and previous not in (each.kind, each.VAR_POSITIONAL):
                parameters.append("*")
            text = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
            if each.annotation is not each.empty:
                text += f": {self.hint(each.annotation, function)}"
            if each.default is not each.empty:
                text += f" = {value_text(each.default)}"
            parameters.append(text)
            previous = each.kind
        parameters += ["/"] * (previous == inspect.Parameter.POSITIONAL_ONLY)
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        returned = self.hint(signature.return_annotation, function)
        return f"{'async ' * is_async}def {name}({', '.join(parameters)}) -> {returned}"

    def bases(self, cls):
        """What `except` and `isinstance` can tell. Members of a private base show as its own."""
        if issubclass(cls, BaseException):
            kinds = [base.__name__ for base in cls.__bases__]
        else:
            traits = {
                "BaseModel": issubclass(cls, BaseModel),
                "dataclass": dataclasses.is_dataclass(cls),
                "Protocol": typing.Protocol in cls.__bases__,
                "TypedDict": typing.is_typeddict(cls),
                "tuple": issubclass(cls, tuple),
            }
            kinds = [kind for kind, applies in traits.items() if applies]
        return f"({', '.join(kinds)})" if kinds else ""

    def fields(self, cls):
        if issubclass(cls, BaseModel):
            for name, field in cls.model_fields.items():
                default = "..." if field.default_factory else value_text(field.default)
                line = f"{field.alias or name}: {self.hint(field.annotation, cls)}"
                line += "" if field.is_required() else f" = {default}"
                limits = [(b, getattr(m, b, None)) for m in field.metadata for b in BOUNDS]
                yield line + "".join(f"  # {b} {limit}" for b, limit in limits if limit is not None)
        elif dataclasses.is_dataclass(cls):
            for field in (f for f in dataclasses.fields(cls) if not f.name.startswith("_")):
                line = f"{field.name}: {self.hint(field.type, cls)}"
                if field.default is not dataclasses.MISSING:
                    line += f" = {value_text(field.default)}"
                yield line + " = ..." * (field.default_factory is not dataclasses.MISSING)
        else:
            for name, hint in inspect.get_annotations(cls).items():
                if not name.startswith("_"):
                    yield f"{name}: {self.hint(hint, cls)}"

    def members(self, cls, is_exported):
        ours = [base for base in reversed(cls.__mro__) if is_ours(base)]
        members = {name: member for base in ours for name, member in vars(base).items()}
        if not dataclasses.is_dataclass(cls) and is_ours(constructor := members.get("__init__")):
            if is_exported and cls.__name__ not in MADE_BY_ARC:
                yield self.function("__init__", constructor)
            constructors = [vars(b)["__init__"] for b in ours if is_ours(vars(b).get("__init__"))]
            names = set().union(*map(attributes_set_by, constructors))
            yield from (f"attribute {name}" for name in sorted(names) if not name.startswith("_"))
        for name, member in sorted(members.items()):
            if name.startswith("_") and name not in OPERATORS:
                continue
            if isinstance(member, property | functools.cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                yield f"property {name}: {self.hint(getter.__annotations__['return'], getter)}"
            elif isinstance(member, classmethod | staticmethod):
                yield f"@{type(member).__name__} {self.function(name, member.__func__)}"
            elif isinstance(member, Callable) and is_ours(member):
                yield self.function(name, member)


def test_exported_names_and_all_that_they_lead_to_are_as_released():
    describer, lines, homes = Describer(), [], {}
    for module in map(import_module, PUBLIC_MODULES):
        lines += ["", f"# {module.__name__}", ""]
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            home = homes.setdefault(id(thing), module.__name__)
            is_new = home == module.__name__
            lines += describer.describe(name, thing) if is_new else [f"{name} = {home}.{name}"]
    reached = [  # the list grows as it is walked
        list(describer.describe(cls.__name__, cls, is_exported=False))
        for cls in describer.met
        if id(cls) not in homes
    ]
    lines += ["", "# Not exported, but reached through the names above", ""]

    check_snapshot("python.txt", lines + [line for each in sorted(reached) for line in each])


def test_settings_and_their_defaults_are_as_released(workspace):
    describer = Describer()
    lines = list(describer.fields(type(Arc(workspace=workspace).settings)))
    for cls in (*describer.met, Endpoint):  # the last is a table in `providers`
        if cls.__name__ not in import_module("arc").__all__:
            lines += ["", *describer.describe(cls.__name__, cls, is_exported=False)]

    check_snapshot("settings.txt", lines)


def test_every_other_module_has_an_underscore_in_its_path():
    names = set()
    for folder in ("arc", "stores", "sandbox", "consolidation"):
        for file in (ROOT / folder).rglob("*.py"):
            parts = file.relative_to(ROOT).with_suffix("").parts
            name = ".".join(parts if folder == "arc" else ("arc", *parts))
            names.add(name.removesuffix(".__init__"))

    assert sorted(name for name in names if "._" not in name) == PUBLIC_MODULES


def command_lines(path, command):
    yield from ("", path)
    options = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each not in options]
    for each in arguments + sorted(options, key=lambda option: option.opts):
        words = [*each.opts, *each.secondary_opts] if each in options else []
        if not getattr(each, "is_flag", False):
            words.append(each.metavar or each.name.upper())
            words += ["(required)"] * each.required
            words += ["(repeatable)"] * (each.multiple or each.nargs == -1)
            words += [f"= {value_text(each.default)}"] * (each.default is not None)
        yield f"    {' '.join(words)}"
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(f"{path} {name}", subcommand)


def test_commands_flags_and_exit_codes_are_as_released():
    codes = (f"exit {code.value}: {code.name.lower()}" for code in ExitCode)

    check_snapshot("cli.txt", [*command_lines("arc", typer.main.get_command(app)), "", *codes])


class UnstartedSandbox:
    """Enough of a backend for a thread to be offered the bridge's tools, on any machine."""

    name = "unstarted"

    async def problem(self):
        return None

    async def describe(self):
        return ""

    async def start(self, spec):
        raise AssertionError("no tool is called, so no sandbox is needed")

    async def leaks(self):
        return []

    async def remove(self, leak):
        pass


def unworded(schema):
    """Descriptions are prompts, which may be improved."""
    if isinstance(schema, list):
        return list(map(unworded, schema))
    if not isinstance(schema, dict):
        return schema
    kept = (k for k, v in schema.items() if not (k in ("description", "title") and type(v) is str))
    return {key: unworded(schema[key]) for key in kept}


def tool_lines(heading, schemas):
    yield from ("", f"# {heading}", "")
    for name, schema in sorted(schemas.items()):
        rest = unworded(schema)
        properties, required = rest.pop("properties"), rest.pop("required", [])
        yield f"{name} {json.dumps(rest, sort_keys=True)}"
        for argument, shape in properties.items():
            mark = "" if argument in required else "?"
            yield f"    {argument}{mark} {json.dumps(shape, sort_keys=True)}"


async def test_the_tools_that_models_see_are_as_released(make_arc, server):
    threads = [call("Thread", action="local", local=True), call("Thread", action="bridged")]
    script = {"go": [threads, "done"], "": ["ok"]}
    arc = make_arc(script, sandbox=UnstartedSandbox(), ask_user="later", tell_user=print)
    assert [episode.success for episode in (await arc.run("go")).episodes] == [True, True]

    lines = []
    for prompt, who in {"go": "Orchestrator", "local": "Thread", "bridged": "Bridged"}.items():
        tools = server.requests_for(prompt)[0].body["tools"]
        lines += tool_lines(who, {tool["name"]: tool["input_schema"] for tool in tools})
    served = await server_for(arc, TaskFlags()).list_tools()
    lines += tool_lines("Client of `arc mcp`", {tool.name: tool.input_schema for tool in served})

    check_snapshot("tools.txt", lines)
