"""Turning an ended thread's journal into its episode."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json, to_json

from arc._agent.journal import Conversation
from arc._core.entries import EndEntry, ToolResultEntry
from arc._core.events import ThreadEnd
from arc._core.evidence import UNAPPLIED, Evidence
from arc._core.models import Block, Message
from arc._core.records import Artifact, Assignment, Episode, EpisodeCode, ToolCall
from arc._core.report import UNFINISHED, unfinished_report
from arc._core.text import clip, one_line
from arc._core.transcript import Turn
from arc._core.usage import Tokens
from arc._runtime.figures import thread_figures
from arc._runtime.kept_code.steps import calls_of, steps_of
from arc._runtime.messages import left_behind_warnings
from arc._runtime.prompt_inputs import PromptInputs
from arc._runtime.running import RunningTask
from arc._tools.local.workspace import Workspace
from arc._tools.secrets import Masker

_OFFICE = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".odp")
_DIGESTED_BYTES = 2_000_000  # for one thread, so that it ends without delay


async def leave_episode(
    running: RunningTask,
    assignment: Assignment,
    conversation: Conversation,
    shown_ids: Sequence[str],
) -> Episode:
    """Store and publish the episode. `shown_ids` are the notes that its session was shown."""
    runtime = running.runtime
    episode, trace = await asyncio.to_thread(_observe, running, assignment, conversation, shown_ids)
    report = episode.summary
    figures, typed = await thread_figures(
        running, assignment, conversation.transcript.turn, episode
    )
    if not _is_data(episode):
        meter = running.ledger.meter("consolidation")
        episode.summary = await runtime.compress(episode, trace, meter)
    episode.report = "" if report in episode.summary else report
    shift = max(episode.summary.find(report), 0)
    episode.figures = [
        f if f.file else f.model_copy(update={"start": f.start + shift}) for f in figures
    ]
    running.inbox.withdraw_unanswered(episode.id)
    calls = calls_of(conversation.transcript.turn)
    if steps := steps_of(calls, runtime.toolset.builtin_names, typed, runtime.masker):
        code = EpisodeCode(id=episode.id, task_id=episode.task_id, steps=steps)
        if files := [a for a in episode.artifacts if a.path.lower().endswith(_OFFICE)]:
            code.contents = await asyncio.to_thread(_contents, runtime.workspace, files)
        running.journal.stage(runtime.repository.code.put(code))
    running.journal.stage(runtime.repository.episodes.put(episode))
    await running.journal.flush()
    running.reporter(episode.id).emit(ThreadEnd(episode=episode))
    return episode


def _contents(workspace: Workspace, files: Sequence[Artifact]) -> dict[str, str]:
    """What a rerun compares with, once the user has edited or deleted a file."""
    from arc._runtime.kept_code.content import content_digest

    contents, room = {}, _DIGESTED_BYTES
    for each in sorted(files, key=lambda each: each.size):
        if (room := room - each.size) < 0:
            break
        digest = content_digest(workspace.root / each.path, each.path)
        if digest and workspace.describe(each.path) == each:
            contents[each.sha256] = digest
    return contents


def _is_data(episode: Episode) -> bool:
    """Whether a program reads its report, which must then be neither cut nor reworded."""
    return episode.is_row or episode.output is not None


def _observe(
    running: RunningTask,
    assignment: Assignment,
    conversation: Conversation,
    shown_ids: Sequence[str],
) -> tuple[Episode, list[Message]]:
    """The episode, with the thread's report for a summary, and the masked trace."""
    runtime, task, turn = running.runtime, running.task, conversation.transcript.turn
    masker, evidence, ending = runtime.masker, turn.evidence, turn.ending
    assert ending is not None
    recalled_ids = [*shown_ids, *conversation.transcript.recalled_ids]
    episode = Episode(
        id=assignment.id,
        scope=task.scope,
        task_id=task.id,
        session_id=task.session_id,
        index=assignment.index,
        action=masker.mask(assignment.action),
        summary=masker.mask(ending.document or _report(turn, ending, running.inputs)),
        status=ending.status,
        error=clip(masker.mask(ending.error), 2_000) if ending.error is not None else None,
        output=masker.mask_json(from_json(ending.document)) if ending.document else None,
        sources={
            path: source.model_copy(update={"passage": masker.mask(source.passage)})
            for path, source in ending.sources.items()
        },
        is_row=assignment.is_row,
        reused_from=ending.reused_from,
        tool_calls=[_tool_call(call, result, masker) for call, result in turn.calls],
        files_read=evidence.read,
        files_modified=evidence.modified,
        files_inferred=evidence.inferred,
        file_hashes=evidence._versions,
        written_hashes=evidence.written,
        artifacts=delivered(runtime.workspace, evidence, assignment.expect_files),
        replaced=evidence.replaced,
        left_behind=evidence.left_behind,
        warnings=masker.mask_json([*evidence.warnings, *_unapplied(evidence)]),
        model=turn.model or runtime.models.resolve(assignment.model).model,
        tier=runtime.models.resolve(turn.escalated_to or assignment.model).tier,
        **turn.setting,
        steps=turn.steps,
        usage=running.ledger.usage.by_thread.get(assignment.id, Tokens()),
        duration_ms=round((ending.at - turn.began_at) * 1000),
        parent_episode_ids=assignment.context_episode_ids,
        recalled_ids=list(dict.fromkeys(recalled_ids)),
    )
    is_plain = episode.summary and episode.success and runtime.settings.compressor == "template"
    if is_plain or _is_data(episode):
        return episode, []  # the template wants only the report, and masking a trace is slow
    history = conversation.transcript.full_history
    history = _before_the_refusal(history) if turn.was_refused else history
    return episode, [Message(m.role, masker.mask_json(m.content)) for m in history]


def _unapplied(evidence: Evidence) -> list[str]:
    """Known only at the end, unlike the other causes, which are among the warnings already."""
    return left_behind_warnings({p: w for p, w in evidence.left_behind.items() if w == UNAPPLIED})


def _report(turn: Turn, ending: EndEntry, inputs: PromptInputs) -> str:
    """The thread's report. A stopped one hands on its drafts, labelled as such."""
    if ending.text and not ending.text.startswith(UNFINISHED):
        return ending.text
    return unfinished_report(replace(turn, partial=inputs.interrupted_reply(turn)).written)


def _before_the_refusal(history: list[Message]) -> list[Message]:
    """The history up to its last calls, since the rest could get the orchestrator refused too."""
    while history and not any(block["type"] == "tool_use" for block in history[-1].content):
        history = history[:-1]
    return [*history, Message("user", [])]


def _tool_call(call: Block, result: ToolResultEntry, masker: Masker) -> ToolCall:
    return ToolCall(
        name=call["name"],
        id=call["id"],
        arguments=one_line(to_json(masker.mask_json(call["input"])).decode(), 200),
        is_error=result.is_error,
        exit_code=result.exit_code,
    )


def delivered(workspace: Workspace, evidence: Evidence, expected: Sequence[str]) -> list[Artifact]:
    """What the thread delivered, as found on the disk."""
    artifacts = {p: a for p, a in evidence.artifacts.items() if evidence.hashes.get(a.path) != ""}
    for path in evidence.modified:
        is_output = (workspace.root / path).is_relative_to(workspace.output_dir)
        is_expected = any(path == each or path.startswith(f"{each}/") for each in expected)
        is_wanted = path not in artifacts and (is_output or is_expected)
        if is_wanted and (artifact := workspace.describe(path)):
            artifacts[path] = artifact
    # One that had to be renamed is also listed under the name that it was meant to have.
    return [artifact for name, artifact in artifacts.items() if name == artifact.path]
