"""Runs the live checks against loopback servers, so that they keep working. Nothing is billed."""

import base64
import io
import json
import os
import re
import tempfile

import pytest
from PIL import Image, ImageColor

from arc.testing import Reply, call

from ..sandbox import e2b_stand_in
from .__main__ import main
from .checks import CHECKS, COLOURS, Trial

WITH_A_MODEL = [name for name in CHECKS if name not in ("e2b", "openai")]
SERVICES = ("ANTHROPIC_", "OPENAI_", "E2B_", "ARC_")
SCANNED = []
GUESS = '{"code": 7, "file": "door.txt"}'
PAGE = {"type": "web_search_result", "title": "Python", "url": "https://python.test"}
SEARCH = Reply(
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]},
    "A new one.",
    usage={"server_tool_use": {"web_search_requests": 1}},
)


def echo(request):
    return request.results[0]


def add_up(pattern):
    return lambda request: f"Sum {sum(map(int, re.findall(pattern, ' '.join(request.results))))}"


def code(request):
    number = re.search(r"door is (\d+)", request.results[0])[1]
    return json.dumps({"code": number, "file": "door.txt"})


def stripes(request):
    [result] = [block for block in request.messages[-1]["content"] if "tool_use_id" in block]
    [source] = [block["source"] for block in result["content"] if block["type"] == "image"]
    flag = Image.open(io.BytesIO(base64.b64decode(source["data"]))).convert("RGB")
    names = {ImageColor.getrgb(name): name for name in COLOURS}
    return " ".join(names[flag.getpixel((x, 100))] for x in (50, 150, 250))


def scanned_code(request):
    """A script cannot read a picture, so it is told the code once it has been sent one."""
    assert any(block["type"] == "image" for block in request.messages[0]["content"])
    return json.dumps({"code": SCANNED[-1]})


def row(request):
    passage, number = re.search(r"(The code of the archive's door is (\d+))", request.text).groups()
    return json.dumps({"code": number, "is_a_secret": True, "_quotes": {"is_a_secret": passage}})


def consolidate(request):
    [episode] = json.loads(request.prompt)["episodes"]
    change = {"op": "add", "content": episode["report"], "episode_ids": [episode["id"]]}
    return json.dumps({"changes": [change]})


def reading(name, **options):
    return call("Thread", action=f"Open {name}", **options)


def read(request):
    return call("Read", path=request.prompt.removeprefix("Open "))


# Every answer is drawn from what the request holds, as the checks' figures are random.
CAPABLE = {
    "total of the paid": [
        [reading("north.csv", model="fast"), reading("south.csv", model="medium")],
        add_up(r"Sum (\d+)"),
    ],
    "Open north.csv": [read, add_up(r"paid,(\d+)")],
    "Open south.csv": [read, add_up(r"paid,(\d+)")],
    "code in door.txt": [reading("door.txt"), code],
    "N is the least": [Reply(reading("door-136.txt"), thinking="59 + 77 = 136"), code],
    "stripes of flag.png": [reading("flag.png"), echo],
    "Open flag.png": [read, stripes],
    "Give the door's code": [scanned_code],
    "Note the code": [row],
    "search the web": [call("Thread", action="Look it up"), echo],
    "Look it up": [call("WebSearch", query="python release"), echo],
    "python release": [SEARCH],
    "Report the booking": [reading("ledger-notes.txt"), echo],
    '{"request":"Report the booking': [consolidate],
    "To which account": [lambda request: re.search(r"to account \d+", request.text)[0]],
    "Open ": [read, echo],
}


@pytest.fixture(autouse=True)
def _no_real_keys(monkeypatch, tmp_path):
    """The checks see only the keys and addresses that a test sets."""
    for name in [name for name in os.environ if name.startswith(SERVICES)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def model(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    hide = Trial.hide_scanned_code
    monkeypatch.setattr(
        Trial, "hide_scanned_code", lambda *given: SCANNED.append(hide(*given)) or SCANNED[-1]
    )
    server.script = CAPABLE
    return server


def verdicts(output):
    return {name: verdict for verdict, name in re.findall(r"^(ok|FAILED) +(\w+)", output, re.M)}


def test_a_capable_model_passes_and_the_missing_key_is_named(model, capsys):
    status, output = main([]), capsys.readouterr().out
    assert verdicts(output) == dict.fromkeys(WITH_A_MODEL, "ok"), output
    assert (status, model.rejected) == (0, [])
    assert "E2B_API_KEY is not set, so these do not run: e2b." in output
    assert "in place of the hosted one" in output
    resumed = model.requests_for("N is the least")[-1]
    assert resumed.messages[1]["content"][0]["type"] == "thinking"


def test_a_model_that_only_guesses_fails_every_check_of_its_work(model, capsys):
    model.script = {"": [Reply(GUESS, usage={"input_tokens": 100})]}  # and nothing is cached
    names = [name for name in WITH_A_MODEL if name != "models"]
    assert main(names) == 1
    assert verdicts(capsys.readouterr().out) == dict.fromkeys(names, "FAILED")


def test_the_openai_check_passes_with_no_other_key(model, monkeypatch, capsys):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "scripted-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    status, output = main([]), capsys.readouterr().out
    assert (status, verdicts(output), model.rejected) == (0, {"openai": "ok"}, []), output


def test_a_resume_with_no_thinking_to_send_back_does_not_pass(model, capsys):
    model.script = {**CAPABLE, "N is the least": [reading("door-136.txt"), code]}
    assert main(["resume"]) == 1
    assert "did not think" in capsys.readouterr().out


def test_the_checks_share_one_budget(model, capsys):
    model.script = {"": [Reply(GUESS, usage={"output_tokens": 4_000})]}
    assert main(["typed", "cache", "image", "--budget", "0.2"]) == 1
    output = capsys.readouterr().out
    assert re.search(r"FAILED +image .*budget", output) and not model.requests_for("flag.png")
    assert 0.08 < float(re.search(r"cost \$([\d.]+) of", output)[1]) <= 0.2


def test_with_no_key_nothing_runs_and_that_is_a_failure(capsys):
    assert main([]) == 2
    output = capsys.readouterr().out
    assert "ANTHROPIC_API_KEY is not set" in output and "E2B_API_KEY is not set" in output


def test_the_sandbox_check_passes_on_the_stand_in_with_no_other_key(monkeypatch, capsys):
    if problem := e2b_stand_in.problem():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    with e2b_stand_in.E2BStandIn() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        status, output = main([]), capsys.readouterr().out
        assert (status, verdicts(output)) == (0, {"e2b": "ok"}), output
        assert (len(service.machines), service.running) == (1, [])
