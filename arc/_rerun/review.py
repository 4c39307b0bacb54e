"""The sentences and dates that a model typed into a step."""

import ast
import calendar
import re
from collections.abc import Iterator, Mapping

from arc._core.records import Step
from arc._core.text import one_line
from arc._runtime.kept_code.cell_names import statements
from arc._runtime.kept_code.steps import code_of

_MONTHS = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in calendar.month_name[1:])
_DATE = re.compile(
    rf"\b(?:{_MONTHS}|Q[1-4]|(?:19|20)\d\d(?:[-/]\d\d?)?|\d\d?[./]\d\d?[./]\d\d(?:\d\d)?)\b"
)
# Two words, of which the second is in lower case: "Sales rose", but not "Unit Price" or "a.csv".
_SENTENCE = re.compile(r"(?<![\w./=-])[^\W\d_]{2,},? (?![A-Z])[^\W\d_]{2,}(?![\w/(=]|\.\w)")
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_HERE_DOCUMENT = re.compile(r"""<<-?\s*["']?(\w+)["']?[^\n]*\n(.*?)\n\s*\1$""", re.S | re.M)
_LOOKS_LIKE_CODE = re.compile(
    r"^\s*(?:import |from \S+ import |select |\{.*\}\s*$)|\w\(.*[)=]", re.I
)


def typed_words(step: Step, scripts: Mapping[str, str]) -> list[str]:
    """`scripts` has the earlier code that the step runs."""
    text = code_of(step) or str(step.input.get("content") or step.input.get("new_text") or "")
    path = str(step.input.get("path", ""))
    if step.tool == "Python" or path.endswith(".py"):
        texts = _in_python(text)
    elif step.tool == "Bash" or path.endswith((".sh", ".sql", ".js", ".R")):
        texts = _in_shell(text)
    else:
        texts = iter([text])
    found = [*texts, *(each for body in scripts.values() for each in _in_python(body))]
    lines = (line.strip() for each in found for line in each.replace("\\n", "\n").splitlines())
    return list(dict.fromkeys(one_line(line, 120) for line in lines if _is_worth_a_look(line)))


def _is_worth_a_look(line: str) -> bool:
    return bool(
        _DATE.search(line)
        or (_SENTENCE.search(line.replace(" … ", " ")) and not _LOOKS_LIKE_CODE.search(line))
    )


def _in_python(code: str) -> Iterator[str]:
    pending: list[ast.AST] = [*reversed(statements(code))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr):
            yield "".join(str(v.value) if isinstance(v, ast.Constant) else "…" for v in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | int):
            yield str(node.value)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _in_shell(command: str) -> Iterator[str]:
    embedded = [body for _, body in _HERE_DOCUMENT.findall(command)]
    rest = _HERE_DOCUMENT.sub("", command)
    embedded += (double or single for double, single in _QUOTED.findall(rest))
    embedded += re.findall(r"""\becho ([^"'>|;&\n]+)""", rest)
    for text in embedded:
        is_python = "(" in text and statements(text)
        yield from _in_python(text) if is_python else [text]
