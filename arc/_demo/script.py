"""The scripted model. It is given the files' names; all else it reads from its requests."""

import re
import shlex
import sys
from collections.abc import Sequence
from itertools import cycle

from arc._demo.profiler import code, counted, markdown_table
from arc.testing import Reply, Request, call

REPORT = "outputs/report.md"
_OVERVIEW = "overview.md"
PROFILE_PROMPT = "Profile the tables in data/ and write a report."
_REPORT_ACTION = f"Write {REPORT} from the profiles."
_TIERS = ("fast", "medium", "strong")
_EPISODE_ID = re.compile(r"\bep_[0-9a-f]+")
_SOURCE_ID = re.compile(r"\b(?:ep|memo|mem)_[0-9a-f]+")
_EVIDENCE = ("Files ", "Artifacts: ")
_UNREADABLE = " could not be read: "


def recall_prompt(table: str) -> str:
    return f"What did we find in {table}?"


class DemoModel:
    """Plays the orchestrator and every thread, telling them apart by their prompts."""

    def __init__(self, tables: Sequence[str], skipped: Sequence[str] = ()) -> None:
        self._tables = list(tables)
        self._skipped = list(skipped)
        self._actions = {f"Profile data/{table}": table for table in tables}
        self._questions = {recall_prompt(table): table for table in tables}

    def __call__(self, request: Request) -> Reply:
        if request.prompt == PROFILE_PROMPT:
            return self._orchestrate(request)
        if request.prompt == _REPORT_ACTION:
            return self._write_report(request)
        if request.is_orchestrator:
            return Reply(answer_from_notes(request.text, self._questions[request.prompt]))
        return self._profile(request, self._actions[request.prompt])

    def _orchestrate(self, request: Request) -> Reply:
        if request.step == 0:
            tiers = zip(self._actions, cycle(_TIERS))
            return Reply(*(call("Thread", action=action, model=tier) for action, tier in tiers))
        if request.step == 1:
            ids = [match[0] for match in map(_EPISODE_ID.search, request.results) if match]
            arguments = {"context_episode_ids": ids, "expect_files": [REPORT]}
            return Reply(call("Thread", action=_REPORT_ACTION, model="medium", **arguments))
        lines = request.results[0].splitlines()
        return Reply("\n".join(line for line in lines[1:] if not line.startswith(_EVIDENCE)))

    def _profile(self, request: Request, table: str) -> Reply:
        if request.step == 0:
            command = shlex.join([sys.executable, "profiler.py", f"data/{table}", "outputs"])
            return Reply(call("Bash", command=command))
        output = request.results[0]
        lines = [line for line in output.splitlines() if line.startswith(_line_starts(table))]
        ending = code(output[-200:], 200)
        return Reply("\n".join(lines) or f"{_name(table)}{_UNREADABLE}Bash said {ending}.")

    def _write_report(self, request: Request) -> Reply:
        if request.errors:
            return Reply(f"The report could not be written: {request.errors[0]}")
        lines = request.text.splitlines()
        read = [table for table in self._tables if _after(lines, f"{_name(table)} has ")]
        problems = self._skipped + [
            _name(table) + _UNREADABLE + _after(lines, _name(table) + _UNREADABLE)
            for table in self._tables
            if table not in read
        ]
        if request.step == 0:
            return Reply(call("Write", path=_OVERVIEW, content=_overview(lines, read, problems)))
        if request.step == 1:
            # The full profiles go from file to file, so no model has to hold them.
            command = f"{shlex.join(['cat', _OVERVIEW, *map(_section_path, read)])} > {REPORT}"
            return Reply(call("Bash", command=command))
        return Reply("\n".join([f"Wrote {REPORT} on {counted(len(read), 'table')}.", *problems]))


def answer_from_notes(first_message: str, table: str) -> str:
    """Quote what the recalled notes say about a table, with the note's ids."""
    notes = first_message.partition("<recalled_notes>")[2].rpartition("</recalled_notes>")[0]
    source: list[str] = []
    found: dict[str, list[str]] = {}
    for line in notes.splitlines():
        starts = [line.index(opening) for opening in _line_starts(table) if opening in line]
        start = min(starts, default=len(line))
        source = _SOURCE_ID.findall(line[:start]) or source
        if starts:
            fact = line[start:].removeprefix(f"In {_name(table)}: ").partition(" (about: ")[0]
            found.setdefault(fact, source)
    if not found:
        return f"The recalled notes say nothing about {_name(table)}."
    ids = dict.fromkeys(id_ for source in found.values() for id_ in source)
    facts = "\n".join(f"- {fact} [{source[0]}]" for fact, source in found.items())
    return f"From memory, without opening the file:\n{facts}\nSource: {', '.join(ids)}"


def _overview(lines: list[str], tables: list[str], problems: list[str]) -> str:
    rows = [
        (
            _name(table),
            _after(lines, f"{_name(table)} has ").partition(" and ")[0],
            _after(lines, f"In {_name(table)}: ") or "Nothing stands out.",
        )
        for table in tables
    ]
    parts = [
        f"# Profile of {counted(len(tables), 'table')}",
        "Written by `arc demo` with a scripted model. Every figure comes from a profiler that "
        "Arc's threads ran on copies of the files.",
        markdown_table(["Table", "Size", "First finding"], rows) if rows else "",
        "## Files left out" if problems else "",
        "\n".join(f"- {problem}" for problem in problems),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _after(lines: list[str], opening: str) -> str:
    """The rest of the first line that starts with `opening`, or nothing."""
    return next((line[len(opening) :] for line in lines if line.startswith(opening)), "")


def _name(table: str) -> str:
    return code(table, 255)


def _line_starts(table: str) -> tuple[str, ...]:
    """How the profiler's lines about a table start."""
    return f"{_name(table)} has ", f"In {_name(table)}: ", _name(table) + _UNREADABLE


def _section_path(table: str) -> str:
    return f"outputs/sections/{table}.md"
