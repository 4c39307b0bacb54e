"""The model is scripted; the SDK, the tools and the store are real."""

import asyncio
import hashlib
import json

import pytest

from arc._core.records import Episode, Job
from arc.consolidation import _consolidator
from arc.testing import Fault, Reply, call

APRIL = "The fiscal year starts in April."
LEARNED = "The company's fiscal year begins on 1 April."


def changes(*items):
    return json.dumps({"changes": items})


def adding(content, **fields):
    def reply(request):
        ids = [episode["id"] for episode in json.loads(request.prompt)["episodes"]]
        return changes({"op": "add", "content": content, "episode_ids": ids, **fields})

    return reply


def script(consolidate, **prompts):
    return {
        "Ask": [call("Thread", action="look"), "Done."],
        "look": [APRIL],
        '{"request":': [consolidate],
        **prompts,
    }


def consolidations(server):
    return server.requests_for('{"request":')


async def memories(arc):
    return await arc._repository.memories.all()


async def active(arc):
    return [memory.content for memory in await memories(arc) if memory.active]


async def queue(arc, task_id, *summaries):
    """What a killed process leaves behind."""
    await arc._repository.episodes.add(*(Episode(task_id=task_id, summary=s) for s in summaries))
    await arc._repository.jobs.add(Job(id=task_id, task_id=task_id))


async def test_with_credentials_the_fast_tier_reads_the_prompt_and_draws_memories(make_arc, server):
    arc = make_arc(script(adding("Charts as SVG.", category="preference")), policy="auto")
    result = await arc.run("Ask, and always chart as SVG")
    await arc.close()
    [memory], [request] = await memories(arc), consolidations(server)
    assert (memory.category, memory.source_episode_ids) == ("preference", [result.episodes[0].id])
    assert request.model == arc._components.models.resolve("fast").model
    assert "always chart as SVG" in request.prompt and "output_config" in request.body


async def test_without_credentials_the_rules_do_the_work(make_arc, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    arc = make_arc(policy="auto", api_key=None)
    await queue(arc, "t", APRIL)
    assert ((await arc.memory.consolidate()).pending, await active(arc)) == (0, [APRIL])


async def test_the_whole_bill_includes_consolidation(make_arc):
    kinds = ("input", "output", "cache_read_input", "cache_creation_input")

    def counted(*parts, times, **options):
        usage = {f"{kind}_tokens": n * times for kind, n in zip(kinds, (8, 4, 2, 1), strict=True)}
        return Reply(*parts, usage=usage, **options)

    threads = [call("Thread", action="look"), call("Thread", action="refuse")]
    steps = script(
        counted(changes(), times=1_000),
        Ask=[counted(*threads, times=1), counted("Done.", times=1)],
        look=[counted(APRIL, times=10)],
        refuse=[counted("No.", times=100, stop_reason="refusal")],
    )
    price = {"input": 1, "output": 10, "cache_read": 0.5, "cache_write": 2}
    tiers = {tier: f"claude-{tier}" for tier in ("fast", "medium", "strong")}
    prices = dict.fromkeys(tiers.values(), price)
    arc = make_arc(steps, policy="model", model_map=tiers, prices=prices)
    result = await arc.run("Ask")
    await arc.memory.consolidate()
    usage, unit = (await arc.result(result.task_id)).usage, (8 + 40 + 1 + 2) / 1e6
    assert [episode.success for episode in result.episodes] == [True, False]
    assert usage.cost_usd == pytest.approx(1_112 * unit) and len(usage.by_thread) == 4
    assert usage.by_thread["consolidation"] == usage.by_tier["fast"]
    assert usage.by_tier["fast"].cost_usd == pytest.approx(1_000 * unit)


async def test_new_memory_leaves_a_sessions_cached_prefix_as_it_was(make_arc, server):
    arc = make_arc(script(adding(LEARNED), Hello=["Hi."], fiscal=["April."]), policy="model")
    await arc.run("Hello", session_id="s")
    await arc.run("Ask", session_id="s")
    await arc.memory.consolidate()
    await arc.run("When is the fiscal year?", session_id="s")
    before, after = [request for request in server.requests if request.is_orchestrator][-2:]

    def unmarked(messages):
        return [[{**b, "cache_control": None} for b in message["content"]] for message in messages]

    assert all(before.body[part] == after.body[part] for part in ("tools", "system"))
    assert "cache_control" in after.body["system"][-1]
    assert unmarked(after.messages[: len(before.messages)]) == unmarked(before.messages)
    assert LEARNED not in before.text and LEARNED in json.dumps(after.messages[-1])


@pytest.mark.parametrize("policy", ["model", "rules"])
async def test_secrets_stay_out_of_memory_and_requests_but_a_hash_is_kept(
    make_arc, server, workspace, policy
):
    key, digest = "sk-ant-api03-" + "Zx9Qw8Er7" * 6, hashlib.sha256(b"x").hexdigest()
    found = f"The build {digest} uses {key} on postgres://app:tr0ub4dor99@db/app."
    (workspace / "notes").write_text(found)
    look = [call("Bash", command="cat notes"), found]
    arc = make_arc(script(adding(found), look=look), policy=policy)
    await arc.run("Ask")
    await arc.memory.consolidate()
    [memory], repository = await memories(arc), arc._repository
    kept = [memory, await repository.memos.all(), await repository.episodes.all()]
    text = str([*kept, *(request.body for request in consolidations(server))])
    assert "Zx9Qw8Er7" not in text and "tr0ub4dor99" not in text
    assert digest in memory.content and digest in memory.excerpt


async def test_a_memory_keeps_the_output_and_the_file_version_behind_it(make_arc, workspace):
    (workspace / "terms.txt").write_text(text := "Title\nfiscal year: from April\nOther\n")
    arc = make_arc(script("", look=[call("Read", path="terms.txt"), APRIL]))
    await arc.run("Ask")
    await arc.memory.consolidate()
    [memory] = await memories(arc)
    assert memory.excerpt == "fiscal year: from April"
    assert memory.file_hashes == {"terms.txt": hashlib.sha256(text.encode()).hexdigest()}


async def test_broken_json_is_visible_retried_a_few_times_and_blocks_no_later_task(
    make_arc, server
):
    def reply(request):
        return '{"changes": [' if APRIL in request.prompt.partition('"memories"')[0] else good

    good = adding("The office is in Oslo.")
    arc = make_arc(script(reply), policy="model")
    await queue(arc, "bad", APRIL)
    await queue(arc, "good", "Oslo.")
    report = await arc.memory.consolidate()
    memos = await arc._repository.memos.all()
    assert (report.memos, report.pending) == (2, 1) and "Invalid JSON" in report.errors[0]
    assert await active(arc) == [APRIL, "The office is in Oslo."]
    await arc.close()
    assert len(consolidations(server)) == 2

    for _ in range(5):
        report = await arc.memory.consolidate()
    assert (len(consolidations(server)), report.pending) == (4, 0)
    assert "attempt 3 of 3" in report.errors[0] and await arc._repository.memos.all() == memos

    server.script = script(adding(LEARNED))
    assert (await arc.memory.consolidate(retry_failed=True)).errors == []
    assert sorted(await active(arc)) == [LEARNED, "The office is in Oslo."]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (changes(), ["The rate is 19%."]),
        (adding("The rate is now 21%."), ["The rate is 19%.", "The rate is now 21%."]),
    ],
)
async def test_a_late_success_undoes_what_the_rules_guessed(make_arc, server, reply, expected):
    arc = make_arc(script(adding("The rate is 19%.")), policy="model")
    await queue(arc, "a", "19%")
    await arc.memory.consolidate()
    server.script = script("broken")
    await queue(arc, "b", "The rate is now 21%.")
    await arc.memory.consolidate()
    assert await active(arc) == ["The rate is now 21%."]
    server.script = script(reply)
    await arc.memory.consolidate()
    shown = json.loads(consolidations(server)[-1].prompt)["memories"]
    assert [memory["content"] for memory in shown] == ["The rate is 19%."]
    assert await active(arc) == expected


async def test_an_outage_costs_one_request_and_every_task_gets_the_rules(make_arc, server):
    arc = make_arc(script(Fault.status(500)), policy="model", max_retries=0)
    for number in range(5):
        await queue(arc, f"t{number}", f"f{number}.csv is sorted.")
    report = await arc.memory.consolidate()
    await arc.close()
    assert (report.pending, len(await active(arc)), len(consolidations(server))) == (5, 5, 1)


async def test_closing_does_not_wait_out_a_stalled_model(make_arc, server, monkeypatch, caplog):
    monkeypatch.setattr(_consolidator, "CLOSING_SECONDS", 0.05)
    arc = make_arc(script(Fault.stall()), policy="model")
    await arc.run("Ask")
    while not consolidations(server):
        await asyncio.sleep(0.01)
    assert len(await arc._repository.memos.all()) == 1
    await asyncio.wait_for(arc.close(), 20)
    [job] = await arc._repository.jobs.all()
    assert (job.attempts, job.error, await active(arc)) == (0, None, [APRIL])
    [warning] = caplog.messages
    assert "Run `arc consolidate`" in warning


async def _cut_off(arc, server):
    asked = len(consolidations(server))
    await arc.run("Hello")
    while len(consolidations(server)) == asked:
        await asyncio.sleep(0.01)
    await arc.close()


async def test_the_next_run_waits_longer_for_a_reply_that_was_cut_off(
    make_arc, server, monkeypatch
):
    arc = make_arc(script(Fault.stall(), Hello=["Hi."]), policy="model")
    await queue(arc, "t", APRIL)
    monkeypatch.setattr(_consolidator, "CLOSING_SECONDS", 0.05)
    await _cut_off(arc, server)

    async def slowly(request):
        await asyncio.sleep(0.3)
        return adding(LEARNED)(request)

    server.script = script(slowly, Hello=["Hi."])
    await _cut_off(arc, server)
    assert (await active(arc), await arc._repository.jobs.all()) == ([LEARNED], [])


async def test_a_request_cut_off_twice_is_left_for_consolidate(
    make_arc, server, monkeypatch, caplog
):
    arc = make_arc(script(Fault.stall(), Hello=["Hi."]), policy="model")
    await queue(arc, "t", APRIL)
    monkeypatch.setattr(_consolidator, "CLOSING_SECONDS", 0.05)
    monkeypatch.setattr(_consolidator, "SECOND_TRY_SECONDS", 0.1)
    for _ in range(2):
        await _cut_off(arc, server)
    await arc.run("Hello")
    await arc.close()
    assert len(consolidations(server)) == 2 and caplog.text.count("`arc consolidate`") == 3
    server.script = script(adding(LEARNED))
    assert ((await arc.memory.consolidate()).pending, await active(arc)) == (0, [LEARNED])


async def test_a_wide_tasks_batches_are_asked_together(make_arc, server, monkeypatch):
    arc = make_arc(script(Fault.stall(), Hello=["Hi."]), policy="model")
    await queue(arc, "t", *(f"f{n}.csv is sorted." for n in range(160)))
    await arc.run("Hello")
    async with asyncio.timeout(20):
        while len(consolidations(server)) < 4:
            await asyncio.sleep(0.01)
    monkeypatch.setattr(_consolidator, "CLOSING_SECONDS", 0.05)
    await arc.close()
    assert len(await active(arc)) == 160
    server.script = script(adding(LEARNED))
    report = await arc.memory.consolidate()
    [memory] = await arc.memory.list()
    assert (report.errors, memory.support, len(consolidations(server))) == ([], 160, 8)


async def test_a_fix_in_one_task_reaches_the_next_as_a_lesson(make_arc, server, workspace):
    (workspace / "run.sh").write_text('[ "$TZ" = UTC ] || { echo "clock skew"; exit 3; }')

    def reply(request):
        [episode] = json.loads(request.prompt)["episodes"]
        [step] = episode["steps"]
        assert "clock skew" in step["error"]
        lesson = f"`{step['input']}` fails with clock skew; run `{step['then_worked']}`."
        return adding(lesson, category="lesson")(request)

    tries = [call("Bash", command=f"TZ={zone} sh run.sh") for zone in ("CET", "UTC")]
    arc = make_arc(script(reply, look=[*tries, "Done."], Again=["Done."]), policy="model")
    await arc.run("Ask")
    assert (await arc.memory.consolidate()).rejected == []
    await arc.run("Again, start run.sh")
    assert "run `TZ=UTC sh run.sh`" in server.requests_for("Again")[0].text


async def test_without_credit_the_rules_finish_the_job(make_arc):
    broke = Fault.status(400, "Your credit balance is too low to access the Anthropic API.")
    arc = make_arc(script(broke), policy="model")
    await queue(arc, "t", APRIL)
    report = await arc.memory.consolidate()
    assert (report.pending, report.errors, await active(arc)) == (0, [], [APRIL])


async def test_reading_asks_no_model_and_leaves_the_job_for_a_later_run(make_arc, server):
    arc = make_arc(script(adding(LEARNED), Hello=["Hi."]), policy="model")
    await queue(arc, "t", APRIL)
    async with arc:
        await arc.tasks()
        await arc.export()
        await arc.memory.search("fiscal")
    assert (server.requests, await active(arc)) == ([], [APRIL])
    async with arc:
        await arc.run("Hello")
    assert await active(arc) == [LEARNED]


async def test_hundreds_of_episodes_go_to_the_model_in_bounded_batches(make_arc, server):
    arc = make_arc(script(changes()), policy="model")
    await queue(arc, "t", "word " * 40_000, *(f"f{n}.csv has {n} rows." for n in range(249)))
    report = await arc.memory.consolidate()
    prompts = [request.prompt for request in consolidations(server)]
    assert (report.memos, report.pending) == (1, 0) and max(map(len, prompts)) < 24_000
    assert sum(len(json.loads(prompt)["episodes"]) for prompt in prompts) == 250


async def test_a_paused_tasks_traces_expire_only_after_it_ends(make_arc):
    steps = script("", Ask=[call("Thread", action="look"), call("Thread", action="look"), "Done."])
    arc = make_arc(steps, trace_ttl=0.01, max_turns=1)
    result = await arc.run("Ask", task_id="t")
    await asyncio.sleep(0.05)
    await arc.memory.consolidate()
    assert result.status == "paused" and await arc.trace(result.episodes[0].id)
    await make_arc(trace_ttl=0.01).run("Ask", task_id="t")
    await asyncio.sleep(0.05)
    assert await arc.trace(result.episodes[0].id) is None


async def test_the_model_is_shown_memories_that_only_a_search_finds(make_arc, server, caplog):
    arc = make_arc(script(changes()), policy="model")
    await arc.run("Ask")
    await arc.memory.consolidate()
    related = await arc.memory.remember("Auditors visit before each fiscal close.")
    await arc.memory.remember("Whales sing.")
    await queue(arc, "t", APRIL)
    await arc.memory.consolidate()
    shown = json.loads(consolidations(server)[-1].prompt)["memories"]
    assert ([memory["id"] for memory in shown], caplog.messages) == ([related.id], [])


@pytest.mark.parametrize("reply", ["Here are my thoughts.", Fault.status(400, "wrong " * 100)])
async def test_a_useless_reply_costs_a_run_one_short_warning(make_arc, server, caplog, reply):
    arc = make_arc(script(reply), policy="auto")
    await queue(arc, "earlier", "The office is in Oslo.")
    assert (await arc.run("Ask")).status == "completed"
    await arc.close()
    [warning] = caplog.messages
    assert warning.startswith("Could not consolidate") and len(warning) < 200
    await arc.run("Ask about the fiscal year")
    assert APRIL in server.requests_for("Ask about the fiscal year")[0].text
