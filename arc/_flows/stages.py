"""Running one visit to a stage: a thread, a turn of the orchestrator, a tool or a question."""

import asyncio
import glob
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from arc._agent.clock import Clock
from arc._agent.journal import OUTCOME_UNKNOWN, Conversation
from arc._agent.tool_executor import NO_OUTPUT
from arc._core.entries import CallEntry, ToolResultEntry
from arc._core.errors import ArcError, ModelError, StoreError, ToolError
from arc._core.evidence import Evidence
from arc._core.models import FALLING_BACK_TO
from arc._core.records import Artifact, Episode, ThreadBatch, unverified_in
from arc._core.repository import thread_log
from arc._core.text import both_ends, derived_id, one_line
from arc._flows.model import Stage
from arc._flows.templates import Values, as_text, fill, render, render_code, render_command
from arc._runtime.batches.results import episodes_behind
from arc._runtime.episode import delivered
from arc._runtime.fields import output_type
from arc._runtime.inbox import Inbox
from arc._runtime.orchestrator import Orchestrator
from arc._runtime.orchestrator_tools import StageOptions, ThreadTools, thread_id
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask
from arc._runtime.thread import clean_up
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.local.workspace import Workspace
from arc._tools.tool import Tool, describe_problems, tool

# A program reads the result, so the cap that protects a model's context does not apply.
MAX_RESULT_CHARS = 10_000_000
_ANSWER_TRIES = 5

Outcome = dict[str, Any]  # the fields of a Visit that say how it ended


@dataclass
class StageRun:
    """One visit to a stage, while it runs."""

    running: RunningTask
    pool: ThreadPool
    session: Conversation
    log: Conversation  # the flow's
    name: str
    number: int
    stage: Stage
    values: Values
    files: dict[str, str]  # that earlier stages delivered, with their SHA-256
    clock: Clock = field(default_factory=lambda: Clock(None))

    @property
    def call_id(self) -> str:
        return derived_id("call", self.running.task.id, self.name, str(self.number))

    @property
    def sections(self) -> list[tuple[str, str]]:
        """What a model is shown before its instructions."""
        regions = [(name, self.values[name]) for name in self.stage.regions]
        mail = "\n\n".join(self.log.transcript.turn.mail)
        return [
            *(("region", f"{name}:\n{text}") for name, text in regions if text),
            *([("user_messages", mail)] if mail else []),
        ]

    @property
    def result(self) -> ToolResultEntry | None:
        """The result of this visit's call, if an earlier attempt got that far."""
        rounds = self.log.transcript.turn.rounds
        ended = rounds[-1] if rounds else []
        return next((result for _, result in ended if result.id == self.call_id), None)

    def context(self, **details: Any) -> ThreadContext:
        return self.running.context(self.log, self.clock, **details)

    async def call(
        self, name: str, arguments: dict[str, Any], tools: Sequence[Tool], context: ThreadContext
    ) -> ToolResultEntry:
        """Make this visit's call, or take it up again, through the executor that models use."""
        if result := self.result:
            return result
        if not self.log.transcript.open_calls:
            self.log.record(CallEntry(id=self.call_id, name=name, input=arguments))
        executor = self.running.tool_executor(self.log, context, self.clock, tools)
        executor = replace(executor, max_output=MAX_RESULT_CHARS, raw=True)
        return await executor.execute(self.log.transcript.open_calls[0])


def _failure(error: str, status: str = "failed") -> Outcome:
    return {"status": status, "error": error}


def _typed_output(document: str | bytes, model: type[BaseModel]) -> Outcome:
    try:
        output = model.model_validate_json(document)
    except ValidationError as error:
        return _failure(f"The output does not fit: {describe_problems(error)}.")
    return {"output": output.model_dump(mode="json", by_alias=True)}


# A thread, or a thread for each item.


async def run_thread(step: StageRun) -> Outcome:
    running, stage = step.running, step.stage
    arguments, model = _thread_arguments(step), output_type(stage.output)
    if stage.for_each is not None and not arguments.get("for_each"):
        return {"status": "completed", "output": []}
    fields: dict[str, Any] = {
        "tools": stage.tools,
        "sections": step.sections,
        "inherited": step.files,
        "fresh": step.number > 1,  # a flow that comes back to a stage wants another answer
    }
    fields["output_schema"] = running.schema_of(model)
    typed = _by_text(arguments.get("for_each"))

    def with_item(template: str, item: str) -> str:
        return render(template, {**step.values, "item": typed.get(item, item)})

    threads = ThreadTools(running, step.pool, step.log, StageOptions(fields, with_item))
    result = await step.call("Thread", arguments, [threads.thread], step.context())
    episode_id = thread_id(running.task.id, step.call_id)
    if batch := step.pool.batches.get(episode_id):
        return await _batch_outcome(step, batch, typed, model)
    if episode := await running.runtime.repository.episodes.get(episode_id):
        text = await _whole_report(step, episode)
        return {**_outcome(episode, model), "text": text, "artifacts": episode.artifacts}
    return _failure(result.text) if result.is_error else _supplied(step, result.text, model)


def _supplied(step: StageRun, text: str, model: type[BaseModel] | None) -> Outcome:
    """The outcome when a hook gave `text` in place of the thread's report."""
    if step.stage.for_each is not None:
        return _failure("A hook supplied one result for a stage that needs one for each item.")
    outcome: Outcome = {"status": "completed", "text": text}
    return outcome | _typed_output(text, model) if model else outcome


def _thread_arguments(step: StageRun) -> dict[str, Any]:
    stage = step.stage

    def for_one(template: str) -> str:
        return template if stage.for_each is not None else render(template, step.values)

    arguments = {
        "action": for_one(stage.thread or ""),
        "model": FALLING_BACK_TO.join(stage.model),
        "max_steps": stage.max_steps,
        "expect_files": [for_one(path) for path in stage.expect_files],
        "for_each": fill(stage.for_each, step.values, glob.escape),
        "skill": stage.skill,
        "local": stage.local,
    }
    return {name: value for name, value in arguments.items() if value}


def _by_text(for_each: Any) -> dict[str, Any]:
    """Each item by its text, which is all that a batch knows of it."""
    items = for_each if isinstance(for_each, list) else []
    return {"null" if item is None else as_text(item): item for item in items}


def _outcome(episode: Episode, model: type[BaseModel] | None) -> Outcome:
    outcome = {"status": episode.status, "error": episode.error, "output": None}
    if not (model and episode.success):
        return outcome
    # Checked again, since the thread's process may have had only the schema.
    return outcome | _typed_output(to_json(episode.output), model)


async def _batch_outcome(
    step: StageRun, batch: ThreadBatch, typed: dict[str, Any], model: type[BaseModel] | None
) -> Outcome:
    episodes = await episodes_behind(batch, step.running.runtime.repository)
    rows = []
    for item, episode_id in zip(batch.items, batch.episode_ids, strict=True):
        own = episodes.get(episode_id)
        episode = own and episodes.get(own.reused_from or own.id)
        episode = episode or Episode(summary="", status="failed")
        row = {"item": typed.get(item, item), **_outcome(episode, model)}
        if unverified := unverified_in(episode.sources):
            row["unverified"] = unverified
        rows.append(row if model else {**row, "output": episode.report or episode.summary})
    digest = batch.digest or Episode(summary="")
    outcome = {"text": digest.summary, "output": rows, "artifacts": digest.artifacts}
    if failed := [row for row in rows if row["status"] != "completed"]:
        first = f"{one_line(as_text(failed[0]['item']), 200)}: {failed[0]['error']}"
        error = f"{len(failed):,} of {len(rows):,} items did not complete. The first is {first}"
        return outcome | _failure(error, "incomplete")
    return {**outcome, "status": "completed"}


async def _whole_report(step: StageRun, episode: Episode) -> str:
    """The thread's report from its journal, since an episode's summary may be shorter."""
    entries = await step.running.runtime.repository.entries(thread_log(episode.id))
    return next((entry.text for entry in entries if entry.type == "end"), episode.summary)


# A turn of the orchestrator, in the task's session.


async def open_turn(step: StageRun) -> None:
    prompt = render(step.stage.orchestrator or "", step.values)
    await _orchestrator(step).begin(prompt, None, step.sections)


async def run_turn(step: StageRun) -> Outcome:
    session, pool = step.session, step.pool
    if not session.transcript.turn.ending:
        try:
            await _orchestrator(step).run()
        except ModelError as error:
            session.fail(str(error))
    for each in pool.calls:
        if each.background and each.id not in pool.ended:
            await pool.cancel(each.id)
    ending = session.transcript.turn.ending
    assert ending
    outcome = ending.model_dump(include={"status", "text", "error", "output"})
    if (model := output_type(step.stage.output)) and ending.status == "completed":
        # Checked again, since a tool may finish the turn with anything.
        outcome |= _typed_output(ending.document or as_text(ending.output), model)
    return outcome


def _orchestrator(step: StageRun) -> Orchestrator:
    return Orchestrator(step.running, step.pool, step.session, output_type(step.stage.output))


# One tool call, with no model.


async def run_tool(step: StageRun) -> Outcome:
    try:
        result = _from_format_1(step.result or await _call_tool(step), step.stage.tool)
    except StoreError:
        raise
    except ArcError as error:  # its sandbox could not start, say
        step.log.close_open_calls()
        return _failure(str(error))
    text = result.text
    if result.interrupted:
        advice = "If it is safe to repeat, give the stage `idempotent = true`."
        return _failure(f"{text} {advice}", "interrupted")
    if result.is_error:
        return {**_failure(both_ends(text, 2_000)), "text": text}
    if step.stage.tool in ("Bash", "Python"):
        text = text.removesuffix("\n")  # as the shell's $(…) does
    outcome: Outcome = {"status": "completed", "text": text}
    try:
        if model := output_type(step.stage.output):
            output = model.model_validate_json(text)
            outcome["output"] = output.model_dump(mode="json", by_alias=True)
        expected = [render(path, step.values) for path in step.stage.expect_files]
        evidence = result.evidence or Evidence()
        workspace = step.running.runtime.workspace
        outcome["artifacts"] = await asyncio.to_thread(_artifacts, workspace, evidence, expected)
    except ValidationError as error:
        return outcome | _failure(f"The result does not fit `output`: {describe_problems(error)}.")
    except ToolError as error:
        return outcome | _failure(str(error), "incomplete")
    return outcome


def _from_format_1(result: ToolResultEntry, tool_name: str | None) -> ToolResultEntry:
    """Migrate a result that was stored in the words that a model would see."""
    if result.raw:
        return result
    text = "" if result.text == NO_OUTPUT else result.text
    if tool_name == "Bash" and not result.is_error:
        text = text.rsplit("[exit code 0]", 1)[0]
    return result.model_copy(update={"content": text, "interrupted": text == OUTCOME_UNKNOWN})


async def _call_tool(step: StageRun) -> ToolResultEntry:
    running, stage, toolset = step.running, step.stage, step.running.runtime.toolset
    assert stage.tool is not None
    context = step.context(_local=stage.local, _inherited=step.files)
    # It has seen the files that earlier tool stages saw, but has had no sandbox.
    seen = context._evidence.model_dump(include={"hashes", "partial", "written"})
    context._evidence = Evidence.model_validate(seen)
    try:
        groups = await _groups(step, context)
        tools = toolset.for_orchestrator([])
        tools += await toolset.for_thread(context, running.user_tools(step.clock), groups)
        if stage.idempotent:
            tools = [replace(each, idempotent=True) for each in tools]
        return await step.call(stage.tool, _tool_arguments(step), tools, context)
    finally:
        await clean_up(step.log, context)


async def _groups(step: StageRun, context: ThreadContext) -> dict[str, str]:
    """The group that holds the stage's tool, if one does. It is offered as to a thread."""
    running, name = step.running, step.stage.tool
    holders = [g for g in running.runtime.toolset.groups if any(t.name == name for t in g.tools)]
    if not holders:
        return {}
    offered = await running.tool_groups.choose(holders, step.log, context)
    if not offered:
        raise ToolError(f"{name} is in the tool group {holders[0].name!r}, which shows no signal.")
    return offered


def _tool_arguments(step: StageRun) -> dict[str, Any]:
    arguments: dict[str, Any] = fill(step.stage.arguments, step.values)
    command = step.stage.arguments.get("command")
    if step.stage.tool == "Bash" and isinstance(command, str):
        arguments["command"] = render_command(command, step.values)
    if step.stage.tool == "Python" and isinstance(code := step.stage.arguments.get("code"), str):
        arguments["code"] = render_code(code, step.values)
    return arguments


def _artifacts(workspace: Workspace, evidence: Evidence, expected: list[str]) -> list[Artifact]:
    artifacts = {artifact.path: artifact for artifact in delivered(workspace, evidence, [])}
    for path in expected:
        name = workspace.relative(workspace.resolve(path, write=True))
        artifact = evidence.artifacts.get(name) or workspace.describe(name)
        if artifact is None:
            raise ToolError(f"The expected file {path} is missing.")
        artifacts[artifact.path] = artifact
    return list(artifacts.values())


# A question to a person.


@dataclass
class _AuthorsQuestion:
    """`AskUser` for a stage. Unlike a model's question it is not rationed, and its options bind."""

    inbox: Inbox

    @tool(name="AskUser", idempotent=True)
    async def ask(self, context: ToolContext, question: str, options: list[str]) -> str:
        """Ask the user and wait."""
        text = question
        for attempt in range(_ANSWER_TRIES):
            record = self.inbox.new_question(
                context, "question", str(attempt), question=text, options=options
            )
            answer = (await self.inbox.ask(record) or "").strip()
            if not options:
                return answer
            if option := _option(answer, options):
                return option
            text = f"{one_line(answer, 80)!r} is not one of the options. {question}"
        raise ToolError(f"{_ANSWER_TRIES} answers in a row were none of: {', '.join(options)}.")


def _option(answer: str, options: list[str]) -> str | None:
    """The option that an answer means, in any letter case and shortened if still unambiguous."""
    if answer in options:
        return answer
    typed = answer.casefold().rstrip(".!")
    exact = [option for option in options if option.casefold().rstrip(".!") == typed]
    fitting = exact[:1] or [option for option in options if option.casefold().startswith(typed)]
    return fitting[0] if typed and len(fitting) == 1 else None


async def run_question(step: StageRun) -> Outcome:
    stage = step.stage
    arguments = {"question": render(stage.ask or "", step.values), "options": stage.options}
    tools = [_AuthorsQuestion(step.running.inbox).ask]
    result = await step.call("AskUser", arguments, tools, step.context())
    text = result.text
    if result.is_error:
        return _failure(text)
    answer = _option(text.strip(), stage.options) if stage.options else text
    if answer is None:  # a hook gave it, or changed the options
        return _failure(f"{one_line(text, 80)!r} is none of: {', '.join(stage.options)}.")
    return {"status": "completed", "text": answer}
