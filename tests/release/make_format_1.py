"""Made the files in `format_1/`, with a scripted model and real tools. Needs redis-server.

    uv run python tests/release/make_format_1.py NEW_FOLDER

Those files stand for what users have on their disks, so never make them again: a new format gets a
folder of its own. The tests take `read_back` and `replayed_task` from here.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import redis
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from arc import Arc, Flow, Rule, ToolGroup
from arc.stores import SQLiteStore
from arc.testing import Fault, Reply, ScriptedServer, call

CENTURY = 100 * 365 * 24 * 3600
FILES = {"sales.csv": "region,net_eur\nnorth,7\nsouth,5\n", "notes.md": "Draft.\n"}
# Short prompts keep the files small, and the recording apart from the wording of Arc's own.
PROMPTS = {"orchestrator": "Hand work to threads.", "thread": "Do the action, then report."}
SETTINGS = {
    "api_key": "scripted-key",
    "prompts": PROMPTS,
    "sandbox": "none",
    "index": "text",
    "policy": "rules",
    "instructions": False,
    "skills": [],
    "trace_ttl": None,
}


class Total(BaseModel):
    eur: int


def total(numbers: list[int]) -> int:
    """Add numbers."""
    return sum(numbers)


def ledger(page: int) -> str:
    """Read a page of the ledger."""
    return f"page {page} " + "entry " * 600


def thread(action, **options):
    return call("Thread", action=action, **options)


SCRIPT = {
    "Study the sales": [
        [thread("Read sales.csv", model="fast"), thread("Break down"), thread("Loop", max_steps=1)],
        [thread("Write the report"), thread("Promise", expect_files=["outputs/none.md"])],
        thread("Describe {item}", for_each=["north", "south"]),
        call("Remember", content="The fiscal year starts in April."),
        "North leads.",
    ],
    "Read sales.csv": [
        Reply(call("Read", path="Sales.csv"), thinking="Look first.", redacted_thinking=True),
        call("Bash", command="wc -l < sales.csv"),
        "The revenue in sales.csv is held in the column net_eur.",
    ],
    "Break down": [Fault.status(400, "The request is odd.")],
    "Loop": [call("total", numbers=[7, 5])],
    "Write the report": [
        call("Edit", path="notes.md", old_text="Draft", new_text="Final"),
        call("Write", path="outputs/report.md", content="North: 7 €\n"),
        "Wrote the report.",
    ],
    "Promise": ["It will follow."],
    "Describe": [lambda request: f"The region {request.prompt.split()[1]} has one depot."],
    "Add them up": [(Fault.drop(), '{"eur": 12}')],
    "Audit": [thread("Read the ledger"), "Audited."],
    "Fail": [Fault.status(403, "Not allowed.")],
    "Dawdle": [thread("Stall")],
    "Stall": [Fault.stall()],
    "Glance": [thread("Peek"), "Seen."],
    "Peek": ["Nothing new."],
    "Send the invoice": [thread("Draft the invoice"), thread("Choose the currency"), "Sent."],
    "Draft the invoice": [call("Bash", command="echo drafted >> log.txt"), "Drafted."],
    "Choose the currency": [call("AskUser", question="Which currency?", options=["EUR", "USD"])],
    "Count the north": [call("total", numbers=[3, 4]), '{"eur": 7}'],
    "Check 7": [Fault.status(400, "The request is odd.")],
}


def audit(request):
    """Long enough to be compacted."""
    pages = max((n for n in range(1, 4) if f"page {n}" in request.text), default=0)
    if not request.tools:
        return f"Read up to page {pages}."
    return call("ledger", page=pages + 1) if pages < 3 else "The ledger balances."


def answer(request):
    key = next((key for key in SCRIPT if request.prompt.startswith(key)), None)
    if key is None or request.prompt.startswith("Read the ledger"):
        return audit(request)
    return SCRIPT[key][min(request.step, len(SCRIPT[key]) - 1)]


class Hooks:
    def before_tool(self, tool_call):
        if tool_call.arguments.get("path") == "Sales.csv":
            return tool_call.change(path="sales.csv")

    def transform_context(self, context):
        if context.thread.episode_id and "Wrote" in str(context.messages[-1]):
            return [*context.messages, {"role": "user", "content": "<arc-notice>Be brief."}]

    def before_turn(self, turn):
        if turn.prompt == "Promise":
            raise ValueError("This hook is broken.")


class BrokenPolicy:
    def propose(self, batch):
        raise ValueError("This policy is broken.")


def sign_off():
    count = {"thread": "Count the north", "tools": ["total"], "output": {"eur": "integer"}}
    check = {"thread": "Check {count.eur}", "tools": [], "next": [{"on": "any", "to": "add"}]}
    add = {"tool": "total", "arguments": {"numbers": ["{count.eur}", 5]}}
    approve = {"ask": "Publish {add.text} for {reader}?", "options": ["yes", "no"]}
    return Flow(
        name="sign-off",
        regions={"reader": {"text": "the board"}},
        stages={"count": count, "check": check, "add": add, "approve": approve},
        result="{add.text} EUR: {approve.answer}",
    )


def replayed_task():
    """The settings and the arguments of the recorded task."""
    settings = {**SETTINGS, "builtin_tools": [], "thread_tools": [total]}
    return settings | {"ask_user": lambda question, options: "yes"}, {"flow": sign_off()}


async def tell_the_story(server, workspace):
    def arc(**settings):
        tools = ["Read", "Write", "Edit", "Bash", "Remember", "AskUser"]
        usual = {"builtin_tools": tools, "permissions": "allow", "ask_user": "later"}
        return Arc(workspace=workspace, base_url=server.url, **SETTINGS | usual | settings)

    sums = ToolGroup("sums", [total], "file:*.csv")
    asked = {"permissions": [Rule(decision="ask", tool="Bash")], "ask_user": lambda *_: "yes"}
    async with arc(hooks=[Hooks()], tool_groups=[sums], trace_ttl=CENTURY, **asked) as first:
        about = {"metadata": {"ticket": "T-1"}, "caller": {"user": "ann"}, "budget_usd": 50}
        await first.run("Study the sales", task_id="study", session_id="finance", **about)
    async with arc(builtin_tools=[], thread_tools=[ledger], compact_at=2_000) as second:
        history = [{"role": "user", "content": "Use EUR."}, {"role": "assistant", "content": "OK."}]
        await second.run("Add them up", task_id="typed", history=history, output_type=Total)
        await second.run("Audit", task_id="audit")
        await second.run("Fail", task_id="failed")
        run = await second.start("Dawdle", task_id="cancelled")
        while not server.requests_for("Stall"):
            await asyncio.sleep(0.01)
        await run.send("Hurry.")
        await run.cancel()
    async with arc(builtin_tools=[], trace_ttl=0.001) as third:
        await third.run("Glance", task_id="expired")
    async with arc() as fourth:
        old = await fourth.memory.remember("VAT is 19%.")
        await fourth.memory.correct(old.id, "VAT is 21%.")
        await fourth.memory.remember("Zorblat is 31.")
        await fourth.memory.forget(text="Zorblat")
        await fourth.run("Send the invoice", task_id="paused", session_id="billing")
    async with arc(scope="acme", thread_tools=[total]) as acme:
        await acme.run(task_id="paused-flow", flow=sign_off())
    settings, arguments = replayed_task()
    async with arc(scope="acme", **settings | {"policy": BrokenPolicy()}) as acme:
        await acme.memory.ingest([{"id": "outside-1", "summary": "The depot opens at 7."}])
        await acme.memory.consolidate()
        await acme.run(task_id="flow", **arguments)
    async with arc(store="memory://") as elsewhere:
        await elsewhere.memory.ingest([{"id": "outside-2", "summary": "The shop closes at 19."}])
        queued = await elsewhere.export()
    last = arc()  # not entered, so the job that it imports stays pending
    await last.import_(queued)
    await last.close()
    store = SQLiteStore(workspace / ".arc")  # as a killed process leaves it
    await store.acquire("default", "task:paused", "elsewhere 1#0", 0.001)
    await store.close()


async def read_back(arc):
    """What the reading methods give for the Arc's scope."""
    tasks = [task.id for task in await arc.tasks(100)]
    memories = await arc.memory.list(history=True)
    readings = {
        "results": [await arc.result(task_id) for task_id in tasks],
        "stages": {task_id: await arc.stages(task_id) for task_id in tasks},
        "pending": await arc.pending(),
        "memories": {memory.id: memory.content for memory in memories},
        "active": [memory.id for memory in await arc.memory.list()],
    }
    return to_jsonable_python(readings)


async def redis_keys(export, folder):
    """The export as a Redis store holds it."""
    path = folder / "redis.sock"
    command = ["redis-server", "--port", "0", "--unixsocket", str(path), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while not path.exists():
                time.sleep(0.01)
            arc = Arc(workspace=folder, store=f"unix://{path}", **SETTINGS)
            await arc.import_(export)
            await arc.close()
            with redis.Redis(unix_socket_path=str(path), decode_responses=True) as client:
                read = {
                    "hash": client.hgetall,
                    "set": lambda key: sorted(client.smembers(key)),
                    "list": lambda key: client.lrange(key, 0, -1),
                    "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
                }
                keys = sorted(key for key in client.scan_iter() if ":replies:" not in key)
                return {key: {client.type(key): read[client.type(key)](key)} for key in keys}
        finally:
            process.terminate()


def save(file, value):
    file.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


async def make(target, scratch):
    workspace, empty = scratch / "workspace", scratch / "empty"
    for folder in (target, workspace, empty):
        folder.mkdir()
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    with ScriptedServer(answer) as server:
        await tell_the_story(server, workspace)
        settings, arguments = replayed_task()
        recording = {"base_url": server.url, "record": target / "recording.json"}
        async with Arc(workspace=empty, store="memory://", **recording, **settings) as arc:
            await arc.run(task_id="recorded", **arguments)
    assert server.rejected == []

    shutil.copytree(workspace, target / "workspace", ignore=shutil.ignore_patterns(".arc"))
    unwanted = shutil.ignore_patterns(".gitignore", "*-shm", "*-wal")
    shutil.copytree(workspace / ".arc", target / "store", ignore=unwanted)
    arcs = {name: Arc(workspace=workspace, scope=name, **SETTINGS) for name in ("default", "acme")}
    export = await arcs["default"].export(all_scopes=True)
    save(target / "export.json", export)
    save(target / "readings.json", {name: await read_back(arc) for name, arc in arcs.items()})
    for arc in arcs.values():
        await arc.close()  # only now, since this runs the pending job
    save(target / "redis.json", await redis_keys(export, scratch))

    private = [str(scratch), sys.prefix, str(Path.home()), socket.gethostname(), "scripted-key"]
    for file in (file for file in target.rglob("*") if file.is_file()):
        found = [text for text in private if text.encode() in file.read_bytes()]
        assert not found, f"{file} holds {found}"


if __name__ == "__main__":
    os.umask(0o022)
    sys.executable, os.environ["PATH"] = "/usr/bin/python3", os.defpath  # a thread is told these
    with tempfile.TemporaryDirectory() as scratch_folder:
        os.environ["XDG_CACHE_HOME"] = scratch_folder
        asyncio.run(make(Path(sys.argv[1]).absolute(), Path(scratch_folder).resolve()))
