"""The model is scripted; the SDK and the gateway are real."""

import pytest

from arc._core.models import Message, text_block
from arc._core.records import Episode
from arc._core.settings import Settings
from arc._core.usage import Usage
from arc._models.gateway import Gateway
from arc.consolidation._compress import ByModel, by_template
from arc.testing import Fault, Reply, ScriptedServer

OPENING = Message("user", [text_block("OPENING: count the rows")])
STOPPED = Episode(summary="", status="step_limit")


class Meter(Usage):
    payer: str = "consolidation"

    def charge(self, charge):
        self._charge(charge)


def steps(count, padding=""):
    trace = [OPENING]
    for n in range(count):
        use = {"type": "tool_use", "id": f"c{n}", "name": "Bash", "input": {"command": "wc"}}
        output = [text_block(f"{padding}<{n} rows>")]
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": output}
        trace += [Message("assistant", [text_block(f"<idea {n}>"), use]), Message("user", [result])]
    return trace


async def summarise(step, episode, trace, timeout=30):
    usage = Meter()
    with ScriptedServer({"": [step]}) as server:
        gateway = Gateway(Settings(api_key="test", base_url=server.url, max_retries=0))
        try:
            summary = await ByModel(gateway, timeout)(episode, trace, usage)
        finally:
            await gateway.close()
    assert server.rejected == []
    return summary, usage


async def test_the_template_keeps_a_report_verbatim():
    report = " é\n" * 2_666 + "42"
    assert await by_template(Episode(summary=report), steps(2), Meter()) == report


async def test_the_template_marks_a_cut_and_says_where_the_rest_is():
    summary = await by_template(Episode(id="ep_1", summary="x" * 8_001), [], Meter())
    assert summary.startswith("x" * 8_000 + "… [cut") and "Inspect ep_1" in summary


async def test_a_stopped_thread_is_summarised_by_its_last_findings():
    summary = await by_template(STOPPED, steps(40, padding="x" * 30_000), Meter())
    assert summary.index("<38 rows>") < summary.index("<idea 39>") < summary.index("<39 rows>")
    assert "OPENING" not in summary and "<idea 0>" not in summary and len(summary) <= 8_000


async def test_a_thread_that_did_nothing_still_has_a_summary_and_costs_no_request():
    summary, usage = await summarise("unused", STOPPED, [OPENING])
    assert "step_limit" in summary and "OPENING" not in summary and usage.requests == 0


async def test_the_fast_tier_summarises_from_a_bounded_input():
    episode = Episode(summary="word " * 100_000)
    summary, usage = await summarise("42 rows", episode, steps(200, padding="x" * 30_000))
    assert summary == "42 rows" and list(usage.by_tier) == ["fast"]
    assert 0 < usage.prompt_tokens < 20_000


@pytest.mark.parametrize(
    "step",
    [
        Fault.status(500),
        Fault.status(400, "Your credit balance is too low to access the Anthropic API."),
        Fault.stall(),
        Reply("half a sen", stop_reason="max_tokens"),
        Reply(),
    ],
)
async def test_the_template_stands_in_when_the_model_fails(step):
    summary, _ = await summarise(step, Episode(summary="The report."), steps(1), timeout=1)
    assert summary == "The report."
