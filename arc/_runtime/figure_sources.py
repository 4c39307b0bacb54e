"""Gathers what a thread's or an answer's figures may have come from, and traces them."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from arc._agent.journal import Journal
from arc._core.entries import Entry, FlowEntry, HistoryEntry, MailEntry
from arc._core.errors import ToolError
from arc._core.models import text_of
from arc._core.records import Artifact, Assignment, Episode, EpisodeCode, Figure
from arc._core.repository import before_damage, flow_log, session_log, thread_log
from arc._core.transcript import Transcript, Turn
from arc._runtime.kept_code.steps import calls_of
from arc._runtime.running import RunningTask
from arc._runtime.runtime import Runtime
from arc._sources.figures import FigureTracer, could_be_copied, could_be_worked_out
from arc._sources.figures_search import SourceText
from arc._sources.figures_shown import (
    NOTE,
    RUNS_CODE,
    WRITES_TEXT,
    TypedCall,
    TypedNumbers,
    given_in,
    given_text,
    outputs_of,
    typed_calls,
)
from arc._sources.figures_written import WrittenFigure, figures_in, typed_in

_MOST_FIGURES = 500  # of one text
_MOST_REPORTS = 10
_REPORT_CHARS = 200_000
_REPORT_BYTES = 20_000_000
_MOST_TRACES = 200  # the latest, for a figure that no thread has reported
_REQUEST = "the request"


@dataclass
class _SessionSources:
    """What a session had stored at one time."""

    episodes: list[Episode]  # the latest first
    given: list[SourceText]
    outputs: list[SourceText]  # of the orchestrator's own tools, a flow's, and typed batches
    of_threads: dict[str, list[SourceText]] = field(default_factory=dict)  # those read so far


# By task, when they were loaded. A batch's threads share them, or each would load all the others.
_LOADED: WeakKeyDictionary[Journal, tuple[float, asyncio.Future[_SessionSources]]] = (
    WeakKeyDictionary()
)


class ThreadFigures:
    """Traces one ended thread's figures."""

    def __init__(
        self,
        running: RunningTask,
        assignment: Assignment,
        turn: Turn,
        episode: Episode,
        reports: Sequence[Artifact],
    ) -> None:
        self._running, self._runtime = running, running.runtime
        self._assignment, self._turn, self._episode = assignment, turn, episode
        self._reports = reports
        self._by_file: dict[str, list[WrittenFigure]] = {}  # the report's are under ""
        self._by_call: dict[str, list[WrittenFigure]] = {}
        request = given_text(running.task.prompt, _REQUEST)
        self._given = [request, *given_in(turn, running.runtime.toolset.builtin_names)]

    async def trace(self) -> tuple[list[Figure], dict[str, list[Figure]]]:
        running, assignment = self._running, self._assignment
        tracer, changed_at = await asyncio.to_thread(self._read_figures)
        if not tracer.figures:
            return [], {}
        dispatched = assignment.created_at.timestamp()
        context = await self._runtime.repository.lenient.episodes_or_digests(
            assignment.context_episode_ids
        )
        earlier = context
        if changed_at:
            earlier = (await _session(running, max(dispatched, changed_at))).episodes + context
        writers = await _writers(self._runtime, self._episode, earlier)
        told = await asyncio.to_thread(self._search, tracer, context, writers)
        if told.pending:
            await _search_session(running, told, await _session(running, dispatched))
        return await asyncio.to_thread(self._results, tracer, set(told.figures))

    def _read_figures(self) -> tuple[FigureTracer, float]:
        """And the result of `_last_change`."""
        runtime, episode = self._runtime, self._episode
        self._by_file[""] = self._first_figures(episode.summary, "the report")
        for artifact in self._reports[:_MOST_REPORTS]:
            self._by_file[artifact.path] = self._figures_of(artifact)
        if left_out := self._reports[_MOST_REPORTS:]:
            episode.warnings.append(f"The figures of {len(left_out)} more files were not checked.")
        for calls in self._turn.rounds:
            for call, _ in calls:
                if call["name"] in RUNS_CODE + WRITES_TEXT:
                    typed = typed_in(call["name"], runtime.masker.mask_json(call["input"]))
                    self._by_call[call["id"]] = list(filter(could_be_copied, typed))
                    for figure in typed:
                        figure.at = min(result.at for _, result in calls)
        copied = [figure for each in self._by_call.values() for figure in each]
        stated = [figure for each in self._by_file.values() for figure in each]
        return FigureTracer(stated + copied, set(copied)), self._last_change()

    def _last_change(self) -> float:
        """When a file that it read was last changed, if another thread may have done that. Or 0."""
        runtime, times = self._runtime, [0.0]
        for path in self._episode.files_read:
            with suppress(OSError):
                at = (runtime.workspace.root / path).stat().st_mtime
                if path in self._episode.files_modified:  # so the time is that of its own change
                    times.append(self._assignment.created_at.timestamp())
                elif at > self._running.task.created_at.timestamp() or _is_output(runtime, path):
                    times.append(min(at, time.time()))
        return max(times)

    def _figures_of(self, artifact: Artifact) -> list[WrittenFigure]:
        from arc._sources.figures_delivered import report_text

        runtime = self._runtime
        with suppress(ToolError, OSError):
            if artifact.size <= _REPORT_BYTES:
                text = report_text(artifact, runtime.workspace, runtime.settings.encodings)
                masked = runtime.masker.mask(text[: 2 * _REPORT_CHARS])
                return self._first_figures(masked, artifact.path)
        self._episode.warnings.append(
            f"The figures of {artifact.path} were not checked: it is too large, or unreadable."
        )
        return []

    def _first_figures(self, text: str, name: str) -> list[WrittenFigure]:
        figures = figures_in(text[:_REPORT_CHARS])
        if len(figures) > _MOST_FIGURES or (figures and len(text) > _REPORT_CHARS):
            checked = min(len(figures), _MOST_FIGURES)
            self._episode.warnings.append(
                f"Only the first {checked} figures of {name} were checked."
            )
        return figures[:_MOST_FIGURES]

    def _search(
        self, tracer: FigureTracer, context: list[Episode], writers: list[EpisodeCode]
    ) -> FigureTracer:
        """Search all that is at hand. Returns what is left of the figures that it was told."""
        runtime, turn = self._runtime, self._turn
        typed, outputs = _outputs(runtime, turn, self._episode, writers)
        self._credit_code(tracer, typed)
        by_user = _by_user(self._given)
        tracer.search_given(by_user, only_code=True)
        tracer.search_outputs(outputs)
        handed_on = [figure for code in writers for step in code.steps for figure in step.typed]
        tracer.search_traced([*(f for each in context for f in each.figures), *handed_on])
        told = [self._assignment.action, *(text for _, text in self._assignment.sections)]
        told += [each.report or each.summary for each in context]
        tracer.search_given(by_user)
        return tracer.of_those_in("\n".join(told))

    def _credit_code(self, tracer: FigureTracer, typed: TypedNumbers) -> None:
        """What code wrote in a file, and nobody typed, came from the call that ran the code."""
        calls = [each for each in calls_of(self._turn) if each[0]["name"] not in WRITES_TEXT]
        for path, figures in self._by_file.items():
            writers = [
                c for c, result in calls if result.evidence and path in result.evidence.modified
            ]
            for figure in figures if writers else ():
                if not any(map(typed.has, figure.readings)):
                    tracer.sources[figure] = Figure(
                        text="",
                        status="observed",
                        episode_id=self._episode.id,
                        call_id=writers[-1]["id"],
                        tool=writers[-1]["name"],
                        path=path,
                        excerpt=" ".join(f"{figure.before}{figure.text}{figure.after}".split()),
                    )

    def _results(
        self, tracer: FigureTracer, told: set[WrittenFigure]
    ) -> tuple[list[Figure], dict[str, list[Figure]]]:
        runtime = self._runtime
        tracer.search_given(self._given)
        stated = [tracer.result(f, path) for path, each in self._by_file.items() for f in each]
        calls = (*self._turn.prepared, *self._turn.calls)
        reads = (result.at for _, result in calls if result.evidence and result.evidence.read)
        informed_at = 0.0 if self._assignment.context_episode_ids else min(reads, default=math.inf)
        in_code = (figure for each in self._by_call.values() for figure in each)
        limits = {figure.readings[0].value for figure in in_code if figure.role == "threshold"}

        def is_from_output(figure: WrittenFigure) -> bool:
            if source := tracer.sources.get(figure):
                return source.status == "observed"
            is_result = could_be_worked_out(figure) and figure.readings[0].value not in limits
            return is_result and (figure.at > informed_at or figure in told)

        typed = {
            call_id: _masked(runtime, [tracer.result(f) for f in each if is_from_output(f)])
            for call_id, each in self._by_call.items()
        }
        return _masked(runtime, stated), typed


async def trace_answer(running: RunningTask, answer: str) -> list[Figure]:
    tracer = FigureTracer(await asyncio.to_thread(figures_in, answer))
    if not tracer.figures:
        return []
    await _search_session(running, tracer, await _load_session(running))
    return _masked(running.runtime, list(map(tracer.result, tracer.figures)))


async def _search_session(
    running: RunningTask, tracer: FigureTracer, session: _SessionSources
) -> None:
    """This task's episodes and outputs come first, then earlier turns', then what was given."""
    own = [each for each in session.episodes if each.task_id == running.task.id]
    earlier = [each for each in session.episodes if each.task_id != running.task.id]
    by_user = _by_user(session.given)
    if tracer.copied:
        await asyncio.to_thread(tracer.search_given, by_user, only_code=True)
    for episodes, outputs, given in ((own, session.outputs, by_user[:1]), (earlier, [], [])):
        traced = [f for episode in episodes for f in episode.figures if f.status != "given"]
        if traced and tracer.pending:
            await asyncio.to_thread(tracer.search_traced, traced)
        if wanted := {figure.text for figure in tracer.pending}:
            unread = [each for each in episodes if _may_have_seen(each, wanted)][:_MOST_TRACES]
            loads = (_thread_outputs(running.runtime, each, session) for each in unread)
            shown = [output for each in await asyncio.gather(*loads) for output in each]
            if outputs or shown:
                await asyncio.to_thread(tracer.search_outputs, [*outputs, *shown])
        if given and tracer.pending:  # this task's request
            await asyncio.to_thread(tracer.search_given, given)
    if tracer.pending:
        await asyncio.to_thread(tracer.search_given, session.given)
        told = [f for episode in session.episodes for f in episode.figures if f.status == "given"]
        if told:
            await asyncio.to_thread(tracer.search_traced, told)


def _by_user(given: list[SourceText]) -> list[SourceText]:
    """Notes come last of all, since one may repeat what an earlier turn has observed."""
    return [each for each in given if each.origin.place != NOTE]


def _may_have_seen(episode: Episode, texts: set[str]) -> bool:
    """Whether its outputs are worth reading: it has some, and has not searched them for these."""
    has_outputs = (episode.tool_calls or episode.files_read) and not episode.is_row
    return bool(has_outputs and texts - {each.text for each in episode.figures if not each.file})


async def _thread_outputs(
    runtime: Runtime, episode: Episode, session: _SessionSources
) -> list[SourceText]:
    if episode.id not in session.of_threads:
        entries = await runtime.repository.lenient.entries(thread_log(episode.id))
        writers = await _writers(runtime, episode, session.episodes)
        session.of_threads[episode.id] = await asyncio.to_thread(
            lambda: _outputs(runtime, _turns(entries)[-1], episode, writers)[1]
        )
    return session.of_threads[episode.id]


def _outputs(
    runtime: Runtime, turn: Turn, episode: Episode | None, writers: Sequence[EpisodeCode] = ()
) -> tuple[TypedNumbers, list[SourceText]]:
    builtin, steps = runtime.toolset.builtin_names, [s for code in writers for s in code.steps]
    theirs = [TypedCall(step.tool, step.input, step.at) for step in steps]
    typed = TypedNumbers([*typed_calls(turn.calls, builtin), *theirs])
    written = {*turn.evidence.modified, *(path for step in steps for path in step.wrote)}
    episode_id = episode.id if episode else None
    return typed, list(outputs_of(turn, episode_id, builtin, runtime.workspace, typed, written))


async def _writers(runtime: Runtime, reader: Episode, others: list[Episode]) -> list[EpisodeCode]:
    """The code of the threads that wrote a file which this one read."""
    read = set(reader.files_read)
    ids = {e.id for e in others if e.id != reader.id and not read.isdisjoint(e.files_modified)}
    return await runtime.repository.lenient.code.get_many(sorted(ids)) if ids else []


def _is_output(runtime: Runtime, path: str) -> bool:
    return (runtime.workspace.root / path).is_relative_to(runtime.workspace.output_dir)


async def _session(running: RunningTask, since: float) -> _SessionSources:
    """As it was at this time, or later."""
    at, loading = _LOADED.get(running.journal, (0.0, None))
    if loading is None or at < since:
        loading = asyncio.ensure_future(_load_session(running))
        _LOADED[running.journal] = (time.time(), loading)
    return await asyncio.shield(loading)


async def _load_session(running: RunningTask) -> _SessionSources:
    await running.journal.flush()
    runtime, task, repository = running.runtime, running.task, running.runtime.repository.lenient
    episodes, tasks, batches, entries = await asyncio.gather(
        repository.episodes.where("session_id", task.session_id),
        repository.tasks.where("session_id", task.session_id),
        repository.batches.where("task_id", task.id),
        repository.entries(session_log(task.session_id)),
    )
    flow = await repository.entries(flow_log(task.id)) if task.flow else []
    turns = await asyncio.to_thread(lambda: _turns(entries) + _turns(flow))
    calls = [call for turn in turns for call, _ in turn.calls if call["name"] == "Inspect"]
    inspected = {str(call["input"].get("episode_id")) for call in calls} - {e.id for e in episodes}
    episodes += await repository.episodes.get_many(sorted(inspected)) if inspected else []
    episodes.sort(key=lambda episode: episode.created_at, reverse=True)
    given = [given_text(task.prompt, _REQUEST), *_said([*entries, *flow])]
    given += [given_text(each.prompt, "an earlier request") for each in tasks if each.id != task.id]
    given += [text for turn in turns for text in given_in(turn, runtime.toolset.builtin_names)]
    outputs = [output for turn in turns for output in _outputs(runtime, turn, None)[1]]
    completed = {episode.id for episode in episodes if episode.success}
    for batch in batches:
        done = len(completed.intersection(batch.episode_ids))
        origin = Figure(text="", status="observed", episode_id=batch.id, tool="Thread")
        outputs.append(SourceText.of(origin, f"{len(batch.items)} items, {done} completed"))
    return _SessionSources(episodes, given, [*outputs, *_row_passages(episodes)])


def _row_passages(episodes: Sequence[Episode]) -> Iterator[SourceText]:
    """Where the values of typed answers were found, so that no row's trace need be read."""
    for episode in episodes:
        for source in episode.sources.values():
            if source.status in ("found", "quoted") and source.passage:
                where = {"path": source.path, "place": source.place}
                origin = Figure(
                    text="", status="observed", episode_id=episode.id, tool="Read", **where
                )
                yield SourceText.of(origin, source.passage)


def _said(entries: Sequence[Entry]) -> Iterator[SourceText]:
    """The user's own words, apart from prompts."""
    for entry in entries:
        if isinstance(entry, MailEntry):
            yield given_text(entry.text, "a message from the user")
        elif isinstance(entry, FlowEntry):
            yield given_text(to_json([entry.flow, entry.regions]).decode(), "the flow")
        elif isinstance(entry, HistoryEntry):
            for message in entry.messages:
                if message["role"] == "user":
                    yield given_text(text_of(message["content"]), "an earlier request")


def _turns(entries: Sequence[Entry]) -> list[Turn]:
    transcript = Transcript()
    turns = [transcript.turn]
    for entry in before_damage(entries):
        transcript.apply(entry)
        if transcript.turn is not turns[-1]:
            turns.append(transcript.turn)
    return turns


def _masked(runtime: Runtime, figures: list[Figure]) -> list[Figure]:
    mask = runtime.masker.mask
    return [each.model_copy(update={"excerpt": mask(each.excerpt)}) for each in figures]
