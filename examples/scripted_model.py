"""Stands in for the model in quarterly_report.py. It knows the steps, but none of the figures."""

import re
from pathlib import Path

from arc.testing import Reply, Request, call

REPORT = "outputs/quarterly-report.docx"
READS = {f"Read {name} and say what it holds.": name for name in ("sales.xlsx", "targets.pdf")}
WRITE = f"Compare revenue with the targets, and write {REPORT} with a chart."
# What a real model would write for itself, once it had seen the two files.
PROGRAM = Path(__file__).with_name("scripted_program.py").read_text(encoding="utf-8")


def scripted_model(request: Request) -> Reply:
    if request.errors:
        return Reply(f"A step failed: {request.errors[0]}")
    if request.is_orchestrator:
        return orchestrate(request)
    if request.prompt == WRITE:
        return write(request)
    if request.step == 0:
        return Reply(call("Read", path=READS[request.prompt]))
    return Reply(request.results[0])


def orchestrate(request: Request) -> Reply:
    if request.step == 0:
        return Reply(*(call("Thread", action=action, model="fast") for action in READS))
    if request.step == 1:
        episodes = [re.findall(r"ep_[0-9a-f]+", result)[0] for result in request.results]
        given = {"context_episode_ids": episodes, "skill": "writing-reports"}
        return Reply(call("Thread", action=WRITE, expect_files=[REPORT], **given))
    return Reply(request.results[0].splitlines()[-1])


def write(request: Request) -> Reply:
    if request.step == 0:
        return Reply(call("Write", path="make_report.py", content=PROGRAM))
    if request.step == 1:
        return Reply(call("Bash", command="python make_report.py"))
    if request.step == 2:
        return Reply(call("Read", path=REPORT))
    return Reply(re.findall(r"Revenue came to .*", request.results[0])[0])
