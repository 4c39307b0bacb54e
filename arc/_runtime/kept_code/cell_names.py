"""Which variables a Python cell takes from earlier cells, and which it leaves for later ones."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ONLY_LOOK = {"print", "display", "len", "repr", "str", "type", "round", "sum", "min", "max"}
ANY = "*"  # among those that a cell sets, after `from module import *` or `exec`


@dataclass
class Names:
    uses: set[str] = field(default_factory=set)  # before it has assigned them itself
    assigns: set[str] = field(default_factory=set)  # for certain, if it runs to its end
    sets: set[str] = field(default_factory=set)  # those, and any that it may assign or alter
    imports: set[str] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    deferred: set[str] = field(default_factory=set)  # which its functions use when called


def statements(code: str) -> list[ast.stmt]:
    """Empty if it does not compile, since then none of it ran."""
    try:
        return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def names_in(code: str) -> Names:
    whole = Names()
    for each in map(names_of, statements(code)):
        whole.uses |= each.uses - whole.assigns
        whole.assigns |= each.assigns
        whole.sets |= each.sets
        whole.imports |= each.imports
        whole.altered |= each.altered
        whole.deferred |= each.deferred
    return whole


def names_of(statement: ast.stmt) -> Names:
    names, nodes = Names(), list(ast.walk(statement))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        if isinstance(node, _COMPREHENSIONS):
            local |= {name for each in node.generators for name in _names(each.target)}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in local:
            (names.uses if isinstance(node.ctx, ast.Load) else names.sets).add(node.id)
        elif isinstance(node, ast.AugAssign):
            names.uses |= set(_root(node.target))
        elif isinstance(node, ast.alias):
            names.imports.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, _SCOPES):
            names.sets.add(node.name)
        names.altered |= set(_altered(node))
    names.sets |= names.altered
    _bind(statement, names)
    return names


def _bind(statement: ast.stmt, names: Names) -> None:
    """Note what this kind of statement is certain to assign."""
    if isinstance(statement, _SCOPES):
        nodes = ast.walk(statement)
        shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        names.deferred = set(names.uses)
        names.assigns, names.sets = {statement.name}, {statement.name} | shared
    elif isinstance(statement, ast.Assign):
        names.assigns = {name for each in statement.targets for name in _names(each)}
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        names.assigns = names.imports - {ANY}
    elif isinstance(statement, ast.With):
        names.assigns = {name for each in statement.items for name in _names(each)}
        names.uses -= names.assigns
    elif isinstance(statement, ast.For):
        names.uses -= set(_names(statement.target)) - set(_root(statement.iter))
    names.sets |= names.imports


def _altered(node: ast.AST) -> Iterator[str]:
    """The object of an item's assignment, and those of a call that is made for its effect."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield from _root(node)
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        if not isinstance(call.func, ast.Name):
            yield from _root(call.func)
        elif call.func.id == "exec":
            yield ANY
        elif call.func.id not in _ONLY_LOOK:
            yield from (name for argument in call.args for name in _root(argument))


def _names(target: ast.AST) -> Iterator[str]:
    for node in ast.walk(target):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _root(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name):
        yield node.id
