"""Run InfiAgent-DABench questions through `arc run` and score the answers.

With ANTHROPIC_API_KEY set this measures a real model, and spends money. Without it, a scripted
model plays known solutions, which checks the pipeline. Other flags go to `arc run`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arc.testing import Reply, Request, ScriptedServer, call

ARC = Path(sys.executable).with_name("arc")
TOLERANCE = 1e-6
# The true median is 15.675, a rounding tie.
ALSO_RIGHT = {(14, "price_range_median"): "15.68"}
ANSWER = re.compile(r"@(\w+)\[([^\]\n]*)\]")
SCRIPTED = (
    "Scripted model playing known solutions: this checks the pipeline, not a model. "
    "Costs are arithmetic on scripted token counts."
)


@dataclass(frozen=True)
class Question:
    id: int
    level: str
    table: Path
    prompt: str
    answers: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    mistakes: list[str]
    cost: float | None  # None if the run did not report one


def read_lines(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines if line.strip()]


def load_questions(data: Path) -> list[Question]:
    return [
        Question(
            id=task["id"],
            level=task["level"],
            table=data / "tables" / task["file"],
            prompt=(
                f"Answer this question about the file {task['file']}.\n\n{task['question']}\n\n"
                f"Constraints: {task['constraints']}\n\n"
                f"End your answer in this format: {task['format']}"
            ),
            answers=task["answers"],
        )
        for task in read_lines(data / "tasks.jsonl")
    ]


def mistakes(question: Question, text: str) -> list[str]:
    """What is wrong with an answer. The last value given for a name counts."""
    given = dict(ANSWER.findall(text))
    wrong = []
    for name, label in question.answers.items():
        accepted = (label, ALSO_RIGHT.get((question.id, name), label))
        if name not in given:
            wrong.append(f"no {name}")
        elif not any(same(given[name], right) for right in accepted):
            wrong.append(f"{name} is {given[name]!r}, not {label!r}")
    return wrong


def same(given: str, label: str) -> bool:
    try:
        return abs(float(given) - float(label)) < TOLERANCE
    except ValueError:
        return [part.strip() for part in given.split(",")] == [
            part.strip() for part in label.split(",")
        ]


def scripted_model(questions: Sequence[Question], data: Path) -> Callable[[Request], Reply]:
    """A model that has the solution scripts, but never the answers."""
    scripts = {line["id"]: line["script"] for line in read_lines(data / "solutions.jsonl")}
    actions = {question.prompt: f"Solve question {question.id}" for question in questions}
    solutions = {actions[question.prompt]: scripts[question.id] for question in questions}

    def reply(request: Request) -> Reply:
        if request.is_orchestrator:
            if request.step == 0:
                return Reply(call("Thread", action=actions[request.prompt]))
        elif request.step == 0:
            return Reply(call("Write", path="solve.py", content=solutions[request.prompt]))
        elif request.step == 1:
            return Reply(call("Bash", command="python solve.py"))
        return Reply(request.results[0])

    return reply


def attempt(question: Question, flags: Sequence[str], env: Mapping[str, str]) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="arc-dabench-") as scratch:
        shutil.copyfile(question.table, Path(scratch, question.table.name))
        # A store of its own keeps one question's findings from the next, and from the user's.
        place = ["--workspace", scratch, "--store", str(Path(scratch, ".arc"))]
        run = subprocess.run(
            [ARC, "run", question.prompt, "--json", "--yes", *place, *flags],
            cwd=scratch,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
    try:
        result = json.loads(run.stdout)
        cost = result["usage"]["cost_usd"]
    except (ValueError, KeyError):
        said = " ".join((run.stderr or run.stdout).split())[-300:]
        return Outcome([f"arc exited with {run.returncode}: {said!r}"], None)
    if result["status"] != "completed":
        return Outcome([f"{result['status']}: {result['error']!r}"], cost)
    return Outcome(mistakes(question, result["text"]), cost)


def run_all(
    questions: Sequence[Question], flags: Sequence[str], env: Mapping[str, str], jobs: int
) -> list[Outcome]:
    outcomes = []
    print(f"{'id':>4}  {'level':<6}  {'cost':>8}  result")
    with ThreadPoolExecutor(jobs) as pool:
        finished = pool.map(lambda question: attempt(question, flags, env), questions)
        for question, outcome in zip(questions, finished, strict=True):
            cost = "unknown" if outcome.cost is None else f"${outcome.cost:.4f}"
            verdict = f"wrong: {'; '.join(outcome.mistakes)}" if outcome.mistakes else "right"
            print(f"{question.id:>4}  {question.level:<6}  {cost:>8}  {verdict}", flush=True)
            outcomes.append(outcome)
    return outcomes


def print_totals(outcomes: Sequence[Outcome]) -> None:
    right = sum(not outcome.mistakes for outcome in outcomes)
    costs = [outcome.cost for outcome in outcomes if outcome.cost is not None]
    print(f"Accuracy: {right}/{len(outcomes)} ({right / len(outcomes):.1%})")
    print(f"Cost: ${sum(costs):.4f} for the {len(costs)} runs that reported one")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    folder = os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=Path(folder, "dabench"), metavar="FOLDER")
    parser.add_argument("--scripted", action="store_true", help="even if a key is set")
    parser.add_argument("--only", type=int, nargs="+", metavar="ID", help="run these questions")
    parser.add_argument("--jobs", type=int, default=2, help="questions at a time (default: 2)")
    options, flags = parser.parse_known_args()
    if not (options.data / "tasks.jsonl").is_file():
        parser.error(f"{options.data} has no tasks.jsonl. Give the data's folder with --data.")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1.")
    questions = load_questions(options.data)
    if unknown := set(options.only or ()) - {question.id for question in questions}:
        parser.error(f"No question has the id {min(unknown)}.")
    questions = [q for q in questions if not options.only or q.id in options.only]
    if not questions:
        parser.error(f"{options.data / 'tasks.jsonl'} is empty.")

    scripted = options.scripted or not os.environ.get("ANTHROPIC_API_KEY")
    # Without a sandbox, a model's `python` should be this one, which has pandas.
    env = {**os.environ, "PATH": os.pathsep.join([str(ARC.parent), *os.get_exec_path()])}
    print(SCRIPTED if scripted else "Real model: these runs are billed to ANTHROPIC_API_KEY.")
    with ExitStack() as stack:
        if scripted:
            server = stack.enter_context(ScriptedServer(scripted_model(questions, options.data)))
            env = {k: v for k, v in env.items() if not k.startswith(("ARC_", "ANTHROPIC_"))}
            env |= {**server.env, "no_proxy": "127.0.0.1"}
            env |= {"ARC_POLICY": "rules", "ARC_INDEX": "text"}
        outcomes = run_all(questions, flags, env, options.jobs)
    print_totals(outcomes)
    # A real model may be wrong; a known solution may not.
    return int(any(o.mistakes and (scripted or o.cost is None) for o in outcomes))


if __name__ == "__main__":
    sys.exit(main())
