"""A thread's steps as Python source, for an episode's script and for a notebook alike."""

import ast
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import ModuleType

from arc._core.records import Step
from arc._core.text import one_line, well_formed
from arc._runtime.kept_code import script_helpers
from arc._runtime.kept_code.steps import code_of, is_prose
from arc._tools.local.names import first_few, printable
from arc._tools.secrets import contains_mask

# By tool: the helper that does its work, and the arguments that this takes.
_CALLS = {
    "Bash": ("_bash", "command"),
    "Write": ("_write", "path", "content"),
    "WriteSandbox": ("_write", "path", "content"),
    "Edit": ("_edit", "path", "old_text", "new_text"),
    "CopyToSandbox": ("_copy", "local_path", "sandbox_path"),
    "CopyToLocal": ("_copy", "sandbox_path", "local_path"),
}
_FORGOTTEN = "[forgotten]"
# Cells that would end, move or break a script if they stood in it as they are.
_NEEDS_OWN_CELL = re.compile(r"\b(?:__future__|SystemExit|chdir|exit\(|quit\()")
_DRAWS = re.compile(r"\b(?:matplotlib|seaborn|plt|sns)\b|\.(?:plot|hist|boxplot)\b")


def is_code(step: Step) -> bool:
    """Whether source can stand for it. Other steps had effects that are only named."""
    return bool(step.input) and (step.tool == "Python" or step.tool in _CALLS)


def has_code(steps: Iterable[Step]) -> bool:
    """Whether any step computes, as writing a file alone does not."""
    return any(is_code(step) and code_of(step) for step in steps)


def step_source(
    step: Step,
    respell: Callable[[str], str] = str,
    *,
    on_typed: str = "_stop",
    shows_last: bool = True,
) -> str:
    """`respell` adapts the paths in a text. `on_typed` names the function that guards a step with
    typed figures. A notebook shows a cell's last expression itself, so needs no `shows_last`."""
    if not is_code(step):
        return f"print({not_repeated(step)!r})"
    given = {name: respell(well_formed(str(value))) for name, value in step.input.items()}
    lines = []
    if any(contains_mask(text) or _FORGOTTEN in text for text in [*given, *given.values()]):
        lines.append("_stop('Part of it was masked or forgotten, so it must be written anew.')")
    if typed := list(dict.fromkeys(figure.text for figure in step.typed)):
        reason = f"It has figures typed from old output ({first_few(typed, 8)}): compute them."
        lines.append(f"{on_typed}({reason!r})")
    elif documents := _summarised(step):
        reason = f"A model wrote it from its reading of {first_few(documents, 8)}: write it anew."
        lines.append(f"{on_typed}({reason!r})")
    failed = ["failed=True"] * step.failed
    if step.tool == "Python":
        lines.append(_cell_source(given.get("code", ""), failed, shows_last))
    else:
        helper, *names = _CALLS[step.tool]
        arguments = [literal(given.get(name, "")) for name in names]
        lines.append(f"{helper}({', '.join(arguments + failed * (step.tool == 'Bash'))})")
    return "\n".join(lines)


def not_repeated(step: Step) -> str:
    """A sentence that names a step which is not code."""
    details = step.input.get("packages") or step.input.get("url") or step.input.get("query") or ""
    details = ", ".join(map(str, details)) if isinstance(details, list) else details
    text = f"Not repeated: {step.tool} {details}".rstrip()
    if step.wrote:
        text += f", which changed {first_few(list(step.wrote), 8)}"
    return printable(one_line(well_formed(text), 400)) + "."


def helpers_for(source: str, modules: Sequence[ModuleType] = (script_helpers,)) -> str:
    """The definitions of the helpers that `source` calls, and of those that they call."""
    known = {
        name: inspect.getsource(function)
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function)
    }
    wanted, texts = set[str](), [source]
    for text in texts:
        new = known.keys() & set(re.findall(r"\b_\w+", text)) - wanted
        wanted |= new
        texts += (known[name] for name in new)
    parts = [definition for name, definition in known.items() if name in wanted]
    parts += ["_end_figures()\n"] * ("_end_figures" in wanted)
    return "\n\n".join(parts)


def literal(text: str) -> str:
    """A string literal that keeps the text's own spelling if it can, so that it can be edited."""
    is_plain = all(each.isprintable() or each in "\n\t" for each in text)
    if is_plain and repr(text)[1:-1] != text:
        for quotes in ("'''", '"""'):
            if quotes not in text and not text.endswith((quotes[0], "\\")):
                return f"r{quotes}{text}{quotes}"
    return repr(text)


def parsed(code: str) -> ast.Module | None:
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")
        return ast.parse(code)
    return None


def _summarised(step: Step) -> list[str]:
    """The documents that a model read just before this step, if it writes one."""
    target = str(step.input.get("path", "")) if "content" in step.input else ""
    read = (path for path in step.shown if path not in step.wrote and path[:1] != "/")
    return list(filter(is_prose, read)) if is_prose(target) else []


def _cell_source(code: str, failed: list[str], shows_last: bool) -> str:
    code = re.sub(r"\r\n?", "\n", code).rstrip()
    tree, draws = parsed(code), bool(_DRAWS.search(code))
    if tree is None or failed or _NEEDS_OWN_CELL.search(code):
        code = f"_cell({', '.join([literal(code), *failed])})"
    elif (shows_last or draws) and tree.body and not code.endswith(";"):
        code = _showing(code, tree.body[-1])
    return code + "\n_end_figures()" * draws


def _showing(code: str, last: ast.stmt) -> str:
    if not isinstance(last, ast.Expr):
        return code
    if isinstance(last.value, ast.Call) and getattr(last.value.func, "id", "") == "print":
        return code
    lines = code.encode().split(b"\n")  # columns count bytes
    depth = 2 if isinstance(last.value, ast.Tuple) else 1
    assert last.end_lineno
    for row, column, text in (
        (last.end_lineno - 1, last.end_col_offset, b")" * depth),
        (last.lineno - 1, last.col_offset, b"_show" + b"(" * depth),
    ):
        lines[row] = lines[row][:column] + text + lines[row][column:]
    return b"\n".join(lines).decode()
