"""One policy's pass over a stream, through the real consolidator, index and recall."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from arc._core.errors import ArcError, ModelError, Suspended
from arc._core.memory import SearchIndex
from arc._core.models import Meter, ModelReply, ModelRequest, Models, TextListener
from arc._core.records import Episode, Hit, HitKind, LongTermMemory
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._core.text import CHARS_PER_TOKEN
from arc._core.usage import Charge, Usage
from arc._models.gateway import Gateway
from arc._tools.secrets import Masker
from arc.consolidation import Policy
from arc.consolidation._control.feedback import give_feedback
from arc.consolidation._memory import ScopeMemory
from arc.lab._recall import RecalledNote, RecallRequest, RecallStep, ShownNotes, by_arc, by_step
from arc.lab._scoring import Score, score
from arc.lab._stream import Question, Stream
from arc.stores import MemoryStore
from arc.stores._open import open_index

_END = datetime.max.replace(tzinfo=UTC)
_SIZES_TAKEN = 20


@dataclass
class ReplayOutcome:
    """What one policy's replay measured. It is also the meter for the policy's model requests.

    Scores are keyed by the question's index in the stream.
    """

    long_term: dict[int, tuple[Score, str]] = field(default_factory=dict)  # and the notes' text
    all_layers: dict[int, tuple[Score, str]] = field(default_factory=dict)
    lost: dict[int, float] = field(default_factory=dict)
    growth: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])
    memory_tokens: int = 0
    rejected: int = 0
    usage: Usage = field(default_factory=Usage)
    payer: str = "consolidation"

    def charge(self, charge: Charge) -> None:
        self.usage._charge(charge)


@dataclass(frozen=True)
class Contender:
    """A policy and a recall step. A baseline has no policy, and None is Arc's own recall."""

    name: str
    policy: Policy | None
    recall: RecallStep | None


class PolicyReplay:
    """Consolidates a stream's tasks with one policy and asks its questions, all in time order."""

    def __init__(
        self, contender: Contender, settings: Settings, models: Models, long_term: bool
    ) -> None:
        self._name, self._policy, self._step = contender.name, contender.policy, contender.recall
        self._settings, self._models = settings, models
        self._long_term = long_term and self._policy is not None
        self._masker = Masker.for_settings(settings)
        self._mask = self._masker.mask
        self._store = MemoryStore()
        self._index = open_index(self._store, settings.index, settings.embedder)
        self._episodes: dict[str, list[Episode]] = {}
        self._active: dict[str, list[LongTermMemory]] = {}  # until the scope's next task
        self._scopes: dict[str, ScopeMemory] = {}
        self._long_term_views: dict[str, ScopeMemory] = {}
        self._outcome = ReplayOutcome()

    async def run(self, stream: Stream) -> ReplayOutcome:
        replayed, total = 0, len(stream.episodes)
        summaries: dict[str, dict[str, str]] = {}
        for episode in stream.episodes:
            summaries.setdefault(episode.scope, {})[episode.id] = episode.summary
        try:
            await self._index.check()
            for step in _timeline(stream):
                if isinstance(step, int):
                    question = stream.questions[step]
                    await self._ask(step, question, summaries[question.scope])
                    continue
                self._episodes.setdefault(step[0].scope, []).extend(step)
                if self._policy is not None:
                    await self._consolidate(step, stream)
                replayed += len(step)
                unmeasured = replayed - self._outcome.growth[-1][0]
                if unmeasured * _SIZES_TAKEN >= total or replayed == total:
                    await self._measure(replayed)
        finally:
            await self._index.close()
            await self._store.close()
        return self._outcome

    async def _consolidate(self, episodes: Sequence[Episode], stream: Stream) -> None:
        """The traces and the outcome are stored first, so that the policy can read them."""
        scope = self._scope(episodes[0].scope)
        repository = scope.repository
        self._active.pop(repository.scope, None)
        await scope.memory.ingest(episodes)
        for trace in (stream.traces[each.id] for each in episodes if each.id in stream.traces):
            masked = trace.model_copy(update={"messages": self._masker.mask_json(trace.messages)})
            await repository.commit(repository.put_trace(masked))
        if verdict := stream.feedback.get(episodes[0].task_id):
            await give_feedback(repository, verdict.id, verdict.good, verdict.reason, self._mask)
        report = await scope.memory.consolidate()
        self._outcome.rejected += len(report.rejected)
        if report.errors or report.pending:  # or part of the work would pass for all of it
            cause = report.errors[0] if report.errors else "A task was left pending."
            raise ArcError(f"The policy {self._name} failed. {cause}")

    async def _ask(self, number: int, question: Question, summaries: dict[str, str]) -> None:
        """Score one question against all layers, and against long-term memory alone."""
        outcome, name = self._outcome, question.scope
        shown = await self._recall(self._scope(name), question.text, self._episodes.get(name, []))
        outcome.all_layers[number] = score(question, shown.notes, summaries), shown.text
        if not self._long_term:
            return
        if name not in self._long_term_views:
            repository, index = Repository(self._store, name), IndexView(self._index, ["memory"])
            self._long_term_views[name] = ScopeMemory(repository, index, self._mask)
        shown = await self._recall(self._long_term_views[name], question.text, [])
        outcome.long_term[number] = score(question, shown.notes, summaries), shown.text
        kept = [RecalledNote(m.content, m.source_episode_ids) for m in await self._memories(name)]
        held = score(question, kept, summaries)
        outcome.lost[number] = 1 - (
            held.recall if question.answer else max(held.recall, held.cited)
        )

    async def _recall(self, scope: ScopeMemory, text: str, episodes: list[Episode]) -> ShownNotes:
        tokens = self._settings.recall_tokens
        if self._step is None:
            return await by_arc(scope, text, tokens)
        memories = await self._memories(scope.repository.scope)
        request = RecallRequest(text, tokens, tuple(episodes), tuple(memories), scope.memory)
        return await by_step(self._step, request)

    async def _memories(self, scope: str) -> list[LongTermMemory]:
        if scope not in self._active:
            self._active[scope] = await self._scope(scope).memory.list()
        return self._active[scope]

    async def _measure(self, replayed: int) -> None:
        active = [each.content for scope in self._scopes for each in await self._memories(scope)]
        self._outcome.growth.append((replayed, len(active)))
        self._outcome.memory_tokens = sum(map(len, active)) // CHARS_PER_TOKEN

    def _scope(self, scope: str) -> ScopeMemory:
        if scope not in self._scopes:
            self._scopes[scope] = ScopeMemory(
                Repository(self._store, scope),
                IndexView(self._index),
                self._mask,
                policy=self._policy,
                models=self._models,
                billing=self._billing,
                max_memories=self._settings.max_memories,
            )
        return self._scopes[scope]

    @asynccontextmanager
    async def _billing(self, task_id: str) -> AsyncIterator[Meter]:
        yield self._outcome


def _timeline(stream: Stream) -> list[list[Episode] | int]:
    """Each task's episodes when it ends, and each question's number when it is asked."""
    tasks: dict[tuple[str, str], list[Episode]] = {}
    for episode in stream.episodes:
        tasks.setdefault((episode.scope, episode.task_id or episode.session_id), []).append(episode)
    steps: list[tuple[datetime, list[Episode] | int]]
    steps = [(max(episode.created_at for episode in task), task) for task in tasks.values()]
    steps += [(question.asked_at or _END, n) for n, question in enumerate(stream.questions)]
    return [step for _, step in sorted(steps, key=lambda step: step[0])]


@dataclass(frozen=True)
class IndexView:
    """A search index that always waits for vectors, and finds `only` these kinds if any are given.

    A live run goes on without a slow index, which would skew a measurement.
    """

    index: SearchIndex
    only: Sequence[HitKind] = ()

    async def search(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind],
        wait: bool = True,
        by_words: bool = False,
    ) -> Sequence[Hit]:
        return await self.index.search(scope, query, limit, self.only or kinds, by_words=by_words)

    async def purge(self, scope: str) -> None:
        await self.index.purge(scope)

    async def close(self) -> None:
        await self.index.close()


class StrictGateway(Gateway):
    """Fails when credit runs out, so that the rules' work is not scored as a model's."""

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        try:
            return await super().ask(request, meter, on_text)
        except Suspended as suspension:
            raise ModelError(str(suspension)) from None
