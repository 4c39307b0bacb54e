"""What only the hosted services can show. Each check works in an empty folder of its own."""

import contextlib
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw
from pydantic import BaseModel

from arc import Arc
from arc.testing import ScriptedServer, call

# A real model gets no shell on this machine. Short replies keep each reservation small.
SETTINGS = {
    "builtin_tools": ["Read"],
    "sandbox": "none",
    "skills": [],
    "instructions": False,
    "index": "text",
    "policy": "none",
    "max_tokens": 4_096,
    "max_turns": 6,
    "thread_max_steps": 6,
    "deadline": 300,
}
COLOURS = ["red", "green", "blue", "yellow", "black", "white"]
ANTHROPIC, OPENAI, E2B = "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "E2B_API_KEY"
OPENAI_MODEL = "openai:gpt-5.4-mini"
CHECKS = {}


class Failed(Exception):
    """The service, or the model, did not do what the check needs."""


@dataclass
class Trial:
    """One check's folder, and what it may spend and has spent."""

    folder: Path
    budget_usd: float
    spent_usd: float = 0.0

    @contextlib.asynccontextmanager
    async def arc(self, **settings):
        """For one task, whose budget is all that is left."""
        left = self.budget_usd - self.spent_usd
        expect(left > 0, "The budget is spent. Raise --budget.")
        arc = Arc(workspace=self.folder, budget_usd=left, **{**SETTINGS, **settings})
        try:
            async with arc:
                yield arc
        finally:  # closing has waited for consolidation, which is on the bill too
            async with arc:
                results = [await arc.result(task.id) for task in await arc.tasks()]
            self.spent_usd = sum(result.usage.cost_usd for result in results)

    async def run(self, prompt, output_type=None, **settings):
        async with self.arc(**settings) as arc:
            return completed(await arc.run(prompt, output_type=output_type))

    def hide_code(self, name):
        """A number that can only be known by reading the file."""
        code = str(random.randrange(100_000, 1_000_000))
        (self.folder / name).write_text(f"The code of the archive's door is {code}.\n")
        return code

    def hide_scanned_code(self, name):
        """The same, in a PDF that holds only a picture of its page."""
        code, page = str(random.randrange(100_000, 1_000_000)), Image.new("L", (1240, 1754), 255)
        ImageDraw.Draw(page).text((100, 200), f"The code of the door is {code}.", font_size=60)
        page.save(self.folder / name, resolution=150)
        return code

    async def read_a_scan(self, **settings):
        code = self.hide_scanned_code("scan.pdf")
        async with self.arc(**settings) as arc:
            work = arc.map("Give the door's code.", "scan.pdf", output_type={"code": "integer"})
            [row] = completed(await work).rows
        expect(row.output == {"code": int(code)}, f"The code is {code}, not that of {row.output}.")
        expect(row.sources["code"].status == "image", f"Its source is {row.sources['code']!r}.")
        return f"{code} was read in a scan, and is marked so."


def check(key):
    def register(function):
        CHECKS[function.__name__] = key, function
        return function

    return register


def expect(condition, problem):
    if not condition:
        raise Failed(problem)


def completed(result):
    expect(result.status == "completed", f"The task is {result.status}: {result.error}")
    return result


def expect_figure(figure, text):
    found = re.findall(r"\d+", text.replace(",", ""))
    expect(str(figure) in found, f"{figure} is not in the answer: {text!r}")


@check(ANTHROPIC)
async def models(trial):
    async with trial.arc() as arc:
        tiers = [each for each in await arc.doctor() if each.name.startswith(("key", "model "))]
    for each in tiers:
        expect(each.status == "ok", each.detail)
    return " ".join(each.detail for each in tiers if each.name != "key")


@check(ANTHROPIC)
async def threads(trial):
    total = 0
    for name in ("north.csv", "south.csv"):
        rows = [(status, random.randrange(100, 1000)) for status in ["paid", "refunded"] * 3]
        total += sum(amount for status, amount in rows if status == "paid")
        lines = ["status,amount", *(f"{status},{amount}" for status, amount in rows)]
        (trial.folder / name).write_text("\n".join(lines) + "\n")
    result = await trial.run(
        "What is the total of the paid amounts in north.csv and south.csv together? Give north.csv "
        "to a thread on the fast tier and south.csv to one on medium. They must add up by hand."
    )
    expect_figure(total, result.text)
    read = {(e.tier, name) for e in result.episodes if e.success for name in e.files_read}
    expect(read >= {("fast", "north.csv"), ("medium", "south.csv")}, f"Threads read: {read}")
    return f"The total is {total}, from {', '.join(result.usage.by_model)}."


class Door(BaseModel):
    code: int
    file: str


@check(ANTHROPIC)
async def typed(trial):
    code = trial.hide_code("door.txt")
    result = await trial.run("What is the code in door.txt?", output_type=Door)
    expect(result.output.code == int(code), f"The code is {code}, not that of {result.output!r}.")
    return repr(result.output)


@check(ANTHROPIC)
async def cache(trial):
    trial.hide_code("door.txt")
    usage = (await trial.run("What is the code in door.txt?")).usage
    expect(usage.cache_read_tokens, f"No cache read in {usage.requests} request(s).")
    return f"{usage.cache_read_tokens:,} of {usage.prompt_tokens:,} prompt tokens were cache reads."


@check(ANTHROPIC)
async def resume(trial):
    codes = {number: trial.hide_code(f"door-{number}.txt") for number in range(130, 140)}
    async with trial.arc(max_turns=1) as arc:
        paused = await arc.run(  # a sum, so that the model has cause to think before it calls
            "N is the least number above 100 that leaves 3 when divided by 7 and 4 when divided "
            "by 11. Work it out yourself, then have a thread read door-N.txt. What is its code?"
        )
        journal = json.dumps((await arc.export())["logs"])
    expect(paused.reason == "max_turns", f"It did not pause: {paused.error or paused.text!r}")
    expect(re.search(r'thinking\\?"', journal), "The model did not think, so this shows nothing.")
    async with trial.arc() as arc:
        result = completed(await arc.resume(paused.task_id))
    expect_figure(codes[136], result.text)
    return "Another Arc sent the stored thinking back, and finished the task."


@check(ANTHROPIC)
async def image(trial):
    colours = random.sample(COLOURS, 3)
    flag = Image.new("RGB", (300, 200))
    for place, colour in enumerate(colours):
        flag.paste(colour, (100 * place, 0, 100 * place + 100, 200))
    flag.save(trial.folder / "flag.png")
    result = await trial.run(
        f"Which of {', '.join(COLOURS)} are the stripes of flag.png, from left to right? "
        "Answer with the three words alone."
    )
    seen = re.findall("|".join(COLOURS), result.text.lower())
    expect(seen[:3] == colours, f"The stripes are {colours}, but the answer is {result.text!r}")
    return f"The stripes are {', '.join(colours)}."


@check(ANTHROPIC)
async def scan(trial):
    return await trial.read_a_scan()


@check(ANTHROPIC)
async def table(trial):
    codes = [int(trial.hide_code(f"door-{n}.txt")) for n in range(3)]
    fields = {"code": "integer", "is_a_secret": "boolean"}

    async def run():
        async with trial.arc() as arc:
            result = completed(await arc.map("Note the code.", "door-*.txt", output_type=fields))
        found = [row.output and row.output["code"] for row in result.rows]
        expect(found == codes, f"The codes are {codes}, not {found}.")
        return result.rows

    statuses = [[each.status for each in row.sources.values()] for row in await run()]
    expect(statuses == [["found", "quoted"]] * 3, f"The values' sources are {statuses}.")
    codes[1] = int(trial.hide_code("door-1.txt"))
    reused = [row.reused for row in await run()]
    expect(reused == [True, False, True], f"After one file changed, these were reused: {reused}")
    return "Three rows had their sources, and only a changed file was sent again."


@check(OPENAI)
async def openai(trial):
    code = trial.hide_code("door.txt")
    result = await trial.run("What is the code in door.txt?", output_type=Door, model=OPENAI_MODEL)
    expect(result.output.code == int(code), f"The code is {code}, not that of {result.output!r}.")
    expect(any(e.tool_calls for e in result.episodes), "No thread called a tool.")
    return f"{result.output!r}. {await trial.read_a_scan(model=OPENAI_MODEL)}"


@check(ANTHROPIC)
async def search(trial):
    result = await trial.run(
        "Have a thread search the web once for the latest release of Python. Name a source.",
        builtin_tools=["WebSearch"],
    )
    calls = [each for e in result.episodes for each in e.tool_calls if each.name == "WebSearch"]
    expect(any(not each.is_error for each in calls), f"No search succeeded: {result.text!r}")
    expect(result.usage.web_searches, "The search is not on the bill.")
    return f"{result.usage.web_searches} search(es), on the bill."


@check(ANTHROPIC)
async def memory(trial):
    supplier = str(random.randrange(100_000, 1_000_000))
    note = trial.folder / "ledger-notes.txt"
    note.write_text(f"Every invoice from Harbour Freight is booked to account {supplier}.\n")
    async with trial.arc(policy="model") as arc:
        first = completed(await arc.run("Report the booking rule in ledger-notes.txt."))
        report = await arc.memory.consolidate()
        expect(not (report.errors or report.pending), f"Consolidation failed: {report.errors}")
        payers = (await arc.result(first.task_id)).usage.by_thread
        expect("consolidation" in payers, "No model was asked to consolidate.")
        kept = [each for each in await arc.memory.list() if supplier in each.content]
    expect(kept, f"No memory holds the account. Rejected: {report.rejected}")
    note.unlink()
    sent = []
    later = await trial.run(
        "To which account are invoices from Harbour Freight booked? Answer from your notes.",
        hooks={"transform_context": lambda step: sent.append(str(step.messages))},
    )
    expect(supplier in sent[0], "The later task was not shown the account.")
    expect_figure(supplier, later.text)
    return f"Kept and recalled: {kept[0].content}"


@check(E2B)
async def e2b(trial):
    """The model is scripted, so this needs no other key."""
    content = bytes(range(256)) * 4
    skill = trial.folder / "probe"
    skill.mkdir()
    (skill / "SKILL.md").write_text("---\nname: probe\ndescription: Holds a file.\n---\nSee it.\n")
    for folder in (trial.folder, skill):
        (folder / "données 1.bin").write_bytes(content)
    commands = [
        call("Bash", command="cmp *.bin /skills/probe/*.bin && cp *.bin /outputs/"),
        call("Bash", command="setsid sleep 600 & sleep 600", timeout=1),
        call("Bash", command="! grep -qsx sleep /proc/[0-9]*/comm"),
    ]
    script = {
        "Go": [call("Thread", action="Copy", skill="probe"), "Done."],
        "Copy": [*commands, "Done."],
    }
    with ScriptedServer(script) as model:
        result = await trial.run(
            "Go",
            api_key="scripted",
            base_url=model.url,
            prices={"claude-scripted": {"input": 0, "output": 0}},
            model="claude-scripted",
            thread_model="claude-scripted",
            builtin_tools=["Bash"],
            skills=[skill],
            sandbox="e2b",
            e2b_lifetime=60,
        )
    [episode] = result.episodes
    said = [text for request in model.requests_for("Copy") for text in request.results]
    exit_codes = [each.exit_code for each in episode.tool_calls]
    expect(exit_codes == [0, None, 0], f"The commands gave: {episode.error or said}")
    paths = [artifact.path for artifact in result.artifacts]
    expect(paths == ["outputs/données 1.bin"], f"These came home: {paths}. {episode.warnings}")
    expect((trial.folder / paths[0]).read_bytes() == content, "The artifact's bytes differ.")
    return f"{paths[0]} came home whole, and a timeout left no process."
