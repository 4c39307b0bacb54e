"""Made the files in `release_2/`, with a scripted model and real tools. Needs bubblewrap.

    uv run python tests/release/make_release_2.py NEW_FOLDER

The second release added records and entries to format 1, and these files hold each of them. Like
`format_1/`, they stand for what users have on their disks, so never make them again.
"""

import asyncio
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from pydantic_core import to_jsonable_python

from arc import Arc
from arc.testing import ScriptedServer, call

FILES = {
    "sales.csv": "region,net\nnorth,7125\nsouth,5250\n",
    "rates.txt": "VAT is 21.\n",
    "in/a.txt": "Invoice A-1\nTotal 120.50\n",
    "in/b.txt": "Invoice B-2\nTotal 80.25\n",
}
SETTINGS = {
    "api_key": "scripted-key",
    "prompts": {"orchestrator": "Hand work to threads.", "thread": "Do the action, then report."},
    "builtin_tools": ["Read", "Python"],
    "permissions": "allow",
    "sandbox_python": "/usr/bin/python3",  # or the store would name this checkout
    "index": "text",
    "policy": "rules",
    "instructions": False,
    "skills": [],
    "trace_ttl": None,
}
FIELDS = {"total": "number"}
REPORT = """\
import csv
total = sum(int(row["net"]) for row in csv.DictReader(open("sales.csv")))
open("outputs/report.md", "w").write(f"Sales came to {total}.")
total"""


def extract(request):
    if "B-2" in request.text and "haiku" in request.model:
        return "INCOMPLETE: it is too hard."
    if "A-1" in request.text and not request.step:
        return call("Read", path="rates.txt")
    return json.dumps({"total": re.search(r"Total (\S+)", request.text)[1]})


SCRIPT = {
    "Extract": [extract],
    "Total sales.csv": [call("Python", code=REPORT), "Sales came to 12375, up 4.56%."],
    "Repeat": ["Sales came to 12375."],
    "Guess": ["The depot opens at 7."],
}


async def tell_the_story(server, workspace):
    async with Arc(
        workspace=workspace, base_url=server.url, sandbox="bubblewrap", **SETTINGS
    ) as arc:
        for task_id in ("map", "map-again"):
            await arc.map("Extract", "in/*", output_type=FIELDS, out="all.csv", task_id=task_id)
        [episode] = (await arc.run("Total sales.csv", direct=True, task_id="report")).episodes
        again = {"context_episode_ids": [episode.id], "rerun": True, "final": True}
        server.script = {**SCRIPT, "Again": [call("Thread", action="Repeat", **again)]}
        await arc.run("Again", task_id="again")
        await arc.run("Guess", direct=True, task_id="wrong")
        await arc.memory.consolidate()
        await arc.feedback("wrong", good=False, reason="It opens at 8")
        (workspace / "sales.csv").write_text("region,net\nnorth,7125\nsouth,6250\n")
        assert (await arc.rerun("again", write=True)).ok


async def read_back(arc):
    results = [await arc.result(task.id) for task in await arc.tasks(100)]
    return to_jsonable_python({"results": results, "memories": await arc.memory.list(history=True)})


async def make(target, workspace):
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    with ScriptedServer(SCRIPT) as server:
        await tell_the_story(server, workspace)
    assert server.rejected == []
    async with Arc(workspace=workspace, **SETTINGS) as arc:
        saved = {"export.json": await arc.export(), "readings.json": await read_back(arc)}
    shutil.copytree(workspace, target / "workspace", ignore=shutil.ignore_patterns(".arc"))
    unwanted = shutil.ignore_patterns(".gitignore", "*-shm", "*-wal", "index.db")
    shutil.copytree(workspace / ".arc", target / "store", ignore=unwanted)
    for name, value in saved.items():
        (target / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(make(Path(sys.argv[1]), Path(scratch)))
